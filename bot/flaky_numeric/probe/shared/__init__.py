"""Holds the tables and rules that the probe and the rest of the package both use."""
