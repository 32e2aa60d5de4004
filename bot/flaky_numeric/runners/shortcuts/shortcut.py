"""Declares what a way of starting a trial's process must offer, where it spares the trial some imports."""

from dataclasses import dataclass
from typing import Protocol

from flaky_numeric.model.results import Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.pytest.launch import Launch
from flaky_numeric.runners.pytest.outcomes import Transcript


@dataclass(frozen=True, slots=True)
class ProcessRequest:
    """Asks for one pytest process, to run a trial."""

    launch: Launch
    trial: Trial
    target: Target
    timeout: float


class Shortcut(Protocol):
    """Runs a trial sooner than a new process could, but only where the result is the same."""

    def run(self, request: ProcessRequest) -> Transcript | None:
        """Run the trial. Return None if this shortcut does not suit it, or may have changed its result."""

    def learn_from(self, request: ProcessRequest, transcript: Transcript) -> None:
        """Take note of a finished trial, whichever way its process was started."""
