"""Tests which flakes get a patch, and what keeps one from being offered."""

import re
from dataclasses import replace

import pytest

from flaky_numeric.fix.remedies import DiagnosedFinding, remedy_for
from flaky_numeric.fix.result import Remedy, Why
from flaky_numeric.jobs.driver import Driver
from flaky_numeric.jobs.fix import Fix
from flaky_numeric.model.report import Precision, Report, Spread, Suggestion
from support.patching import PatchableSuite
from support.samples import flake, victim
from support.simulation import ATOL, Skip, measurement

DTYPE, THREADS, SETS = "torch.default_dtype", "torch.num_threads", "torch.set_default_dtype(torch.float16)"
RARELY, OFTEN, BOUND = (
    Spread("seeds", 100, 20, 0, 1),
    Spread("seeds", 100, 21, 0, 1),
    Suggestion("< 1", 2, 100, 0),
)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, Remedy.WIDEN),
        ({"flaky": False}, Why.NOT_FLAKY),
        ({"suggestion": None}, Why.NO_BOUND),
        ({"mechanism": "hash-seed"}, Why.NO_KNOWN_PATCH),
        ({"verdict": "rng-order"}, Remedy.SEED),
        ({"verdict": "rng-order", "spread": OFTEN}, Remedy.WIDEN),
        ({"verdict": "rng-order", "spread": OFTEN, "suggestion": None}, Why.SEED_WOULD_HIDE),
        (
            {"verdict": "rng-order", "spread": Spread("seeds", 10, 0, 0, 1), "suggestion": None},
            Why.SEED_WOULD_HIDE,
        ),
        ({"verdict": "rng-order", "severity": "sparse"}, Why.SPARSE_MISS),
        ({"verdict": "rng-order", "precision": Precision("reference-imprecise")}, Why.IMPRECISE_SIDE),
    ],
)
def test_the_remedy_for_noise(fields, expected):
    remedy = remedy_for(
        flake(**{"mechanism": "random-inputs", "spread": RARELY, "suggestion": BOUND, **fields})
    )
    assert getattr(remedy, "why", remedy) is expected


def test_only_state_that_a_line_has_written_is_restored():
    assert remedy_for(victim(mechanism="setting")) is Remedy.RESTORE
    assert remedy_for(victim(mechanism="compiler-cache")).why is Why.NO_KNOWN_PATCH


def test_outside_a_checkout_there_is_no_patch():
    finding = victim(mechanism="setting")
    driver = Driver(Report(findings=(finding,)))
    driver.run(Fix({0: DiagnosedFinding(finding, None)}, open_runners=None, checkout=None), 900)
    (finding,) = driver.report.findings
    assert "this project has no git commit" in finding.patch_note


def polluter(process):
    if "previous_dtype" not in process.code:
        process.settings[DTYPE] = "float16"
    return 0.5


def reader(process):
    return 3.0 if DTYPE in process.settings else 0.1


def leak(victim=reader, before=(), after=(), **fields):
    tests = {"test_a.py::test_half": polluter, **dict(before), "test_b.py::test_mean": victim, **dict(after)}
    bodies = {test: SETS for test, behaviour in tests.items() if behaviour is polluter}
    return PatchableSuite(tests, bodies=bodies, **fields)


def skipped(_):
    raise Skip


def if_patched(then, otherwise):
    return lambda process: (then if process.is_patched else otherwise)(process)


def test_all_writers_are_mended_in_one_patch_for_all_victims():
    findings = leak(before={"test_a.py::test_again": polluter}, after={"test_b.py::test_sum": reader}).fix()
    assert findings["test_mean"].patch == findings["test_sum"].patch
    assert findings["test_mean"].patch.count("+    request.addfinalizer") == 2
    assert [(trial.failed, trial.runs) for trial in findings["test_mean"].patch_trials] == [
        (2, 2),
        (0, 2),
        (0, 4),
        (0, 2),
    ]


