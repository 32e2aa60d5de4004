"""Tests the comparison with the base. Calling a change a regression is an accusation, and needs proof."""

import math
import random
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.evidence import comparison
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.report import gate
from flaky_numeric.report.storage import from_json, to_json
from support.history import SimulatedHistory
from support.samples import bug, flake
from support.simulation import Skip, Suite, leaves, measurement

TEST = "test_a.py::test_gemm"


def judged(behaviour, recorded=False, **fields):
    return Suite({TEST: behaviour}, **fields).triage(recorded)[TEST]


def ruling(finding):
    return finding.verdict, finding.flaky, finding.introduced


def noisy(process, mean=0.84):
    """Return an error whose inputs differ between the sides, as when the change adds a draw."""
    generator = process.draw()
    process.stream += "" if process.on_base else " and one more draw"
    return random.Random(generator.random() + process.on_base).gauss(mean, 0.1)


def under(bound, error):
    return Measurement(value=error, bound=bound, ratio=error / bound, exact=True, rule="ceiling")


@pytest.mark.parametrize(
    ("on_change", "on_base", "expected"),
    [
        (2, 2, ("reproducible", False, False)),
        (2, 3, ("reproducible", False, False)),
        (2.1, 2, ("reproducible", False, None)),
        (3, 2, ("regression", False, True)),
        (math.nan, 2, ("regression", False, True)),
        (measurement(50, mismatched=90_000), measurement(50, mismatched=9_000), ("regression", False, True)),
        (under(1, 2), under(1.5, 1.7), ("reproducible", False, None)),
        (2, Failure("other", "No module", "ImportError"), ("reproducible", False, None)),
    ],
)
def test_a_failure_that_the_base_has_too(on_change, on_base, expected):
    assert ruling(judged(lambda process: on_base if process.on_base else on_change)) == expected


@pytest.mark.parametrize("edits", [[], ["f.py"]])
@pytest.mark.parametrize(
    ("result", "hides_the_rest"),
    [
        (Failure("crash", "Segmentation fault"), True),
        (Failure("timeout", "Timeout"), True),
        (under(1, math.nan), True),
        (under(1, math.inf), True),
        (measurement(math.nan, mismatched=1), False),
        (under(1e-6, 1), True),
        (under(1e-6, 2e-6), False),
        (Failure("numeric", "assert False"), True),
        (Measurement(1, mismatched=9, total=9, ratio=1e6), True),
        (Measurement(1, mismatched=9, total=9, ratio=1e6, typical_miss=0.5), False),
        (Measurement(1, ratio=1e6, scale=2), False),
        (Measurement(1, ratio=1e6, scale=0), True),
        (Measurement(math.nan, ratio=math.nan, scale=2), True),
    ],
    ids=[
        *("crash", "timeout", "lone NaN", "lone infinity", "counted NaN", "gross maximum", "near maximum"),
        *(
            "no figure",
            "all mismatch",
            "all measured",
            "one result",
            "an error against zero",
            "one NaN result",
        ),
    ],
)
def test_an_old_failure_that_hides_the_rest_clears_only_prose(result, hides_the_rest, edits):
    finding = judged(lambda _: result, history=SimulatedHistory([edits]))
    assert finding.introduced is (None if hides_the_rest and edits else False)


@pytest.mark.parametrize(
    ("ratio", "typical", "introduced"),
    [(1e4, 0.25, None), (1e4, 1e-3, False), (1e4, 5e-4, False), (2, 0.25, False)],
)
def test_the_same_largest_error_and_count_hide_no_rise_of_the_others(ratio, typical, introduced):
    def behaviour(process):
        return replace(measurement(ratio, 10**6), typical_miss=1e-3 if process.on_base else typical)

    assert judged(behaviour).introduced is introduced


@pytest.mark.parametrize(
    ("ratio", "on_base", "on_change", "introduced"),
    [
        (1e4, 16_384, 16_448, None),
        (1e4, 512, 256, None),
        (1e4, 512, 500, False),
        (1e4, 10**6, 256, False),
        (2, 512, 256, False),
    ],
)
def test_a_large_miss_clears_only_as_many_mismatches(ratio, on_base, on_change, introduced):
    finding = judged(lambda process: measurement(ratio, on_base if process.on_base else on_change))
    assert finding.introduced is introduced


