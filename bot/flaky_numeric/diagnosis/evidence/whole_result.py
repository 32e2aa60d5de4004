"""Tells whether a failure shows the whole result.

If not, the same failure on the base may hide new damage.
"""

import ast
import math
import re

from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import Measurement

_PLAIN_ASSERT = re.compile(r"^(?:\w+: )?assert ", re.M)
_PYTESTS_SIDES = re.compile(r"^(?:\w+: )?assert (.+) (?:==|is) (.+)$", re.M)
_UNITTESTS_SIDES = re.compile(r"^AssertionError: (?:\w+ differ: )?(.+) != (.+?)(?: : .*)?$", re.M)
# Matches a value that was cut short, a mere yes or no, or how a search for differences says that it found
# none.
_SUMMARY = re.compile(
    r"\.\.\.|…| chars\]|^(?:np\.|\w+\()?(?:True|False|0(?![\d.]))|^(?:None|-1|\[\]|\{\}|(?:set)?\(\)|'')$"
    r"|(?i:\b(?:pass(?:ed)?|ok|success|correct|fail\w*|mismatch\w*)\b)|^'[A-Z_]+'$"
)
_NOT_RAISED = re.compile(r"DID NOT (?:RAISE|WARN)|\w not raised")


def hides_other_elements(attempt: Attempt) -> bool:
    """Return whether one of the run's failures would look the same if other elements broke."""
    further = ((failure, failure.measurement) for failure in attempt.further_failures)
    return any(
        _is_one_figure(measured) if measured else not _shows_the_whole_result(failure)
        for failure, measured in ((attempt.failure, attempt.measurement), *further)
        if failure
    )


def _shows_the_whole_result(failure: Failure) -> bool:
    """Return whether the message has both sides of an equality in full, and neither only sums up a result."""
    # The message of a plain `assert` may look like unittest's, and name only the first difference.
    is_plain = bool(_PLAIN_ASSERT.search(failure.message))
    shown = (_PYTESTS_SIDES if is_plain else _UNITTESTS_SIDES).search(failure.message)
    if failure.kind == "numeric" or not shown:
        return bool(_NOT_RAISED.search(failure.message))
    return all(_is_an_expression(side) and not _SUMMARY.search(side) for side in shown.groups())


def _is_an_expression(text: str) -> bool:
    """Return whether the text is a value and not prose.

    torch's message on a wrong dtype is prose, and it compares no element after that.
    """
    try:
        ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _is_one_figure(measured: Measurement) -> bool:
    """Return whether a single element may decide all of the measurement, and so hide the others.

    Behind a near miss, the others can be no worse than near.
    """
    counts_the_rest = measured.mismatched is not None and measured.mismatched != measured.total
    if measured.severity == "near" or counts_the_rest:
        return False
    if measured.total not in (None, 1):
        return measured.typical_miss is None
    # A lone number is a result if another is expected of it. Held against zero or a bound, it is an error.
    return not (measured.scale and math.isfinite(measured.error or 0))
