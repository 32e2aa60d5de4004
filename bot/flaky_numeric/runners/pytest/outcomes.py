"""Turns the journal of a pytest trial into its `Outcome`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from flaky_numeric.model.results import Case, Run, module_of
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.records import StateChange, field_values
from flaky_numeric.results.failed_comparison import (
    comparisons_about,
    is_second_hand,
    measured_at,
    measurement_of,
)
from flaky_numeric.results.junit import worst_failure
from flaky_numeric.results.messages import read_failure
from flaky_numeric.runners.deaths import death
from flaky_numeric.runners.process.launcher import Exit
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.provenance.reads import Read
from flaky_numeric.runners.trees.lines import moved_lines

E = TypeVar("E", bound=events.Event)


@dataclass(frozen=True, slots=True)
class Transcript:
    """Holds what one trial's process wrote, and how it ended."""

    journal: Sequence[events.Event]
    exit: Exit
    captured: str = ""
    """The output that pytest was still holding back when the process ended."""
    reads: Sequence[Read] = ()
    began: float = 0.0
    """When the trial began, by the clock that stamps files."""
    is_fork: bool = False
    shares_imports: bool = False

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.journal if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @property
    def variable_names(self) -> frozenset[str]:
        """Name the environment variables that the process had before its conftests were loaded."""
        session = self.last(events.Session)
        return session.conditions.variable_names if session and session.conditions else frozenset()

    @property
    def order(self) -> tuple[str, ...]:
        """Return the tests that started, each once, in the order of their first start."""
        return tuple(dict.fromkeys(start.test for start in self.all(events.Start)))

    @property
    def died_in(self) -> str | None:
        """Return the test that started and never ended, if there is one."""
        starts = self.all(events.Start)
        return starts[-1].test if len(starts) > len(self.all(events.End)) else None


def outcome_of(transcript: Transcript, trial: Trial, run: Run, project: Project, root: Path) -> Outcome:
    """Read a trial's outcome from its transcript. `root` is the project's root in the revision that ran."""
    victims, device = set(trial.victims), transcript.last(events.Device)
    session, finish = transcript.last(events.Session), transcript.last(events.Finish) or events.Finish()
    in_ci = {failed.test: Case(failed, run) for failed in run.failures if failed.test in victims}
    elsewhere = in_ci if root != project.root else {}
    moved = moved_lines({test: case.location for test, case in elsewhere.items()}, project.root, root)
    attempts = []
    for end in (end for end in transcript.all(events.End) if end.test in victims):
        attempt = _attempt(end, project)
        attempt = line.attempt(attempt) if (line := moved.get(end.test)) else attempt
        attempts.append(_measured(attempt, in_ci.get(end.test)))
    if (test := transcript.died_in) in victims:
        ended = sum(attempt.test == test for attempt in attempts)
        planned = (
            (index, seed)
            for index, part in enumerate(trial.in_turn)
            if test in part.victims
            for seed in part.seed_of_each_run
        )
        index, seed = next(islice(planned, ended, None), (0, None))
        failure = death(transcript.exit, transcript.captured)
        attempts.append(Attempt(test, "failed", failure, has_died=True, part=index, seed=seed))
    if refusal := transcript.last(events.Refusal):
        attempts = [Attempt(test, "broken", detail=refusal.reason) for test in trial.victims]
    unheard = victims - {attempt.test for attempt in attempts}
    ending = replace(transcript, journal=_ending(transcript))
    attempts += [_without_result(test, ending, project) for test in trial.victims if test in unheard]
    return Outcome(
        attempts=tuple(attempts),
        ran=tuple(test for test in transcript.order if test not in victims),
        changes=tuple(_changes_before(victims, transcript)),
        left=left.state if (left := transcript.last(events.Left)) else (),
        test_seconds=finish.test_seconds,
        shares_imports=transcript.shares_imports,
        device=device.name if device else None,
        versions=device.versions if device else {},
        gpu_count=device.count if device else None,
        conditions=session.conditions if session else None,
        drew_on_import=finish.drew_on_import,
        seeds_on_import=finish.seeds_on_import,
        listed=finish.listed,
        orders=finish.orders,
        failed_hooks=finish.failed_hooks,
        probe_errors=finish.probe_errors,
    )


