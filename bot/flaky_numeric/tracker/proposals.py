"""The pull request that proposes a flake's patch: its text, and whether it is still ours to change."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from flaky_numeric.model.report import Finding
from flaky_numeric.report.markdown import block_of, environment, patch_of
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp
from flaky_numeric.tracker.body import title_of
from flaky_numeric.tracker.flakes import Flake
from flaky_numeric.tracker.plan import Issue

MAX_NEW = 5
MAX_CASES = 50

_TREE, _PATCH = "Flaky-Numeric-Tree", "Flaky-Numeric-Patch"


class _Stamp(msgspec.Struct, frozen=True):
    patch: str
    text: str
    """With `patch`, a digest of what we wrote. That of the text shows whether someone has edited it."""
    cases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Proposal:
    flake: Flake
    issue: Issue
    patched: Sequence[Finding]
    """One for each patch that it holds."""

    @property
    def branch(self) -> str:
        return _branch_for(self.flake, self.issue)

    @property
    def _cases(self) -> tuple[str, ...]:
        """Those that get a wider bound, which is for them alone."""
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
        """For a pull request that has that title."""
        context = {
            "issue": self.issue.number,
            "shared": not _is_about_one_flake(self.issue),
            "cause": block_of(self.flake.cause),
        }
        patches = list(map(patch_of, self.patched))
        text = environment().get_template("pull_request.md.j2").render(context, patches=patches).strip()
        return f"{text}\n\n{stamp('patch', _Stamp(self._patch, _text_digest(title, text), self._cases))}"

    def message(self, tree: str) -> str:
        """A commit that names its own tree shows, with no other record, whether it was amended."""
        # A test's name could mention people, or close other issues.
        subject = f"Fix the flaky test of issue {self.issue.number}"
        return f"{subject}\n\n{_TREE}: {tree}\n{_PATCH}: {self._patch}"

    def is_in_commit(self, message: str) -> bool:
        return f"{_PATCH}: {self._patch}" in message.splitlines()

    def is_in_text(self, text: str) -> bool:
        stamped = read_stamp(find_stamp("patch", text), _Stamp)
        return stamped is not None and stamped.patch == self._patch

    def covers(self, text: str) -> bool:
        """Whether it can replace the pull request with that text, and lose no case that is mended there."""
        stamped = read_stamp(find_stamp("patch", text), _Stamp)
        return stamped is not None and set(stamped.cases) <= set(self._cases)


def due(flakes: Iterable[Flake], issue_for: Callable[[Flake], Issue | None]) -> list[tuple[Flake, Issue]]:
    """The flakes that have a patch and an open issue. Those that would have one branch become one."""
    together: dict[object, tuple[Flake, Issue]] = {}
    for flake in flakes:
        if any(finding.patch for finding in flake.findings) and (issue := issue_for(flake)) and issue.is_open:
            key = _branch_for(flake, issue)
            earlier = together[key][0].findings if key in together else ()
            together[key] = Flake((*earlier, *flake.findings)), issue
    return list(together.values())


def _branch_for(flake: Flake, issue: Issue) -> str:
    """Named after the issue, since the victims and the polluter can differ from one run to the next."""
    own = "" if _is_about_one_flake(issue) else f"-{_digest(*(flake.polluters or flake.tests))}"
    return f"flaky-numeric/issue-{issue.number}{own}"


def _is_about_one_flake(issue: Issue) -> bool:
    """A person's issue may be about more than a patch mends."""
    return issue.is_ours and not (issue.history and issue.history.shared)


def is_our_commit(message: str, tree: str) -> bool:
    return f"{_TREE}: {tree}" in message.splitlines()


def is_our_text(title: str, text: str) -> bool:
    found = find_stamp("patch", text)
    stamped = read_stamp(found, _Stamp)
    return bool(found and stamped and stamped.text == _text_digest(title, text.replace(found[0], "")))


def _text_digest(title: str, text: str) -> str:
    # The web editor saves CRLF.
    return _digest(*title.split(), *text.split())


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]
