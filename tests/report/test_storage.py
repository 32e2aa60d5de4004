"""Tests writing and reading a report as JSON."""

import json
import math
from pathlib import Path

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.probe.protocol.measurement import Measurement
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
