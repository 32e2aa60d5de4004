"""Tests which trials of several failures become one process."""

from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.batch import side_by_side
from flaky_numeric.model.trials import Attempt, Outcome, Trial


def processes_for(first, second):
    """Return the victims of each process, where two tests each want one trial."""

    def wanting(trial):
        yield trial

    wanted = {"a": replace(first, victims=("a",)), "b": replace(second, victims=("b",))}
    steps = side_by_side({test: wanting(trial) for test, trial in wanted.items()})
    processes, outcome = [], None
    with pytest.raises(StopIteration):
        while trial := steps.send(outcome):
            processes.append(sorted(trial.victims))
            outcome = Outcome(tuple(Attempt(test, "passed") for test in trial.victims))
    return processes


def test_trials_that_differ_only_in_what_follows_them_share_a_process():
    assert processes_for(Trial(()), Trial((), followed_by=(Trial(("b",)),))) == [["a", "b"]]


@pytest.mark.parametrize("hint", ["fresh", "independent", "libraries_first"])
def test_equal_trials_that_must_start_differently_share_no_process(hint):
    assert processes_for(Trial(()), Trial((), **{hint: True})) == [["a"], ["b"]]


def test_tests_that_want_different_seeds_share_a_process():
    assert processes_for(Trial((), seeds=(1,)), Trial((), seeds=(2, 3))) == [["a", "b"]]


def test_seeds_that_govern_the_imports_share_a_process_only_if_they_are_equal():
    first, second = (Trial((), seeds=(seed,), seed_imports=True) for seed in (1, 2))

    assert processes_for(first, second) == [["a"], ["b"]]
    assert processes_for(first, first) == [["a", "b"]]


def test_trials_that_ask_about_other_tests_share_no_process():
    def wanting(trial):
        yield trial

    steps = side_by_side({test: wanting(Trial((test, "skipped"))) for test in "ab"})
    assert next(steps).victims == ("a", "skipped")
