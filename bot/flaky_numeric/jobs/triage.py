"""Explains CI's failures by rerunning them, and measures what the tests need of each loosened bound."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from flaky_numeric.audit.loosened import loosened, touched_tests, with_need
from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.investigation import (
    ChangeHistory,
    Investigation,
    Sources,
    Steps,
    Task,
    TriageContext,
)
from flaky_numeric.diagnosis.schedule import rounds
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.git.repo import changed_files, git
from flaky_numeric.jobs.driver import JobResult, JobStatus, OpenRunners, Resources
from flaky_numeric.model.report import Finding, Report, ToleranceChange, quoted
from flaky_numeric.model.results import Case, Results, Run, Target, module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.report.findings import finding_of, not_rerun
from flaky_numeric.report.text.phrases import not_reviewed
from flaky_numeric.results.node_ids import Checkout
from flaky_numeric.results.sources import ProjectSources
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.scheduler import Round


@dataclass
class Triage:
    """Replaces the findings that CI's files alone support with those that reruns support."""

    results: Results
    open_runners: OpenRunners
    sources: Sources
    history: ChangeHistory | None = None
    has_base: bool = False
    arms: Mapping[str, Arm] = field(default_factory=dict)
    first_finding: int = 0
    """The index in the report's findings at which the failures of `results` begin."""
    loosened_bounds: Sequence[ToleranceChange] = ()
    importers_of: Callable[[str, Run], Sequence[str]] = lambda path, run: ()
    """Gives the test modules of a run that may import the file at a path."""
    runner: str = "pytest"
    _investigations: Sequence[Investigation] = field(default=(), init=False)
    _measured_bounds: dict[ToleranceChange, ToleranceChange] = field(default_factory=dict, init=False)

    @classmethod
    def in_project(
        cls,
        factory: RunnerFactory,
        results: Results,
        arms: Mapping[str, Arm],
        first_finding: int,
        loosened_bounds: Sequence[ToleranceChange],
    ) -> "Triage":
        """Set up a triage with real runners, the project's files and its git history."""
        factory = factory.measuring(_rerunnable_cases(results, factory.runner))
        root, history = factory.project.root, factory.history()
        return cls(
            results,
            functools.partial(factory.runners, history=history),
            ProjectSources(Checkout(root)),
            history,
            has_base=bool(factory.base),
            arms=arms,
            first_finding=first_finding,
            loosened_bounds=loosened_bounds,
            importers_of=functools.partial(_modules_mentioning, root),
            runner=factory.runner,
        )

    @property
    def needs_trials(self) -> bool:
        return bool(_rerunnable_cases(self.results, self.runner) or self.loosened_bounds)

    @property
    def standing(self) -> str:
        if not self._investigations:
            return "measuring bounds"
        total, unsettled = len(self._investigations), self._unsettled()
        cleared = sum(map(_is_cleared_by_replay, unsettled))
        if cleared == total:
            return "not this change; finding the cause"
        settled = f"{total - len(unsettled):,} of {total:,} settled"
        return f"{settled}; {cleared:,} more not this change" if cleared else settled

    @property
    def settled(self) -> int:
        """Return how many questions are answered. Each failure has two: whose it is, and what it is."""
        unsettled = self._unsettled()
        return 2 * (len(self._investigations) - len(unsettled)) + sum(map(_is_cleared_by_replay, unsettled))

    def _unsettled(self) -> list[Investigation]:
        return [investigation for investigation in self._investigations if investigation.evidence is None]

    def rounds(self, resources: Resources) -> Iterator[Round]:
        context = TriageContext(
            self.sources, resources.budget, resources.seconds_left, self.has_base, self.arms, self.history
        )
        context.investigate(_rerunnable_cases(self.results, self.runner), resources.abilities)
        self._investigations = context.investigations
        yield from rounds(context)
        if resources.abilities.state:
            yield self._round_for_bounds()

    def add_to(self, report: Report, status: JobStatus) -> JobResult:
        investigations = {
            investigation.case.identity: investigation for investigation in self._investigations
        }
        findings, diagnosed = [], {}
        for index, case in enumerate(self.results.cases, start=self.first_finding):
            if investigation := investigations.get(case.identity):
                evidence = investigation.evidence_so_far(status.why_unfinished)
                diagnosed[index] = DiagnosedFinding(finding_of(evidence, investigation.group), evidence)
                findings.append(diagnosed[index].finding)
            else:
                findings.append(self._finding_without_runner(case))
        start, end = self.first_finding, self.first_finding + len(findings)
        report = replace(
            report,
            findings=(*report.findings[:start], *findings, *report.findings[end:]),
            tolerance_changes=tuple(
                self._measured_bounds.get(bound, bound) for bound in report.tolerance_changes
            ),
            versions=report.versions or status.versions,
        )
        return JobResult(report, diagnosed)

    def _finding_without_runner(self, case: Case) -> Finding:
        note = f"{quoted(case.run.source)} is not from pytest. To rerun it, give `--runner` and `--command`."
        return replace(not_rerun(case, self.has_base), notes=(note,))

    def _round_for_bounds(self) -> Round:
        """Plan one trial for each set of tests that a loosened bound touches, in the first run with any."""
        runs = [run for run in self.results.runs if _can_rerun(run, self.runner)]
        bounds_of: dict[tuple[str, ...], list[ToleranceChange]] = defaultdict(list)
        run_of: dict[tuple[str, ...], Run] = {}
        for bound in self.loosened_bounds:
            for run in runs:
                if tests := tuple(touched_tests(bound, run.tests, self.importers_of(bound.path, run))):
                    bounds_of[tests].append(bound)
                    run_of.setdefault(tests, run)
                    break
        return [
            Task(Target(run_of[tests]), self._measure_bounds(tests, bounds))
            for tests, bounds in bounds_of.items()
        ]

    def _measure_bounds(self, tests: tuple[str, ...], bounds: Sequence[ToleranceChange]) -> Steps[None]:
        outcome = yield Trial(tests)
        # A test that did not finish may be the one that needs the most.
        if not any(
            attempt.status in ("broken", "missing") or attempt.has_died for attempt in outcome.attempts
        ):
            self._measured_bounds |= {bound: with_need(bound, outcome.attempts) for bound in bounds}


