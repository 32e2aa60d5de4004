"""Tells which files from earlier processes the two sides read, and whether a trial can do without them."""

from collections.abc import Iterable

from flaky_numeric.diagnosis.evidence.ledger import Entry
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, predecessors_of
from flaky_numeric.model.trials import Revision, StoredFile

Files = frozenset[StoredFile]


def read_by(samples: Iterable[Sample]) -> Files:
    """Return the stored files that any of the samples' trials read."""
    return frozenset(file for sample in samples for file in sample.outcome.stored)


def read_by_each_side(entries: Iterable[Entry]) -> tuple[Files, Files]:
    """Return the change's files and the base's, from warm trials in an order that both sides have run."""
    warm = [entry.sample for entry in entries if not (entry.sample.trial.cold or entry.sample.trial.variant)]
    on_base = [sample for sample in warm if sample.trial.revision is not Revision.CHANGE]
    orders = set(map(predecessors_of, on_base))
    on_change = (sample for sample in warm if sample.trial.revision is Revision.CHANGE)
    return read_by(sample for sample in on_change if predecessors_of(sample) in orders), read_by(on_base)


def may_be_the_changes(files: Iterable[StoredFile]) -> bool:
    """Return whether the change's code may have made any of the files."""
    return any(file.may_be_the_changes for file in files)


def name_of_first(files: Iterable[StoredFile]) -> str:
    """Return the name that sorts first, as an example for a message."""
    return min((file.name for file in files), default="")


def why_not_cold(sample: Sample) -> Problem | None:
    """Return why a cold trial does not show how the test does with files of its own making.

    Return None if it does show that, or was not meant to be cold.
    """
    if not sample.trial.cold:
        return None
    if sample.outcome.stored:
        return Problem(Reason.NOT_HIDDEN, name_of_first(sample.outcome.stored))
    kinds = {run.failure.kind for run in sample.other_failures if run.failure}
    reason = sample.invalid_reason.reason if sample.invalid_reason else None
    # A wrong result or a crash is evidence, and so is a test that the base lacks.
    if not kinds <= {"other", "timeout"} or reason is Reason.MISSING:
        return None
    # Without its data a test raises, skips itself, or cannot be imported.
    if kinds == {"other"} or reason in (Reason.SKIPPED, Reason.BROKEN):
        return Problem(Reason.INPUT_DATA)
    return sample.problem
