"""Shows a report in the job itself: its summary, annotations and outputs. None of it needs a token."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from flaky_numeric.action.gather import MERGED_REPORT
from flaky_numeric.action.workflow_job import Level, WorkflowJob
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Finding, Report
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report import gate
from flaky_numeric.report.causes import causes_of
from flaky_numeric.report.render.markdown import SUMMARY_LIMIT, render_comment
from flaky_numeric.report.storage import to_json
from flaky_numeric.report.text import headlines, scans

# The runner shows this many annotations of each level, and drops the rest.
MAX_ANNOTATIONS = 10


class Template:
    def __init__(self, job: WorkflowJob, path: str, source_url: str) -> None:
        self._job, self._path, self._source_url = job, path, source_url

    def render(
        self,
        report: Report,
        limit: int,
        issues: Mapping[str, int],
        run_url: str = "",
        is_summary: bool = False,
    ) -> str:
        if self._path:
            try:
                return render_comment(
                    report, limit, issues, run_url, self._job.read(self._path), self._source_url, is_summary
                )
            except UnusableInput as error:
                self._job.annotate("warning", f"The built-in template is used instead: {error}")
                self._path = ""
        return render_comment(report, limit, issues, run_url, None, self._source_url, is_summary)


def present(
    job: WorkflowJob, report: Report, matrix: Sequence[object], issues: Mapping[str, int], template: Template
) -> None:
    """Write the job's summary, the step's outputs and the merged report."""
    real = sum(map(gate.is_real, report.findings))
    job.set_summary(template.render(report, SUMMARY_LIMIT, issues, is_summary=True))
    job.set_outputs(
        {
            "conclusion": gate.conclusion_of(report),
            "failures": len(report.findings),
            "real": real,
            "flaky": len(report.findings) - real,
            "loosened": len(report.tolerance_changes),
            "near_misses": len(report.near_misses),
            "report": MERGED_REPORT,
            "matrix": json.dumps(matrix),
        }
    )
    job.write(MERGED_REPORT, to_json(report))


def annotate(job: WorkflowJob, report: Report) -> None:
    """Annotate the report's most important lines, as many as the runner will show."""
    counts: Counter[Level] = Counter()
    for level, message, title, location in _annotations(report):
        counts[level] += 1
        if counts[level] <= MAX_ANNOTATIONS:
            job.annotate(level, message.replace("`", ""), title, location)


def _annotations(report: Report) -> Iterator[tuple[Level, str, str, Location | None]]:
    for warning in report.warnings[:3]:
        yield "warning", warning, "", None
    for change in report.tolerance_changes:
        yield "warning", headlines.loosening(change), "Loosened bound", Location(change.path, change.line)
    causes = causes_of(report.findings)
    # Every cause gets one annotation before any cause gets a second, which is at the test that failed.
    places = [(cause, _origin_of(cause.finding) or cause.finding.location) for cause in causes]
    places += [
        (cause, cause.finding.location) for cause, at in places if cause.finding.location not in (None, at)
    ]
    for cause, location in places:
        level: Level = "error" if gate.is_real(cause.finding) else "warning"
        yield level, headlines.headline(cause), headlines.title(cause.finding), location
    for risk in causes_of(report.risks):
        place = _origin_of(risk.finding) or risk.finding.location
        yield "warning", headlines.headline(risk), headlines.title(risk.finding), place
    for drift in report.drift:
        edited = drift.edit.lines[:1] if drift.edit else ()
        place = next((Location(span.path, span.line) for span in edited), drift.location)
        yield "warning", scans.headline_of(drift), "Less accurate", place


def _origin_of(finding: Finding) -> Location | None:
    return Location(finding.origin.path, finding.origin.line) if finding.origin else None
