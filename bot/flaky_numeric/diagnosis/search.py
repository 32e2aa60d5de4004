"""Searches by delta debugging and by bisection. It knows nothing of tests or processes."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import TypeVar

from flaky_numeric.diagnosis.investigation import Steps

MAX_BROKEN = 6
MAX_NEEDED = 6

T = TypeVar("T", bound=Hashable)
IsBad = Steps[bool | None]
"""Steps that return whether a tree has the error, or None for a tree that cannot be built or imported.

Such a broken tree is neither good nor bad.
"""


def minimise(
    whole: tuple[T, ...], has_effect: Callable[[tuple[T, ...]], Steps[bool]]
) -> Steps[tuple[T, ...]]:
    """Return the fewest members that have the effect, in their order.

    The caller has seen that the whole sequence has the effect, and that the empty one does not. The later
    half is tried first, so of several members that each suffice, the last is found.
    """
    position = {member: index for index, member in enumerate(whole)}

    def together(*parts: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sorted((member for part in parts for member in part), key=position.__getitem__))

    def needed(candidates: tuple[T, ...], given: tuple[T, ...]) -> Steps[tuple[T, ...]]:
        if len(candidates) == 1:
            return candidates
        earlier, later = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        for half in (later, earlier):
            if (yield from has_effect(together(given, half))):
                return (yield from needed(half, given))
        of_earlier = yield from needed(earlier, together(given, later))
        of_later = yield from needed(later, together(given, of_earlier))
        return of_earlier + of_later

    return (yield from needed(whole, ()))


def boundary(last: int, is_bad: Callable[[int], IsBad]) -> Steps[tuple[int, int]]:
    """Return the nearest good and bad positions that can be found, given that 0 is good and `last` is bad."""
    good, bad = 0, last
    broken: list[int] = []
    while len(broken) < MAX_BROKEN:
        known = sorted({good, bad, *(position for position in broken if good < position < bad)})
        low, high = max(pairwise(known), key=lambda gap: gap[1] - gap[0])
        if high - low < 2:
            break
        middle = (low + high) // 2
        if (result := (yield from is_bad(middle))) is None:
            broken.append(middle)
        else:
            good, bad = (good, middle) if result else (middle, bad)
    return good, bad


def fewest(whole: tuple[T, ...], is_bad: Callable[[frozenset[T]], IsBad]) -> Steps[tuple[T, ...]]:
    """Return the smallest part of `whole` that is bad, or nothing if that has over `MAX_NEEDED` members.

    The caller has seen that the whole is bad, and that the empty set is not. Each member is found as the last
    of the shortest bad prefix, since an edit mostly needs earlier edits, if any. Members that only keep the
    tree from being broken come last.
    """
    needed: frozenset[T] = frozenset()
    rest, is_broken = whole, False

    def with_prefix(length: int) -> IsBad:
        result = yield from is_bad(needed.union(rest[:length]))
        # If `needed` is broken by itself, a broken tree only lacks what `needed` depends on, and counts as
        # good.
        return bool(result) if is_broken else result

    while rest:
        if len(needed) == MAX_NEEDED:
            return ()
        _, bad = yield from boundary(len(rest), with_prefix)
        found, rest = rest[bad - 1], rest[: bad - 1]
        if (yield from is_bad(frozenset([found]))):
            return (found,)
        needed |= {found}
        if result := (yield from is_bad(needed)):
            break
        is_broken = result is None

    causes: list[T] = []
    supports: list[T] = []
    for member in (member for member in whole if member in needed):
        if result := (yield from is_bad(needed - {member})):
            needed -= {member}
        else:
            (supports if result is None else causes).append(member)
    return (*causes, *reversed(supports))
