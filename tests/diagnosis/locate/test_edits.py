"""Tests the search for the commit and the edit behind a regression."""

from dataclasses import replace

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Lines, Origin
from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.probe.protocol.traces import Traced
from flaky_numeric.report.causes import causes_of
from flaky_numeric.report.text import advice, headlines
from support.history import SimulatedHistory
from support.simulation import Suite

TEST = "test_block.py::test_block"
BROKEN = Failure("other", "NameError: helper", "NameError")
PATHS = [f"f{number:02}.py" for number in range(32)]


def triaged(behaviour, *commits, **fields):
    suite = Suite({TEST: behaviour}, history=SimulatedHistory(list(commits), **fields))
    finding = suite.triage()[TEST]
    assert finding.verdict == "regression"
    return finding, sum(bool(trial.variant or trial.trace) for trial in suite.trials)


def bad_with(*paths):
    return lambda process: 50.0 if process.edits >= set(paths) else 0.1


def paths_in(finding):
    return [line.path for line in finding.edit.lines]


@pytest.mark.parametrize("culprit", PATHS)
def test_one_edit_among_32_takes_at_most_ten_trials(culprit):
    finding, trials = triaged(bad_with(culprit), PATHS)
    assert (finding.origin, finding.edit.is_only_cause) == (Origin(culprit, 7), True) and trials <= 10


@pytest.mark.parametrize(("path", "processes"), [("f.py", 10), ("table.csv", 12)])
def test_a_lone_hunk_takes_two_trees_which_for_python_are_the_first_rounds_last_pair(path, processes):
    suite = Suite({TEST: bad_with(path)}, history=SimulatedHistory([[path]]))
    assert suite.triage()[TEST].origin == Origin(path, 7)
    assert (sum(bool(trial.variant) for trial in suite.trials), len(suite.trials)) == (2, processes)


@pytest.mark.parametrize("path", ["kernel.cu", "generate.py"])
def test_a_lone_hunk_that_makes_no_difference_in_its_trial_is_not_named(path):
    assert triaged(bad_with(path), [path], needs_build=True)[0].origin is None


@pytest.mark.parametrize("where", ["hidden", "files"])
def test_a_leak_that_the_change_brings_gets_its_hunk(where):
    def polluter(process):
        getattr(process, where).update(["table"] if "f05.py" in process.edits else [])

    tests = {
        "test_a.py::test_first": polluter,
        TEST: lambda process: 50.0 if getattr(process, where) else 0.1,
    }
    finding = Suite(tests, history=SimulatedHistory([PATHS[:8]])).triage()[TEST]
    assert (finding.verdict, finding.introduced, finding.origin) == (
        "leaked-state",
        True,
        Origin("f05.py", 7),
    )
    assert "and fails after `test_a.py::test_first`" in headlines.headline(causes_of([finding])[0])


def test_a_lone_hunk_of_the_tests_is_not_blamed_without_a_trial():
    def behaviour(process):
        return 0.1 if process.has_old_tests else 50.0

    suite = Suite({TEST: behaviour}, edits_tests=True, history=SimulatedHistory([["test_block.py"]]))
    finding = suite.triage()[TEST]
    assert finding.verdict == "reproducible" and not finding.edit.lines


def test_a_test_module_that_the_test_imports_can_be_the_cause():
    assert paths_in(triaged(bad_with("test_utils.py"), ["f.py", "test_utils.py"])[0]) == ["test_utils.py"]


def test_a_failure_of_git_loses_only_the_edit(monkeypatch):
    def refuse(*_):
        raise UnusableInput("unable to read a blob")

    monkeypatch.setattr(SimulatedHistory, "diff", refuse)
    assert triaged(bad_with("f.py"), ["f.py"])[0].edit is None


def test_a_lone_hunk_is_not_blamed_for_a_module_that_is_added_beside_it():
    finding, _ = triaged(bad_with("plugin.py"), ["version.py", "plugin.py"], additions=("plugin.py",))
    assert paths_in(finding) == ["plugin.py"]


def test_edits_that_do_it_only_together_are_all_named():
    assert paths_in(triaged(bad_with("f03.py", "f20.py"), PATHS)[0]) == ["f03.py", "f20.py"]


@pytest.mark.parametrize("culprit", ["f02.py", "f15.py", "f30.py"])
def test_two_edits_that_break_the_tree_apart_are_not_blamed(culprit):
    def behaviour(process):
        return BROKEN if len(process.edits & {"f08.py", "f24.py"}) == 1 else bad_with(culprit)(process)

    assert paths_in(triaged(behaviour, PATHS)[0]) == [culprit]


@pytest.mark.parametrize("support", ["f02.py", "f30.py"])
def test_an_edit_that_the_culprit_only_needs_is_not_the_origin(support):
    def behaviour(process):
        is_broken = "f15.py" in process.edits and support not in process.edits
        return BROKEN if is_broken else bad_with("f15.py")(process)

    assert paths_in(triaged(behaviour, PATHS)[0]) == ["f15.py", support]


def test_an_edit_that_only_tips_the_error_over_is_not_blamed():
    def behaviour(process):
        return 0.9 + 0.2 * ("f00.py" in process.edits) + 50 * ("f20.py" in process.edits)

    finding, _ = triaged(behaviour, PATHS)
    assert (paths_in(finding), finding.edit.is_only_cause) == (["f20.py"], False)


def test_an_edit_that_only_moves_the_inputs_is_not_blamed():
    def behaviour(process):
        process.seed(7)
        _ = process.draw() if "f00.py" in process.edits else None
        return process.draw().gauss(1.15 if "f05.py" in process.edits else 0.7, 0.15)

    assert paths_in(triaged(behaviour, PATHS[:8])[0]) == ["f05.py"]


