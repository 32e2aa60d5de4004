"""Renders with the user's template, or with the built-in one if that fails, so that nothing is lost."""

from collections.abc import Mapping

from flaky_numeric.action.job import WorkflowJob
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.report.render.markdown import render_comment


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
