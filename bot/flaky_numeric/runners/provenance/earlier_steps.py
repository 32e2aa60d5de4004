"""Reads workflows and scripts for what may have run before the tests, where no trial could watch."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import PurePosixPath

from flaky_numeric.probe.shared.paths import is_test_module
from flaky_numeric.runners.provenance.project_text import ProjectText

# How many parts of a path are looked for: the file's name, and its nearest folders.
NAMED_PARTS = 3

_WRITES = re.compile(r"save|dump|write|export|tofile|\.to_[a-z]+\(|['\"][wax]b?\+?['\"]")
_DOWNLOADS = re.compile(
    r"download|urlretrieve|requests\.get|\b(?:curl|wget|s3|gsutil|dvc|rclone|tar|unzip)\b"
)
_UPLOADS = re.compile(
    r"upload|\bpush\b|\btar +(?:-?[a-z]*c|--create)|\bcurl\b.* -[TF] "
    r"|\b(?:s3|gsutil|rclone)\b.*\b(?:cp|sync|rsync|copy)(?: +-\S+)* +[^\s:$'\"-][^\s:]* "
)
_IMPORTS = re.compile(r"(?:^|[;'\"])\s*(?:from +([\w.]+) +import|import +([\w., ]+))", re.M)
_PYTHONS = ("python", "python3", "PYTHON", "torchrun", "uv")
_RUNS = re.compile(
    rf"\b(?:{'|'.join(_PYTHONS)})(?:(?!pytest).)*?\s"
    r"(?:-m +(?P<module>[\w.]+)|(?P<script>\S+\.py)\b|(?P<inline>-c |- *<<|<<))"
)
_ENTRY_POINTS = ("project.scripts", "poetry.scripts", "console_scripts")
_STARTS_PYTEST = re.compile(r"(?<![\w.-])pytest(?: +[^\s<>=~!]|\s*$)")
_ONLY_NAMES_PYTEST = re.compile(r"^[-\s]*(?:#|name:|echo )|^\s*- pytest\s*$|\binstall\b[^&;]*$")
_REQUIREMENTS, _SETTINGS = (".txt", ".in"), (".cfg", ".ini", ".toml")
_TASK_RUNNERS = ("tox", "pixi", "hatch", "poe", "pdm")
_SOURCES_AND_DATA = re.compile(r"\.(?:py[ix]?|ipynb|c|cc|cpp|cu|cuh|h|hpp|hip|rs|js|ts|html|json|csv|lock)$")
# A comment, a setting, or a command that computes nothing.
_MAKES_NOTHING = re.compile(
    r"[-\s@]*(?:run:\s*|RUN )?(?:#|(?!run:)[\w-]+(?::| +=)|(?:mkdir|ls|rm|du|cd|test|find|chmod|pytest)\b)"
)


class _Use(Enum):
    WRITE = auto()
    DOWNLOAD = auto()


class EarlierSteps:
    """Guesses from the project's text what ran before the tests.

    It leans to yes, since a wrong yes only leaves a comparison with the base undecided.
    """

    def __init__(self, project_text: ProjectText) -> None:
        self._project_text, self._text = project_text, project_text.text_of
        self._uses = cache(lambda name, is_folder: set(self._uses_of(name, is_folder)))
        self._is_given_to_own_code = cache(lambda name: any(map(self._runs_own_code, self._lines_with(name))))

    def may_write(self, path: str, among_many: bool) -> bool:
        """Return whether the project's code may have made a file.

        The code may put the name together, so finding no writer shows nothing unless the project has none at
        all. A file of a data set (`among_many`) is known only by its folders.
        """
        *folders, name = PurePosixPath(path).parts[-NAMED_PARTS:]
        if any(map(self._is_given_to_own_code, folders)):
            return True
        by_name = () if among_many else self._uses(name, False)
        uses = by_name or next(filter(None, (self._uses(folder, True) for folder in reversed(folders))), ())
        return _Use.WRITE in uses if uses else self._has_any_writer

    def run(self, script: str) -> bool:
        """Return whether a workflow, a shell script or the like runs that Python file."""
        return script in self._scripts_run

    @cached_property
    def _scripts_run(self) -> set[str]:
        return {script for line in self._python_lines for script in self._scripts_in(line)}

    @cached_property
    def _has_any_writer(self) -> bool:
        """Return whether any code of the project's that writes files may have run before the tests."""
        return any(map(self._runs_own_code, self._python_lines)) or any(
            _WRITES.search(self._text(file)) and self._may_have_run(file)
            for file in self._project_text.modules
        )

    def _may_have_run(self, file: str) -> bool:
        return self._is_script(file) or self._has_commands or self._has_two_test_steps

    @cached_property
    def _has_commands(self) -> bool:
        """Return whether the project installs commands of its own."""
        return any(map(self._project_text.files_with, _ENTRY_POINTS))

    @cached_property
    def _has_two_test_steps(self) -> bool:
        runs_tasks = any(any(self._lines_with(name, _REQUIREMENTS + _SETTINGS)) for name in _TASK_RUNNERS)
        lines = self._lines_with("pytest", without=_REQUIREMENTS + (() if runs_tasks else _SETTINGS))
        commands = (line for line in lines if not _ONLY_NAMES_PYTEST.search(line))
        return sum(len(_STARTS_PYTEST.findall(line)) for line in commands) > 1

    def _uses_of(self, name: str, is_folder: bool) -> Iterator[_Use]:
        """Yield what each command or module that names a file or a folder may do to it."""
        for line in self._lines_with(name):
            if self._runs_own_code(line):
                yield _Use.WRITE
            elif _DOWNLOADS.search(line) and not _UPLOADS.search(line):
                yield _Use.DOWNLOAD
            elif not (_RUNS.search(line) or all(map(_MAKES_NOTHING.match, re.split("&&|;", line)))):
                yield _Use.WRITE
        for file in self._project_text.modules.intersection(self._project_text.files_with(name)):
            text, is_script = self._text(file), self._is_script(file)
            # A script may download a model, convert it with the project's code, and save the result.
            if is_script and _DOWNLOADS.search(text) and not self._imports_own_code(text):
                yield _Use.DOWNLOAD
            elif _WRITES.search(text) and (is_script or not is_folder or self._has_path(file, name)):
                yield _Use.WRITE

    def _has_path(self, file: str, folder: str) -> bool:
        """Return whether a module that may have run has the folder's name in a path.

        The bare word shows nothing: most modules have one such as `data`.
        """
        in_a_path = rf"['\"/]{re.escape(folder)}['\"/]"
        return self._may_have_run(file) and bool(re.search(in_a_path, self._text(file)))

    def _runs_own_code(self, line: str) -> bool:
        """Return whether a command line may run code that imports the project."""
        if any(self._imports_own_code(self._text(script)) for script in self._scripts_in(line)):
            return True
        is_inline = any(match["inline"] for match in _RUNS.finditer(line))
        only_prints = "print(" in line and ">" not in line
        return is_inline and not only_prints and ("<<" in line or self._imports_own_code(line))

    def _scripts_in(self, line: str) -> Iterator[str]:
        """Yield the tracked modules that a command may run, from whichever folder it is started."""
        for match in _RUNS.finditer(line):
            module, script = (match["module"] or "").replace(".", "/"), match["script"] or ""
            ends = (f"/{module}.py", f"/{module}/__main__.py", "/" + re.sub(r".*[/'\"]", "", script))
            yield from (file for file in self._project_text.modules if f"/{file}".endswith(ends))

    def _is_script(self, file: str) -> bool:
        path = PurePosixPath(file)
        is_module = (
            path.stem in self._imported or str(path.with_name("__init__.py")) in self._project_text.modules
        )
        is_pytests = is_test_module(file) or path.name == "conftest.py"
        return "__main__" in file + self._text(file) or not (is_module or is_pytests)

    def _imports_own_code(self, text: str) -> bool:
        return not self._module_names.isdisjoint(_imported_in(text)) or "from ." in text

    @cached_property
    def _module_names(self) -> set[str]:
        return {name for file in self._project_text.modules for name in file.removesuffix(".py").split("/")}

    @cached_property
    def _imported(self) -> set[str]:
        return {name for file in self._project_text.modules for name in _imported_in(self._text(file))}

    @cached_property
    def _python_lines(self) -> set[str]:
        return {line for word in _PYTHONS for line in self._lines_with(word)}

    def _lines_with(self, word: str, without: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the lines that have the word, from the files that may hold commands."""
        for file in self._project_text.files_with(word):
            if not (_SOURCES_AND_DATA.search(file) or file.endswith(without)):
                lines = self._text(file).replace("\\\n", " ").splitlines()
                yield from (line for line in lines if word in line)


def _imported_in(text: str) -> set[str]:
    """Return the top-level name of each module that the text imports."""
    clauses = (clause for groups in _IMPORTS.findall(text) for clause in "".join(groups).split(","))
    return {name for clause in clauses for name in re.findall(r"\w+", clause)[:1]}
