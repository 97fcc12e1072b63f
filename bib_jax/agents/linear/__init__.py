"""Agents on ridge regression."""
