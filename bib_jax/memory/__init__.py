"""What agents and schedule rules keep of their feedback: running estimates, and the latest rounds."""
