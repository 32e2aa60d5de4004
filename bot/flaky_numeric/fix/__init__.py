"""Chooses a patch for each proven flake, and verifies it by rerun. No I/O and no English."""
