"""Which tests a scan takes, and in what order, so that successive scans and a matrix's jobs share a suite."""

import math
import zlib
from collections.abc import Collection, Sequence

from flaky_numeric.model.results import module_of
from flaky_numeric.scanning.subjects import Subject

# Steps of this share of a circle spread most evenly over it, however many are taken.
GOLDEN_SHARE = (math.sqrt(5) - 1) / 2
SEEDS_FOR_EACH_SCAN = 1_000
# A scan begins with a whole module, unless the module is more of the suite than this.
MAX_SHARE_OF_A_MODULE = 1 / 10


def in_shard(tests: Sequence[str], number: int, shards: int) -> list[str]:
    """`number` counts from 1. It goes by the id alone, so the jobs need not collect in the same order."""
    return [test for test in tests if zlib.crc32(test.encode(errors="replace")) % shards == number - 1]


def subjects_of(tests: Sequence[str], edited: Collection[str] | None, turn: int) -> list[Subject]:
    """`edited` is None without a base. `turn` counts the scans, and decides where this one begins."""
    if edited is None:
        return [Subject(test) for test in _from_its_start(tests, turn)]
    others = _from_its_start([test for test in tests if test not in edited], turn)
    return [
        *(Subject(test, is_edited=True) for test in tests if test in edited),
        *(Subject(test, is_searched=False) for test in others),
    ]


def first_seed(turn: int) -> int:
    """Each scan has seeds of its own, so that a rare failure is found sooner or later."""
    return turn % SEEDS_FOR_EACH_SCAN * SEEDS_FOR_EACH_SCAN


def _from_its_start(tests: Sequence[str], turn: int) -> list[str]:
    start = int(turn * GOLDEN_SHARE % 1 * len(tests))
    siblings = [index for index, test in enumerate(tests) if module_of(test) == module_of(tests[start])]
    if 0 < len(siblings) <= MAX_SHARE_OF_A_MODULE * len(tests):
        start = siblings[0]
    return [*tests[start:], *tests[:start]]
