"""Finds what differs between CI's process, as its record describes it, and the reruns."""

from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence.ledger import Ledger, Role
from flaky_numeric.model.results import Case
from flaky_numeric.probe.shared.conditions import HASH_SEED

# Prefixes of variables that a shell, a CI runner, a scheduler or pytest sets anew for each step. No test
# computes with them.
_INCIDENTAL = (
    *("GITHUB_", "GH_", "ACTIONS_", "INPUT_", "RUNNER_", "SLURM_", "SSH_", "BASH_", "XDG_", "TERM", "LC_"),
    *("PYTEST_XDIST_", "PYTEST_CURRENT_TEST", "PYTEST_VERSION", "PYTEST_PLUGINS", "COV_CORE_", "COVERAGE_"),
    *("FLAKY_NUMERIC_", "UV_", "CONDA_", "VIRTUAL_ENV", "TOX_", "OLDPWD", "PWD", "SHLVL", "PS1", "COLUMNS"),
)


@dataclass(frozen=True, slots=True)
class Differences:
    """Holds how the reruns' conditions differ from CI's. It is false if they do not."""

    values: tuple[tuple[str, str, str], ...] = ()
    """For each version or variable that differs: its name, its value in CI, and its value in the reruns."""
    missing_variables: tuple[str, ...] = ()
    """The names of the variables that CI had, and the reruns lacked."""
    was_in_a_worker: bool = False
    """Whether CI's xdist worker may have mattered, and the reruns could not stand in for it."""
    has_other_parameters: bool = False
    """Whether a rerun gave the test other parameters than CI did, under the same id."""

    def __bool__(self) -> bool:
        return self != Differences()


def differences(case: Case, ledger: Ledger) -> Differences:
    """Compare CI's record with the first rerun of the test alone."""
    ci, outcomes = case.run, [sample.outcome for sample in ledger.samples(Role.ALONE)]
    if not outcomes:
        return Differences()
    rerun, missing = outcomes[0], []
    pairs = [(name, version, rerun.versions.get(name, version)) for name, version in ci.versions.items()]
    most_gpus = max(entry.sample.outcome.gpu_count or 0 for entry in ledger.on_change)
    if ci.gpu_count and most_gpus:
        pairs.append(("gpu_count", str(ci.gpu_count), str(most_gpus)))
    if ci.conditions and rerun.conditions:
        ci_variables, rerun_variables = ci.conditions.variables, rerun.conditions.variables
        pairs.append(("interpreter", ci.conditions.interpreter, rerun.conditions.interpreter))
        pairs += [
            (name, ci_variables.get(name, ""), rerun_variables.get(name, ""))
            for name in sorted({*ci_variables, *rerun_variables} - {HASH_SEED})
        ]
        absent = ci.conditions.variable_names - rerun.conditions.variable_names - {"_"}
        missing = sorted(name for name in absent if not name.startswith(_INCIDENTAL))
    # A module may draw a shape on import, and give each the same id. A sweep moves even a seeded draw.
    parameters = {run.parameters for entry in ledger.on_change for run in entry.sample.runs} - {""}
    return Differences(
        values=tuple(pair for pair in pairs if pair[1] != pair[2]),
        missing_variables=tuple(missing),
        was_in_a_worker=case.failed.needs_its_worker,
        has_other_parameters=bool(case.failed.parameters and parameters - {case.failed.parameters}),
    )
