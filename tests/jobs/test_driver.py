"""Tests what the driver does around a job, and how several jobs share one report."""

import contextlib
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from flaky_numeric.cli.invocation import Invocation, Part
from flaky_numeric.cli.options import Options
from flaky_numeric.config import Config
from flaky_numeric.jobs.driver import Driver
from flaky_numeric.jobs.fix import Fix
from flaky_numeric.jobs.interruption import Interruption
from flaky_numeric.jobs.scan import Scan
from flaky_numeric.jobs.triage import Triage
from flaky_numeric.model.report import Cost, Report, ToleranceChange
from flaky_numeric.model.results import Results, Run
from flaky_numeric.model.trials import Attempt
from flaky_numeric.report.merge import from_files
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.results.load import cases_of
from flaky_numeric.runners.project import Project
from support.patching import PatchableSuite
from support.simulation import ATOL, Suite, measurement

TEST, OTHER = "test_a.py::test_sum", "test_b.py::test_old"
LOOSENED = ToleranceChange("test_a.py", 2, "atol", ATOL / 10, ATOL, scope="test_sum")


def results_of(suite):
    run = suite.run_in_ci()
    return Results((run,), cases_of([run]))


def triage_of(suite, **fields):
    return Triage(results_of(suite), suite.runners(), suite, has_base=True, **fields)


def regressed(process):
    return 0.1 if process.on_base else 50


def noise_around(mean, deviation=0.1):
    def behaviour(process):
        atol = float(re.search(r"atol=([^,]+)", process.code)[1])
        error = 1.01 if process.in_ci else process.draw().gauss(mean, deviation)
        return replace(measurement(error), atol=atol, ratio=error * ATOL / atol)

    return behaviour


def test_the_cost_counts_the_trial_that_measures_loosened_bounds():
    suite, bounds = Suite({TEST: lambda _: 0.5}), (LOOSENED, replace(LOOSENED, line=3))
    driver = Driver(Report(tolerance_changes=bounds, cost=Cost(processes=10, tests_executed=20)))
    driver.run(triage_of(suite, loosened_bounds=bounds), 900)
    assert [bound.needed for bound in driver.report.tolerance_changes] == [pytest.approx(ATOL / 2)] * 2
    assert (driver.report.cost.processes, driver.report.cost.tests_executed) == (11, 21)


@pytest.mark.parametrize(
    "unfinished", [{"status": "broken"}, {"status": "missing"}, {"status": "failed", "has_died": True}]
)
def test_no_need_is_stated_if_a_test_did_not_finish(unfinished):
    class TimingOut(Suite):
        def run(self, trial, target, timeout):
            outcome = super().run(trial, target, timeout)
            return replace(outcome, attempts=(*outcome.attempts, Attempt(f"{TEST}[large]", **unfinished)))

    driver = Driver(Report(tolerance_changes=(LOOSENED,)))
    driver.run(triage_of(TimingOut({TEST: lambda _: 0.5}), loosened_bounds=[LOOSENED]), 900)
    assert driver.report.tolerance_changes == (LOOSENED,)


def test_progress_counts_no_failures_where_only_bounds_are_measured():
    standings = []
    driver = Driver(show_progress=lambda trial, outcome, standing, seconds: standings.append(standing))
    driver.run(triage_of(Suite({TEST: lambda _: 0.5}), loosened_bounds=[LOOSENED]), 900)
    assert standings == ["measuring bounds"]


def test_no_bound_is_measured_after_an_interruption():
    suite, driver = Suite({TEST: lambda _: 0.5}), Driver(Report(tolerance_changes=(LOOSENED,)))
    driver.stop.set()
    driver.run(triage_of(suite, loosened_bounds=[LOOSENED]), 900)
    assert suite.trials == []
    assert driver.report.tolerance_changes == (LOOSENED,)


def test_a_job_with_nothing_to_run_sets_up_no_runner():
    driver = Driver()
    driver.run(Scan(Run("scan"), open_runners=None, sources=None), 900)
    assert len(driver.report.scans) == 1


def test_the_end_of_one_budget_does_not_stop_the_next_job():
    suite, stops, driver = Suite({TEST: regressed}), [], Driver()

    def runners(stop):
        stops.append(stop)
        return contextlib.nullcontext([suite])

    driver.run(replace(triage_of(suite), open_runners=runners), 900)
    stops[0].set()
    driver.run(triage_of(suite), 900)
    assert driver.report.findings[0].verdict == "regression"


