"""Reads the JUnit files and reports that the inputs name. What cannot be read is a missing result."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.report.merge import from_files, merge, without_now_passing
from flaky_numeric.report.storage import read_report
from flaky_numeric.results.load import load_results

MERGED_REPORT = "flaky-numeric-merged.json"


@dataclass(frozen=True, slots=True)
class Gathered:
    results: Results
    report: Report


def gather(
    root: Path,
    files: Sequence[str],
    reports: Sequence[str],
    config: Config,
    attempt: int,
    lost: Mapping[str, str],
) -> Gathered:
    """`lost` says why, for each source that is already known to be missing."""
    results, read, problems = Results((), ()), [], dict(lost)
    if files:
        try:
            results = load_results(files, root, config)
        except UnusableInput as error:
            results = Results((), (), (f"No results could be read: {quoted(error)}.",), tuple(files))
    for path in matching(root, reports):
        try:
            read.append(read_report(root / path))
        except UnusableInput as error:
            problems[path] = str(error)
    # Beside JUnit files, a report that is not there only leaves its failures as not rerun.
    if not files:
        problems |= {pattern: "no file matches" for pattern in reports if not matching(root, [pattern])}
    read = [without_now_passing(each, results) if each.attempt < attempt else each for each in read]
    report = merge(from_files(results), read)
    warnings = (f"{quoted(source)} was left out: {quoted(why)}." for source, why in problems.items())
    return Gathered(
        results, replace(report, warnings=(*report.warnings, *warnings), unread=(*report.unread, *problems))
    )


def matching(root: Path, patterns: Sequence[str]) -> list[str]:
    """A folder stands for the JSON files in it."""
    globs = (f"{glob.escape(each)}/**/*.json" if (root / each).is_dir() else each for each in patterns)
    paths = {path for each in globs for path in glob.glob(each, root_dir=root, recursive=True)}  # noqa: PTH207
    return sorted(path for path in paths if (root / path).is_file() and Path(path).name != MERGED_REPORT)
