"""A labelled table as a bandit: the environment, its features, its labels, and the order of its rows."""
