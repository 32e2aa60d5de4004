"""Runs all failures at once on both sides, which answers most authors before any cause is known."""
