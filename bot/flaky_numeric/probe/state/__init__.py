"""Finds the state that earlier tests leave behind, and the line that wrote it."""
