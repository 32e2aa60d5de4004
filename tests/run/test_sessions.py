"""The copies that are uploaded hold no secret."""

import json

import pytest

from flaky_numeric.masking import Masker
from flaky_numeric.step.sessions import collect

SECRET = "Qw3rTy1234567890abcdef"
EVENTS = [
    {"event": "session", "options": [], "conditions": {"variables": {"XLA_FLAGS": f"--login={SECRET}"}}},
    {"event": "start", "test": f"test_a.py::test_a[{SECRET}]"},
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
    (tmp_path / "own.flaky-numeric.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in EVENTS))
    (results := tmp_path / "results").mkdir()
    collect(tmp_path, [str(tmp_path / "own.xml")], results, Masker([SECRET]))
    copies = [path.read_text() for path in results.iterdir()]
    assert len(copies) == 2 and all("test_a" in text and SECRET[:6] not in text for text in copies)
