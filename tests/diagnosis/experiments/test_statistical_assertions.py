"""Tests assertions on p-values and counts of hits, and helpers that cannot be trusted."""

import math
from dataclasses import replace
from statistics import NormalDist

import pytest

from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.results.messages import read_failure
from flaky_numeric.results.messages.numbers import threshold
from support.simulation import Suite, measurement

TEST = "test_init.py::test_init"


def p_value(level, bias=0.0, bias_on_base=0.0):
    def behaviour(process):
        process.seed(0)
        # The change draws once less, which gives it other inputs.
        z = [process.draw().gauss(0, 1) for _ in range(1 + process.on_base)][-1]
        z += bias_on_base if process.on_base else bias
        p = 2 * NormalDist().cdf(-abs(z))
        return threshold(
            min(p, level / 2) if process.forced_seed is None and not process.on_base else p,
            level,
            True,
            "p_value",
        )

    return behaviour


def judged(behaviour, base=True):
    return Suite({TEST: behaviour}).triage(base=base)[TEST]


@pytest.mark.parametrize("level", [0.5, 0.05])
def test_a_p_value_that_chance_fails_is_flaky_and_has_no_size(level):
    finding = judged(p_value(level))
    assert (finding.verdict, finding.flaky, finding.severity) == ("seed-sensitive", True, "near")
    assert {measured.measurement.ratio for measured in (finding, *finding.trials)} == {None}
    assert not finding.spread.ratios and not finding.suggestion


def test_a_change_that_fails_more_often_is_a_regression():
    assert judged(p_value(0.05, bias=2)).verdict == "regression"


def test_a_doubtful_rise_in_the_rate_is_not_cleared():
    def hits(process):
        count = process.draw().gauss(100, 10)
        slips = not process.on_base and process.forced_seed is not None and process.forced_seed % 10 == 0
        return threshold(
            79.0 if slips else count + process.on_base * process.draw().random(), 80, True, "hits"
        )

    assert not judged(hits).flaky


def test_a_p_value_that_fails_beyond_its_level_is_not_told_the_limits_for_noise():
    assert "It fails too often to be called flaky." in judged(p_value(0.01, bias=2, bias_on_base=2)).notes


def test_a_hypothesis_that_is_false_on_both_sides_is_not_flaky():
    assert not judged(p_value(0.01, bias=2, bias_on_base=2)).flaky


@pytest.mark.parametrize(("name", "bound", "spoilt"), [("accuracy", 0.9, 0.3), ("p_value", 0.9, 1e-40)])
@pytest.mark.parametrize("has_bug", [False, True])
def test_runs_that_chance_cannot_give_are_not_flaky(name, bound, spoilt, has_bug):
    def behaviour(process):
        generator = process.draw()
        value = generator.gauss(0.92, 0.015)
        return threshold(spoilt if has_bug and generator.random() < 0.1 else value, bound, True, name)

    assert judged(behaviour).flaky is not has_bug


def test_a_count_that_drops_to_its_loose_floor_is_not_flaky():
    def behaviour(process):
        generator = process.draw()
        hits = 9.0 if generator.random() < 0.1 else generator.gauss(500, 10)
        return threshold(hits, 10, True, "hits")

    assert not judged(behaviour).flaky


@pytest.mark.parametrize(
    ("source", "shown", "statistic"),
    [
        ("assert p_value > 0.5", "0.0002 > 0.5", "p-value"),
        ("assert result.pvalue > 0.01", "1e-05 > 0.01", "p-value"),
        ("assert p > 0.05", "0.0002 > 0.05", "p-value"),
        ("assert hits >= 90", "8 >= 90", "count"),
        ("assert abs(hits - mean) < 3 * sigma", "900.0 < (3 * 5.0)", "count"),
        ("assert accuracy > 0.99", "0.5 > 0.99", "accuracy"),
        ("assert (p_values - reference).max() < 0.001", "0.5 < 0.001", None),
        ("assert abs(out - correct) < 0.001", "0.5 < 0.001", None),
        ("assert acc.max() < 0.001", "0.5 < 0.001", None),
        ("assert correct >= 90", "8 >= 90", "count"),
        ("assert cosine(out, correct) > 0.9999", "0.3 > 0.9999", None),
        ("assert cosine(acc, reference) > 0.9999", "0.3 > 0.9999", None),
        ("assert distance(out, correct) < 0.001", "0.5 < 0.001", None),
        ("assert accuracy_error < 0.001", "0.5 < 0.001", None),
    ],
)
def test_what_is_a_statistic(source, shown, statistic):
    found = read_failure(f"test_a.py:3: in test_a\n    {source}\nE   assert {shown}").measurement
    assert (found.statistic, found.severity) == (statistic, "near" if statistic else "gross")


