"""Runs the steps of the run action for `scripts/container`, on a checkout that belongs to another user.

act copies a checkout and so becomes its owner. This script follows `run/action.yml` itself instead.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

ACTION = Path(__file__).parents[2] / "run"
RUNNERS_USER = 1001
TESTS = """
import os, kernel

def test_interprets():
    os.environ.update({"TRITON_INTERPRET": "1"} if "LEAKS" in os.environ else {})

def test_error():
    error = 0.003 if os.environ.get("TRITON_INTERPRET") else kernel.ERROR
    assert error < 0.002
"""


def shell(script, folder):
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, text=True).strip()


def checked_out(folder, edit):
    """Return the workspace, with one commit of the change in it, and the event."""
    (folder / "origin").mkdir()
    (folder / "origin/test_a.py").write_text(TESTS)
    commit = "git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm Change"
    script = (
        f"git init -qb main; echo 'ERROR = 1e-4' >kernel.py; {commit}; git rev-parse HEAD; {edit}; {commit}"
    )
    base = shell(script, folder / "origin")
    shell(
        f"git clone -q --depth=1 file://{folder}/origin work; mkdir temp; chown -R {RUNNERS_USER} work temp",
        folder,
    )
    return folder / "work", {"pull_request": {"base": {"sha": base}}}


def run_action(command, edit, **variables):
    """Return whether the step is green, and the report that it uploads."""
    folder = Path(tempfile.mkdtemp())
    work, event = checked_out(folder, edit)
    (folder / "event.json").write_text(json.dumps(event))
    definition = yaml.safe_load((ACTION / "action.yml").read_text())
    context = {f"inputs.{name}": fields.get("default") for name, fields in definition["inputs"].items()}
    context |= {"inputs.run": command, "inputs.github_token": ""}
    job = {
        "GITHUB_ACTION_PATH": ACTION,
        "GITHUB_WORKSPACE": work,
        "GITHUB_JOB": "test",
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": folder / "event.json",
        "GITHUB_OUTPUT": folder / "output",
        "RUNNER_TEMP": folder / "temp",
    }

    def expanded(text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context.get(found[1], ""), text)

    is_green = True
    for step in definition["runs"]["steps"]:
        name, _, wanted = step.get("if", "always()").strip("${ }").rpartition("&& ")[2].partition(" == ")
        if not (
            name == "always()" or (context.get(name) == wanted.strip("'") if wanted else context.get(name))
        ):
            continue
        if "uses" in step:
            shutil.copytree(expanded(step["with"]["path"]), folder / "artifact")
            continue
        (folder / "output").write_text("")
        own = {name: expanded(value) for name, value in step["env"].items()}
        environment = {**os.environ, **job, **variables, **own}
        is_green &= (
            subprocess.run(["bash", "-ec", step["run"]], cwd=work, env=environment, check=False).returncode
            == 0
        )
        outputs = re.findall(r"^(\w+)(?:=|<<\w+\n)(.*)", (folder / "output").read_text(), re.M)
        context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs}
    # The runner's user could not empty these for its next checkout.
    roots = [path for path in work.rglob("*") if path.is_dir() and path.stat().st_uid != RUNNERS_USER]
    assert not roots, roots
    assert not list(Path(tempfile.gettempdir()).glob("*flaky-numeric*"))
    return is_green, json.loads((folder / "artifact/flaky-numeric-report.json").read_text())


def main():
    pytest, prose, worse = (
        f"PYTHONDONTWRITEBYTECODE=1 {sys.executable} -m pytest -q -p no:cacheprovider",
        "echo A >notes.md",
        "echo 'ERROR = 0.05' >kernel.py",
    )
    wheels = {"PIP_NO_INDEX": "true", "PIP_FIND_LINKS": "/job/wheels"}
    cases = {
        "A green change, with nothing to install from": (pytest, prose, {}, (True, [], False)),
        "A regression, with nothing to install from": (pytest, worse, {}, (False, [], True)),
        "A regression, with a folder of wheels": (pytest, worse, wheels, (False, ["regression"], False)),
        "A flake, with a folder of wheels": (
            f"LEAKS=1 {pytest}",
            prose,
            wheels,
            (True, ["leaked-state"], False),
        ),
    }
    for name, (command, edit, variables, expected) in cases.items():
        is_green, report = run_action(command, edit, **variables)
        verdicts = [finding["verdict"] for finding in report.get("findings", ())]
        assert (is_green, verdicts, bool(report["unread"])) == expected, report
        print(f"{name}: as expected.", flush=True)


if __name__ == "__main__":
    main()
