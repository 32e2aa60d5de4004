"""Keeps the probe's own errors out of the user's tests, and lists them for `--verbose`.

The probe reaches for private names and reads arbitrary objects, so any exception is possible. None may fail
a test or print anything, but none should vanish either.
"""

from types import TracebackType

MAX_LENGTH = 200

errors: dict[str, str] = {}
"""The first error of each activity, described with that activity."""


class reported:
    """Suppresses any exception as `contextlib.suppress` does, and lists the first of each activity.

    `expected` exceptions are ordinary for the activity, so they are suppressed without being listed.
    """

    __slots__ = ("_activity", "_expected")

    def __init__(self, activity: str, *expected: type[Exception]) -> None:
        self._activity, self._expected = activity, expected

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        if not isinstance(error, self._expected):
            report(self._activity, error)
        return True


def report(activity: str, error: Exception) -> None:
    """List an error that the caller has caught. Only text is kept, since a traceback holds tensors."""
    if activity not in errors:
        errors[activity] = describe(activity, error)


def describe(activity: str, error: Exception) -> str:
    try:
        message = str(error)
    except Exception:  # The exception may be the project's, with a `__str__` of its own.
        message = "its message cannot be read"
    return f"{activity} ({type(error).__name__}: {message})"[:MAX_LENGTH]
