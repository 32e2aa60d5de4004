"""Runs trials with pytest, in the project's interpreter, with the probe injected."""
