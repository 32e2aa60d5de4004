"""Tests the probe's part in each mechanism, and in holding reruns to CI's conditions."""

import random

import pytest

NUMPY_ACCUMULATOR = """
    import numpy

    def total(rows):
        scratch = numpy.empty(4)
        sums = numpy.empty(4)
        scratch[:] = rows
        sums += scratch
        return sums
    """
TORCH_ACCUMULATOR = NUMPY_ACCUMULATOR.replace("numpy", "torch")
# No stand-in for `empty` sees this, as none sees native code.
UNSEEN_ACCUMULATOR = NUMPY_ACCUMULATOR.replace("numpy.empty", "numpy.ndarray")


@pytest.mark.parametrize(
    ("kernel", "line"),
    [(NUMPY_ACCUMULATOR, 5), (TORCH_ACCUMULATOR, 5), (UNSEEN_ACCUMULATOR, None)],
    ids=["numpy", "torch", "native"],
)
def test_uninitialised_memory_is_poisoned(project, kernel, line):
    test = """
        import os
        from kernel import total

        def test_total():
            error = float(abs(total(1.0) - 1).max()) + (0 if os.path.exists("results.xml") else 0.2)
            assert error < 0.1
        """
    # Blocks of this size are otherwise in constant use, and would rarely be clean.
    project.write({"kernel.py": kernel.replace("(4)", "(109)"), "test_a.py": test}).pytest()
    finding = project.only_finding()
    assert (finding["verdict"], finding["mechanism"]) == ("intermittent-bug", "uninitialised-memory")
    assert (finding["origin"] or {}).get("line") == line and project.reproduces(finding)


def test_a_failing_hash_seed_is_in_the_command(project):
    project.write({"test_a.py": "def test_a():\n    error = hash('a') % 2 * 9.0\n    assert error < 0.1\n"})
    project.pytest_until_red()
    finding = project.with_all_hash_seeds().only_finding()
    assert finding["mechanism"] == "hash-seed" and finding["repro"].startswith("PYTHONHASHSEED=")
    assert project.reproduces(finding)


@pytest.mark.parametrize("place", ["test_a.py", "inputs.py"])
def test_inputs_that_are_drawn_on_import_are_swept(project, place):
    unlucky = next(seed for seed in range(99) if random.Random(seed).random() > 0.9)
    files = {"inputs.py": "", "test_a.py": "from inputs import *\n"}
    files[place] += f"import random\nrandom.seed({unlucky})\nERROR = random.random() / 100\n"
    files["test_a.py"] += "def test_a():\n    assert ERROR < 0.008\n"
    project.write(files).pytest()
    finding = project.only_finding("--budget=30")
    assert (finding["verdict"], finding["mechanism"]) == ("seed-sensitive", "random-inputs")


SETTER = "def use_tf32(on):\n    os.environ['NVIDIA_TF32_OVERRIDE'] = str(int(on))\n"
SIDE_EFFECT = SETTER + "    return sorted(range(3))\n"


@pytest.mark.parametrize(
    ("path", "library", "flaky"),
    [
        ("modes.py", SETTER, True),
        ("modes.py", SIDE_EFFECT, False),
        ("site-packages/modes.py", SIDE_EFFECT, False),
    ],
    ids=["plain setter", "side effect", "installed library"],
)
def test_a_leak_is_flaky_only_if_test_code_asked_for_it(project, path, library, flaky):
    test = """
        import os, modes

        def test_fast():
            modes.use_tf32(True)

        def test_error():
            error = 0.3 if "NVIDIA_TF32_OVERRIDE" in os.environ else 0.01
            assert error < 0.1
        """
    project.environment["PYTHONPATH"] = str(project.root / "site-packages")
    project.write({path: "import os\n" + library, "test_a.py": test}).pytest()
    finding = project.with_simulated_repeats().only_finding()
    assert (finding["verdict"], finding["mechanism"], finding["flaky"]) == ("leaked-state", "variable", flaky)
    assert (finding["origin"]["path"], finding["origin"]["line"]) == (
        ("test_a.py", 4) if "/" in path else (path, 3)
    )


