"""The one error that users are meant to see."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class UnusableInput(Exception):
    """Something the user gave cannot be used. The message is one line that names the cause."""
