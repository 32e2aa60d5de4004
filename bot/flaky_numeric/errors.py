"""Defines the one error that users are meant to see."""

import errno
import shutil

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class UnusableInput(Exception):
    """Says that something the user gave cannot be used, in one line that names the cause."""


def in_one_line(error: Exception) -> str:
    """Return the error's message. For a failed copy of a folder, give only the first file's."""
    failures = error.args[0] if isinstance(error, shutil.Error) and error.args else None
    return str(failures[0][-1]) if failures and isinstance(failures, list) else str(error)
