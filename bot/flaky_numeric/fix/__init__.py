"""Chooses a patch for each proven flake, and verifies it by rerun. It has no I/O and no English."""
