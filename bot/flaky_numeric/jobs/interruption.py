"""Turns a signal into an event that ends the trials and leaves time to write the report."""

import signal
import threading

from flaky_numeric.jobs.deadline import Deadline


class Interruption(threading.Event):
    """Tells all the work of one command to stop."""

    def __init__(self) -> None:
        super().__init__()
        self._followers: list[threading.Event] = []
        self.deadline = Deadline()

    def set(self) -> None:
        self.deadline.note_signal()
        super().set()
        for event in self._followers:
            event.set()

    def for_one_budget(self) -> threading.Event:
        """Return a new event that is set whenever this one is.

        The scheduler also sets the new event when its budget ends, which must not stop later jobs.
        """
        self._followers.append(follower := threading.Event())
        if self.is_set():
            follower.set()
        return follower


def stop_on_signals() -> Interruption:
    """Return an event that SIGINT, SIGTERM and SIGHUP set.

    Trials run in sessions of their own, so no signal reaches them unless this process passes it on.
    """
    stop = Interruption()
    signals = [signal.SIGINT, signal.SIGTERM]
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    if not is_under_nohup:
        signals.append(signal.SIGHUP)
    for number in signals:
        signal.signal(number, lambda *_: stop.set())
    return stop
