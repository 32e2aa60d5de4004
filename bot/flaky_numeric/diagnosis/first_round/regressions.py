"""Runs all failures at once on both sides: replays CI's inputs, and settles the plain regressions.

A regression is settled if it fails in each of several processes on the change, and in none on the base. From
one pair of processes to the next, the inputs, the order and the change's hash seed differ, so that neither
an autotuner, nor a stream that the change has shifted, nor another failing test can be behind all of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.base.paired import ONLY_THE_CHANGE_FAILS, PROCESSES
from flaky_numeric.diagnosis.batch import run_for_each, shared_trial
from flaky_numeric.diagnosis.evidence import comparison
from flaky_numeric.diagnosis.evidence.explanations import Constant, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, error_in_ci, has_error, joined
from flaky_numeric.diagnosis.evidence.stored_files import read_by_each_side
from flaky_numeric.diagnosis.first_round.replay import expected_replays, replay_ci
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.edits import Diff, Variant
from flaky_numeric.model.report import Edit
from flaky_numeric.model.results import function_of
from flaky_numeric.model.trials import OVERHEAD_SECONDS, Outcome, Revision, Trial
from flaky_numeric.probe.protocol.measurement import worst_severity

# Pairs of processes, one on each side.
PAIRS = PROCESSES
# Pairs for each slow failure after the first.
PAIRS_FOR_OTHERS = 4
# Pairs for a slow test's gross miss on inputs that are known to be the same on the base.
PAIRS_FOR_GROSS_MISS = 3
# The pair whose uninitialised memory holds zeros, counted from 0. It is the last that every failure gets.
PAIR_WITH_ZEROS = PAIRS_FOR_GROSS_MISS - 1
SLOW_SECONDS = 5
MAX_SEEDS = 5
# The time that further seeds may add to a process, as a share of what its start costs.
SHARE_FOR_SEEDS = 1 / 8
# Of at most this many failures, the first is settled by itself if that takes no more than this share of the
# budget.
FEW_FAILURES = 3
SHARE_FOR_EARLY_ANSWER = 1 / 30

Members = Sequence[Investigation]


def first_round(members: Members) -> Steps[None]:
    """Settle the plain regressions among `members`, which are failures of one CI run, in its order."""
    context = members[0].context
    functions = {function_of(member.case.test) for member in members}
    if context.has_base and 1 < len(functions) == len(members) <= FEW_FAILURES:
        # Sharing saves little on so few failures, and a test that hangs would hold up the first answer.
        first = yield from _run_on_change(members[:1])
        if 2 * PAIRS * first.seconds <= context.budget * SHARE_FOR_EARLY_ANSWER:
            yield from _compare_with_base(members[:1], first)
            members = members[1:]
    yield from _compare_with_base(members, (yield from _run_on_change(members)))


def _run_on_change(members: Members) -> Steps[Outcome]:
    """Run all members in one fresh process on the change."""
    ahead = expected_replays(members) if members[0].context.has_base else []
    return (yield from _run(members, Role.ALONE, Trial((), fresh=True), ahead))


def _compare_with_base(members: Members, first: Outcome) -> Steps[None]:
    if not members[0].context.has_base:
        return
    yield from replay_ci(members)
    candidates = [
        member
        for member in members
        if _runs_on(member, Revision.CHANGE).always_fails
        and (_runs_on(member, Revision.BASE).always_passes or _is_new_test(member))
    ]
    if candidates:
        yield from _Pairs(candidates, first).run()


class _Pairs:
    """Runs pairs of processes, and drops each member once it passes on the change or fails on the base."""

    def __init__(self, members: Members, first: Outcome) -> None:
        self._members, self._base, self._context = members, Revision.BASE, members[0].context
        seconds = sum(
            _runs_on(member, Revision.CHANGE).attempts[0].seconds + OVERHEAD_SECONDS for member in members
        )
        self._is_slow = seconds > SLOW_SECONDS or 2 * PAIRS * first.seconds > members[0].context.budget / 2
        self._seeds = max(
            1, min(MAX_SEEDS, int((first.seconds - first.test_seconds) * SHARE_FOR_SEEDS / seconds))
        )

    def run(self) -> Steps[None]:
        """Settle each member that fails on the change and passes on the base in all the pairs it needs."""
        yield from self._on_the_bases_library()
        for number in range(1, PAIRS):
            on_change, on_base = self._trials(number)
            if self._members:
                yield from _run(self._members, Role.PAIRED, on_change, self._expected(number)[1:])
                self._members = [member for member in self._members if _has_failed(_latest(member))]
            if self._members:
                yield from _run(self._members, Role.PAIRED, on_base, self._expected(number)[2:])
                self._members = [member for member in self._members if _latest(member).always_passes]
            has_enough = {member: self._pairs_needed(member) <= number + 1 for member in self._members}
            for member in filter(has_enough.get, self._members):
                self._settle(member)
            self._members = [member for member in self._members if not has_enough[member]]

    def _trials(self, number: int) -> tuple[Trial, Trial]:
        """Return the pair of trials with that number.

        For a change of one hunk, the last pair runs in trees that differ by that hunk alone.
        """
        on_change, on_base = _pair(number, self._seeds, self._base)
        if number < PAIRS - 1 or not (diff := self._lone_edit()):
            return on_change, on_base
        return on_change.on(Variant(diff.end)), on_change.on(Variant(diff.start))

    def _lone_edit(self) -> Diff | None:
        """Return the change if it is one commit with one hunk of Python, which needs no build."""
        diff, history = self._context.diff, self._context.history
        if not (diff and history and self._base is Revision.BASE):
            return None
        is_lone = len(history.commits) == 2 and len(diff.hunks) == len(diff.all) == 1
        return diff if is_lone and diff.hunks[0].path.endswith(".py") else None

    def _on_the_bases_library(self) -> Steps[None]:
        """Where the change edits the tests, keep the members that pass with them on the base's library."""
        if any(_latest(member).outcome.has_edited_tests or _is_new_test(member) for member in self._members):
            # The change's tests on the base's library tell a worse library from an edit to the tests.
            self._base = Revision.BASE_LIBRARY
            yield from _run(self._members, Role.REPLAY, _forked_on(self._base), self._expected(1))
            self._members = [member for member in self._members if _latest(member).always_passes]

    def _expected(self, start: int) -> list[Trial]:
        """Return the next trials from pair `start` on, if all goes as it has so far."""
        needed = {member: self._pairs_needed(member) for member in self._members}
        return [
            _with_victims(members, trial)
            for number in range(start, min(start + 3, PAIRS))
            if (members := [member for member in self._members if needed[member] > number])
            for trial in self._trials(number)
        ]

    def _pairs_needed(self, member: Investigation) -> int:
        if not self._is_slow:
            return PAIRS
        change = _runs_on(member, Revision.CHANGE)
        is_gross = all(worst_severity([attempt.measurement]) == "gross" for attempt in change.runs)
        has_one_error = all(has_error(attempt, error_in_ci(member.case)) for attempt in change.runs)
        if is_gross and (has_one_error or self._has_same_expected_values(member)):
            return PAIRS_FOR_GROSS_MISS
        return PAIRS if member is self._members[0] else PAIRS_FOR_OTHERS

    def _has_same_expected_values(self, member: Investigation) -> bool:
        return comparison.has_same_expected_values(
            _runs_on(member, Revision.CHANGE), _runs_on(member, self._base)
        )

    def _settle(self, member: Investigation) -> None:
        """Conclude that the member is a regression, unless a doubt remains that needs a study of its own."""
        case, change = member.case, _runs_on(member, Revision.CHANGE)
        first_run = member.ledger.samples(Role.ALONE)[0]
        if self._inputs_may_differ(member, first_run) or not _fails_in_reversed_order(member):
            return
        read_on_change, read_on_base = read_by_each_side(member.ledger)
        in_trees = [entry.sample.outcome.stored for entry in member.ledger if entry.sample.trial.variant]
        if read_on_change != read_on_base or len(set(in_trees)) > 1:
            return
        explanation: Constant | RandomInputs = Constant(failing=first_run, command=first_run.outcome.command)
        if len(change.all_failures) < len(change.runs):
            # Some inputs pass, so the command is sure to fail only if it gives the test CI's inputs.
            failure = first_run.failed[0].failure
            if not (
                has_error(first_run.failed[0], error_in_ci(case))
                or (failure and failure.message == case.failure.message)
            ):
                return
            explanation = RandomInputs(failing=first_run, command=first_run.outcome.command, is_seeded=True)
        if in_trees and (diff := self._lone_edit()) and (history := member.context.history):
            explanation = replace(
                explanation, edit=Edit((history.lines_of(diff.hunks[0], diff.end),), is_only_cause=True)
            )
        is_from_base_library = self._base is not Revision.BASE
        baseline = replace(
            ONLY_THE_CHANGE_FAILS, is_new_test=_is_new_test(member), is_from_base_library=is_from_base_library
        )
        member.conclude(explanation, baseline)

    def _inputs_may_differ(self, member: Investigation, first_run: Sample) -> bool:
        """Return whether a small miss may come from inputs that no sweep reaches, such as CI's example."""
        change, base = _runs_on(member, Revision.CHANGE), _runs_on(member, self._base)
        if not comparison.is_small_miss(member.case.failure.kind, first_run.worst):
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
    """Return the change's and the base's trial of that number, with `count` seeds and no victims yet."""
    seeds = tuple(number + PAIRS * index for index in range(count))
    trial = Trial((), seeds=seeds, seed_imports=True, hash_seed=number)
    # Garbage in uninitialised memory can differ between two checkouts in the same way every time.
    on_change = replace(trial, fill="zeros" if number == PAIR_WITH_ZEROS else None)
    if number == 1:
        # One base process takes no shortcut and has the change's hash seed, and so vouches for the forks.
        return on_change, replace(trial, revision=base)
    return on_change, replace(_forked_on(base), seeds=seeds, seed_imports=True)


