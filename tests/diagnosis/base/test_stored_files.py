"""Checks that files which an earlier process left, such as tunings, neither blame nor excuse a change."""

import pytest

from flaky_numeric.model.report import Origin
from flaky_numeric.model.results import Failure
from support.history import SimulatedHistory
from support.simulation import Skip, Suite, passes

FIRST, TEST = "test_a.py::test_first", "test_b.py::test_gemm"
NO_SUCH_FILE = Failure("other", "No such file", "FileNotFoundError")


def ruling(behaviour, recorded=False, **fields):
    finding = Suite({TEST: behaviour}, **fields).triage(recorded)[TEST]
    return finding.verdict, finding.flaky, finding.introduced


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def atomics(process, mean=0.84):
    return process.chance.gauss(mean, 0.1)


def with_data(behaviour):
    def reads_data(process):
        return (
            behaviour(process) if "data" in process.store and process.cached("data", None) else NO_SUCH_FILE
        )

    return reads_data


@pytest.mark.parametrize("behaviour", [noisy, lambda _: 50, lambda process: 0.1 if process.on_base else 50])
def test_nothing_runs_cold_where_no_file_was_read(behaviour):
    suite = Suite({TEST: behaviour}, history=SimulatedHistory([["f.py"]]))
    assert suite.triage() and not any(trial.cold for trial in suite.trials)


def tuned_for_each_side(process):
    return process.cached(f"tuning {process.on_base}", lambda: 50 if process.in_ci else 0.5)


@pytest.mark.parametrize("unhideable", [(), ("tuning False",)])
def test_a_tuning_that_each_side_has_stored_blames_no_change(unhideable):
    assert ruling(tuned_for_each_side, unhideable=unhideable) == ("reproducible", False, None)


@pytest.mark.parametrize("is_shared", [True, False], ids=["one table", "one for each side"])
@pytest.mark.parametrize("noise", [lambda process, mean: mean, noisy], ids=["constant", "noise"])
def test_a_regression_shows_through_a_cached_table(is_shared, noise):
    def reads_table(process):
        name = "table" if is_shared else f"table {sorted(process.edits)}"
        return noise(process, process.cached(name, lambda: 1.1 if "b.py" in process.edits else 0.5))

    finding = Suite({TEST: reads_table}, history=SimulatedHistory([["a.py", "b.py"]])).triage()[TEST]
    assert (finding.verdict, finding.origin) == ("regression", Origin("b.py", 7))


def test_a_tuning_that_one_tree_has_stored_blames_no_hunk():
    def kernel(process):
        return (
            process.cached(f"tuning {sorted(process.edits)}", lambda: 0.1)
            if process.edits == {"a.py"}
            else (50 if "b.py" in process.edits else 0.1)
        )

    suite = Suite(
        {TEST: kernel}, history=SimulatedHistory([["a.py", "b.py"]]), stored={"tuning ['a.py']": 50}
    )
    assert suite.triage()[TEST].origin == Origin("b.py", 7)


@pytest.mark.parametrize("unhideable", [(), ("tuning",)])
@pytest.mark.parametrize("path", ["kernel.cu", "generate.py"])
def test_a_file_that_only_one_control_reads_names_no_lone_hunk(unhideable, path):
    def kernel(process):
        is_built_and_bad = not (process.on_base or process.is_variant)
        return (
            process.cached("tuning", lambda: 0.1)
            if process.is_variant and process.edits
            else 0.1 + 50 * is_built_and_bad
        )

    history = SimulatedHistory([[path]])
    finding = Suite({TEST: kernel}, history=history, stored={"tuning": 50}, unhideable=unhideable).triage()[
        TEST
    ]
    assert (finding.verdict, finding.origin) == ("regression", None)


def test_the_same_data_on_both_sides_takes_no_cold_trial_to_accuse():
    suite = Suite({TEST: with_data(lambda process: 0.1 if process.on_base else 50)}, stored={"data": 1})
    assert suite.triage()[TEST].verdict == "regression" and not any(trial.cold for trial in suite.trials)


@pytest.mark.parametrize(
    ("made", "noise", "expected"),
    [
        (2, lambda _, mean: mean, ("reproducible", False, False)),
        (0.84, noisy, ("seed-sensitive", True, False)),
        (0.84, atomics, ("nondeterministic", True, False)),
    ],
)
def test_a_table_that_both_sides_make_alike_clears_the_change(made, noise, expected):
    assert ruling(lambda process: noise(process, process.cached("table", lambda: made))) == expected


@pytest.mark.parametrize("noise", [lambda _, mean: 2 * mean, noisy], ids=["constant", "noise"])
def test_a_failure_that_goes_with_the_file_does_not_clear_the_change(noise):
    def reads_table(process):
        return noise(process, process.cached("table", lambda: 0.1))

    assert ruling(reads_table, stored={"table": 0.84})[1:] == (False, None)


@pytest.mark.parametrize("unhideable", [(), ("data",)], ids=["needed", "not hidden"])
@pytest.mark.parametrize(("test_data", "flaky"), [(("data",), True), ((), False)])
def test_data_that_cannot_be_made_again_clears_only_if_it_is_not_the_changes(test_data, flaky, unhideable):
    found = ruling(with_data(noisy), stored={"data": 1}, test_data=test_data, unhideable=unhideable)
    assert found[1:] == (flaky, False if flaky else None)


@pytest.mark.parametrize("unhideable", [(), ("data",)], ids=["needed", "not hidden"])
@pytest.mark.parametrize(("test_data", "flaky"), [(("data",), True), ((), False)])
def test_only_the_tests_own_data_needs_no_cold_control(test_data, flaky, unhideable):
    suite = Suite({TEST: with_data(noisy)}, stored={"data": 1}, test_data=test_data, unhideable=unhideable)
    assert suite.triage(base=False)[TEST].flaky is flaky


def test_data_that_only_some_seeds_need_is_no_cold_comparison():
    def sometimes_reads(process):
        return with_data(noisy)(process) if process.forced_seed == 3 else noisy(process)

    assert ruling(sometimes_reads, stored={"data": 1})[1:] == (False, None)


def wrong_on_a_miss(noise, on_base_too=False):
    def kernel(process):
        if process.on_base and not on_base_too:
            return noise(process, 0.86)
        is_miss = "table" not in process.store
        process.cached("table", lambda: 1)
        return noise(process, 1.3 if is_miss else 0.86)

    return kernel


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("noise", [noisy, atomics])
def test_a_bug_that_shows_only_on_a_cold_cache_is_not_flaky(noise, recorded):
    assert ruling(wrong_on_a_miss(noise), recorded) == ("regression", False, True)
    assert not Suite({TEST: wrong_on_a_miss(noise)}).triage(recorded, base=False)[TEST].flaky


@pytest.mark.parametrize(("when_cold", "is_broken"), [(0.01, False), (0.9, True), (50, True)])
def test_a_flake_hides_no_later_check_that_does_worse_on_a_cold_cache(when_cold, is_broken):
    def forward_then_backward(process):
        forward, is_miss = noisy(process), "table" not in process.store
        process.cached("table", lambda: 1)
        return forward if forward > 1 else [forward, when_cold if is_miss and not process.in_ci else 0.01]

    suite = Suite({TEST: forward_then_backward}, have_later_checks=(TEST,))
    assert suite.triage(recorded=True, base=False)[TEST].flaky is not is_broken


def test_an_old_bug_on_a_cold_cache_is_not_the_changes():
    assert ruling(wrong_on_a_miss(noisy, on_base_too=True))[1:] == (False, False)


@pytest.mark.parametrize(("made_on_base", "introduced"), [(0.1, True), (50, None)])
def test_a_base_that_passes_in_cis_order_must_do_so_cold(made_on_base, introduced):
    def kernel(process):
        if process.on_base and "ready" in process.hidden:
            return process.cached("tuning", lambda: made_on_base)
        return 50

    tests = {FIRST: lambda process: process.hidden.add("ready"), "test_a.py::test_idle": passes, TEST: kernel}
    finding = Suite(tests, stored={"tuning": 0.1}).triage()[TEST]
    assert (finding.introduced is True) is (introduced is True)


def test_a_base_that_passes_cold_only_at_first_does_not_accuse_the_change():
    lucky = iter([0.86])

    def kernel(process):
        if not process.on_base or process.forced_seed is not None:
            return wrong_on_a_miss(noisy, on_base_too=True)(process)
        return noisy(process, 0.86 if "table" in process.store else next(lucky, 1.3))

    assert ruling(kernel) == ("seed-sensitive", False, None)


def test_a_test_with_its_own_generator_gets_the_same_inputs_cold_and_warm():
    def own_noise(process, mean):
        return process.own_generator().gauss(mean, 0.1)

    suite = Suite({TEST: wrong_on_a_miss(own_noise)})
    assert not suite.triage(base=False)[TEST].flaky
    assert {trial.seeds for trial in suite.trials if trial.cold} == {(0,)}


@pytest.mark.parametrize("is_cold", [False, True], ids=["warm runs", "later cold runs"])
def test_a_cold_control_whose_other_runs_are_skipped_has_not_passed(is_cold):
    def kernel(process):
        if any(trial.cold for trial in suite.trials[:-1]) and suite.trials[-1].cold is is_cold:
            raise Skip
        return noisy(process, 0.86 if "table" in process.store else 0.87) + process.cached("table", int)

    suite = Suite({TEST: kernel})
    finding = suite.triage(base=False)[TEST]
    assert not finding.flaky
    assert "not known whether it does worse without the files" in " ".join(finding.notes)


def test_a_crash_on_a_cold_cache_is_evidence():
    def kernel(process):
        if "table" not in process.store:
            return Failure("crash", "Segmentation fault")
        return noisy(process, process.cached("table", None))

    suite = Suite({TEST: kernel}, stored={"table": 0.84}, test_data=("table",))
    finding = suite.triage(base=False)[TEST]
    assert (finding.verdict, finding.flaky) == ("intermittent-bug", False)


def test_a_cold_run_that_differs_is_not_excused_for_want_of_time():
    def kernel(process):
        if any(trial.cold for trial in suite.trials[:-1]):
            suite.elapsed = suite.budget - 13
        return noisy(process, 0.86 if "table" in process.store else 0.87) + process.cached("table", int)

    suite = Suite({TEST: kernel}, seconds=1)
    finding = suite.triage(base=False)[TEST]
    assert not finding.flaky
    assert "without the files that earlier runs have left. That takes longer" in " ".join(finding.notes)
