"""Reads what the user's test command has left once it has ended, before any trial.

The `run` action does this with whatever Python the runner has and nothing installed, so these modules need
only the standard library of Python 3.8.
"""
