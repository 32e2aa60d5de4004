"""Says which row of a finding's table a ledger entry belongs to, and words that row's label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.ledger import Entry, Role, Series
from flaky_numeric.diagnosis.evidence.samples import predecessors_of
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.model.results import is_test, name_of
from flaky_numeric.model.trials import Revision
from flaky_numeric.report.text.phrases import MAX_NAMED, capitalised, listed

MAX_NAMED_RESETS = 8


class ConditionKind(Enum):
    """Lists the conditions that set one row apart from another. `_words` has the wording of each."""

    ARM = auto()
    OTHER_TESTS = auto()
    BASE = auto()
    BASE_LIBRARY = auto()
    ONLY_THE_EDIT = auto()
    WITHOUT_THE_EDIT = auto()
    OTHER_EDITS = auto()
    COPY = auto()
    ALONE = auto()
    CI_ORDER = auto()
    SAME_ORDER = auto()
    AFTER = auto()
    AFTER_MANY = auto()
    AFTER_THE_POLLUTER = auto()
    AFTER_THE_POLLUTERS = auto()
    OTHER_SEEDS = auto()
    OTHER_HASH_SEEDS = auto()
    NEW_EXAMPLES = auto()
    REPEATED = auto()
    PER_PROCESS = auto()
    PAIRED = auto()
    DETERMINISTIC = auto()
    WITHOUT_THE_LEAK = auto()
    RESET = auto()
    OTHER_STATE_RESET = auto()
    FORCED = auto()
    CI_RANDOM_STATE = auto()
    FAILING_RANDOM_STATE = auto()
    SETTINGS = auto()
    FILL = auto()
    HASH_SEED = auto()
    SEED = auto()
    SAME_SEEDS = auto()
    SAME_INPUT = auto()
    COLD = auto()


@dataclass(frozen=True, slots=True)
class Condition:
    kind: ConditionKind
    values: tuple[Any, ...] = ()
    """The names or numbers that the label shows for this condition."""


@dataclass(frozen=True, slots=True)
class RowKey:
    """Identifies a row. Entries with equal keys are summed, so a key holds only what the reader is shown."""

    conditions: tuple[Condition, ...]
    is_shared: bool = False
    """Whether other failing tests ran in the same process."""

    @property
    def is_arm(self) -> bool:
        return self.conditions[0].kind is ConditionKind.ARM


_SIDES = {Revision.BASE: ConditionKind.BASE, Revision.BASE_LIBRARY: ConditionKind.BASE_LIBRARY}
_BY_ROLE = {
    Role.PAIRED: ConditionKind.PAIRED,
    Role.OTHER_PROCESS: ConditionKind.OTHER_HASH_SEEDS,
    Role.DETERMINISTIC: ConditionKind.DETERMINISTIC,
    Role.WITHOUT_CAUSE: ConditionKind.WITHOUT_THE_LEAK,
}


def key_of(entry: Entry, evidence: Evidence) -> RowKey:
    trial = entry.sample.trial
    if entry.arm:
        return RowKey((Condition(ConditionKind.ARM, (entry.arm,)),))
    if evidence.case.test not in trial.victims:
        names = _abridged(trial.victims), _abridged(list(trial.environment))
        return RowKey((Condition(ConditionKind.OTHER_TESTS, names),))
    if trial.variant:
        conditions = _variant(entry, trial.variant, evidence)
    elif trial.revision is Revision.CHANGE:
        conditions = [_order(entry), *_interventions(entry, evidence)]
    else:
        conditions = _interventions(entry, evidence)
        if predecessors_of(entry.sample):
            conditions.insert(0, Condition(ConditionKind.SAME_ORDER))
        conditions = [Condition(_SIDES[trial.revision]), *(conditions or [Condition(ConditionKind.ALONE)])]
    if trial.cold:
        conditions.append(Condition(ConditionKind.COLD))
    return RowKey(tuple(conditions), entry.is_shared)


def _variant(entry: Entry, variant: Variant, evidence: Evidence) -> list[Condition]:
    if entry.role is Role.PAIRED:
        return [
            Condition(ConditionKind.ONLY_THE_EDIT if entry.sample.failed else ConditionKind.WITHOUT_THE_EDIT)
        ]
    if evidence.explanation.edit and variant.start != CHECKOUT:
        return [
            Condition(ConditionKind.ONLY_THE_EDIT if entry.role is Role.FORCED else ConditionKind.OTHER_EDITS)
        ]
    order = _order(entry) if predecessors_of(entry.sample) else Condition(ConditionKind.ALONE)
    return [order, Condition(ConditionKind.COPY, _abridged(variant.without))]


def _order(entry: Entry) -> Condition:
    predecessors = predecessors_of(entry.sample)
    if entry.role in (Role.CI_ORDER, Role.WITHOUT_CAUSE):
        return Condition(ConditionKind.CI_ORDER)
    if entry.role is Role.RESET:
        return Condition(
            ConditionKind.AFTER_THE_POLLUTER if len(predecessors) == 1 else ConditionKind.AFTER_THE_POLLUTERS
        )
    if not predecessors:
        return Condition(ConditionKind.ALONE)
    if len(predecessors) > MAX_NAMED:
        return Condition(ConditionKind.AFTER_MANY, (len(predecessors),))
    return Condition(ConditionKind.AFTER, tuple((name_of(name), is_test(name)) for name in predecessors))


def _interventions(entry: Entry, evidence: Evidence) -> list[Condition]:
    trial, series = entry.sample.trial, entry.series
    if series:
        varied = Condition(_what_varies(series))
        return [varied, Condition(ConditionKind.PER_PROCESS)] if series.per_process else [varied]
    if entry.role in _BY_ROLE:
        return [Condition(_BY_ROLE[entry.role])]
    if entry.role is Role.RESET:
        names = [state.change.name for state in trial.survey.reset] if trial.survey else list(trial.settings)
        return [Condition(ConditionKind.RESET, _abridged(names, MAX_NAMED_RESETS))]
    if trial.survey and trial.survey.force:
        return [
            Condition(ConditionKind.FORCED, _abridged([state.change.name for state in trial.survey.force]))
        ]
    if trial.survey and trial.survey.reset:
        return [Condition(ConditionKind.OTHER_STATE_RESET)]
    return list(_inputs(entry, evidence))


def _what_varies(series: Series) -> ConditionKind:
    if series.template.new_examples:
        return ConditionKind.NEW_EXAMPLES
    if series.over_seeds:
        return ConditionKind.OTHER_SEEDS
    return ConditionKind.OTHER_HASH_SEEDS if series.over_hash_seeds else ConditionKind.REPEATED


def _inputs(entry: Entry, evidence: Evidence) -> Iterator[Condition]:
    trial, case = entry.sample.trial, evidence.case
    if _restores_random_state(entry, evidence):
        is_from_ci = trial.random_states == {case.test: case.failed.random_state}
        yield Condition(ConditionKind.CI_RANDOM_STATE if is_from_ci else ConditionKind.FAILING_RANDOM_STATE)
    if trial.settings:
        changes = (change for other in evidence.ledger for change in other.sample.outcome.changes)
        defaults = {change.name: change.default for change in changes}
        settings = ((name, value or defaults.get(name)) for name, value in trial.settings.items())
        yield Condition(ConditionKind.SETTINGS, tuple(settings))
    if trial.fill:
        yield Condition(ConditionKind.FILL, (trial.fill,))
    if trial.hash_seed is not None:
        yield Condition(ConditionKind.HASH_SEED, (trial.hash_seed,))
    if len(trial.seeds) == 1 and entry.role is not Role.AFTER:
        yield Condition(ConditionKind.SEED, tuple(trial.seeds))
    if trial.new_examples:
        yield Condition(ConditionKind.NEW_EXAMPLES)
    if len(trial.seeds) > 1:
        yield Condition(ConditionKind.SAME_SEEDS)
    if trial.repeats > 1:
        yield Condition(ConditionKind.SAME_INPUT)


def _restores_random_state(entry: Entry, evidence: Evidence) -> bool:
    states = entry.sample.trial.random_states
    if not states or predecessors_of(entry.sample) or entry.role not in (Role.RANDOM_STATE, Role.REPLAY):
        return False
    return any(sample.trial.random_states == states for sample in evidence.ledger.samples(Role.RANDOM_STATE))


def _abridged(names: Sequence[str], most: int = MAX_NAMED) -> tuple[str | None, ...]:
    """Replace with None the names that a label only counts, so that those do not split a row."""
    return tuple(name if index < most else None for index, name in enumerate(names))


_WORDS = {
    ConditionKind.BASE: "base",
    ConditionKind.BASE_LIBRARY: "base with this change's tests",
    ConditionKind.ONLY_THE_EDIT: "with only that edit",
    ConditionKind.WITHOUT_THE_EDIT: "without that edit",
    ConditionKind.OTHER_EDITS: "with all the other edits",
    ConditionKind.ALONE: "alone",
    ConditionKind.CI_ORDER: "in {source}'s order",
    ConditionKind.SAME_ORDER: "in the same order",
    ConditionKind.AFTER_MANY: "after {0} predecessors",
    ConditionKind.AFTER_THE_POLLUTER: "after it",
    ConditionKind.AFTER_THE_POLLUTERS: "after them",
    ConditionKind.OTHER_SEEDS: "other seeds",
    ConditionKind.OTHER_HASH_SEEDS: "other hash seeds",
    ConditionKind.NEW_EXAMPLES: "new examples",
    ConditionKind.REPEATED: "repeated",
    ConditionKind.PER_PROCESS: "one process each",
    ConditionKind.PAIRED: "other seeds in several processes",
    ConditionKind.DETERMINISTIC: "repeated with deterministic algorithms",
    ConditionKind.WITHOUT_THE_LEAK: "with the leak taken away",
    ConditionKind.OTHER_STATE_RESET: "with other state reset",
    ConditionKind.CI_RANDOM_STATE: "from {source}'s random state",
    ConditionKind.FAILING_RANDOM_STATE: "from a failing random state",
    ConditionKind.HASH_SEED: "with `PYTHONHASHSEED={0}`",
    ConditionKind.SEED: "seed {0}",
    ConditionKind.SAME_SEEDS: "the same seeds in several processes",
    ConditionKind.SAME_INPUT: "one input repeated",
    ConditionKind.COLD: "without stored files",
}
_FILLS = {"nan": "NaN", "large": "large numbers", "zeros": "zeros"}


def label_of(key: RowKey, source: Prose = "CI") -> Prose:
    """Word a row's label. `source` names the run in which the test first failed."""
    label = ", ".join(_words(condition, source) for condition in key.conditions)
    return capitalised(label) + (" (with other failing tests)" if key.is_shared else "")


def _words(condition: Condition, source: Prose) -> Prose:
    values = condition.values
    match condition.kind:
        case ConditionKind.ARM:
            return f"arm {quoted(values[0])}"
        case ConditionKind.OTHER_TESTS:
            tests, variables = values
            return f"{listed(tests)} without this test, with {listed(variables)} set"
        case ConditionKind.COPY:
            return "in a copy of the checkout" + (f" without {listed(values)}" if values else "")
        case ConditionKind.AFTER:
            names = (("" if is_a_test else "importing ") + quoted(name) for name, is_a_test in values)
            return "after " + " and ".join(names)
        case ConditionKind.RESET:
            return f"with {listed(values, MAX_NAMED_RESETS)} reset"
        case ConditionKind.FORCED:
            return f"with {listed(values)} as it was left"
        case ConditionKind.SETTINGS:
            settings = (f"{quoted(name)} at {quoted(value or 'default')}" for name, value in values)
            return "with " + ", ".join(settings)
        case ConditionKind.FILL:
            return f"with uninitialised memory holding {_FILLS[values[0]]}"
    return _WORDS[condition.kind].format(*values, source=source)
