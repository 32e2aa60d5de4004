"""Simulates a suite that can be patched. Its tests look at `process.code` to see what the patch has done."""

from dataclasses import dataclass, field, replace

from flaky_numeric.jobs.fix import Fix
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.results import module_of, name_of
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.records import Location
from support.simulation import Suite


@dataclass
class PatchableSuite(Suite):
    bodies: dict = field(default_factory=dict)
    """The one line of each test, or of a module's import. The default compares."""
    seconds_for_patching: float = 900
    _patch: dict | None = None

    def fix(self, stop_after=None, **options):
        """Triage and patch the suite, and return the findings by the test's name."""
        self.triage(**options)
        driver = self.new_driver(stop_after and len(self.trials) + stop_after)
        driver.report, driver.planning_clock = self.driver.report, lambda: self.seconds_for_patching
        driver.run(Fix(self.diagnosed, self.runners(), self), 900)
        return {name_of(finding.test): finding for finding in driver.report.findings}

    def test_code(self, resources):
        return self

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

    def text_at(self, path):
        return self.text_of(path)

    def run(self, trial, target, timeout):
        self._patch = dict(trial.variant.patch) if trial.variant else None
        return super().run(
            replace(trial, revision=Revision.CHANGE, variant=None) if trial.variant else trial,
            target,
            timeout,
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
