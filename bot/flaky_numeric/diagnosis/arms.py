"""The variations that the user names, each measured beside the trial that it varies."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Sample, fingerprint
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.report import quoted

RUNS = 2


def measure_arms(investigation: Investigation) -> Steps[None]:
    if not investigation.context.arms:
        return
    control = yield from investigation.run(investigation.failing or investigation.alone)
    if not control.attempts:
        return
    first = control.attempts[0]
    # Or an unseeded test would give each arm other inputs.
    like = (
        control.trial
        if control.trial.seeds
        else replace(control.trial, random_states={first.test: first.random_state})
    )
    for name, arm in investigation.context.arms.items():
        settings = {**like.settings, **{setting: str(value) for setting, value in arm.settings.items()}}
        label = f"Arm {quoted(name)}"
        sample = yield from investigation.run(
            replace(like, settings=settings, environment=arm.env, python=arm.python), label, RUNS
        )
        if not sample.problem and _results(sample) == _results(control):
            investigation.remark(label, "No difference.")


def _results(sample: Sample) -> set[str]:
    return set(map(fingerprint, sample.attempts))
