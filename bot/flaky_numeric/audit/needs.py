"""Works out from measured attempts how wide a loosened bound needs to be."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from flaky_numeric.model.report import ToleranceChange
from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import Measurement, badness

MAX_TESTS = 200


def touched_tests(change: ToleranceChange, tests: Iterable[str], importers: Sequence[str]) -> list[str]:
    """Return the tests that a loosened bound may govern.

    These are the cases of the test that holds the bound, or else the tests of its module and of `importers`.
    """
    nearby = [test for test in tests if "::" in test and module_of(test) in (change.path, *importers)]
    holding = [test for test in nearby if function_of(test) == f"{change.path}::{change.scope}"]
    return (holding or nearby)[:MAX_TESTS]


def with_need(change: ToleranceChange, attempts: Iterable[Attempt]) -> ToleranceChange:
    """Return the change with the bound that the worst attempt needed, if any attempt measured it."""
    measured = (comparison.measurement for attempt in attempts for comparison in attempt.comparisons)
    worst = max(
        (measurement for measurement in measured if _is_held_to(measurement, change)),
        key=badness,
        default=None,
    )
    if worst is None or worst.ratio is None or worst.statistic == "p-value":
        return change
    if worst.value is not None:
        return replace(change, needed=worst.value)
    if change.name in ("places", "decimal"):
        return replace(
            change,
            needed=math.floor(change.new - math.log10(worst.ratio)) if 0 < worst.ratio < math.inf else None,
        )
    return replace(change, needed=worst.ratio * change.new)


def _is_held_to(measured: Measurement, change: ToleranceChange) -> bool:
    """Return whether a comparison was made with the change's new bound."""
    if change.name in ("places", "decimal"):
        wanted = [share * 10 ** -min(max(change.new, -300), 300) for share in (0.5, 1.5)]
    else:
        wanted = [
            change.new,
            *([change.new * measured.scale] if change.name == "rel" and measured.scale else []),
        ]
    bounds = (bound for bound in (measured.atol, measured.rtol, measured.bound) if bound is not None)
    return any(math.isclose(bound, value) for bound in bounds for value in wanted)
