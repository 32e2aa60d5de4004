"""Words the small pieces of `Prose` that several sentences share."""

from collections.abc import Sequence

from flaky_numeric.model.report import Finding, Origin, Prose, quoted
from flaky_numeric.model.results import Case

MAX_NAMED = 3


def listed(names: Sequence[object], most: int = MAX_NAMED) -> Prose:
    """Quote and join the first `most` names, and count the rest."""
    shown = [*map(quoted, names[:most]), *([f"{len(names) - most:,} more"] if len(names) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def source_of_failure(failure: Finding | Case) -> Prose:
    """Name the run in which the test first failed, which the experiments start from."""
    is_risk = failure.is_risk if isinstance(failure, Finding) else failure.failed.trigger is not None
    return "the scan" if is_risk else "CI"


def not_reviewed(paths: Sequence[str]) -> tuple[Prose, ...]:
    """Return a warning that names the files whose bounds could not be reviewed, if there are any."""
    return (f"Bounds not reviewed in {listed(paths)}.",) if paths else ()


def capitalised(sentence: Prose) -> Prose:
    """Put the first letter in upper case. `str.capitalize` would also lower all the others."""
    return sentence[:1].upper() + sentence[1:]


def place(origin: Origin) -> Prose:
    return quoted(f"{origin.path}:{origin.line}")
