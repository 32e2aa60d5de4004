"""Masks secrets in text. GitHub masks them only in logs.

The `run` action uses this before anything is installed, so it needs only the standard library of Python 3.8.
"""
