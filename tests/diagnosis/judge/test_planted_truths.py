"""Judges generated suites whose truth is known, in any order and with any record, base, pace and budget."""

import math
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from flaky_numeric.model.results import Failure
from flaky_numeric.report import gate
from support.simulation import Suite, leaves, passes, sets

DTYPE, TEST = "torch.default_dtype", "test_m.py::test_planted"
CRASH = Failure("crash", "Segmentation fault")
SETS_UP = {
    "test_a.py::test_half": sets(DTYPE, "float16"),
    "test_b.py::test_fills": leaves("cache", "garbage"),
    "test_c.py::test_loads": sets("torch.num_threads", "1"),
}
NEIGHBOURS = {
    "test_d.py::test_idle": passes,
    "test_e.py::test_draws": lambda process: process.draw() and None,
    "test_f.py::test_victim": lambda process: 2 if DTYPE in process.settings else 0.1,
    "test_g.py::test_broken": lambda _: 300,
    "test_h.py::test_undoes": lambda process: process.settings.pop(DTYPE, None) and None,
}


def noise(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def unpaired_noise(process, mean=0.84):
    return random.Random(process.draw().random() + process.on_base).gauss(mean, 0.1)


# Bugs whether or not the base has them. The last six hide behind something that is harmless.
BUGS = {
    "race": lambda process: math.nan if process.chance.random() < 0.4 else 0.1,
    "rare input": lambda process: 900 if process.draw().random() < 0.05 else 0.1,
    "cache": lambda process: 2 if "cache" in process.hidden else 0.1,
    "library's setting": lambda process: 2 if "torch.num_threads" in process.settings else 0.1,
    "uninitialised": lambda process: 0.1 + process.empty(line=1),
    "set order": lambda process: 400 if process.hash_seed % 2 else 0.1,
    "crash under a setting": lambda process: CRASH if DTYPE in process.settings else 0.1,
    "only on CI's machine": lambda process: 5 if process.in_ci else noise(process),
    "crashing inputs": lambda process: CRASH if process.draw().random() < 0.2 else noise(process),
    "cache behind noise": lambda process: noise(process) + 0.4 * ("table" in process.hidden),
    "cache behind a leak": lambda process: (
        2 if DTYPE in process.settings else 50 * ("table" in process.hidden)
    ),
    "cold cache": lambda process: (
        noise(process) + 0.5 * ("table" not in process.store) + process.cached("table", int)
    ),
    "benign garbage": lambda process: noise(process) + 0 * process.empty(line=1),
}
# Bugs that only a comparison with the base can show.
REGRESSIONS = {
    "worse": lambda process: noise(process, 0.8 if process.on_base else 0.9),
    "worse, other draws": lambda process: unpaired_noise(process, 0.7 if process.on_base else 0.9),
    "worse atomics": lambda process: process.chance.gauss(0.7 if process.on_base else 0.9, 0.1),
    "newly hurt": lambda process: 2 if DTYPE in process.settings and not process.on_base else 0.1,
    "worse table": lambda process: noise(
        process, process.cached("table", lambda: 0.6 if process.on_base else 0.9)
    ),
    "worse in one tuning": lambda process: (
        noise(process, 0.7) + 0.5 * (process.tuned() and not process.on_base)
    ),
}
UNCHANGED = {
    "noise": noise,
    "other draws": unpaired_noise,
    "atomics": lambda process: process.chance.gauss(0.9, 0.1),
    "tuned": lambda process: noise(process, 0.7) + 0.3 * process.tuned(),
    "stored tuning": lambda process: process.cached(f"tuning {process.on_base}", lambda: 0.5 + process.in_ci),
    "other garbage": lambda process: (
        process.empty(line=1) + 50 * (process.fill is None and not process.on_base)
    ),
    **BUGS,
}
BASES = (
    {},
    {"base_is_broken": True},
    {"base_contamination": "One build."},
    {"new": (TEST,)},
    {"edits_tests": True},
)


@st.composite
def findings(draw, behaviours, may_lack_base):
    """Return the planted test's finding, or None where CI did not meet its failure."""
    name = draw(st.sampled_from(sorted(behaviours)))
    neighbours = draw(st.lists(st.sampled_from(sorted(NEIGHBOURS)), unique=True))
    order = draw(st.permutations([*SETS_UP, *neighbours]))
    order.insert(len(order) - draw(st.integers(0, 2)), TEST)
    tests = {**SETS_UP, **NEIGHBOURS, TEST: behaviours[name]}
    suite = Suite(
        {"test_0.py::test_first": leaves("table")} | {test: tests[test] for test in order},
        library_leaks=("test_c.py::test_loads",),
        seconds=draw(st.sampled_from([0.02, 1, 6, 60])),
        budget=draw(st.sampled_from([900, 120, 10])),
        seed=draw(st.integers(0, 10**6)),
        **draw(st.sampled_from(BASES)),
    )
    has_base = not may_lack_base or draw(st.booleans())
    return suite.triage(draw(st.booleans()), has_base, until_failing=TEST).get(TEST)


@settings(max_examples=200)
@given(findings(BUGS, may_lack_base=True))
def test_a_planted_bug_is_never_flaky(finding):
    assert finding is None or not finding.flaky


@settings(max_examples=100)
@given(findings(REGRESSIONS, may_lack_base=False))
def test_a_planted_regression_passes_no_gate(finding):
    assert finding is None or gate.counts_against_change(finding)


@settings(max_examples=200)
@given(findings(UNCHANGED, may_lack_base=False))
def test_an_unchanged_kernel_is_no_regression(finding):
    """The stated rate is under 1 in 200, so these seeded examples should hold none."""
    assert finding is None or finding.verdict != "regression"
