"""The pull request that proposes a flake's patch: its text, and whether it is still ours to change."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from flaky_numeric.model.report import Finding
from flaky_numeric.report.markdown import MAX_PATCHES, block_of, environment, patch_of
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp
from flaky_numeric.tracker.body import title_of
from flaky_numeric.tracker.flakes import Flake
from flaky_numeric.tracker.plan import Issue

MAX_NEW = 5

_TREE, _PATCH = "Flaky-Numeric-Tree", "Flaky-Numeric-Patch"


class _Stamp(msgspec.Struct, frozen=True):
    patch: str
    text: str
    """With `patch`, a digest of what we wrote. That of the text shows whether someone has edited it."""


@dataclass(frozen=True, slots=True)
class Proposal:
    flake: Flake
    issue: Issue
    patched: Sequence[Finding]
    """One for each patch that it holds."""

    @property
    def _is_shared(self) -> bool:
        return bool(self.issue.history and self.issue.history.shared)

    @property
    def branch(self) -> str:
        """By the issue, since the victims and the polluter that a run finds can differ from the last's."""
        own = f"-{_digest(*(self.flake.polluters or self.flake.tests))}" if self._is_shared else ""
        return f"flaky-numeric/issue-{self.issue.number}{own}"

    @property
    def title(self) -> str:
        return title_of([self.flake], shared=False).replace("Flaky:", "Fix flaky", 1)[:256]

    @property
    def _patch(self) -> str:
        return _digest(*sorted(each.patch or "" for each in self.patched))

    def text(self, title: str) -> str:
        """For a pull request that has that title."""
        context = {"issue": self.issue.number, "shared": self._is_shared, "cause": block_of(self.flake.cause)}
        patches = list(map(patch_of, self.patched[:MAX_PATCHES]))
        text = environment().get_template("pull_request.md.j2").render(context, patches=patches).strip()
        return f"{text}\n\n{stamp('patch', _Stamp(self._patch, _text_digest(title, text)))}"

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
