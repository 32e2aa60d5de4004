"""The comment that a patch leaves above a bound that it widens, and how the review knows it again."""

import math
import re
from collections.abc import Sequence

from flaky_numeric.model.report import ToleranceChange

_COMMENT = re.compile(r"# flaky-numeric measured [\d.]+x the old bound in \d+ runs, and chose (.+)\.")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")


def comment(ratio: float, runs: int, numbers: Sequence[str]) -> str:
    chosen = " and ".join(dict.fromkeys(numbers))
    return f"flaky-numeric measured {ratio:.2f}x the old bound in {runs} runs, and chose {chosen}."


def is_measured(change: ToleranceChange, lines: Sequence[str], first_line: int) -> bool:
    """Whether the comments just above its statement, which begins at `first_line`, name its very value."""
    for line in reversed(lines[: first_line - 1]):
        if not line.lstrip().startswith("#"):
            return False
        chosen = _NUMBER.findall(found[1]) if (found := _COMMENT.fullmatch(line.strip())) else []
        if any(math.isclose(float(each), change.new) for each in chosen):
            return True
    return False
