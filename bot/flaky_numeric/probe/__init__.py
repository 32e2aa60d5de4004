"""Runs inside the user's pytest, as the recorder and as the inside of every trial.

The package is copied into users' environments under other names, so its imports are relative, and reach only
the standard library and pytest.
"""
