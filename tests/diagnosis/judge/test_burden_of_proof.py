"""Plants real bugs that look flaky. Each test fails without one of the judge's guards."""

import math
import random
from dataclasses import replace

import pytest

from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Case, FailedTest, Failure, Run
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report import gate
from flaky_numeric.report.causes import causes_of
from flaky_numeric.report.findings import not_rerun
from flaky_numeric.report.text import advice, headlines
from support.simulation import Suite, bystanders, leaves, measurement, sets

DTYPE = "torch.default_dtype"
POLLUTER, TEST, PEER = "test_a.py::test_half", "test_b.py::test_gemm", "test_c.py::test_peer"
CRASH, RAISED = Failure("crash", "Segmentation fault"), Failure("other", "IndexError", "IndexError")


def judged(behaviour, recorded=False, base=True, **fields):
    return Suite({TEST: behaviour}, **fields).triage(recorded, base)[TEST]


def after_a_leak(behaviour, **fields):
    return Suite({POLLUTER: sets(DTYPE, "float16"), TEST: behaviour}, **fields).triage()[TEST]


def hurt(process, result=2.0):
    return result if process.settings else 0.1


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def seeded_on_import(behaviour):
    """Return a suite whose test passes alone, and fails after an earlier test has moved the stream."""

    def suite(seed, **earlier):
        return Suite({"test_b.py": lambda process: process.seed(seed), **earlier, TEST: behaviour})

    earlier = {"test_b.py::test_a": lambda process: process.draw() and None}
    passing_alone = (seed for seed in range(5_000) if not suite(seed).run_in_ci().failures)
    return next(moved for seed in passing_alone if (moved := suite(seed, **earlier)).run_in_ci().failures)


@pytest.mark.parametrize("base", [{"base_contamination": "It ran the change's binary."}, {"new": (TEST,)}])
def test_a_leak_does_not_pass_the_gate_where_the_base_shows_nothing(base):
    finding = after_a_leak(hurt, **base)
    assert finding.verdict == "leaked-state" and gate.is_real(finding)


def test_a_leak_that_the_change_makes_worse_is_the_changes():
    finding = after_a_leak(lambda process: hurt(process, 1.5 if process.on_base else math.nan))
    assert (finding.flaky, finding.introduced) == (False, True)


def test_a_crash_after_a_polluter_is_a_bug():
    finding = after_a_leak(lambda process: hurt(process, CRASH))
    assert (finding.verdict, finding.flaky) == ("leaked-state", False)


def test_a_leak_that_nobody_named_is_not_flaky():
    suite = Suite({POLLUTER: leaves("cache"), TEST: lambda process: 2 if process.hidden else 0.1})
    finding = suite.triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("leaked-state", False)


def test_a_leak_that_only_forks_show_blames_nobody():
    finding = after_a_leak(lambda process: 0.1 if process.is_fresh else hurt(process))
    assert not finding.flaky and not finding.predecessors


def test_a_race_beside_a_proven_leak_is_not_taken_for_its_victim():
    def race(process):
        return math.nan if process.chance.random() < 0.5 else 0.1

    tests = {POLLUTER: sets(DTYPE, "float16"), **bystanders(3), TEST: hurt, PEER: race}
    findings = [Suite(tests, seed=seed).triage(base=False).get(PEER) for seed in range(150)]
    assert any(findings) and not any(finding.flaky or finding.predecessors for finding in findings if finding)


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        (hurt, (True, False)),
        (lambda process: hurt(process, CRASH), (False, False)),
        (lambda process: 0.1 if process.on_base else hurt(process), (False, True)),
    ],
    ids=["alike", "crashes", "only on the change"],
)
def test_each_victim_of_one_leak_is_judged_on_its_own_evidence(peer, expected):
    findings = Suite({POLLUTER: sets(DTYPE, "float16"), TEST: hurt, PEER: peer}).triage()
    assert findings[TEST].flaky and (findings[PEER].flaky, findings[PEER].introduced) == expected


def test_a_worse_kernel_that_ci_alone_caught_is_a_regression():
    def eight_times_worse(process):
        ratio = process.draw().gauss(0.1, 0.007) * (1 if process.on_base else 8)
        return 1.01 if process.in_ci else ratio

    finding = judged(eight_times_worse)
    assert (finding.verdict, finding.flaky) == ("regression", False)


