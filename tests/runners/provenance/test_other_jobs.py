"""Tests which workflows and scripts are shown not to have set up the tests."""

import pytest

from flaky_numeric.runners.provenance.other_jobs import is_of_another_job
from flaky_numeric.runners.provenance.project_text import ProjectText

PATH, SCRIPT = ".github/workflows/install.yml", "scripts/install.sh"
WORKFLOW = """
on:
  pull_request:
    paths: ["**.py"]
jobs:
  install:
    strategy:
      matrix:
        os: [ubuntu-latest, macos-14]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: ./scripts/install.sh 2.6.0  # No pytest here.
      - run: python -c "import kernels"
"""
FILES = {PATH: WORKFLOW, SCRIPT: "#!/bin/sh\npip install torch==$1\n"}


def answers(project, files):
    text = ProjectText(project.commit(FILES | files).root)
    return is_of_another_job(PATH, text), is_of_another_job(SCRIPT, text)


def test_a_workflow_that_only_installs_and_its_script_are_another_jobs(project):
    assert answers(project, {}) == (True, True)


@pytest.mark.parametrize(
    "files",
    [
        {PATH: WORKFLOW + "      - run: pytest\n"},
        {PATH: WORKFLOW + "      - run: scripts/test\n"},
        {PATH: WORKFLOW + "      - run: |\n          pip install . && spin test\n"},
        {PATH: WORKFLOW + "      - run: FUSED=1 invoke test\n"},
        {PATH: WORKFLOW + "      - run: echo $(make check)\n"},
        {PATH: WORKFLOW + "      - run: python -c 'import tests; tests.main()'\n"},
        {PATH: WORKFLOW + "      - {run: pytest}\n"},
        {PATH: WORKFLOW + "    steps: [{name: tests, run: pytest}]\n"},
        {PATH: WORKFLOW.replace("pull_request", "workflow_call")},
        {PATH: WORKFLOW + "      - run: python tools/check.py\n"},
        {PATH: WORKFLOW + "      - run: ./unknown.sh\n"},
        {PATH: WORKFLOW + "      - uses: actions/upload-artifact@v4\n"},
        {PATH: WORKFLOW.replace("macos-14", "self-hosted")},
        {PATH: WORKFLOW.replace("matrix.os", "inputs.runner")},
        {SCRIPT: "pip install torch\ndocker push image\n"},
        {SCRIPT: "./more.sh\n"},
    ],
)
def test_one_that_may_run_tests_or_leave_something_is_not(project, files):
    assert answers(project, files) == (False, False)


@pytest.mark.parametrize(
    "files", [{"Dockerfile": f"RUN {SCRIPT}\n"}, {PATH: WORKFLOW.replace(f"./{SCRIPT}", "echo")}]
)
def test_a_script_counts_unless_only_such_workflows_name_it(project, files):
    assert answers(project, files) == (True, False)
