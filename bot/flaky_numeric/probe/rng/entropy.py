"""Notes the entropy that numpy takes from the system during a test, so that a trial can give it the same.

A generator such as `default_rng()` is a test's own, and no global state says what it drew.
"""

import os
from collections import deque
from typing import Any

from ..shared.paths import is_importing_a_library

MAX_KEPT = 1_000

_taken: list[int] = []
_to_repeat: deque[int] = deque()
is_paused = False
"""While this is set, entropy is neither noted nor repeated."""


def watch(numpy_random: Any) -> None:
    """Replace numpy's source of entropy with one that notes each value, and can repeat earlier values."""
    from_system = numpy_random.bit_generator.randbits

    def randbits(count: int) -> int:
        # In CI, an earlier test may have imported that library.
        if is_paused or is_importing_a_library():
            return from_system(count)  # type: ignore[no-any-return]
        value: int = _to_repeat.popleft() if _to_repeat else from_system(count)
        if len(_taken) < MAX_KEPT:
            _taken.append(value)
        return value

    numpy_random.bit_generator.randbits = randbits


def begin(to_repeat: str = "") -> None:
    """Forget what was taken, and answer the next requests with what `encoded` gave in another run."""
    _taken.clear()
    _to_repeat.clear()
    _to_repeat.extend(int(text, 16) for text in to_repeat.split())


def is_repeating() -> bool:
    """Return whether the next request for entropy gets a value from another run."""
    return bool(_to_repeat) and not is_paused


def encoded() -> str:
    """Return the entropy that was taken since `begin`, as text that `begin` accepts."""
    return " ".join(f"{value:x}" for value in _taken)


if hasattr(os, "register_at_fork"):
    # Otherwise forked children would all get the same numbers.
    os.register_at_fork(after_in_child=begin)
