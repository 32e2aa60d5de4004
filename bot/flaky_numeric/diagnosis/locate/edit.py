"""Finds the edit behind a regression, by bisecting the commits and then the hunks."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.comparison import is_small_miss, mean_ratio
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import SAME_ERROR, Sample, seeds_of
from flaky_numeric.diagnosis.evidence.stored_files import why_not_cold
from flaky_numeric.diagnosis.investigation import ChangeHistory, Investigation, Steps
from flaky_numeric.diagnosis.search import IsBad, boundary, fewest
from flaky_numeric.diagnosis.series import FIRST_LOOK
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.edits import Diff, Hunk, Variant
from flaky_numeric.model.report import Edit, Lines
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.protocol.traces import Trace
from flaky_numeric.probe.shared.paths import is_test_module

MAX_OVERSHOOT = 3
"""A part of the change with over this many times the whole change's error has another error."""
MIN_SEEDS = 4
SHARE_FOR_A_SWEEP = 1 / 100
MAX_SUSPECTS = 20
MAX_HUNKS_TRACED = 200


def find_causing_edit(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Return evidence that names the edit, or the suspects, where the base does better than the change."""
    base = evidence.baseline
    # Where the library is no worse and the base passes, the change's edit of the tests has done it.
    if not (
        base.result is BaseResult.WORSE
        or (base.is_from_base_library and base.base_does_better and not base.is_new_test)
    ):
        return None
    if evidence.explanation.edit:
        return None
    trials = _trials_showing_the_error(investigation, evidence) if investigation.abilities.state else []
    keeps_new_tests = base.is_from_base_library and base.result is BaseResult.WORSE
    edit = yield from find_edit(investigation, trials, keeps_new_tests, base.is_cold)
    return replace(evidence, explanation=replace(evidence.explanation, edit=edit)) if edit else None


def find_edit(
    investigation: Investigation, trials: Sequence[Trial], keeps_new_tests: bool, cold: bool
) -> Steps[Edit | None]:
    """Search the change with the first of `trials` that shows the larger error. Return None if git cannot."""
    # git may lack what it needs of the commits between, as in a partial clone. The verdict stands.
    with contextlib.suppress(UnusableInput):
        if history := investigation.context.history:
            return (yield from _edit(investigation, history, trials, keeps_new_tests, cold))
    return None


def _edit(
    investigation: Investigation,
    history: ChangeHistory,
    trials: Sequence[Trial],
    keeps_new_tests: bool,
    cold: bool,
) -> Steps[Edit]:
    search = _Search(investigation, history, keeps_new_tests)
    whole = search.diff(history.commits[0], history.commits[-1])
    edit = yield from search.run([replace(trial, cold=cold) for trial in trials], whole)
    if edit and search.has_only_rewired:
        imported = replace(whole, hunks=())
        return replace(edit, suspects=(yield from _suspects(investigation, history, imported, trials)))
    return edit or Edit(suspects=(yield from _suspects(investigation, history, whole, trials)))


def _trials_showing_the_error(investigation: Investigation, evidence: Evidence) -> list[Trial]:
    """Return the trials that may show the larger error, the fairest first.

    Several seeds are fairer than one input, on which a hunk that only moves the random stream can cause a
    small miss.
    """
    failing, series = evidence.explanation.failing, evidence.baseline.series
    base, change = map(evidence.ledger.runs_of, (series, series and series.on(Revision.CHANGE)))
    if series and base and change and _has_larger_error(change, base):
        template, seeds = series.on(Revision.CHANGE).template, seeds_of(base.runs)
        return (
            []
            if series.per_process
            else [replace(template, seeds=seeds, repeats=1 if seeds else len(base.runs))]
        )
    if not failing:
        return []
    run = failing.all_failures[0]
    if series or not (run.drew and is_small_miss(evidence.case.failure.kind, failing.worst)):
        return [failing.pinned]
    affordable = int(investigation.context.budget * SHARE_FOR_A_SWEEP / max(run.seconds, 0.001))
    seeds = tuple(range(max(MIN_SEEDS, min(FIRST_LOOK, affordable))))
    return [replace(failing.pinned, random_states={}, seeds=seeds), failing.pinned]


def _has_larger_error(one: Sample, other: Sample) -> bool:
    return bool(one.attempts and other.attempts) and mean_ratio(one) > mean_ratio(other) * (1 + SAME_ERROR)


def has_the_error(sample: Sample, good: Sample, bad: Sample) -> bool | None:
    """Return whether the sample has most of the rise from `good` to `bad`, or None if its tree is broken.

    An edit that only tips a near miss over its bound is thus not blamed.
    """
    # A far larger error is another one, as from half of a refactoring.
    if sample.invalid_reason or not sample.attempts or mean_ratio(sample) > MAX_OVERSHOOT * mean_ratio(bad):
        return None
    halfway = (mean_ratio(good) + mean_ratio(bad)) / 2
    return (bool(sample.failed) or not bad.always_fails) and mean_ratio(sample) >= halfway


class _Search:
    """Runs one trial on trees that have some of the change, to find the part that brings the error."""

    def __init__(self, investigation: Investigation, history: ChangeHistory, keeps_new_tests: bool) -> None:
        self._investigation, self._history, self._keeps_new_tests = investigation, history, keeps_new_tests
        self._results: dict[Variant, bool | None] = {}
        self.has_only_rewired = self._has_found_deletion = False

    def diff(self, start: str, end: str) -> Diff:
        """Return the edits to search, without those of tests if the base's library has passed with them."""
        history, own = self._history, module_of(self._investigation.case.test)
        diff = history.diff(start, end)
        hunks, additions = (
            [hunk for hunk in part if not (self._keeps_new_tests and history.is_test_code(hunk.path))]
            for part in (diff.hunks, diff.additions)
        )
        # A test seldom imports another test module. The control shows where it does.
        others = [hunk for hunk in hunks if is_test_module(hunk.path) and history.from_root(hunk.path) != own]
        return Diff(start, end, tuple(hunk for hunk in hunks if hunk not in others), (*additions, *others))

    def _choose_trial(self, trials: Sequence[Trial]) -> Steps[bool]:
        """Choose the first trial that does worse with the whole change than with none of it.

        Return False if there is none, as where the edits take effect only through a build.
        """
        for trial in trials:
            yield from self._run_controls(trial)
            if self._bad.outcome.stored != self._good.outcome.stored and not trial.cold:
                yield from self._run_controls(replace(trial, cold=True))
            # Expected values may belong to the test's own seed.
            if _has_larger_error(self._bad, self._good) and not (
                self._good.always_fails and trial is not trials[-1]
            ):
                return True
        return False

    def _run_controls(self, trial: Trial) -> Steps[None]:
        """Run the trial with the whole change, and with none of it."""
        self._trial, commits = trial, self._history.commits
        self._bad = yield from self._run(self._trial_on(self._tree_at(commits[-1])))
        self._good = yield from self._run(self._trial_on(self._tree_at(commits[0])))

    def run(self, trials: Sequence[Trial], whole: Diff) -> Steps[Edit | None]:
        """Return the commit and the lines that bring the error, as far as they can be found."""
        commits = self._history.commits
        if not (yield from self._choose_trial(trials)):
            return None
        # The two controls were the experiment on a change's only hunk.
        if len(commits) == 2 and len(whole.hunks) == 1 and not whole.additions:
            return Edit((self._history.lines_of(whole.hunks[0], whole.end),), is_only_cause=True)
        good, bad = yield from boundary(len(commits) - 1, lambda at: self._is_bad(self._tree_at(commits[at])))
        self._results |= {self._tree_at(commits[0]): False, self._tree_at(commits[good]): False}
        if len(commits) == 2:
            return (yield from self._edit_in(whole))
        if not (edit := (yield from self._edit_in(self.diff(commits[good], commits[bad])))):
            return Edit(commit=commits[bad]) if bad == good + 1 and commits[bad] else None
        if not edit.lines:
            return edit
        # A later commit may have taken that edit back, and another have brought the error again.
        found_lines = edit.lines[0]
        still_there = [
            hunk for hunk in whole.all if found_lines.overlaps(self._history.lines_of(hunk, whole.end))
        ]
        # Or a later commit has moved the code, and left only a deletion here.
        if any(range(*hunk.new) or self._has_found_deletion for hunk in still_there):
            return edit
        current = yield from self._edit_in(whole)
        return replace(current, commit=edit.commit) if current and still_there else current

    def _edit_in(self, diff: Diff) -> Steps[Edit | None]:
        """Return the lines of the diff that bring the error, or None if they cannot be narrowed down."""
        if not (found := (yield from self._hunks_in(diff))):
            return None
        needed, is_only_cause = found
        # Where code has moved, the import and the deletion that go with that are not the place to look.
        own_code = [hunk for hunk in needed if not hunk.only_rewires]
        self.has_only_rewired = not own_code and bool(diff.additions)
        needed = tuple(own_code) or needed
        shown = [hunk for hunk in needed if range(*hunk.new) or not self.has_only_rewired]
        self._has_found_deletion = not range(*needed[0].new)
        was_searched = len(self._history.commits) > 2
        return Edit(
            lines=tuple(self._history.lines_of(hunk, diff.end) for hunk in shown),
            commit=self._history.commit_of(needed[0], diff.start, diff.end) if was_searched else None,
            is_only_cause=is_only_cause,
        )

    def _hunks_in(self, diff: Diff) -> Steps[tuple[tuple[Hunk, ...], bool | None] | None]:
        """Return the fewest hunks that bring the error, and whether the error is gone without them."""
        given, hunks = diff.additions, diff.hunks
        if (yield from self._is_bad(self._tree_with(diff, given))) is not False:
            given, hunks = (), given + hunks

        def is_bad(chosen: frozenset[Hunk]) -> IsBad:
            return self._is_bad(self._tree_with(diff, (*given, *chosen)))

        if not (needed := (yield from fewest(hunks, is_bad))):
            return None
        if len(needed) == 1 and (lines := needed[0].single_lines):
            hunks = (*(hunk for hunk in hunks if hunk not in needed), *lines)
            needed = (yield from fewest(lines, is_bad)) or lines
        # The set runs again, since the search chose it for having been bad.
        alone = yield from self._sample(self._tree_with(diff, given + needed), Role.FORCED)
        if not has_the_error(alone, self._good, self._bad):
            return None
        others = self._tree_with(diff, (*given, *(hunk for hunk in hunks if hunk not in needed)))
        without = yield from self._sample(others, Role.RESET)
        still_has = has_the_error(without, self._good, self._bad)
        still_fails = bool(without.failed) and self._good.always_passes
        return needed, None if still_has is None else not (still_has or still_fails)

    def _tree_at(self, commit: str) -> Variant:
        return Variant(commit, with_changes_tests=self._keeps_new_tests)

    def _tree_with(self, diff: Diff, hunks: Sequence[Hunk]) -> Variant:
        in_order = tuple(sorted(hunks, key=lambda hunk: (hunk.path, hunk.old)))
        start = self._tree_at(diff.start)
        return replace(start, end=diff.end, hunks=in_order) if hunks else start

    def _trial_on(self, variant: Variant) -> Trial:
        """Return the trial on that tree. A file's leak shows only where the tree starts without the file."""
        return self._trial.on(replace(variant, without=(self._trial.variant or Variant()).without))

    def _sample(self, variant: Variant, role: Role = Role.SEARCH) -> Steps[Sample]:
        sample = yield from self._run(self._trial_on(variant), role)
        if sample.outcome.stored != self._bad.outcome.stored and not self._trial.cold:
            return (yield from self._run(replace(sample.trial, cold=True), role))
        return sample

    def _run(self, trial: Trial, role: Role = Role.SEARCH) -> Steps[Sample]:
        sample = yield from self._investigation.run(role, trial)
        problem = why_not_cold(sample)
        return replace(sample, attempts=(), invalid_reason=problem) if problem else sample

    def _is_bad(self, variant: Variant) -> IsBad:
        if variant not in self._results:
            self._results[variant] = has_the_error((yield from self._sample(variant)), self._good, self._bad)
        return self._results[variant]


def _suspects(
    investigation: Investigation, history: ChangeHistory, diff: Diff, trials: Sequence[Trial]
) -> Steps[tuple[Lines, ...]]:
    """Return the changed lines that the test executes, and those of files that cannot be traced."""
    hunks = diff.all[:MAX_HUNKS_TRACED]
    changed = [history.lines_of(hunk, diff.end) for hunk in hunks]
    if paths := tuple(dict.fromkeys(span.path for span in changed if span.path.endswith(".py"))):
        template = (
            replace(trials[-1], seeds=trials[-1].seeds[:1], repeats=1) if trials else investigation.alone
        )
        can_trace = investigation.abilities.state
        traced = can_trace and (
            yield from investigation.run(Role.TRACE, replace(template, trace=Trace("lines", paths)))
        )
        if traced and traced.attempts and (traced.failed or template.seeds):
            executed = traced.attempts[0].traced.lines
            changed = [
                span
                for span in changed
                if span.path not in paths
                or any(at.path == span.path and span.line <= at.line <= span.last for at in executed)
            ]
    return tuple(changed[:MAX_SUSPECTS])
