"""Follows a test into the child processes that it starts."""