@pytest.mark.parametrize(
    ("suite", "reason"),
    [
        (leak(lambda process: 0.1 if process.is_copy else reader(process)), "did not fail in a copy"),
        (leak(if_patched(lambda _: 3.0, reader)), "`test_mean` did not pass"),
        (leak(if_patched(skipped, reader)), "`test_mean` did not pass"),
        (leak(if_patched(lambda _: None, reader)), "`test_mean` no longer made the same comparisons"),
        (
            leak(before={"test_a.py::test_b": if_patched(lambda _: None, lambda _: 0.1)}),
            "`test_b` no longer made",
        ),
        (leak(before={"test_a.py::test_b": if_patched(skipped, lambda _: 0.1)}), "`test_b` did not pass"),
        (leak(before={"test_a.py::test_b": lambda _: 50.0}), "while `test_b`, in the file"),
        (leak(after={"test_c.py::test_c": lambda process: 3.1 - reader(process)}), "`test_c` did not pass"),
        (
            leak(
                after={"test_a.py::test_b": lambda process: 3.1 - reader(process)},
                left_out=("test_a.py::test_b",),
            ),
            "`test_b` did not pass",
        ),
    ],
    ids=[
        *("no control", "still fails", "skipped", "does not compare", "neighbour does not compare"),
        *(
            "neighbour skipped",
            "neighbour is red",
            "another file needs the leak",
            "a test that CI left out needs it",
        ),
    ],
)
def test_a_patch_that_fails_a_check_is_not_offered(suite, reason):
    finding = suite.fix()["test_mean"]
    assert finding.flaky and finding.patch is None and reason in finding.patch_note


@pytest.mark.parametrize("without_leak", [skipped, lambda _: None], ids=["skipped", "does not compare"])
def test_a_test_of_another_file_must_go_on_testing(without_leak):
    suite = leak(
        after={
            "test_c.py::test_c": lambda process: 0.1 if DTYPE in process.settings else without_leak(process)
        }
    )
    assert "`test_c`" in suite.fix()["test_mean"].patch_note


def test_an_error_in_an_edit_costs_only_its_patch():
    suite = leak()
    suite.variant_with = lambda _: 1 / 0
    assert "ZeroDivisionError" in suite.fix()["test_mean"].patch_note


def test_a_neighbour_may_stay_skipped_and_one_that_ci_leaves_out_may_stay_red():
    others = {"test_a.py::test_gpus": skipped, "test_a.py::test_slow": lambda _: 50.0}
    finding = leak(before=others, left_out=("test_a.py::test_slow",)).fix()["test_mean"]
    assert finding.patch and finding.patch_note == "These fail without the patch too: `test_slow`."


def test_a_long_run_is_not_repeated_whole():
    finding = leak(after={"test_c.py::test_c": lambda _: 0.1}, seconds_for_patching=0.1).fix()["test_mean"]
    assert "the files that have a part" in finding.patch_trials[2].label and finding.patch_trials[2].runs == 2


@pytest.mark.parametrize(("error", "is_offered"), [(2e-9, True), (0.1, False)])
def test_a_setting_leaves_the_import_only_if_the_module_computes_the_same(error, is_offered):
    tests = {"test_a.py": polluter, "test_a.py::test_own": if_patched(lambda _: error, lambda _: 1e-9)}
    finding = PatchableSuite({**tests, "test_b.py::test_mean": reader}, bodies={"test_a.py": SETS}).fix()[
        "test_mean"
    ]
    assert "autouse=True" in finding.patch if is_offered else "computed less accurately" in finding.patch_note


@pytest.mark.parametrize("trials", range(1, 6))
def test_a_patch_is_not_offered_before_its_last_check(trials):
    finding = leak().fix(stop_after=trials)["test_mean"]
    assert finding.patch is None and "before one was verified" in finding.patch_note


def noisy(process):
    atol = float(re.search(r"atol=([^,]+)", process.code)[1])
    error = process.draw().gauss(0.85, 0.1)
    return replace(measurement(error), atol=atol, ratio=error * ATOL / atol)


def test_a_wider_bound_holds_on_seeds_that_did_not_choose_it():
    suite = PatchableSuite({"test_a.py::test_sum": noisy})
    finding = suite.fix()["test_sum"]
    assert (
        f"atol={finding.suggestion.factor:.0f}"[:5] in finding.patch and finding.patch_trials[2].runs == 100
    )
    *earlier, last = (trial.seeds for trial in suite.trials if trial.seeds)
    assert len(set(last)) == 100 and not any(set(last) & set(seeds) for seeds in earlier)


