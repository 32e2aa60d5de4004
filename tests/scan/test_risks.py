"""Tests what a scan of a whole simulated suite finds, and what it leaves alone."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.scan import selection
from support.simulation import ATOL, Skip, Suite, bystanders, measurement, passes, sets

TEST = "test_a.py::test_it"


def noisy(mean, deviation=0.1):
    return lambda process: process.draw().lognormvariate(math.log(mean), deviation)


def failing_on(share):
    """Noise whose tail reaches past the bound on that share of the seeds."""
    return noisy({0.01: 0.705, 0.1: 0.825}[share], 0.15)


def steady(count, module="test_steady.py"):
    return {f"{module}::test_{number}": noisy(0.05) for number in range(count)}


def seeded(behaviour, own):
    """With its own seed, its error is `own`."""

    def run(process):
        process.seed(0)
        other = behaviour(process)
        return own if process.forced_seed is None else other

    return run


def at(ratio, scale):
    """`scale` is the size of the values that are given as expected."""
    return replace(measurement(ratio), scale=scale)


def given_first(process):
    """The copied number is given as the actual value, so the scale is that of the result."""
    ratio = process.draw().uniform(0, 10)
    return at(ratio, 0.9767 + ratio * ATOL)


def seeds_given(suite, test):
    return {seed for trial in suite.trials if test in trial.victims for seed in trial.seeds}


def test_a_rare_flake_gets_the_usual_diagnosis_with_a_rate_and_a_command():
    suite = Suite({TEST: failing_on(0.01), **steady(50)})
    (risk,) = suite.scan().risks
    assert (risk.test, risk.verdict, risk.flaky, risk.is_risk) == (TEST, "seed-sensitive", True, True)
    assert risk.spread.failed and risk.spread.rate_low < 0.01 < risk.spread.rate_high
    assert risk.seeds and risk.repro and risk.suggestion


@pytest.mark.parametrize("turn", range(3))
def test_ten_rare_flakes_among_a_thousand_take_a_tenth_of_the_runs_of_repetition(turn):
    flakes = {f"test_a.py::test_{number}": failing_on(0.01) for number in range(10)}
    report = Suite(flakes | steady(990), seconds=0.001).scan(turn=turn)
    found = {risk.test for risk in report.risks}
    # Repetition needs 193 rounds, on average, until nine of the ten have failed.
    assert found <= flakes.keys() and len(found) >= 9 and report.cost.tests_executed < 19_300


def test_seeds_go_to_thin_and_to_widely_spread_margins_and_not_to_a_test_that_draws_nothing():
    tests = {"test_a.py::thin": noisy(0.7, 0.05), "test_a.py::wide": noisy(0.003, 1.5), TEST: lambda _: 0.9}
    suite = Suite(tests | steady(2_000), seconds=0.001)
    suite.scan()
    thin, wide, fixed, roomy = (len(seeds_given(suite, test)) for test in (*tests, "test_steady.py::test_0"))
    assert min(thin, wide) >= 16 and (fixed, roomy) == (1, 4)


def test_a_failure_that_no_margin_announces_is_found_and_is_not_called_flaky():
    (risk,) = Suite({TEST: lambda process: 1e4 if process.draw().random() < 0.05 else 0.01}).scan().risks
    assert (risk.verdict, risk.flaky, risk.suggestion) == ("intermittent-bug", False, None)


def test_a_result_that_wavers_on_the_same_inputs_is_a_risk():
    (risk,) = Suite({TEST: lambda process: process.chance.gauss(0.75, 0.15)}).scan().risks
    assert risk.verdict == "nondeterministic"


@pytest.mark.parametrize(
    "other_seeds",
    [noisy(1.05), lambda p: at(noisy(1.05)(p), 1.0), lambda p: at(noisy(1.05)(p), p.draw().random())],
    ids=["under a threshold", "against an identity", "against a reference"],
)
def test_a_lucky_seed_is_a_risk_and_says_that_it_is_one(other_seeds):
    def behaviour(process):
        other = other_seeds(process)
        is_own = process.forced_seed is None
        return other if not is_own else 0.9 if isinstance(other, float) else at(0.9, other.scale)

    (risk,) = Suite({TEST: lambda process: process.seed(0) or behaviour(process)}).scan().risks
    assert risk.has_lucky_seed
    assert risk.verdict == "seed-sensitive" and any("Its own seed passes" in note for note in risk.notes)


def test_only_a_few_lucky_seeds_are_reported_and_the_others_are_named():
    report = Suite({f"test_a.py::test_{n}": seeded(noisy(0.95), own=0.9) for n in range(9)}).scan()
    assert (len(report.risks), len(report.scans[0].unconfirmed)) == (5, 4)


def test_a_seed_that_hides_a_frequent_gross_miss_is_a_risk():
    def broken(process):
        return at(1e4 if process.draw().random() < 0.7 else 0.01, process.draw().random())

    (risk,) = Suite({TEST: seeded(broken, own=at(0.01, 0.5))}).scan().risks
    assert risk.verdict == "intermittent-bug"


def unmeasured(process):
    return Failure("other", "assert 2 == 3", "AssertionError") if process.draw().random() < 0.3 else None


def test_a_test_that_seeds_only_some_of_its_inputs_is_a_risk():
    def behaviour(process):
        process.own_seeds = (0,)
        return unmeasured(process) if process.forced_seed is not None else process.draw() and None

    assert len(Suite({TEST: behaviour}).scan().risks) == 1


def test_a_seed_that_is_set_on_import_is_the_tests_own_too():
    def behaviour(process):
        return unmeasured(process) if process.forced_seed is not None else process.draw() and None

    report = Suite({"test_a.py": lambda process: process.seed(3), TEST: behaviour}).scan()
    assert not report.risks and report.scans[0].tied_to_seed == (TEST,)


def test_inputs_that_no_seed_reaches_get_no_bound_on_their_rate():
    def drawn_by_a_conftest(process):
        return process.choices.setdefault("inputs", process.chance.uniform(0.1, 0.9))

    (coverage,) = Suite({TEST: drawn_by_a_conftest}).scan().scans
    assert (coverage.swept, coverage.rate_high, coverage.out_of_reach) == (0, None, (TEST,))


def test_a_hang_on_some_seed_is_named_and_not_diagnosed():
    report = Suite({TEST: lambda p: Failure("timeout") if p.draw().random() < 0.1 else 0.5}).scan()
    assert not report.risks and report.scans[0].unconfirmed == (TEST,)


@pytest.mark.parametrize(
    ("other_seeds", "own"),
    [
        (lambda process: at(noisy(1e6)(process), 1.764), at(0.01, 1.764)),
        (given_first, at(0.01, 0.9767)),
        (lambda process: at(noisy(0.8, 0.5)(process), 0.9312), at(0.01, 0.9312)),
        (lambda process: at(noisy(2, 0.7)(process), 0.98), at(0.65, 0.98)),
        (noisy(4, 0.7), 0.65),
        (unmeasured, None),
    ],
    ids=["copied", "given first", "under a loose bound", "rounded", "under a threshold", "unmeasured"],
)
def test_expected_values_of_one_seed_are_no_risk(other_seeds, own):
    report = Suite({TEST: seeded(other_seeds, own)}).scan()
    assert not report.risks and (report.scans[0].tied_to_seed, report.scans[0].unconfirmed) == ((TEST,), ())


def test_a_test_that_only_fails_when_it_has_run_before_is_no_risk():
    def spoils_itself(process):
        process.draw()
        has_run = "ran" in process.hidden
        process.hidden.add("ran")
        return 5.0 if has_run else 0.5

    report = Suite({TEST: spoils_itself}).scan()
    assert not report.risks and report.scans[0].unconfirmed == (TEST,)


def test_a_red_test_is_no_risk_and_a_skipped_one_is_not_swept():
    def skips(process):
        raise Skip

    report = Suite({TEST: noisy(5), "test_a.py::test_skips": skips}).scan()
    assert not report.risks and (report.scans[0].failing, report.scans[0].swept) == ((TEST,), 0)
    assert (report.scans[0].ran, report.scans[0].skipped) == (1, 1)


def test_a_crash_does_not_keep_the_tests_after_it_from_being_scanned():
    tests = {"test_0.py::test_crash": lambda _: Failure("crash", "Segmentation fault"), TEST: failing_on(0.1)}
    assert [risk.test for risk in Suite(tests).scan().risks] == [TEST]


def victim(process):
    return 3.0 if process.settings.get("torch.default_dtype") else 0.1


@pytest.mark.parametrize("turn", range(3))
def test_a_leak_is_forced_on_the_tests_before_it_wherever_the_scan_begins(turn):
    leaker = {"test_z.py::test_half": sets("torch.default_dtype", "float16")}
    report = Suite({TEST: victim, "test_a.py::test_too": victim, **bystanders(3), **leaker}).scan(turn=turn)
    assert {(risk.test, risk.verdict, risk.predecessors) for risk in report.risks} == {
        (test, "leaked-state", tuple(leaker)) for test in (TEST, "test_a.py::test_too")
    }
    assert report.scans[0].forced == ("torch.default_dtype",)


def test_a_setting_that_is_not_left_when_its_test_runs_alone_is_not_forced():
    def under_a_modules_fixture(process):
        if "first" in process.hidden:
            process.settings["torch.default_dtype"] = "float16"

    tests = {
        TEST: victim,
        "test_b.py::test_b": lambda p: p.hidden.add("first"),
        "test_z.py::z": under_a_modules_fixture,
    }
    report = Suite(tests).scan()
    assert not report.risks and not report.scans[0].forced


def test_no_sentence_about_a_risk_speaks_of_ci():
    def fails_in_two_ways(process):
        share = process.draw().random()
        return Failure("other", "CI is `down`", "KeyError") if share < 0.3 else 5.0 if share < 0.6 else 0.5

    (risk,) = Suite({TEST: fails_in_two_ways}).scan().risks
    ours = [
        part
        for text in (*risk.notes, *(trial.note for trial in risk.trials))
        for part in text.split("`")[::2]
    ]
    assert ours and not any("CI" in part for part in ours)


def test_the_coverage_gives_the_bound_on_the_rate_of_the_least_swept_test():
    (coverage,) = Suite(steady(200) | {TEST: passes}, seconds=0.001).scan().scans
    assert (coverage.tests, coverage.ran, coverage.swept, coverage.fewest_seeds) == (201, 201, 200, 32)
    assert coverage.is_complete and coverage.rate_high == pytest.approx(1 - 0.05 ** (1 / 32), abs=1e-3)


def test_the_thinnest_margin_comes_first():
    report = Suite({"test_a.py::a": noisy(0.1), TEST: noisy(0.4), "test_a.py::b": lambda _: 0.3}).scan()
    assert [margin.test for margin in report.margins] == [TEST, "test_a.py::b", "test_a.py::a"]


def test_successive_scans_of_a_suite_that_does_not_fit_cover_it_and_keep_to_their_budget():
    tests, reached = {test: body for n in range(40) for test, body in steady(10, f"test_{n}.py").items()}, []
    for turn in range(8):
        suite = Suite(tests, seconds=1, start_seconds=2, budget=1_000)
        (coverage,) = suite.scan(turn=turn).scans
        reached.append({test for trial in suite.trials if trial.seeds for test in trial.victims})
        assert not coverage.is_complete and len(reached[-1]) == coverage.ran < 200
        assert 0.8 * suite.budget < suite.elapsed <= suite.budget
    assert set().union(*reached) == set(tests) and not reached[0] & reached[1]


def test_successive_scans_use_other_seeds():
    first, second = Suite(steady(1)), Suite(steady(1))
    first.scan(turn=1), second.scan(turn=2)
    assert seeds_given(first, "test_steady.py::test_0").isdisjoint(
        seeds_given(second, "test_steady.py::test_0")
    )


def test_shards_divide_the_suite_whatever_its_order():
    tests = list(steady(100))
    shards = [selection.in_shard(tests[:: (-1) ** number], number, 3) for number in (1, 2, 3)]
    assert sorted(test for shard in shards for test in shard) == sorted(tests) and min(map(len, shards)) > 20


def test_several_devices_find_what_one_does():
    assert [risk.test for risk in Suite({TEST: failing_on(0.1), **steady(9)}).scan(devices=3).risks] == [TEST]


def test_a_larger_miss_at_another_line_is_not_taken_for_a_test_that_spoils_itself():
    def miss(line, ratio):
        return Failure("numeric", frames=(Location("test_a.py", line),), measurement=measurement(ratio))

    def behaviour(process):
        process.draw()
        return {2: miss(5, 1.2), 50: miss(4, 9.0)}.get(process.forced_seed, 0.5)

    (risk,) = Suite({TEST: behaviour}).scan().risks
    assert risk.mechanism == "random-inputs" and any("it fails 2 of 100" in note for note in risk.notes)


def test_an_exception_on_some_other_seeds_is_not_put_down_to_copied_values():
    def off_by_one(process):
        return (
            Failure("other", "index 8 is out of bounds", "IndexError")
            if process.draw().random() < 0.1
            else None
        )

    (risk,) = Suite({TEST: seeded(off_by_one, own=None)}).scan().risks
    assert not risk.flaky