def _attempt(end: events.End, project: Project) -> Attempt:
    failures = [read_failure(text, "", end.output, project.patterns) for text in end.failures]
    worst = worst_failure(failures) if failures else None
    return Attempt(
        test=end.test,
        status="failed" if failures else "skipped" if end.skip else "passed",
        failure=worst,
        further_failures=tuple(failure for failure in failures if failure is not worst),
        stopped_at=end.stack
        if end.failed_in_checks and not is_second_hand(end.comparisons, failures)
        else None,
        stretches=tuple(_stretch(end.test, stretch, project) for stretch in end.stretches),
        detail=end.skip or "",
        seconds=end.seconds,
        changed={change.name: change.value for change in end.changes},
        **field_values(end, events.Observations),
    )


def _stretch(test: str, stretch: events.Stretch, project: Project) -> Attempt:
    failures, is_a_check = (stretch.failure,) if stretch.failure else (), stretch.unfinished is not None
    end = events.End(
        test,
        0,
        failures=failures,
        failed_in_checks=is_a_check,
        stack=stretch.unfinished or (),
        comparisons=stretch.comparisons,
    )
    return _measured(_attempt(end, project), None)


def _measured(attempt: Attempt, case: Case | None) -> Attempt:
    """Add the figures of the comparisons that failed or, to a pass, those of the one that failed in CI."""
    failure, comparisons = attempt.failure or (case.failure if case else None), attempt.comparisons
    if failure is None:
        return attempt
    further = (
        replace(failure, measurement=measurement_of(failure, comparisons))
        for failure in attempt.further_failures
    )
    return replace(
        attempt,
        measurement=measurement_of(failure, comparisons)
        if attempt.failure
        else measured_at(comparisons, failure),
        further_failures=tuple(further),
        is_mismeasured=any(
            comparison.is_contradicted for comparison in comparisons_about(comparisons, failure)
        ),
    )


def _ending(transcript: Transcript) -> list[events.Event]:
    """Return the journal without the tests that ended, of which there may be thousands."""
    unended = transcript.all(events.Start)[-1:] if transcript.died_in else []
    return [
        *transcript.all(events.Import),
        *transcript.all(events.Missing),
        *unended,
        *transcript.all(events.Finish),
    ]


def _without_result(test: str, transcript: Transcript, project: Project) -> Attempt:
    """Return the attempt of a victim that never ended, with the reason as far as the journal shows it."""
    module = module_of(test)
    for imported in transcript.all(events.Import):
        if not (imported.module == module or module.startswith(imported.module + "/")):
            continue
        if imported.status == "skipped":
            return Attempt(test, "skipped", detail=imported.text)
        if imported.status == "failed":
            failure = read_failure(imported.text, patterns=project.patterns)
            if test == module:
                return Attempt(test, "failed", failure, failure.measurement)
            return Attempt(test, "broken", detail=failure.message.partition("\n")[0])
        if test == module:
            return Attempt(test, "passed")
        if transcript.last(events.Finish) and not transcript.died_in:
            options = (event.options for event in transcript.all(events.Missing) if event.test == test)
            return Attempt(test, "missing", detail=shlex.join(next(options, ())))
    if transcript.exit.code is None:
        return Attempt(
            test, "broken", detail=f"--trial-timeout ran out in {transcript.died_in or 'collection'}"
        )
    words = death(transcript.exit, transcript.captured).message.rpartition("\n")[0]
    if transcript.died_in:
        detail = ": ".join(filter(None, (f"the process died in {transcript.died_in}", words)))
    else:
        detail = words if transcript.captured and words else transcript.exit.last_error
    return Attempt(test, "broken", detail=detail)


def _changes_before(victims: set[str], transcript: Transcript) -> list[StateChange]:
    changes: list[StateChange] = []
    for event in transcript.journal:
        if isinstance(event, events.Start) and event.test in victims:
            break
        if isinstance(event, events.Import | events.End):
            culprit = event.module if isinstance(event, events.Import) else event.test
            changes += [replace(change, set_by=culprit) for change in event.changes]
    return changes
