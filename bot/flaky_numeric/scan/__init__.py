"""Finds the green tests that can be made to fail, or that a change makes less accurate. It judges nothing."""