@pytest.mark.parametrize(
    ("on_new_seeds", "reason"),
    [
        (lambda process: 1.1 if process.forced_seed == 170 else noisy(process), "on 100 new seeds"),
        (
            lambda process: skipped(process) if process.forced_seed == 170 else noisy(process),
            "on 100 new seeds",
        ),
        (lambda _: None, "no longer made"),
        (lambda _: 0.01, "no longer made"),
    ],
    ids=["one miss", "one skip", "no comparison", "far wider than meant"],
)
def test_a_wider_bound_that_does_not_hold_is_not_offered(on_new_seeds, reason):
    def behaviour(process):
        return (on_new_seeds if process.is_patched and (process.forced_seed or 0) > 99 else noisy)(process)

    finding = PatchableSuite({"test_a.py::test_sum": behaviour}).fix()["test_sum"]
    assert finding.patch is None and reason in finding.patch_note


def test_an_edit_that_changes_the_errors_is_no_wider_bound():
    def behaviour(process):
        measured = noisy(process)
        return replace(measured, max_abs=measured.max_abs / 2) if process.is_patched else measured

    assert "no longer made" in PatchableSuite({"test_a.py::test_sum": behaviour}).fix()["test_sum"].patch_note


def test_another_flake_of_the_file_does_not_keep_a_patch_from_being_offered():
    def other(process):
        return 1.05 if process.is_patched and "flaky-numeric" not in process.code else noisy(process)

    for seed in range(999):
        suite = PatchableSuite({"test_a.py::test_sum": noisy, "test_a.py::test_other": other}, seed=seed)
        if len(next(run for run in iter(replace(suite).run_in_ci, None) if run.failures).failures) == 2:
            break
    finding = suite.fix()["test_sum"]
    assert finding.patch and "`test_other`" in finding.patch_note


@pytest.mark.parametrize("get_on", [True, False])
def test_two_patches_of_one_file_are_also_run_together(get_on):
    def neighbour(process):
        return 50.0 if process.patches == 2 and not get_on else 0.1

    def rarely(process):
        return 1.01 if process.in_ci else noisy(process)

    tests = {"test_a.py::test_one": rarely, "test_a.py::test_mean": neighbour, "test_a.py::test_two": rarely}
    findings = PatchableSuite(tests).fix()
    assert findings["test_one"].patch and bool(findings["test_two"].patch) == get_on
    assert get_on or "does not go together with the patch for `test_one`" in findings["test_two"].patch_note


def test_the_victims_of_one_test_share_a_patch_whatever_state_they_read():
    def two_writes(process):
        process.settings |= {
            name: "on" for name in (DTYPE, THREADS) if name.rpartition("_")[2] + " =" not in process.code
        }

    tests = {
        "test_b.py::test_mean": reader,
        "test_b.py::test_sum": lambda process: 3.0 if THREADS in process.settings else 0.1,
    }
    findings = PatchableSuite(
        {"test_a.py::test_sets": two_writes, **tests}, bodies={"test_a.py::test_sets": "go()"}
    ).fix()
    assert (
        findings["test_mean"].patch == findings["test_sum"].patch and "threads" in findings["test_mean"].patch
    )


def moved_stream(is_seeded_in_time):
    def draws(process):
        process.draw()

    def norm(process):
        if "manual_seed" in process.code and is_seeded_in_time:
            process.seed(0)
        ratio = process.draw().gauss(0.85, 0.1)
        return min(ratio, 0.99) if process.is_patched else ratio

    def suite_with(seed, **fields):
        tests = {"test_a.py::test_draws": draws, "test_a.py::test_norm": norm}
        return PatchableSuite({"test_a.py": lambda process: process.seed(seed), **tests}, **fields)

    def fails_only_after_the_draw(seed):
        alone = suite_with(seed, left_out=("test_a.py::test_draws",))
        return suite_with(seed).run_in_ci().failures and not alone.run_in_ci().failures

    return suite_with(next(filter(fails_only_after_the_draw, range(999)))).fix(recorded=True)["test_norm"]


def test_a_seed_is_offered_only_if_it_frees_the_inputs_from_earlier_tests():
    assert "+    torch.manual_seed(0)" in moved_stream(is_seeded_in_time=True).patch
    assert "still depended on earlier tests" in moved_stream(is_seeded_in_time=False).patch_note