@pytest.mark.parametrize("in_ci", [CRASH, Failure("numeric"), measurement(900, mismatched=1), 6.0])
def test_a_failure_that_no_rerun_comes_near_is_not_flaky(in_ci):
    finding = judged(lambda process: in_ci if process.in_ci else 0.1, device=None, rerun_device="CPU")
    assert (finding.verdict, finding.flaky) == ("not-reproduced", False)


def test_a_failure_in_fresh_processes_only_is_not_called_unreproduced():
    def fails_in_later_fresh_processes(process):
        fresh.append(process.is_fresh)
        return 1.5 if process.in_ci or (process.is_fresh and sum(fresh) > 1) else 0.1

    fresh = []
    finding = judged(fails_in_later_fresh_processes)
    assert finding.verdict != "not-reproduced" and not finding.flaky


def test_one_failure_in_cis_order_is_not_called_unreproduced():
    def fails_once_more(process):
        return 1.5 if process.settings and next(failures, False) else 0.1

    failures = iter([True, True])
    finding = after_a_leak(fails_once_more)
    assert (finding.verdict, finding.flaky, finding.predecessors) == ("inconclusive", False, ())


def test_small_misses_on_other_seeds_do_not_explain_a_large_one():
    finding = judged(lambda process: 8 if process.in_ci else noisy(process))
    assert not finding.flaky and not finding.suggestion and finding.introduced is None


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "noise", [noisy, lambda process: process.chance.gauss(0.84, 0.1)], ids=["seeds", "atomics"]
)
def test_noise_does_not_hide_a_cache_that_makes_it_worse(noise, seed):
    tests = {POLLUTER: leaves("cache"), TEST: lambda process: noise(process) + 0.25 * bool(process.hidden)}
    assert not Suite(tests, seed=seed).triage()[TEST].flaky


@pytest.mark.parametrize(
    ("seconds", "flaky"), [(0.02, True), (5, False)], ids=["replayed", "too long to replay"]
)
def test_a_miss_that_ci_did_not_measure_needs_a_replay_of_cis_order(seconds, flaky):
    def bare_allclose(process):
        ratio = noisy(process, 0.97)
        return Failure("numeric", "assert False") if process.in_ci and ratio > 1 else ratio

    assert Suite({**bystanders(200), TEST: bare_allclose}, seconds=seconds).triage()[TEST].flaky is flaky


@pytest.mark.parametrize("base", [True, False])
def test_a_kernel_that_is_right_at_one_seed_is_not_flaky(base):
    def nearly_always_wrong(process):
        generator = process.draw()
        return replace(measurement(0.1 if generator.random() < 0.02 else 1_000), scale=generator.random())

    finding = seeded_on_import(nearly_always_wrong).triage(base=base)[TEST]
    assert not finding.flaky and "Seed inside" not in advice.fix(finding)


def test_a_nan_in_a_side_experiment_counts():
    def nan_under_deterministic_algorithms(process):
        return math.nan if process.settings else process.chance.gauss(0.9, 0.1)

    finding = judged(nan_under_deterministic_algorithms)
    assert (finding.flaky, finding.severity, finding.suggestion) == (False, "gross", None)


@pytest.mark.parametrize("failure", [CRASH, RAISED], ids=["crash", "exception"])
@pytest.mark.parametrize("mean", [0.84, 0.6], ids=["reproduced", "not reproduced"])
def test_seeds_that_fail_in_another_way_count(failure, mean):
    def sometimes_dies(process):
        if process.forced_seed is not None and random.Random(process.forced_seed).random() < 0.3:
            return failure
        return 1.02 if process.in_ci else noisy(process, mean)

    assert not judged(sometimes_dies).flaky


def test_a_failure_at_another_line_is_no_reproduction():
    def fails_at(line):
        return Failure("other", "assert False", "AssertionError", (Location("test_b.py", line),))

    assert judged(lambda process: fails_at(5 if process.in_ci else 9)).verdict == "inconclusive"


def test_a_change_that_breaks_only_cis_inputs_is_a_regression():
    def breaks_one_seed(process):
        process.seed(7)
        ratio = noisy(process, 0.5)
        return 1.5 if process.forced_seed is None and not process.on_base else ratio

    assert judged(breaks_one_seed).verdict == "regression"


def test_a_failure_that_the_change_makes_worse_is_introduced():
    finding = judged(lambda process: noisy(process, 3 if process.on_base else 6))
    assert (finding.verdict, finding.introduced) == ("regression", True)


