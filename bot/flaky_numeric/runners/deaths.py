"""Works out the failure of a test whose process died, from the exit code and the last output."""

import re
import signal
from dataclasses import replace

from flaky_numeric.model.results import Failure, Kind
from flaky_numeric.results.messages.faults import fault_kind
from flaky_numeric.results.messages.tracebacks import cleaned
from flaky_numeric.runners.process.launcher import Exit

KEPT_TEXT = 20_000
KEPT_WORDS = 300

# A test's name, in a dump of the stack or in the line of progress, may sound like a fault.
_NAMES = re.compile(r'^ *File ".*|^\S+\.py\S*|^(?:\[ +\w+ +\]|test) \S+', re.M)
# A launcher's shell reports a signal as 128 and its number.
_BAD_ACCESS = {
    code
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
    for code in (-number, 128 + number)
}


def death(exit_: Exit, captured: str = "") -> Failure:
    """Return the failure of the test that was running when its process ended.

    `captured` is the output that the test runner held back. The message begins with the process's last words,
    and its last line is the same for every such death.
    """
    if exit_.code is None:
        failure = Failure("timeout", "It did not end within --trial-timeout")
    else:
        failure = Failure("crash", f"The process died with code {exit_.code}.")
    held, printed = _lines(captured), _lines(exit_.output)
    # A program that cannot allocate aborts or exits. One that segfaults had survived any such warning.
    causes: tuple[Kind, ...] = ("out-of-memory", "timeout") if exit_.code not in _BAD_ACCESS else ()
    faults = [(fault_kind(line), line) for line in reversed(printed + held)]
    found = ((kind, line) for cause in ("device-fault", *causes) for kind, line in faults if kind == cause)
    kind, words = next(found, (None, held[-1] if held and exit_.code is not None else ""))
    return replace(
        failure,
        kind=kind if kind and exit_.code is not None else failure.kind,
        message=f"{words[:KEPT_WORDS]}\n{failure.message}".lstrip(),
    )


def _lines(text: str) -> list[str]:
    lines = _NAMES.sub("", cleaned(text[-KEPT_TEXT:])).splitlines()
    return [line.strip() for line in lines if line.strip()]
