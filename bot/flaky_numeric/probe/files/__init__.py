"""Notes the files that a trial reads, and keeps those that it changes so that they can be put back."""
