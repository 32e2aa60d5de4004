"""Defines all that passes between the probe and the rest of the package."""
