"""Asks git about the checkout and its history, and reads and writes diffs."""
