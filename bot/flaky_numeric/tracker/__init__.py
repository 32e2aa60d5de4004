"""Decides what becomes of the repository's issues. Pure: `github.issues` carries it out."""
