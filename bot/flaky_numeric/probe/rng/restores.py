"""Notes the draws of a test whose generators are put back before it ends, as by a fixture or `fork_rng`."""

import functools
import random
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..import_hooks import when_imported
from ..measure import collector
from ..suppressed import reported
from . import generators
from .generators import RawState

# A compiler draws example inputs, and puts the generators back itself.
_COMPILERS = ("torch._dynamo", "torch._inductor")

_drawn: set[str] = set()
_state_at_start: Callable[[], RawState | None] | None = None


def watch() -> None:
    """Wrap each library's function that sets the state of its global generator."""
    _wrap(random, name="setstate")
    when_imported("numpy.random", functools.partial(_wrap, name="set_state"))
    when_imported("torch", lambda torch: _wrap(torch, torch.random, torch.cuda, name="set_rng_state"))


def begin(state_at_start: Callable[[], RawState | None] | None) -> None:
    """Forget the last test's draws. `state_at_start` gives the next test's state, if it is to be watched."""
    global _state_at_start
    _state_at_start = state_at_start
    _drawn.clear()


def drawn_since(start: RawState) -> frozenset[str]:
    """Name the generators that the test has moved, even if they were put back afterwards."""
    return frozenset(_drawn.union(generators.moved_since(generators.with_late_starters(start))))


def _wrap(*owners: Any, name: str) -> None:
    for owner in owners:
        setattr(owner, name, _noting_draws(getattr(owner, name)))


def _noting_draws(restore: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(restore)
    def restoring(*args: Any, **kwargs: Any) -> Any:
        if not collector.is_compiling() and _state_at_start and (start := _state_at_start()):
            with reported("noting draws that are about to be undone"):
                callers = (
                    frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
                )
                if not any(str(module).startswith(_COMPILERS) for module in callers):
                    _drawn.update(drawn_since(start))
        return restore(*args, **kwargs)

    return restoring
