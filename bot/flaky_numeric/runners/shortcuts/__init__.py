"""Starts a trial's pytest sooner than a new process would: by a fork, or ahead of its turn."""
