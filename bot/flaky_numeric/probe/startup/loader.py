"""Loads the recorder into a pytest that does not have it installed. It must never keep pytest from starting.

It is copied to a folder on `PYTHONPATH` as `tabnanny.py`, and `PYTEST_PLUGINS` names that. Where a command
replaces `PYTHONPATH`, pytest then finds the standard library's module of that name, which does nothing, and
not a missing plugin, which is fatal. It has to parse on every Python, however old.
"""

import sys

import pytest

if sys.version_info >= (3, 10) and getattr(pytest, "version_tuple", ()) >= (7, 4):
    from _flaky_numeric_recorder.startup.autorecord import (  # type: ignore[import-not-found]  # noqa: F401
        pytest_configure,
        pytest_load_initial_conftests,
    )
