"""Tests uninitialised memory, what a process decides once, and who wrote a leaked setting."""

import itertools
import math
from dataclasses import replace

import pytest

from flaky_numeric.config import Arm
from flaky_numeric.model.report import Origin
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Failure
from flaky_numeric.model.trials import Abilities, Revision
from flaky_numeric.probe.protocol.records import Conditions
from flaky_numeric.report.text import advice, headlines
from support.simulation import Skip, Suite, leaves, measurement, sets

DTYPE = "torch.default_dtype"
EARLIER, TEST = "test_a.py::test_earlier", "test_b.py::test_gemm"
RAISED = Failure("other", "cannot compile", "RuntimeError")


def judged(behaviour, recorded=False, **fields):
    return Suite({TEST: behaviour}, **fields).triage(recorded)[TEST]


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def reads_garbage(process):
    process.empty(line=3)
    return 0.1 + process.empty(line=7)


def misses_a_nan(process):
    return max(0.1, process.empty(line=7))


@pytest.mark.parametrize("kernel", [reads_garbage, misses_a_nan])
def test_uninitialised_memory_is_a_bug_with_a_line_and_no_predecessor(kernel):
    finding = Suite({EARLIER: leaves("garbage"), TEST: kernel}).triage()[TEST]
    assert (finding.verdict, finding.mechanism) == ("intermittent-bug", "uninitialised-memory")
    assert (finding.origin, finding.predecessors, finding.introduced) == (Origin("kernel.py", 7), (), False)


def test_garbage_that_trips_an_earlier_assertion_in_every_rerun_is_still_found():
    def reads_garbage_twice(process):
        return 2 if process.in_ci else 0.1 if process.fill == "zeros" else RAISED

    assert judged(reads_garbage_twice).mechanism == "uninitialised-memory"


def test_a_read_that_does_not_explain_ci_is_not_named_and_still_counts():
    def also_hurt_by_dtype(process):
        return (2 if process.settings else 0.1) + process.empty(line=7)

    finding = Suite({EARLIER: sets(DTYPE, "float16"), TEST: also_hurt_by_dtype}).triage()[TEST]
    assert (finding.verdict, finding.mechanism, finding.flaky) == ("leaked-state", "setting", False)


def test_a_race_is_not_taken_for_uninitialised_memory():
    def race(process):
        process.empty(line=7)
        return math.nan if process.chance.random() < 0.5 else 0.1

    assert {judged(race, seed=seed).mechanism for seed in range(40)} == {"nondeterminism"}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("is_seeded", [True, False])
def test_a_hash_seed_that_decides_a_gross_miss_is_a_bug(seed, is_seeded):
    def swaps_parameters(process):
        return (0.1 if is_seeded else noisy(process, 0.3)) + 500 * ((process.hash_seed + seed) % 3 == 0)

    finding = judged(swaps_parameters, seed=seed)
    assert (finding.verdict, finding.mechanism, finding.introduced) == (
        "intermittent-bug",
        "hash-seed",
        False,
    )
    assert "PYTHONHASHSEED=" in " ".join(finding.notes) and not finding.predecessors


@pytest.mark.parametrize("is_seeded", [True, False])
@pytest.mark.parametrize("gap", [0.05, 0.4])
def test_an_autotuners_choice_is_no_regression(is_seeded, gap):
    def tuned(process):
        return (0.98 if is_seeded else noisy(process)) + gap * process.tuned()

    findings = [judged(tuned, seed=seed) for seed in range(25)]
    assert not any(finding.verdict == "regression" or finding.introduced for finding in findings)


def test_a_regression_shows_through_an_autotuners_choice():
    def tuned(process):
        return noisy(process, 0.6 if process.on_base else 1) + 0.3 * process.tuned()

    assert {judged(tuned, seed=seed).verdict for seed in range(8)} == {"regression"}


def test_a_setting_that_the_library_leaves_behind_is_the_librarys_bug():
    tests = {EARLIER: sets(DTYPE, "float16"), TEST: lambda process: 2 if process.settings else 0.1}
    finding = Suite(tests, library_leaks=(EARLIER,)).triage()[TEST]
    assert (finding.verdict, finding.flaky, finding.origin) == ("leaked-state", False, Origin("test_a.py", 1))
    assert "library" in advice.fix(finding) and "test_earlier" not in advice.fix(finding)


def test_resetting_a_harmless_setting_leaves_the_gross_miss_excused():
    def sets_both(process):
        process.settings.update({DTYPE: "float16", "torch.num_threads": "1", "torch.grad_enabled": "False"})

    def needs_two(process):
        return 500 if {DTYPE, "torch.num_threads"} <= process.settings.keys() else 0.1

    finding = Suite({EARLIER: sets_both, TEST: needs_two}).triage()[TEST]
    assert finding.flaky and {setting.name for setting in finding.leaked} == {DTYPE, "torch.num_threads"}


