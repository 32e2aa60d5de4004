"""Reads from a test's runs alone where its inputs come from, and whether it can be repeated."""

from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.probe.protocol.events import ENTROPY, UNSEEDED_CHILD
from flaky_numeric.probe.protocol.records import RandomState, Settings

MAX_REPEATS = 20
SECONDS_FOR_REPEATS = 10


@dataclass(frozen=True, slots=True)
class SoloBehaviour:
    """Describes how the test behaves with no predecessors."""

    alone: Sample
    """The first runs, each in a process of its own."""
    command: str | None = None
    """The shell command of the first of those runs."""
    replayed: Sample | None = None
    """The run on CI's inputs, which may stand in for the later of those runs."""
    same_input_runs: Sample | None = None
    """Repeats in one process from one random state. Only the first, if the test disturbs its own repeats."""
    can_repeat: bool = False
    """Whether many runs in one process are as good as one in each."""

    @property
    def settings(self) -> Settings:
        """Return the settings that are off their defaults when the test begins."""
        return self.alone.attempts[0].settings

    @property
    def has_failed(self) -> bool:
        """Return whether any run so far failed as CI did, or all of them failed in some other way."""
        return bool(
            self.alone.failed
            or not self.alone.attempts
            or (self.same_input_runs and self.same_input_runs.failed)
        )

    @property
    def draws(self) -> bool:
        """Return whether the test draws from a global generator, or in a child process."""
        return any(attempt.drew for attempt in self.alone.attempts)

    @property
    def draws_on_import(self) -> frozenset[str]:
        """Return the generators that were drawn from before any test ran."""
        return (self.same_input_runs or self.alone).outcome.drew_on_import

    @property
    def own_seeds(self) -> tuple[int, ...]:
        """Return the seeds that the test itself sets."""
        return self.same_input_runs.attempts[0].own_seeds if self.same_input_runs else ()

    @property
    def uses_entropy(self) -> bool:
        """Return whether the test makes an unseeded generator, in its own process or in a child."""
        return self._drew_when_repeated(ENTROPY) or self.has_unseeded_child

    @property
    def has_unseeded_child(self) -> bool:
        """Return whether a child process draws the test's inputs without a seed.

        Launchers draw too, as for a port. So the result must vary, and stop varying once the child is seeded.
        """
        is_steady = bool(self.same_input_runs and not self.same_input_runs.varies)
        return self._drew_when_repeated(UNSEEDED_CHILD) and self.alone.varies and is_steady

    def _drew_when_repeated(self, source: str) -> bool:
        return bool(self.same_input_runs and source in self.same_input_runs.attempts[0].drew)

    @property
    def is_random(self) -> bool:
        """Return whether a seed may change the test's inputs."""
        return bool(self.draws or self.own_seeds or self.uses_entropy or self.draws_on_import)

    @property
    def is_seeded(self) -> bool:
        """Return whether every fresh process gives the test the same inputs."""
        error_varies = bool(self.same_input_runs and self.same_input_runs.varies)
        if self.uses_entropy or (self.alone.varies and not error_varies and self.is_random):
            return False
        runs = self.alone + self.replayed if self.replayed and len(self.alone.runs) == 1 else self.alone
        states = [attempt.random_state for attempt in runs.attempts]
        # An import's unseeded draws are no inputs of a test whose error is the same every time.
        on_import = () if any(self.alone.ratios) and not self.alone.varies else self.draws_on_import
        if ENTROPY in on_import or any(
            state.get(name) != states[0].get(name) for state in states for name in on_import
        ):
            return bool(self.own_seeds)
        return bool(self.own_seeds) or not any(map(self.moved, states))

    @property
    def repeats(self) -> int:
        """Return how many repeats in one process can be afforded.

        A first call may pay for a context or a compilation, so a repeat's time counts once it is known.
        """
        seconds = min(attempt.seconds for attempt in (self.same_input_runs or self.alone).attempts)
        return max(3, min(MAX_REPEATS, int(SECONDS_FOR_REPEATS / max(seconds, 0.001))))

    def has_entropy_in(self, state: RandomState) -> bool:
        """Return whether the test is unseeded, and the state has the entropy for generators of its own."""
        return ENTROPY in state and not self.is_seeded

    def moved(self, state: RandomState) -> bool:
        """Return whether a generator that the test draws from has another state than in its first run."""
        first = self.alone.attempts[0]
        return any(state.get(name) != first.random_state.get(name) for name in first.drew)
