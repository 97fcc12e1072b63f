"""What a user passes in: parts with checked fields, the checks themselves, and the limits of size."""
