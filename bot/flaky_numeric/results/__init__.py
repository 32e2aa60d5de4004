"""Reads CI's JUnit files and records into runs and their failures."""
