"""Decides how strict an action's gate is on the event that started it."""

from typing import Literal, TypeVar

from flaky_numeric.github.events import event_of
from flaky_numeric.github.trigger import Trigger

Given = TypeVar("Given", bound=str)


def fail_on_for(trigger: Trigger, given: Given) -> Given | Literal["real"]:
    """Return the `fail_on` that holds in an action. On the default branch, `introduced` is `real`.

    The base there is an earlier commit of the same branch, so a broken branch would be green from its second
    commit on. Only the event counts, and not what was checked out: GitHub shows the result on the event's
    commit, and the test job and the report job must agree.
    """
    return "real" if given == "introduced" and event_of(trigger).is_mainline else given
