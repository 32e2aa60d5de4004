"""The first experiments: the test alone, and again on the same inputs."""

from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.evidence import Sample, fingerprint
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.results import RandomState
from flaky_numeric.model.trials import Trial

ALONE = "Alone"
SAME_INPUTS = "Alone, one input repeated"
RESTORED = "Alone, from CI's random state"

ALONE_RUNS = 3
REPEATS = 20
SECONDS_FOR_REPEATS = 10


@dataclass(frozen=True, slots=True)
class SoloBehaviour:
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


def study_alone(investigation: Investigation) -> Steps[SoloBehaviour]:
    alone = yield from investigation.observe(replace(investigation.alone, fresh=True), ALONE)
    investigation.command_alone = alone.outcome.command
    if alone.failed:
        investigation.state(repro=investigation.command_alone)
    alone += yield from investigation.observe(investigation.alone, ALONE, ALONE_RUNS - 1)
    if alone.failed:
        investigation.failing = investigation.alone
    if not investigation.abilities.state or "::" not in investigation.case.test:
        return SoloBehaviour(alone)
    if investigation.case.failure.kind not in ("numeric", "other"):
        return SoloBehaviour(alone)

    repeated = replace(investigation.alone, repeats=repeats_for(alone))
    held = yield from investigation.run(repeated)
    if held.problem or (held.varies and (yield from _is_its_own_polluter(investigation, held))):
        first_only = replace(held, attempts=held.attempts[:1]) if held.attempts else None
        return SoloBehaviour(alone, first_only)
    investigation.show(SAME_INPUTS, held)
    investigation.weigh(held)
    return SoloBehaviour(alone, held, can_repeat=True)


def repeats_for(alone: Sample) -> int:
    seconds = min(attempt.seconds for attempt in alone.attempts)
    return max(3, min(REPEATS, int(SECONDS_FOR_REPEATS / max(seconds, 0.001))))


def _is_its_own_polluter(investigation: Investigation, held: Sample) -> Steps[bool]:
    """Chance does not repeat itself. A test that leaves something behind for its next run does."""
    again = yield from investigation.run(held.trial)
    return list(map(fingerprint, again.attempts)) == list(map(fingerprint, held.attempts))


def from_state(investigation: Investigation, state: RandomState) -> Trial:
    return replace(investigation.alone, random_states={investigation.case.test: state})
