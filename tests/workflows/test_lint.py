"""Lints the actions, and the workflows of the manual."""

import shutil
import subprocess

import pytest

from support import manual

WORKFLOWS = manual.workflows() | {"own CI": (manual.ROOT / ".github/workflows/ci.yml").read_text()}


def check(*command, cwd=manual.ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_actions():
    check("check-jsonschema", "--builtin-schema", "vendor.github-actions", *manual.ACTIONS)
    check("zizmor", "--offline", "--no-progress", *manual.ACTIONS)


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow(project, name):
    # actionlint checks an action's inputs and outputs only if the action is local.
    text = WORKFLOWS[name].replace("your-org/flaky-numeric", "./action").replace("@main", "")
    files = {f"action/{path}": (manual.ROOT / path).read_text() for path in (*manual.ACTIONS, "Dockerfile")}
    project.commit({".github/workflows/linted.yml": text, **files})
    shutil.copy(manual.ROOT / ".github/actionlint.yaml", project.root / ".github")
    check("actionlint", cwd=project.root)
    check(
        "check-jsonschema",
        "--builtin-schema=vendor.github-workflows",
        ".github/workflows/linted.yml",
        cwd=project.root,
    )