@pytest.mark.parametrize("broken", [(), (7,), (8, 9, 10), (10, 11, 12)], ids=str)
def test_commits_are_bisected_first_and_a_broken_one_is_neither_good_nor_bad(broken):
    def behaviour(process):
        is_broken = len(process.edits) in [2 * number for number in broken] and process.edits == set(
            PATHS[: len(process.edits)]
        )
        return BROKEN if is_broken else bad_with("f21.py")(process)

    finding, _ = triaged(behaviour, *(PATHS[at : at + 2] for at in range(0, 32, 2)))
    assert finding.origin == Origin("f21.py", 7, "commit11")


def test_where_edits_need_a_build_the_executed_lines_are_suspects():
    def behaviour(process):
        process.traced = Traced(lines=(Location("used.py", 7), Location("unused.py", 1)))
        return bad_with("kernel.cu")(process)

    finding, _ = triaged(behaviour, ["used.py", "unused.py", "kernel.cu"], needs_build=True)
    assert finding.origin is None and [suspect.path for suspect in finding.edit.suspects] == [
        "used.py",
        "kernel.cu",
    ]
    assert "suspects" in advice.fix(finding)


def test_a_set_that_is_not_bad_again_is_not_named():
    seen = []

    def behaviour(process):
        seen.append(frozenset(process.edits))
        is_luck = process.edits == {"f00.py"} and seen.count(seen[-1]) == 1
        return 50.0 if is_luck else bad_with("f00.py", "f01.py")(process)

    assert triaged(behaviour, PATHS[:2])[0].origin is None


def test_half_of_a_refactoring_is_not_blamed_for_its_far_larger_error():
    def behaviour(process):
        return 1e4 if len(process.edits & {"f00.py", "f01.py"}) == 1 else bad_with("f02.py")(process)

    assert paths_in(triaged(behaviour, PATHS[:3])[0]) == ["f02.py"]


def test_an_edit_that_a_later_commit_takes_back_is_not_blamed(monkeypatch):
    def without_the_slip(history, start, end):
        diff = whole_diff(history, start, end)
        is_all = (start, end) == (history.commits[0], history.commits[-1])
        return replace(diff, hunks=diff.hunks[-2:]) if is_all else diff

    def behaviour(process):
        has_slip = "slip.py" in process.edits and "undo.py" not in process.edits
        return 50.0 if has_slip else bad_with("real.py")(process)

    whole_diff = SimulatedHistory.diff
    monkeypatch.setattr(SimulatedHistory, "diff", without_the_slip)
    finding, _ = triaged(behaviour, ["slip.py"], [], ["undo.py"], ["other.py", "real.py"])
    assert finding.origin == Origin("real.py", 7, "commit4")


def test_an_import_that_brings_in_the_edit_is_not_the_origin():
    finding, _ = triaged(bad_with("a.py", "b.py"), ["a.py", "b.py"], imports=("a.py",))
    assert paths_in(finding) == ["b.py"]


def test_where_only_an_import_is_needed_the_new_code_is_a_suspect():
    def behaviour(process):
        process.traced = Traced(lines=(Location("new.py", 7),))
        return bad_with("a.py")(process)

    added = ("new.py", "unused.py")
    finding, _ = triaged(behaviour, ["a.py", *added], imports=("a.py",), additions=added)
    assert (paths_in(finding), [suspect.path for suspect in finding.edit.suspects]) == (["a.py"], ["new.py"])


@pytest.mark.parametrize(("earlier", "commit"), [([], None), ([["other.py"]], "commit2")])
def test_too_many_edits_that_are_needed_together_name_at_most_their_commit(earlier, commit):
    finding, _ = triaged(bad_with(*PATHS[:7]), *earlier, PATHS[:8])
    assert (finding.edit.lines, finding.edit.commit) == ((), commit)


def test_a_hunk_that_replaces_line_for_line_is_narrowed_to_one_line():
    class ThreeLinesEach(SimulatedHistory):
        """Edits lines 7 to 9 of each file, of which only line 8 has an effect."""

        def diff(self, start, end):
            diff = super().diff(start, end)
            return replace(diff, hunks=tuple(replace(hunk, old=(6, 9), new=(6, 9)) for hunk in diff.hunks))

        def applied_in(self, variant):
            hunks = tuple(hunk for hunk in variant.hunks if 7 in range(*hunk.new))
            return super().applied_in(replace(variant, hunks=hunks))

        def lines_of(self, hunk, commit):
            return Lines(hunk.path, hunk.new[0] + 1, hunk.new[1])

    finding = Suite({TEST: bad_with("b.py")}, history=ThreeLinesEach([["a.py", "b.py"]])).triage()[TEST]
    assert finding.edit.lines == (Lines("b.py", 8, 8),)


def test_a_deleted_definition_that_new_code_replaces_gives_only_its_commit():
    class Deletes(SimulatedHistory):
        def diff(self, start, end):
            diff = super().diff(start, end)
            hunks = (replace(hunk, new=(6, 6)) if hunk.only_rewires else hunk for hunk in diff.hunks)
            return replace(diff, hunks=tuple(hunks))

    history = Deletes([["other.py"], ["old.py", "new.py"]], imports=("old.py",), additions=("new.py",))
    edit = Suite({TEST: bad_with("old.py")}, history=history).triage()[TEST].edit
    assert (edit.lines, edit.commit) == ((), "commit2")


def test_a_traced_run_that_passes_rules_out_no_suspect():
    def passes_when_traced(process):
        return 0.1 if process.trace else bad_with("kernel.cu")(process)

    finding, _ = triaged(passes_when_traced, ["unused.py", "kernel.cu"], needs_build=True)
    assert [lines.path for lines in finding.edit.suspects] == ["unused.py", "kernel.cu"]
