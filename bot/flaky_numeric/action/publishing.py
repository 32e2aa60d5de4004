"""All that the action asks of GitHub. One part's failure does not stop the others."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from flaky_numeric.action.inputs import Inputs
from flaky_numeric.action.job import Job
from flaky_numeric.action.template import Template
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github import comment
from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError, Transient
from flaky_numeric.github.events import Event
from flaky_numeric.github.issues import Tracker
from flaky_numeric.github.pulls import Pull, pull_in, tested_pull
from flaky_numeric.github.retries import Sleep
from flaky_numeric.github.review import review
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Results
from flaky_numeric.report import gate, wording
from flaky_numeric.report.markdown import COMMENT_LIMIT, render_comment
from flaky_numeric.tracker.flakes import Flake, flakes_in
from flaky_numeric.tracker.names import TestSet
from flaky_numeric.tracker.plan import CurrentRun


@dataclass
class Publisher:
    job: Job
    inputs: Inputs
    event: Event
    today: datetime.date
    sleep: Sleep
    _touched: frozenset[str] | None = field(default=None, init=False)

    @cached_property
    def _api(self) -> Api:
        return Api(
            self.event.api_url,
            self.event.repository,
            self.inputs.github_token,
            (lambda write: self.job.log(f"Dry run, not sent: {write}")) if self.inputs.dry_run else None,
            self.sleep,
        )

    @cached_property
    def _pull(self) -> Pull | None:
        with self._despite_failure("The pull request was not looked up", "pull-requests: write"):
            pull = tested_pull(self._api, self.event)
            if pull is None and (self.event.pull or self.event.head):
                self.job.log(
                    "No open pull request is at this run's commit any more, so none is commented on."
                )
            return pull
        # The comment's own stamp still keeps an older run from overwriting a newer one.
        return pull_in(self.event)

    def download(self, folder: Path) -> Mapping[str, str]:
        # httpx takes a tenth of a second to import, and few runs need it.
        from flaky_numeric.github.artifacts import download

        with self._despite_failure("The artifacts were not downloaded", "actions: read"):
            inputs = self.inputs
            return download(self._api, self.event, inputs.github_token, inputs.artifacts, folder, self.sleep)
        return {"artifacts": "they could not be listed"}

    def with_review(self, report: Report) -> Report:
        if self._pull is None:
            return report
        with self._despite_failure("The bounds were not reviewed", "pull-requests: read"):
            found = review(self._api, self._pull)
            self._touched = found.paths
            # A rerun's entries may have what the tests need. Its lines are the merge commit's.
            measured = {(each.scope, each.name, each.old, each.new) for each in report.tolerance_changes}
            further = (c for c in found.loosened if (c.scope, c.name, c.old, c.new) not in measured)
            warnings = (
                [f"Bounds not reviewed in {wording.listed(found.unreviewed)}."] if found.unreviewed else []
            )
            report = replace(
                report,
                tolerance_changes=(*report.tolerance_changes, *further),
                warnings=(*report.warnings, *warnings),
            )
        return self.job.secrets.hide_in(report)

    def track(self, report: Report, results: Results) -> Mapping[str, int]:
        """Returns the number of each known flake's issue, by test."""
        event, flakes = self.event, flakes_in(report.findings)
        may_close = event.is_mainline and bool(results.runs) and not report.unread
        if not self.inputs.issues or not (flakes or may_close):
            return {}
        links: Mapping[str, int] = {}
        with self._despite_failure("The issues were not updated", "issues: write"):
            tracker = Tracker(self._api, self._current_run(report, results))
            links = tracker.links(flakes)
            if not event.is_fork:
                tracker.record(*self._to_record(report))
            if may_close:
                tracker.close_quiet(self.inputs.quiet_days)
            return tracker.links(flakes)
        return links

    def label_new_issue(self) -> None:
        if self.event.issue and self.inputs.issues:
            with self._despite_failure("The issue was not labelled", "issues: write"):
                Tracker(self._api, CurrentRun(self.today)).label_if_flaky(self.event.issue)

    def comment(self, report: Report, issues: Mapping[str, int], template: Template) -> None:
        mode, event = self.inputs.comment_mode, self.event
        if mode == "off" or self._pull is None:
            return
        is_news = bool(report.tolerance_changes) or any(
            mode == "auto" or gate.is_real(finding) for finding in report.findings
        )
        if report.findings or report.tolerance_changes or report.unread:
            text = template.render(report, COMMENT_LIMIT, issues, event.run_url)
        else:
            text = render_comment(Report(commit=report.commit))
        origin = comment.Origin(
            tag=self.inputs.comment_tag,
            commit=event.commit,
            run=event.run,
            attempt=event.attempt,
            job=self.job.name[:100],
        )
        with self._despite_failure("The comment was not posted", "pull-requests: write"):
            comment.publish(
                self._api, self._pull.number, comment.Draft(self.job.secrets.hide(text), origin, is_news)
            )

    def _to_record(self, report: Report) -> tuple[list[Flake], Callable[[Flake], bool]]:
        """The flakes, and which of them may have an issue opened."""
        if self.event.is_mainline:
            return flakes_in(report.findings), lambda _: True
        not_introduced = flakes_in(each for each in report.findings if not each.introduced)
        return not_introduced, lambda flake: flake.predates_change(self._touched)

    def _current_run(self, report: Report, results: Results) -> CurrentRun:
        event = self.event
        return CurrentRun(
            self.today,
            event.commit or "",
            event.run,
            event.attempt,
            event.run_url.rpartition("/")[0],
            suite=TestSet(test for run in results.runs for test in run.tests if test not in run.skipped),
            failing=TestSet(finding.test for finding in report.findings),
        )

    @contextlib.contextmanager
    def _despite_failure(self, consequence: str, permission: str) -> Iterator[None]:
        try:
            yield
        except GitHubError as error:
            if error.status == 401:
                raise UnusableInput(f"github_token was refused. {error}") from error
            advice = ""
            if error.status == 403 and not isinstance(error, Transient):
                is_read_only = self.event.is_fork and self.event.name == "pull_request"
                advice = (
                    " A fork's token is read-only." if is_read_only else f" The job needs `{permission}`."
                )
            self.job.annotate(
                "warning", f"{consequence}. {error}.{advice} The results are in the job's summary."
            )
