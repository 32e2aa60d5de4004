"""Finds the bounds that a change loosens and the tests that it edits, from Python's syntax trees."""
