"""Tests what the step reads from a test runner's files, and that the uploaded copies hold no secret."""

import json

import pytest

from flaky_numeric.masking.masker import Masker
from flaky_numeric.step.sessions import collect

SECRET = "Qw3rTy1234567890abcdef"
EVENTS = [
    {"event": "finish", "process": "gw0", "failed_hooks": [f"torch (ValueError: {SECRET})"]},
    {"event": "finish", "process": "gw1", "probe_errors": [f"reading (ValueError: {SECRET})"]},
    {"event": "session", "options": [], "conditions": {"variables": {"XLA_FLAGS": f"--login={SECRET}"}}},
    {"event": "start", "process": "main", "test": f"test_a.py::test_a[{SECRET}]"},
]


@pytest.mark.parametrize(
    "case",
    [
        f'<testcase name="test_a[{SECRET}]"><failure message="{SECRET}">{SECRET}</failure></testcase>',
        f'<testcase name="test_a"><failure><![CDATA[\x1b[31m {SECRET}]]></failure></testcase>',
    ],
    ids=["well-formed", "with a colour code"],
)
def test_a_secret_is_masked_wherever_it_stands(tmp_path, case):
    (tmp_path / "own.xml").write_text(f"<testsuite>{case}</testsuite>")
    (tmp_path / "own.flaky-numeric.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in EVENTS))
    (session,) = collect(tmp_path, [str(tmp_path / "own.xml")], Masker(known=[SECRET]))
    copies = [data.decode() for data in session.copies.values()]
    assert len(copies) == 2 and all("test_a" in text and SECRET[:6] not in text for text in copies)


@pytest.mark.parametrize(
    ("declared", "cases", "has_retries"),
    [
        (1, '<testcase name="a"><flakyFailure message="no"/></testcase>', True),
        (1, '<testcase name="a"/><testcase name="a"/>', True),
        (2, '<testcase name="a"/><testcase name="a"/>', False),
        (1, '<testcase name="a"/><testcase name="b"/>', False),
    ],
)
def test_a_retry_is_seen_in_junit_alone(tmp_path, declared, cases, has_retries):
    (tmp_path / "own.xml").write_text(f'<testsuite name="pytest" tests="{declared}">{cases}</testsuite>')
    (session,) = collect(tmp_path, [str(tmp_path / "own.xml")], Masker())
    assert (session.has_retries, session.failed) == (has_retries, 0)
