"""Finds the mechanism behind a failure. Each experiment yields trials and returns an explanation."""
