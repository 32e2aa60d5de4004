"""Reads the examples that Hypothesis adds to a failure's text."""

import re
from itertools import takewhile

from flaky_numeric.probe.protocol.plan import arguments_of

MAX_EXAMPLES = 5
MAX_LINES = 200

# pytest's `E`, or the bar of an exception group.
_MARGIN = re.compile(r"^(?:E(?= |$)| *\|)? *")
_HEADING = re.compile(
    r"(?:Falsifying (?:explicit )?example|Failing (?:explicit )?(?:test case|example)): (\w+\(.*)"
)
_REMARK = re.compile(r"(?:^|  )# .*")
_BLOB = re.compile(r"@reproduce_failure\('[\d.]{1,20}', b'([A-Za-z0-9+/=]{4,})'\)")


def falsifying_calls(text: str) -> list[str]:
    """Return the falsifying calls, each on one line."""
    if "ample: " not in text and "case: " not in text:
        return []
    lines = [_MARGIN.sub("", line) for line in text.splitlines()]
    starts = [(index, found[1]) for index, line in enumerate(lines) if (found := _HEADING.match(line))]
    calls = (_call(first, lines[index + 1 : index + MAX_LINES]) for index, first in starts[:MAX_EXAMPLES])
    return list(dict.fromkeys(calls))


def _call(first: str, below: list[str]) -> str:
    if not first.endswith("("):
        return first
    arguments = (_REMARK.sub("", line) for line in takewhile(lambda line: line != ")", below))
    return first + " ".join(filter(None, arguments)).removesuffix(",") + ")"


def repeatable_examples(text: str, calls: list[str]) -> tuple[str, ...]:
    """Return the examples in a form that a rerun can be given.

    The blobs are exact for any strategy. Without them the calls will do, if all their arguments are plain
    literals.
    """
    blobs = tuple(dict.fromkeys(_BLOB.findall(text)))[:MAX_EXAMPLES] if calls else ()
    return blobs or (tuple(calls) if all(map(arguments_of, calls)) else ())
