"""Runs the trials that the jobs ask for."""
