"""The manual's workflows, run by act in host mode against the fake GitHub."""

import json
import shutil
import sys

import pytest
import yaml

from support import manual
from support.fake_github import HEAD, PULL, TOKEN, FakeGitHub
from support.projects import Project

UPLOAD = 'mkdir -p "$STORE/$INPUT_NAME" && cp $INPUT_PATH "$STORE/$INPUT_NAME"'
DOWNLOAD = """
    mkdir -p "${INPUT_PATH:=.}"
    shopt -s nullglob
    for found in "$STORE"/${INPUT_PATTERN:-$INPUT_NAME/*}; do cp -R "$found" "$INPUT_PATH"; done
    """
# A leak that can be proven, and so is flaky, with no library to import.
LEAKING_VARIABLE = {
    "test_a.py": """
        import os

        def test_innocent():
            pass

        def test_interprets():
            os.environ["TRITON_INTERPRET"] = "1"
        """,
    "test_b.py": """
        import os

        def test_error():
            error = 0.003 if os.environ.get("TRITON_INTERPRET") == "1" else 0.0001
            assert error < 0.002
        """,
}


def composite(script, inputs, outputs=()):
    """act runs no Docker action and has no artifact service, so composites stand in for those."""
    environment = {f"INPUT_{name.upper()}": f"${{{{ inputs.{name} }}}}" for name in inputs}
    step = {"id": "step", "shell": "bash", "env": environment, "run": script}
    return yaml.safe_dump(
        {
            "name": "stand-in",
            "inputs": inputs,
            "outputs": {name: {"value": f"${{{{ steps.step.outputs.{name} }}}}"} for name in outputs},
            "runs": {"using": "composite", "steps": [step]},
        }
    )


@pytest.fixture
def stand_ins(tmp_path):
    root, optional = (
        manual.action("action.yml"),
        {name: {"default": ""} for name in ("name", "path", "pattern")},
    )
    entry_point = json.loads((manual.ROOT / "Dockerfile").read_text().rpartition("ENTRYPOINT ")[2])
    folder = (
        Project(tmp_path / "actions")
        .write(
            {
                "upload/action.yml": composite(UPLOAD, optional),
                "download/action.yml": composite(DOWNLOAD, optional),
                "ours/action.yml": composite(
                    " ".join([sys.executable, *entry_point[1:]]), root["inputs"], root["outputs"]
                ),
            }
        )
        .root
    )
    for name in ("bot", "record", "rerun", "pyproject.toml", "README.md", "LICENSE"):
        source = manual.ROOT / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / "ours" / name)
    return folder


@pytest.mark.parametrize("name", ["README: GPU tests", "workflows: GPU tests"])
def test_it_ends_in_one_comment_that_names_the_polluter(tmp_path, stand_ins, name):
    project = Project(tmp_path / "project")
    project.commit({**LEAKING_VARIABLE, ".github/workflows/tests.yml": manual.workflows()[name]})
    base = project.run("git", "rev-parse", "HEAD").stdout.strip()
    project.commit({"notes.md": "A harmless change."}).run(
        "git", "remote", "add", "origin", "http://127.0.0.1/o/r.git"
    )
    pull = {"number": PULL, "head": {"sha": HEAD, "repo": {"full_name": "o/r"}}, "base": {"sha": base}}
    (event := tmp_path / "event.json").write_text(json.dumps({"pull_request": pull}))
    project.environment |= dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(tmp_path))
    project.environment["ACT_DISABLE_VERSION_CHECK"] = "1"
    with FakeGitHub() as hub:
        done = project.run(
            *("act", "pull_request", "--eventpath", str(event), "--secret", f"GITHUB_TOKEN={TOKEN}"),
            *("-P", "self-hosted=-self-hosted", "-P", "ubuntu-latest=-self-hosted"),
            # Or act would listen on the machine's outer address, and look for Docker and GitHub.
            *("--no-cache-server", "--cache-server-addr=127.0.0.1", "--artifact-server-addr=127.0.0.1"),
            *("--container-daemon-socket=-", "--action-offline-mode", "--github-instance=127.0.0.1"),
            *("--env", f"GITHUB_API_URL={hub.url}", "--env", f"STORE={tmp_path / 'store'}"),
            f"--local-repository=your-org/flaky-numeric@main={stand_ins / 'ours'}",
            f"--local-repository=actions/upload-artifact@v7={stand_ins / 'upload'}",
            f"--local-repository=actions/download-artifact@v8={stand_ins / 'download'}",
        )
    assert len(hub.comments) == len(hub.issues) == 1, done.stdout + done.stderr
    comment = hub.comments[0]["body"]
    assert "**1 flaky** on `CPU`" in comment, done.stdout
    assert "not caused by this change" in comment and "after `test_a.py::test_interprets`" in comment
