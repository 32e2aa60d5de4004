"""The first round: all failures at once, on the change and on the base. It settles the plain regressions.

A failure is settled if it fails in each of several processes on the change, and in none on the base. From
one pair of processes to the next, the inputs, the order and the change's hash seed differ, so that neither
an autotuner, nor a stream that the change has shifted, nor another failing test can be behind all of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.diagnosis import comparison
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.explanations import Constant, RandomInputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.problems import Reason
from flaky_numeric.diagnosis.samples import Sample, error_in_ci, has_error, total
from flaky_numeric.diagnosis.sharing import parts_of, shared
from flaky_numeric.diagnosis.stored_files import read_by_each_side
from flaky_numeric.model.edits import Diff, Variant
from flaky_numeric.model.measurement import worst_severity
from flaky_numeric.model.report import Edit
from flaky_numeric.model.results import function_of
from flaky_numeric.model.trials import OVERHEAD_SECONDS, Attempt, Outcome, Revision, Trial

# If each process tosses a coin, all of one side lose to all of the other once in 1,024 tries.
PAIRS = 5
# Where the tests are slow, so many do for the failures beside the first,
PAIRS_FOR_OTHERS = 4
# and so many for a gross miss on inputs that are known to be the base's.
PAIRS_FOR_GROSS_MISS = 3
# The last pair that every failure gets, counted from 0.
PAIR_WITH_ZEROS = PAIRS_FOR_GROSS_MISS - 1
SLOW_SECONDS = 5
MAX_SEEDS = 5
# Seeds beyond the first may add so much to a process, as a share of what its start costs.
SHARE_FOR_SEEDS = 1 / 8
# Of so few failures, the first is settled by itself if that takes no more than this share of the budget.
FEW = 3
SHARE_FOR_EARLY_ANSWER = 1 / 30

Members = Sequence[Investigation]


def first_round(members: Members) -> Steps[None]:
    """`members` are of one run, in its order."""
    context, functions = (
        members[0].context,
        {function_of(investigation.case.test) for investigation in members},
    )
    if context.has_base and 1 < len(functions) == len(members) <= FEW:
        # Sharing saves little on so few, and one that hangs would hold up the first answer.
        first = yield from _on_change(members[:1])
        if 2 * PAIRS * first.seconds <= context.budget * SHARE_FOR_EARLY_ANSWER:
            yield from _against_base(members[:1], first)
            members = members[1:]
    yield from _against_base(members, (yield from _on_change(members)))


def _on_change(members: Members) -> Steps[Outcome]:
    ahead = [_for(members, _pair(1, 1, Revision.BASE)[0])] if members[0].context.has_base else []
    return (yield from _run(members, Role.ALONE, Trial((), fresh=True), ahead))


def _against_base(members: Members, first: Outcome) -> Steps[None]:
    failing = [investigation for investigation in members if _on(investigation, Revision.CHANGE).always_fails]
    if failing and members[0].context.has_base:
        yield from _Pairs(failing, first).run()


class _Pairs:
    def __init__(self, members: Members, first: Outcome) -> None:
        self._members, self._base, self._context = members, Revision.BASE, members[0].context
        seconds = sum(
            _on(investigation, Revision.CHANGE).attempts[0].seconds + OVERHEAD_SECONDS
            for investigation in members
        )
        self._is_slow = seconds > SLOW_SECONDS or 2 * PAIRS * first.seconds > members[0].context.budget / 2
        self._seeds = max(
            1, min(MAX_SEEDS, int((first.seconds - first.test_seconds) * SHARE_FOR_SEEDS / seconds))
        )

    def run(self) -> Steps[None]:
        yield from self._on_own_inputs()
        for number in range(1, PAIRS):
            on_change, on_base = self._trials(number)
            if self._members:
                yield from _run(self._members, Role.PAIRED, on_change, self._expected(number)[1:])
                self._members = [
                    investigation for investigation in self._members if _has_failed(_latest(investigation))
                ]
            if self._members:
                yield from _run(self._members, Role.PAIRED, on_base, self._expected(number)[2:])
                self._members = [
                    investigation for investigation in self._members if _latest(investigation).always_passes
                ]
            has_enough = {
                investigation: self._pairs_needed(investigation) <= number + 1
                for investigation in self._members
            }
            for member in filter(has_enough.get, self._members):
                self._settle(member)
            self._members = [
                investigation for investigation in self._members if not has_enough[investigation]
            ]

    def _trials(self, number: int) -> tuple[Trial, Trial]:
        """Return a pair. For a change of one hunk, the last runs in trees that differ by that hunk alone."""
        on_change, on_base = _pair(number, self._seeds, self._base)
        if number < PAIRS - 1 or not (diff := self._lone_edit()):
            return on_change, on_base
        return on_change.on(Variant(diff.end)), on_change.on(Variant(diff.start))

    def _lone_edit(self) -> Diff | None:
        """Return the change if it is one commit with one hunk of Python. Nothing is built for a tree."""
        diff, history = self._context.diff, self._context.history
        is_lone = diff and history and len(history.commits) == 2 and len(diff.hunks) == len(diff.all) == 1
        return (
            diff
            if diff and is_lone and diff.hunks[0].path.endswith(".py") and self._base is Revision.BASE
            else None
        )

    def _on_own_inputs(self) -> Steps[None]:
        outcome = yield from _run(self._members, Role.REPLAY, _forked_on(Revision.BASE), self._expected(1))
        self._members = [
            investigation
            for investigation in self._members
            if _latest(investigation).always_passes or _is_new(investigation)
        ]
        if self._members and (outcome.has_edited_tests or any(map(_is_new, self._members))):
            # The change's tests on the base's library tell a worse library from an edit to the tests.
            self._base = Revision.BASE_LIBRARY
            yield from _run(self._members, Role.REPLAY, _forked_on(self._base), self._expected(1))
            self._members = [
                investigation for investigation in self._members if _latest(investigation).always_passes
            ]

    def _expected(self, start: int) -> list[Trial]:
        """The trials from that pair on, if all goes as it has so far."""
        needed = {investigation: self._pairs_needed(investigation) for investigation in self._members}
        return [
            _for(members, trial)
            for number in range(start, min(start + 3, PAIRS))
            if (
                members := [
                    investigation for investigation in self._members if needed[investigation] > number
                ]
            )
            for trial in self._trials(number)
        ]

    def _pairs_needed(self, member: Investigation) -> int:
        if not self._is_slow:
            return PAIRS
        change = _on(member, Revision.CHANGE)
        is_gross = all(worst_severity([attempt.measurement]) == "gross" for attempt in change.runs)
        has_one_error = all(has_error(attempt, error_in_ci(member.case)) for attempt in change.runs)
        if is_gross and (has_one_error or self._has_same_expected_values(member)):
            return PAIRS_FOR_GROSS_MISS
        return PAIRS if member is self._members[0] else PAIRS_FOR_OTHERS

    def _has_same_expected_values(self, member: Investigation) -> bool:
        return comparison.has_same_expected_values(_on(member, Revision.CHANGE), _on(member, self._base))

    def _settle(self, member: Investigation) -> None:
        """Unless a doubt remains, which a study of its own then takes up."""
        case, change, own = member.case, _on(member, Revision.CHANGE), member.ledger.samples(Role.ALONE)[0]
        if self._inputs_may_differ(member, own) or not _fails_in_reversed_order(member):
            return
        ours, its = read_by_each_side(member.ledger)
        in_trees = [entry.sample.outcome.stored for entry in member.ledger if entry.sample.trial.variant]
        if ours != its or len(set(in_trees)) > 1:
            return
        explanation: Constant | RandomInputs = Constant(failing=own, command=own.outcome.command)
        if len(change.all_failures) < len(change.runs):
            # Some inputs pass, so the command is sure to fail only if it gives the test CI's.
            failure = own.failed[0].failure
            if not (
                has_error(own.failed[0], error_in_ci(case))
                or (failure and failure.message == case.failure.message)
            ):
                return
            explanation = RandomInputs(failing=own, command=own.outcome.command, is_seeded=True)
        if in_trees and (diff := self._lone_edit()) and (history := member.context.history):
            explanation = replace(
                explanation, edit=Edit((history.lines_of(diff.hunks[0], diff.end),), is_only_cause=True)
            )
        is_crossed = self._base is not Revision.BASE
        baseline = Baseline(
            BaseResult.WORSE, lacks_failure=True, is_new_test=_is_new(member), is_crossed=is_crossed
        )
        member.conclude(explanation, baseline)

    def _inputs_may_differ(self, member: Investigation, own: Sample) -> bool:
        """Whether a small miss may come from inputs that no seed of ours reaches, such as CI's example."""
        change, base = _on(member, Revision.CHANGE), _on(member, self._base)
        if not comparison.is_small_miss(member.case.failure.kind, own.worst):
            return False
        if member.case.failed.repeatable_examples or comparison.has_other_own_seeds(change, base):
            return True
        if any(attempt.has_unswept_randomness for attempt in change.runs):
            return not self._has_same_expected_values(member)
        seeded = replace(
            change, attempts=tuple(attempt for attempt in change.attempts if attempt.seed is not None)
        )
        return not seeded.varies and comparison.has_other_expected_values(change, base)


