"""A control that did not run has not passed, and a flake excuses only itself."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.model.results import Failure
from flaky_numeric.report import gate
from support.history import SimulatedHistory
from support.simulation import Skip, Suite, bystanders, leaves, passes, sets, writes

DTYPE, THREADS = "torch.default_dtype", "torch.num_threads"
FIRST, POLLUTER, TEST = "test_a.py::test_first", "test_b.py::test_half", "test_z.py::test_gemm"
RAISED = Failure("other", "cannot compile", "RuntimeError")
UNDERFLOW = Failure("other", "underflow", "FloatingPointError")


def ruling(finding):
    return finding.verdict, finding.flaky, finding.introduced


def notes(finding):
    return " ".join(finding.notes)


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def atomics(process):
    return process.chance.gauss(0.84, 0.1)


def fills_a_new_cache(process):
    process.hidden.update([] if process.on_base else ["cache"])


def after_seconds(seconds, behaviour, first=passes, **fields):
    """Return the finding of a quick test that comes after so many seconds of others."""
    tests = {FIRST: first, **bystanders(seconds * 10), TEST: behaviour}
    return Suite(tests, seconds=0.1, **fields).triage(until_failing=TEST)[TEST]


@pytest.mark.parametrize("noise", [noisy, atomics])
@pytest.mark.parametrize("seconds", [5, 30, 200])
def test_noise_hides_no_new_cache_however_long_the_suite(noise, seconds):
    def hurt(process):
        return noise(process) + 0.25 * bool(process.hidden)

    assert gate.is_the_changes(after_seconds(seconds, hurt, fills_a_new_cache, budget=120))


@pytest.mark.parametrize(("seconds", "flaky"), [(60, True), (200, False)])
def test_cis_order_is_replayed_if_the_time_that_is_left_allows(seconds, flaky):
    finding = after_seconds(seconds, noisy, budget=120)
    assert ruling(finding) == ("seed-sensitive", flaky, False if flaky else None)
    assert (
        "whether it does worse after CI's earlier tests. That takes longer" in notes(finding)
    ) is not flaky


def test_cis_own_error_on_cis_own_inputs_needs_no_replay():
    suite = Suite({**bystanders(2_000), TEST: noisy}, seconds=0.1, budget=120)
    assert suite.triage(recorded=True)[TEST].flaky and not any(trial.predecessors for trial in suite.trials)


@pytest.mark.parametrize(("seconds", "flaky"), [(4, True), (40, False)])
def test_a_few_replays_that_cannot_be_paired_are_no_control(seconds, flaky):
    def tuned(process):
        return 1.1 if process.tuned() else 0.8

    assert after_seconds(seconds, tuned, budget=120).flaky is flaky


def test_a_replay_that_skips_the_test_is_no_control():
    def skips_in_order(process):
        if process.hidden and not process.in_ci:
            raise Skip
        return noisy(process)

    finding = after_seconds(0, skips_in_order, leaves("anything"))
    assert not finding.flaky and "A control could not run" in notes(finding)


@pytest.mark.parametrize(("with_cache", "flaky"), [(0.0, True), (0.5, False)])
def test_a_hash_seed_hides_no_cache(with_cache, flaky):
    def set_order(process):
        return (
            (1.1 if process.hash_seed % 2 else 0.8) + with_cache * bool(process.hidden) + process.in_ci / 50
        )

    suites = (Suite({FIRST: leaves("cache"), TEST: set_order}, seed=seed) for seed in range(8))
    findings = [suite.triage()[TEST] for suite in suites]
    assert any(finding.flaky for finding in findings) is flaky


def test_other_hash_seeds_that_skip_the_test_are_no_control():
    def skips(process):
        if process.hash_seed == 2:
            raise Skip
        return noisy(process)

    assert "from process to process" in notes(finding := after_seconds(0, skips)) and not finding.flaky


@pytest.mark.parametrize("seconds", [0.02, 6])
def test_garbage_that_differs_between_the_checkouts_is_no_regression(seconds):
    def reads_garbage(process):
        return 0.1 + process.empty(line=7) + 50 * (process.fill is None and not process.on_base)

    finding = Suite({TEST: reads_garbage}, seconds=seconds).triage()[TEST]
    assert finding.mechanism == "uninitialised-memory"


def skip():
    raise Skip


@pytest.mark.parametrize("breaks", [lambda: RAISED, skip], ids=["raises", "skips"])
@pytest.mark.parametrize(
    ("behaviour", "expected"),
    [
        (noisy, ("seed-sensitive", False, None)),
        (lambda process: 0.1 if process.on_base else 50, ("reproducible", False, None)),
        (lambda _: 50, ("reproducible", False, False)),
    ],
    ids=["noise", "base passes", "same error"],
)
def test_a_fill_that_breaks_the_test_is_no_control(breaks, behaviour, expected):
    finding = Suite({TEST: lambda process: breaks() if process.fill else behaviour(process)}).triage()[TEST]
    assert ruling(finding) == expected and "whether it reads uninitialised memory" in notes(finding)


def test_a_fill_whose_hook_failed_is_no_control(monkeypatch):
    def without_the_hook(suite, trial, *arguments):
        return replace(run(suite, trial, *arguments), failed_hooks=("torch.empty",) * bool(trial.fill))

    run = Suite.run
    monkeypatch.setattr(Suite, "run", without_the_hook)
    assert not Suite({TEST: noisy}).triage()[TEST].flaky


@pytest.mark.parametrize(
    ("seconds", "first", "introduced"),
    [(1, passes, False), (200, passes, None), (1, fills_a_new_cache, None), (1, leaves("cache"), False)],
    ids=["nothing else", "no time", "new bug behind it", "old bug behind it"],
)
def test_an_old_read_of_garbage_excuses_only_itself(seconds, first, introduced):
    def reads_garbage(process):
        return 9 * process.in_ci + 5 * ("cache" in process.hidden) + process.empty(line=7)

    finding = after_seconds(seconds, reads_garbage, first, budget=120)
    assert (finding.mechanism, finding.introduced) == ("uninitialised-memory", introduced)


@pytest.mark.parametrize("mean", [0.84, 0.7], ids=["other seeds fail", "only the tail reaches it"])
def test_other_seeds_do_not_explain_a_failure_that_cis_inputs_do_not_give(mean):
    def worse_in_ci(process):
        ratio = noisy(process, mean)
        return 1.05 if process.in_ci and ratio < 0.8 else min(ratio, 0.9) if process.in_ci else ratio

    finding = Suite({TEST: worse_in_ci}).triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None) and "CI's own inputs do not" in notes(finding)


def behind_a_leak(process):
    return UNDERFLOW if DTYPE in process.settings else 50 if "cache" in process.hidden else 0.1


def leaking(first=passes, victim=behind_a_leak, others=3, **fields):
    return Suite({FIRST: first, POLLUTER: sets(DTYPE, "half"), **bystanders(others), TEST: victim}, **fields)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("first", "flaky", "introduced"),
    [(passes, True, False), (fills_a_new_cache, False, None), (leaves("cache"), False, False)],
    ids=["nothing else", "new bug behind it", "old bug behind it"],
)
def test_an_old_leak_excuses_only_itself(first, flaky, introduced, recorded):
    finding = leaking(first).triage(recorded)[TEST]
    assert ruling(finding) == ("leaked-state", flaky, introduced)
    assert ("a second failure lies behind" in notes(finding)) is not flaky


@pytest.mark.parametrize("polluter", [writes(fast="1"), leaves("unseen")], ids=["surveyed", "unseen"])
@pytest.mark.parametrize(("first", "introduced"), [(passes, False), (fills_a_new_cache, None)])
def test_old_state_of_any_kind_excuses_only_itself(polluter, first, introduced):
    def victim(process):
        return UNDERFLOW if process.state or "unseen" in process.hidden else behind_a_leak(process)

    assert Suite({FIRST: first, POLLUTER: polluter, TEST: victim}).triage()[TEST].introduced is introduced


def test_a_leak_is_not_flaky_where_cis_order_is_too_long_to_replay():
    finding = leaking(others=2_000, seconds=0.1, budget=120).triage(recorded=True)[TEST]
    assert ruling(finding) == ("leaked-state", False, None) and "once that cause is taken away" in notes(
        finding
    )


def hurt_by_any(process):
    return 70 if DTYPE in process.settings else 50 if process.settings or process.state else 0.1


@pytest.mark.parametrize(
    ("first", "by_library", "flaky"),
    [
        (sets(DTYPE, "half"), False, True),
        (sets(THREADS, "1"), False, True),
        (writes(fast="1"), False, True),
        (sets(THREADS, "1"), True, False),
        (lambda process: None if process.on_base else sets(THREADS, "1")(process), False, False),
    ],
    ids=["same setting", "another setting", "other state", "the library's", "the change's"],
)
def test_a_second_leak_must_be_as_harmless_and_as_old(first, by_library, flaky):
    finding = leaking(first, hurt_by_any, library_leaks=(FIRST,) * by_library).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("leaked-state", flaky)
    assert gate.is_the_changes(finding) is not (flaky or by_library)


@pytest.mark.parametrize(("is_due_to_leak", "flaky"), [(True, True), (False, False)])
def test_a_leak_excuses_only_the_further_errors_that_it_gives(is_due_to_leak, flaky):
    def victim(process):
        has_leak = DTYPE in process.settings
        return [50 if has_leak else 0.1, RAISED if has_leak and (process.in_ci or is_due_to_leak) else None]

    assert leaking(victim=victim).triage()[TEST].flaky is flaky


@pytest.mark.parametrize("behaviour", [behind_a_leak, lambda _: 50], ids=["leak", "fails on the base"])
def test_scattered_failures_share_one_replay(behaviour):
    tests = {POLLUTER: sets(DTYPE, "half")}
    for number in range(20):
        tests |= {f"test_z.py::test_fine[{number}]": passes, f"{TEST}[{number}]": behaviour}
    suite = Suite(tests)
    assert {finding.introduced for finding in suite.triage(recorded=True).values()} == {False}
    assert (
        sum({POLLUTER, "test_z.py::test_fine[0]"} <= set(trial.predecessors) for trial in suite.trials) == 2
    )


def test_a_shared_replay_hides_no_bug_behind_one_of_the_victims():
    tests = {POLLUTER: sets(DTYPE, "half")} | {f"{TEST}[{number}]": behind_a_leak for number in range(3)}
    tests |= {"test_z.py::test_fills": fills_a_new_cache, f"{TEST}[3]": behind_a_leak}
    findings = Suite(tests).triage(recorded=True).values()
    assert [gate.is_the_changes(finding) for finding in findings] == [False, False, False, True]


def reads_file(process):
    return 50 if "table.npy" in process.files else math.nan if "cache" in process.hidden else 0.1


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [
        (passes, 0, ("leaked-state", True, False)),
        (fills_a_new_cache, 0, ("leaked-state", False, None)),
        (passes, 600, ("reproducible", False, None)),
    ],
    ids=["nothing else", "new bug behind it", "no time to find the writer"],
)
def test_an_old_file_excuses_only_itself(first, others, expected):
    tests = {FIRST: first, POLLUTER: lambda process: process.files.add("table.npy"), **bystanders(others)}
    suite = Suite({**tests, TEST: reads_file}, history=SimulatedHistory([[]]), seconds=0.1, budget=120)
    assert ruling(suite.triage()[TEST]) == expected


@pytest.mark.parametrize(
    ("behaviour", "edits", "introduced"),
    [(lambda _: 2, ["f.py"], None), (lambda _: 2, [], False), (noisy, ["f.py"], False)],
    ids=["always stops", "only prose changes", "passes at times"],
)
def test_an_old_miss_does_not_clear_the_checks_after_it(behaviour, edits, introduced):
    suite = Suite({TEST: behaviour}, have_later_checks=(TEST,), history=SimulatedHistory([edits]))
    finding = suite.triage(recorded=True)[TEST]
    assert finding.introduced is introduced and ("checks later" in notes(finding)) is (introduced is None)


@pytest.mark.parametrize(
    ("framework", "is_installed", "introduced"),
    [("pytest", False, False), ("pytest", True, None), ("gtest", False, None)],
)
def test_an_old_failure_in_code_that_is_not_read_clears_no_edit(framework, is_installed, introduced):
    failure = Failure("other", "differs", "AssertionError", is_in_installed_checks=is_installed)
    suite = Suite({TEST: lambda _: failure}, history=SimulatedHistory([["f.py"]]), framework=framework)
    assert suite.triage()[TEST].introduced is introduced


def test_one_contaminated_run_of_the_base_is_enough(monkeypatch):
    def first_is_contaminated(suite, trial, *arguments):
        outcome = run(suite, trial, *arguments)
        suite.base_contamination = "" if outcome.contamination and trial.seeds else suite.base_contamination
        return outcome

    run = Suite.run
    monkeypatch.setattr(Suite, "run", first_is_contaminated)
    assert Suite({TEST: noisy}, base_contamination="One build.").triage()[TEST].introduced is None
