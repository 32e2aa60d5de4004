"""Delta debugging: the smallest part of a company that still has its effect."""

from collections.abc import Callable

from flaky_numeric.diagnosis.investigation import Predecessors, Steps

Question = Callable[[Predecessors], Steps[bool]]


def minimise(company: Predecessors, has_effect: Question) -> Steps[Predecessors]:
    """Given that all of it has the effect and none of it has not.

    The nearer half is tried first, so of several tests that each suffice, the last is found.
    """
    position = {member: index for index, member in enumerate(company)}

    def together(*parts: Predecessors) -> Predecessors:
        return tuple(sorted((member for part in parts for member in part), key=position.__getitem__))

    def needed(candidates: Predecessors, given: Predecessors) -> Steps[Predecessors]:
        if len(candidates) == 1:
            return candidates
        far, near = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        for half in (near, far):
            if (yield from has_effect(together(given, half))):
                return (yield from needed(half, given))
        of_far = yield from needed(far, together(given, near))
        of_near = yield from needed(near, together(given, of_far))
        return of_far + of_near

    return (yield from needed(company, ()))
