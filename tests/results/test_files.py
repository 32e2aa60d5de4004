"""Tests reading JUnit files, in each dialect and when they are damaged."""

import pytest

from flaky_numeric.config import Config, load_config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.report.merge import from_files
from flaky_numeric.results.load import load_results
from support.samples import NEAR_MISS, junit, testcase

RED = junit(testcase("test_é"), testcase("test_red", NEAR_MISS))


@pytest.fixture
def load(tmp_path):
    def load(*contents):
        for number, content in enumerate(contents):
            (tmp_path / f"{number}.xml").write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return load_results(["*.xml"], tmp_path, Config())

    return load


def on(device, *cases):
    stated = f'<properties><property name="device" value="{device}"/></properties>'
    return junit(*cases).replace("<testcase", stated + "<testcase", 1)


@pytest.mark.parametrize(
    "saved",
    [
        RED.encode("utf-8-sig"),
        RED.replace("utf-8", "utf-16").encode("utf-16"),
        RED.encode("utf-16"),
        RED.replace("utf-8", "iso-8859-1").encode("latin-1"),
        RED.replace("\n", "\r\n"),
        RED.replace("AssertionError", "\x1b[31mAssertionError\x1b[0m"),
        RED.replace("AssertionError", "#x1B[31mAssertionError#x1B[0m"),
    ],
    ids=["bom", "utf-16", "saved again as utf-16", "latin-1", "crlf", "raw colour", "escaped colour"],
)
def test_a_file_as_it_was_saved_reads_like_a_clean_one(load, saved):
    assert from_files(load(saved)) == from_files(load(RED))


