"""Converts reports to and from JSON. A report may come from a fork, so reading bounds and validates it."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import SCHEMA, Finding, Report
from flaky_numeric.probe.protocol.journal import portable

MAX_REPORT_SIZE = 64 * 2**20


class _Versioned(msgspec.Struct):
    schema: int


def to_json(report: Report) -> str:
    return json.dumps(portable(msgspec.to_builtins(report)), indent=1, ensure_ascii=False) + "\n"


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
