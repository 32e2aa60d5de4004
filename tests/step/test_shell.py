"""Tests whether a command is seen to have nothing left to do after its last pytest."""

import pytest

from flaky_numeric.step.shell import ends_with_tests

FILES = {
    "ci/last.sh": "#!/usr/bin/env bash\nset -e\n# it's the last\nexport A=1\npytest a  # really\n",
    "ci/more.sh": "#!/bin/sh\nset -e\npytest a\nruff check\n",
    "ci/self.sh": "#!/bin/sh\nci/self.sh\n",
}


def verdict(command, *sessions):
    words = ["bash", "-eo", "pipefail", "-c", command] if isinstance(command, str) else command
    return ends_with_tests(words, [session.split() for session in sessions], lambda name: FILES.get(name, ""))


@pytest.mark.parametrize(
    ("command", "sessions"),
    [
        (["python", "-m", "pytest", "a"], ["a"]),
        ("which pytest; pip list | grep pytest; $PYTHON -u -m pytest a", ["a"]),
        ("conda run -n env taskset -c 0-3 coverage run -m pytest a", ["a"]),
        (["bash", "ci/last.sh"], ["a"]),
        (["ci/last.sh"], ["a"]),
        ("A='x; y' timeout 60 uv run --with pytest pytest a", ["a"]),
        ("pip install pytest && pytest --version\ncd sub &&\n  pytest \\\n  a\n\n", ["a"]),
        ("pytest a 2>&1 | tee log", ["a"]),
        ("pytest a > log", ["a"]),
        ("uv run --no-project --no-group docs python -m pytest a", ["a"]),
        ("uv run --resolution lowest-direct --torch-backend auto python -m pytest a", ["a"]),
        ("srun --time 00:30:00 --partition gpu python -m pytest a", ["a"]),
        ("pytest a && pytest b", ["a", "b"]),
        ("pytest -n $(nproc --all) $FLAGS tests/*.py", ["-n 2 tests/x.py tests/y.py"]),
        ("source env/bin/activate; A=1 env/bin/pytest a", ["a"]),
        ("for p in x y; do pip install $p; done; pytest a", ["a"]),
        ("echo start; timeout 60 ci/last.sh", ["a"]),
    ],
)
def test_nothing_is_left(command, sessions):
    assert verdict(command, *sessions)


@pytest.mark.parametrize(
    ("command", "sessions"),
    [
        ("pytest a && pytest b", ["a"]),
        ("pytest a && B=1 pytest a", ["a"]),
        ("pytest a\nruff check", ["a"]),
        ("pytest a; exit 1", ["a"]),
        ("pytest a && echo pytest a", ["a"]),
        ("pytest a & ruff check", ["a"]),
        ("python run_tests.py && pytest b", ["a"]),
        ("python run_tests.py && pytest $FLAGS b", ["a"]),
        ("python run_tests.py a && python run_tests.py b", ["a"]),
        ("for f in a b; do pytest $f; done", ["a"]),
        ("for b in 1 2 3; do B=$b pytest; done; pytest", ["", ""]),
        (["bash", "ci/more.sh"], ["a"]),
        (["ci/more.sh"], ["a"]),
        (["bash", "ci/unreadable"], ["a"]),
        (["ci/self.sh"], ["a"]),
        ("pytest a 'unclosed", ["a"]),
        (["tox"], ["a"]),
        ("python -u wrapper.py pytest a", ["a"]),
        ("uv run --compile-bytecode compute-sanitizer --error-exitcode=1 python -m pytest a", ["a"]),
        ("uv run --no-env-file compute-sanitizer python -m pytest a", ["a"]),
        ("timeout 60 compute-sanitizer --error-exitcode=1 python -m pytest a", ["a"]),
        ("compute-sanitizer ci/last.sh", ["a"]),
        ("pytest a | python check.py", ["a"]),
        ("ci/last.sh | grep -q passed", ["a"]),
        ("trap ./native EXIT; pytest a", ["a"]),
        ("source tests.sh; ./native", ["a"]),
        ("for b in 1 2; do B=$b pytest; done; pytest", [""]),
    ],
)
def test_more_may_be_left(command, sessions):
    assert not verdict(command, *sessions)
