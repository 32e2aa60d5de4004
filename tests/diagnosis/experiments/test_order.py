"""Tests failures that depend on what ran before."""

import pytest

from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Abilities
from flaky_numeric.report.render.verbose import ledger_lines
from support.simulation import Skip, Suite, bystanders, leaves, passes, sets

DTYPE, THREADS = "torch.default_dtype", "torch.num_threads"
POLLUTER, VICTIM = "test_half.py::test_layer", "test_mean.py::test_mean"
FAULT = Failure("device-fault", "CUDA error: an illegal memory access was encountered")

with_and_without_record = pytest.mark.parametrize("recorded", [False, True], ids=["junit", "record"])


def hurt_by_dtype(process):
    return {None: 0.01, "float16": 1.55, "bfloat16": 6.0}[process.settings.get(DTYPE)]


def hurt_by(*names, ratio=2.0):
    return lambda process: ratio if process.hidden >= set(names) else 0.01


def leaking(others=30, **fields):
    tests = {"test_cpu.py::test_one_thread": sets(THREADS, "1"), POLLUTER: sets(DTYPE, "float16")}
    return Suite({**tests, **bystanders(others), VICTIM: hurt_by_dtype}, **fields)


def names(leads):
    return [lead.name for lead in leads]


@with_and_without_record
def test_a_leaked_setting_is_proven_and_a_harmless_one_is_not_blamed(recorded):
    finding = leaking().triage(recorded)[VICTIM]
    assert (finding.verdict, finding.flaky, finding.introduced) == ("leaked-state", True, False)
    assert (finding.predecessors, names(finding.leaked)) == ((POLLUTER,), [DTYPE])
    assert finding.repro == f"pytest {POLLUTER} {VICTIM}"


def test_with_a_record_only_the_last_controls_grow_with_the_suite():
    small, large = leaking(10), leaking(5_000)
    small.triage(recorded=True), large.triage(recorded=True)
    orders = [[trial.predecessors for trial in suite.trials[:-2]] for suite in (small, large)]
    assert orders[0] == orders[1]


def test_a_polluter_that_the_change_adds_is_introduced():
    finding = leaking(new=(POLLUTER,)).triage()[VICTIM]
    assert (finding.flaky, finding.introduced) == (True, True)


@with_and_without_record
def test_a_leak_at_import_blames_the_module(recorded):
    tests = {VICTIM: hurt_by_dtype, "test_z.py": sets(DTYPE, "float16"), "test_z.py::test_z": passes}
    assert Suite(tests).triage(recorded)[VICTIM].predecessors == ("test_z.py",)


@with_and_without_record
@pytest.mark.parametrize("undoing", [{}, {"test_b.py::test_undo": sets(DTYPE, None)}])
def test_of_several_writers_the_last_is_blamed(recorded, undoing):
    tests = {"test_a.py::test_a": sets(DTYPE, "bfloat16"), **undoing, POLLUTER: sets(DTYPE, "float16")}
    assert Suite({**tests, VICTIM: hurt_by_dtype}).triage(recorded)[VICTIM].predecessors == (POLLUTER,)


@pytest.mark.parametrize("seconds", [0.001, 1])
def test_a_pair_that_no_setting_shows_is_found(seconds):
    pair = {"test_a.py::test_a": leaves("a"), **bystanders(200), "test_b.py::test_b": leaves("b")}
    tests = {**bystanders(50, "test_0.py"), **pair, **bystanders(50, "test_c.py"), VICTIM: hurt_by("a", "b")}
    suite = Suite(tests, seconds=seconds)
    finding = suite.triage()[VICTIM]
    assert finding.predecessors == ("test_a.py::test_a", "test_b.py::test_b") and not finding.leaked
    assert not finding.flaky and "cache" in " ".join(finding.notes) and len(suite.trials) < 60


def test_a_cache_that_returns_something_quite_wrong_is_not_flaky():
    finding = Suite({POLLUTER: leaves("a"), VICTIM: hurt_by("a", ratio=5e4)}).triage()[VICTIM]
    assert (finding.verdict, finding.flaky) == ("leaked-state", False)


def test_fifty_victims_share_the_search():
    one, many = leaking(), leaking()
    many.tests |= {f"{VICTIM}_{number}": hurt_by_dtype for number in range(49)}
    many.tests["test_z.py::test_broken"] = lambda _: 300
    one.triage()
    findings = many.triage()
    assert findings.pop("test_z.py::test_broken").verdict == "reproducible"
    assert len(findings) == 50 and {finding.predecessors for finding in findings.values()} == {(POLLUTER,)}
    assert len(many.trials) < 3 * len(one.trials)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3, 0.5])
