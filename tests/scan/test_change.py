"""Tests what a scan with a base says of a change: risks in its own tests, and errors that it makes larger."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.model.report import Lines
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.scan import drift
from support.history import SimulatedHistory
from support.simulation import Suite, measurement, sets

TEST, OTHER = "test_a.py::test_it", "test_b.py::test_other"


def noise(process, deviation=0.1):
    return process.draw().lognormvariate(0, deviation)


def moving(before, after, is_random=True, scale=None):
    def run(process):
        ratio = (before if process.on_base else after) * (noise(process) if is_random else 1)
        return replace(measurement(ratio), scale=scale)

    return run


def drifted(behaviour, **suite):
    return [entry.test for entry in Suite({TEST: behaviour}, **suite).scan(base=True).drift]


def test_a_larger_error_is_listed_with_both_errors_and_the_edit():
    def kernel(process):
        return (0.3 if "b.py" in process.edits else 0.003) * noise(process)

    history = SimulatedHistory([["a.py"], ["b.py", "c.py"]])
    (entry,) = Suite({TEST: kernel, OTHER: moving(0.1, 0.1)}, history=history).scan(base=True).drift
    assert (entry.test, entry.edit.lines, entry.edit.commit) == (TEST, (Lines("b.py", 7, 7),), "commit2")
    assert (entry.ratio, entry.base_ratio) == pytest.approx((0.3, 0.003), rel=0.1)
    assert entry.error / entry.base_error == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(
    ("behaviour", "is_listed"),
    [
        (moving(1e-4, 1e-3), True),
        (moving(0.02, 0.05), True),
        (moving(0.3, 0.55), True),
        (moving(0.05, 0.08), False),
        (moving(1e-4, 3e-4), False),
        (moving(1e-9, 1e-7), False),
        (moving(0.3, 0.03), False),
        (moving(0, 0.03, scale=1), False),
        (moving(0, 0.03, scale=0.01), True),
        (moving(0, 0.3, scale=100), True),
        (moving(0.003, 0.03, is_random=False, scale=1), False),
        (moving(0.003, 0.3, is_random=False, scale=1), True),
    ],
)
def test_only_a_material_rise_is_listed(behaviour, is_listed):
    assert bool(drifted(behaviour)) == is_listed


def test_a_bound_that_the_library_tightens_is_no_larger_error():
    def run(process):
        measured = measurement(0.01 * noise(process, 0))
        return measured if process.on_base else replace(measured, ratio=0.5)

    assert not drifted(run)


def test_a_test_with_the_expected_values_of_one_seed_is_compared_on_that_seed():
    def run(process):
        process.seed(0)
        other = 1e6 * noise(process)
        return other if process.forced_seed is not None else 0.001 if process.on_base else 0.5

    assert drifted(run) == [TEST]


def test_an_edited_test_that_asks_for_more_is_no_drift():
    report = Suite({TEST: lambda p: (0.003 if p.has_old_tests else 0.3) * noise(p)}).scan(True, edited={TEST})
    assert not report.drift and report.scans[0].compared == 1


def with_inputs_that_the_change_moves(name):
    def run(process):
        process.stream += f"{name} {process.on_base}"
        return 1e-4 * noise(process, 1.5)

    return run


def tuned_by_each_process(name):
    def run(process):
        return (0.3 if process.choices.setdefault(name, process.chance.random() < 0.5) else 0.01) * noise(
            process
        )

    return run


@pytest.mark.parametrize("behaviour", [with_inputs_that_the_change_moves, tuned_by_each_process])
def test_chance_in_an_unchanged_suite_gives_no_entry(behaviour):
    suite = Suite({f"test_a.py::test_{n}": behaviour(n) for n in range(600)}, seconds=0.001)
    report = suite.scan(base=True)
    assert not report.drift and report.scans[0].compared == 600
    assert any(trial.hash_seed for trial in suite.trials), "the first look found no candidates"


@pytest.mark.parametrize("comparisons", [1, 50, 5_000])
def test_more_candidates_take_more_processes(comparisons):
    processes = drift.processes_for(comparisons, share_of_suite=1)
    assert comparisons / math.comb(2 * processes, processes) < 1 / 20


def test_a_base_that_does_not_run_is_said_not_to():
    report = Suite({TEST: moving(0.001, 0.3)}, base_is_broken=True).scan(base=True)
    assert not report.drift and report.scans[0].compared == 0 and "the build failed" in report.warnings[0]


def test_a_base_that_may_have_the_changes_code_can_show_drift_but_not_rule_it_out():
    report = Suite({TEST: moving(0.001, 0.3)}, base_contamination="It has the same build.").scan(base=True)
    assert len(report.drift) == 1 and "may have missed drift. It has the same build." in report.warnings[0]


@pytest.mark.parametrize(
    ("made", "unhideable", "is_listed"),
    [(0.001, (), False), (0.3, (), True), (0.3, ("tuning False",), False)],
)
def test_drift_must_hold_without_the_tuning_that_each_side_has_stored(made, unhideable, is_listed):
    def tuned(process):
        return process.cached(
            f"tuning {process.on_base}", lambda: 0.001 if process.on_base else made
        ) * noise(process)

    assert bool(drifted(tuned, stored={"tuning False": 0.3}, unhideable=unhideable)) is is_listed


def test_a_table_that_the_base_shares_may_hide_drift():
    report = Suite({TEST: lambda process: process.cached("table", lambda: 0.3)}).scan(base=True)
    assert "may have missed drift. The base read `table`" in report.warnings[0]


def test_a_plain_value_under_a_threshold_is_no_error():
    def dropout(process):
        value = 0.1 if process.on_base else 0.4
        return Measurement(value=value, bound=0.5, ratio=2 * value, rule="ceiling", exact=True)

    assert not drifted(dropout)


def test_risks_are_sought_in_the_changes_own_tests_only():
    flaky = moving(0.9, 0.9)
    report = Suite({OTHER: flaky, TEST: flaky}, new=(TEST,)).scan(base=True, edited={TEST})
    assert [(risk.test, risk.introduced) for risk in report.risks] == [(TEST, True)]


def test_a_parameter_that_the_base_lacks_makes_a_new_test():
    report = Suite({TEST: moving(0.9, 0.9)}, new=(TEST,)).scan(base=True)
    assert [risk.test for risk in report.risks] == [TEST] and report.scans[0].edited == 1


def test_an_error_that_has_grown_past_the_bound_on_some_seeds_is_a_risk_too():
    report = Suite({TEST: moving(0.1, 0.85)}).scan(base=True)
    assert [risk.verdict for risk in report.risks] == ["regression"] and len(report.drift) == 1


def test_an_old_flake_is_no_risk_of_a_change_that_only_moves_its_inputs():
    def run(process):
        process.stream += str(process.on_base)
        return 0.97 * noise(process)

    suites = [Suite({TEST: run}) for _ in range(4)]
    assert not any(suite.scan(base=True, turn=turn).risks for turn, suite in enumerate(suites))
    assert any(trial.fresh and trial.seeds for suite in suites for trial in suite.trials)


@pytest.mark.parametrize(("edited", "risks"), [({TEST}, [TEST]), ({OTHER}, [TEST]), ((), [])])
def test_a_leak_is_a_risk_if_the_change_has_the_leaker_or_the_victim(edited, risks):
    tests = {TEST: lambda p: 3.0 if p.settings else 0.1, OTHER: sets("torch.default_dtype", "float16")}
    assert [risk.test for risk in Suite(tests).scan(base=True, edited=edited).risks] == risks


def test_an_old_test_that_the_change_fails_often_is_found_whichever_runs_fail_first():
    def run(process):
        return 5.0 if process.draw().random() < 0.6 and not process.on_base else 0.1

    reports = [Suite({TEST: run}, seed=turn).scan(base=True, turn=turn) for turn in range(20)]
    assert sum(len(report.risks) for report in reports) >= 18


def test_one_input_is_not_compared_if_the_change_has_moved_it():
    def run(process):
        process.seed(0)
        process.stream += str(process.on_base)
        other = 5 * noise(process)
        return other if process.forced_seed is not None else 0.1 if process.on_base else 0.9

    assert not drifted(run)
