"""Runs one trial inside the project's pytest process."""
