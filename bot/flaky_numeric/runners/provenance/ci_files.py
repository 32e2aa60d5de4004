"""Tells whether an edit to a workflow, a Dockerfile or the like has changed what both sides run on."""

import fnmatch
import functools
import re
from collections.abc import Collection, Iterable
from importlib import metadata

from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.shared.variables import VARIABLES
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.trees.tested_change import TestedChange

# These files reach a test only through what they build, install or set.
_CI_FILES = (
    *(".github/*", ".buildkite/*", ".circleci/*", ".devcontainer/*", ".gitlab-ci.yml", "*Jenkinsfile"),
    *("*Dockerfile*", "*.dockerfile", "*Containerfile", "*.dockerignore", "*docker-compose*.y*ml"),
)
# These files do not even install anything for the tests.
_OTHER_TOOLS_FILES = (
    *(".pre-commit-config.yaml", ".readthedocs.y*ml", ".editorconfig", "*codecov.y*ml"),
    *("mkdocs.y*ml", "docs/*", "doc/*", "*.ipynb"),
)
_VARIABLE, _OPTION = re.compile(r"\b[A-Z][A-Z\d_]{2,}\b"), re.compile(r"--[a-z][\w-]+")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INSTALLED = re.compile(r"(.*-packages)/(\w+)")
_PLATFORM = re.compile(
    r"^\s*FROM\s|(?:image|container)['\"]?\s*[:=]\s*\S|\w/[\w.-]+:[\w.-]*\d"
    r"|(?:python|cuda|rocm|cudnn|_tag)(?:[-_]version)?[^\w@]{1,6}\d|/whl/|\b(?:pip|conda|mamba)\b.*\s-[rc]\s",
    re.I,
)
# A line with only a version, as in a file of pins or a matrix, does not say what it is the version of.
_BARE_VERSION = re.compile(r"\W*(?:v?\d+\.\d[\w.+-]*|[\da-f]{7,40})\W*")
_MATRIX = re.compile(r"^( *)matrix:.*\n((?:\1 .*\n?|\n)*)", re.M)


def is_ci_file(path: str) -> bool:
    """Return whether a file configures CI, an image or another tool, and is not read by the tests."""
    return any(fnmatch.fnmatch(path, pattern) for pattern in (*_CI_FILES, *_OTHER_TOOLS_FILES))


def sets_conditions(path: str, change: TestedChange, transcript: Transcript) -> bool:
    """Return whether a CI file's edits choose what the trial loaded, or set a variable or option in use."""
    (added, removed), project_text = change.edited_lines(path), change.project_text
    added += _lines_using_matrix(added + removed, project_text.text_of(path))
    # An added variable that the trial lacked is another job's.
    variables = {*_VARIABLE.findall(added)} & transcript.variable_names | {*_VARIABLE.findall(removed)}
    may_install = any(fnmatch.fnmatch(path, pattern) for pattern in _CI_FILES)
    # Each file's part of a diff begins with its names.
    lines = [line[1:] for line in (added + removed).splitlines() if not line.startswith(("+++", "---"))]
    return (
        (may_install and chooses_software(lines, _loaded_packages(transcript)))
        or not variables.isdisjoint(VARIABLES)
        or any(project_text.is_read_by("*.py", part) for name in variables for part in _with_prefixes(name))
        or any(project_text.is_read_by("conftest.py", option) for option in _OPTION.findall(added + removed))
    )


def _lines_using_matrix(edits: str, workflow: str) -> str:
    """Return the workflow's lines that take an edited value of its matrix, marked as added lines.

    An edited item of a list may belong to any key.
    """
    matrices = {line for found in _MATRIX.finditer(workflow) for line in found[2].splitlines()}
    has_an_item = matrices.intersection(re.findall(r"^\+( *- [^:\n]+)$", edits, re.M))
    keys = {*re.findall(r"([\w-]+):", edits)}
    uses = ((line, re.findall(r"\bmatrix\.([\w-]+)", line)) for line in workflow.splitlines())
    return "".join(f"+{line}\n" for line, used in uses if used and (has_an_item or keys.intersection(used)))


def _with_prefixes(variable: str) -> list[str]:
    """Return a variable's name and each prefix, such as `K_`, from which a settings class may build it."""
    return [variable, *(variable[: found.end()] for found in re.finditer("_", variable))]


def chooses_software(lines: Iterable[str], packages: Collection[str]) -> bool:
    """Return whether a line picks an image, an interpreter or a toolkit, or installs one of the packages."""
    names = "|".join(re.sub(r"[\W_]+", "[-_.]", name) for name in packages) or "(?!)"
    package = re.compile(
        rf"(?<![a-z\d])(?:py)?(?:{names})(?:\[.*\]|[-_](?:version|commit|ref|branch))?\W{{1,6}}v?\d"
        rf"|(?<![a-z\d])(?:py)?(?:{names})[-_](?:version|commit|ref|branch)"
        rf"|(?:install|add)\b.*(?<![\w-])(?:{names})(?![\w-])|^\W*(?:{names})\W*$",
        re.I,
    )
    code = (_COMMENT.sub("", line) for line in lines)
    return any(
        _PLATFORM.search(line) or _BARE_VERSION.fullmatch(line) or package.search(line) for line in code
    )


def _loaded_packages(transcript: Transcript) -> set[str]:
    """Return the packages that a trial loaded, by their names for importing and for installing.

    pytest computes nothing, so it is left out.
    """
    device = transcript.last(events.Device)
    loaded = {found.groups() for read in transcript.reads if (found := _INSTALLED.match(read.path))}
    names = {name for folder, module in loaded for name in _distributions_in(folder).get(module, ())}
    return names.union(device.versions if device else ()) - {"python", "pytest"}


@functools.cache
def _distributions_in(folder: str) -> dict[str, list[str]]:
    """Return the distributions of a `site-packages` folder by their top-level modules."""
    by_module: dict[str, list[str]] = {}
    for distribution in metadata.distributions(path=[folder]):
        for module in set(re.findall(r"^(\w+)(?:/|\.py,)", distribution.read_text("RECORD") or "", re.M)):
            by_module.setdefault(module, []).append(distribution.name)
    return by_module
