"""Runs the variations that the user names, each beside the trial that it varies."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.explanations import Explanation
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import seeds_of
from flaky_numeric.diagnosis.investigation import Investigation, Steps

RUNS = 2


def measure_arms(investigation: Investigation, explanation: Explanation) -> Steps[None]:
    """Run each arm on the inputs of a failing trial, if there is one. The results are only reported."""
    can_run = any(sample.attempts for sample in investigation.ledger.samples(Role.ALONE))
    if not (investigation.context.arms and can_run):
        return
    template = explanation.failing.trial if explanation.failing else investigation.alone
    series = explanation.series
    if series and not explanation.failing and (runs := investigation.ledger.runs_of(series)):
        template = replace(series.template, seeds=seeds_of(runs.failed)[:1])
    control = yield from investigation.run(Role.ARM, replace(template, locate=()))
    if not control.attempts:
        return
    for name, arm in investigation.context.arms.items():
        settings = {setting: str(value) for setting, value in arm.settings.items()}
        # Pinned, or an unseeded test would give each arm other inputs.
        trial = replace(control.pinned, settings=settings, environment=arm.env, python=arm.python)
        for _ in range(RUNS):
            yield from investigation.run(Role.ARM, trial, arm=name)
