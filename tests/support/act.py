"""Runs workflows with act, in host mode, against the fake GitHub."""

import json
import re
import shutil
import sys
from dataclasses import dataclass

import yaml

from support import manual
from support.fake_github import TOKEN, FakeGitHub
from support.projects import Project

# act runs no Docker action and has no artifact service, so composites stand in for those.
_UPLOAD = """
    if [[ $INPUT_OVERWRITE == true ]]; then rm -rf "${STORE:?}/$INPUT_NAME"; fi
    if [[ -d $INPUT_PATH ]]; then INPUT_PATH=$INPUT_PATH/*; fi
    if ls $INPUT_PATH; then mkdir "$STORE/$INPUT_NAME" && cp $INPUT_PATH "$STORE/$INPUT_NAME"; fi
    """
_DOWNLOAD = """
    mkdir -p "${INPUT_PATH:=.}"
    shopt -s nullglob
    for found in "$STORE"/${INPUT_PATTERN:-$INPUT_NAME/*}; do cp -R "$found" "$INPUT_PATH"; done
    """
_JOB_ENDED = re.compile(r"^\[[^/\]]+/([a-z]+)[^\]]*\] +\S+ +Job (succeeded|failed)", re.M)


def _composite(script, inputs, outputs=()):
    environment = {f"INPUT_{name.upper()}": f"${{{{ inputs.{name} }}}}" for name in inputs}
    step = {"id": "step", "shell": "bash", "env": environment, "run": script}
    values = {name: {"value": f"${{{{ steps.step.outputs.{name} }}}}"} for name in outputs}
    runs = {"using": "composite", "steps": [step]}
    return yaml.safe_dump({"name": "stand-in", "inputs": inputs, "outputs": values, "runs": runs})


def _stand_ins(folder):
    root = manual.action("action.yml")
    optional = {name: {"default": ""} for name in ("name", "path", "pattern", "overwrite")}
    entry_point = f'{sys.executable} -I "$GITHUB_ACTION_PATH/bot/actions/launch.py" "" flaky_numeric action'
    files = {
        "upload/action.yml": _composite(_UPLOAD, optional),
        "download/action.yml": _composite(_DOWNLOAD, optional),
        "ours/action.yml": _composite(entry_point, root["inputs"], root["outputs"]),
    }
    Project(folder).write(files)
    for name in ("bot", "run", "report", "record", "rerun"):
        shutil.copytree(
            manual.ROOT / name, folder / "ours" / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    return folder


class HubWithStore(FakeGitHub):
    """Serves as artifacts the files that the stand-in for the upload action has stored."""

    def __init__(self, store):
        super().__init__()
        self.store = store
        store.mkdir()

    def answer(self, request):
        if request.path.endswith("/artifacts"):
            self.artifacts.clear()
            for folder in sorted(self.store.iterdir()):
                self.add_artifact(folder.name, {file.name: file.read_bytes() for file in folder.iterdir()})
        return super().answer(request)


@dataclass
class Outcome:
    log: str

    def result_of(self, job):
        """Return a job's result, in the words of the `needs` context."""
        ends = {end for name, end in _JOB_ENDED.findall(self.log) if name == job}
        return "failure" if "failed" in ends else "success" if ends else "skipped"


class Act:
    def __init__(self, project, hub, folder):
        self.project, self.hub, self._folder = project, hub, folder
        self._actions = _stand_ins(folder / "actions")
        # act names the repository by its remote, and git must find it on this machine.
        project.run("git", "remote", "add", "origin", "http://127.0.0.1/o/r.git")
        (folder / "gitconfig").write_text(
            f'[url "{project.root.as_uri()}"]\ninsteadOf = http://127.0.0.1/o/r.git\n'
        )
        project.environment |= dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(folder))
        project.environment["ACT_DISABLE_VERSION_CHECK"] = "1"
        # As on a runner, where we are not installed beside pytest.
        del project.environment["PYTEST_PLUGINS"]

    def run(self, workflow, event, payload, **variables):
        (path := self._folder / "workflow.yml").write_text(workflow)
        (event_path := self._folder / "event.json").write_text(json.dumps(payload))
        variables = {
            "GITHUB_API_URL": self.hub.url,
            "GIT_CONFIG_GLOBAL": self._folder / "gitconfig",
            "STORE": self.hub.store,
            "PIP_NO_INDEX": "true",
            **variables,
        }
        (pinned_upload,) = re.findall(r"uses: (\S+)", (manual.ROOT / "run/action.yml").read_text())
        done = self.project.run(
            *(
                "act",
                event,
                f"--workflows={path}",
                f"--eventpath={event_path}",
                f"--secret=GITHUB_TOKEN={TOKEN}",
            ),
            *("-P", "self-hosted=-self-hosted", "-P", "ubuntu-latest=-self-hosted"),
            # Or act would listen on the machine's outer address, and look for Docker and GitHub.
            *("--no-cache-server", "--cache-server-addr=127.0.0.1", "--artifact-server-addr=127.0.0.1"),
            *("--container-daemon-socket=-", "--action-offline-mode", "--github-instance=127.0.0.1"),
            *(f"--env={name}={value}" for name, value in variables.items()),
            f"--local-repository=your-org/flaky-numeric@main={self._actions / 'ours'}",
            f"--local-repository=actions/upload-artifact@v7={self._actions / 'upload'}",
            f"--local-repository={pinned_upload}={self._actions / 'upload'}",
            f"--local-repository=actions/download-artifact@v8={self._actions / 'download'}",
        )
        print(done.stdout + done.stderr)
        return Outcome(done.stdout + done.stderr)
