"""Reads a failure's text: what kind of failure it is, and which figures it printed.

Each assertion form has a reader: a function from `Raised` to a `Measurement`. It returns None for text that
is not its own, and an empty `Measurement` for a numeric failure that shows no figures. They are asked in this
order: the user's `patterns`, `LIBRARY_READERS`, `ASSERT_READERS`, `read_predicate` and `freeform.py`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from flaky_numeric.model.results import Failure, Kind
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import is_about_resources
from flaky_numeric.results.messages import (
    approx,
    asserts,
    freeform,
    native,
    numpy_testing,
    positions,
    torch_testing,
)
from flaky_numeric.results.messages.faults import fault_kind
from flaky_numeric.results.messages.hypothesis_notes import falsifying_calls, repeatable_examples
from flaky_numeric.results.messages.numbers import with_ratio_limit
from flaky_numeric.results.messages.tracebacks import Raised, cleaned, last_raised

# A library's whole message, which has the exact figures. Nothing else in the text is read then.
LIBRARY_READERS: tuple[Callable[[Raised], Measurement | None], ...] = (
    torch_testing.read,
    numpy_testing.read,
    numpy_testing.read_pandas,
    approx.read,
    native.read_googletest,
    native.read_catch2,
    positions.read,
)
# A plain assertion can come with a message in the project's own words. Add a reader for such a message last
# here: the operands that pytest prints are exact, and the message's figures are often rounded.
ASSERT_READERS: tuple[Callable[[Raised], Measurement | None], ...] = (
    asserts.read_unittest,
    asserts.read_assert,
    native.read_rust,
)

EXCERPT_LINES = 12
EXCERPT_WIDTH = 200
MAX_SEEDS = 5

_SEED = re.compile(r"(?<![a-z])seed\b['\"]?(?:[=: ]{1,3}|\()(\d{1,20})(?![\w.]\d)", re.I)
_DEVICE = re.compile(
    r"\b(?:device|backend)[=:] ?['\"]?((?:cuda|hip|rocm|xpu|mps|metal)(?::\d{1,3})?)\b", re.I
)
_EXPLANATION = re.compile(r"^(?:assert |\s*\+\s+(?:where|and) ).*", re.M)
_TOLERANCE = re.compile(r"\b[ar]tol=")
# If its reader declined such a message, it is about counts, so the free-form reader must not take figures.
_EXACT_EQUALITY = re.compile(r"(?:Scalars|Arrays|Items) are not equal")
_ABOUT_TEXT = re.compile(r"assert b?['\"]")
_SAYS_NOTHING = re.compile(r"(?:assert False\b.*|False is not true)?", re.S)


def read_failure(
    text: str, message: str = "", output: str = "", patterns: Sequence[re.Pattern[str]] = ()
) -> Failure:
    """Read a JUnit failure's body and `message` attribute, and what the test printed."""
    text, message, output = map(cleaned, (text, message, output))
    raised = last_raised(text.strip("\n") or message)
    fault = _fault(raised, message, output)
    measurement = None if fault else _measurement(raised, output, patterns)
    stated = f"{raised.text}\n{output}"
    device = _DEVICE.search(raised.text) or _DEVICE.search(output)
    examples = falsifying_calls(text)
    return Failure(
        kind=fault or ("numeric" if measurement else "other"),
        message=_excerpt(raised, output),
        exception=raised.exception,
        frames=raised.frames,
        measurement=None if measurement == Measurement() else measurement,
        seeds=tuple(dict.fromkeys(map(int, _SEED.findall(stated))))[:MAX_SEEDS],
        device=device[1] if device else None,
        statement=raised.source,
        entry_of_child=raised.entry_of_child,
        examples=tuple(examples),
        repeatable_examples=repeatable_examples(text, examples),
    )


def _fault(raised: Raised, message: str, output: str) -> Kind | None:
    if raised.exception == "AssertionError":
        # An assertion can quote anything, as in `assert 'out of memory' in log`.
        return fault_kind(_EXPLANATION.sub("", raised.text).partition("\n")[0])
    kind = fault_kind(
        f"{raised.exception}\n{raised.text}" if raised.exception else f"{message}\n{raised.text}"
    )
    if kind == "crash" or (kind is None and _is_a_bare_status(raised)):
        printed = fault_kind(output)
        return printed if printed in ("device-fault", "out-of-memory") else kind
    return kind


def _is_a_bare_status(raised: Raised) -> bool:
    """Return whether the text only says that a program failed, which is all that ctest knows."""
    return not raised.exception and not raised.frames and "\n" not in raised.text


def _measurement(raised: Raised, output: str, patterns: Sequence[re.Pattern[str]]) -> Measurement | None:
    """Read the figures by the user's patterns, else by the listed readers, else as free-form text."""
    if found := freeform.read_patterns(raised.text, patterns):
        return found
    if _ABOUT_TEXT.match(raised.text):
        return None
    if found := _first(LIBRARY_READERS, raised):
        # A tensor is never a timing, whatever it is called.
        is_scalar = found.total in (None, 1) and found.max_abs is not None
        return None if is_scalar and is_about_resources(_TOLERANCE.sub("", raised.source)) else found
    if _EXACT_EQUALITY.match(raised.text):
        return None
    own_words = _EXPLANATION.sub("", raised.text)
    compared = _of_assertion(raised)
    if compared and compared.ratio is not None:
        if compared.value is None:
            return compared
        return freeform.with_figures(compared, freeform.named_figures(own_words))
    if worded := freeform.read(own_words):
        lacks_bound = worded.ratio is None and worded.value is None
        return _with_tolerances(worded, compared) if compared and lacks_bound else worded
    if _is_a_bare_status(raised) and output:
        return freeform.read_patterns(output, patterns) or _in_output(output)
    if compared or (raised.exception == "AssertionError" and _SAYS_NOTHING.fullmatch(raised.text)):
        return freeform.read_patterns(output, patterns) or freeform.read_misses(output) or compared
    return None


def _with_tolerances(worded: Measurement, called: Measurement) -> Measurement:
    """Give an error from the project's own message the tolerances of the call that failed.

    An example is `assert allclose(a, b, atol=1e-3), f"max diff {…}"`. The default `rtol` is not shown, so the
    ratio is not exact.
    """
    limited = with_ratio_limit(replace(worded, atol=called.atol, rtol=called.rtol, rule="sum"))
    return replace(limited, exact=False)


def _in_output(output: str) -> Measurement | None:
    return (
        _first(LIBRARY_READERS, Raised(output))
        or freeform.read_misses(output)
        or _of_assertion(last_raised(output))
    )


def _of_assertion(raised: Raised) -> Measurement | None:
    # A predicate such as `allclose` does not say how large the error was, so every other reader goes first.
    return _first(ASSERT_READERS, raised) or asserts.read_predicate(raised)


def _first(readers: Sequence[Callable[[Raised], Measurement | None]], raised: Raised) -> Measurement | None:
    return next(filter(None, (read(raised) for read in readers)), None)


def _excerpt(raised: Raised, output: str) -> str:
    lines = raised.text.splitlines()[:EXCERPT_LINES]
    if raised.exception:
        lines = [f"{raised.exception}: {lines[0]}", *lines[1:]] if lines else [raised.exception]
    elif _is_a_bare_status(raised):
        lines += output.strip().splitlines()[1 - EXCERPT_LINES :]
    return "\n".join(line if len(line) <= EXCERPT_WIDTH else line[:EXCERPT_WIDTH] + "…" for line in lines)
