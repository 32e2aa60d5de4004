"""Carries out the tracker's plan on the repository's issues."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec

from flaky_numeric.github.api import Api, User
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.events import Event
from flaky_numeric.github.pulls import Tip
from flaky_numeric.report.stamps import find_stamp
from flaky_numeric.tracker import issue_plan
from flaky_numeric.tracker.flakes import TrackedFlake
from flaky_numeric.tracker.issue_plan import LABEL, CurrentRun, Issue, IssueEdit

# A large project has thousands of open issues, and each hundred costs a request.
LOOKING_BACK = datetime.timedelta(days=365)
MAX_UNLABELLED = 500


class _Label(msgspec.Struct, frozen=True):
    name: str = ""


class _Listed(msgspec.Struct, frozen=True):
    number: int
    title: str = ""
    body: str | None = None
    state: str = "open"
    state_reason: str | None = None
    closed_at: str | None = None
    labels: tuple[_Label | str, ...] = ()
    user: User | None = None
    pull_request: Any = None


class _Comparison(msgspec.Struct, frozen=True):
    status: str = ""


class Tracker:
    """Opens, updates and closes the issues of flakes.

    Issues are listed and never searched: the search index lags, which would lead to duplicates.
    """

    def __init__(self, api: Api, current_run: CurrentRun) -> None:
        self._api, self._current_run = api, current_run
        self._has_label = False
        self._issues = self._list(labels=LABEL, state="all")

    def links(self, flakes: Sequence[TrackedFlake]) -> dict[str, int]:
        """Return the number of each known flake's issue, by test."""
        return {
            finding.test: issue.number
            for flake in flakes
            if (issue := self.issue_for(flake))
            for finding in flake.findings
        }

    def record(
        self,
        flakes: Sequence[TrackedFlake],
        may_open: Callable[[TrackedFlake], bool],
        has_fix: Callable[[str | None], bool],
    ) -> None:
        """Add this run's flakes to their issues, and open issues for those that `may_open` allows.

        `has_fix` is given the time at which an issue was closed, and says whether the tested code has that
        fix.
        """
        flakes = [flake for flake in flakes if may_open(flake) or self.issue_for(flake)]
        if not all(map(self.issue_for, flakes)):
            # People's issues have no label yet, and our own may have lost theirs.
            since = f"{self._current_run.today - LOOKING_BACK}T00:00:00Z"
            self._issues = {
                **self._list(MAX_UNLABELLED, sort="updated", creator=self._api.login, state="all"),
                **self._list(MAX_UNLABELLED, sort="updated", since=since),
                **self._issues,
            }
        by_issue: dict[int, list[TrackedFlake]] = defaultdict(list)
        unknown: list[TrackedFlake] = []
        for flake in flakes:
            (by_issue[issue.number] if (issue := self.issue_for(flake)) else unknown).append(flake)
        with_own_issue, overflow = unknown[: issue_plan.MAX_NEW_ISSUES], unknown[issue_plan.MAX_NEW_ISSUES :]
        shared = (
            issue
            for issue in self._issues.values()
            if issue.is_open and issue.history and issue.history.shared
        )
        if overflow and (issue := next(shared, None)):
            by_issue[issue.number], overflow = by_issue[issue.number] + overflow, []
        for number, group in by_issue.items():
            known = self._issues[number]
            edit = issue_plan.recurrence(known, group, self._current_run)
            # An old branch that still has the flake is no relapse.
            if edit and (known.is_open or has_fix(known.closed_at)):
                self._apply(edit)
        for flake in with_own_issue:
            self._open([flake])
        if overflow:
            self._open(overflow, shared=True)
        if with_own_issue:
            self._refresh()
        self._close_duplicates()

    def close_quiet(self, quiet_days: int) -> None:
        """Close our issues whose tests pass and have not flaked for `quiet_days`."""
        closings = issue_plan.closings(list(self._issues.values()), self._current_run, quiet_days)
        for edit in islice(closings, issue_plan.MAX_CLOSED):
            self._apply(edit)

    def label_if_flaky(self, opened: Mapping[str, Any]) -> None:
        """Label an issue that a person has just opened, if it is about a numeric flake."""
        issue = self._issue(msgspec.convert(opened, _Listed))
        if not issue.is_labelled and issue_plan.deserves_label(issue, list(self._issues.values())):
            self._apply(IssueEdit(issue.number, needs_label=True))

    def issue_for(self, flake: TrackedFlake) -> Issue | None:
        return issue_plan.issue_for(flake, list(self._issues.values()), self._current_run.suite)

    def _open(self, flakes: Sequence[TrackedFlake], shared: bool = False) -> None:
        def is_there() -> bool:
            self._refresh()
            return self.issue_for(flakes[0]) is not None

        self._ensure_label()
        title, text = issue_plan.new_issue(flakes, self._current_run, shared)
        self._api.create("issues", is_there, title=title, body=text, labels=[LABEL])

    def _apply(self, edit: IssueEdit | None) -> None:
        if edit is None:
            return
        path = f"issues/{edit.number}"
        # The label is added separately, since `labels` in a PATCH would replace those that people set.
        if edit.needs_label:
            self._ensure_label()
            self._api.change("POST", f"{path}/labels", labels=[LABEL])
        reason = {"open": "reopened", "closed": "completed"}.get(edit.state or "")
        fields = {"body": edit.text, "state": edit.state, "state_reason": reason}
        if given := {name: value for name, value in fields.items() if value}:
            self._api.change("PATCH", path, **given)

    def _close_duplicates(self) -> None:
        for extra, kept in list(issue_plan.duplicates(list(self._issues.values()))):
            self._api.change(
                "PATCH",
                f"issues/{extra.number}",
                body=f"Duplicate of #{kept.number}",
                state="closed",
                state_reason="not_planned",
                labels=[label for label in extra.labels if label.lower() != LABEL],
            )
            del self._issues[extra.number]

    def _ensure_label(self) -> None:
        if self._has_label:
            return
        try:
            description = "A numeric test that fails by chance, or by the order of tests"
            self._api.change("POST", "labels", name=LABEL, color="fbca04", description=description)
        except GitHubError as error:
            # GitHub answers 422 if the label exists.
            if error.status != 422:
                raise
        self._has_label = True

    def _refresh(self) -> None:
        """List the newest issues again, labelled or not. GitHub drops our label if the token cannot push."""
        self._issues |= self._list(most=100)

    def _list(self, most: int | None = None, **query: str) -> dict[int, Issue]:
        listed = islice(self._api.pages("issues", _Listed, **query), most)
        issues = {issue.number: self._issue(issue) for issue in listed if issue.pull_request is None}
        self._has_label |= any(issue.is_labelled for issue in issues.values())
        return issues

    def _issue(self, listed: _Listed) -> Issue:
        text, is_open = listed.body or "", listed.state == "open"
        labels = (label if isinstance(label, str) else label.name for label in listed.labels)
        return Issue(
            listed.number,
            listed.title,
            text,
            is_open,
            is_dismissed=not is_open and listed.state_reason in ("not_planned", "duplicate"),
            closed_at=listed.closed_at,
            labels=tuple(labels),
            is_ours=bool(find_stamp("history", text)) and self._api.is_us(listed.user),
        )


def has_fix(api: Api, event: Event, closed_at: str | None) -> bool:
    """Return whether the tested commit contains what the default branch held at `closed_at`.

    If that cannot be looked up, only the default branch is taken to have the fix.
    """
    tested = event.merge_commit or event.commit
    try:
        if closed_at and tested and (tips := api.get("commits", list[Tip], until=closed_at, per_page="1")):
            return contains(api, tested, tips[0].sha)
    except TransientError:
        raise
    except GitHubError:
        pass
    return event.is_mainline


def contains(api: Api, commit: str, ancestor: str) -> bool:
    """Return whether `commit` is `ancestor` or descends from it."""
    comparison = api.get(f"compare/{ancestor}...{commit}", _Comparison, per_page="1")
    return comparison.status in ("ahead", "identical")