@pytest.mark.parametrize(
    ("ratio", "weight", "introduced"),
    [(1e4, 602, None), (1e4, 512, None), (1e4, 600.1, False), (2, 512, False)],
)
def test_a_large_miss_clears_only_the_same_mismatches(ratio, weight, introduced):
    def behaviour(process):
        return replace(measurement(ratio, 512), miss_weight=600 if process.on_base else weight)

    assert judged(behaviour).introduced is introduced


def test_a_miss_that_comes_and_goes_may_move():
    def sample(weight):
        missed = replace(measurement(1e4, 1), miss_weight=weight)
        attempts = (Attempt(TEST, "failed", Failure("numeric", ""), missed), Attempt(TEST, "passed"))
        return Sample(Trial((TEST,)), Outcome(attempts), attempts)

    assert not comparison.has_other_mismatches(sample(2), sample(1))


def raised(result):
    return Failure("other", f"AssertionError: assert '{result}' == 'fine'", "AssertionError")


@pytest.mark.parametrize("is_further", [False, True])
@pytest.mark.parametrize(
    ("message", "introduced"),
    [
        ("assert (3, 4) == (4, 3)", False),
        ("AssertionError: wrong type\nassert torch.float64 is torch.float32", False),
        ("AssertionError: 0.5 != 'half'", False),
        ("Failed: DID NOT RAISE <class 'ValueError'>", False),
        ("AssertionError: assert np.False_\n +  where np.False_ = all()", None),
        ("AssertionError: assert tensor(False) == True", None),
        ("assert [1, 2, 3, ...] == [1, 2, 4, ...]", None),
        ("AssertionError: 'ab[90 chars]c' != 'ab[90 chars]d'", None),
        ("assert tensor(1, dtype=torch.int8) == 0", None),
        ("assert 3 <= 1", None),
        ("AssertionError: Lists differ: [1, 2] != [1, 3] : wrong order", False),
        ("AssertionError: The values for attribute 'dtype' do not match: torch.half != torch.float.", None),
        ("AssertionError: 7 != 9\nassert False", None),
        ("assert 17 is None", None),
        ("assert 'fail_accuracy' == 'pass'", None),
        ("assert 'WRONG_ANSWER' == 'ACCEPTED'", None),
        ("assert 17 == -1", None),
        ("assert ['lse'] == []", None),
        ("ValueError: results differ", None),
    ],
)
def test_an_old_failure_without_figures_clears_only_if_it_shows_the_result(message, introduced, is_further):
    failure = Failure("other", message, "AssertionError")
    assert judged(lambda _: [2, failure] if is_further else failure).introduced is introduced


@pytest.mark.parametrize(("on_base", "introduced"), [([9, 0.5], None), ([0.5, 9], False)])
def test_an_old_miss_clears_only_the_same_subtest(on_base, introduced):
    assert judged(lambda process: on_base if process.on_base else [0.5, 5]).introduced is introduced


@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize(
    ("on_change", "on_base", "introduced"),
    [
        (raised("3 rows are wrong"), raised("1 row is wrong"), None),
        (raised("<Op at 0x7f3a> lacks /work/a.bin"), raised("<Op at 0x55c1> lacks /base/a.bin"), False),
        ([9, 2], [9, 0.1], None),
        ([9, 5], [9, 2], None),
        ([9, 2], [9, 2], False),
        ([9, 0.1], [9, 2], False),
    ],
    ids=["message", "only paths", "one more subtest", "a worse subtest", "same subtests", "fewer subtests"],
)
def test_a_failure_of_the_base_does_not_hide_a_new_one(on_change, on_base, introduced, draws):
    def fails(process):
        result = on_base if process.on_base else on_change
        if draws and isinstance(result, list):
            return [process.draw().gauss(result[0], 0.1), *result[1:]]
        return result

    assert judged(fails).introduced is introduced


