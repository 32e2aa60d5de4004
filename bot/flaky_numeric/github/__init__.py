"""Talks to GitHub: reads events and artifacts, and writes the comment, issues and pull requests."""
