"""Tells what the project's own pytest hooks do, where that bears on a shortcut or on the exit code."""

import ast
import contextlib
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType

import pytest

from .shared.paths import is_project_code

_ONLY_DECLARES = frozenset(("addinivalue_line",))
_ASKS_IF_GREEN = re.compile(
    r"exitstatus *(?:[=!]=|is(?: not)?|>) *(?:0|[\w.]*OK)\b"
    r"|(?:if|not) [\w.]*exitstatus *(?::|and|or)|\.testsfailed|stats.{,5}'failed'"
)
_FAILS_THE_RUN = re.compile(
    r"\.exitstatus *= *(?![\s=]|0|[\w.]*OK\b)"
    r"|\b(?:exit|fail|_*(?:assert|check|verify)(?:[_A-Z]\w*)?)\(|^ *(?:raise|assert)\b",
    re.M,
)


def acts_before_collection(config: pytest.Config) -> bool:
    """Return whether the project's hooks act before collection.

    Then no test module may be imported earlier.
    """
    return _acts_in(config, "pytest_configure", "pytest_sessionstart", "pytest_collection")


def acts_around_session(config: pytest.Config) -> bool:
    """Return whether the project's hooks act as a session starts or ends.

    Then two sessions must not overlap: the end of one may remove what the other has set up.
    """
    return _acts_in(config, "pytest_sessionstart", "pytest_sessionfinish", "pytest_unconfigure")


def may_fail_a_green_run(config: pytest.Config) -> bool:
    """Return whether a check waits for a run in which no test has failed, so that a flake would hide it."""
    with contextlib.suppress(AttributeError):  # Older versions of pytest have no such limit.
        reporter = config.pluginmanager.getplugin("terminalreporter")
        limit = reporter._get_max_warnings()
        if limit is not None and len(reporter.stats.get("warnings", [])) > limit:
            return True
    hooks = _projects_own(config, "pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
    options = vars(config.option)
    skips_a_threshold = bool(options.get("no_cov_on_fail") and options.get("cov_fail_under"))
    return skips_a_threshold or any(map(_may_fail_if_green, hooks))


def fixtures_may_fail_a_green_run(fixtures: Iterable[object]) -> bool:
    """Return whether the teardown of one of these fixtures has a check that waits for a green run."""
    return any(map(_may_fail_if_green, _in_the_project(fixtures)))


def _may_fail_if_green(code: CodeType) -> bool:
    with contextlib.suppress(OSError, SyntaxError):
        source = inspect.getsource(code)
        # A method's strings may begin in the first column, so it cannot be dedented.
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
        text = ast.unparse(tree)
        if not (question := _ASKS_IF_GREEN.search(text)):
            return False
        # What runs before the question or the tests cannot depend on the answer, unless it is called later.
        teardown = 0 if code.co_name.startswith("pytest_") else text.find(" yield")
        later = text[max(teardown, text.rfind("\n", 0, question.start())) :]
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        inner = {node.name: ast.unparse(node) for node in functions[1:]}
        # What a fixture yields is for the tests to call.
        reached = [
            re.sub(r"\byield \w+$", "yield", later, flags=re.M),
            *filter(_ASKS_IF_GREEN.search, inner.values()),
        ]
        for part in reached:
            reached += [inner.pop(name) for name in list(inner) if re.search(rf"\b{name}\b", part)]
        return any(map(_FAILS_THE_RUN.search, reached))
    return False


def _acts_in(config: pytest.Config, *names: str) -> bool:
    return any(set(code.co_names) - _ONLY_DECLARES for code in _projects_own(config, *names))


def _projects_own(config: pytest.Config, *names: str) -> Iterator[CodeType]:
    implementations = (
        implementation for name in names for implementation in getattr(config.hook, name).get_hookimpls()
    )
    # An editable install of ours looks like the project's code.
    functions = (
        implementation.function
        for implementation in implementations
        if "flaky_numeric" not in str(implementation.function.__module__)
    )
    return _in_the_project(functions)


def _in_the_project(functions: Iterable[object]) -> Iterator[CodeType]:
    codes = (getattr(function, "__code__", None) for function in functions)
    return (code for code in codes if code and is_project_code(code.co_filename))
