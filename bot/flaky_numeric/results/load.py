"""Reads the files that the user's patterns name into `Results`. One bad file does not lose the good ones."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import quoted
from flaky_numeric.model.results import Case, Results, Run
from flaky_numeric.probe.protocol.journal import SUFFIX
from flaky_numeric.probe.protocol.measurement import badness
from flaky_numeric.results.globs import expand
from flaky_numeric.results.junit import read_junit
from flaky_numeric.results.messages.freeform import compile_patterns
from flaky_numeric.results.node_ids import Checkout, Names, better_rootdir
from flaky_numeric.results.read_journal import read_events
from flaky_numeric.results.record import joined, read_record
from flaky_numeric.results.xml_stream import MAX_FILE_SIZE

_OTHER_TESTS = (
    "ignored, because it has other tests than the JUnit file. It is from another run, or tests are renamed"
)


@dataclass(frozen=True, slots=True)
class _FileReading:
    """Holds what was read from one JUnit file and its record."""

    runs: list[Run]
    problems: list[tuple[str, str]]
    """Each file that something was wrong with, and what that was."""
    has_mismatched_record: bool = False
    """Whether the record was ignored because it has other tests than the JUnit file."""


def load_results(
    globs: Sequence[str], root: Path, config: Config, originals: Mapping[Path, Path] | None = None
) -> Results:
    """Read the JUnit files and their records. Raise `UnusableInput` only if nothing can be read.

    `originals` maps a file that is a masked copy to the file to read in its place.
    """
    checkout, patterns = Checkout(root), compile_patterns(config.patterns)
    runs: list[Run] = []
    problems: list[tuple[str, str]] = []
    unread: list[str] = []
    matches = {pattern: list(_junit_paths(pattern, root)) for pattern in globs}
    for pattern, paths in matches.items():
        if not paths:
            problems.append((pattern, "no file matches"))
            unread.append(pattern)
    files_without_tests: set[Path] = set()
    for path in dict.fromkeys(path for paths in matches.values() for path in paths):
        source = Path(os.path.relpath(path, root) if path.is_relative_to(root) else path).as_posix()
        reading = _read((originals or {}).get(path, path), source, checkout, patterns)
        found = reading.runs
        if path in (originals or {}) and reading.has_mismatched_record:
            # Both files are of one session, and what JUnit leaves out may be a retried failure.
            unread.append(source)
        runs += found
        problems += reading.problems
        hooks = dict.fromkeys(hook for run in found for hook in run.failed_hooks)
        problems += [
            (source, f"some of its record is missing, since a hook failed: {quoted(hook)}") for hook in hooks
        ]
        if not (found and all(run.complete for run in found)):
            unread.append(source)
        if found and all(len(run.tests) <= len(run.skipped) for run in found):
            files_without_tests.add(path)
    # One file of many may rightly be empty. If all are, the runner may have lost its GPU.
    for pattern, paths in matches.items():
        if paths and files_without_tests.issuperset(paths):
            problems.append((pattern, "no test ran"))
            unread.append(pattern)
    if not runs:
        raise UnusableInput("; ".join(f"{source}: {problem}" for source, problem in problems[:3]))
    warnings_in_prose = tuple(f"{quoted(source)}: {problem}." for source, problem in problems)
    return Results(tuple(runs), cases_of(runs), warnings_in_prose, tuple(dict.fromkeys(unread)))


def cases_of(runs: Sequence[Run]) -> tuple[Case, ...]:
    """Return one case for each failing test and device: the worst, if several files have it."""
    worst: dict[tuple[str, str], Case] = {}
    for run in runs:
        for failed in run.failures:
            case = Case(failed, run)
            worst[case.identity] = _graver(worst.get(case.identity, case), case)
    failing = {test for test, _ in worst}
    passed_on = defaultdict(list)
    for run in runs:
        for test in failing.intersection(run.tests) - run.skipped - {failed.test for failed in run.failures}:
            passed_on[test].append(run.device or run.source)
    return tuple(
        replace(case, passed_on=tuple(dict.fromkeys(passed_on[case.test]))) for case in worst.values()
    )


def _junit_paths(pattern: str, root: Path) -> Iterator[Path]:
    """Yield the JUnit files that a pattern names, also those of which a crash has left only the record."""
    for_records = pattern if (root / pattern).is_dir() else pattern.removesuffix(".xml") + SUFFIX
    for name in (*expand(pattern, root, ".xml"), *expand(for_records, root, SUFFIX)):
        yield Path(os.path.normpath(root / re.sub(re.escape(SUFFIX) + "$", ".xml", name)))


def _read(path: Path, source: str, checkout: Checkout, patterns: Sequence[re.Pattern[str]]) -> _FileReading:
    reading = _read_with_record(path, source, checkout, patterns)
    if rootdir := better_rootdir(reading.runs, checkout):
        return _read_with_record(path, source, Checkout(checkout.root, rootdir), patterns)
    return reading


def _read_with_record(
    path: Path, source: str, checkout: Checkout, patterns: Sequence[re.Pattern[str]]
) -> _FileReading:
    junit, recorded, problems = None, None, []
    record, record_name = path.with_suffix(SUFFIX), Path(source).with_suffix(SUFFIX).as_posix()
    try:
        junit = read_junit(path, source, checkout, patterns, has_record=os.path.isfile(record))  # noqa: PTH113
        problems += [(source, warning) for warning in junit.warnings]
    except FileNotFoundError:
        problems.append((source, "it was not written, so only its record was read"))
    except (UnusableInput, OSError) as error:
        problems.append((source, _cause(error)))
    try:
        if record.is_file():
            if record.stat().st_size > MAX_FILE_SIZE:
                raise UnusableInput(f"it is larger than the limit of {MAX_FILE_SIZE >> 30} GiB")
            recorded = read_record(read_events(record), source, Names(checkout, source), patterns)
    except (UnusableInput, OSError) as error:
        problems.append((record_name, _cause(error)))

    if junit is None and recorded and any(run.has_failed_import for run in recorded):
        problem = "a module could not be collected, and only a JUnit file would say why"
        incomplete = [replace(run, complete=False) for run in recorded]
        return _FileReading(incomplete, [*problems, (record_name, problem)])
    if junit is None or recorded is None:
        return _FileReading([junit] if junit else recorded or [], problems)
    if together := joined(junit, recorded):
        problems += [(source, warning) for warning in together[0].warnings]
        return _FileReading(together, list(dict.fromkeys(problems)))
    if not all(run.complete for run in recorded):
        problem = "ignored, because pytest crashed in this run and this file is from an earlier one"
        return _FileReading(recorded, [*problems, (source, problem)])
    return _FileReading([junit], [*problems, (record_name, _OTHER_TESTS)], has_mismatched_record=True)


def _cause(error: Exception) -> str:
    return (error.strerror or "it cannot be read") if isinstance(error, OSError) else str(error)


def _graver(one: Case, other: Case) -> Case:
    """Return the case with the worse miss. It counts as passed on a retry only if both did."""
    case = max(
        one, other, key=lambda case: (badness(case.failure.measurement), not case.failed.passed_on_retry)
    )
    passed_on_retry = one.failed.passed_on_retry and other.failed.passed_on_retry
    return replace(case, failed=replace(case.failed, passed_on_retry=passed_on_retry))
