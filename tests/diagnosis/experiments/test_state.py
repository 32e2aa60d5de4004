"""Tests leaks that no watched setting explains: other state in the process, and files."""

from dataclasses import replace

import pytest

from flaky_numeric.model.report import Origin
from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report.text import advice, leaks
from support.history import SimulatedHistory
from support.simulation import Suite, bystanders, passes, writes

POLLUTER, VICTIM = "test_a.py::test_earlier", "test_b.py::test_error"
BROKEN = Failure("other", "AttributeError: gone", "AttributeError")


def hurt_by(*names, ratio=50.0):
    return lambda process: ratio if process.state.keys() >= set(names) else 0.01


def finding_after(polluter, victim, **fields):
    return Suite({POLLUTER: polluter, **bystanders(5), VICTIM: victim}, **fields).triage()[VICTIM]


def names(finding):
    return sorted(state.name for state in finding.leaked)


def test_the_state_that_matters_is_named_among_many_that_do_not():
    harmless = {f"counter{number}": "1" for number in range(40)}
    finding = finding_after(writes(fast="True", **harmless), hurt_by("fast"))
    assert (finding.verdict, finding.mechanism, finding.flaky) == ("leaked-state", "attribute", True)
    assert (names(finding), finding.origin) == (["fast"], Origin("test_a.py", 2))
    rows = {row.label: row.failed for row in finding.trials}
    assert (rows["Alone, with `fast` as it was left"], rows["After it, with `fast` reset"]) == (1, 0)


def test_state_that_the_library_writes_is_named_and_is_not_flaky():
    finding = finding_after(writes(fast="True"), hurt_by("fast"), library_leaks=(POLLUTER,))
    assert (names(finding), finding.flaky) == (["fast"], False)


def test_state_that_cannot_be_forced_is_kept_while_the_rest_is_reset():
    kinds = {"model": "shared"}
    finding = finding_after(writes(model="<Model>", calls="3"), hurt_by("model"), kinds=kinds)
    assert (names(finding), finding.mechanism, finding.flaky) == (["model"], "attribute", True)


@pytest.mark.parametrize("kinds", [{}, {"table": "shared"}], ids=["forced", "kept"])
def test_two_that_are_needed_together_are_both_named(kinds):
    finding = finding_after(writes(fast="1", table="2", calls="3"), hurt_by("fast", "table"), kinds=kinds)
    assert names(finding) == ["fast", "table"]


def test_a_switch_that_only_exposes_an_unseen_cache_is_not_named():
    def polluter(process):
        process.state["use_cache"] = "True"
        process.hidden.add("stale")

    def victim(process):
        return 50.0 if "use_cache" in process.state and "stale" in process.hidden else 0.01

    finding = finding_after(polluter, victim)
    assert (finding.verdict, finding.flaky, finding.leaked, finding.origin) == (
        "leaked-state",
        False,
        (),
        None,
    )


def test_what_the_victims_own_import_changes_is_no_candidate():
    def victim(process):
        return BROKEN if "registry" not in process.state else hurt_by("fast")(process)

    tests = {POLLUTER: writes(fast="True"), "test_b.py": writes(registry="1"), VICTIM: victim}
    finding = Suite(tests).triage()[VICTIM]
    assert (names(finding), finding.flaky) == (["fast"], True)


def test_state_whose_reset_breaks_the_test_does_not_hide_the_cause():
    def polluter(process):
        process.state.update(handle="<Handle>", fast="True")
        process.hidden.add("opened")

    def victim(process):
        is_broken = "opened" in process.hidden and "handle" not in process.state
        return BROKEN if is_broken else hurt_by("fast")(process)

    assert names(finding_after(polluter, victim)) == ["fast"]


def test_a_gross_miss_without_the_state_still_speaks_against_flaky():
    once = iter([50.0])

    def victim(process):
        return next(once, 0.01) if process.fill else hurt_by("fast")(process)

    finding = finding_after(writes(fast="True"), victim)
    assert (names(finding), finding.flaky) == (["fast"], False)


