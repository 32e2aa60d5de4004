"""Finds the bounds that a change loosens, from the syntax trees of its Python files."""
