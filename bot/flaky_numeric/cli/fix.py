"""Defines `flaky-numeric fix`."""

import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import click

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.patches import apply_patches
from flaky_numeric.git.repo import checkout_top
from flaky_numeric.report.render.escaping import for_log
from flaky_numeric.report.storage import read_report


@click.command()
@click.argument("report", type=click.Path(dir_okay=False, path_type=Path))
def command(report: Path) -> None:
    """Apply the verified patches of a JSON report.

    Run it anywhere in the checkout. It applies all of them, or none if a file has changed since.
    """
    try:
        findings = read_report(report).findings_and_risks
    except UnusableInput as error:
        raise UnusableInput(f"{report} cannot be used: {error}") from error
    if not (patches := [finding.patch for finding in findings if finding.patch]):
        reasons = dict.fromkeys(
            f"{finding.test}: {finding.patch_note}" for finding in findings if finding.patch_note
        )
        for line in (
            f"{report} has no patches.",
            *(reasons or ["They are written by --fix, for proven flakes."]),
        ):
            click.echo(for_log(line.replace("`", "")))
        return
    top = checkout_top(Path.cwd()) or Path.cwd().resolve()
    try:
        files = apply_patches(patches, lambda path: _read(top, path))
        _write_all({top / path: text for path, text in files.items()})
    except UnusableInput as error:
        raise UnusableInput(f"nothing was changed, because {error}") from error
    for path in files:
        click.echo(for_log(f"Patched {path}"))


def _read(top: Path, path: str) -> str:
    if (top / path).resolve() != top / path:
        raise UnusableInput(f"{path} is reached through a symbolic link")
    try:
        return (top / path).read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise UnusableInput(f"{path} cannot be read: {error.strerror}") from error


def _write_all(files: Mapping[Path, str]) -> None:
    """Write each file beside its place and then rename them all, so that a failed write spoils none."""
    with contextlib.ExitStack() as stack:
        drafts = {}
        for path, text in files.items():
            try:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=path.parent))
                (draft := Path(folder, path.name)).write_bytes(text.encode(errors="surrogateescape"))
                shutil.copymode(path, draft)
            except OSError as error:
                raise UnusableInput(f"{path} cannot be written: {error.strerror}") from error
            drafts[draft] = path
        for draft, path in drafts.items():
            draft.replace(path)
