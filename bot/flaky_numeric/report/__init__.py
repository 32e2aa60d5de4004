"""Turns evidence into findings, and words, renders, stores and merges the report."""
