"""Tests what is read from traced runs: the operation that varies, the float64 reading, and ties."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.locate.precision import reading_of
from flaky_numeric.model.report import Origin
from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.probe.protocol.traces import Errors, Indices, Side, Sides, Step, Traced
from flaky_numeric.report.causes import causes_of
from flaky_numeric.report.text import advice, headlines
from support.simulation import ATOL, Suite, measurement

TEST, LINE = "test_a.py::test_kernel", Location("test_a.py", 9)


def triaged(behaviour):
    return Suite({TEST: behaviour}).triage(until_failing=TEST)[TEST]


def sides(kernel, reference, gap=0.0, miss=0.02, elements=4096, reference_bits=16, **of_kernel):
    def side(distance, by_library, bits):
        errors = Errors((distance, distance), 3e-3, miss, gap)
        return Side(True, by_library, True, False, False, bits, bits, errors, errors)

    return Sides(
        replace(side(kernel, True, 16), **of_kernel), side(reference, False, reference_bits), elements
    )


FLOAT32 = {"bits": 32, "working_bits": 32}
WRONG_IN_SMALL_VALUES = Errors((2e-3, 2e-3), 1e-5, 2e-3, 2e-3)


@pytest.mark.parametrize("is_swapped", [False, True], ids=["kernel first", "reference first"])
@pytest.mark.parametrize(
    ("measured", "reading"),
    [
        (sides(3e-3, 3e-3), "within-rounding"),
        (sides(5e-3, 0), "within-rounding"),
        (sides(3e-3, 2e-2), "reference-imprecise"),
        (sides(2e-2, 3e-3), "less-accurate"),
        (sides(2e-2, 8e-3, gap=2e-2), "formula-differs"),
        (sides(2e-2, 3e-3, gap=4e-3), "less-accurate"),
        (sides(2e-2, 3e-3, gap=2e-2, is_followed=False), "less-accurate"),
        (sides(2e-2, 0, bits=32), "within-rounding"),
        (sides(2e-2, 0, bits=64), None),
        (sides(2e-2, 3e-3, elements=1), None),
        (sides(0.2, 3e-3, elements=1), "less-accurate"),
        (sides(0.5, 0, reference_bits=32, **FLOAT32), "less-accurate"),
        (sides(0.5, 0, reference_bits=64, **FLOAT32), None),
        (sides(0.5, 0, reference_bits=64, is_followed=False, **FLOAT32), None),
        (sides(50, 0, reference_bits=64, is_followed=False, **FLOAT32), "less-accurate"),
        (sides(0.5, 0, reference_bits=64, bits=32), "less-accurate"),
        (sides(3e-3, 3e-3, at_miss=WRONG_IN_SMALL_VALUES), "formula-differs"),
        (sides(2e-2, 3e-3, has_coarser_inputs=True), None),
        (sides(2e-2, 3e-3, has_steps=True), None),
        (sides(2e-2, 3e-3, gap=2e-2, has_steps=True), "formula-differs"),
        (sides(2e-2, 3e-3, by_library=False), None),
        (sides(3e-3, 3e-3, by_library=False), "within-rounding"),
    ],
)
def test_readings(measured, reading, is_swapped):
    found = reading_of(
        replace(measured, first=measured.second, second=measured.first) if is_swapped else measured
    )
    assert (found and found.reading) == reading


def test_an_unseen_kernel_that_is_wrong_in_its_small_values_is_not_within_rounding():
    measured = sides(3e-3, 3e-3, is_followed=False, at_miss=WRONG_IN_SMALL_VALUES)
    exact = replace(measured.second, at_miss=Errors((1e-5, 1e-5), 1e-5, 2e-3, 2e-3))
    assert reading_of(replace(measured, second=exact)) is None


@pytest.mark.parametrize("lack", ["is_followed", "has_arithmetic"])
def test_a_reference_that_cannot_be_followed_gives_no_reading(lack):
    measured = sides(2e-2, 0)
    assert reading_of(replace(measured, second=replace(measured.second, **{lack: False}))) is None


def noise_with(measured, traced_factor=1.0):
    def behaviour(process):
        ratio = process.draw().gauss(0.8, 0.15) * (traced_factor if process.trace else 1)
        errors = replace(measured.first.overall, miss=measured.first.overall.miss * ratio * ATOL)
        process.traced = Traced(sides=replace(measured, first=replace(measured.first, overall=errors)))
        return ratio

    return behaviour


@pytest.mark.parametrize(
    ("measured", "is_suggested"),
    [
        (sides(3e-3, 3e-3, miss=1), True),
        (sides(3e-3, 2e-2, miss=1), False),
        (sides(2e-2, 3e-3, miss=1), False),
    ],
)
def test_a_wider_bound_is_withheld_where_a_side_should_be_mended(measured, is_suggested):
    finding = triaged(noise_with(measured))
    assert finding.flaky and finding.precision and bool(finding.suggestion) == is_suggested


def test_an_imprecise_reference_does_not_get_advice_to_mend_the_library():
    fix = advice.fix(triaged(noise_with(sides(3e-3, 2e-2, miss=1))))
    assert "reference" in fix and "code under test" not in fix


def test_a_traced_run_counts_only_if_it_has_the_error():
    assert triaged(noise_with(sides(3e-3, 2e-2, miss=1), traced_factor=1.1)).precision is None


def test_two_tensors_that_the_assertion_is_not_about_give_no_reading():
    assert triaged(noise_with(sides(3e-3, 2e-2, miss=7))).precision is None


def on_some_inputs(generator):
    return generator.uniform(0.2, 3) if generator.random() < 0.25 else generator.uniform(0.05, 0.1)


def with_gap(draw, figures=measurement, gap=lambda error: error):
    """Make a test whose sides differ in float64 by `gap` of the error that it measures."""

    def behaviour(process):
        measured = figures(draw(process.draw()))
        error = measured.max_abs
        process.traced = Traced(sides=sides(error, 0, gap=gap(error), miss=error))
        return measured

    return behaviour


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("behaviour", "flaky"),
    [
        (with_gap(on_some_inputs), False),
        (with_gap(on_some_inputs, gap=lambda error: error / 3), True),
        (with_gap(lambda generator: generator.gauss(0.85, 0.1)), True),
        (with_gap(lambda generator: abs(generator.gauss(0, 0.5))), True),
        (with_gap(lambda generator: generator.gauss(0, 0.5) ** 2, gap=math.sqrt), True),
        (with_gap(on_some_inputs, lambda ratio: replace(measurement(ratio), max_abs=1 + ratio / 9)), True),
        (with_gap(on_some_inputs, lambda size: replace(measurement(0.8 + size / 5), max_abs=size)), True),
    ],
    ids=["formula", "rounding", "quantiser", "sampling", "squared", "relative bound", "scale varies"],
)
def test_a_miss_that_stays_in_float64_is_noise_only_if_every_seed_has_the_error(behaviour, flaky, recorded):
    suite = Suite({TEST: behaviour})
    finding = suite.triage(recorded)[TEST]
    assert (finding.verdict, finding.flaky, finding.introduced) == ("seed-sensitive", flaky, False)
    assert any("neither rounding nor noise" in note for note in finding.notes) is not flaky
    assert [trace.subject for trace in suite.traces].count("float64") == 1


def test_a_heavy_tail_on_the_same_inputs_is_not_put_down_to_the_inputs():
    def varies(process):
        measured = measurement(on_some_inputs(process.chance))
        process.traced = Traced(sides=sides(measured.max_abs, 0, gap=measured.max_abs, miss=measured.max_abs))
        return measured

    assert not any("Only some inputs" in note for note in triaged(varies).notes)


def test_no_early_end_makes_a_difference_of_formulas_flaky():
    whole = Suite({TEST: with_gap(on_some_inputs)})
    whole.triage()
    for count in range(1, len(whole.trials)):
        assert not Suite(whole.tests).triage(stop_after=count)[TEST].flaky


def test_a_reading_never_makes_a_failure_flaky():
    def behaviour(process):
        process.traced = Traced(sides=sides(3e-3, 3e-3, miss=2 * ATOL))
        return 2.0

    finding = triaged(behaviour)
    assert (finding.precision.reading, finding.verdict, finding.flaky) == (
        "within-rounding",
        "reproducible",
        False,
    )


@pytest.mark.parametrize(
    ("failure", "flaky"),
    [
        (Failure("other", "RuntimeError: no", "RuntimeError"), True),
        (Failure("crash", "it died"), False),
        (500.0, False),
    ],
    ids=["refused", "crash", "gross miss"],
)
def test_a_traced_run_is_excused_only_what_tracing_can_cause(failure, flaky):
    assert (
        triaged(lambda process: failure if process.trace else process.draw().gauss(0.8, 0.15)).flaky == flaky
    )


def nondeterministic(step_for, is_steady_when_traced=False):
    def behaviour(process):
        ratio = 0.9 if process.trace and is_steady_when_traced else process.chance.gauss(0.8, 0.15)
        noise = process.chance.getrandbits(32)
        first, last = (
            Step("aten.mul", (1,), (2,), Location("k.py", 1)),
            Step("aten.div", (noise,), (noise,), LINE),
        )
        process.traced = Traced(steps=(first, step_for(noise), last))
        return ratio

    return behaviour


@pytest.mark.parametrize(
    ("step_for", "difference", "line"),
    [
        (lambda noise: Step("aten.index_add", (2,), (noise,), Location("k.py", 5), (None,)), "result", 5),
        (lambda noise: Step("aten.mean", (noise,), (3,), LINE, (Location("k.py", 4),)), "unseen-write", 4),
        (lambda noise: Step(f"aten.op{noise}", (2,), (3,), Location("k.py", 6)), "other-operation", 6),
    ],
)
def test_the_first_operation_that_differs_is_the_origin(step_for, difference, line):
    finding = triaged(nondeterministic(step_for))
    assert (finding.operation.difference, finding.origin) == (difference, Origin("k.py", line))
    assert f"`k.py:{line}`" in headlines.headline(causes_of([finding])[0])


def test_no_operation_is_named_where_tracing_stops_the_error_from_moving():
    finding = triaged(
        nondeterministic(lambda noise: Step("aten.rand", (), (noise,), LINE), is_steady_when_traced=True)
    )
    assert (finding.verdict, finding.origin) == ("nondeterministic", None)


def indices(tied_share, line=LINE):
    def behaviour(process):
        chance = process.draw()
        if chance.random() < 0.6:
            return None
        process.traced = Traced(indices=Indices(line, "torch.topk" if chance.random() < tied_share else None))
        miss = Measurement(
            max_abs=float(chance.randrange(50, 300)), ratio=float("inf"), mismatched=2, total=48
        )
        return Failure("numeric", "ids differ", "AssertionError", (LINE,), miss)

    return behaviour


def test_indices_that_differ_at_ties_are_no_bug_and_not_flaky():
    finding = triaged(indices(tied_share=1))
    assert (finding.verdict, finding.flaky, finding.suggestion) == ("seed-sensitive", False, None)
    assert finding.origin == Origin(LINE.path, LINE.line) and not any("bug" in note for note in finding.notes)


@pytest.mark.parametrize(
    "behaviour", [indices(0.9), indices(1, Location("test_a.py", 3))], ids=["some", "elsewhere"]
)
def test_ties_explain_nothing_unless_they_are_every_failure(behaviour):
    finding = triaged(behaviour)
    assert (finding.verdict, finding.tie) == ("intermittent-bug", None)


def test_nondeterminism_is_not_read_from_a_traced_run_that_passes():
    def behaviour(process):
        ratio = 0.9 if process.trace else process.chance.gauss(0.8, 0.15)
        process.traced = Traced(sides=sides(3e-3, 3e-3, miss=ratio * ATOL))
        return ratio

    assert triaged(behaviour).precision is None


@pytest.mark.parametrize("settles", [True, False], ids=["found at once", "found anew each time"])
def test_rounded_inputs_are_taken_as_exact_in_a_second_traced_run(settles):
    def behaviour(process):
        is_exact = process.trace and suite.traces[-1].inputs and settles
        measured = replace(sides(3e-3, 3e-3, miss=2 * ATOL), rounded_inputs=() if is_exact else (4,))
        process.traced = Traced(sides=measured)
        return 2.0

    suite = Suite({TEST: behaviour})
    assert (suite.triage()[TEST].precision is not None) is settles
    assert [trace.inputs for trace in suite.traces] == [(), (4,)]


def test_noise_without_torch_is_neither_traced_nor_run_with_deterministic_algorithms():
    class WithoutTorch(Suite):
        def run(self, trial, *arguments):
            return replace(super().run(trial, *arguments), versions={})

    suite = WithoutTorch({TEST: lambda process: process.chance.gauss(0.8, 0.15)})
    assert suite.triage()[TEST].verdict == "nondeterministic"
    assert not any(trial.trace or trial.settings for trial in suite.trials)


def test_a_trace_that_the_runs_before_it_have_spoilt_gets_a_process_of_its_own():
    rounding = with_gap(lambda generator: generator.gauss(0.85, 0.1), gap=lambda error: 0)

    def behaviour(process):
        has_swept = process.choices.setdefault("swept", False) or process.forced_seed is not None
        process.choices["swept"] = has_swept
        measured = rounding(process)
        return 0.5 if process.trace and has_swept else measured

    suite = Suite({TEST: behaviour})
    assert suite.triage(recorded=True)[TEST].precision
    assert len(suite.traces) == 2
