"""Finds the base for the GPU job's actions."""
