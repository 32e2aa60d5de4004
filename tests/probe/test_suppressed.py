"""An error of the probe's own reaches no test, and is listed for whoever looks."""

import pytest

from flaky_numeric.probe import suppressed
from flaky_numeric.probe.suppressed import reported


@pytest.fixture(autouse=True)
def no_earlier_errors(monkeypatch):
    monkeypatch.setattr(suppressed, "errors", {})


def test_only_the_first_error_of_an_activity_is_listed():
    for activity, message in (("reading", "first"), ("reading", "second"), ("writing", "x" * 1000)):
        with reported(activity):
            raise ValueError(message)
    reading, writing = suppressed.errors.values()
    assert reading == "reading (ValueError: first)"
    assert len(writing) == suppressed.MAX_LENGTH


def test_an_expected_error_is_not_listed():
    with reported("reading", LookupError):
        raise KeyError
    assert not suppressed.errors


def test_an_interrupt_passes():
    with pytest.raises(KeyboardInterrupt), reported("reading"):
        raise KeyboardInterrupt


def test_an_error_whose_message_raises_is_listed_too():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    with reported("reading"):
        raise Unprintable
    assert suppressed.errors == {"reading": "reading (Unprintable: its message cannot be read)"}
