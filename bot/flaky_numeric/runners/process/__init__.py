"""Starts the project's processes, ends them, and clears away what they leave."""
