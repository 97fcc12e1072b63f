"""Schedules side by side: over a grid, over the number of retrainings, and as the horizon grows."""
