"""Traces a test's torch operations and executed lines."""
