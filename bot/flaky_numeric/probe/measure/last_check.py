"""Tells from a failure's real traceback, hidden frames included, whether a check stopped the test."""

import dis
import linecache
import re
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType

from ..shared.paths import is_project_code, package_of

Place = tuple[str, int]

# What runs a test or only passes a call on, and the helpers that make one comparison.
_NO_OTHER_CHECKS = re.compile(
    r"(?:_pytest|hypothesis|unittest|contextlib|absl|(?:torch|numpy)\.testing|pandas\._(?:testing|libs)"
    rf"|torch\.utils\._contextlib|jax\._src\.\w*test_util|{re.escape(__name__.partition('.')[0])})(?:\.|$)"
)
_EVENT_LOOPS = re.compile(r"(?:asyncio|pytest_asyncio|anyio|trio|pytest_trio)(?:\.|$)")
_FOR_TESTS = re.compile(r"(?<![a-z])test|assert|check|verify|compar|expect|close", re.I)


class Checks:
    """Reads the tracebacks of one test's failures."""

    def __init__(self, test_file: str, is_test_code: Callable[[str], bool], has_subtests: bool) -> None:
        """Set up for one test. `has_subtests` says whether pytest goes on after a failed `subTest`."""
        self._test_file, self._is_test_code, self._has_subtests = test_file, is_test_code, has_subtests

    def places_of(self, error: BaseException) -> list[Place] | None:
        """Return the project's lines that led to the failing check, or None if something else raised."""
        # A doctest's traceback is its runner's. Its report names the example.
        if type(error).__name__ == "DocTestFailure":
            return []
        places: list[Place] = []
        for raised in _with_causes(error):
            entries = _after_pytests_hooks(raised.__traceback__)
            own = [
                entry for entry in entries if is_project_code(_file(entry)) and _file(entry).endswith(".py")
            ]
            if (own or raised is error) and not self._is_from_a_check(raised, entries):
                return None
            places += [(_file(entry), entry.tb_lineno) for entry in own]
        return places

    def _is_from_a_check(self, error: BaseException, entries: list[TracebackType]) -> bool:
        start = next((index for index, entry in enumerate(entries) if _file(entry) == self._test_file), 0)
        if not (entries and all(map(_only_calls_the_test, entries[:start]))):
            return False
        if not all(self._only_checks(entry.tb_frame) for entry in entries[start:]):
            return False
        last = entries[-1]
        is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        return is_assertion(error) or (is_raise and self._is_of_the_tests(_file(last)))

    def _only_checks(self, frame: FrameType) -> bool:
        """Return whether a frame only makes checks.

        The library at work does more, and so may an installed suite, whose source is not read.
        """
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if _NO_OTHER_CHECKS.match(module):
            return not _compares_several_results(frame)
        if self._is_of_the_tests(code.co_filename):
            return self._has_subtests or "subTest" not in code.co_names
        is_hidden = "__tracebackhide__" in (*code.co_varnames, *frame.f_globals)
        is_helper = is_hidden or bool(
            _FOR_TESTS.search(f"{module.partition('.')[2] or module} {code.co_name}")
        )
        return is_helper and is_project_code(code.co_filename)

    def _is_of_the_tests(self, file: str) -> bool:
        return file == self._test_file or (is_project_code(file) and self._is_test_code(file))


def is_assertion(error: BaseException) -> bool:
    """Return whether an assertion or `pytest.fail` raised the error."""
    return isinstance(error, AssertionError) or type(error).__name__ == "Failed"


def _only_calls_the_test(wrapper: TracebackType) -> bool:
    """Return whether a wrapper would not have called the test again. The project's source is read later."""
    module, file = str(wrapper.tb_frame.f_globals.get("__name__")), _file(wrapper)
    is_known = bool(_NO_OTHER_CHECKS.match(module) or _EVENT_LOOPS.match(module)) or is_project_code(file)
    return is_known or linecache.getline(file, wrapper.tb_lineno).lstrip().startswith("return ")


def _compares_several_results(frame: FrameType) -> bool:
    """Return whether a library's comparison was given a collection, of which it reports only one miss."""
    code = frame.f_code
    operands = (frame.f_locals.get(name) for name in code.co_varnames[: min(2, code.co_argcount)])
    kinds = map(type, operands)
    return any(issubclass(kind, tuple | list | dict) or kind.__name__ == "DataFrame" for kind in kinds)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and the errors in whose handling it was raised.

    The test really stopped where those began.
    """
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