@pytest.mark.parametrize("miss", [2.0, Failure("other", "assert False")], ids=["numeric", "other"])
def test_a_test_that_fails_by_chance_gets_nobody_blamed(rate, miss):
    def by_chance(process):
        return miss if process.chance.random() < rate else None

    for seed in range(40):
        finding = Suite(
            {POLLUTER: sets(DTYPE, "float16"), **bystanders(8), VICTIM: by_chance}, seed=seed
        ).triage()[VICTIM]
        assert not finding.predecessors and not finding.leaked


@with_and_without_record
def test_what_never_fails_again_lists_the_leads_ruled_out(recorded):
    tests = {POLLUTER: sets(DTYPE, "float16"), VICTIM: lambda process: 1.5 if process.in_ci else 0.1}
    finding = Suite(tests).triage(recorded)[VICTIM]
    assert (finding.verdict, finding.flaky, names(finding.ruled_out)) == ("not-reproduced", False, [DTYPE])


def test_a_gross_miss_that_never_comes_again_is_not_flaky():
    finding = Suite({VICTIM: lambda process: 900 if process.in_ci else 0.1}).triage()[VICTIM]
    assert (finding.verdict, finding.flaky) == ("not-reproduced", False)


def test_a_suspect_that_gives_another_error_is_not_the_cause():
    tests = {
        POLLUTER: sets(DTYPE, "float16"),
        VICTIM: lambda process: 4 if process.in_ci else hurt_by_dtype(process),
    }
    finding = Suite(tests).triage()[VICTIM]
    assert (finding.verdict, finding.predecessors, finding.suspects) == ("inconclusive", (), (POLLUTER,))


def test_a_test_that_needs_one_that_was_left_out():
    setter = "test_mean.py::test_setup"
    tests = {setter: sets(DTYPE, "float64"), VICTIM: lambda process: 0.1 if process.settings else 3}
    finding = Suite(tests, left_out=(setter,)).triage()[VICTIM]
    assert (finding.verdict, finding.flaky, finding.predecessors) == ("needs-predecessor", False, (setter,))


def skipped_in_reruns(process):
    if not process.in_ci:
        raise Skip
    return 2


@pytest.mark.parametrize(
    ("suite", "reason"),
    [
        (Suite({VICTIM: skipped_in_reruns}), "a skip is not a pass"),
        (leaking(rerun_device="NVIDIA A10G"), "but CI failed it on"),
        (leaking(rerun_device="CPU"), "but CI failed it on"),
        (Suite({VICTIM: lambda process: 2 if process.in_ci else Failure("out-of-memory")}), "out of memory"),
        (
            Suite({VICTIM: lambda process: 2 if process.in_ci else Failure("other", "No module")}),
            "another way",
        ),
    ],
)
def test_these_are_no_evidence(suite, reason):
    finding = suite.triage()[VICTIM]
    assert (finding.verdict, finding.flaky) == ("inconclusive", False) and reason in finding.notes[0]


def test_an_interruption_at_any_trial_leaves_a_finding_that_claims_no_more_than_was_shown():
    (whole := leaking()).triage()
    for trials in range(1, len(whole.trials)):
        finding = leaking().triage(stop_after=trials)[VICTIM]
        # The last three are the base's, CI's order without the leak, and CI's order on the base.
        expected = ("leaked-state", (POLLUTER,)) if trials >= len(whole.trials) - 3 else ("inconclusive", ())
        assert (finding.verdict, finding.predecessors) == expected and not finding.flaky
    assert leaking().triage(recorded=True, stop_after=2)[VICTIM].suspects[-1] == POLLUTER


@pytest.mark.parametrize("is_late", [False, True])
def test_a_device_fault_takes_its_collateral(is_late):
    def faults(process):
        process.hidden.add("dead")
        return None if is_late and "CUDA_LAUNCH_BLOCKING" not in process.environment else FAULT

    later = {f"test_z.py::test_{n}": lambda process: FAULT if process.hidden else None for n in range(20)}
    findings = Suite({**bystanders(5), "test_s.py::test_scatter": faults, **later}).triage()
    assert {(findings[test].verdict, findings[test].predecessors) for test in later} == {
        ("collateral", ("test_s.py::test_scatter",))
    }
    assert not any(finding.flaky for finding in findings.values())
    if is_late:
        assert "With blocking launches, it faults" in findings["test_z.py::test_0"].notes[0]
    else:
        assert findings["test_s.py::test_scatter"].verdict == "reproducible"


