"""The one error that users are meant to see."""


class UnusableInput(Exception):
    """Something the user gave cannot be used. The message is one line that names the cause."""
