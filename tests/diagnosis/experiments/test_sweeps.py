"""Checks that a sweep reaches the test's inputs, wherever they are drawn, or else proves nothing."""

import random
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.experiments import unreproduced
from flaky_numeric.model.results import Failure
from support.simulation import Skip, Suite, leaves

EARLIER, TEST = "test_a.py::test_earlier", "test_b.py::test_gemm"
RAISED = Failure("other", "cannot compile", "RuntimeError")


def ruling(finding):
    return finding.verdict, finding.flaky


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


class DrawsOnImport(Suite):
    """Has a conftest that draws random numbers when it is imported."""

    def run(self, trial, *arguments):
        return replace(super().run(trial, *arguments), drew_on_import=frozenset(["torch"]))


def drawn_by_conftest(process, deviation=0.1):
    """Return a part of the error that stays the same within a process, unless a seed governs its imports."""
    unseeded = process.choices.setdefault("conftest", process.chance.random())
    return random.Random(process.forced_seed if process.seeds_imports else unseeded).gauss(0, deviation)


@pytest.mark.parametrize(
    "behaviour",
    [
        lambda process: 0.9 + drawn_by_conftest(process),
        lambda process: noisy(process, 0.86) + drawn_by_conftest(process),
    ],
    ids=["all inputs", "some inputs"],
)
def test_inputs_that_a_conftest_draws_are_swept_with_the_imports_seeded(behaviour):
    suite = DrawsOnImport({TEST: behaviour}, seed=2)
    assert ruling(suite.triage(base=False)[TEST]) == ("seed-sensitive", True)
    assert [trial.seed_imports for trial in suite.trials if trial.fresh and trial.seeds][-1]


def test_an_exact_result_does_not_make_a_conftests_draws_look_seeded():
    def rarely_inexact(process):
        return 1.2 if process.in_ci or (process.seeds_imports and process.forced_seed % 10 == 3) else 0.0

    assert DrawsOnImport({TEST: rarely_inexact}).triage(base=False)[TEST].verdict == "seed-sensitive"


def test_a_conftests_draws_do_not_explain_an_autotuners_choice():
    suite = DrawsOnImport({TEST: lambda process: noisy(process, 0.7) + 0.25 * process.tuned()})
    assert suite.triage(base=False)[TEST].verdict == "nondeterministic"
    assert any(trial.seed_imports for trial in suite.trials)


def test_a_conftests_draws_that_the_test_ignores_prove_nothing():
    finding = DrawsOnImport({TEST: lambda _: 1.2}).triage(base=False)[TEST]
    assert ruling(finding) == ("reproducible", False)
    assert "did not change what the test compares" in " ".join(finding.notes)


def test_cis_entropy_is_not_all_of_its_inputs_where_a_conftest_draws_too():
    def behaviour(process):
        return process.own_generator().gauss(0.88, 0.07) + drawn_by_conftest(process, 0.07)

    finding = DrawsOnImport({TEST: behaviour}).triage(recorded=True, base=False)[TEST]
    assert ruling(finding) == ("seed-sensitive", True)


def test_code_that_refuses_the_probes_generator_is_swept_by_the_global_seeds():
    def compiled(process):
        has_stand_in = process.forced_seed is not None and not suite.trials[-1].global_seeds_only
        return RAISED if has_stand_in else noisy(process)

    suite = Suite({TEST: compiled})
    assert ruling(suite.triage(base=False)[TEST]) == ("seed-sensitive", True)


def test_a_sweep_that_is_skipped_leaves_a_failure_on_cis_inputs_unexplained():
    def skips_under_a_seed(process):
        if process.forced_seed is not None:
            raise Skip
        return noisy(process)

    finding = Suite({TEST: skips_under_a_seed}).triage(recorded=True, base=False)[TEST]
    assert ruling(finding) == ("inconclusive", False)
    assert "a skip is not a pass" in finding.notes[0]


@pytest.mark.parametrize(
    ("moved", "expected"),
    [(1.05, ("rng-order", ())), (50, ("leaked-state", (EARLIER,)))],
    ids=["other seeds reach it", "no seed comes close"],
)
def test_a_test_that_only_moves_a_modules_own_generator_is_not_blamed(moved, expected):
    def seeds_on_import(process):
        process.stream = "the module's seed"

    def victim(process):
        swept = noisy(process)
        return swept if process.forced_seed is not None else moved if process.hidden else 0.8

    suite = Suite({EARLIER: leaves("a moved generator"), "test_b.py": seeds_on_import, TEST: victim})
    finding = suite.triage(base=False)[TEST]
    assert (finding.verdict, finding.predecessors) == expected


def worse_but_only_failing_in_ci(generator_of):
    def behaviour(process):
        ratio = min(0.99, generator_of(process).gauss(0.5 if process.on_base else 0.75, 0.06))
        return 1.02 if process.in_ci else ratio

    return behaviour


@pytest.mark.parametrize(
    ("generator_of", "seeds"),
    [(lambda process: process.draw(), 400), (lambda process: process.chance, 0)],
    ids=["seeds decide", "chance decides"],
)
def test_the_search_for_a_regressions_failing_seed_ends_without_a_command(generator_of, seeds, monkeypatch):
    monkeypatch.setattr(unreproduced, "MAX_SEEDS", 400)
    suite = Suite({TEST: worse_but_only_failing_in_ci(generator_of)})
    finding = suite.triage()[TEST]
    assert (finding.verdict, finding.repro) == ("regression", None)
    assert len({seed for trial in suite.trials for seed in trial.seeds}) == seeds


def scanned(fails):
    """Return the risk that a scan finds in a seeded test, of which seed 3 misses while `fails` says so."""

    def behaviour(process):
        process.seed(0)
        ratio = 0.9 + process.draw().random() / 20
        return 1.02 if process.forced_seed == 3 and fails() else ratio

    (risk,) = Suite({TEST: behaviour}).scan().risks
    return risk


def test_a_scans_seeds_are_swept_although_the_test_has_its_own():
    risk = scanned(lambda: True)
    assert (risk.verdict, risk.seeds, risk.has_lucky_seed) == ("seed-sensitive", (3,), True)


def test_a_seed_that_failed_only_in_the_scan_explains_nothing():
    failures = iter([True, True])
    risk = scanned(lambda: next(failures, False))
    assert risk.verdict == "inconclusive"
    assert "failed twice in the scan" in risk.notes[0]


def test_equal_errors_at_the_first_seeds_do_not_clear_a_change_that_hurts_a_later_one():
    def hurt_at_one_seed(process):
        ratio = noisy(process)
        return 2.5 if process.forced_seed == 70 and not process.on_base else ratio

    finding = Suite({TEST: hurt_at_one_seed}).triage()[TEST]
    assert not finding.flaky
    assert finding.introduced is not False
