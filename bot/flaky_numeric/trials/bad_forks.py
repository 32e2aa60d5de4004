"""Recognises a result that being forked may have caused: a child can hang, or find no GPU."""

import re

from flaky_numeric.model.results import Target, module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.plan import SPOILT_FORK
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.trials.outcomes import Transcript

_BAD_FORK = re.compile(r"forked subprocess|initialization (?:error|failed)|autograd's threading")


def may_be_a_forks_fault(transcript: Transcript, trial: Trial, target: Target, had_gpu: bool) -> bool:
    """Return whether the trial ended in a way that forking can cause.

    `had_gpu` says whether the victims have used a GPU in a process that was not forked.
    """
    finish, device = transcript.last(events.Finish), transcript.last(events.Device)
    ends, imports = transcript.all(events.End), transcript.all(events.Import)
    victims = {*trial.victims, *map(module_of, trial.victims)}
    # The predecessors count too: one that fails for being forked has not left behind what it would have.
    texts = [text for end in ends for text in (*end.failures, end.output)]
    texts += [*(event.text for event in imports), transcript.captured]
    return (
        (transcript.exit.code is None and not target.has_timed_out)
        or transcript.exit.code == SPOILT_FORK
        or bool(finish and finish.moved_variables)
        or bool(had_gpu and device and device.name == CPU)
        or any(end.skip and end.test in victims for end in ends)
        or any(event.status == "skipped" and event.module in victims for event in imports)
        or any(map(_BAD_FORK.search, texts))
    )
