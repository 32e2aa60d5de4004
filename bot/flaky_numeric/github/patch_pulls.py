"""Opens and updates the pull requests that propose patches. What a person has touched is left alone."""

from collections.abc import Callable

import msgspec

from flaky_numeric.git.patches import apply_patches, are_compatible
from flaky_numeric.github import git_data
from flaky_numeric.github.api import Api, User
from flaky_numeric.github.errors import GitHubError
from flaky_numeric.github.events import Event
from flaky_numeric.github.issues import contains
from flaky_numeric.github.pulls import Tip
from flaky_numeric.model.report import Finding
from flaky_numeric.report.render.markdown import MAX_PATCHES
from flaky_numeric.tracker import pull_body
from flaky_numeric.tracker.flakes import TrackedFlake
from flaky_numeric.tracker.issue_plan import Issue
from flaky_numeric.tracker.pull_body import Proposal


class _Pull(msgspec.Struct, frozen=True):
    number: int
    base: Tip
    title: str = ""
    body: str | None = None
    state: str = "open"
    merged_at: str | None = None
    user: User | None = None


def default_branch_of(api: Api, event: Event) -> git_data.CommitFiles | None:
    """Return the default branch's current files, or None unless that branch contains the tested commit.

    The check matters because a tag can have the same name as the branch.
    """
    tip = git_data.tip_of(api, event.branch)
    return (
        git_data.CommitFiles(api, tip)
        if tip and event.commit and contains(api, tip.sha, event.commit)
        else None
    )


class Proposer:
    """Keeps one pull request for each flake that has a verified patch."""

    def __init__(
        self, api: Api, event: Event, files: git_data.CommitFiles, log: Callable[[str], None]
    ) -> None:
        self._api, self._event, self._files, self._log = api, event, files, log
        self._opened = 0

    def propose(self, flake: TrackedFlake, issue: Issue) -> None:
        """Open or update the flake's pull request. Raise `UnusableInput` if its patch does not apply."""
        proposal = Proposal(flake, issue, _compatible_patches(flake, self._files))
        pulls, tip = self._pulls(proposal), git_data.tip_of(self._api, proposal.branch)
        if why := self._why_not(proposal, pulls, tip):
            self._log(f"Nothing is proposed for issue {issue.number}: {why}.")
            return
        current = next((pull for pull in pulls if pull.state == "open"), None)
        is_pushed = tip and proposal.is_in_commit(tip.message)
        if not (is_pushed or self._push(proposal, tip)):
            return
        if current is None:
            self._open(proposal)
        elif not proposal.is_in_text(current.body or ""):
            self._update(proposal, current.number)

    def _why_not(self, proposal: Proposal, pulls: list[_Pull], tip: git_data.Commit | None) -> str:
        """Return the reason to leave the pull request alone, or an empty string if there is none."""
        if any(pull.state == "closed" and not pull.merged_at for pull in pulls):
            return "its pull request was closed"
        if any(pull.merged_at and proposal.is_in_text(pull.body or "") for pull in pulls):
            return "the same patch was merged before"
        current = [pull for pull in pulls if pull.state == "open"]
        is_pushed_to = tip and not pull_body.is_our_commit(tip.message, tip.tree.sha)
        if is_pushed_to or not all(map(self._is_untouched, current)):
            return "someone has edited its pull request or its branch"
        if not all(proposal.covers(pull.body or "") for pull in current):
            return "its pull request mends a case that this run's patch does not"
        return "this run has opened enough" if not current and self._opened >= pull_body.MAX_NEW else ""

    def _is_untouched(self, pull: _Pull) -> bool:
        is_as_written = pull_body.is_our_text(pull.title, pull.body or "")
        return is_as_written and pull.base.ref == self._event.branch and self._api.is_us(pull.user)

    def _pulls(self, proposal: Proposal) -> list[_Pull]:
        owner = self._event.repository.partition("/")[0]
        return list(self._api.pages("pulls", _Pull, state="all", head=f"{owner}:{proposal.branch}"))

    def _push(self, proposal: Proposal, tip: git_data.Commit | None) -> bool:
        """Commit the patches to the proposal's branch, and return whether the branch now has them."""
        files = self._files
        tree = files.tree_with(
            apply_patches((finding.patch or "" for finding in proposal.patched), files.read)
        )
        # With the branch's tip as a parent, the push needs no force.
        parents = [*([tip.sha] if tip else []), files.commit.sha]
        if tip and contains(self._api, tip.sha, files.commit.sha):
            parents.pop()
        commit = files.commit_of(tree, proposal.message(tree), parents)
        return git_data.advance(self._api, proposal.branch, commit, tip)

    def _open(self, proposal: Proposal) -> None:
        def is_there() -> bool:
            return any(pull.state == "open" for pull in self._pulls(proposal))

        self._opened += 1
        fields = {"title": proposal.title, "body": proposal.text(proposal.title), "head": proposal.branch}
        try:
            self._api.create("pulls", is_there, base=self._event.branch, **fields)
        except GitHubError as error:
            # GitHub refuses a second pull request for a branch, as when another job was first.
            if not (error.status == 422 and is_there()):
                raise

    def _update(self, proposal: Proposal, number: int) -> None:
        def prepare() -> tuple[str, str] | None:
            pull = self._api.get(f"pulls/{number}", _Pull)
            is_due = (
                pull.state == "open" and self._is_untouched(pull) and not proposal.is_in_text(pull.body or "")
            )
            return (f"pulls/{number}", proposal.text(pull.title)) if is_due else None

        self._api.revise(prepare)


def _compatible_patches(flake: TrackedFlake, files: git_data.CommitFiles) -> list[Finding]:
    """Return the finding with the first patch, and those whose patches apply together with it.

    Patches can conflict, because two devices may each have widened the same bound.
    """
    first, *others = {finding.patch: finding for finding in flake.findings if finding.patch}.values()
    chosen = [first]
    # This raises if the first patch does not apply, which `are_compatible` would blame on the others.
    apply_patches([first.patch or ""], files.read)
    for other in others[: MAX_PATCHES - 1]:
        if are_compatible([finding.patch or "" for finding in (*chosen, other)], files.read):
            chosen.append(other)
    return chosen
