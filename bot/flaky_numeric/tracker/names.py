"""Recognises a test under its several spellings, and in what people write."""

import re
from collections import defaultdict
from collections.abc import Iterable

from flaky_numeric.model.results import function_of, name_of

_SEPARATOR = re.compile(r"\.py(?:::|$)|::|[./]")
_MAX_QUALIFIER_LENGTH = 300


def parts_of(test: str) -> tuple[str, ...]:
    """Split a test's name into folders, module, classes and function.

    A node id and JUnit's `classname::name` give the same parts, but for leading folders.
    """
    return tuple(filter(None, _SEPARATOR.split(function_of(test)))) or ("",)


def _end_alike(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return all(left == right for left, right in zip(reversed(one), reversed(other), strict=False))


class TestSet:
    """Holds test functions, and finds them whatever their parameters and spelling."""

    __test__ = False

    def __init__(self, tests: Iterable[str] = ()) -> None:
        self._by_name: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        tests = list(tests)
        self._cases = set(map(name_of, tests))
        for parts in map(parts_of, set(map(function_of, tests))):
            self._by_name[parts[-1]].add(parts)

    def __contains__(self, test: str) -> bool:
        parts = parts_of(test)
        return any(_end_alike(parts, known) for known in self._by_name.get(parts[-1], ()))

    def has_case(self, test: str) -> bool:
        """Return whether the set has the test with exactly these parameters."""
        return test in self and name_of(test) in self._cases

    def has_other_test_named_like(self, test: str) -> bool:
        """Return whether the set has a function of the same name in another module or class."""
        parts = parts_of(test)
        return not all(_end_alike(parts, known) for known in self._by_name.get(parts[-1], ()))


def mentions_test(text: str, test: str, suite: TestSet) -> bool:
    """Return whether `text` mentions the test.

    A bare name will do, unless `suite` has another test of that name.
    """
    *scopes, name = parts = parts_of(test)
    if not name or name not in text:
        return False
    # An ordinary word, as Rust and GoogleTest use for names, is no mention by itself.
    is_distinctive = bool(re.search(r"_|[a-z][A-Z]", name)) and not suite.has_other_test_named_like(test)
    for mention in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)(?!\S{{0,200}} +PASSED)", text):
        before = text[max(0, mention.start() - _MAX_QUALIFIER_LENGTH) : mention.start()]
        qualifier = re.split(r"[^\w./:-]|(?<!:):(?!:)", before)[-1]
        if qualifier.endswith(("::", ".")):
            if _end_alike(parts_of(qualifier + name), parts):
                return True
        elif is_distinctive or (scopes and re.search(rf"(?<!\w){re.escape(scopes[-1])}(?!\w)", text)):
            return True
    return False