@pytest.mark.parametrize(
    ("exception", "caller", "flaky"),
    [
        ("FailOnRecompileLimitHit", "test_b.py", True),
        ("FailOnRecompileLimitHit", "layers.py", False),
        ("RuntimeError", "test_b.py", False),
    ],
    ids=["the test's limit", "the library's limit", "stale code"],
)
def test_a_compilers_cache_is_flaky_only_at_a_limit_that_tests_use_up(exception, caller, flaky):
    failure = Failure("other", "it raised", exception, (Location(caller, 3),))
    finding = finding_after(
        writes(**{"torch.compile": "compiled code"}),
        lambda process: failure if "torch.compile" in process.state else None,
        kinds={"torch.compile": "compiler-cache"},
    )
    assert (finding.mechanism, finding.flaky) == ("compiler-cache", flaky)
    assert "`torch.compiler.reset()`" in advice.fix(finding)


@pytest.mark.parametrize(
    ("on_base", "flaky"), [(50.0, True), (0.5, False)], ids=["same library", "worse library"]
)
def test_a_leak_that_follows_from_a_failure_is_compared_with_the_state_forced(on_base, flaky):
    def polluter(process):
        process.state.update({} if process.on_base else {"env.FAST": "1"})
        return 0.01 if process.on_base else 30.0

    def victim(process):
        return hurt_by("env.FAST", ratio=on_base if process.on_base else 50.0)(process)

    finding = finding_after(polluter, victim, kinds={"env.FAST": "variable"})
    assert (finding.mechanism, finding.flaky, finding.introduced) == ("variable", flaky, True)
    assert any("follows from" in note for note in finding.notes) == flaky


def test_a_leak_that_the_change_brings_without_a_failure_is_not_cleared_that_way():
    finding = finding_after(
        lambda process: process.state.update({} if process.on_base else {"a": "1"}), hurt_by("a")
    )
    assert (names(finding), finding.flaky, finding.introduced) == (["a"], False, True)


def reads_file(process):
    return 50.0 if "table.npy" in process.files else 0.01


@pytest.mark.parametrize("by_library", [False, True])
def test_a_file_that_an_earlier_test_leaves_is_a_leak(by_library):
    finding = finding_after(
        lambda process: process.files.add("table.npy"),
        reads_file,
        history=SimulatedHistory([[]], disk=frozenset(["data", "log.txt"])),
        library_leaks=(POLLUTER,) * by_library,
    )
    assert (finding.verdict, finding.mechanism, finding.predecessors) == (
        "leaked-state",
        "files",
        (POLLUTER,),
    )
    assert (names(finding), finding.flaky, finding.introduced) == (["table.npy"], not by_library, False)
    assert [(trial.failed, trial.runs) for trial in finding.trials if trial.label.startswith("After")] == [
        (5, 5)
    ]


def test_a_file_that_only_the_change_writes_is_introduced():
    def polluter(process):
        process.files.update([] if process.on_base else ["table.npy"])

    assert finding_after(polluter, reads_file, history=SimulatedHistory([[]])).introduced


def test_a_file_that_no_test_writes_is_named_and_blames_nobody():
    finding = finding_after(
        passes, reads_file, history=SimulatedHistory([[]], disk=frozenset(["a", "table.npy"]))
    )
    assert (finding.verdict, finding.mechanism, finding.flaky) == ("reproducible", "files", False)
    assert (names(finding), finding.predecessors) == (["table.npy"], ())


def test_no_file_is_named_where_the_copy_passes_with_them_too():
    history = SimulatedHistory([["kernel.cu"]], needs_build=True, disk=frozenset(["log.txt"]))
    suite = Suite({VICTIM: lambda process: 50.0 if process.edits else 0.01}, history=history)
    finding = suite.triage(base=False)[VICTIM]
    assert (finding.verdict, finding.mechanism) == ("reproducible", None)


class SpoiledByTracing(Suite):
    """Lets the victim pass in the trial that traces the writer."""

    def run(self, trial, *arguments):
        outcome = super().run(trial, *arguments)
        if not (trial.survey and trial.survey.locate):
            return outcome
        passed = tuple(replace(attempt, status="passed", failure=None) for attempt in outcome.attempts)
        return replace(outcome, attempts=passed)


