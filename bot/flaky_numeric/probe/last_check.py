"""Tells from a failure's real traceback, hidden frames included, whether a check stopped the test."""

import dis
import re
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType

from .layout import is_project_code, package_of

Place = tuple[str, int]

# What runs a test or only passes a call on, and the helpers that make one comparison.
_NO_OTHER_CHECKS = re.compile(
    r"(?:_pytest|hypothesis|unittest|contextlib|absl|chex|(?:torch|numpy)\.testing|pandas\._(?:testing|libs)"
    rf"|torch\.utils\._contextlib|jax\._src\.\w*test_util|{re.escape(__name__.partition('.')[0])})(?:\.|$)"
)
_FOR_TESTS = re.compile(r"(?<![a-z])test|assert|check|verify|compar|expect|close", re.I)


class Checks:
    def __init__(self, test_file: str, is_test_code: Callable[[str], bool]) -> None:
        self._test_file, self._is_test_code = test_file, is_test_code

    def places_of(self, error: BaseException) -> list[Place] | None:
        """Return the project's lines that led to the failing check, or None if something else raised."""
        # A doctest's traceback is its runner's. Its report names the example.
        if type(error).__name__ == "DocTestFailure":
            return []
        places: list[Place] = []
        for each in _with_those_it_replaces(error):
            entries = _after_pytests_hooks(each.__traceback__)
            own = [
                entry for entry in entries if is_project_code(_file(entry)) and _file(entry).endswith(".py")
            ]
            if (own or each is error) and not self._is_from_a_check(each, entries):
                return None
            places += [(_file(entry), entry.tb_lineno) for entry in own]
        return places

    def _is_from_a_check(self, error: BaseException, entries: list[TracebackType]) -> bool:
        # What comes before the test's own frame is a decorator or an event loop.
        starts = (index for index, entry in enumerate(entries) if _file(entry) == self._test_file)
        if not entries or not all(self._only_checks(each.tb_frame) for each in entries[next(starts, 0) :]):
            return False
        last = entries[-1]
        is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        is_assertion = isinstance(error, AssertionError) or type(error).__name__ == "Failed"
        return is_assertion or (is_raise and self._is_of_the_tests(_file(last)))

    def _only_checks(self, frame: FrameType) -> bool:
        """Tell whether it is neither the library at work, nor an installed suite whose source is not read."""
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if _NO_OTHER_CHECKS.match(module) or self._is_of_the_tests(code.co_filename):
            return True
        is_hidden = "__tracebackhide__" in (*code.co_varnames, *frame.f_globals)
        is_helper = is_hidden or bool(
            _FOR_TESTS.search(f"{module.partition('.')[2] or module} {code.co_name}")
        )
        return is_helper and is_project_code(code.co_filename)

    def _is_of_the_tests(self, file: str) -> bool:
        return file == self._test_file or (is_project_code(file) and self._is_test_code(file))


def _with_those_it_replaces(error: BaseException | None) -> Iterator[BaseException]:
    """Yield those that it was raised in handling too, since the test really stopped where they began."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _after_pytests_hooks(entry: TracebackType | None) -> list[TracebackType]:
    entries: list[TracebackType] = []
    while entry:
        entries = [] if package_of(entry.tb_frame) == "pluggy" else [*entries, entry]
        entry = entry.tb_next
    return entries


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename
