"""Matches flakes to issues, and says how each issue changes."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from flaky_numeric.model.report import Finding
from flaky_numeric.probe.protocol.measurement import worst_severity
from flaky_numeric.results.messages import read_failure
from flaky_numeric.tracker import issue_body
from flaky_numeric.tracker.flakes import TrackedFlake
from flaky_numeric.tracker.history import MAX_CASES, VERSION, FlakeHistory, with_occurrences
from flaky_numeric.tracker.names import TestSet, mentions_test

LABEL = "flaky-numeric"
MAX_NEW_ISSUES = 5
MAX_CLOSED = 5
MAX_PASTES = 20

_FENCE = re.compile(r"^```\w*$", re.M)
_PYTEST_SUMMARY = re.compile(r"^FAILED \S{1,500} - ", re.M)
_CALLED_FLAKY = re.compile(r"(?<!not )\b(?:flak(?:y|e|iness|ing)|intermittent)", re.I)


@dataclass(frozen=True)
class Issue:
    """Describes an issue of the repository, whoever opened it."""

    number: int
    title: str
    text: str
    is_open: bool = True
    is_dismissed: bool = False
    """Whether the issue was closed as not planned, or as a duplicate."""
    closed_at: str | None = None
    labels: tuple[str, ...] = ()
    is_ours: bool = False

    @property
    def is_labelled(self) -> bool:
        return LABEL in map(str.lower, self.labels)

    @cached_property
    def body(self) -> issue_body.Body:
        """Parse the text. A history that was copied from another issue is left as plain text."""
        parsed = issue_body.parse(self.text)
        is_copy = parsed.history and not self.is_ours and parsed.history.adopted != self.number
        return issue_body.Body(self.text.replace("<!-- flaky-numeric:", "<!-- copy:")) if is_copy else parsed

    @property
    def history(self) -> FlakeHistory | None:
        return self.body.history

    @cached_property
    def tests(self) -> TestSet:
        return TestSet(self.history.tests if self.history else ())


@dataclass(frozen=True, slots=True)
class CurrentRun:
    """Describes the run that is being reported."""

    today: datetime.date
    commit: str = ""
    run: int = 0
    attempt: int = 1
    runs_url: str = ""
    suite: TestSet = field(default_factory=TestSet)
    """The tests that ran."""
    failing: TestSet = field(default_factory=TestSet)
    attempts: Mapping[tuple[str, str | None], int] = field(default_factory=dict)
    """The attempt in which each test failed on each device. A later attempt can repost a report."""

    def attempt_of(self, finding: Finding) -> int:
        return self.attempts.get((finding.test, finding.device), self.attempt)


@dataclass(frozen=True, slots=True)
class IssueEdit:
    number: int
    text: str | None = None
    state: str | None = None
    needs_label: bool = False


def issue_for(flake: TrackedFlake, issues: Sequence[Issue], suite: TestSet) -> Issue | None:
    """Find the flake's issue by its history or, failing that, by what a person wrote.

    Open issues come before closed ones, and older before newer.
    """
    tests, polluters = flake.tests, flake.polluters

    def tracks(issue: Issue) -> bool:
        has_same_cause = bool(polluters and issue.history and issue.history.polluters == polluters)
        return has_same_cause or any(test in issue.tests for test in tests)

    def names(issue: Issue) -> bool:
        if not (issue.is_open or (issue.is_dismissed and issue.is_labelled)):
            return False
        text = f"{issue.title}\n{issue.body.before}"
        return not (issue.is_ours and issue.history) and any(
            mentions_test(text, test, suite) for test in tests
        )

    ordered = sorted(issues, key=lambda issue: (not issue.is_open, issue.number))
    return next(filter(tracks, ordered), None) or next(filter(names, ordered), None)


def recurrence(issue: Issue, flakes: Sequence[TrackedFlake], current_run: CurrentRun) -> IssueEdit | None:
    """Return the edit that records the flakes in their issue and reopens it, or None if none is due."""
    before = issue.history
    # A later version's history may hold what this one would drop.
    if issue.is_dismissed or (before and before.version > VERSION):
        return None
    history = _with_flakes(before or FlakeHistory(VERSION, (), adopted=issue.number), flakes, current_run)
    if history == before:
        return None
    return IssueEdit(
        issue.number,
        issue_body.render(issue.body, history, flakes, current_run.runs_url),
        None if issue.is_open else "open",
        # If the issue has a history and no label, a person took the label off.
        needs_label=not issue.is_labelled and not before,
    )


def new_issue(
    flakes: Sequence[TrackedFlake], current_run: CurrentRun, shared: bool = False
) -> tuple[str, str]:
    """Return the title and text of a new issue for the flakes."""
    history = _with_flakes(FlakeHistory(VERSION, (), shared=shared), flakes, current_run)
    text = issue_body.render(issue_body.Body(), history, flakes, current_run.runs_url)
    return issue_body.title_of(flakes, shared), text or ""


def _with_flakes(
    history: FlakeHistory, flakes: Sequence[TrackedFlake], current_run: CurrentRun
) -> FlakeHistory:
    seen = (
        occurrence
        for flake in flakes
        for occurrence in flake.occurrences(
            current_run.today, current_run.commit, current_run.run, current_run.attempt_of
        )
    )
    cases = [case for flake in flakes for case in flake.cases]
    history = replace(history, cases=tuple(cases[:MAX_CASES]))
    return with_occurrences(
        history, (test for flake in flakes for test in flake.tests), flakes[0].polluters, seen
    )


def closings(issues: Sequence[Issue], current_run: CurrentRun, quiet_days: int) -> Iterator[IssueEdit]:
    """Yield the edits that close our quiet issues.

    A test that no longer runs has not been seen to pass, and a person's issue is theirs to close.
    """
    for issue in issues:
        history = issue.history
        if not (history and issue.is_open and issue.is_ours) or history.adopted or history.closed:
            continue
        passes = all(map(current_run.suite.has_case, history.cases or history.tests)) and not any(
            test in current_run.failing for test in history.tests
        )
        if passes and history.version <= VERSION and history.is_quiet(current_run.today, quiet_days):
            closed = replace(history, closed=current_run.today)
            yield IssueEdit(
                issue.number, issue_body.render(issue.body, closed, (), current_run.runs_url), "closed"
            )


def duplicates(issues: Sequence[Issue]) -> Iterator[tuple[Issue, Issue]]:
    """Yield each of our issues that a racing job opened too, with the issue that is kept."""
    first: dict[object, Issue] = {}
    for issue in sorted(issues, key=lambda issue: issue.number):
        if (history := issue.history) and issue.is_open and issue.is_ours and not history.adopted:
            kept = first.setdefault(history.polluters or (history.shared, frozenset(history.tests)), issue)
            is_untouched = issue.body.is_evidence_ours and not (issue.body.before + issue.body.after).strip()
            if kept is not issue and is_untouched:
                yield issue, kept


def deserves_label(opened: Issue, known: Sequence[Issue]) -> bool:
    """Return whether a person's new issue is about a numeric flake."""
    text = f"{opened.title}\n{opened.text}"
    tests = (test for issue in known if issue.history for test in issue.history.tests)
    if any(mentions_test(text, test, TestSet()) for test in tests):
        return True
    if not _CALLED_FLAKY.search(text):
        return False
    pasted = _FENCE.split(_PYTEST_SUMMARY.sub("", opened.body.before))[:MAX_PASTES]
    return worst_severity(read_failure(paste).measurement for paste in pasted) == "near"
