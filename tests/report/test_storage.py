"""Tests writing and reading a report as JSON."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.report import storage
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import from_json, read_report, to_json
from support.samples import flake


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(holds(*pair) for pair in zip(whole, part, strict=True))
    return whole == part


def test_a_stored_report_of_schema_1_opens_whole():
    path = Path(__file__).with_name("schema-1.json")
    assert holds(json.loads(to_json(read_report(path))), json.loads(path.read_text(encoding="utf-8")))


def test_non_finite_figures_are_written_as_words_and_read_back():
    text = to_json(Report(findings=(flake(measurement=Measurement(max_abs=math.nan, ratio=math.inf)),)))
    assert '"max_abs": "nan"' in text and '"ratio": "inf"' in text
    assert math.isnan(from_json(text).findings[0].measurement.max_abs)


@pytest.mark.parametrize(("share", "loses_rows"), [(1, False), (0.6, True), (0.5, True)])
def test_a_large_report_is_written_so_that_it_can_be_read(tmp_path, monkeypatch, share, loses_rows):
    finding = flake(trials=flake().trials[:1] * 8, message="größer")
    report = Report(findings=tuple(replace(finding, test=f"test_{number}") for number in range(20)))
    monkeypatch.setattr(storage, "MAX_REPORT_SIZE", int(share * len(to_json(report))))
    (path := tmp_path / "report.json").write_text(to_json(report), encoding="utf-8")
    read = read_report(path)
    assert [replace(found, trials=finding.trials) for found in read.findings] == list(report.findings)
    assert read.findings[0].trials and bool(read.warnings) is loses_rows is (not read.findings[-1].trials)


def test_a_later_schema_is_refused_by_name():
    with pytest.raises(UnusableInput, match="schema 2"):
        from_json('{"schema": 2}')


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("key hunter2hunter2 here", "key *** here"),
        (f"hf_{'a' * 34}", "***"),
        ("https://me:pw@host/x", "https://***@host/x"),
        ("MAX_TOKENS is 1000000000", "MAX_TOKENS is 1000000000"),
    ],
)
def test_secrets_are_hidden(text, shown):
    assert Secrets([{"WANDB_API_KEY": "hunter2hunter2", "MAX_TOKENS": "1000000000"}]).hide(text) == shown
