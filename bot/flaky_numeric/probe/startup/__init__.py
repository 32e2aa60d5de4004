"""Holds the files that get the probe into a process of the user's."""
