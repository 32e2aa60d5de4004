"""The first experiments: the test alone, and again on the same inputs."""

from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.evidence import Sample, fingerprint
from flaky_numeric.diagnosis.inquiry import Inquiry, Steps
from flaky_numeric.model.results import RandomState
from flaky_numeric.model.trials import Trial

ALONE = "Alone"
SAME_INPUTS = "Alone, one input repeated"
RESTORED = "Alone, from CI's random state"

ALONE_RUNS = 3
REPEATS = 20
SECONDS_FOR_REPEATS = 10


@dataclass(frozen=True, slots=True)
class Habits:
    """How the test behaves on its own."""

    alone: Sample
    held: Sample | None = None
    """Repeats on the same inputs."""
    can_repeat: bool = False
    """Whether many attempts in one process are as good as one in each."""

    @property
    def draws(self) -> bool:
        """From a global generator."""
        return any(attempt.drew for attempt in self.alone.attempts)

    @property
    def own_seeds(self) -> tuple[int, ...]:
        return self.held.attempts[0].own_seeds if self.held else ()

    @property
    def uses_entropy(self) -> bool:
        return bool(self.held and "entropy" in self.held.attempts[0].drew)

    @property
    def is_random(self) -> bool:
        return self.draws or bool(self.own_seeds) or self.uses_entropy

    @property
    def wavers(self) -> bool:
        """Whether the same inputs give different errors."""
        return bool(self.held and self.held.varies)

    @property
    def is_seeded(self) -> bool:
        """Whether every fresh process gives it the same inputs."""
        if self.uses_entropy or (self.alone.varies and not self.wavers and self.is_random):
            return False
        return bool(self.own_seeds) or not any(self.moved(each.random_state) for each in self.alone.attempts)

    def moved(self, state: RandomState) -> bool:
        """Whether a generator that it draws from stands elsewhere than in its first run alone."""
        first = self.alone.attempts[0]
        return any(state.get(name) != first.random_state.get(name) for name in first.drew)


def study_alone(inquiry: Inquiry) -> Steps[Habits]:
    alone = yield from inquiry.observe(replace(inquiry.alone, fresh=True), ALONE)
    inquiry.command_alone = alone.outcome.command
    if alone.failed:
        inquiry.state(repro=inquiry.command_alone)
    alone += yield from inquiry.observe(inquiry.alone, ALONE, ALONE_RUNS - 1)
    if alone.failed:
        inquiry.failing = inquiry.alone
    if not inquiry.abilities.state or "::" not in inquiry.case.test:
        return Habits(alone)
    if inquiry.case.failure.kind not in ("numeric", "other"):
        return Habits(alone)

    repeated = replace(inquiry.alone, repeats=repeats_for(alone))
    held = yield from inquiry.run(repeated)
    if held.problem or (held.varies and (yield from _is_its_own_polluter(inquiry, held))):
        first_only = replace(held, attempts=held.attempts[:1]) if held.attempts else None
        return Habits(alone, first_only)
    inquiry.show(SAME_INPUTS, held)
    inquiry.weigh(held)
    return Habits(alone, held, can_repeat=True)


def repeats_for(alone: Sample) -> int:
    seconds = min(attempt.seconds for attempt in alone.attempts)
    return max(3, min(REPEATS, int(SECONDS_FOR_REPEATS / max(seconds, 0.001))))


def _is_its_own_polluter(inquiry: Inquiry, held: Sample) -> Steps[bool]:
    """Chance does not repeat itself. A test that leaves something behind for its next run does."""
    again = yield from inquiry.run(held.trial)
    return list(map(fingerprint, again.attempts)) == list(map(fingerprint, held.attempts))


def from_state(inquiry: Inquiry, state: RandomState) -> Trial:
    return replace(inquiry.alone, random_states={inquiry.case.test: state})
