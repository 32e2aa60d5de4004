"""Edits a test file's text, in the file's own style. Nothing here is trusted until a trial has run it."""
