"""Pure reasoning: each diagnosis yields the trials that it wants and is sent their outcomes."""
