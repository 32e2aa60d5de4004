"""One real trial, without a diagnosis around it."""

import contextlib
import sys
from collections import defaultdict

from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, FailedTest, Run
from flaky_numeric.trials.factory import scratch_for
from flaky_numeric.trials.processes import ProcessLauncher
from flaky_numeric.trials.project import Project
from flaky_numeric.trials.pytest_runner import PytestRunner


def outcome_of(project, trial, case=None):
    in_ci = tuple(FailedTest(test, test, HIDDEN_ATTEMPT) for test in trial.victims)
    described = Project(project.root, sys.executable, environment=project.environment)
    with scratch_for(described) as scratch:
        launcher = ProcessLauncher(scratch, environment=project.environment)
        with contextlib.closing(PytestRunner(described, launcher, may_fork=False)) as runner:
            return runner.run(trial, case or Case(in_ci[0], Run("", failures=in_ci)), 200)


def attempts_of(project, trial):
    """By the test's name."""
    attempts = defaultdict(list)
    for attempt in outcome_of(project, trial).attempts:
        assert attempt.status in ("passed", "failed"), attempt
        attempts[attempt.test.rpartition("::")[2]].append(attempt)
    return attempts
