"""The second job: from a green suite, through the trials, to the risks and the drift of a report."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from flaky_numeric.audit.edited_tests import edited_tests
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.investigation import TriageContext
from flaky_numeric.git.history import History
from flaky_numeric.model.edits import CHECKOUT
from flaky_numeric.model.report import Coverage, Finding, Report
from flaky_numeric.model.results import Run
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.report import terminal
from flaky_numeric.report.checkpoints import Checkpoints
from flaky_numeric.report.risks import risks_of
from flaky_numeric.report.scans import warnings_on
from flaky_numeric.results.checkout import Checkout
from flaky_numeric.results.sources import ProjectSources
from flaky_numeric.scanning import parts
from flaky_numeric.scanning.context import ScanContext
from flaky_numeric.scanning.coverage import coverage_of, margins_of
from flaky_numeric.scanning.first_look import FirstLook
from flaky_numeric.scanning.rounds import rounds
from flaky_numeric.trials.factory import RunnerFactory
from flaky_numeric.trials.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class Scan:
    factory: RunnerFactory
    budget: float
    progress: Callable[[str], None]
    publish: Callable[[Report], object]
    """Given the report so far, whenever there is more to lose."""
    turn: int
    """Counts the scans, so that successive ones take other tests first, and other seeds."""
    trial_timeout: float | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    """Set it to end the trials and get what is known so far."""

    def examine(self, suite: Run, report: Report) -> tuple[Report, list[tuple[Finding, Evidence]]]:
        """Adds what it finds in the tests of `suite` to the report. Also gives each new risk's evidence."""
        # A failing example that a scan had stored would fail the next ordinary run.
        factory = replace(self.factory, project=replace(self.factory.project, stores_examples=False))
        tests = list(suite.tests)
        history = factory.history()
        change = history if factory.base else None
        paths = [hunk.path for hunk in change.diff(change.base, CHECKOUT).all] if change else []
        if not tests or (change and not paths):
            nothing = Coverage(len(tests), edited=0, compared=0) if change else Coverage()
            return replace(report, scans=(*report.scans, nothing)), []
        subjects = parts.subjects_of(tests, _edited(tests, change) if change else None, self.turn)
        triage = TriageContext(
            ProjectSources(Checkout(factory.project.root)),
            self.budget,
            lambda: scheduler.seconds_left,
            bool(change),
            {},
            history,
        )

        def after_trial(trial: Trial, outcome: Outcome) -> None:
            standing = (
                f"{sum(bool(subject.own) for subject in subjects):,} of {len(subjects):,} tests reached"
            )
            self.progress(terminal.progress(trial, outcome, standing, scheduler.seconds_left))
            checkpoints.after_trial(
                sum(investigation.evidence is not None for investigation in scan.investigations)
            )

        with factory.runners(self.stop, history) as runners:
            scheduler = Scheduler(runners, self.budget, self.stop, after_trial, self.trial_timeout)
            scan = ScanContext(
                suite,
                subjects,
                parts.first_seed(self.turn),
                triage,
                runners[0].abilities,
                lambda: scheduler.seconds_left,
                len(runners),
                _first_look(change, paths, parts.first_seed(self.turn)) if change else None,
            )
            checkpoints = Checkpoints(lambda: self.publish(report_of(scan, scheduler, report)[0]))
            for jobs in takewhile(lambda _: not scheduler.is_stopped, rounds(scan)):
                scheduler.run(jobs)
                checkpoints.after_round()
            return report_of(scan, scheduler, report)


def report_of(
    scan: ScanContext, scheduler: Scheduler, report: Report
) -> tuple[Report, list[tuple[Finding, Evidence]]]:
    coverage, risks = coverage_of(scan), list(risks_of(scan, scheduler.problem))
    return replace(
        report,
        risks=(*report.risks, *(risk for risk, _ in risks)),
        drift=(*report.drift, *scan.drifted.values()),
        margins=tuple(sorted((*report.margins, *margins_of(scan)), key=lambda margin: -margin.worst)),
        scans=(
            *report.scans,
            replace(coverage, is_complete=coverage.is_complete and not scheduler.is_stopped),
        ),
        devices=report.devices or tuple(filter(None, [scan.device])),
        versions=report.versions or scheduler.versions,
        warnings=(*report.warnings, *warnings_on(scan.first_look)),
        cost=report.cost + scheduler.cost,
    ), risks


def _first_look(history: History, paths: list[str], first_seed: int) -> FirstLook | None:
    """`paths` are those that the change edits."""
    is_test_code = list(map(history.is_test_code, paths))
    revision = Revision.BASE_LIBRARY if any(is_test_code) else Revision.BASE
    return None if all(is_test_code) else FirstLook(first_seed, revision)


def _edited(tests: list[str], history: History) -> set[str]:
    renamed = history.changed(history.base, CHECKOUT)

    def before(path: str) -> bytes | None:
        path = history.from_top(path)
        old = renamed.get(path, path)
        return None if old is None else history.content(history.base if path in renamed else CHECKOUT, old)

    return edited_tests(tests, before, lambda path: history.content(CHECKOUT, history.from_top(path)))
