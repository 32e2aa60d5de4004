"""Says how to run chosen tests, and read their results, with each runner other than pytest."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.trials import Status
from flaky_numeric.runners.process.launcher import Exit

# Stands for the path of the JUnit file.
JUNIT = "{junit}"

# automake's convention, which ctest and meson follow.
_SKIPPED = 77

TestResults = Mapping[str, tuple[Status, str]]
"""The status of each test that the runner reported, and the text of its failure."""


@dataclass(frozen=True, slots=True)
class Preset:
    """Describes the command line and the output of one test runner."""

    program: tuple[str, ...]
    """The default program, which `--command` replaces."""
    command: Callable[[Sequence[str], Sequence[str]], list[str]]
    """Builds the command from the program and the tests' ids, which are `classname::name`."""
    results: Callable[[Exit, Sequence[str]], TestResults] | None = None
    """Reads the results from the output, where the command writes no JUnit file."""
    reporting: tuple[str, ...] = ()
    """The options that make the command write a JUnit file."""
    shares_process: bool = False
    """Whether several tests can run in one process."""
    builds_itself: bool = False


def _split(test: str) -> tuple[str, str]:
    classname, _, name = test.partition("::")
    return classname, name


def _gtest(program: Sequence[str], tests: Sequence[str]) -> list[str]:
    names = ":".join(".".join(_split(test)) for test in tests)
    return [*program, f"--gtest_filter={names}"]


def _ctest(program: Sequence[str], tests: Sequence[str]) -> list[str]:
    # A name with `::` in it stands twice in the id.
    name = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", tests[0][len(tests[0]) // 2 + 1 :])
    return [*program, "-R", f"^{name}$", "--output-on-failure"]


def _nextest(program: Sequence[str], tests: Sequence[str]) -> list[str]:
    return [*program, "--retries=0", "--", "--exact", *_rust_names(tests[0])]


def _cargo(program: Sequence[str], tests: Sequence[str]) -> list[str]:
    names = (name for test in tests for name in _rust_names(test))
    return [*program, "--no-fail-fast", "--", "--test-threads=1", "--exact", *names]


def _rust_names(test: str) -> list[str]:
    """Return the names that the test may have. `classname` may hold a crate, a binary too, or a module."""
    parts = test.split("::")
    return ["::".join(parts[start:]) for start in range(min(3, len(parts)))]


def _rust_results(exit_: Exit, tests: Sequence[str]) -> TestResults:
    statuses: dict[str, Status] = {"ok": "passed", "PASS": "passed", "ignored": "skipped"}
    reported = dict(
        re.findall(r"^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", exit_.output, re.M)
    )
    reported |= {
        name: word for word, name in re.findall(r"^ +(PASS|FAIL) \[.*\] .* (\S+)$", exit_.output, re.M)
    }
    results: dict[str, tuple[Status, str]] = {}
    for test in tests:
        if name := next((name for name in _rust_names(test) if name in reported), None):
            panic = re.search(
                rf"thread '{re.escape(name)}'.*? panicked at.*?(?=^\s*note: |^----|\Z)",
                exit_.output,
                re.M | re.S,
            )
            results[test] = statuses.get(reported[name], "failed"), panic[0] if panic else ""
    return results


def _from_template(template: Sequence[str], tests: Sequence[str]) -> list[str]:
    """Fill in the template word by word. No shell runs it, so a test's name stays one argument."""

    def filled(word: str, test: str) -> str:
        values = {"classname": _split(test)[0], "name": _split(test)[1], "names": _split(test)[1]}
        return re.sub(r"\{(classname|names?)\}", lambda field: values[field[1]], word)

    return [filled(word, test) for word in template for test in (tests if "{names}" in word else tests[-1:])]


def _from_exit_code(exit_: Exit, tests: Sequence[str]) -> TestResults:
    if exit_.code is None or not 0 <= exit_.code < 126:
        return {}
    statuses: dict[int, Status] = {0: "passed", _SKIPPED: "skipped"}
    return {tests[-1]: (statuses.get(exit_.code, "failed"), exit_.output)}


PRESETS = {
    "gtest": Preset((), _gtest, reporting=(f"--gtest_output=xml:{JUNIT}",), shares_process=True),
    "ctest": Preset(("ctest",), _ctest, reporting=("--output-junit", JUNIT)),
    "nextest": Preset(("cargo", "nextest", "run"), _nextest, _rust_results, builds_itself=True),
    "cargo": Preset(("cargo", "test"), _cargo, _rust_results, shares_process=True, builds_itself=True),
}
RUNNERS = ("pytest", *PRESETS, "command")


def preset_for(runner: str, command: Sequence[str]) -> tuple[Preset, tuple[str, ...]]:
    """Return the preset and the program for `--runner` and `--command`, or raise if they do not fit."""
    if runner not in RUNNERS:
        raise UnusableInput(f"there is no runner {runner!r}; there are {', '.join(RUNNERS)}")
    if runner != "command":
        program = tuple(command) or PRESETS[runner].program
        if not program:
            raise UnusableInput(f"the runner {runner} needs --command, with the test program's path")
        return PRESETS[runner], program
    text = " ".join(command)
    if "{name" not in text or ("{names}" in text and JUNIT not in text):
        raise UnusableInput(f"--command must hold {{name}}, or else both {{names}} and {JUNIT}")
    results = None if JUNIT in text else _from_exit_code
    return Preset((), _from_template, results, shares_process="{names}" in text), tuple(command)
