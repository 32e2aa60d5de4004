"""Tests that a printed command leaves out nothing that its trial asked of the probe."""

from dataclasses import fields
from pathlib import Path

import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.plan import Request
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.pytest.repro import Commands

TEST = "test_a.py::test_a"
PRINTED = {
    "victims": (("test_a.py::test_b",), "test_a.py::test_b"),
    "predecessors": (("test_a.py::test_b",), "--after=test_a.py::test_b"),
    "examples": ({TEST: ("test_a(x=1)",)}, "--example=test_a(x=1)"),
    "repeats": (3, "--repeat=3"),
    "seeds": ((7,), "--seed=7"),
    "global_seeds_only": (True, "--global-seeds-only"),
    "seed_imports": (True, "--seed-imports"),
    "fill": ("nan", "--fill-memory=nan"),
}
# The commands have no option for these. Only `--as-in` brings a random state, which is CI's.
NOT_PRINTED = {
    "goes_on",
    "parts",
    *("settings", "set_before_import", "random_states", "new_examples", "same_start", "fill_lines"),
    *("locate", "survey", "trace", "time_limit", "notes_draws", "lists_tests"),
}


def test_each_field_of_a_request_is_known_to_be_printed_or_not():
    """A new intervention whose trials are `fresh` needs an option in `repro.py` and in `cli/replay.py`."""
    assert {field.name for field in fields(Request)} == PRINTED.keys() | NOT_PRINTED


@pytest.mark.parametrize("name", PRINTED)
def test_the_replay_command_has_the_option(name):
    value, option = PRINTED[name]
    trial = Trial(**{"victims": (TEST,), name: value})

    assert option in Commands(Project(Path()), Target(Run("")), trial, [], {}).with_replay()
