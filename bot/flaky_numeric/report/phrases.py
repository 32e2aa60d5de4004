"""Small pieces of `Prose` that several sentences share."""

from collections.abc import Sequence

from flaky_numeric.model.report import Finding, Origin, Prose, quoted

MAX_NAMED = 3


def listed(names: Sequence[object], most: int = MAX_NAMED) -> Prose:
    shown = [*map(quoted, names[:most]), *([f"{len(names) - most:,} more"] if len(names) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def first_failure(finding: Finding) -> Prose:
    """Where the failure was seen that the experiments start from."""
    return "the scan" if finding.is_risk else "CI"


def place(origin: Origin) -> Prose:
    return quoted(f"{origin.path}:{origin.line}")