def test_messages_that_differ_in_every_run_are_only_counted():
    def fails_in(on_change):
        def fails(process):
            process.draw()
            return [raised(str(process.chance.random())) for _ in range(1 if process.on_base else on_change)]

        return fails

    assert (judged(fails_in(1)).introduced, judged(fails_in(2)).introduced) == (False, None)


def test_a_base_that_cannot_run_or_may_be_the_change_excuses_nothing():
    assert judged(lambda _: 2, base_is_broken=True).introduced is None
    assert judged(lambda _: 2, base_contamination="One build for both.").introduced is None
    assert not judged(noisy, base_is_broken=True).flaky


def test_the_changes_code_cannot_make_the_base_pass():
    finding = judged(lambda process: 0.5 if process.on_base else 2, base_contamination="One build for both.")
    assert finding.verdict == "regression"


def test_an_edit_to_the_tests_is_no_regression_of_the_library():
    finding = judged(lambda process: under(3 if process.has_old_tests else 1, 2), edits_tests=True)
    assert ruling(finding) == ("reproducible", False, True)


def test_a_tightened_bound_is_the_changes_flake():
    def tightened(process):
        return under(2 if process.has_old_tests else 1, process.draw().gauss(0.84, 0.1))

    assert ruling(judged(tightened, edits_tests=True)) == ("seed-sensitive", True, True)


def test_a_tightened_bound_is_the_changes_although_no_seed_fails():
    def tightened(process):
        error = 1.01 if process.in_ci else min(0.99, process.draw().gauss(0.7, 0.1))
        return under(2 if process.has_old_tests else 1, error)

    assert judged(tightened, edits_tests=True).introduced


@pytest.mark.parametrize(("factor", "count", "flaky"), [(1000, 256, False), (1000, 1, True), (1, 256, True)])
def test_an_old_flake_does_not_account_for_a_far_larger_miss_with_its_ratio(factor, count, flaky):
    def behaviour(process):
        usual = replace(measurement(1.1 if process.in_ci else noisy(process)), mismatched=1, total=256)
        return replace(usual, max_abs=usual.max_abs * factor, mismatched=count) if process.in_ci else usual

    assert judged(behaviour).flaky is flaky


def test_a_loosened_bound_does_not_hide_a_worse_kernel():
    def loosened(process):
        return under(1 if process.has_old_tests else 2, noisy(process) * (1 if process.on_base else 2))

    assert ruling(judged(loosened, edits_tests=True)) == ("regression", False, True)
    assert ruling(judged(loosened))[:2] == ("inconclusive", False)


@pytest.mark.parametrize(("worse_by", "flaky"), [(1, True), (16, False)])
def test_smaller_inputs_do_not_hide_a_worse_kernel(worse_by, flaky):
    def shrunk(process):
        size = 1 if process.has_old_tests else 1 / worse_by
        return noisy(process) * size * (1 if process.on_base else worse_by)

    finding = judged(shrunk, edits_tests=True)
    assert (finding.verdict, finding.flaky) == ("seed-sensitive" if flaky else "regression", flaky)


def test_edited_tests_are_not_cleared_where_the_crossed_comparison_is_undecided():
    def steadier_when_crossed(process):
        is_from_base_library = process.on_base and not process.has_old_tests
        return noisy(process) if not is_from_base_library else 0.84 + (noisy(process) - 0.84) / 20

    assert not judged(steadier_when_crossed, edits_tests=True).flaky


def test_edited_tests_are_not_cleared_where_the_crossed_comparison_cannot_run():
    def skips_when_crossed(process):
        if process.on_base and not process.has_old_tests:
            raise Skip
        return noisy(process)

    assert judged(skips_when_crossed, edits_tests=True).introduced is None


@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize("worse_by", [1, 50])
def test_infinite_ratios_are_compared_by_their_errors(worse_by, draws):
    def expects_a_zero(process):
        error = (noisy(process) if draws else 1) * (1 if process.on_base else worse_by)
        return Measurement(max_abs=error, atol=0, rtol=1e-5, ratio=math.inf, exact=True, mismatched=1)

    assert (judged(expects_a_zero).introduced is False) is (worse_by == 1)


