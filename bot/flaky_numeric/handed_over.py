"""Gives the failures of `run` the conditions that their pytest handed over."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flaky_numeric.model.results import Results, Run
from flaky_numeric.probe.conditions import RESTORABLE
from flaky_numeric.probe.handover import Handover
from flaky_numeric.results.load import cases_of
from flaky_numeric.step.sessions import name_of_copy
from flaky_numeric.trials.environment import for_trials

# A shell or pytest sets these for each command.
_INCIDENTAL = ("_", "PWD", "OLDPWD", "SHLVL", "PYTEST_VERSION", "LC_CTYPE")


def by_conditions(
    results: Results, handovers: Sequence[Handover]
) -> Iterator[tuple[Handover | None, Results]]:
    """A test that failed under two sets of conditions is a failure in each: it may have two causes."""
    handover_of = {name_of_copy(index): each for index, each in enumerate(handovers)}
    groups: dict[Hashable, list[tuple[Handover | None, Run]]] = defaultdict(list)
    for run in results.runs:
        handed = handover_of.get(Path(run.source).name)
        if handed is None:
            groups[None].append((None, run))
        else:
            key = handed.python, tuple(handed.options), frozenset(_variables(handed).items())
            groups[key].append((handed, replace(run, options=tuple(handed.options))))
    for group in groups.values():
        runs = tuple(run for _, run in group)
        if cases := cases_of(runs):
            yield group[0][0], Results(runs, cases)


def environment_of(handed: Handover, own: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Trials get the listed variables back from the record, and that puts them into the printed commands."""
    return {
        name: value
        for name, value in for_trials(handed.environment).items()
        if name not in RESTORABLE or own.get(name) == value
    }


def set_by_command(handed: Handover, own: Mapping[str, str] = os.environ) -> list[str]:
    """The variables that a printed command lacks. Any of them may hold a secret, so it cannot have them."""
    variables = for_trials(_variables(handed))
    return sorted(
        name for name, value in variables.items() if own.get(name) != value and name not in RESTORABLE
    )


def _variables(handed: Handover) -> dict[str, str]:
    return {
        name: value
        for name, value in handed.environment.items()
        if name not in _INCIDENTAL and not name.startswith("FLAKY_NUMERIC_")
    }
