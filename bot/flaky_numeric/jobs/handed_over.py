"""Gives the failures of `run` the conditions that their pytest session handed over."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flaky_numeric.model.results import Results, Run, is_test, module_of
from flaky_numeric.probe.protocol.handover import Handover
from flaky_numeric.probe.shared.conditions import RESTORABLE
from flaky_numeric.results.load import cases_of
from flaky_numeric.runners.project import for_trials
from flaky_numeric.step.sessions import name_of_copy

# A shell, Python, pytest or the runner sets these anew for each command.
_INCIDENTAL = re.compile(
    r"_|PWD|OLDPWD|SHLVL|LC_CTYPE|PYTEST_VERSION|(?:FLAKY_NUMERIC|GITHUB|RUNNER|ACTIONS)_.*"
)


def by_conditions(
    results: Results, handovers: Sequence[Handover]
) -> Iterator[tuple[Handover | None, Results]]:
    """Split the results by interpreter, options, CPUs and variables, and yield each with its hand-over.

    A test that failed under two sets of conditions is a failure in each, since it may have two causes.
    """
    handover_of = {name_of_copy(index): handover for index, handover in enumerate(handovers)}
    groups: dict[Hashable, list[tuple[Handover | None, Run]]] = defaultdict(list)
    for run in results.runs:
        handed = handover_of.get(Path(run.source).name)
        if handed is None:
            groups[None].append((None, run))
        else:
            key = (
                handed.python,
                tuple(handed.options),
                str(handed.cpus),
                frozenset(_variables(handed).items()),
            )
            groups[key].append((handed, _with_secret_options(run, handed)))
    for group in groups.values():
        runs = tuple(run for _, run in group)
        yield group[0][0], Results(runs, cases_of(runs))


def green_suites(results: Results) -> Iterator[Run]:
    """Yield the tests that passed, as one run for each pytest session with its workers.

    No leak passes from one session to another.
    """
    failed = {case.test for case in results.cases}
    by_session: dict[str, list[Run]] = defaultdict(list)
    for run in (run for run in results.runs if run.recorded):
        by_session[run.source].append(run)
    for runs in by_session.values():
        passed = {
            test: seconds
            for run in runs
            for test, seconds in run.tests.items()
            if is_test(test) and test not in run.skipped and test not in failed
        }
        position = {module: index for index, module in enumerate(runs[0].modules)}
        in_order = sorted(passed, key=lambda test: position.get(module_of(test), -1))
        yield replace(
            runs[0], tests={test: passed[test] for test in in_order}, skipped=frozenset(), failures=()
        )


def _with_secret_options(run: Run, handed: Handover) -> Run:
    """Return the run with the options that its record leaves out, since they may hold secrets."""
    listed = {name: value for name, value in handed.environment.items() if name in RESTORABLE}
    conditions = run.conditions and replace(run.conditions, variables=listed)
    return replace(run, options=tuple(handed.options), conditions=conditions)


def environment_of(handed: Handover, own: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables that trials start with.

    It leaves out the restorable ones that differ from this process's. Trials get those back from the record,
    which also puts them into the printed commands.
    """
    return {
        name: value
        for name, value in for_trials(handed.environment).items()
        if name not in RESTORABLE or own.get(name) == value
    }


def set_by_command(handed: Handover, own: Mapping[str, str] = os.environ) -> list[str]:
    """Return the names of the variables that the test command set, and that a printed command lacks.

    Any of them may hold a secret, so no printed command can have them.
    """
    variables = _variables(handed)
    return sorted(
        name for name, value in variables.items() if own.get(name) != value and name not in RESTORABLE
    )


def _variables(handed: Handover) -> dict[str, str]:
    return {name: value for name, value in handed.environment.items() if not _INCIDENTAL.fullmatch(name)}