@pytest.mark.parametrize(
    ("initialises", "seconds", "introduced"), [(True, 1, True), (False, 1, False), (True, 500, None)]
)
def test_a_failure_that_the_base_has_only_alone_is_introduced(initialises, seconds, introduced):
    def first(process):
        if process.on_base and initialises:
            process.hidden.add("table")

    tests = {"test_a.py::test_first": first, TEST: lambda process: 0.1 if process.hidden else 50}
    finding = Suite(tests, seconds=seconds).triage()[TEST]
    assert finding.introduced is introduced
    assert bool(introduced) is ("The base passes in CI's order" in " ".join(finding.notes))


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("on_both_sides", [False, True])
def test_a_stream_that_only_the_change_moves_is_introduced(on_both_sides, recorded):
    def suite(seed, moves):
        tests = {
            "test_a.py": lambda process: process.seed(seed),
            "test_a.py::test_first": lambda process: process.draw() and None if moves(process) else None,
            TEST: lambda process: process.draw().gauss(0.84, 0.1),
        }
        return Suite(tests)

    lucky = (seed for seed in range(999) if not suite(seed, lambda _: False).run_in_ci().failures)
    suites = (suite(seed, lambda process: on_both_sides or not process.on_base) for seed in lucky)
    finding = next(suite for suite in suites if suite.run_in_ci().failures).triage(recorded)[TEST]
    assert ruling(finding) == ("rng-order", True, not on_both_sides)


@pytest.mark.parametrize("in_order", ["skips", "passes on both sides"])
def test_a_base_that_shows_nothing_in_cis_order_does_not_clear_the_change(in_order):
    def fails_alone(process):
        if process.hidden and not process.in_ci and in_order == "skips":
            raise Skip
        return 0.1 if process.hidden and not process.in_ci else 50

    assert (
        Suite({"test_a.py::test_first": leaves("table"), TEST: fails_alone}).triage()[TEST].introduced is None
    )


@pytest.mark.parametrize(("miss", "verdict"), [(1.2, "inconclusive"), (500, "regression")])
def test_inputs_that_no_seed_reaches_leave_a_near_miss_open(miss, verdict):
    def in_a_child(process):
        process.started_child = True
        return 0.9 if process.on_base else miss

    assert judged(in_a_child).verdict == verdict


@pytest.mark.parametrize(("shows_inputs", "verdict"), [(True, "regression"), (False, "inconclusive")])
def test_a_sweep_beside_a_child_process_counts_only_if_it_moves_the_expected_values(shows_inputs, verdict):
    def starts_a_child(process):
        process.started_child, generator = True, process.draw()
        measured = measurement(generator.gauss(0.7 if process.on_base else 0.9, 0.1))
        return replace(measured, scale=generator.random() + 9 if shows_inputs else None)

    assert judged(starts_a_child).verdict == verdict


def test_other_expected_values_on_the_base_mean_other_inputs():
    def own_generator(process):
        return replace(measurement(0.9 if process.on_base else 1.2), scale=3 + process.on_base)

    assert judged(own_generator).verdict == "inconclusive"


def test_an_added_draw_is_the_changes_only_where_the_test_is_seeded():
    def seeded(process):
        process.seed(1)
        return noisy(process) if process.forced_seed is not None else 0.9 if process.on_base else 1.05

    assert ruling(judged(seeded)) == ("seed-sensitive", True, True)
    assert ruling(judged(noisy, recorded=True)) == ("seed-sensitive", True, False)


@pytest.mark.parametrize("shown_by", ["seeds", "expected values"])
@pytest.mark.parametrize(
    ("source", "has_history", "introduced"),
    [("path", True, None), ("code", True, True), ("code", False, None)],
)
def test_another_seed_accuses_the_change_only_if_it_moves_with_it(source, has_history, introduced, shown_by):
    def seeded(process):
        seed = process.on_base + (2 * process.is_variant if source == "path" else 0)
        process.seed(seed if shown_by == "seeds" else 0)
        if process.forced_seed is not None:
            return random.Random(process.forced_seed).gauss(0.84, 0.1)
        return replace(
            measurement([1.05, 0.9, 1.02, 0.8][seed]), scale=None if shown_by == "seeds" else 3 + seed
        )

    history = SimulatedHistory([["f.py"]]) if has_history else None
    assert judged(seeded, history=history).introduced is introduced