CONTROLS = [
    *("\x1b(B\x1b[m", "&#x1B;[31m", "&#27;[38:5:9m", "&#x001b;[?25l", "\x1b]8;;file:///a.py\x07", "\x1b"),
    *("\0", "\x08", "\uffff", "&#0;", "&#xD800;", "&#xFFFE;", "&#x110000;"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("control", CONTROLS, ids=ascii)
def test_control_characters_make_no_difference(load, control, encoding):
    spoiled = RED.replace("AssertionError", f"{control}AssertionError{control}") + control
    assert from_files(load(spoiled.encode(encoding))) == from_files(load(RED))


def test_colour_codes_as_pytest_spells_them_make_no_difference(load):
    spelled = RED.replace("AssertionError", "#x1B(B#x1B[mAssertionError#x1B[?25h")
    assert from_files(load(spelled)) == from_files(load(RED))


@pytest.mark.parametrize("shift", range(10))
def test_output_of_any_bytes_and_length_loses_nothing(load, shift):
    output = f"<system-out>{'x' * shift}{'&#x1B;[31m' * 7000}BYTES</system-out>"
    saved = junit(testcase("test_a", inside=output), testcase("test_NAME", NEAR_MISS))
    results = load(saved.replace("NAME", "&#x1B0;").encode().replace(b"BYTES", b"\x9b\xff\xc3"))
    assert [case.test.rpartition("::")[2] for case in results.cases] == ["test_ư"] and not results.unread


def test_a_file_that_was_cut_off_gives_what_is_whole(load):
    results = load(RED.replace("</testsuite></testsuites>", '<testcase name="test_cu'))
    assert len(results.cases) == 1 and results.unread == ("0.xml",) and results.warnings


BOMB = '<!DOCTYPE a [<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
UNUSABLE = {
    "empty": "",
    "not xml": "pytest: command not found",
    "unknown encoding": RED.replace("utf-8", "nonesuch"),
    "other xml": "<coverage/>",
    "entity bomb": f"{BOMB}]><testsuite>&e12;</testsuite>",
    "hidden entity": '<!DOCTYPE a [<!EN\x01TITY e "ha">]><testsuite>&e;</testsuite>',
    "no text encoding": RED.replace("utf-8", "zlib"),
    "nested": "<testsuite>" * 100_000,
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_a_bad_file_is_named_and_loses_no_good_one(load, kind):
    with pytest.raises(UnusableInput, match=r"0\.xml: \w"):
        load(UNUSABLE[kind])
    results = load(UNUSABLE[kind], RED)
    assert len(results.cases) == 1 and results.unread == ("0.xml",)


def test_retries_that_look_like_passes(load):
    cases = [testcase("test_a"), testcase("test_a"), testcase("test_b"), testcase("test_b", "assert 0")]
    counted_once = junit(*cases).replace('tests="4"', 'tests="2"')
    retried = {
        case.test.rpartition("::")[2]: case.failed.passed_on_retry for case in load(counted_once).cases
    }
    assert retried == {"test_a": True, "test_b": False}


def test_a_miss_that_passed_on_a_retry_is_a_failure_and_not_flaky_by_that_alone(load):
    tries = [f'<flakyFailure message="assert {error} &lt; 0.001"/>' for error in (0.002, 9.5)]
    report = from_files(load(junit(*(testcase(f"test_{n}", inside=xml) for n, xml in enumerate(tries)))))
    assert [(finding.passed_on_retry, finding.flaky) for finding in report.findings] == [
        (True, False),
        (True, False),
    ]


def test_a_teardown_error_does_not_hide_the_failure(load):
    teardown = '<error message="failed on teardown with &quot;OSError&quot;">OSError</error>'
    (case,) = load(junit(testcase("test_a", NEAR_MISS), testcase("test_a", inside=teardown))).cases
    assert case.failure.kind == "numeric" and not case.failed.passed_on_retry


def test_a_near_miss_does_not_hide_a_fault(load):
    fault = "RuntimeError: CUDA error: an illegal memory access was encountered"
    in_teardown = load(junit(testcase("test_a", NEAR_MISS, inside=f'<error message="{fault}"/>')))
    assert [case.failure.kind for case in in_teardown.cases] == ["device-fault"]
    in_two_files = load(*(on("H100", testcase("test_a", text)) for text in (NEAR_MISS, fault)))
    assert [case.failure.kind for case in in_two_files.cases] == ["numeric", "device-fault"]


def test_results_are_missing_if_no_test_ran_in_any_file(load):
    skipped = junit(testcase("test_a", inside="<skipped/>"))
    assert load(junit(), skipped).unread == ("*.xml",) and not load(RED, skipped).unread


def test_figures_that_are_only_in_the_output(load):
    output = "<system-out>max_abs=0.004 tol=0.001</system-out>"
    (case,) = load(junit(testcase("gemm", "Failed", "gemm", output))).cases
    assert case.failure.measurement.ratio == pytest.approx(4)


def test_a_disabled_test_did_not_pass(load):
    (run,) = load(
        '<testsuites><testcase classname="Gemm" name="DISABLED_Big" status="notrun"/></testsuites>'
    ).runs
    assert run.skipped == {"Gemm::DISABLED_Big"}


def test_each_device_keeps_its_result(load):
    red, green = testcase("test_a", NEAR_MISS), testcase("test_a")
    cases = load(on("H100", red), on("H100", red), on("MI300X", red), on("A100", green)).cases
    assert [(case.device, case.passed_on) for case in cases] == [("H100", ("A100",)), ("MI300X", ("A100",))]


def test_node_ids_are_resolved_against_the_checkout(load, tmp_path):
    (module := tmp_path / "packages/core/tests/test_mean.py").parent.mkdir(parents=True)
    module.write_text("class TestMean:\n    def test_a(self): ...")
    (case,) = load(junit(testcase("test_a[0.5::x]", "x", "tests.test_mean.TestMean"))).cases
    assert case.test == "packages/core/tests/test_mean.py::TestMean::test_a[0.5::x]"


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("pattern = []", "unknown field"),
        ("patterns = ['(']", "not a regular expression"),
        ("arms.a.settings = {'torch.typo' = 1}", "no setting"),
        ("=", "cannot be read"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, table, said):
    (tmp_path / "pyproject.toml").write_text(f"[tool.flaky-numeric]\n{table}\n")
    with pytest.raises(UnusableInput, match=said):
        load_config(tmp_path)


@pytest.mark.parametrize(
    ("message", "kinds"),
    [
        ("ValueError: overflow", ["other"]),
        ("AssertionError: Tensor-likes are not close!", ["numeric"]),
        ("contains 1 failed subtest", []),
    ],
)
def test_a_near_miss_keeps_the_failures_of_other_subtests_beside_it(load, message, kinds):
    (case,) = load(junit(testcase("test_a", NEAR_MISS, inside=f'<failure message="{message}"/>'))).cases
    assert (
        case.failure.kind == "numeric" and [failure.kind for failure in case.failed.further_failures] == kinds
    )


@pytest.mark.parametrize(("error", "further"), [("assert not [1]", 1), ("assert 0.002 &lt; 0.001", 0)])
def test_a_failure_at_another_line_is_kept_unless_both_are_near_misses(load, error, further):
    phases = (
        f"<error>{path}:3: in f\n    check()\nE   {error}</error>" for path in ("test_a.py", "conftest.py")
    )
    (case,) = load(junit(testcase("test_a", inside="".join(phases)))).cases
    assert len(case.failed.further_failures) == further


@pytest.mark.parametrize(("tag", "count"), [("failure", 2), ("rerunFailure", 0)])
def test_failing_subtests_are_counted_however_alike_and_retries_are_not(load, tag, count):
    (case,) = load(junit(testcase("test_a", NEAR_MISS, inside=f'<{tag} message="{NEAR_MISS}"/>'))).cases
    assert (len(case.failed.in_one_attempt), case.failed.further_failures) == (count, ())


def test_a_retry_in_one_file_does_not_hide_the_worse_miss_behind_anothers(load):
    retried = testcase("test_a", inside='<flakyFailure message="assert 9.5 &lt; 0.001"/>')
    device = '<properties><property name="device" value="H100"/></properties><testcase'
    files = (
        junit(test).replace("<testcase", device)
        for test in (testcase("test_a", "assert 0.002 < 0.001"), retried)
    )
    (case,) = load(*files).cases
    assert (case.failure.measurement.value, case.failed.passed_on_retry) == (9.5, False)
