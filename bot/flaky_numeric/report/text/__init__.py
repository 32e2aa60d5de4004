"""Holds the sentences of a report. They are the same in the comment, the issues and the terminal."""