def test_the_trial_with_blocking_launches_is_in_the_ledger_and_is_no_run_of_the_victim():
    def faults_late(process):
        process.hidden.add("dead")
        return FAULT if "CUDA_LAUNCH_BLOCKING" in process.environment else None

    suite = Suite({POLLUTER: faults_late, VICTIM: lambda process: FAULT if process.hidden else None})
    finding = suite.triage()[VICTIM]
    samples = [entry.sample for entry in suite.evidence[VICTIM].ledger]
    assert len(samples) == len(suite.trials)
    assert [sample.runs for sample in samples if sample.trial.environment] == [()]
    assert any(f"{POLLUTER} without this test" in line for line in ledger_lines(suite.evidence[VICTIM]))
    assert not any("without this test" in row.label for row in finding.trials)


def test_a_runner_that_only_orders_tests_still_names_the_polluter():
    suite = Suite(
        {POLLUTER: leaves("a"), **bystanders(9), VICTIM: hurt_by("a")}, abilities=Abilities(order=True)
    )
    assert suite.triage()[VICTIM].predecessors == (POLLUTER,)
    assert not any(trial.settings or trial.seeds or trial.random_states for trial in suite.trials)


def test_several_devices_give_the_same_verdicts():
    suite = leaking()
    suite.tests |= {f"test_z.py::test_{number}": lambda _: 300 for number in range(6)}
    verdicts = [finding.verdict for finding in suite.triage(devices=4).values()]
    assert sorted(verdicts) == ["leaked-state", *["reproducible"] * 6]


def test_a_later_test_that_writes_the_same_value_is_blamed_by_its_source():
    first = "test_a.py::test_a"
    tests = {first: sets(DTYPE, "float16"), POLLUTER: sets(DTYPE, "float16"), VICTIM: hurt_by_dtype}
    writers = dict.fromkeys((first, POLLUTER), frozenset([DTYPE]))
    assert Suite(tests).triage(recorded=True)[VICTIM].predecessors == (first,)
    assert Suite(tests, writers=writers).triage(recorded=True)[VICTIM].predecessors == (POLLUTER,)


def test_a_setting_that_fails_the_test_only_when_forced_is_a_suspect_and_no_cause():
    def sets_and_adapts(process):
        sets(DTYPE, "float16")(process)
        process.hidden.add("adapted")

    def victim(process):
        return 1.55 if process.in_ci or (process.settings and not process.hidden) else 0.01

    finding = Suite({POLLUTER: sets_and_adapts, VICTIM: victim}).triage()[VICTIM]
    assert (finding.verdict, finding.predecessors, finding.suspects) == ("inconclusive", (), (POLLUTER,))
    assert "is forced" in finding.notes[0]


def test_a_replay_that_skips_the_test_does_not_count_towards_not_reproduced():
    def skips_in_order(process):
        return skipped_in_reruns(process) if process.hidden else 0.1

    finding = Suite({POLLUTER: leaves("a"), VICTIM: skips_in_order}).triage()[VICTIM]
    assert finding.verdict == "inconclusive"
    assert "a skip is not a pass" in finding.notes[0]


def needs_float64(process):
    return 0.1 if process.settings.get(DTYPE) == "float64" else 3


def test_of_the_tests_that_were_left_out_only_the_needed_one_is_named():
    left_out = {"test_mean.py::test_setup": sets(DTYPE, "float64"), "test_mean.py::test_idle": passes}
    finding = Suite({**left_out, VICTIM: needs_float64}, left_out=tuple(left_out)).triage()[VICTIM]
    assert (finding.verdict, finding.predecessors) == ("needs-predecessor", ("test_mean.py::test_setup",))


def test_of_other_modules_writers_the_nearest_is_tried_first():
    far, near, victim = "models/test_a.py::test_a", "ops/test_a.py::test_a", "ops/test_mean.py::test_mean"
    tests = {far: sets(DTYPE, "float64"), near: sets(DTYPE, "float64"), victim: needs_float64}
    suite = Suite(tests, left_out=(far, near), writers=dict.fromkeys((far, near), frozenset([DTYPE])))
    assert suite.triage()[victim].predecessors == (near,)


def test_one_lucky_pass_after_a_test_that_was_left_out_names_no_predecessor():
    setter, luck = "test_mean.py::test_setup", iter([0.1])
    tests = {setter: leaves("a"), VICTIM: lambda process: next(luck, 3) if process.hidden else 3}
    finding = Suite(tests, left_out=(setter,)).triage()[VICTIM]
    assert (finding.verdict, finding.predecessors) == ("reproducible", ())


def test_two_settings_that_each_suffice_are_both_named():
    def sets_both(process):
        process.settings |= {DTYPE: "float16", THREADS: "1"}

    finding = Suite({POLLUTER: sets_both, VICTIM: lambda process: 2 if process.settings else 0.1}).triage()
    assert sorted(names(finding[VICTIM].leaked)) == [DTYPE, THREADS]
