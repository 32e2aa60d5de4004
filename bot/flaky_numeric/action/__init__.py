"""Runs the root action, which turns results into a summary, outputs, a comment and issues."""
