"""Keeps the probe's own errors out of the user's tests, and lists them for the journal.

The probe reaches for private names and reads arbitrary objects, so any exception is possible. None may fail
a test or print anything, but none should vanish either.
"""

from collections.abc import Callable
from types import TracebackType

MAX_LENGTH = 200

errors: dict[str, str] = {}
"""The first error of each activity, described with that activity. Only `--verbose` shows these."""
failed_hooks: list[str] = []
"""What could not be hooked, and why. That costs evidence, so the report always says so."""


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
        errors[activity] = _describe(activity, error)


def install_hook(name: str, install: Callable[..., None], *arguments: object) -> None:
    """Call `install`, and list the hook as failed if that raises, as where a library lacks a private name."""
    try:
        install(*arguments)
    except Exception as error:
        note_failed_hook(name, error)


def note_failed_hook(name: str, error: Exception) -> None:
    if (text := _describe(name, error)) not in failed_hooks:
        failed_hooks.append(text)


def merge(child_errors: dict[str, str], child_hooks: list[str]) -> None:
    """Add the errors and the failed hooks of a child process to this process's."""
    errors.update(child_errors | errors)
    failed_hooks.extend(hook for hook in child_hooks if hook not in failed_hooks)


def _describe(activity: str, error: Exception) -> str:
    try:
        message = str(error)
    except Exception:  # The exception may be the project's, with a `__str__` of its own.
        message = "its message cannot be read"
    text = f"{activity} ({type(error).__name__}: {message})"
    # Only beside a marked cut does the masking look for the start of a secret.
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 1]}…"
