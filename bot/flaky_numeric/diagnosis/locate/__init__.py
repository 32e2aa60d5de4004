"""Adds detail to a verdict: the edit, the operation or the side of the comparison that is at fault."""