def _is_cleared_by_replay(investigation: Investigation) -> bool:
    return investigation.ledger.replay is not None and investigation.ledger.replay.clears


def _can_rerun(run: Run, runner: str) -> bool:
    return runner != "pytest" or run.framework in ("pytest", "unittest")


def _rerunnable_cases(results: Results, runner: str) -> list[Case]:
    return [case for case in results.cases if _can_rerun(case.run, runner)]


def _modules_mentioning(root: Path, path: str, run: Run) -> list[str]:
    """Return the run's test modules whose text holds the name of the module at `path`."""
    name = Path(path).stem.encode()
    modules = (module for module in set(map(module_of, run.tests)) if module.endswith(".py"))
    return [
        module for module in modules if (root / module).is_file() and name in (root / module).read_bytes()
    ]


def with_loosened_bounds(report: Report, root: Path, base: str) -> Report:
    """Add the bounds that are looser in the checkout than in the commit `base`."""
    by_file = {
        path: loosened(
            path, git(root, "show", f"{base}:./{old_path}"), (root / path).read_text("utf-8", "replace")
        )
        for path, old_path in changed_files(root, base).items()
        if old_path and path.endswith(".py") and (root / path).is_file()
    }
    unreviewed = [path for path, changes in by_file.items() if changes is None]
    return replace(
        report,
        tolerance_changes=tuple(change for changes in by_file.values() for change in changes or ()),
        warnings=(*report.warnings, *not_reviewed(unreviewed)),
    )
