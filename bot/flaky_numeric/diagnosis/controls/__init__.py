"""Checks that a harmless mechanism accounts for all of CI's failure, and hides no other."""
