"""Gives a finding its patch and the trials that verified it, or says why it has none."""

from collections.abc import Mapping
from dataclasses import replace

from flaky_numeric.fix.result import NoPatch, Remedy, Stage, Verified, Why
from flaky_numeric.model.report import Experiment, Finding, Prose, quoted
from flaky_numeric.model.results import name_of
from flaky_numeric.report.text.phrases import listed, source_of_failure

# Nobody expects a patch of the tests for these.
_PLAINLY_REAL = ("regression", "reproducible", "collateral", "not-rerun")

_STAGES: Mapping[Stage, Prose] = {
    Stage.UNPATCHED: "Without the patch: the trial that failed",
    Stage.PATCHED: "With it: the same trial",
    Stage.WHOLE_RUN: "With it: the tests of {source}, in the same order",
    Stage.PART_OF_RUN: "With it: the files that have a part in this, in the order of {source}",
    Stage.EDITED_FILES: "With it: the tests of the edited files",
    Stage.NEW_SEEDS: "With it: seeds that were not used to choose the bound",
}
_REASONS: Mapping[Why, Prose] = {
    Why.NOT_FLAKY: "The failure was not shown to be harmless, and a patch of the test could hide a bug.",
    Why.NO_KNOWN_PATCH: "No patch is known for this cause.",
    Why.IMPRECISE_SIDE: "One side of the comparison is too inaccurate, and a patch would hide that.",
    Why.SPARSE_MISS: "A few elements miss by far, which neither a seed nor a wider bound should hide.",
    Why.SEED_WOULD_HIDE: "Misses were not shown to be rare, and a fixed seed would only hide them.",
    Why.NO_BOUND: "The runs support no wider bound.",
    Why.NO_CHECKOUT: "A patch is verified in a copy of a git checkout, and this project has no git commit.",
    Why.NO_SAFE_EDIT: "No safe edit is known for the code at {subject}.",
    Why.PASSES_IN_COPY: "{subject} did not fail in a copy of the checkout, so a pass there proves nothing.",
    Why.STILL_FAILS: "One was tried, and {subject} did not pass with it.",
    Why.FAILS_IN_ORDER: "One was tried, and {subject} still failed after the other tests that precede it.",
    Why.OTHER_TEST_IS_RED: "None can be verified while {subject}, in the file to be edited, fails.",
    Why.INPUTS_STILL_MOVE: "A seed was tried, and the inputs of {subject} still depended on earlier tests.",
    Why.BOUND_MISSED: "The suggested bound was tried, and {subject} did not pass with it on 100 new seeds.",
    Why.OTHER_TEST_FAILS: "One was tried, and {subject} did not pass with it.",
    Why.NO_LONGER_COMPARES: "One was tried, and with it {subject} no longer made the same comparisons.",
    Why.COMPUTES_OTHERWISE: "With the setting moved into a fixture, {subject} computed less accurately.",
    Why.CONFLICT: "One was verified, but it does not go together with the patch for {subject}.",
    Why.ERROR: "flaky-numeric met an error of its own while writing one: {subject}.",
    Why.UNFINISHED: "The budget ran out, or the job was interrupted, before one was verified.",
}


def with_patch(finding: Finding, diff: str, verified: Verified) -> Finding:
    """Return the finding with its diff, the trials that verified it, and what else to know of it."""
    source = source_of_failure(finding)
    trials = tuple(
        Experiment(_STAGES[check.stage].format(source=source), check.runs, check.failed, device=check.device)
        for check in verified.checks
    )
    notes = []
    if finding.verdict == "rng-order" and verified.remedy is Remedy.WIDEN:
        notes.append("A fixed seed would hide how often the test misses, so the patch widens the bound.")
    if verified.excused:
        notes.append(f"These fail without the patch too: {listed(list(map(name_of, verified.excused)))}.")
    return replace(finding, patch=diff, patch_trials=trials, patch_note=" ".join(notes) or None)


def without_patch(finding: Finding, no_patch: NoPatch) -> Finding:
    """Return the finding with a note on why it has no patch, unless it is plainly a real failure."""
    if finding.verdict in _PLAINLY_REAL:
        return finding
    subject = name_of(no_patch.subject) if "::" in no_patch.subject else no_patch.subject
    reason = _REASONS[no_patch.why].format(subject=quoted(subject))
    detail = f" It ended with {quoted(no_patch.detail)}." if no_patch.detail else ""
    return replace(finding, patch_note=reason + detail)
