"""A simulated suite that can be patched. Its tests look at `process.code` to see what the patch has done."""

import threading
from dataclasses import dataclass, field, replace

from flaky_numeric.fix import with_results
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Location, module_of, name_of
from flaky_numeric.model.trials import Revision
from flaky_numeric.patching.jobs import Patching
from flaky_numeric.patching.remedies import Flake
from flaky_numeric.trials.scheduler import Scheduler
from support.simulation import Suite


@dataclass
class PatchableSuite(Suite):
    bodies: dict = field(default_factory=dict)
    """The one line of each test, or of a module's import. The default compares."""
    seconds_for_patching: float = 900
    _patch: dict | None = None

    def fix(self, stop_after=None, **options):
        """The findings by the test's name, with their patches."""
        flakes = [Flake(each, self.evidence[test]) for test, each in self.triage(**options).items()]
        stop, start = threading.Event(), len(self.trials)
        scheduler = Scheduler(
            [self], 900, stop, lambda *_: len(self.trials) - start == stop_after and stop.set()
        )
        patching = Patching(flakes, self, lambda: self.seconds_for_patching)
        for jobs in patching.rounds():
            scheduler.run(jobs)
        report = Report(findings=tuple(flake.finding for flake in flakes))
        return {
            name_of(finding.test): finding
            for finding in with_results(report, flakes, patching.results, self).findings
        }

    def text_of(self, path):
        tests = (test for test in self.tests if test.startswith(f"{path}::"))
        default = "assert_close(a, b, atol=1e-4, rtol=0)"
        functions = (f"def {name_of(test)}():\n    {self.bodies.get(test, default)}\n" for test in tests)
        return f"import torch\n{self.bodies.get(path, '')}\n" + "".join(functions)

    def tests_in(self, module, run=None):
        return super().tests_in(module)

    def variant_with(self, files):
        return Variant(patch=tuple(files.items()))

    def from_top(self, path):
        return path

    def content(self, commit, path):
        return self.text_of(path).encode()

    def run(self, trial, case, timeout):
        self._patch = dict(trial.variant.patch) if trial.variant else None
        return super().run(
            replace(trial, revision=Revision.CHANGE, variant=None) if trial.variant else trial, case, timeout
        )

    def _perform(self, member, process):
        path, patch = module_of(member), self._patch
        text = (patch or {}).get(path) or self.text_of(path)
        head, _, rest = text.partition(f"def {name_of(member)}(") if "::" in member else ("\n", "", text)
        process.code, process.is_copy, process.is_patched = (
            rest.partition("def test")[0],
            patch is not None,
            bool(patch),
        )
        process.patches = text.count("# flaky-numeric")
        place = Location(path, head.count("\n") + (2 if "::" in member else 1))
        attempt, changes = super()._perform(member, process)
        failure = attempt.failure and replace(attempt.failure, frames=() if patch else (place,))
        return replace(attempt, failure=failure), [replace(change, location=place) for change in changes]
