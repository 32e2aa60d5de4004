"""Writes a patch for each proven flake, and verifies it by rerun."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from flaky_numeric.errors import UnusableInput
from flaky_numeric.fix.planner import PatchPlanner
from flaky_numeric.fix.remedies import DiagnosedFinding, groups_of, remedy_for
from flaky_numeric.fix.result import Files, NoPatch, Verified, Why
from flaky_numeric.fix.verifier import Tests
from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.patches import are_compatible, diff_of, may_be_patched
from flaky_numeric.jobs.driver import JobResult, JobStatus, OpenRunners, Resources
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.report import Finding, Report
from flaky_numeric.model.results import Run, module_of
from flaky_numeric.report.text.patch_notes import with_patch, without_patch
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.process.launcher import Stopped
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.pytest.collect_only import list_tests
from flaky_numeric.runners.pytest.command_line import kept_options, marker_options, rootdir_options
from flaky_numeric.runners.scheduler import Round


class PatchableCheckout(Protocol):
    """Gives access to the git checkout that patches are written for."""

    def test_code(self, resources: Resources) -> Tests:
        """Return its test code, to be read and collected within the job's budget."""

    def from_top(self, path: str) -> str:
        """Turn a path from the project's root into one from the top of the repository."""

    def text_at(self, path_from_top: str) -> str: ...


@dataclass
class Fix:
    """Gives each diagnosed finding its patch, or the reason why it has none."""

    diagnosed: Mapping[int, DiagnosedFinding]
    """The findings to patch, by index in the report's `findings_and_risks`."""
    open_runners: OpenRunners
    checkout: PatchableCheckout | None
    """None where the project is not in a git checkout, or the checkout has no commit."""
    standing: str = field(default="patching", init=False)
    _results: Mapping[DiagnosedFinding, Verified | NoPatch] = field(default_factory=dict, init=False)

    @classmethod
    def in_project(cls, factory: RunnerFactory, diagnosed: Mapping[int, DiagnosedFinding]) -> "Fix":
        """Set up the job with real runners and the project's git checkout."""
        # With no base, the copy has the checkout's own build and interpreter.
        for_copy = replace(factory.measuring([flake.case for flake in diagnosed.values()]), base=None)
        for_copy = replace(for_copy, project=replace(for_copy.project, stores_examples=False))
        history = for_copy.history()
        checkout = _GitCheckout(factory.project, history) if history else None
        return cls(diagnosed, functools.partial(for_copy.runners, history=history), checkout)

    @property
    def needs_trials(self) -> bool:
        return bool(self.checkout and groups_of(self.diagnosed.values()))

    @property
    def settled(self) -> int:
        return len(self._results)

    def rounds(self, resources: Resources) -> Iterator[Round]:
        assert self.checkout
        flakes = list(self.diagnosed.values())
        patching = PatchPlanner(flakes, self.checkout.test_code(resources), resources.seconds_left)
        self._results = patching.results
        return patching.rounds()

    def add_to(self, report: Report, status: JobStatus) -> JobResult:
        # `flaky-numeric fix` applies every patch of the report. Earlier jobs may have written some: for
        # failures under other conditions, for another suite, or in the triage before a scan.
        earlier = {finding.patch: finding.test for finding in report.findings_and_risks if finding.patch}
        findings = list(report.findings_and_risks)
        for index, flake in self.diagnosed.items():
            findings[index] = self._finding_of(flake, earlier)
        first_risk = len(report.findings)
        return JobResult(
            replace(report, findings=tuple(findings[:first_risk]), risks=tuple(findings[first_risk:]))
        )

    def _finding_of(self, flake: DiagnosedFinding, earlier_patches: Mapping[str, str]) -> Finding:
        """Return the flake's finding with its patch or its note. `earlier_patches` maps diffs to tests."""
        result = self._results.get(flake) or remedy_for(flake.finding)
        if isinstance(result, NoPatch):
            return without_patch(flake.finding, result)
        if not self.checkout:
            return without_patch(flake.finding, NoPatch(Why.NO_CHECKOUT))
        if not isinstance(result, Verified):
            return without_patch(flake.finding, NoPatch(Why.UNFINISHED))
        read = self.checkout.text_at
        edited = sorted((self.checkout.from_top(path), text) for path, text in result.files.items())
        diff = "".join(diff_of(path, read(path), text) for path, text in edited)
        for other_diff, other_test in earlier_patches.items():
            if not are_compatible((other_diff, diff), read):
                return without_patch(flake.finding, NoPatch(Why.CONFLICT, other_test))
        return with_patch(flake.finding, diff, result)


@dataclass(frozen=True, slots=True)
class _GitCheckout:
    project: Project
    history: GitHistory

    def test_code(self, resources: Resources) -> Tests:
        return _ProjectTests(self, resources)

    def from_top(self, path: str) -> str:
        return self.history.from_top(path)

    def text_at(self, path_from_top: str) -> str:
        return (self.history.content(CHECKOUT, path_from_top) or b"").decode()


@dataclass(frozen=True, slots=True)
class _ProjectTests:
    checkout: _GitCheckout
    resources: Resources

    def text_of(self, path: str) -> str:
        root, from_top = self.checkout.project.root, self.checkout.from_top(path)
        is_linked = (root / path).resolve() != root.resolve() / path
        if self.checkout.history.is_test_code(from_top) and may_be_patched(from_top) and not is_linked:
            with contextlib.suppress(UnicodeError):
                if text := self.checkout.text_at(from_top):
                    return text
        raise NoPatch(Why.NO_SAFE_EDIT, path)

    def tests_in(self, module: str, run: Run) -> Sequence[str]:
        project, resources = self.checkout.project, self.resources
        root, options = project.root, [*run.options, *project.pytest_args]
        kept = [*kept_options(options, root / run.directory), *marker_options(options)]
        in_ci = [test for test in run.tests if module_of(test) == module]
        try:
            arguments = [*rootdir_options(root, run.rootdir, ".", [module]), *kept, module]
            listed = list_tests(project, arguments, resources.seconds_left(), resources.stop)[0].tests
        except (UnusableInput, Stopped):
            listed = {}
        return list(dict.fromkeys([*listed, *in_ci]))

    def variant_with(self, files: Files) -> Variant:
        return Variant(patch=tuple((self.checkout.from_top(path), text) for path, text in files.items()))
