"""Triages real GoogleTest, ctest and cargo projects, each with a planted fault."""

import os
import shutil
from pathlib import Path

import pytest

from support.samples import junit, testcase

GTEST = """
    #include <cfenv>
    #include <gtest/gtest.h>

    TEST(Modes, Innocent) {}
    TEST(Modes, RoundsUp) { std::fesetround(FE_UPWARD); }
    TEST(Modes, AlsoInnocent) {}

    TEST(Sum, Tenths) {
      volatile float sum = 0;
      for (int i = 0; i < 1000; ++i) sum += 0.1f;
      EXPECT_NEAR(sum, 100.0, 2e-3);
    }
    """
MANIFEST = '[package]\nname = "norms"\nversion = "0.1.0"\nedition = "2021"'
CRATE = """
    #[cfg(test)]
    mod tests {
        use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
        static FAST: AtomicBool = AtomicBool::new(false);

        #[test] fn a_innocent() {}
        #[test] fn b_fast_path() { FAST.store(true, SeqCst); }
        #[test] fn c_norm() {
            let error = if FAST.load(SeqCst) { 0.003 } else { 0.0001 };
            assert!(error < 0.001, "max_abs={error} tol=0.001");
        }
    }
    """


def needs(*programs, header=None):
    is_missing = not all(map(shutil.which, programs)) or (header and not Path(header).exists())
    # CI installs them all, so there a missing one is a failure.
    return pytest.mark.skipif(
        bool(is_missing) and "CI" not in os.environ, reason=f"needs {header or programs}"
    )


@needs("g++", header="/usr/include/gtest/gtest.h")
def test_googletest(project):
    project.write({"sum.cc": GTEST}).run(
        "g++", "sum.cc", "-o", "sum", "-lgtest", "-lgtest_main", "-pthread"
    ).check_returncode()
    project.run("./sum", "--gtest_output=xml:results.xml")
    finding = project.only_finding("--runner=gtest", "--command=./sum")
    assert (finding["kind"], finding["predecessors"]) == (
        "numeric",
        ["Modes::RoundsUp"],
    ) and project.reproduces(finding)


@needs("cargo")
def test_cargo(project):
    project.write({"Cargo.toml": MANIFEST, "src/lib.rs": CRATE})
    output = project.run("cargo", "test", "--offline", "--", "--test-threads=1").stdout
    panic = output[output.index("thread 'tests::c_norm'") : output.index("note: ")]
    cases = [testcase(f"tests::{name}", None, "norms") for name in ("a_innocent", "b_fast_path")]
    project.write(
        {"results.xml": junit(*cases, testcase("tests::c_norm", panic, "norms")).replace("pytest", "cargo")}
    )
    finding = project.only_finding("--runner=cargo", "--command=cargo test --offline --lib")
    assert finding["predecessors"] == ["norms::tests::b_fast_path"] and project.reproduces(finding)


@needs("cargo", "cargo-nextest")
def test_nextest(project):
    always = CRATE.replace("AtomicBool::new(false)", "AtomicBool::new(true)")
    settings = '[profile.default]\nfail-fast = false\njunit.path = "../../../results.xml"'
    project.write({"Cargo.toml": MANIFEST, "src/lib.rs": always, ".config/nextest.toml": settings})
    project.run("cargo", "nextest", "run", "--offline")
    (project.root / ".config/nextest.toml").unlink()
    finding = project.only_finding("--runner=nextest", "--command=cargo nextest run --offline")
    assert (finding["verdict"], finding["measurement"]["ratio"]) == ("reproducible", pytest.approx(3))
    assert project.reproduces(finding)


@needs("ctest")
def test_ctest(project):
    script = 'echo "max_abs=${ERROR:-0.003} tol=0.001"; [ -n "$ERROR" ]'
    project.write(
        {"gemm.sh": script, "CTestTestfile.cmake": "add_test(gemm.f16 sh gemm.sh)\nadd_test(gemm.f16x false)"}
    )
    project.run("ctest", "-R", "f16$", "--output-junit", "results.xml")
    finding = project.only_finding("--runner=ctest", "--arm=exact:ERROR=0")
    assert finding["verdict"] == "reproducible" and project.reproduces(finding)
    assert [row["failed"] for row in finding["trials"] if row["label"] == "Arm `exact`"] == [0]


def test_a_command_template(project):
    message = "max_abs=0.003 tol=0.001"
    results = junit(testcase("big; touch injected", message, "gemm")).replace("pytest", "make")
    project.write({"results.xml": results, "run.sh": f'echo "{message}"; [ "$1" != "big; touch injected" ]'})
    finding = project.only_finding("--runner=command", "--command=sh run.sh {name}")
    assert finding["verdict"] == "reproducible" and project.reproduces(finding)
    assert not (project.root / "injected").exists()
