"""Delta debugging: the smallest part of a sequence that still has its effect."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from flaky_numeric.diagnosis.investigation import Steps

T = TypeVar("T", bound=Hashable)


def minimise(
    whole: tuple[T, ...], has_effect: Callable[[tuple[T, ...]], Steps[bool]]
) -> Steps[tuple[T, ...]]:
    """The caller has seen that the whole sequence has the effect, and that the empty one does not.

    The later half is tried first, so of several members that each suffice, the last is found.
    """
    position = {member: index for index, member in enumerate(whole)}

    def together(*parts: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sorted((member for part in parts for member in part), key=position.__getitem__))

    def needed(candidates: tuple[T, ...], given: tuple[T, ...]) -> Steps[tuple[T, ...]]:
        if len(candidates) == 1:
            return candidates
        far, near = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        for half in (near, far):
            if (yield from has_effect(together(given, half))):
                return (yield from needed(half, given))
        of_far = yield from needed(far, together(given, near))
        of_near = yield from needed(near, together(given, of_far))
        return of_far + of_near

    return (yield from needed(whole, ()))
