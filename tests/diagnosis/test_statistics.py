"""Checks the statistics against scipy. They are written out to spare users that large dependency."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flaky_numeric.diagnosis import statistics

counts = st.integers(1, 100).flatmap(lambda runs: st.tuples(st.integers(0, runs), st.just(runs)))
values_with_ties = st.lists(st.integers(0, 12).map(float), min_size=3, max_size=40)


@given(counts, st.floats(0.001, 0.999))
def test_the_binomial_tail(count, chance):
    expected = stats.binom.sf(count[0] - 1, count[1], chance)
    assert statistics.binomial_tail(*count, chance) == pytest.approx(expected, abs=1e-12)


@given(counts)
def test_the_interval_of_a_rate(count):
    failed, runs = count
    sides = "less" if failed == 0 else "greater" if failed == runs else "two-sided"
    expected = stats.binomtest(failed, runs, alternative=sides).proportion_ci(0.95)
    assert statistics.rate_interval(failed, runs) == pytest.approx(tuple(expected), abs=2e-4)


@given(counts, counts)
def test_fishers_test(change, base):
    table = [[failed, runs - failed] for failed, runs in (change, base)]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert statistics.p_fails_more_often(*change, *base) == pytest.approx(expected, abs=1e-12)


@given(values_with_ties, values_with_ties.filter(lambda values: len(set(values)) > 1))
def test_mann_and_whitneys_test(change, base):
    expected = stats.mannwhitneyu(change, base, alternative="greater", method="asymptotic").pvalue
    assert statistics.p_ranks_higher(change, base) == pytest.approx(expected, abs=1e-12)