@pytest.mark.parametrize("has_base", [False, True])
def test_a_pass_on_a_retry_proves_nothing(has_base):
    failed = FailedTest(TEST, TEST, Failure("numeric", measurement=measurement(1.2)), passed_on_retry=True)
    assert not not_rerun(Case(failed, Run("results.xml")), has_base).flaky


def test_a_flake_that_the_change_brings_is_real_in_the_tally_and_the_colours_too():
    finding = after_a_leak(hurt, new=(POLLUTER,))
    report = Report(findings=(finding,))
    assert finding.flaky and gate.conclusion_of(report) == "real"
    assert headlines.tally(report).startswith("1 real failure") and causes_of([finding])[0].standing == "real"


@pytest.mark.parametrize("in_ci", [True, False])
def test_a_near_miss_does_not_hide_an_exception_in_another_subtest(in_ci):
    def overflows_too(process):
        ratio = noisy(process)
        return [ratio, RAISED if ratio > 1 and process.in_ci is in_ci and not process.on_base else None]

    finding = judged(overflows_too)
    assert not finding.flaky and (in_ci or finding.introduced is None)


def test_near_misses_in_two_subtests_are_still_noise():
    assert judged(lambda process: [noisy(process)] * 2).flaky


@pytest.mark.parametrize("usual", [0.6, 0.97], ids=["passes alone", "fails alone"])
def test_a_bug_on_rare_inputs_of_an_unseeded_generator_is_replayed_from_the_record(usual):
    def behaviour(process):
        generator = process.own_generator()
        if process.in_ci:
            rare.add(process.entropy)
        return 1.2 if process.entropy in rare and not process.on_base else generator.gauss(usual, 0.12)

    rare = set()
    finding = judged(behaviour, recorded=True)
    assert not finding.flaky and finding.introduced is not False


def test_an_old_flake_on_an_unseeded_generator_is_cleared():
    finding = judged(lambda process: process.own_generator().gauss(0.84, 0.1), recorded=True)
    assert (finding.verdict, finding.flaky, finding.introduced) == ("seed-sensitive", True, False)


@pytest.mark.parametrize("is_all_recorded", [True, False])
def test_cis_entropy_must_fail_the_test_if_it_decides_the_result(is_all_recorded):
    class WithWiderFixture(Suite):
        def _perform(self, member, process):
            # What the fixture's generator adds is held only within a process.
            process.choices.setdefault("fixture", 0 if is_all_recorded else process.chance.random() / 1000)
            return super()._perform(member, process)

    def behaviour(process):
        error = process.own_generator().gauss(0.84, 0.1)
        if process.in_ci:
            return 1.02 if error < 0.8 else 0.5
        return error + (process.choices["fixture"] if process.forced_seed is None else 0)

    assert WithWiderFixture({TEST: behaviour}).triage(recorded=True)[TEST].flaky is not is_all_recorded


@pytest.mark.parametrize(("added", "introduced"), [(0, False), (3, None)])
def test_entropy_that_goes_to_another_generator_accuses_nobody_and_hides_no_bug(added, introduced):
    class TakesMore(Suite):
        def run(self, trial, target, timeout):
            if trial.revision is Revision.BASE and trial.random_states:
                trial = replace(trial, random_states={TEST: {"entropy": "another generator's"}})
            return super().run(trial, target, timeout)

    def behaviour(process):
        error = process.own_generator().gauss(0.84, 0.1)
        rare.update([process.entropy] if process.in_ci else [])
        return replace(measurement(error + added * (process.entropy in rare)), scale=100 * error)

    rare = set()
    assert TakesMore({TEST: behaviour}).triage(recorded=True)[TEST].introduced is introduced


def test_the_same_largest_error_in_a_run_that_passes_does_not_account_for_ci():
    def behaviour(process):
        error = noisy(process, 0.88)
        return replace(measurement(7 if process.in_ci else error), max_abs=1e-3)

    assert not judged(behaviour).flaky


@pytest.mark.parametrize("recorded", [False, True])
def test_a_nan_in_ci_is_not_like_the_near_misses_of_reruns(recorded):
    nan = Failure("numeric", "nan location mismatch", measurement=Measurement(ratio=math.nan))

    def behaviour(process):
        return nan if process.in_ci else process.chance.gauss(0.9, 0.1)

    finding = judged(behaviour, recorded)
    assert (finding.flaky, finding.introduced, finding.severity) == (False, None, "gross")
