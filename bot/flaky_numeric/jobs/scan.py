"""Looks for risks and drift in a suite of green tests."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from flaky_numeric.audit.edited_tests import edited_tests
from flaky_numeric.diagnosis.investigation import ChangeHistory, Sources, TriageContext
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.git.history import GitHistory
from flaky_numeric.jobs.driver import JobResult, JobStatus, OpenRunners, Resources
from flaky_numeric.model.edits import CHECKOUT
from flaky_numeric.model.report import Coverage, Report
from flaky_numeric.model.results import Run
from flaky_numeric.model.trials import Revision
from flaky_numeric.report.risks import risks_of
from flaky_numeric.report.text.scans import warnings_on
from flaky_numeric.results.node_ids import Checkout
from flaky_numeric.results.sources import ProjectSources
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.scheduler import Round
from flaky_numeric.scan import selection
from flaky_numeric.scan.base_runs import FirstLook
from flaky_numeric.scan.context import ScanContext
from flaky_numeric.scan.coverage import coverage_of, margins_of
from flaky_numeric.scan.rounds import rounds


@dataclass(frozen=True, slots=True)
class ScannedChange:
    """Describes what the change under a scan edits."""

    edits_library: bool = False
    edits_test_code: bool = False
    edited_tests: Collection[str] = ()
    """The tests that the change adds or edits."""

    @property
    def is_empty(self) -> bool:
        return not (self.edits_library or self.edits_test_code)

    @property
    def base_revision(self) -> Revision:
        """Return the revision whose errors the change's are compared with."""
        return Revision.BASE_LIBRARY if self.edits_test_code else Revision.BASE


@dataclass
class Scan:
    """Adds the risks, drift, margins and coverage of one suite to the report."""

    suite: Run
    open_runners: OpenRunners
    sources: Sources
    history: ChangeHistory | None = None
    change: ScannedChange | None = None
    """None where there is no base, and the whole suite is searched."""
    turn: int = 0
    """The number of this scan. Successive scans take other tests first, and other seeds."""
    _context: ScanContext = field(init=False)

    @classmethod
    def in_project(cls, factory: RunnerFactory, suite: Run, turn: int) -> "Scan":
        """Set up a scan with real runners, the project's files and its git history."""
        # A failing example that a scan had stored would fail the next ordinary run.
        factory = replace(factory, project=replace(factory.project, stores_examples=False))
        history = factory.history()
        return cls(
            suite,
            functools.partial(factory.runners, history=history),
            ProjectSources(Checkout(factory.project.root)),
            history,
            _change_in(history, list(suite.tests)) if history and factory.base else None,
            turn,
        )

    @property
    def needs_trials(self) -> bool:
        return bool(self.suite.tests) and not (self.change and self.change.is_empty)

    @property
    def standing(self) -> str:
        tests = self._context.tests
        return f"{sum(bool(test.own) for test in tests):,} of {len(tests):,} tests reached"

    @property
    def settled(self) -> int:
        return sum(risk.evidence is not None for risk in self._context.investigations)

    def rounds(self, resources: Resources) -> Iterator[Round]:
        change, first_seed = self.change, selection.first_seed(self.turn)
        self._context = ScanContext(
            self.suite,
            selection.in_scan_order(
                list(self.suite.tests), change.edited_tests if change else None, self.turn
            ),
            first_seed,
            TriageContext(
                self.sources, resources.budget, resources.seconds_left, bool(change), {}, self.history
            ),
            resources.abilities,
            resources.seconds_left,
            resources.devices,
            FirstLook(first_seed, change.base_revision) if change and change.edits_library else None,
        )
        return rounds(self._context)

    def add_to(self, report: Report, status: JobStatus) -> JobResult:
        if not self.needs_trials:
            nothing = Coverage(len(self.suite.tests), edited=0, compared=0) if self.change else Coverage()
            return JobResult(replace(report, scans=(*report.scans, nothing)))
        scan, coverage = self._context, coverage_of(self._context)
        risks = [DiagnosedFinding(risk, evidence) for risk, evidence in risks_of(scan, status.why_unfinished)]
        scanned = replace(
            report,
            risks=(*report.risks, *(risk.finding for risk in risks)),
            drift=(*report.drift, *scan.drifted.values()),
            margins=tuple(sorted((*report.margins, *margins_of(scan)), key=lambda margin: -margin.worst)),
            scans=(
                *report.scans,
                replace(coverage, is_complete=coverage.is_complete and not status.is_stopped),
            ),
            devices=report.devices or tuple(filter(None, [scan.device])),
            versions=report.versions or status.versions,
            warnings=(*report.warnings, *warnings_on(scan.first_look)),
        )
        return JobResult(scanned, dict(enumerate(risks, start=len(report.findings_and_risks))))


def _change_in(history: GitHistory, tests: Sequence[str]) -> ScannedChange:
    hunks = history.diff(history.base, CHECKOUT).all
    is_test_code = [
        history.is_test_code(path) for hunk in hunks for path in (hunk.path, hunk.old_path) if path
    ]
    if not is_test_code:
        return ScannedChange()
    return ScannedChange(not all(is_test_code), any(is_test_code), _edited_among(tests, history))


def _edited_among(tests: Sequence[str], history: GitHistory) -> set[str]:
    old_paths = history.changed(history.base, CHECKOUT)

    def before(path: str) -> bytes | None:
        path = history.from_top(path)
        old = old_paths.get(path, path)
        return None if old is None else history.content(history.base if path in old_paths else CHECKOUT, old)

    return edited_tests(tests, before, lambda path: history.content(CHECKOUT, history.from_top(path)))
