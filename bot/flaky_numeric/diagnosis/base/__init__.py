"""Compares a failure on the change with the same test on the base."""
