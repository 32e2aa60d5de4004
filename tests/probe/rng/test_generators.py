"""Tests how the states of random generators are taken and restored.

CUDA's generators exist only once CUDA has started. CPU tensors stand in for their states.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
import torch

from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.rng import generators
from support.running import outcome_of


def test_a_generator_that_starts_during_a_test_is_taken_at_its_seed(monkeypatch):
    seed, offset = [7] * 8, [4, *[0] * 7]
    started = SimpleNamespace(get_state=lambda: torch.tensor(seed + offset, dtype=torch.uint8))
    monkeypatch.setattr(torch.cuda, "default_generators", [started] * 2)
    state = generators.with_late_starters({"cuda:0": "taken before"})
    assert (state["cuda:0"], state["cuda:1"].tolist()) == ("taken before", seed + [0] * 8)


def test_numpys_state_is_taken_whole_whatever_was_taken_before():
    for seed, normals in ((0, 0), (0, 0), (0, 2), (0, 1), (0, 2), (1, 0), (0, 0)):
        numpy.random.seed(seed)
        numpy.random.randn(normals)
        assert (
            generators.encode(generators.capture())["numpy"]
            == generators.encode({"numpy": numpy.random.get_state()})["numpy"]
        )


def test_numpys_generator_is_taken_when_a_test_is_the_first_to_load_it(project):
    test = "import numpy\ndef test_a(): raise ValueError(numpy.random.rand())"
    trial = Trial(("test_a.py::test_a",), fresh=True)
    first = outcome_of(project.write({"test_a.py": test}), trial).attempts[0]
    again = outcome_of(project, replace(trial, random_states={first.test: first.random_state})).attempts[0]
    assert (again.failure.message, again.drew) == (first.failure.message, {"numpy"})


OWN_GENERATORS = """
    import os, numpy, pytest

    @pytest.fixture(scope="module")
    def wide():
        return numpy.random.default_rng()

    def test_first(wide):
        pass

    @pytest.fixture(scope="session")
    def widest():
        return numpy.random.default_rng()

    def test_draws(widest, wide):
        numpy.random.RandomState(0)
        assert (numpy.random.default_rng().random(), numpy.random.RandomState().rand()) == ()

    def test_forks():
        reader, writer = os.pipe()
        if not os.fork():
            os.write(writer, numpy.random.default_rng().bytes(8))
            os._exit(0)
        assert os.read(reader, 8) != numpy.random.default_rng().bytes(8)
    """


@pytest.mark.parametrize("repeats", [1, 3])
def test_unseeded_generators_are_given_the_entropy_of_another_run(project, repeats):
    test, project = "test_a.py::test_draws", project.write({"test_a.py": OWN_GENERATORS})
    (first,) = outcome_of(project, Trial((test,), ("test_a.py::test_first",))).attempts
    again = outcome_of(project, Trial((test,), random_states={test: first.random_state}, repeats=repeats))
    assert [run.failure.message for run in again.attempts] == [first.failure.message] * repeats


def test_a_fork_does_not_repeat_its_parents_entropy(project):
    test = "test_a.py::test_forks"
    trial = Trial((test,), random_states={test: {generators.ENTROPY: "1 2"}})
    assert outcome_of(project.write({"test_a.py": OWN_GENERATORS}), trial).attempts[0].status == "passed"


def test_a_fixture_that_stood_already_gets_none_of_the_tests_entropy(project):
    source = OWN_GENERATORS + "\n    def test_wide(wide):\n        assert wide.random() == 0\n"
    test = "test_a.py::test_wide"
    trial = Trial((test,), random_states={test: {generators.ENTROPY: "1", generators.FIXTURES: ""}})
    (run,) = outcome_of(project.write({"test_a.py": source}), trial).attempts
    assert run.failure and str(numpy.random.default_rng(1).random()) not in run.failure.message


def test_a_librarys_import_takes_none_of_the_tests_entropy(project):
    source = """
        import sys, numpy.random

        def test_a():
            sys.path.append("site-packages")
            import library
            assert numpy.random.default_rng().random() == numpy.random.default_rng(1).random()
        """
    project.write(
        {"test_a.py": source, "site-packages/library.py": "import numpy; numpy.random.default_rng()"}
    )
    trial = Trial(("test_a.py::test_a",), random_states={"test_a.py::test_a": {generators.ENTROPY: "1"}})
    assert outcome_of(project, trial).attempts[0].status == "passed"


def test_draws_are_seen_although_a_fixture_puts_the_generator_back(project):
    source = """
        import random, numpy, pytest

        @pytest.fixture(autouse=True)
        def restored():
            states = random.getstate(), numpy.random.get_state()
            yield
            random.setstate(states[0])
            numpy.random.set_state(states[1])

        def test_draws():
            numpy.random.rand()

        def test_does_not():
            pass
        """
    trial = Trial(("test_a.py::test_draws", "test_a.py::test_does_not"))
    attempts = outcome_of(project.write({"test_a.py": source}), trial).attempts
    assert [attempt.drew for attempt in attempts] == [{"numpy"}, set()]
