"""The variables that trials start with."""

import os
from collections.abc import Mapping

from flaky_numeric.git.repo import REPOSITORY_VARIABLES

# Through these files a process steers later steps of the workflow.
_STEP_FILES = ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_CREDENTIALS = ("ACTIONS_", "INPUT_", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_TOKEN")


def inherited() -> dict[str, str]:
    """This process's own, without the job's credentials, which the tests may never have been given."""
    return {
        name: value for name, value in for_trials(os.environ).items() if not name.startswith(_CREDENTIALS)
    }


def for_trials(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name not in (*_STEP_FILES, *REPOSITORY_VARIABLES)
    }
