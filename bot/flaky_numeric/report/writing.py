"""Writes a report to the files that were asked for, masked, and so that a kill cannot truncate one."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from secrets import token_hex

from flaky_numeric.errors import NO_ROOM, UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.report.render.markdown import render_comment
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import read_report, to_json

REPORT_WITH_PATCHES = Path("flaky-numeric-report.json")
# Linux follows no more than this in one path.
_MAX_LINKS = 40


class ReportWriter:
    """Writes the JSON report and the comment, as often as the report changes."""

    def __init__(
        self, json: Path | None, markdown: Path | None, secrets: Secrets, junit_files: Iterable[Path] = ()
    ) -> None:
        self._secrets = secrets
        self._json, self._markdown = json, markdown
        self._junit_files = {path.resolve() for path in junit_files}
        self._written: set[Path] = set()
        self._draft_name, self._has_given_up = f".report-draft-{token_hex(4)}", False

    def take_over(self, path: Path) -> Report:
        """Read a report that an earlier step of this run wrote, and keep that file if the disk is full."""
        self._written.add(path.resolve())
        return read_report(path)

    def json_path_for(self, report: Report) -> Path | None:
        """Return where the JSON goes.

        A report with patches always goes somewhere: they can be applied only from a file, and would take
        long to verify again.
        """
        return self._json or (REPORT_WITH_PATCHES if has_patches(report) else None)

    def write(self, report: Report) -> Report:
        """Write the report with its secrets masked, and return it as written."""
        report = self._secrets.hide_in(report)
        if json := self.json_path_for(report):
            self._write_file(json, to_json(report))
        if self._markdown:
            self._write_file(self._markdown, render_comment(report))
        return report

    def give_up(self) -> None:
        """Write no more, and remove the draft that another thread may be writing."""
        self._has_given_up = True
        for path in filter(None, (self._json or REPORT_WITH_PATCHES, self._markdown)):
            Path(os.path.realpath(path)).with_name(self._draft_name).unlink(missing_ok=True)

    def _write_file(self, path: Path, text: str) -> None:
        if self._has_given_up:
            return
        if path.resolve() in self._junit_files:
            raise UnusableInput(f"{path} is one of the JUnit files, and would be overwritten")
        is_whole = path.resolve() in self._written
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not _replace_atomically(path, text, self._draft_name) and not self._has_given_up:
                is_whole = False
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            # The last checkpoint stays. A part of the text, or another run's report, would mislead.
            if error.errno in NO_ROOM and not is_whole and path.is_file() and not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.unlink()
            raise UnusableInput(f"{path} cannot be written: {error.strerror}") from error
        self._written.add(path.resolve())


def has_patches(report: Report) -> bool:
    return any(finding.patch for finding in report.findings_and_risks)


def _replace_atomically(path: Path, text: str, draft_name: str) -> bool:
    """Write a draft beside the file and rename it. Return False where only writing in place can work.

    A symbolic link stays, and the file that it leads to is replaced.
    """
    if _names_a_descriptor(path):
        return False
    target = Path(os.path.realpath(path))
    old = target.stat() if target.exists() else None
    if old and not (stat.S_ISREG(old.st_mode) and old.st_nlink == 1 and os.access(target, os.W_OK)):
        return False
    draft = target.with_name(draft_name)
    try:
        # A new file gets the mode that the umask gives. The draft of a private file is never readable.
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        draft.write_text(text, encoding="utf-8")
        if old:
            os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if error.errno in (*NO_ROOM, errno.EFBIG):
            raise
        # The folder may be read-only, and the file may be another user's or a container's mount.
        return False
    return True


def _names_a_descriptor(path: Path) -> bool:
    """Return whether the path stands for a file that a process has open, as `/dev/stdout` does.

    A rename would leave that process writing to a file that has no name.
    """
    for _ in range(_MAX_LINKS):
        folder = Path(os.path.realpath(path.parent))
        if folder.is_relative_to("/proc") or folder == Path("/dev/fd"):
            return True
        if not path.is_symlink():
            break
        path = folder / path.readlink()
    return False
