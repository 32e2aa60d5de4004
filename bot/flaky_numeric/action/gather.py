"""Reads the JUnit files and reports that the inputs name. What cannot be read is a missing result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.action.validate import (
    check_belongs,
    fails_own_step,
    with_repository_paths,
)
from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.report.merge import from_files, merge, settle, without_now_passing
from flaky_numeric.report.storage import read_report
from flaky_numeric.results.globs import expand
from flaky_numeric.results.load import load_results

MERGED_REPORT = "flaky-numeric-merged.json"


@dataclass(frozen=True, slots=True)
class Gathered:
    """Holds all the results and reports that the action found."""

    results: Results
    report: Report
    """The merge of all the reports and JUnit files."""
    reports: Sequence[Report]
    """The reports that no later attempt replaces."""
    red_jobs: int
    """The number of test jobs that are seen to have failures."""
    incomplete_jobs: int
    """The number of test jobs that are seen to lack results."""


def gather(
    root: Path,
    files: Sequence[str],
    reports: Sequence[str],
    config: Config,
    event: Event,
    lost: Mapping[str, str],
) -> Gathered:
    """Read and merge the JUnit files and reports under `root`.

    `lost` gives the reason for each source that is already known to be missing.
    """
    results, read, problems = results_in(root, files, config), [], dict(lost)
    for path in matching(root, reports):
        try:
            read.append(_admitted(read_report(root / path), event, bool(files)))
        except UnusableInput as error:
            problems[path] = str(error)
    # Beside JUnit files, a report that is not there only leaves its failures as not rerun.
    if not files:
        problems |= {pattern: "no file matches" for pattern in reports if not matching(root, [pattern])}
    read = [
        without_now_passing(report, results) if report.attempt < event.attempt else report for report in read
    ]
    report = with_missing(merge(from_files(results), read), problems)
    current = [read[position] for position in settle(read).current]
    red_files = {
        run.source for run in results.runs for failed_test in run.failures if not failed_test.passed_on_retry
    }
    red_reports = sum(fails_own_step(report, report.attempt >= event.attempt) for report in current)
    return Gathered(results, report, current, len(red_files) or red_reports, len(report.unread))


def results_in(root: Path, files: Sequence[str], config: Config) -> Results:
    """Read the JUnit files. If none can be read, return empty results that name them as missing."""
    try:
        return load_results(files, root, config) if files else Results((), ())
    except UnusableInput as error:
        return Results((), (), (f"No results could be read: {quoted(error)}.",), tuple(files))


def with_missing(report: Report, problems: Mapping[str, str]) -> Report:
    """Mark each source in `problems` as unread, with a warning that gives its reason."""
    warnings = (f"{quoted(source)} was left out: {quoted(why)}." for source, why in problems.items())
    return replace(report, warnings=(*report.warnings, *warnings), unread=(*report.unread, *problems))


def matching(root: Path, patterns: Sequence[str]) -> list[str]:
    """Return the files that the patterns name, except a merged report. A folder means its JSON files."""
    paths = {path for pattern in patterns for path in expand(pattern, root, ".json")}
    return sorted(path for path in paths if Path(path).name != MERGED_REPORT)


def _admitted(report: Report, event: Event, has_files: bool) -> Report:
    check_belongs(report, event)
    # The `run` action writes such a report when it reruns nothing, also after red tests.
    if report.run and not (has_files or report.tests or report.findings or report.unread or report.scans):
        raise UnusableInput("it leaves the results to its JUnit files, and the input files is empty")
    return with_repository_paths(report)
