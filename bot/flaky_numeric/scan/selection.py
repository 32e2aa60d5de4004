"""Chooses a scan's tests and their order, so that successive scans and a matrix's jobs share a suite."""

import math
import zlib
from collections.abc import Collection, Sequence

from flaky_numeric.model.results import module_of
from flaky_numeric.scan.scanned_test import ScannedTest

# Steps of this share of a circle spread most evenly over it, however many are taken.
GOLDEN_SHARE = (math.sqrt(5) - 1) / 2
SEEDS_FOR_EACH_SCAN = 1_000
# A scan begins with a whole module, unless the module is more of the suite than this.
MAX_SHARE_OF_A_MODULE = 1 / 10


def in_shard(tests: Sequence[str], number: int, shards: int) -> list[str]:
    """Return the tests of shard `number`, which counts from 1.

    Only a test's id decides its shard, so the jobs need not collect in the same order.
    """
    return [test for test in tests if zlib.crc32(test.encode(errors="replace")) % shards == number - 1]


def in_scan_order(tests: Sequence[str], edited: Collection[str] | None, turn: int) -> list[ScannedTest]:
    """Return the tests in the order in which to scan them, with the edited ones first.

    `edited` is None without a base. `turn` counts the scans, and decides where this one begins.
    """
    if edited is None:
        return [ScannedTest(test) for test in _rotated(tests, turn)]
    others = _rotated([test for test in tests if test not in edited], turn)
    return [
        *(ScannedTest(test, is_edited=True) for test in tests if test in edited),
        *(ScannedTest(test, is_searched=False) for test in others),
    ]


def first_seed(turn: int) -> int:
    """Return this scan's first seed. Each scan has its own, so that a rare failure is found in the end."""
    return turn % SEEDS_FOR_EACH_SCAN * SEEDS_FOR_EACH_SCAN


def _rotated(tests: Sequence[str], turn: int) -> list[str]:
    start = int(turn * GOLDEN_SHARE % 1 * len(tests))
    siblings = [index for index, test in enumerate(tests) if module_of(test) == module_of(tests[start])]
    if 0 < len(siblings) <= MAX_SHARE_OF_A_MODULE * len(tests):
        start = siblings[0]
    return [*tests[start:], *tests[:start]]
