"""Words the pull request that proposes a flake's patch, and tells whether it is still ours to change."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from flaky_numeric.model.report import Finding
from flaky_numeric.report.render.markdown import block_of, environment, patch_of
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp
from flaky_numeric.tracker.flakes import TrackedFlake
from flaky_numeric.tracker.issue_body import title_of
from flaky_numeric.tracker.issue_plan import Issue

MAX_NEW = 5
MAX_CASES = 50

_TREE, _PATCH = "Flaky-Numeric-Tree", "Flaky-Numeric-Patch"


class _Stamp(msgspec.Struct, frozen=True):
    patch: str
    """A digest of the patches."""
    text: str
    """A digest of the title and text as we wrote them, which shows whether someone has edited them."""
    cases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Proposal:
    """Describes the pull request for one flake."""

    flake: TrackedFlake
    issue: Issue
    patched: Sequence[Finding]
    """One finding for each patch that the pull request holds."""

    @property
    def branch(self) -> str:
        return _branch_for(self.flake, self.issue)

    @property
    def _cases(self) -> tuple[str, ...]:
        """Return digests of the test cases that get a wider bound, which applies to them alone."""
        patches = {finding.patch for finding in self.patched}
        own = (finding for finding in self.flake.findings if finding.patch in patches and not finding.leaked)
        return tuple(sorted({_digest(finding.test) for finding in own if finding.verdict != "rng-order"}))[
            :MAX_CASES
        ]

    @property
    def title(self) -> str:
        return title_of([self.flake], shared=False).replace("Flaky:", "Fix flaky", 1)[:256]

    @property
    def _patch(self) -> str:
        return _digest(*sorted(finding.patch or "" for finding in self.patched))

    def text(self, title: str) -> str:
        """Return the pull request's text, with a stamp that also covers `title`."""
        context = {
            "issue": self.issue.number,
            "shared": not _is_about_one_flake(self.issue),
            "cause": block_of(self.flake.cause),
        }
        patches = list(map(patch_of, self.patched))
        text = environment().get_template("pull_request.md.j2").render(context, patches=patches).strip()
        return f"{text}\n\n{stamp('patch', _Stamp(self._patch, _text_digest(title, text), self._cases))}"

    def message(self, tree: str) -> str:
        """Return the commit's message.

        It names the commit's own tree, which shows later, with no other record, whether the commit was
        amended.
        """
        # A test's name could mention people, or close other issues.
        subject = f"Fix the flaky test of issue {self.issue.number}"
        return f"{subject}\n\n{_TREE}: {tree}\n{_PATCH}: {self._patch}"

    def is_in_commit(self, message: str) -> bool:
        """Return whether the commit with this message has the same patches."""
        return f"{_PATCH}: {self._patch}" in message.splitlines()

    def is_in_text(self, text: str) -> bool:
        """Return whether the pull request with this text has the same patches."""
        stamped = read_stamp(find_stamp("patch", text), _Stamp)
        return stamped is not None and stamped.patch == self._patch

    def covers(self, text: str) -> bool:
        """Return whether this proposal mends every case that the pull request with this text mends."""
        stamped = read_stamp(find_stamp("patch", text), _Stamp)
        return stamped is not None and set(stamped.cases) <= set(self._cases)


def flakes_to_propose(
    flakes: Iterable[TrackedFlake], issue_for: Callable[[TrackedFlake], Issue | None]
) -> list[tuple[TrackedFlake, Issue]]:
    """Return the flakes that have a patch and an open issue. Flakes that would share a branch are merged."""
    together: dict[object, tuple[TrackedFlake, Issue]] = {}
    for flake in flakes:
        if any(finding.patch for finding in flake.findings) and (issue := issue_for(flake)) and issue.is_open:
            key = _branch_for(flake, issue)
            earlier = together[key][0].findings if key in together else ()
            together[key] = TrackedFlake((*earlier, *flake.findings)), issue
    return list(together.values())


def _branch_for(flake: TrackedFlake, issue: Issue) -> str:
    """Name the branch after the issue, since the victims and the polluter can differ from run to run."""
    own = "" if _is_about_one_flake(issue) else f"-{_digest(*(flake.polluters or flake.tests))}"
    return f"flaky-numeric/issue-{issue.number}{own}"


def _is_about_one_flake(issue: Issue) -> bool:
    """Return whether one patch can close the issue. A person's issue may be about more."""
    return issue.is_ours and not (issue.history and issue.history.shared)


def is_our_commit(message: str, tree: str) -> bool:
    """Return whether the commit is one that we wrote and nobody has amended."""
    return f"{_TREE}: {tree}" in message.splitlines()


def is_our_text(title: str, text: str) -> bool:
    """Return whether nobody has edited the title or the text since we wrote them."""
    found = find_stamp("patch", text)
    stamped = read_stamp(found, _Stamp)
    return bool(found and stamped and stamped.text == _text_digest(title, text.replace(found[0], "")))


def _text_digest(title: str, text: str) -> str:
    # The web editor saves CRLF.
    return _digest(*title.split(), *text.split())


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]
