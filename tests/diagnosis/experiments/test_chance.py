"""Tests failures that seeds or chance decide. Calling a real bug flaky is the worst fault."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.config import Arm
from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.measurement import Measurement
from support.simulation import Suite, measurement

TEST = "test_gemm.py::test_gemm"


def noisy(process, shift=0.0):
    """Return an error that misses on about one seed in twenty."""
    return process.draw().gauss(0.84, 0.1) + (0 if process.on_base else shift)


def judged(behaviour, recorded=False, base=True, **fields):
    return Suite({TEST: behaviour}, **fields).triage(recorded, base)[TEST]


def verdict(finding):
    return finding.verdict, finding.flaky


@pytest.mark.parametrize("recorded", [False, True])
def test_a_tight_bound_is_flaky_and_gets_a_wider_one(recorded):
    finding = judged(noisy, recorded)
    assert verdict(finding) == ("seed-sensitive", True) and finding.introduced is False
    spread = finding.spread
    assert spread.runs == 100 and spread.rate_low < spread.failed / 100 < spread.rate_high
    assert finding.seeds and 1.2 < finding.suggestion.factor < 2


@pytest.mark.parametrize("shift", [0.03, 0.1, 3])
def test_a_kernel_that_became_worse_is_a_regression(shift):
    finding = judged(lambda process: noisy(process, shift))
    assert verdict(finding) == ("regression", False) and not finding.suggestion


def test_a_change_that_hurts_rare_inputs_is_a_regression():
    def rarely_worse(process):
        generator = process.draw()
        return generator.gauss(0.5, 0.05) * (4 if generator.random() < 0.05 and not process.on_base else 1)

    assert verdict(judged(rarely_worse)) == ("regression", False)


def test_a_constant_failure_is_judged_by_the_base():
    assert verdict(judged(lambda process: 0.1 if process.on_base else 3)) == ("regression", False)
    assert verdict(judged(lambda _: 3)) == ("reproducible", False)
    assert judged(lambda _: 3, new=(TEST,)).introduced


def test_a_base_that_ran_the_changes_code_clears_nothing():
    finding = judged(noisy, base_contamination="It imported the change's kernel.")
    assert verdict(finding) == ("inconclusive", False) and "imported the change's kernel" in finding.notes[0]


def test_a_new_test_is_the_changes_own_even_where_the_library_is_no_worse():
    finding = judged(noisy, new=(TEST,))
    assert (finding.flaky, finding.introduced) == (True, True)


def test_a_new_test_of_a_new_kernel_is_not_cleared():
    missing = Failure("other", "no attribute 'gemm'", "AttributeError")
    finding = judged(lambda process: missing if process.on_base else noisy(process), new=(TEST,))
    assert (finding.verdict, finding.flaky, finding.introduced) == ("seed-sensitive", False, True)


def test_with_no_base_only_a_rare_miss_is_flaky():
    rare, common = judged(noisy, base=False), judged(lambda process: noisy(process, 0.22), base=False)
    assert (rare.flaky, common.flaky) == (True, False) and "No base was compared." in rare.notes


@pytest.mark.parametrize("miss", [math.nan, 4_000])
def test_a_gross_miss_on_some_seeds_is_a_bug_and_gets_no_advice(miss):
    finding = judged(lambda process: miss if process.draw().random() < 0.1 else 0.1)
    assert verdict(finding) == ("intermittent-bug", False) and not finding.suggestion


def test_a_sparse_miss_is_a_tie_if_the_seed_decides_and_a_race_if_not():
    def sparse(generator):
        return measurement(25_000, mismatched=2) if generator.random() < 0.2 else generator.random() / 9

    tie, race = judged(lambda process: sparse(process.draw())), judged(lambda process: sparse(process.chance))
    assert verdict(tie) == ("seed-sensitive", True) and "rounding tie" in " ".join(tie.notes)
    assert verdict(race) == ("intermittent-bug", False) and not tie.suggestion


def test_an_error_that_moves_on_the_same_inputs():
    def atomics(process):
        return 0.8 if process.settings else process.chance.gauss(0.9, 0.1)

    finding = judged(atomics)
    assert finding.verdict == "nondeterministic"
    assert "Deterministic algorithms stop the error from moving." in finding.notes


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(("on_base", "expected"), [(1, ("rng-order", True)), (0.5, ("regression", False))])
def test_a_moved_stream_blames_no_test(recorded, on_base, expected):
    def draws(process):
        process.draw()

    def kernel(process):
        return noisy(process) * (on_base if process.on_base else 1)

    def seeded_on_import(seed, **earlier):
        return Suite({"test_gemm.py": lambda process: process.seed(seed), **earlier, TEST: kernel})

    earlier = {"test_gemm.py::test_a": draws}
    passing_alone = (seed for seed in range(500) if not seeded_on_import(seed).run_in_ci().failures)
    unlucky = next(seed for seed in passing_alone if seeded_on_import(seed, **earlier).run_in_ci().failures)
    finding = seeded_on_import(unlucky, **earlier).triage(recorded)[TEST]
    assert verdict(finding) == expected and not finding.predecessors and finding.repro


def test_a_regression_that_leaves_the_largest_error_as_it_was():
    def flushes_small_outputs(process):
        generator = process.draw()
        measured = measurement(generator.uniform(0.3, 0.6))
        return replace(measured, ratio=2) if generator.random() < 0.12 and not process.on_base else measured

    assert verdict(judged(flushes_small_outputs)) == ("regression", False)


def test_a_computed_bound_that_grows_with_the_error_clears_nothing():
    def thrice_as_much(process):
        generator = process.draw()
        ratio, bound = generator.gauss(0.84, 0.1), generator.uniform(0.9, 1.1) * (1 if process.on_base else 3)
        return Measurement(value=ratio * bound, bound=bound, ratio=ratio, exact=True, rule="ceiling")

    assert not judged(thrice_as_much).flaky


@pytest.mark.parametrize("miss", [249, Failure("other", "assert False")], ids=["gross", "unmeasured"])
def test_a_moved_stream_does_not_excuse_the_rare_bug_of_an_exact_kernel(miss):
    def suite(seed, **earlier):
        def wraps(process):
            return miss if process.draw().random() < 0.01 else 0.0

        return Suite({"test_gemm.py": lambda process: process.seed(seed), **earlier, TEST: wraps})

    earlier = {"test_gemm.py::test_a": lambda process: process.draw() and None}
    unlucky = [seed for seed in range(600) if suite(seed, **earlier).run_in_ci().failures]
    assert unlucky and not any(suite(seed, **earlier).triage()[TEST].flaky for seed in unlucky)


def test_golden_values_of_one_seed_prove_nothing_over_others():
    def golden(process):
        process.seed(0)
        error = process.draw().uniform(900, 2_000)
        return 1.2 if process.forced_seed is None else error

    finding = judged(golden)
    assert verdict(finding) == ("reproducible", False) and "hard-coded for one seed" in " ".join(
        finding.notes
    )


def test_a_sweep_that_changes_nothing_says_so():
    def ignores_its_draw(process):
        process.draw()
        return 1.2

    assert "did not change what the test compares" in " ".join(judged(ignores_its_draw).notes)


def test_each_arm_shows_its_error_or_that_it_made_no_difference():
    arms = {"sync": Arm(env={"ASYNC_COPY": "0"}), "idle": Arm(env={"OTHER": "1"})}
    suite = Suite({TEST: lambda process: 0.2 if "ASYNC_COPY" in process.environment else 3})
    rows = {row.label: row for row in suite.triage(arms=arms)[TEST].trials}
    assert (rows["Arm `sync`"].failed, rows["Arm `sync`"].measurement.ratio) == (0, 0.2)
    assert rows["Arm `idle`"].note == "No difference."


@pytest.mark.parametrize(
    ("own", "outlier", "every", "shift", "expected"),
    [
        (1.04, 24, 100, 0, "seed-sensitive"),
        (1.04, math.nan, 100, 0, "intermittent-bug"),
        (1.04, 24, 12, 0, "intermittent-bug"),
        (24, 24, 100, 0, "intermittent-bug"),
        (5, 24, 100, 0, "intermittent-bug"),
        (1.04, 24, 100, 0.1, "regression"),
    ],
)
def test_a_rare_outlier_at_another_seed_is_never_flaky_but_need_not_be_cis_failure(
    own, outlier, every, shift, expected
):
    def with_moved_stream(process):
        process.seed(0)
        ratio = [noisy(process, shift) for _ in range(1 + process.on_base)][-1]
        if process.forced_seed is None:
            return 0.5 if process.on_base else own
        return outlier if process.forced_seed % every == 11 and not process.on_base else ratio

    finding = judged(with_moved_stream)
    assert (*verdict(finding), finding.introduced) == (expected, False, True)
    assert ("seed 11 misses by 24×" in " ".join(finding.notes)) == (expected == "seed-sensitive")


@pytest.mark.parametrize(("seconds", "runs", "is_flaky"), [(5, 50, True), (10, 10, False)])
def test_a_slow_test_gets_the_runs_that_clearing_takes_if_the_budget_allows(seconds, runs, is_flaky):
    def with_moved_stream(process):
        return [noisy(process) + 0.1 for _ in range(1 + process.on_base)][-1]

    finding = judged(with_moved_stream, seconds=seconds)
    assert (finding.spread.runs, finding.flaky) == (runs, is_flaky)


def test_the_arms_of_an_unseeded_test_get_a_seed_that_fails():
    arms = {"sync": Arm(env={"ASYNC_COPY": "0"}), "idle": Arm(env={"OTHER": "1"})}
    suite = Suite({TEST: lambda process: noisy(process) - 0.5 * ("ASYNC_COPY" in process.environment)})
    failed = {row.label: row.failed for row in suite.triage(arms=arms)[TEST].trials}
    assert (failed["Arm `sync`"], failed["Arm `idle`"]) == (0, 2)


def test_cis_inputs_that_fail_with_another_error_do_not_explain_cis():
    def worse_in_ci(process):
        ratio = noisy(process)
        return ratio + 0.05 if process.in_ci and ratio > 1 else ratio

    finding = judged(worse_in_ci, recorded=True)
    assert not finding.flaky
    assert "CI's own inputs do not give CI's failure" in " ".join(finding.notes)


def test_a_test_that_fails_too_often_is_told_the_limits():
    suite = Suite({"test_a.py::test_noise": lambda process: 0.4 + 2 * process.draw().random()})
    (finding,) = suite.triage(base=False).values()
    assert not finding.flaky
    assert any("under 50% of its runs, or in under 90%" in note for note in finding.notes)