@pytest.mark.parametrize("has_other_seeds", [False, True])
def test_the_first_round_does_not_settle_a_near_miss_under_other_seeds(has_other_seeds):
    def seeded(process):
        process.seed(has_other_seeds and process.on_base)
        return process.draw().gauss(0.5 if process.on_base else 1.5, 0.01)

    suite = Suite({TEST: seeded})
    assert suite.triage()[TEST].verdict == "regression"
    assert any(trial.repeats > 1 for trial in suite.trials) is has_other_seeds


@pytest.mark.parametrize(("base_rate", "introduced"), [(0.4, False), (0.02, True)])
def test_a_race_is_compared_by_its_rate(base_rate, introduced):
    def race(process):
        return math.nan if process.chance.random() < (base_rate if process.on_base else 0.4) else 0.1

    assert judged(race).introduced is introduced


def test_a_second_assertion_that_the_change_breaks_is_not_hidden_by_the_first():
    def second_assertion(process):
        ratio = noisy(process)
        if ratio < 0.75 and not process.on_base and not process.in_ci:
            return Failure("numeric", "backward", "ValueError", measurement=measurement(2))
        return (
            Failure("numeric", "forward", "AssertionError", measurement=measurement(ratio))
            if ratio > 1
            else ratio
        )

    assert not judged(second_assertion).flaky


def runs(ratios, bound=1.0):
    attempts = (
        Attempt(
            TEST,
            "failed" if ratio > 1 else "passed",
            Failure("numeric") if ratio > 1 else None,
            under(bound, ratio * bound),
        )
        for ratio in ratios
    )
    return Sample(Trial((TEST,)), Outcome(()), tuple(attempts))


def normal(mean, seed):
    generator = random.Random(seed)
    return [generator.gauss(mean, 0.05) for _ in range(100)]


@pytest.mark.parametrize(
    ("change", "is_no_worse"),
    [
        (runs(normal(0.5, 1)), True),
        (runs(normal(0.5, 1)[:40]), False),
        (runs([*normal(0.5, 1)[1:], 0.95]), False),
        (runs([min(ratio, 0.62) for ratio in normal(0.56, 1)]), False),
        (runs(normal(0.5, 1), bound=2), False),
    ],
    ids=["alike", "few runs", "beyond the tail", "higher mean", "loosened bound"],
)
def test_what_clears_a_spread(change, is_no_worse):
    assert comparison.is_no_worse(change, runs(normal(0.5, 0))) is is_no_worse


def test_printed_maxima_are_matched_by_the_error_since_their_ratio_is_only_a_limit():
    sample = runs(normal(0.5, 0))
    assert reaches(sample, Measurement(max_abs=0.7, ratio=400))
    assert not reaches(sample, Measurement(max_abs=2, ratio=400))


def test_the_rate_and_the_ranks_each_show_a_worse_change():
    base = runs(normal(0.5, 0))
    assert comparison.is_worse(runs(normal(0.55, 1)), base)
    assert comparison.is_worse(runs([*normal(0.45, 1)[:85], *[1.1] * 15]), base)
    assert not comparison.is_worse(runs(normal(0.5, 1)), base)


@pytest.mark.parametrize(
    ("report", "failing_gates"),
    [
        (Report(), []),
        (Report(findings=(flake(),)), ["any"]),
        (Report(findings=(bug(verdict="reproducible", introduced=False),)), ["real", "any"]),
        (Report(findings=(bug(verdict="reproducible", introduced=None),)), ["introduced", "real", "any"]),
        (from_json(to_json(Report(findings=(bug(introduced=False),)))), ["introduced", "real", "any"]),
        (Report(findings=(flake(introduced=True),)), ["introduced", "real", "any"]),
        (Report(unread=("results.xml",)), ["introduced", "real", "any"]),
    ],
)
def test_the_gates(report, failing_gates):
    assert [name for name in gate.FAIL_ON if gate.fails(report, name)] == failing_gates


def test_only_numeric_flakes_earn_the_label():
    findings = (flake(), flake(kind="other"), bug())
    assert list(map(gate.earns_label, findings)) == [True, False, False]
