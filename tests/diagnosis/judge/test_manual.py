"""Keeps the tables of `docs/verdicts.md` in step with the judge's own."""

import re
from typing import get_args

import pytest

from flaky_numeric.diagnosis.evidence.problems import Reason
from flaky_numeric.diagnosis.judge import exemptions, verdict
from flaky_numeric.model.report import Mechanism, Verdict
from flaky_numeric.report.text import reasons
from support import manual

PAGE = (manual.ROOT / "docs/verdicts.md").read_text(encoding="utf-8")


def table(heading):
    """Return the table's rows by the name in their first cell, each as a list of its other cells."""
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.M)[1].splitlines()
    return {cells[0].strip("`"): cells[1:] for cells in (row.strip("| ").split(" | ") for row in rows)}


def spelled(member):
    return member.name.lower().replace("_", "-")


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Verdict", [name for name, _ in verdict.VERDICTS]),
        ("Objection", list(map(spelled, verdict.Objection))),
        ("No evidence", list(map(spelled, exemptions.NO_EVIDENCE))),
        ("Exemption", list(map(spelled, exemptions.WAIVERS))),
        ("Mechanism", list(get_args(Mechanism))),
    ],
)
def test_the_same_rows_in_the_same_order(heading, names):
    assert list(table(heading)) == names


def test_each_exemption_waives_what_the_manual_says():
    documented = {name: set(re.findall("`(.*?)`", cells[0])) for name, cells in table("Exemption").items()}
    waived = {spelled(row): set(map(spelled, rule[0])) for row, rule in exemptions.WAIVERS.items()}
    assert documented == waived


def test_no_verdict_lacks_a_rule_and_no_reason_lacks_words():
    assert {name for name, _ in verdict.VERDICTS} == set(get_args(Verdict))
    assert {*exemptions.NO_EVIDENCE, *exemptions.WAIVERS} == set(exemptions.Exemption)
    assert set(reasons.REASONS) == set(Reason)
