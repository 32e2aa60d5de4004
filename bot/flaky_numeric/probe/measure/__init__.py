"""Measures how far each comparison of a test is from its bound, whether it passes or fails."""
