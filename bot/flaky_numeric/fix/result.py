"""Describes what comes of seeking a patch: one that was verified, or the reason why there is none."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

Files = Mapping[str, str]
"""The new text of each edited file, by its path from the project's root."""


class Remedy(Enum):
    """Names the kinds of patch."""

    RESTORE = auto()
    SEED = auto()
    WIDEN = auto()


class Why(Enum):
    """Names the reasons for which a flake has no patch. The report has a sentence for each."""

    NOT_FLAKY = auto()
    NO_KNOWN_PATCH = auto()
    IMPRECISE_SIDE = auto()
    SPARSE_MISS = auto()
    SEED_WOULD_HIDE = auto()
    NO_BOUND = auto()
    NO_CHECKOUT = auto()
    NO_SAFE_EDIT = auto()
    PASSES_IN_COPY = auto()
    STILL_FAILS = auto()
    FAILS_IN_ORDER = auto()
    INPUTS_STILL_MOVE = auto()
    BOUND_MISSED = auto()
    OTHER_TEST_FAILS = auto()
    OTHER_TEST_IS_RED = auto()
    NO_LONGER_COMPARES = auto()
    COMPUTES_OTHERWISE = auto()
    CONFLICT = auto()
    UNFINISHED = auto()
    ERROR = auto()


@dataclass
class NoPatch(Exception):
    """Says why a flake has no patch. It is both raised and stored as a result."""

    why: Why
    subject: str = ""
    """The test or the file that the reason is about."""
    detail: str = ""
    """What that test said, such as its error or the reason for a skip."""


class Stage(Enum):
    """Names the checks that a patch goes through."""

    UNPATCHED = auto()
    """The control: the trial that failed, in the copy of the checkout that the patch is tried in."""
    PATCHED = auto()
    WHOLE_RUN = auto()
    PART_OF_RUN = auto()
    EDITED_FILES = auto()
    NEW_SEEDS = auto()


@dataclass(frozen=True, slots=True)
class Check:
    """Counts the runs and failures of one stage."""

    stage: Stage
    runs: int
    failed: int = 0
    device: str | None = None


@dataclass(frozen=True, slots=True)
class Verified:
    """Holds a patch that has passed all its checks."""

    remedy: Remedy
    files: Files
    checks: tuple[Check, ...]
    excused: tuple[str, ...] = ()
    """Other tests that failed with the patch, and are known to fail without it too."""
