"""The variations that the user names, each measured beside the trial that it varies."""

from dataclasses import replace

from flaky_numeric.diagnosis.explanations import Explanation
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.samples import seeds_of

RUNS = 2


def measure_arms(investigation: Investigation, explanation: Explanation) -> Steps[None]:
    if not investigation.context.arms or not any(
        sample.attempts for sample in investigation.ledger.samples(Role.ALONE)
    ):
        return
    like, series = (
        explanation.failing.trial if explanation.failing else investigation.alone,
        explanation.series,
    )
    if series and not explanation.failing and (runs := investigation.ledger.runs_of(series)):
        like = replace(series.like, seeds=seeds_of(runs.failed)[:1])
    control = yield from investigation.run(Role.ARM, replace(like, locate=()))
    for name, arm in investigation.context.arms.items() if control.attempts else ():
        settings = {setting: str(value) for setting, value in arm.settings.items()}
        # Pinned, or an unseeded test would give each arm other inputs.
        trial = replace(control.pinned, settings=settings, environment=arm.env, python=arm.python)
        for _ in range(RUNS):
            yield from investigation.run(Role.ARM, trial, arm=name)