def test_a_rerun_that_fails_far_worse_than_ci_shows_a_bug():
    def worse_in_reruns(process):
        return 1.5 if process.in_ci else math.nan if process.hidden else 0.1

    assert Suite({EARLIER: leaves("a"), TEST: worse_in_reruns}).triage()[TEST].verdict == "intermittent-bug"


def test_a_rare_miss_far_above_all_passes_is_not_noise():
    finding = judged(
        lambda process: 6 if process.chance.random() < 0.1 else process.chance.uniform(0.01, 0.02)
    )
    assert (finding.verdict, finding.flaky) == ("nondeterministic", False)


@pytest.mark.parametrize("figures", [{"scale": 1}, {"scale": 100, "off_grid": True}])
def test_one_wrecked_element_is_no_rounding_tie(figures):
    def wrecks_one(process):
        generator = process.draw()
        is_wrong = generator.random() < 0.2
        return replace(measurement(9_000, mismatched=1), **figures) if is_wrong else generator.random() / 9

    assert judged(wrecks_one).verdict == "intermittent-bug"


def test_a_test_that_fails_on_nearly_all_seeds_of_both_sides_is_not_flaky():
    finding = judged(lambda process: noisy(process, 1.17))
    assert (finding.flaky, finding.introduced) == (False, False)


def test_an_error_with_few_values_is_cleared():
    def float16_sum(process):
        return abs(round(process.chance.gauss(0, 1.6))) / 2

    assert all(judged(float16_sum, seed=seed).flaky for seed in range(20))


def test_a_test_that_cannot_run_twice_in_a_process_is_swept_in_separate_ones():
    def registers_an_operator(process):
        is_again = bool(process.hidden)
        process.hidden.add("registered")
        return RAISED if is_again else noisy(process)

    assert judged(registers_an_operator).flaky


@pytest.mark.parametrize("garbage", [900, math.nan, Failure("numeric", "assert False")])
def test_noise_does_not_excuse_garbage_from_a_second_call(garbage):
    def keeps_a_buffer(process):
        is_again = bool(process.hidden)
        process.hidden.add("buffer")
        return garbage if is_again else noisy(process)

    finding = judged(keeps_a_buffer)
    assert not finding.flaky and "from one call to the next" in " ".join(finding.notes)


@pytest.mark.parametrize("seed", range(6))
def test_state_from_calls_on_other_inputs_is_not_taken_for_an_autotuner(seed):
    def keeps_a_scale(process):
        ratio = noisy(process)
        return ratio + 0.3 * (process.choices.setdefault("first inputs", ratio) != ratio)

    finding = judged(keeps_a_scale, recorded=True, seed=seed)
    assert (finding.verdict, finding.flaky) == ("inconclusive", False)


@pytest.mark.parametrize("seed", range(6))
def test_a_cache_shows_where_each_run_needs_a_process_of_its_own(seed):
    def runs_only_once(process):
        is_again = "registered" in process.hidden
        process.hidden.add("registered")
        return RAISED if is_again else noisy(process) + 0.05 * ("cache" in process.hidden)

    assert not Suite({EARLIER: leaves("cache"), TEST: runs_only_once}, seed=seed).triage()[TEST].flaky


def test_a_miss_that_only_cis_order_gives_is_not_called_unreproduced():
    def rarely_hurt(process):
        process.choices["runs"] = process.choices.get("runs", 0) + 1
        is_hurt = process.hidden and (process.in_ci or process.choices["runs"] == 7)
        return 1.01 if is_hurt else process.chance.gauss(0.65, 0.1)

    finding = Suite({EARLIER: leaves("cache"), TEST: rarely_hurt}).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("inconclusive", False)


@pytest.mark.parametrize("seed", range(6))
def test_an_autotuner_does_not_hide_a_cache_that_makes_it_worse(seed):
    def tuned(process):
        return 0.75 + 0.15 * process.tuned() + process.draw().gauss(0, 0.05) + 0.2 * bool(process.hidden)

    assert not Suite({EARLIER: leaves("cache"), TEST: tuned}, seed=seed).triage()[TEST].flaky


def test_hard_coded_values_under_a_moved_stream_are_flaky():
    def golden(process):
        is_own_stream = process.stream == "0 None"
        return replace(measurement(0.1 if is_own_stream else process.draw().uniform(900, 999)), scale=0.731)

    def draws_too(process):
        measured = golden(process)
        process.draw()
        return measured

    tests = {"test_b.py": lambda process: process.seed(0), "test_b.py::test_a": lambda p: p.draw() and None}
    finding = Suite({**tests, TEST: draws_too}).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("rng-order", True)


IN_CI = Conditions(".venv", {"OMP_NUM_THREADS": "1"}, frozenset(("PATH", "BACKEND", "GITHUB_ACTION")))


