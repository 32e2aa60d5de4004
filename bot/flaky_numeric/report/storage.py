"""Converts reports to and from JSON. A report may come from a fork, so reading bounds and validates it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import SCHEMA, Finding, Report
from flaky_numeric.probe.protocol.journal import portable

MAX_REPORT_SIZE = 64 * 2**20
TRIALS_LEFT_OUT = "To keep the report within its size, the last findings do not list their experiments."


class _Versioned(msgspec.Struct):
    schema: int


def to_json(report: Report) -> str:
    """Return the report as JSON that `read_report` accepts, unless its findings alone are too many.

    A report that is too large loses its indentation, and then the rows of its last findings' experiments.
    """
    fields = portable(msgspec.to_builtins(report))
    # `json` indents in Python, which takes several times as long.
    indented = msgspec.json.format(compact := _compact(fields), indent=1)
    if len(indented) < MAX_REPORT_SIZE:
        return f"{indented.decode()}\n"
    if len(compact) >= MAX_REPORT_SIZE:
        compact = _compact(_with_fewer_trials(fields, len(compact) + 1 - MAX_REPORT_SIZE))
    return f"{compact.decode()}\n"


def _compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _with_fewer_trials(fields: dict[str, Any], excess: int) -> dict[str, Any]:
    """Leave out `excess` bytes of rows. They are shown to people, and decide nothing."""
    findings = list(fields["findings"])
    excess += len(_compact([TRIALS_LEFT_OUT]))
    for index in reversed(range(len(findings))):
        if excess > 0:
            excess -= len(_compact(findings[index]["trials"])) - len("[]")
            findings[index] = findings[index] | {"trials": []}
    return fields | {
        "findings": findings,
        "warnings": list(dict.fromkeys([*fields["warnings"], TRIALS_LEFT_OUT])),
    }


def from_json(text: str) -> Report:
    """Parse and validate a report. Raise `UnusableInput` for another schema, or for what is no report."""
    try:
        if (schema := msgspec.json.decode(text, type=_Versioned).schema) != SCHEMA:
            raise UnusableInput(f"it has schema {schema}, and this version of flaky-numeric reads {SCHEMA}")
        # Not strict, so that "nan" and "inf" are read as floats.
        report = msgspec.json.decode(text, type=Report, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnusableInput(f"it is not a report: {error}") from error
    return replace(report, findings=tuple(map(_upgraded, report.findings)))


def _upgraded(finding: Finding) -> Finding:
    """Take back the first release's claim that a regression was not introduced, which would pass the gate."""
    is_wrongly_cleared = finding.verdict == "regression" and finding.introduced is False
    return replace(finding, introduced=None) if is_wrongly_cleared else finding


def read_report(path: Path) -> Report:
    try:
        if path.stat().st_size > MAX_REPORT_SIZE:
            raise UnusableInput(f"it is larger than the limit of {MAX_REPORT_SIZE >> 20} MiB")
        return from_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise UnusableInput(error.strerror or "it cannot be read") from error