@pytest.mark.parametrize(
    ("flag", "verdict"), [("-I", "inconclusive"), ("-u", "regression")], ids=["out of reach", "followed"]
)
def test_a_near_miss_in_a_child_is_a_regression_only_if_its_inputs_are_known(project, flag, verdict):
    test = f"""
        import subprocess, sys

        def test_a():
            error = float(subprocess.check_output([sys.executable, "{flag}", "rank.py"]))
            assert error < 0.1
        """
    project.commit({"rank.py": "print(0.09)", "test_a.py": test}).commit({"rank.py": "print(0.11)"}).pytest()
    assert project.only_finding("--base=HEAD~1")["verdict"] == verdict


@pytest.mark.parametrize(
    ("name", "verdict"), [("NVIDIA_TF32_OVERRIDE", "reproducible"), ("BACKEND", "not-reproduced")]
)
def test_cis_listed_variables_are_restored_and_the_others_are_named(project, name, verdict):
    source = f"""
        import os

        def test_a():
            error = 0.11 if "{name}" in os.environ else 0.09
            assert error < 0.1
        """
    project.environment[name] = "31337"
    project.write({"test_a.py": source}).pytest("--flaky-numeric")
    del project.environment[name]
    finding = project.only_finding()
    assert (finding["verdict"], finding["flaky"]) == (verdict, False)
    if verdict == "reproducible":
        assert project.reproduces(finding)
    else:
        assert f"CI had: `{name}`." in " ".join(finding["notes"])
        assert '"31337"' not in (project.root / "results.flaky-numeric.jsonl").read_text()


def test_a_test_that_fails_only_with_two_gpus_gets_both(project):
    source = """
        import os

        def test_a():
            error = 0.06 * len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
            assert error < 0.1
        """
    project.environment["CUDA_VISIBLE_DEVICES"] = "0,1"
    project.write({"test_a.py": source}).pytest()
    assert project.only_finding("--devices=2")["verdict"] == "reproducible"


def test_more_devices_than_the_machine_has_are_refused(project):
    project.write(
        {"bin/nvidia-smi": "#!/bin/sh\necho 'GPU 0: H100'", "test_a.py": "def test_a(): assert 0"}
    ).pytest()
    (project.root / "bin/nvidia-smi").chmod(0o755)
    project.environment["PATH"] = f"{project.root / 'bin'}:{project.environment['PATH']}"
    project.environment.pop("CUDA_VISIBLE_DEVICES", None)
    assert "nvidia-smi lists only 1" in project.command("triage", "results.xml", "--devices=2").stderr


@pytest.mark.parametrize("recorder", [[], ["--flaky-numeric"]], ids=["junit", "record"])
def test_a_monorepos_package_is_not_taken_for_its_namesake_at_the_top(project, recorder):
    test = "def test_a():\n    error = ERROR\n    assert error < 0.1\n"
    namesakes = {
        "tests/test_a.py": test.replace("ERROR", "0.01"),
        "libs/a/tests/test_a.py": test.replace("ERROR", "0.3"),
    }
    project.commit({**namesakes, "libs/a/pytest.ini": "[pytest]"}).pytest("libs/a", *recorder)
    assert project.only_finding("--no-rerun")["test"] == "libs/a/tests/test_a.py::test_a"


def test_a_trial_that_runs_out_of_time_may_release_its_locks(project):
    source = """
        import os, time

        def test_a():
            assert os.path.exists("results.xml")
            try:
                os.mkdir("lock")
                time.sleep(600)
            finally:
                os.rename("lock", "../released")
        """
    project.write({"test_a.py": source}).pytest()
    project.triage("--trial-timeout=4", "--budget=6")
    assert project.report["cost"]["processes"] == 1
    assert (project.root.parent / "released").exists() and not (project.root / "lock").exists()


def test_verbose_shows_the_ledger_and_the_objections(project):
    project.write({"test_a.py": "def test_a():\n    error = 3.0\n    assert error < 0.1\n"}).pytest()
    shown = project.with_simulated_repeats().command("triage", "results.xml", "--verbose").stdout
    assert "1  alone" in shown and "objections: no-harmless-mechanism, gross-miss" in shown
