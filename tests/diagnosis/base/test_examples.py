"""Checks that the sides are compared on new Hypothesis examples too, since CI's was chosen for failing."""

import random

import pytest

from flaky_numeric.model.results import Failure
from support.simulation import Suite, measurement

TEST = "test_sum.py::test_sum"


def judged(on_example, on_others, base=True):
    """Return the finding of a test whose ratio comes from `on_example`, or on new examples from `on_others`.

    Both take the process, and `on_others` also takes a seeded generator.
    """

    def behaviour(process):
        if process.has_new_examples:
            return on_others(process, random.Random(process.forced_seed))
        ratio, call = on_example(process), ("test_sum(n=256)",)
        failure = Failure(
            "numeric", "", measurement=measurement(ratio), examples=call, repeatable_examples=call
        )
        return failure if ratio > 1 else ratio

    return Suite({TEST: behaviour}).triage(base=base)[TEST]


def just_fails_on_the_change(process):
    return 0.6 if process.on_base else 1.02


def test_another_order_of_rounding_is_no_regression():
    def on_others(process, generator):
        return [generator.gauss(0.8, 0.1) for _ in range(2)][process.on_base]

    finding = judged(just_fails_on_the_change, on_others)
    assert (finding.verdict, finding.flaky, finding.introduced) == ("reproducible", False, None)
    assert "Base, new examples" in [row.label for row in finding.trials]


@pytest.mark.parametrize("factor", [1, 3])
def test_a_near_miss_is_a_regression_if_new_examples_are_worse_or_identical(factor):
    def on_others(process, generator):
        return generator.uniform(0.1, 0.5) * (1 if process.on_base else factor)

    assert judged(just_fails_on_the_change, on_others).verdict == "regression"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "reproducible"), (1000, "regression")])
def test_an_example_that_the_base_fails_too_hides_nothing(factor, verdict):
    finding = judged(
        lambda _: 1.02, lambda process, generator: generator.random() * (1 if process.on_base else factor)
    )
    assert (finding.verdict, finding.introduced) == (verdict, factor > 1)


@pytest.mark.parametrize("on_base", [0.1, 20])
def test_a_gross_miss_needs_no_other_example(on_base):
    finding = judged(lambda process: on_base if process.on_base else 1000, lambda *_: 1 / 0)
    assert finding.verdict == "regression"


def test_a_near_miss_on_a_shrunk_example_is_never_flaky():
    finding = judged(lambda process: process.draw().gauss(0.9, 0.1), None, base=False)
    assert (finding.verdict, finding.flaky) == ("seed-sensitive", False)