@pytest.mark.parametrize(
    ("rerun", "said"),
    [
        ({"rerun_conditions": replace(IN_CI, variable_names=frozenset(["PATH"]))}, "CI had: `BACKEND`."),
        ({"rerun_conditions": replace(IN_CI, interpreter="/usr")}, "`interpreter` was `.venv` in CI"),
        ({"rerun_conditions": replace(IN_CI, variables={})}, "`OMP_NUM_THREADS` was `1` in CI"),
        ({"rerun_conditions": IN_CI, "gpus": 2}, "`gpu_count` was `2` in CI"),
    ],
)
def test_other_conditions_than_cis_clear_nothing_unless_cis_own_error_came_again(rerun, said):
    finding = judged(lambda process: process.chance.gauss(0.9, 0.1), recorded=True, conditions=IN_CI, **rerun)
    assert (finding.flaky, finding.introduced) == (False, None) and said in " ".join(finding.notes)
    assert judged(noisy, recorded=True, conditions=IN_CI, **rerun).flaky


@pytest.mark.parametrize("recorded", [False, True])
def test_an_unreproduced_miss_beyond_the_tail_of_the_reruns_is_not_flaky(recorded):
    def seldom_lower(process):
        return 0.5 if next(turns) % 50 == 5 else 0.9 - process.chance.uniform(0, 0.02)

    turns = itertools.count()
    finding = judged(lambda process: 1.28 if process.in_ci else seldom_lower(process), recorded)
    assert (finding.verdict, finding.flaky) == ("not-reproduced", False)


def test_an_unreproduced_miss_in_the_tail_of_the_sweep_is_flaky():
    finding = judged(lambda process: 1.01 if process.in_ci else noisy(process, 0.65))
    assert (finding.verdict, finding.flaky) == ("not-reproduced", True)
    assert "None of 100 seeds failed" in " ".join(headlines.remarks(headlines.Cause((finding,))))


@pytest.mark.parametrize("recorded", [False, True])
def test_a_test_that_fails_only_on_two_gpus_is_given_both(recorded):
    abilities = Abilities(order=True, state=True, seeds=True, hides_gpus=True)
    finding = judged(lambda process: process.gpus - 0.5, recorded, abilities=abilities, gpus=2, rerun_gpus=2)
    assert finding.verdict == "reproducible"


def test_a_test_that_fails_on_one_gpu_is_not_given_more():
    suite = Suite({TEST: lambda _: 50}, rerun_gpus=2, abilities=Abilities(True, True, True, hides_gpus=True))
    assert suite.triage()[TEST].verdict == "reproducible"
    assert not any(trial.all_gpus for trial in suite.trials)


def test_a_runner_that_cannot_set_state_is_asked_for_no_hash_seed():
    suite = Suite({TEST: lambda _: 50}, abilities=Abilities(order=True))
    assert suite.triage()[TEST].verdict == "reproducible"
    assert {trial.hash_seed for trial in suite.trials} == {None}


def test_a_change_that_only_moves_which_hash_seeds_fail_is_no_regression():
    def set_order(process):
        return 1.1 if (process.hash_seed + process.on_base) % 2 else 0.8

    suite = Suite({TEST: set_order})
    finding = suite.triage()[TEST]
    assert (finding.verdict, finding.mechanism) == ("nondeterministic", "hash-seed")
    assert len({trial.hash_seed for trial in suite.trials if trial.revision is Revision.BASE}) >= 25


def test_a_rerun_stands_in_for_the_failure_that_a_retry_hid():
    def retried(process):
        ratio = noisy(process)
        return HIDDEN_ATTEMPT if process.in_ci else ratio

    finding = judged(retried)
    assert finding.kind == "numeric"
    assert finding.message.startswith("off by")


def test_a_rerun_that_is_skipped_in_a_fresh_process_does_not_count_towards_not_reproduced():
    fresh_runs = itertools.count()

    def skips_later(process):
        if process.is_fresh and next(fresh_runs):
            raise Skip
        return 1.5 if process.in_ci else 0.1

    finding = judged(skips_later)
    assert finding.verdict == "inconclusive"
    assert "a skip is not a pass" in finding.notes[0]


def test_chance_is_found_by_a_runner_that_cannot_repeat_a_test_in_one_process():
    suite = Suite({TEST: lambda process: process.chance.gauss(0.95, 0.1)}, abilities=Abilities(order=True))
    assert suite.triage(base=False)[TEST].verdict == "nondeterministic"
    assert {trial.repeats for trial in suite.trials} == {1}


def test_a_crash_in_every_second_call_is_not_excused_as_the_tests_own_pollution():
    def crashes_when_repeated(process):
        is_repeat = "called" in process.hidden
        process.hidden.add("called")
        return Failure("crash", "Segmentation fault") if is_repeat else noisy(process)

    finding = judged(crashes_when_repeated)
    assert (finding.verdict, finding.flaky) == ("intermittent-bug", False)


def test_no_arm_runs_where_the_trial_beside_it_gives_no_result():
    def skips_at_the_end(process):
        if any(suite.traces) and not process.trace:
            raise Skip
        return 50

    suite = Suite({EARLIER: leaves("anything"), TEST: skips_at_the_end})
    assert suite.triage(arms={"sync": Arm(env={"SYNC": "1"})})[TEST].verdict == "reproducible"
    assert not any(trial.environment for trial in suite.trials)
