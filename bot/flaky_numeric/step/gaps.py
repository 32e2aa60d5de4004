"""Says what, apart from its failing tests, keeps a command from counting as passed."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flaky_numeric.step.sessions import RunnerSession

TESTS_FAILED = 1

_NO_RESULTS = (
    "The command left no test results. If it runs the tests elsewhere, as in tox or a container, or with "
    "another runner than pytest, have it write JUnit files into the project."
)
_NOT_HANDED_OVER = (
    "The tests ran without the recorder, so reruns may lack their conditions, and no failure is let through. "
    "The recorder needs Python 3.10 and pytest 7.4, and a command that adds to `PYTHONPATH` and "
    "`PYTEST_PLUGINS` and does not replace them."
)
RESULTS_LOST = "Some results could not be saved. The temporary folder's disk may be full."
_MAY_HAVE_MORE = (
    "The command may have had more to do after the pytest that failed, or a failure of its own. A flake is "
    "let through only if the command plainly ends with pytest, and not with a program such as tox."
)


@dataclass(frozen=True)
class Ending:
    """Describes how the test command ended."""

    code: int
    """The exit code as a shell reports it: above 128 for a signal."""
    ended_by: str = ""
    """`timeout` or `cancellation` if flaky-numeric ended the command, and otherwise empty."""
    ends_with_tests: bool = True
    """Whether the exit code is plainly that of the last pytest."""
    has_lost_results: bool = False
    has_failed_attempt: bool = False
    """Whether any attempt of a test failed. This is known even if the results were lost."""


def gaps_in(ending: Ending, sessions: Sequence[RunnerSession]) -> list[str]:
    """Return a sentence for each reason why the results are incomplete. With none, the tests decide."""
    if ending.has_lost_results:
        # What is missing then says nothing of the tests, so their exit code stands.
        is_red = ending.code or ending.ended_by or ending.has_failed_attempt
        return [RESULTS_LOST] if is_red else []
    gaps = [gap for session in sessions for gap in _gaps_of_session(session, ending)]
    if ending.ended_by and not any(session.running for session in sessions):
        gaps.insert(0, f"The command was ended by a {ending.ended_by}, outside any recorded test.")
    return list(dict.fromkeys(gaps or _gaps_of_command(ending, sessions)))


def _gaps_of_session(session: RunnerSession, ending: Ending) -> Iterator[str]:
    handed = session.handover
    # `timeout` exits with 124 when its time is up.
    ended_by = ending.ended_by or ("timeout" if ending.code == 124 else "")
    for test in session.running:
        name = "`" + " ".join(test.replace("`", "'").split()) + "`"
        if ended_by:
            yield f"{name} may have hung: it was still running when a {ended_by} ended the tests."
        else:
            yield f"The tests ended while {name} was running, so the rest did not run."
    if session.running or ending.ended_by:
        return
    if handed and handed.status is None:
        yield f"pytest died outside any test, and the command {_exit_in_words(ending.code)}."
    elif handed and handed.was_stopped:
        yield "The tests were stopped before all had run, as by `-x` or an error in collection."
    elif not session.is_readable:
        yield f"`{session.name}` was not written, or is not well-formed XML."
    elif handed and (handed.has_other_failure or (handed.status == TESTS_FAILED and not session.failed)):
        yield "A plugin or a hook failed the run for a reason of its own, such as a coverage threshold."
    elif handed and handed.has_waiting_check:
        yield (
            "The failing tests may hide a check that only fails an otherwise green run: `max_warnings`, "
            "a coverage threshold under `--no-cov-on-fail`, "
            "or one in the project's own fixtures or hooks."
        )


def _gaps_of_command(ending: Ending, sessions: Sequence[RunnerSession]) -> Iterator[str]:
    has_failures = any(session.has_failures for session in sessions)
    if not sessions:
        yield (
            f"The command {_exit_in_words(ending.code)} before any test ran." if ending.code else _NO_RESULTS
        )
    elif not any(session.ran for session in sessions):
        yield "No test ran. If all were skipped, the runner may have lost its GPU."
    elif has_failures and not all(session.handover for session in sessions):
        yield _NOT_HANDED_OVER
    elif ending.code and not (ending.code == TESTS_FAILED and sessions[-1].failed):
        yield f"The command {_exit_in_words(ending.code)}, which no failing test accounts for."
    elif ending.code and not ending.ends_with_tests:
        yield _MAY_HAVE_MORE


def _exit_in_words(code: int) -> str:
    name = next((number.name for number in signal.Signals if number == code - 128), None)
    return f"was killed by {name}" if name else f"exited with code {code}"
