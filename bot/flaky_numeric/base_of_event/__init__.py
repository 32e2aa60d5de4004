"""Finds the base for the GPU job's actions. That job does not install PyGithub."""
