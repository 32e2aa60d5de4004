"""The third job: from proven flakes, through trials of their patches, to the diffs of a report."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.history import History
from flaky_numeric.git.patches import are_compatible, diff_of, may_be_patched
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.report import Finding, Report
from flaky_numeric.model.results import Run, module_of
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.patching.jobs import Patching
from flaky_numeric.patching.outcomes import Files, NoPatch, Verified, Why
from flaky_numeric.patching.remedies import Flake, groups_of, remedy_for
from flaky_numeric.report import terminal
from flaky_numeric.report.patches import with_patch, without_patch
from flaky_numeric.trials.factory import RunnerFactory
from flaky_numeric.trials.listing import list_tests
from flaky_numeric.trials.processes import Stopped
from flaky_numeric.trials.project import Project
from flaky_numeric.trials.pytest_options import kept_options, marker_options, rootdir_options
from flaky_numeric.trials.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class Fix:
    factory: RunnerFactory
    budget: float
    progress: Callable[[str], None]
    trial_timeout: float | None = None
    stop: threading.Event = field(default_factory=threading.Event)

    def examine(self, report: Report, examined: Sequence[tuple[Finding, Evidence]]) -> Report:
        """`examined` has findings and risks of the report, each with the evidence behind it."""
        flakes = [Flake(*each) for each in examined]
        # With no base, the copy has the checkout's own build and interpreter.
        factory = replace(self.factory.measuring([flake.case for flake in flakes]), base=None)
        factory = replace(factory, project=replace(factory.project, stores_examples=False))
        history = factory.history()
        if not (history and groups_of(flakes)):
            return with_results(report, flakes, {}, history)

        def after_trial(trial: Trial, outcome: Outcome) -> None:
            self.progress(terminal.progress(trial, outcome, "patching", scheduler.seconds_left))

        with factory.runners(self.stop, history) as runners:
            scheduler = Scheduler(runners, self.budget, self.stop, after_trial, self.trial_timeout)
            tests = _Tests(self.factory.project, history, lambda: scheduler.seconds_left, self.stop)
            patching = Patching(flakes, tests, lambda: scheduler.seconds_left)
            for jobs in patching.rounds():
                scheduler.run(jobs)
        return with_results(
            replace(report, cost=report.cost + scheduler.cost), flakes, patching.results, history
        )


def with_results(
    report: Report,
    flakes: Sequence[Flake],
    results: Mapping[Flake, Verified | NoPatch],
    history: History | None,
) -> Report:
    """Gives each flake's finding its patch, or the reason why it has none."""
    # The triage before a scan may have written some.
    earlier = {finding.patch: finding.test for finding in report.findings_and_risks if finding.patch}

    def concluded(flake: Flake) -> Finding:
        result = results.get(flake) or remedy_for(flake.finding)
        if isinstance(result, NoPatch):
            return without_patch(flake.finding, result)
        if not (isinstance(result, Verified) and history):
            return without_patch(flake.finding, NoPatch(Why.UNFINISHED if history else Why.NO_CHECKOUT))
        read = functools.partial(_text_at, history)
        edited = sorted((history.from_top(path), text) for path, text in result.files.items())
        diff = "".join(diff_of(path, read(path), text) for path, text in edited)
        if rivals := [test for other, test in earlier.items() if not are_compatible((other, diff), read)]:
            return without_patch(flake.finding, NoPatch(Why.CONFLICT, rivals[0]))
        return with_patch(flake.finding, diff, result)

    new = {id(flake.finding): concluded(flake) for flake in flakes}
    findings, risks = (
        tuple(new.get(id(finding), finding) for finding in part) for part in (report.findings, report.risks)
    )
    return replace(report, findings=findings, risks=risks)


def _text_at(history: History, path: str) -> str:
    return (history.content(CHECKOUT, path) or b"").decode()


@dataclass(frozen=True, slots=True)
class _Tests:
    project: Project
    history: History
    seconds_left: Callable[[], float]
    stop: threading.Event

    def text_of(self, path: str) -> str:
        file, from_top = self.project.root / path, self.history.from_top(path)
        is_own = self.history.is_test_code(from_top) and file.resolve() == self.project.root.resolve() / path
        with contextlib.suppress(UnicodeError):
            if is_own and may_be_patched(from_top) and (text := _text_at(self.history, from_top)):
                return text
        raise NoPatch(Why.NO_SAFE_EDIT, path)

    def tests_in(self, module: str, run: Run) -> Sequence[str]:
        root, options = self.project.root, [*run.options, *self.project.pytest_args]
        kept = [*kept_options(options, root / run.directory), *marker_options(options)]
        in_ci = [test for test in run.tests if module_of(test) == module]
        try:
            arguments = [*rootdir_options(root, run.rootdir, ".", [module]), *kept, module]
            listed = list_tests(self.project, arguments, self.seconds_left(), self.stop)[0].tests
        except (UnusableInput, Stopped):
            listed = {}
        return list(dict.fromkeys([*listed, *in_ci]))

    def variant_with(self, files: Files) -> Variant:
        return Variant(patch=tuple((self.history.from_top(path), text) for path, text in files.items()))
