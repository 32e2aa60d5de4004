"""Measures what `run` adds to a green run, beyond the recorder."""

import tempfile
from pathlib import Path

from measuring import OURS, PYTEST, heading, show, timed

ACTION = Path(__file__).parents[2] / "run"
ROUNDS = 7
TESTS = """
import pytest

@pytest.mark.parametrize("number", range({}))
def test_nothing(number):
    pass
"""


def seconds_of_each_way(folder):
    inputs = dict.fromkeys(("TIMEOUT", "FILES", "LEG", "SCAN", "SCAN_SHARD"), "")
    inputs |= {"RUN": " ".join(PYTEST), "SHELL": "bash -e {0}", "FAIL_ON": "real"}
    job = {
        "GITHUB_ACTION_PATH": str(ACTION),
        "GITHUB_JOB": "test",
        "GITHUB_OUTPUT": f"{folder}/output",
        "GITHUB_WORKSPACE": folder,
        "RUNNER_TEMP": folder,
        **{f"FLAKY_NUMERIC_INPUT_{name}": value for name, value in inputs.items()},
    }
    runs = [
        timed(*PYTEST, "test_a.py", "--flaky-numeric", "--junitxml=results.xml", cwd=folder),
        timed(*OURS, "run", "--", *PYTEST, cwd=folder),
        timed("bash", ACTION.parent / "bot/actions/run-tests.sh", cwd=folder, **job),
    ]
    assert all(" passed" in run.output for run in runs) and "next=green" in Path(folder, "output").read_text()
    return [run.seconds for run in runs]


if __name__ == "__main__":
    heading("Tests", "With the recorder", "The command adds", "The action's test step adds")
    for count in (1, 5_000):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_a.py").write_text(TESTS.format(count))
            recorded, *others = map(
                min, zip(*(seconds_of_each_way(folder) for _ in range(ROUNDS)), strict=True)
            )
            show(f"{count:,}", f"{recorded:.2f} s", *(f"{seconds - recorded:.2f} s" for seconds in others))
