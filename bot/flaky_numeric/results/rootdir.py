"""Finds the package of a monorepo that a file's tests belong to, where several have tests of those names."""

import linecache
from collections import defaultdict
from collections.abc import Sequence

from flaky_numeric.model.results import Failure, Run, module_of
from flaky_numeric.probe.shared.paths import path_in_repository
from flaky_numeric.results.checkout import Checkout

MAX_FAILURES = 20


def better_rootdir(runs: Sequence[Run], checkout: Checkout) -> str | None:
    """A rootdir that fits the record and the tracebacks better than the one that `runs` were read with."""
    if any(run.ids_in_junit for run in runs):
        return None
    failures = [failed for run in runs if run.framework == "pytest" for failed in run.failures]
    fits: dict[str, int] = defaultdict(int)
    for failed in failures[:MAX_FAILURES]:
        classname, _, name = failed.key.partition("::")
        for place in checkout.places(classname.split(".")):
            fits[place.rootdir] += 1 + checkout.defines(place, name)
            fits[place.rootdir] += _traceback_fit(failed.failure, module_of(place.prefix), checkout)
    if len(fits) < 2:
        return None

    def rank(rootdir: str) -> tuple[bool, int, bool]:
        is_recorded = path_in_repository(checkout.root / rootdir) == runs[0].rootdir_in_repository
        return is_recorded, fits[rootdir], runs[0].source.startswith(rootdir + "/")

    second, best = sorted(fits, key=rank)[-2:]
    return best if rank(best) > rank(second) and best != runs[0].rootdir else None


def _traceback_fit(failure: Failure, module: str, checkout: Checkout) -> int:
    """How well a traceback fits a module: it may quote the module's line, and have its path."""
    frames = [frame for frame in failure.frames if frame.is_in(module)]
    is_last = bool(frames) and frames[-1] == failure.frames[-1]
    line = (
        " ".join(linecache.getline(str(checkout.root / module), frames[-1].line).split()) if is_last else ""
    )
    return checkout.is_named_by(failure, module) + 2 * bool(line and line in failure.statement)
