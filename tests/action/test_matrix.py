"""Tests how failures are split among rerun jobs."""

import json
from dataclasses import replace

import pytest

from flaky_numeric.action.matrix import in_share, matrix_of
from flaky_numeric.config import Config
from flaky_numeric.model.results import Run
from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.results.load import load_results
from support.samples import case_of, junit, testcase


def case(leg):
    return case_of("tests/test_a.py::test_a", Run("results.xml", device="NVIDIA H100", leg=leg))


def test_a_rerun_with_the_projects_patterns_finds_the_share_that_was_planned_without(tmp_path):
    (tmp_path / "results.xml").write_text(junit(testcase("test_a", "KernelError: drift 3 of 2")))
    configs = Config(), Config(patterns=(r"drift (?P<value>\d+) of (?P<bound>\d+)",))
    planned, rerun = (load_results(["results.xml"], tmp_path, config).cases for config in configs)
    assert planned[0].failure.kind != rerun[0].failure.kind
    assert in_share(rerun, matrix_of(planned, 2, ["gpu"])[0]["share"]) == list(rerun)


def test_a_suspect_is_the_same_with_and_without_a_checkout():
    with_checkout, without = (
        replace(case(""), failed=replace(case("").failed, changes=(StateChange("env.A", "1", name),)))
        for name in ("tests/test_b.py::test_b", "tests.test_b::test_b@gpu")
    )
    assert in_share([with_checkout], matrix_of([without], 1, [])[0]["share"])


def test_each_leg_has_entries_of_its_own_with_its_values():
    legs = [{"torch": "2.9", "image": {"tags": ["a", 1]}}, {"torch": "2.10"}]
    cases = [case(json.dumps(leg, indent=2)) for leg in legs]
    matrix = matrix_of(cases, 1, ["gpu"])
    assert [entry["leg"] for entry in matrix] == legs
    assert [in_share(cases, entry["share"]) for entry in matrix] == [[case] for case in cases]


@pytest.mark.parametrize(
    "leg",
    [
        *("", "null", "[1]", "{", '{"a": NaN}', '{"a": 1e999}', '{"a": "x\\ny"}', '{"${{ a }}": 1}'),
        *('{"a": [[[[1]]]]}', json.dumps({"a": "x" * 2_000}), '{"a":' + "[" * 9_000, '{"a": "\ud800"}'),
    ],
    ids=lambda leg: ascii(leg[:12]),
)
def test_a_leg_that_is_no_small_plain_object_is_empty(leg):
    assert matrix_of([case(leg)], 1, ["gpu"])[0]["leg"] == {}
