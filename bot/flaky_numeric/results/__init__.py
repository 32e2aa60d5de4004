"""CI's files in, failures out."""
