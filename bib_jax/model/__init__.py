"""What environments, agents and schedules must do, and the records that they pass to each other.

Start reading at `protocols.py`. What a part may do beyond that is in `capabilities`.
"""
