"""Runs real trials, without a diagnosis around them."""

import contextlib
import sys
import threading
from collections import defaultdict

from flaky_numeric.model.results import HIDDEN_ATTEMPT, FailedTest, Run, Target
from flaky_numeric.runners.factory import RunnerFactory, scratch_for
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.pytest.runner import PytestRunner


@contextlib.contextmanager
def runner_for(project, base=None):
    """Give the runner that a triage would use, which also guards the project's files."""
    factory = RunnerFactory(Project(project.root, sys.executable, environment=project.environment), base)
    with factory.runners(threading.Event(), base and factory.history()) as (runner,):
        yield runner


@contextlib.contextmanager
def trials_in(project, may_fork=True, helpers=()):
    """Give a function that runs a trial. The trials are forks, which share one import of the libraries."""
    described = Project(project.root, sys.executable, environment=project.environment, helpers=helpers)
    with scratch_for(described) as scratch:
        launcher = ProcessLauncher(scratch, environment=project.environment)
        with contextlib.closing(PytestRunner(described, launcher, may_fork=may_fork)) as runner:
            yield lambda trial, case=None: runner.run(trial, _target_for(trial, case), 200)


def outcome_of(project, trial, case=None, helpers=()):
    """Run one trial in a new interpreter."""
    with trials_in(project, may_fork=False, helpers=helpers) as run:
        return run(trial, case)


def attempts_of(project, trial, helpers=()):
    """Run one trial in a new interpreter, and return its attempts by the test's name."""
    return attempts_by_name(outcome_of(project, trial, helpers=helpers))


def attempts_by_name(outcome):
    """Group the attempts by the test's name. Each must have passed or failed."""
    attempts = defaultdict(list)
    for attempt in outcome.attempts:
        assert attempt.status in ("passed", "failed"), attempt
        attempts[attempt.test.rpartition("::")[2]].append(attempt)
    return attempts


def _target_for(trial, case):
    if case:
        return Target.of(case)
    in_ci = tuple(FailedTest(test, test, HIDDEN_ATTEMPT) for test in trial.victims)
    return Target(Run("", failures=in_ci))
