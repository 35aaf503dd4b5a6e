"""Changing a Python environment, and undoing it."""
