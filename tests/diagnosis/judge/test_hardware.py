"""Checks that a pass counts only on CI's hardware, and that a rerun's crash stands in for CI's."""

import json

import pytest

from flaky_numeric.config import Config
from flaky_numeric.diagnosis.batch import split_by_victim
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.comparison import has_new_symptoms
from flaky_numeric.diagnosis.evidence.explanations import NotRerun
from flaky_numeric.diagnosis.evidence.hardware import ran_on_ci_device
from flaky_numeric.diagnosis.evidence.ledger import Entry, Role
from flaky_numeric.diagnosis.evidence.samples import sample_of
from flaky_numeric.model.results import Case, FailedTest, Failure, Run
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.protocol.records import Conditions
from flaky_numeric.results.load import load_results
from support.samples import case_of

TEST = "test_a.py::test_a"
RECORD = {"recorded": True, "conditions": Conditions(), "versions": {"hip": "7.0"}}
FIRST_RELEASE = RECORD | {"conditions": None}
MI300, MI355 = "AMD Radeon Graphics (gfx942, 304 CUs)", "AMD Radeon Graphics (gfx950, 256 CUs)"
SLICE = "NVIDIA H100 80GB HBM3 MIG 1g.10gb"


@pytest.mark.parametrize(
    ("source", "in_ci", "in_trial", "counts"),
    [
        (RECORD, MI355, MI355, True),
        (RECORD, MI355, MI300, False),
        (RECORD, MI300, MI300.replace("304", "38"), False),
        (RECORD, "NVIDIA H200", "NVIDIA H200 NVL", False),
        (RECORD, "NVIDIA A100", "NVIDIA A100 80GB", False),
        (RECORD, "CPU", "Unnamed AMD GPU (gfx942)", False),
        (FIRST_RELEASE, "AMD Radeon Graphics", MI300, True),
        (FIRST_RELEASE, "AMD Instinct MI355X", MI300, False),
        (FIRST_RELEASE, "NVIDIA H100 80GB HBM3", SLICE, False),
        ({}, "H100", "NVIDIA H100 NVL", True),
        ({}, "H100", SLICE, False),
        ({}, "NVIDIA H100", "NVIDIA H100 80GB HBM3", True),
        ({}, "NVIDIA H200", "NVIDIA H200 NVL", False),
        ({}, "gfx942", MI300, True),
        ({}, "MI100", "Arcturus GL-XL [AMD Instinct MI100]", True),
        ({}, "cuda:0", "Unnamed GPU", True),
    ],
)
def test_whether_a_pass_counts(source, in_ci, in_trial, counts):
    assert ran_on_ci_device(case_of(TEST, Run("", device=in_ci, **source)), in_trial) == counts


@pytest.mark.parametrize(
    ("library", "conditions", "in_trial", "counts"),
    [
        ("hip", None, "Unnamed AMD GPU (gfx942)", True),
        ("hip", None, MI300, False),
        ("hip", {}, "Unnamed AMD GPU (gfx942)", False),
        ("numpy", None, "Unnamed AMD GPU (gfx942)", False),
    ],
)
def test_the_first_releases_cpu_may_be_a_gpu_without_a_name(tmp_path, library, conditions, in_trial, counts):
    events = [
        {"event": "session", "format": 1, "conditions": conditions},
        {"event": "device", "name": "CPU", "versions": {library: "7.0"}},
    ]
    record = "".join(json.dumps({"process": "main", **event}) + "\n" for event in events)
    (tmp_path / "results.flaky-numeric.jsonl").write_text(record)
    (run,) = load_results(["results.xml"], tmp_path, Config()).runs
    assert ran_on_ci_device(case_of(TEST, run), in_trial) == counts


def died(kind, words, in_ci="crash"):
    case = Case(FailedTest(TEST, TEST, Failure(in_ci, "It died.")), Run(""))
    attempt = Attempt(TEST, "failed", Failure(kind, f"{words}\nCode -6."), has_died=True)
    return case, sample_of(Trial((TEST,)), Outcome((attempt,)), case)


@pytest.mark.parametrize(
    ("kind", "reported"),
    [("device-fault", "device-fault"), ("out-of-memory", "out-of-memory"), ("timeout", "crash")],
)
def test_any_death_but_a_hang_gives_cis_crash_its_kind(kind, reported):
    case, sample = died(kind, "Last words")
    evidence = Evidence(case, NotRerun(), Baseline(BaseResult.NO_BASE))
    evidence.ledger.append(Entry(Role.ALONE, sample))
    assert evidence.failure.kind == reported
    assert evidence.failure.message.startswith("Last words") == (kind == reported)


def test_a_death_for_want_of_memory_still_speaks_against_a_flake_and_ends_a_shared_trial():
    _, sample = died("out-of-memory", "std::bad_alloc", in_ci="numeric")
    assert sample.other_failures
    outcome = Outcome((*sample.other_failures, Attempt("later", "broken")))
    assert list(split_by_victim(Trial((TEST, "later")), outcome)) == [TEST]


def test_last_words_that_differ_between_processes_do_not_blame_the_change():
    change, base = (died("device-fault", f"[pid {pid}] GPU Hang")[1] for pid in (1, 2))
    assert not has_new_symptoms(change, base)
    assert has_new_symptoms(change, died("crash", "[pid 1] GPU Hang")[1])
