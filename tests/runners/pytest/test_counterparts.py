"""Tests which of the base's tests is taken to have the same parameters as one of the change's."""

import enum
import functools
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import torch

from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.parameters import digests_of
from flaky_numeric.runners.pytest.counterparts import pair_tests
from support.running import outcome_of

Mode = enum.Enum("Mode", "FAST EXACT")


def by_position(values):
    return {f"t[cfg{index}]": value for index, value in enumerate(values)}


@pytest.mark.parametrize(
    ("change", "base", "runs"),
    [
        ("ab", "ab", "ab"),
        ("ba", "ab", "ba"),
        ("aB", "ab", "ab"),
        ("AB", "ab", "ab"),
        ("bb", "ab", "ab"),
        ("Ba", "ab", "ba"),
        ("nab", "ab", "-ab"),
        ("abn", "ab", "ab-"),
        ("b", "ab", "b"),
        ("Ba", "abc", "?a"),
    ],
)
def test_what_the_base_runs_for_each_id(change, base, runs):
    """A capital is an edit of its letter. The base lacks `-`, and cannot tell for `?`."""
    change_ids, base_ids = by_position(change), by_position(base)
    pairing = pair_tests(change_ids, base_ids)
    on_base = {pairing.renamed.get(test, test): value for test, value in base_ids.items()}
    outcome = Outcome(tuple(Attempt(test, "passed", detail=on_base.get(test, "-")) for test in change_ids))
    attempts = pairing.applied_to(outcome).attempts
    assert len(on_base) == len(base_ids)
    assert "".join("?" if attempt.status == "broken" else attempt.detail for attempt in attempts) == runs


def test_values_that_change_under_their_names_are_edited():
    assert not pair_tests({"t[fast]": "a", "t[exact]": "b"}, {"t[fast]": "b", "t[exact]": "a"}).renamed


def values(root):
    cycle = []
    cycle += [cycle] * 50
    return [
        *({"tile": {"rows": rows}} for rows in (16, 32)),
        *(SimpleNamespace(dtype=dtype) for dtype in (torch.half, torch.float, numpy.dtype("f2"), numpy.half)),
        *(library.ones(3) * scale for library in (numpy, torch) for scale in (1, 2)),
        *(functools.partial(round, ndigits=digits) for digits in (1, 2)),
        *(lambda x: x + 1, lambda x: x + 2, numpy.sin, numpy.cos, torch.sin, torch.cos, numpy, torch, *Mode),
        *(Path(root, "a.npy"), Path(root, "b.npy"), {"a", "b"}, {"a"}, cycle),
    ]


def test_a_digest_follows_the_value_and_not_the_checkout():
    on_change, on_base = (
        digests_of(by_position({"cfg": value} for value in values(root)), root) for root in ("/work", "/base")
    )
    assert on_change == on_base and len(set(on_change.values())) == len(on_change)


def test_a_trial_tells_the_order_of_each_modules_tests(project):
    source = "import pytest\n@pytest.mark.parametrize('mode', {})\ndef test_a(mode): pass\n"
    trial = Trial(("test_a.py::test_a[x]",))
    one, other = (
        outcome_of(project.write({"test_a.py": source.format(modes)}), trial).orders["test_a.py"]
        for modes in (
            ["x", "y"],
            (
                "y",
                "x",
            ),
        )
    )
    assert one != other
