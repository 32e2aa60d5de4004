"""Instruments the project's helpers as their modules are imported. Nothing instrumented is cached on disk."""

import ast
import builtins
import functools
import importlib
import marshal
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from ..import_hooks import when_imported
from ..shared.paths import is_project_code, is_test_code
from ..shared.thresholds import words_of
from ..suppressed import note_failed_hook
from . import going_on, helpers
from .assert_syntax import can_fail
from .instrument import HOOKS, instrument

_DEFINITION = re.compile(rb"\bdef (\w+)")
_ABOUT_CLOSENESS = frozenset(("close", "allclose", "isclose", "mismatch", "mismatches", "mismatched"))
# Decorators that compile a function. Some read its bytecode, as Numba's do.
_COMPILER = re.compile(r"jit|numba|vectorize|kernel")

Name = tuple[str, ...]


def parts_of(name: str) -> Name:
    """Split a helper's name, so that `tests.utils.check` and `tests/utils.py::check` give the same parts."""
    return tuple(part for part in re.split(r"[./:\\]+", re.sub(r"\.py\b", "", name)) if part)


@dataclass(frozen=True)
class Helpers:
    """Decides which of the project's functions are measured."""

    root: str
    named: tuple[Name, ...]
    """The helpers that the configuration or a traceback names."""
    guesses: bool = False
    """Also measure the functions whose names speak of closeness, and all checks in test code that pytest does
    not rewrite. A child process's traceback is often lost, so nothing may have named them.
    """

    def may_be_in(self, path: str, is_rewritten: bool) -> bool:
        """Return whether a file may define a helper.

        This parses nothing, since it is asked of every module.
        """
        names, may_guess = {name[-1] for name in self._named_in(path)}, self._may_guess_in(path)
        if not (names or may_guess):
            return False
        defined = {name.decode() for name in _DEFINITION.findall(Path(path).read_bytes())}
        is_likely = any(map(_speaks_of_closeness, defined)) or (not is_rewritten and self._is_test_code(path))
        return bool(names & defined) or (may_guess and is_likely)

    def include(self, path: str, is_rewritten: bool, qualified: Name, function: ast.FunctionDef) -> bool:
        """Return whether a function, with its qualified name in the file `path`, is to be measured."""
        place = (*parts_of(path), *qualified[:-1])
        if any(name[-1] == function.name and _is_within(name[:-1], place) for name in self._named_in(path)):
            return True
        if not self._may_guess_in(path) or _COMPILER.search(
            " ".join(map(ast.unparse, function.decorator_list))
        ):
            return False
        is_a_check = not is_rewritten and self._is_test_code(path) and any(map(can_fail, ast.walk(function)))
        return is_a_check or _speaks_of_closeness(function.name)

    def _named_in(self, path: str) -> list[Name]:
        """Return the names that may refer to this file.

        Installed code is touched only if a name leads to it.
        """
        if is_project_code(path):
            return list(self.named)
        return [name for name in self.named if len(name) > 1 and name[0] in parts_of(path)]

    def _may_guess_in(self, path: str) -> bool:
        return self.guesses and is_project_code(path)

    def _is_test_code(self, path: str) -> bool:
        """Return whether the file is test code, or the script that torchrun was given."""
        is_a_rank = "RANK" in os.environ and Path(path) == Path(sys.argv[0]).absolute()
        return is_a_rank or (
            Path(path).is_relative_to(self.root) and is_test_code(os.path.relpath(path, self.root))
        )


def _speaks_of_closeness(name: str) -> bool:
    return bool(words_of(name) & _ABOUT_CLOSENESS)


def _is_within(wanted: Iterable[str], parts: Sequence[str]) -> bool:
    """Return whether `wanted` occurs in `parts` in order, perhaps with gaps.

    A package may export a helper from a module further down.
    """
    remaining = iter(parts)
    return all(part in remaining for part in wanted)


def install(chosen: Helpers) -> None:
    """Hook Python's and pytest's importers, so that they load instrumented code for files with helpers."""
    if not (chosen.named or chosen.guesses):
        return
    setattr(builtins, HOOKS, helpers)
    get_code = SourceFileLoader.get_code

    def get_instrumented_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return instrumented(chosen, loader.path) or get_code(loader, name)

    def hook_pytest(rewrite: Any) -> None:
        read_cached = rewrite._read_pyc

        def read_instrumented(source: Path, *rest: object) -> Any:
            return instrumented(chosen, str(source), rewrite) or read_cached(source, *rest)

        rewrite._read_pyc = read_instrumented

    SourceFileLoader.get_code = get_instrumented_code  # type: ignore[method-assign,assignment]
    when_imported("_pytest.assertion.rewrite", hook_pytest)


def instrumented(chosen: Helpers, path: str, rewrite: Any = None, is_script: bool = False) -> CodeType | None:
    """Return a file's code with its helpers instrumented, or None if it has no helper.

    For a file whose asserts pytest rewrites, `rewrite` is pytest's rewriting module.
    """
    try:
        if not chosen.may_be_in(path, rewrite is not None):
            return None
        code = _compiled(chosen, path, Path(path).read_bytes(), rewrite, is_script, going_on.is_wanted)
        # New objects for each import: what Dynamo keeps on one refers to the first module's globals.
        return marshal.loads(code) if code else None
    except (OSError, SyntaxError):
        # The ordinary import will say so.
        return None
    except Exception as error:
        note_failed_hook(Path(path).name, error)
        return None


# A sweep imports the test's module again for each seed.
@functools.lru_cache(maxsize=16)
def _compiled(
    chosen: Helpers, path: str, source: bytes, rewrite: Any, is_script: bool, goes_on: bool
) -> bytes | None:
    module = ast.parse(source, path)
    is_rewritten = rewrite is not None
    if not instrument(
        module, functools.partial(chosen.include, path, is_rewritten), is_rewritten, is_script, goes_on
    ):
        return None
    if rewrite:
        rewrite.rewrite_asserts(module, source, path)
    return marshal.dumps(compile(module, path, "exec", dont_inherit=True))


def configured(*folders: Path) -> list[str]:
    """Return the `helpers` of the nearest `pyproject.toml` that names some."""
    files = (above / "pyproject.toml" for folder in folders for above in (folder, *folder.parents))
    for text in (file.read_text(encoding="utf-8-sig", errors="replace") for file in files if file.is_file()):
        if "flaky-numeric" in text and "helpers" in text:
            # Before Python 3.11, pytest itself needs tomli.
            toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
            if names := toml.loads(text).get("tool", {}).get("flaky-numeric", {}).get("helpers"):
                return list(names)
    return []
