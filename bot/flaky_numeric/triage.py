"""The main job: from CI's results, through the trials, to a report."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from flaky_numeric.audit.changes import loosened
from flaky_numeric.audit.needs import touched_tests, with_need
from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.investigation import TriageContext
from flaky_numeric.diagnosis.rounds import rounds
from flaky_numeric.git.repo import changed_files, git
from flaky_numeric.model.report import Finding, Report, ToleranceChange, quoted
from flaky_numeric.model.results import Case, Results, Run, module_of, stand_in_case
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.report import terminal
from flaky_numeric.report.checkpoints import Checkpoints
from flaky_numeric.report.findings import finding_of, not_rerun
from flaky_numeric.results.checkout import Checkout
from flaky_numeric.results.sources import ProjectSources
from flaky_numeric.trials.factory import RunnerFactory
from flaky_numeric.trials.processes import Stopped
from flaky_numeric.trials.runner import Runner
from flaky_numeric.trials.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class Triage:
    factory: RunnerFactory
    budget: float
    progress: Callable[[str], None]
    publish: Callable[[Report], object]
    """Given the report so far, whenever there is more to lose."""
    trial_timeout: float | None = None
    arms: Mapping[str, Arm] = field(default_factory=dict)
    stop: threading.Event = field(default_factory=threading.Event)
    """Set it to end the trials and get what is known so far."""

    def examine(self, results: Results, from_files: Report) -> tuple[Report, list[tuple[Finding, Evidence]]]:
        """The report, and each of its findings that was rerun, with the evidence behind it."""
        cases = [case for case in results.cases if self._can_rerun(case.run)]
        if not cases and not from_files.tolerance_changes:
            return replace(from_files, findings=tuple(map(self._left_alone, results.cases))), []
        factory, checkout = self.factory.measuring(cases), Checkout(self.factory.project.root)
        history = factory.history()
        context = TriageContext(
            ProjectSources(checkout),
            self.budget,
            lambda: scheduler.seconds_left,
            bool(factory.base),
            self.arms,
            history,
        )

        def after_trial(trial: Trial, outcome: Outcome) -> None:
            settled = sum(investigation.evidence is not None for investigation in context.investigations)
            standing = f"{settled:,} of {len(cases):,} settled"
            self.progress(terminal.progress(trial, outcome, standing, scheduler.seconds_left))
            checkpoints.after_trial(settled)

        with factory.runners(self.stop, history) as runners:
            context.investigate(cases, runners[0].abilities)
            scheduler = Scheduler(runners, self.budget, self.stop, after_trial, self.trial_timeout)
            checkpoints = Checkpoints(
                lambda: self.publish(self._report(results, from_files, context, scheduler))
            )
            for jobs in takewhile(lambda _: not scheduler.is_stopped, rounds(context)):
                scheduler.run(jobs)
                checkpoints.after_round()
            report = self._report(results, from_files, context, scheduler)
            with contextlib.suppress(Stopped):
                deadline, changes = time.monotonic() + scheduler.seconds_left, report.tolerance_changes
                changes = tuple(self._with_needs(changes, results.runs, runners[0], deadline))
                report = replace(report, tolerance_changes=changes)
        findings = dict(zip((case.identity for case in results.cases), report.findings, strict=True))
        return report, [
            (findings[investigation.case.identity], investigation.evidence_so_far(scheduler.problem))
            for investigation in context.investigations
        ]

    def _report(
        self, results: Results, from_files: Report, context: TriageContext, scheduler: Scheduler
    ) -> Report:
        rerun = {
            investigation.case.identity: finding_of(
                investigation.evidence_so_far(scheduler.problem), investigation.group
            )
            for investigation in context.investigations
        }
        return replace(
            from_files,
            findings=tuple(rerun.get(case.identity) or self._left_alone(case) for case in results.cases),
            versions=from_files.versions or scheduler.versions,
            cost=scheduler.cost,
        )

    def _left_alone(self, case: Case) -> Finding:
        note = f"{quoted(case.run.source)} is not from pytest. To rerun it, give `--runner` and `--command`."
        return replace(not_rerun(case, bool(self.factory.base)), notes=(note,))

    def _can_rerun(self, run: Run) -> bool:
        return self.factory.runner != "pytest" or run.framework in ("pytest", "unittest")

    def _with_needs(
        self, changes: Sequence[ToleranceChange], runs: Sequence[Run], runner: Runner, deadline: float
    ) -> Iterator[ToleranceChange]:
        outcomes = {}
        for change in changes:
            for run in (run for run in runs if runner.abilities.state and self._can_rerun(run)):
                tests = tuple(touched_tests(change, run.tests, self._importers(change.path, run)))
                if not tests or self.stop.is_set() or time.monotonic() > deadline:
                    continue
                if tests not in outcomes:
                    outcomes[tests] = runner.run(
                        Trial(tests), stand_in_case(tests[0], run), deadline - time.monotonic()
                    )
                change = with_need(change, outcomes[tests].attempts)
                break
            yield change

    def _importers(self, path: str, run: Run) -> list[str]:
        name, root = Path(path).stem.encode(), self.factory.project.root
        modules = (module for module in set(map(module_of, run.tests)) if module.endswith(".py"))
        return [
            module for module in modules if (root / module).is_file() and name in (root / module).read_bytes()
        ]


def loosened_since(root: Path, base: str) -> tuple[ToleranceChange, ...]:
    return tuple(
        change
        for path, old_path in changed_files(root, base).items()
        if old_path and path.endswith(".py") and (root / path).is_file()
        for change in loosened(
            path, git(root, "show", f"{base}:./{old_path}"), (root / path).read_text("utf-8", "replace")
        )
    )
