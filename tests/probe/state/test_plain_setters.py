"""Tests how plain setters are recognised. A test that calls one has asked for the state, while other library
code leaks it.
"""

import contextlib
import logging
import os

import pytest

from flaky_numeric.probe.state.plain_setters import is_plain_setter

MODES = {"fast": "1"}


def set_mode(mode):
    """It validates, logs, and returns the earlier value."""
    if mode not in MODES:
        raise ValueError("unknown: " + ", ".join(sorted(MODES)))
    before = os.environ.get("MODE")
    os.environ["MODE"] = MODES[mode]
    logging.info("mode %s", mode)
    return before


def go_fast():
    set_mode("fast")


def load(weights):
    set_mode("fast")
    return dict(weights)


def matmul(left, right):
    set_mode("fast")
    return left @ right


@contextlib.contextmanager
def fast():
    set_mode("fast")
    yield


def configure(**modes):
    for name, value in modes.items():
        os.environ[name] = value


def current_mode():
    if "MODE" not in os.environ:
        set_mode("fast")
    return os.environ["MODE"]


def set_default(mode):
    os.environ.setdefault("MODE", mode)


def set_once(mode):
    if "MODE" not in os.environ:
        os.environ["MODE"] = mode


def set_if_other(mode):
    if os.environ["MODE"] != mode:
        os.environ["MODE"] = mode


def set_known(name, value):
    if name not in os.environ:
        raise KeyError(name)
    os.environ[name] = value


def set_unless_chosen(mode):
    if os.environ["MODE"] == "auto":
        os.environ["MODE"] = mode


def set_and_log(mode):
    if "MODE" in os.environ:
        logging.info("again")
    os.environ["MODE"] = mode


is_fast = False


def enable_once():
    global is_fast
    if not is_fast:
        is_fast = True


def disable_once():
    global is_fast
    if is_fast:
        is_fast = False


def use_fast_unless_chosen():
    if "MODE" not in os.environ:
        os.environ["MODE"] = "fast"


class Trainer:
    def __init__(self):
        set_mode("fast")


@pytest.mark.parametrize(
    "function",
    [set_mode, go_fast, configure, set_if_other, set_known, set_and_log, enable_once, disable_once],
)
def test_these_only_set(function):
    assert is_plain_setter(function.__code__)


@pytest.mark.parametrize("function", [load, matmul, current_mode, fast.__wrapped__, Trainer.__init__])
def test_these_do_something_else_too(function):
    assert not is_plain_setter(function.__code__)


@pytest.mark.parametrize("function", [set_default, set_once, set_unless_chosen, use_fast_unless_chosen])
def test_a_setter_whose_first_call_wins_is_not_plain(function):
    assert not is_plain_setter(function.__code__)