def _forked_on(base: Revision) -> Trial:
    return Trial((), revision=base, libraries_first=True)


def _with_victims(members: Members, template: Trial) -> Trial:
    """Return the template with the members as its victims."""
    return shared_trial(list(_for_each(members, template).values()))


def _for_each(members: Members, template: Trial) -> dict[Investigation, Trial]:
    """Return the template as a trial of each member. Every other pair runs them in reverse."""
    in_order = reversed(members) if _is_reversed(template) else members
    return {member: replace(template, victims=(member.case.test,)) for member in in_order}


def _is_reversed(trial: Trial) -> bool:
    return bool(trial.seeds) and trial.seeds[0] % 2 == 1


def _fails_in_reversed_order(member: Investigation) -> bool:
    """Return whether the member's first run in some reversed trial failed.

    By its second run there, the tests that should come after it have run too.
    """
    samples = (sample for sample in member.ledger.samples(Role.PAIRED) if _is_reversed(sample.trial))
    return any(sample.outcome.attempts[0].failure for sample in samples)


def _run(members: Members, role: Role, template: Trial, followed_by: Sequence[Trial]) -> Steps[Outcome]:
    """Run the template for all members in one process, and record each member's part in its own ledger."""
    samples = yield from run_for_each(role, _for_each(members, template), followed_by)
    return max((sample.outcome for sample in samples.values()), key=lambda outcome: outcome.seconds)


def _runs_on(member: Investigation, revision: Revision) -> Sample:
    """Return all of the member's runs on one side."""
    samples = [entry.sample for entry in member.ledger if entry.sample.trial.revision is revision]
    return joined(samples) if samples else Sample(member.alone, Outcome(()))


def _latest(member: Investigation) -> Sample:
    return list(member.ledger)[-1].sample


def _has_failed(sample: Sample) -> bool:
    return bool(sample.failed) and not sample.invalid_reason


def _is_new_test(member: Investigation) -> bool:
    problem = _runs_on(member, Revision.BASE).invalid_reason
    return problem is not None and problem.reason is Reason.MISSING
