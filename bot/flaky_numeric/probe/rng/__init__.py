"""Reads, restores and overrides the random state that gives a test its inputs."""
