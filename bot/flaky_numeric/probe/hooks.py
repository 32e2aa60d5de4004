"""Tells whether the project's own pytest hooks do something that a shortcut would put out of order."""

import pytest

from .layout import is_project_code

_ONLY_DECLARES = frozenset(("addinivalue_line",))


def acts_before_collection(config: pytest.Config) -> bool:
    """Then the test modules' imports must not be done before those hooks."""
    return _acts_in(config, "pytest_configure", "pytest_sessionstart", "pytest_collection")


def acts_around_session(config: pytest.Config) -> bool:
    """Then two sessions must not overlap: the end of one may remove what the other has set up."""
    return _acts_in(config, "pytest_sessionstart", "pytest_sessionfinish", "pytest_unconfigure")


def _acts_in(config: pytest.Config, *names: str) -> bool:
    implementations = (each for name in names for each in getattr(config.hook, name).get_hookimpls())
    # An editable install of ours looks like the project's code.
    functions = (
        each.function for each in implementations if "flaky_numeric" not in str(each.function.__module__)
    )
    codes = (getattr(function, "__code__", None) for function in functions)
    return any(
        code and is_project_code(code.co_filename) and set(code.co_names) - _ONLY_DECLARES for code in codes
    )