def test_setting_up_the_runners_counts_against_the_budget():
    suite = Suite({TEST: regressed})

    def runners(stop):
        time.sleep(0.2)
        return contextlib.nullcontext([suite])

    Driver().run(replace(triage_of(suite), open_runners=runners), 0.1)
    assert suite.trials == []


def test_a_trial_of_many_quick_tests_gets_time_for_each():
    def first_timeout(count):
        suite, timeouts = Suite({f"{TEST}[{number}]": regressed for number in range(count)}, seconds=0), []
        run = suite.run
        suite.run = lambda trial, target, timeout: timeouts.append(timeout) or run(trial, target, timeout)
        suite.triage(stop_after=1)
        return timeouts[0]

    assert first_timeout(110) - first_timeout(10) == pytest.approx(3)


def test_time_is_kept_for_writing_a_large_report():
    suite, driver = Suite({TEST: regressed}), Driver(write=lambda report: time.sleep(0.2) or report)
    driver.publish(Report())
    driver.run(triage_of(suite), 0.3)
    assert suite.trials == []


def test_a_job_that_is_stopped_writes_only_its_last_report():
    written = []
    driver = Driver(write=lambda report: written.append(report) or report)
    driver.show_progress = lambda *_: driver.stop.set()
    driver.run(triage_of(Suite({TEST: regressed})), 900)
    assert len(written) == 1


def test_what_was_settled_is_written_and_kept_when_a_later_trial_raises():
    class Breaks(Suite):
        def run(self, trial, *arguments):
            if trial.victims == (OTHER,):
                raise OSError("the device is gone")
            return super().run(trial, *arguments)

    written = []
    driver = Driver(write=lambda report: written.append(report) or report)
    with pytest.raises(OSError, match="the device is gone"):
        driver.run(triage_of(Breaks({TEST: regressed, OTHER: lambda _: 50})), 900)
    assert [finding.verdict for finding in written[-1].findings] == ["regression", "inconclusive"]
    assert driver.report == written[-1]


def test_a_patch_goes_to_its_risk_and_leaves_the_earlier_findings_alone():
    suite, driver = PatchableSuite({TEST: noise_around(0.85)}), Driver()
    driver.run(triage_of(Suite({OTHER: regressed})), 900)
    earlier = driver.report.findings
    risks = driver.run(Scan(Run("scan", "pytest", {TEST: 0.0}), suite.runners(), suite), 900)
    driver.run(Fix(risks, suite.runners(), suite), 900)
    assert driver.report.findings == earlier
    assert [bool(risk.patch) for risk in driver.report.risks] == [True], driver.report.risks[0].patch_note


def test_patches_for_different_conditions_are_offered_only_if_they_can_be_applied_together(
    monkeypatch, tmp_path
):
    suites = [PatchableSuite({TEST: noise_around(0.8, deviation)}) for deviation in (0.13, 0.2)]
    parts = [
        Part(Project(Path(), python=str(index)), results_of(suite)) for index, suite in enumerate(suites)
    ]

    def simulated_triage(factory, results, arms, first_finding, bounds):
        suite = suites[int(factory.project.python)]
        return Triage(results, suite.runners(), suite, has_base=True, first_finding=first_finding)

    def simulated_fix(factory, diagnosed):
        suite = suites[int(factory.project.python)]
        return Fix(diagnosed, suite.runners(), suite)

    monkeypatch.setattr(Triage, "in_project", simulated_triage)
    monkeypatch.setattr(Fix, "in_project", simulated_fix)
    unset = dict.fromkeys(("base", "base_setup", "base_python", "trial_timeout", "python", "job", "markdown"))
    options = Options(
        **unset, budget=900, pytest_args="", launcher="", devices=1, fix=True, json=tmp_path / "r.json"
    )
    invocation = Invocation(options, Secrets([]), Interruption())
    invocation.driver.report = from_files(Results((), parts[0].results.cases + parts[1].results.cases))
    invocation.triage(parts, Config())

    first, second = invocation.driver.report.findings
    assert first.suggestion.bound != second.suggestion.bound
    assert first.patch
    assert second.patch is None
    assert "does not go together with the patch for `test_sum`" in second.patch_note


def test_a_scan_allows_each_trial_the_time_that_its_tests_were_seen_to_take():
    timeouts = []

    class Timed(Suite):
        def run(self, trial, target, timeout):
            timeouts.append(timeout)
            return super().run(trial, target, timeout)

    Timed({TEST: lambda process: process.draw().random() / 2}, seconds=100, budget=4_000).scan()
    assert timeouts[1] > 4 * 100, "the second trial has four seeds"
