"""Tests that plans reach the probe unchanged, and that events come back unchanged."""

import json
import math
import os
from dataclasses import replace

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.handover import TRIAL_VARIABLE
from flaky_numeric.probe.protocol.journal import FORMAT, Journal, portable
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.plan import Plan, Survey, read_plan
from flaky_numeric.probe.protocol.records import Conditions, LeftState, Location, StateChange, from_json
from flaky_numeric.probe.protocol.traces import Step, Trace, Traced
from flaky_numeric.probe.subprocesses.mailbox import ChildFindings
from flaky_numeric.results.read_journal import read_events
from flaky_numeric.runners.pytest.launch import TrialFiles

TEST = "test_a.py::test_a"
LINE = Location("test_a.py", 3)
CHANGE = StateChange("lib.mode", "'fast'", TEST, LINE, by_test_code=False, kind="attribute")
STATE = LeftState("key", CHANGE, "recipe")
COMPARISON = events.Comparison(Measurement(max_abs=math.inf, ratio=0.0, exact=True), LINE)


def written(tmp_path, *journalled):
    journal = Journal(tmp_path / "journal", "gw0")
    for event in journalled:
        journal.write(event)
    journal.close()
    return tmp_path / "journal"


def test_the_probe_reads_the_plan_that_the_runner_wrote(tmp_path):
    trial = Trial(
        (TEST,),
        ("test_a.py::test_b[" + os.fsdecode(b"\xff") + "]",),
        settings={"env.A": None},
        random_states={TEST: {"torch": "abc"}},
        examples={TEST: ("test_a(x=1)",)},
        seeds=(0, 1),
        fill="nan",
        fill_lines=(LINE,),
        survey=Survey(reset=(STATE,)),
        trace=Trace("float64", inputs=(1,), atol=1e-3),
        time_limit=2.5,
        hash_seed=1,
    )
    sent = Plan("root", trial.request, undo=("scratch", ("project",), 1.5), serve_after=())

    received = read_plan(TrialFiles(tmp_path, sent).variables[TRIAL_VARIABLE])

    assert replace(received, journal="") == sent


def test_the_runner_reads_the_events_that_the_probe_wrote(tmp_path):
    traced = Traced(steps=(Step("aten.add", (1,), (2,), LINE, (None,)),))
    sent = [
        events.Session(FORMAT, conditions=Conditions(variable_names=frozenset({"A", "B"}))),
        events.End(TEST, 0.0, seed=0, drew=frozenset({"torch"}), comparisons=(COMPARISON,), traced=traced),
        events.Left((STATE,)),
        events.Finish(),
    ]

    assert list(read_events(written(tmp_path, *sent))) == [("gw0", event) for event in sent]


def test_a_childs_figures_reach_its_parent_even_if_they_are_not_finite():
    sent = ChildFindings("rank", 1, comparisons=(COMPARISON,))

    assert from_json(ChildFindings, json.loads(json.dumps(portable(sent), allow_nan=False))) == sent


def test_lines_have_the_keys_that_the_step_looks_for_and_a_passing_test_has_no_others(tmp_path):
    session, end = written(tmp_path, events.Session(FORMAT), events.End(TEST, 0.5)).read_text().splitlines()

    assert '"options": []' in session
    assert end == f'{{"event": "end", "process": "gw0", "test": "{TEST}", "seconds": 0.5}}'


def test_a_device_has_its_count_even_if_that_is_unknown(tmp_path):
    assert json.loads(written(tmp_path, events.Device("CPU")).read_text())["count"] is None


def test_an_unknown_event_is_refused(tmp_path):
    (tmp_path / "journal").write_text('{"event": "party", "process": "main"}\n')

    with pytest.raises(UnusableInput, match="line 1 is not an event: Invalid value 'party'"):
        list(read_events(tmp_path / "journal"))


def test_start_hints_are_no_part_of_a_trials_identity():
    trial = Trial((TEST,))
    hinted = replace(trial, fresh=True, independent=True, libraries_first=True, followed_by=(trial,))

    assert hinted == trial
    assert hinted.start_hints != trial.start_hints
    assert replace(trial, hash_seed=1) != trial