@pytest.mark.parametrize("source", ["cache_hits >= 90", "wrong_counts >= 90", "len(rows) >= 90"])
def test_other_counts_are_no_tolerance(source):
    assert read_failure(f"test_a.py:3: in test_a\n    assert {source}\nE   assert 8 >= 90").kind == "other"


@pytest.mark.parametrize("scale", [1, 100])
def test_one_answer_that_does_not_fit_discredits_all_of_a_helpers_figures(scale):
    class Contradicted(Suite):
        def _perform(self, member, process):
            attempt, changes = super()._perform(member, process)
            return replace(attempt, is_mismeasured=process.forced_seed == 7), changes

    def behaviour(process):
        ratio = process.draw().gauss(0.84, 0.1)
        return ratio * (scale if ratio > 1 else 1)

    finding = Contradicted({TEST: behaviour}).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("inconclusive", False)
    assert not any(trial.measurement for trial in finding.trials)


@pytest.mark.parametrize(("scale", "is_flaky"), [(1.0, True), (None, False)])
def test_a_mask_alone_does_not_show_a_rounding_tie(scale, is_flaky):
    def behaviour(process):
        return replace(
            measurement(500 if process.draw().random() < 0.1 else 0.2, mismatched=1), scale=scale, rule="max"
        )

    assert judged(behaviour).flaky is is_flaky


@pytest.mark.parametrize(("count_in_ci", "is_flaky"), [(2, True), (5_000, False)])
def test_a_count_that_ci_printed_must_be_within_reach(count_in_ci, is_flaky):
    def behaviour(process):
        ratio = process.draw().gauss(0.84, 0.1)
        if process.in_ci:
            return Failure("numeric", "Mismatched elements", measurement=Measurement(mismatched=count_in_ci))
        return measurement(ratio, mismatched=int(ratio > 1))

    assert judged(behaviour).flaky is is_flaky


def test_a_p_value_beyond_chance_on_the_tests_own_seed_is_not_flaky():
    def behaviour(process):
        process.seed(0)
        p = process.draw().random()
        return threshold(1e-150 if process.forced_seed is None else p, 0.01, True, "p_value")

    assert not judged(behaviour).flaky


def share(worst_element, has_own_inputs=False):
    """Return a test that lets ten elements miss. `worst_element` gives the ratio of the furthest one."""

    def behaviour(process):
        generator = None if has_own_inputs else process.draw()
        wrong = round(generator.gauss(8, 2)) if generator else 11
        worst = worst_element(process, generator)
        return Measurement(
            value=wrong, bound=10, ratio=wrong / 10, exact=True, rule="ceiling", worst_element=worst
        )

    return behaviour


@pytest.mark.parametrize("has_own_inputs", [False, True])
def test_as_many_wrong_elements_that_are_further_off_are_a_regression(has_own_inputs):
    behaviour = share(lambda process, _: 1.2 if process.on_base else 9.0, has_own_inputs)
    assert judged(behaviour).verdict == "regression"


@pytest.mark.parametrize(("rare", "is_flaky"), [(1.2, True), (math.nan, False)])
def test_a_nan_that_the_share_allows_is_not_cleared(rare, is_flaky):
    def behaviour(process):
        if not process.on_base:
            process.draw()
        measured = share(lambda *_: 1.2)(process)
        is_rare = not process.on_base and measured.value == 5
        return replace(measured, worst_element=rare) if is_rare else measured

    assert judged(behaviour).flaky is is_flaky


def test_a_near_miss_that_is_no_statistic_is_not_beyond_chance():
    def with_a_tolerance(process):
        return measurement(1.05) if process.forced_seed == 7 else p_value(0.05)(process)

    assert judged(with_a_tolerance, base=False).flaky
