"""The one error that users are meant to see."""

import errno
import shutil

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class UnusableInput(Exception):
    """Something the user gave cannot be used. The message is one line that names the cause."""


def in_one_line(error: Exception) -> str:
    """Gives its message. That of a failed copy of a folder would list every file."""
    failures = error.args[0] if isinstance(error, shutil.Error) and error.args else None
    return str(failures[0][-1]) if failures and isinstance(failures, list) else str(error)
