"""Decides what becomes of the repository's issues, with no I/O."""
