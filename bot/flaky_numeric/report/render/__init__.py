"""Renders a report as Markdown or as lines for a terminal."""
