"""Makes all of the action's requests to GitHub. The failure of one step does not stop the others."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from flaky_numeric.action.gather import Gathered
from flaky_numeric.action.inputs import Inputs
from flaky_numeric.action.summary import Template
from flaky_numeric.action.workflow_job import WorkflowJob
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github import artifacts, comment
from flaky_numeric.github.api import Api
from flaky_numeric.github.artifacts import Downloads
from flaky_numeric.github.errors import GitHubError, Sleep, TransientError
from flaky_numeric.github.events import Event
from flaky_numeric.github.issues import Tracker, has_fix
from flaky_numeric.github.patch_pulls import Proposer, default_branch_of
from flaky_numeric.github.pulls import Pull, find_pull, pull_from_event
from flaky_numeric.github.review import review
from flaky_numeric.github.sections import SectionOrigin, section_of, writer_of
from flaky_numeric.model.report import Report
from flaky_numeric.report import gate
from flaky_numeric.report.render.markdown import COMMENT_LIMIT, render_comment
from flaky_numeric.report.text.phrases import listed, not_reviewed
from flaky_numeric.tracker import pull_body
from flaky_numeric.tracker.flakes import TrackedFlake, flakes_in
from flaky_numeric.tracker.issue_plan import CurrentRun
from flaky_numeric.tracker.names import TestSet

MAY_OPEN_PULLS = ", and the repository's setting that allows GitHub Actions to create pull requests"


@dataclass
class Publisher:
    """Carries out the steps that need a token. `look_up` comes before those that write about the run."""

    job: WorkflowJob
    inputs: Inputs
    today: datetime.date
    sleep: Sleep
    event: Event
    _pull: Pull | None = field(default=None, init=False)
    _touched: frozenset[str] | None = field(default=None, init=False)
    _tracker: Tracker | None = field(default=None, init=False)

    @cached_property
    def _api(self) -> Api:
        return Api(
            self.event.api_url,
            self.event.repository,
            self.inputs.github_token,
            (lambda write: self.job.log(f"Dry run, not sent: {write}")) if self.inputs.dry_run else None,
            self.sleep,
        )

    def download(self, pattern: str, folder: Path) -> Downloads:
        """Fetch the run's artifacts whose names match `pattern` into `folder`."""
        with self._warning_on_failure("The artifacts were not downloaded", "actions: read"):
            return artifacts.download(self._api, self.event.run, pattern, folder)
        why = "they could not be listed. Check that the job has the permission actions: read"
        return Downloads(lost={"artifacts": why})

    def look_up(self, event: Event) -> Event:
        """Find the run's pull request for the later steps, and return the event with what that shows."""
        # If the request fails, the comment's own stamp still keeps an older run from overwriting a newer.
        self.event, found = event, pull_from_event(event)
        with self._warning_on_failure("The pull request was not looked up", "pull-requests: write"):
            found = find_pull(self._api, event)
            if found.pull is None and (event.pull or event.head):
                self.job.log(
                    "No open pull request is at this run's commit any more, so none is commented on."
                )
        self._pull, self.event = found.pull, replace(event, is_fork=found.is_fork)
        if found.pull and not event.is_of_pull:
            self.event = replace(self.event, commit=found.pull.head.sha, merge_commit=event.commit)
        return self.event

    def with_review(self, report: Report) -> Report:
        """Add the bounds that the pull request loosens to the report."""
        if self._pull is None:
            return report
        with self._warning_on_failure("The bounds were not reviewed", "pull-requests: read"):
            found = review(self._api, self._pull)
            self._touched = found.paths
            # Keep the entries from a rerun, which may say what bound the tests need. Their lines are the
            # merge commit's, so lines are not compared.
            measured = {
                (change.scope, change.name, change.old, change.new) for change in report.tolerance_changes
            }
            further = (
                change
                for change in found.loosened
                if (change.scope, change.name, change.old, change.new) not in measured
            )
            report = replace(
                report,
                tolerance_changes=(*report.tolerance_changes, *further),
                warnings=tuple(dict.fromkeys((*report.warnings, *not_reviewed(found.unreviewed)))),
            )
        return self.job.secrets.hide_in(report)

    def track(self, report: Report, gathered: Gathered) -> Mapping[str, int]:
        """Update the issues, and return the number of each known flake's issue, by test."""
        event, flakes = self.event, flakes_in(report.findings_and_risks)
        may_close = event.is_mainline and bool(gathered.results.runs) and not report.unread
        if not self._keeps_issues or not (flakes or may_close):
            return {}
        links: Mapping[str, int] = {}
        with self._warning_on_failure("The issues were not updated", "issues: write"):
            tracker = Tracker(self._api, self._current_run(report, gathered))
            links = tracker.links(flakes)
            if not event.is_fork:
                tracker.record(*self._to_record(report), cache(partial(has_fix, self._api, event)))
            if may_close:
                tracker.close_quiet(self.inputs.quiet_days)
            self._tracker = tracker
            return tracker.links(flakes)
        return links

    def propose_patches(self, report: Report, parts: Sequence[Report]) -> None:
        """Open pull requests for the verified patches. This must follow `track`.

        `parts` are the reports that `report` was merged from.
        """
        event, tracker = self.event, self._tracker
        is_own_run = (
            event.is_mainline and not event.is_fork and {part.commit for part in parts} == {event.commit}
        )
        if not (self.inputs.fix_pull_requests and tracker and is_own_run):
            return
        due = pull_body.flakes_to_propose(flakes_in(report.findings_and_risks), tracker.issue_for)
        permissions = "contents: write", "pull-requests: write"
        with self._warning_on_failure("A patch is only in its issue", *permissions, setting=MAY_OPEN_PULLS):
            if not (due and (files := default_branch_of(self._api, event))):
                return
            proposer = Proposer(self._api, event, files, self.job.log)
            for flake, issue in due:
                try:
                    proposer.propose(flake, issue)
                except UnusableInput as error:
                    self.job.annotate("warning", f"Nothing is proposed for issue {issue.number}: {error}.")

    def label_new_issue(self) -> None:
        if self.event.issue and self._keeps_issues:
            with self._warning_on_failure("The issue was not labelled", "issues: write"):
                Tracker(self._api, CurrentRun(self.today)).label_if_flaky(self.event.issue)

    def comment(
        self, report: Report, parts: Sequence[Report], issues: Mapping[str, int], template: Template
    ) -> None:
        """Write this job's section of the comment. `parts` are the reports that `report` was merged from."""
        mode, event = self.inputs.comment_mode, self.event
        if mode == "off" or self.inputs.quiet or self._pull is None:
            return
        from_scan = bool(report.risks or report.drift)
        is_news = (
            bool(report.tolerance_changes)
            or (mode == "auto" and from_scan)
            or any(mode == "auto" or gate.is_real(finding) for finding in report.findings)
        )
        if report.findings or report.tolerance_changes or report.unread or from_scan:
            text = template.render(report, COMMENT_LIMIT, issues, event.run_url)
        else:
            text = render_comment(Report(commit=report.commit))
        writer = SectionOrigin(
            tag=self.inputs.comment_tag,
            commit=event.commit,
            run=event.run,
            attempt=event.attempt,
            job=writer_of(event, self.job.name, parts if self.inputs.reports else ()),
        )
        section = section_of(report, self.job.secrets.hide_in_name(text), writer)
        with self._warning_on_failure("The comment was not posted", "pull-requests: write"):
            comment.publish(self._api, self._pull.number, section, is_news, self.sleep)

    @property
    def _keeps_issues(self) -> bool:
        return self.inputs.issues and self.event.has_issues and not self.inputs.quiet

    def _to_record(self, report: Report) -> tuple[list[TrackedFlake], Callable[[TrackedFlake], bool]]:
        """Return the flakes to record, and a function that says whether a flake may get a new issue."""
        if self.event.is_mainline:
            return flakes_in(report.findings_and_risks), lambda _: True
        not_introduced = flakes_in(finding for finding in report.findings if not finding.introduced)
        return not_introduced, lambda flake: flake.predates_change(self._touched)

    def _current_run(self, report: Report, gathered: Gathered) -> CurrentRun:
        event, results = self.event, gathered.results
        oldest_first = sorted(gathered.reports, key=lambda part: part.attempt)
        return CurrentRun(
            self.today,
            event.commit or "",
            event.run,
            event.attempt,
            event.run_url.rpartition("/")[0],
            suite=TestSet(test for run in results.runs for test in run.tests if test not in run.skipped),
            failing=TestSet(finding.test for finding in report.findings_and_risks),
            attempts={
                (finding.test, finding.device): part.attempt
                for part in oldest_first
                for finding in part.findings_and_risks
            },
        )

    @contextlib.contextmanager
    def _warning_on_failure(self, consequence: str, *permissions: str, setting: str = "") -> Iterator[None]:
        """Turn a failed request into a warning that states `consequence` and the permissions needed."""
        try:
            yield
        except GitHubError as error:
            if error.status == 401:
                raise UnusableInput(f"github_token was refused. {error}") from error
            advice = ""
            if error.status == 403 and not isinstance(error, TransientError):
                is_fork = self.event.is_fork and self.event.name == "pull_request"
                is_read_only = is_fork and permissions[0].endswith("write")
                needs = f" The job needs {listed(permissions)}{setting}."
                advice = " A fork's token is read-only." if is_read_only else needs
            self.job.annotate(
                "warning", f"{consequence}. {error}.{advice} The results are in the job's summary."
            )
