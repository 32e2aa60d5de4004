"""Speaks to the runner: the log, annotations, the step's summary and outputs, files in the workspace."""

import contextlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import click

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report.render.escaping import for_log, plain
from flaky_numeric.report.secrets import Secrets

Level = Literal["error", "warning", "notice"]

MAX_ANNOTATION_LENGTH = 4_000


class WorkflowJob:
    def __init__(self, environment: Mapping[str, str], is_quiet: bool = False) -> None:
        """Take the job's environment. A quiet job writes no summary, and only logs its annotations."""
        self.environment, self._is_quiet = environment, is_quiet
        self.secrets = Secrets([environment])
        self.workspace = Path(environment.get("GITHUB_WORKSPACE") or ".").resolve()
        self._written_by_others: dict[str, int] = {}

    @property
    def name(self) -> str:
        """Return the job's id in the workflow, which all the legs of a matrix share."""
        return self.environment.get("GITHUB_JOB", "")

    def log(self, line: str) -> None:
        click.echo(for_log(self.secrets.hide_in_prose(line)))

    def annotate(self, level: Level, message: str, title: str = "", location: Location | None = None) -> None:
        if self._is_quiet:
            self.log(message)
            return
        properties = {"title": title or "flaky-numeric"}
        if location:
            properties |= {"file": location.path, "line": str(location.line)}
        listed = ",".join(
            f"{name}={self._escaped(value).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
        )
        click.echo(f"::{level} {listed}::{self._escaped(message)}")

    def _escaped(self, text: str) -> str:
        safe = plain(self.secrets.hide_in_name(text))[:MAX_ANNOTATION_LENGTH].replace("##[", "## [")
        return safe.replace("%", "%25").replace("\n", "%0A")

    def set_summary(self, markdown: str) -> None:
        if not self._is_quiet:
            self._set("GITHUB_STEP_SUMMARY", self.secrets.hide_in_name(markdown))

    def set_outputs(self, outputs: Mapping[str, object]) -> None:
        end = uuid.uuid4().hex
        self._set(
            "GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())
        )

    def _set(self, variable: str, text: str) -> None:
        """Write to the runner's file that `variable` names, replacing what an earlier call wrote."""
        if path := self.environment.get(variable):
            with Path(path).open("ab") as file:
                file.truncate(self._written_by_others.setdefault(variable, file.tell()))
                file.write(text.encode(errors="replace"))

    def write(self, name: str, text: str) -> None:
        """Write a file in the workspace, and give it to the workspace's owner."""
        path, owner = self.workspace / name, self.workspace.stat()
        try:
            # The checkout may hold a link of this name.
            path.unlink(missing_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UnusableInput(f"{name} cannot be written: {error.strerror}") from error
        # The container runs as root, and a file of root's breaks a persistent runner's next checkout.
        with contextlib.suppress(PermissionError):
            os.chown(path, owner.st_uid, owner.st_gid)

    def read(self, name: str) -> str:
        """Read a file that must lie inside the workspace."""
        path = (self.workspace / name).resolve()
        if not path.is_relative_to(self.workspace):
            raise UnusableInput(f"{name} lies outside the workspace")
        try:
            return path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UnusableInput(f"{name} cannot be read: {getattr(error, 'strerror', error)}") from error
