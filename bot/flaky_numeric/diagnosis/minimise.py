"""Finds the smallest part of a sequence that still has its effect, by delta debugging."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from flaky_numeric.diagnosis.investigation import Steps

T = TypeVar("T", bound=Hashable)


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
