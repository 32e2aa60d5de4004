"""Finds the bounds that a change has loosened, and what the tests that they touch really need."""

import ast
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from flaky_numeric.audit.bounds import TORCH_DEFAULTS, Bound, Definition, bounds_in
from flaky_numeric.model.report import ToleranceChange
from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import Measurement, badness
from flaky_numeric.probe.shared.thresholds import threshold_ratio, threshold_rule

MAX_SOURCE_SIZE = 2_000_000
MAX_TESTS = 200


def loosened(path: str, old_source: str, new_source: str) -> list[ToleranceChange] | None:
    """Return the bounds that are looser in a file's new source, or None if it cannot be reviewed.

    It may be too large, or have syntax that is too new for this Python.
    """
    if max(len(old_source), len(new_source)) > MAX_SOURCE_SIZE:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            old_tree, new_tree = (
                ast.parse(source.removeprefix("\ufeff")) for source in (old_source, new_source)
            )
        old, new = bounds_in(old_tree), bounds_in(new_tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    pairs, added = _paired(old, new, _definitions(new_tree))
    pairs += _overrides(old, added)
    changes = [change for before, after in pairs if (change := _change(path, before, after))]
    existed = {"", *_definitions(old_tree)}
    changes += [
        ToleranceChange(path, bound.line, bound.name, None, bound.value, scope=bound.scope)
        for bound in added
        if bound.kind == "allowance"
        and bound.value
        and not bound.unit
        and bound.scope.rpartition("::")[2] in existed
    ]
    # A table's entry can be seen twice: under the table's name, and under its own.
    distinct: dict[Hashable, ToleranceChange] = {}
    for change in changes:
        distinct.setdefault((change.line, change.old, change.new, _last_word(change.name)), change)
    return sorted(distinct.values(), key=lambda change: (change.line, change.name))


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
    held_to_bound = (measurement for measurement in measured if _is_held_to(measurement, change))
    worst = max(held_to_bound, key=badness, default=None)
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


def _last_word(name: str) -> str:
    return name.rpartition("[")[2].strip("]'")


def _definitions(tree: ast.Module) -> set[str]:
    return {node.name for node in ast.walk(tree) if isinstance(node, Definition)}


def _paired(
    old: Sequence[Bound], new: Sequence[Bound], still_defined: set[str]
) -> tuple[list[tuple[Bound, Bound]], list[Bound]]:
    """Pair old and new bounds, from the surest likeness to the loosest.

    Return the pairs, and the new bounds that have no old one.
    """

    def after_renaming(bound: Bound) -> Hashable:
        is_candidate = id(bound) in new_ids or bound.scope.rpartition("::")[2] not in still_defined
        return (bound.name, bound.subject) if is_candidate and bound.subject else id(bound)

    new_ids = set(map(id, new))
    likenesses: tuple[Callable[[Bound], Hashable], ...] = (
        lambda bound: (bound.scope, bound.name, bound.subject, bound.value, bound.unit),
        lambda bound: (bound.scope, bound.name, bound.subject),
        lambda bound: (bound.scope, bound.name, bound.value, bound.unit),
        lambda bound: (bound.scope, bound.name),
        after_renaming,
    )
    pairs: list[tuple[Bound, Bound]] = []
    for likeness in likenesses:
        pairs += _alike(old, new, likeness)
        taken = {id(bound) for pair in pairs for bound in pair}
        old, new = ([bound for bound in side if id(bound) not in taken] for side in (old, new))
    return pairs, list(new)


def _overrides(old: Sequence[Bound], added: Sequence[Bound]) -> Iterator[tuple[Bound, Bound]]:
    """Pair a bound in a new branch, such as `if is_hip: atol = 0.1`, with the widest that its name had."""
    tolerances = sorted(
        (bound for bound in old if bound.kind == "tolerance"), key=lambda bound: bound.value or 0
    )
    widest = {(bound.scope, bound.name, bound.subject, bound.unit): bound for bound in tolerances}
    for bound in added:
        if before := widest.get((bound.scope, bound.name, bound.subject, bound.unit)):
            yield before, bound


def _alike(
    old: Sequence[Bound], new: Sequence[Bound], likeness: Callable[[Bound], Hashable]
) -> Iterator[tuple[Bound, Bound]]:
    """Pair, in order, the old and new bounds for which `likeness` is equal."""
    groups: dict[Hashable, tuple[list[Bound], list[Bound]]] = defaultdict(lambda: ([], []))
    for side, bounds in enumerate((old, new)):
        for bound in bounds:
            groups[likeness(bound)][side].append(bound)
    for before, after in groups.values():
        yield from zip(before, after, strict=False)


def _change(path: str, before: Bound, after: Bound) -> ToleranceChange | None:
    """Return how a bound was loosened, or None if it was not."""
    old, new = before.value, after.value
    # A constant that both refer to is reported where it is defined.
    if new is None or before.unit != after.unit or (after.constant and after.constant == before.constant):
        return None
    name = after.name + (f" (times {after.unit})" if after.unit else "")
    if old is None:
        is_wider = new > TORCH_DEFAULTS.get(after.name, math.inf)
        return ToleranceChange(path, after.line, name, None, new, scope=after.scope) if is_wider else None
    is_looser = new < old if after.kind in ("digits", "floor") else new > old
    if not is_looser or math.isclose(old, new):
        return None
    return ToleranceChange(path, after.line, name, old, new, _factor(after, old, new), after.scope)


def _factor(bound: Bound, old: float, new: float) -> float | None:
    """Return how many times looser the new value is, or None if that has no meaning."""
    if bound.kind == "digits":
        return math.pow(10, min(old - new, 300))
    factor = threshold_ratio(threshold_rule(bound.name, old, bound.kind == "floor"), new, old)
    return round(factor, 9) if factor else None


def _is_held_to(measured: Measurement, change: ToleranceChange) -> bool:
    """Return whether a comparison was made with the change's new bound."""
    if change.name in ("places", "decimal"):
        wanted = [share * 10 ** -min(max(change.new, -300), 300) for share in (0.5, 1.5)]
    else:
        wanted = [change.new]
        if change.name == "rel" and measured.scale:
            wanted.append(change.new * measured.scale)
    bounds = (bound for bound in (measured.atol, measured.rtol, measured.bound) if bound is not None)
    return any(math.isclose(bound, value) for bound in bounds for value in wanted)
