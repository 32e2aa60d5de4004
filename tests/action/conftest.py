"""Provides a fake GitHub, and runs the root action against it."""

import datetime
import json
import os
import re
from dataclasses import dataclass

import pytest

from flaky_numeric.action.main import run
from flaky_numeric.model.report import Report
from flaky_numeric.report.storage import to_json
from support.fake_github import BASE, HEAD, PULL, TOKEN, FakeGitHub
from support.openapi import Description

FIRST_DAY = datetime.date(2026, 3, 1)


@pytest.fixture(scope="session")
def description():
    path = os.environ.get("GITHUB_OPENAPI")
    return Description(path) if path else None


@pytest.fixture
def hub(request, description):
    with FakeGitHub(getattr(request, "param", "")) as server:
        yield server
    for exchange in server.traffic if description else ():
        description.check(exchange, server.prefix)


@dataclass
class Step:
    failed: bool
    log: str
    summary: str
    outputs: dict
    waits: list


class Action:
    """Runs the root action as a runner would, each time as a later run."""

    def __init__(self, hub, folder, capsys):
        self.hub, self.folder, self._capsys = hub, folder, capsys
        self.workspace, self.runs = folder / "workspace", 0
        self.workspace.mkdir()

    def payload(self, event, origin="o/r"):
        head = {"id": self.hub.head_repository[0], "full_name": origin}
        finished = {"id": 55, "event": "pull_request", "head_sha": HEAD, "head_branch": "change"}
        repository = {"default_branch": "main", "has_issues": self.hub.has_issues}
        payloads = {
            "pull_request": {"number": PULL, "head": {"sha": HEAD, "repo": head}, "base": {"sha": BASE}},
            "merge_group": {"head_ref": f"refs/heads/gh-readonly-queue/main/pr-{PULL}-{BASE}"},
            "workflow_run": finished | {"head_repository": head, "pull_requests": [{"number": 999}]},
        }
        return {"repository": repository, event: payloads.get(event)}

    def upload(self, job, *findings, xml=None, **fields):
        """As the `run` action does."""
        report = Report(findings=findings, job=job, **{"tests": len(findings), **fields})
        files = {"flaky-numeric-report.json": to_json(report)} | ({"results-1.xml": xml} if xml else {})
        self.hub.add_artifact(f"flaky-numeric-{len(self.hub.artifacts)}", files)

    def __call__(self, *findings, xml=None, event="pull_request", payload=None, day=0, env=(), **inputs):
        self.runs += 1
        if findings:
            (self.workspace / "report.json").write_text(to_json(Report(findings=findings)))
            inputs.setdefault("reports", "report.json")
        if xml:
            (self.workspace / "results.xml").write_text(xml)
            inputs.setdefault("files", "results.xml")
        summary, outputs, event_path = (
            self.folder / f"{name}-{self.runs}" for name in ("summary", "out", "event")
        )
        event_path.write_text(json.dumps(payload or self.payload(event)))
        environment = {
            "GITHUB_API_URL": self.hub.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(event_path),
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_SHA": "d" * 40,
            "GITHUB_RUN_ID": str(self.runs),
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_OUTPUT": str(outputs),
            **{f"INPUT_{name.upper()}": value for name, value in {"github_token": TOKEN, **inputs}.items()},
            **dict(env),
        }
        waits = []
        summary.touch(), outputs.touch()
        failed = run(environment, FIRST_DAY + datetime.timedelta(day), waits.append)
        found = re.findall(r"^(\w+)<<(\w+)\n(.*?)\n\2$", outputs.read_text(), re.M | re.S)
        log = self._capsys.readouterr().out
        return Step(failed, log, summary.read_text(), {name: value for name, _, value in found}, waits)


@pytest.fixture
def action(hub, tmp_path, capsys):
    return Action(hub, tmp_path, capsys)