def finding_with_spoiled_trace(**fields):
    tests = {POLLUTER: writes(mode="fast"), VICTIM: hurt_by("mode")}
    return SpoiledByTracing(tests, **fields).triage()[VICTIM]


def test_the_librarys_line_is_named_though_tracing_ends_the_failure():
    finding = finding_with_spoiled_trace(library_leaks={POLLUTER})
    assert (finding.flaky, finding.origin) == (False, Origin("test_a.py", 2))


def test_an_unknown_writer_is_not_taken_for_the_test():
    finding = finding_with_spoiled_trace()
    assert (finding.flaky, finding.origin) == (False, None)
    assert advice.fix(finding).startswith("Find what writes")
    assert leaks.leak_clause(finding.leaked).startswith(", in which some code leaves")


def test_no_state_is_named_where_more_must_come_together_than_is_sought():
    finding = finding_after(writes(a="1", b="1", c="1", d="1"), hurt_by("a", "b", "c", "d"))
    assert (finding.verdict, finding.flaky, finding.leaked) == ("leaked-state", False, ())


def test_no_state_is_named_where_every_reset_breaks_the_test():
    def polluter(process):
        process.state.update(handle="<Handle>", fast="True")
        process.hidden.add("opened")

    def victim(process):
        return BROKEN if process.hidden and len(process.state) < 2 else hurt_by("fast")(process)

    finding = finding_after(polluter, victim)
    assert (finding.verdict, finding.flaky, finding.leaked) == ("leaked-state", False, ())


def test_no_state_is_named_where_the_survey_itself_fails_the_test():
    def victim(process):
        return 50.0 if suite.trials and suite.trials[-1].survey else hurt_by("fast")(process)

    suite = Suite({POLLUTER: writes(fast="True"), VICTIM: victim})
    finding = suite.triage()[VICTIM]
    assert (finding.verdict, finding.flaky, finding.leaked) == ("leaked-state", False, ())


def writes_file(process):
    process.files.add("table.npy")


def test_a_file_leak_needs_no_base():
    suite = Suite({POLLUTER: writes_file, VICTIM: reads_file}, history=SimulatedHistory([[]]))
    finding = suite.triage(base=False)[VICTIM]
    assert (finding.mechanism, finding.flaky, finding.introduced) == ("files", True, None)


@pytest.mark.parametrize(("new", "introduced"), [((), None), ((VICTIM,), True)], ids=["old test", "new test"])
def test_a_file_leak_is_not_cleared_by_a_base_that_does_not_fail_alike(new, introduced):
    def victim(process):
        return reads_file(process) * (2 if process.on_base else 1)

    finding = finding_after(writes_file, victim, history=SimulatedHistory([[]]), new=new)
    assert (finding.mechanism, finding.flaky, finding.introduced) == ("files", False, introduced)


def test_a_test_that_does_not_write_the_file_every_time_is_not_blamed():
    turns = iter([True, True, True])

    def stops_writing(process):
        return writes_file(process) if process.in_ci or (process.is_variant and next(turns, False)) else None

    finding = finding_after(stops_writing, reads_file, history=SimulatedHistory([[]]))
    assert (names(finding), finding.predecessors, finding.flaky) == (["table.npy"], (), False)


def test_state_whose_reset_changes_nothing_is_not_named():
    def polluter(process):
        process.state.update(calls="3", fast="True")
        process.hidden.add("stale")

    finding = finding_after(polluter, lambda process: 50.0 if process.hidden else 0.01)
    assert (finding.verdict, finding.flaky, finding.leaked) == ("leaked-state", False, ())


def test_a_file_that_appeared_during_the_reruns_explains_nothing_without_its_writer():
    def writes_only_in_the_checkout(process):
        return None if process.in_ci or process.is_variant else writes_file(process)

    def victim(process):
        # A fork keeps what was loaded before the file appeared.
        loads_anew = process.is_fresh or process.is_variant
        return 50.0 if process.in_ci else reads_file(process) if loads_anew else 0.01

    finding = finding_after(writes_only_in_the_checkout, victim, history=SimulatedHistory([[]]))
    assert (finding.flaky, finding.leaked) == (False, ())
    assert "sometimes fails and sometimes passes" in finding.notes[0]