def _pair(number: int, count: int, base: Revision) -> tuple[Trial, Trial]:
    seeds = tuple(number + PAIRS * index for index in range(count))
    trial = Trial((), seeds=seeds, seed_imports=True, hash_seed=number)
    return (
        # Garbage in uninitialised memory can differ between two checkouts in the same way every time.
        replace(trial, fill="zeros" if number == PAIR_WITH_ZEROS else None),
        # One that takes no shortcut, with a hash seed that the change has too, vouches for the forks.
        replace(trial, revision=base)
        if number == 1
        else replace(_forked_on(base), seeds=seeds, seed_imports=True),
    )


def _forked_on(base: Revision) -> Trial:
    return Trial((), revision=base, libraries_first=True)


def _for(members: Members, like: Trial) -> Trial:
    tests = [investigation.case.test for investigation in members]
    return shared(like, tests[::-1] if _is_reversed(like) else tests)


def _is_reversed(trial: Trial) -> bool:
    return bool(trial.seeds) and trial.seeds[0] % 2 == 1


def _fails_in_reversed_order(member: Investigation) -> bool:
    """In its first run there. By its second, the tests that should come after it have run too."""
    samples = (sample for sample in member.ledger.samples(Role.PAIRED) if _is_reversed(sample.trial))
    return any(sample.outcome.attempts[0].failure for sample in samples)


def _run(members: Members, role: Role, like: Trial, followed_by: Sequence[Trial]) -> Steps[Outcome]:
    trial = replace(_for(members, like), followed_by=tuple(followed_by))
    outcome = yield trial
    parts = parts_of(trial, outcome)
    for member in members:
        test = member.case.test
        spoilt = Outcome(
            (Attempt(test, "broken", detail="another failing test ended the process"),), is_shared=True
        )
        member.record(role, replace(like, victims=(test,)), parts.get(test, spoilt))
    return outcome


def _on(member: Investigation, revision: Revision) -> Sample:
    samples = [entry.sample for entry in member.ledger if entry.sample.trial.revision is revision]
    return total(samples) if samples else Sample(member.alone, Outcome(()))


def _latest(member: Investigation) -> Sample:
    return list(member.ledger)[-1].sample


def _has_failed(sample: Sample) -> bool:
    return bool(sample.failed) and not sample.invalid_reason


def _is_new(member: Investigation) -> bool:
    problem = _on(member, Revision.BASE).invalid_reason
    return problem is not None and problem.reason is Reason.MISSING
