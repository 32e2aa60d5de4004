"""Finds the workflows and scripts that cannot have set up the tests, since they only install and import."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from flaky_numeric.runners.provenance.project_text import ProjectText

_SHELL_SCRIPTS = (".sh", ".ps1")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_RUNS_ON = re.compile(r"runs-on:(.*)")
_THROWAWAY = re.compile(r"(?:ubuntu|windows|macos)-(?:latest|\d[\d.]*)")
_RUN = re.compile(r"^(?:- )?run:\s*(?:[|>][-+]?)?")
# A line of YAML that starts no program, calls no other workflow or action, and hides no step in braces.
_ONLY_DESCRIBES = re.compile(
    r"(?!.*(?:workflow_call|\bshell:|[{,] *(?:run|uses):))(?:- )?"
    r"(?:uses: actions/(?:checkout|setup-python)@\S+|(?!run:|uses:)[\w-]+:(?: .*)?)|- [^:]+"
)
_PRINTS_AN_IMPORT = re.compile(r"""python3? -c (["'])import [\w., ]+(?:; *print\([\w.]+\))?\1""")
_BETWEEN_COMMANDS = re.compile(r"&&|\|\||[;|`]|\$\(")
# pip, and what sh and PowerShell need to choose its arguments.
_INSTALLS = re.compile(
    r"(?:python3? -m )?pip3? (?:install|uninstall|list|freeze|check)\b.*|(?:echo|set) .*|then|else|fi|\}|"
    r"""|(?:el)?if \[.*\]|If \(.*\) \{|(?:\[\w+\])?\$?\w+=(?:"[^"]*"|\S*)"""
)


def is_of_another_job(path: str, project_text: ProjectText) -> bool:
    """Return whether a file is a workflow that reaches no test, or a script that only such ones run."""
    if not path.endswith(_SHELL_SCRIPTS):
        return _only_installs(path, project_text)
    users = [file for file in project_text.files_with(PurePosixPath(path).name) if file != path]
    return bool(users) and all(_only_installs(file, project_text) for file in users)


def _only_installs(path: str, project_text: ProjectText) -> bool:
    """Return whether a file is a workflow of which every command is known, on throwaway machines."""
    workflow = _COMMENT.sub("", project_text.text_of(path))
    if not (path.startswith(".github/workflows/") and _runs_on_throwaways(workflow)):
        return False
    lines = (line.strip() for line in workflow.splitlines())
    commands = _commands_in(*(_RUN.sub("", line) for line in lines if not _ONLY_DESCRIBES.fullmatch(line)))
    return all(
        _INSTALLS.fullmatch(command) or _script_installs(command, project_text) for command in commands
    )


def _script_installs(command: str, project_text: ProjectText) -> bool:
    script = command.split()[0].removeprefix("./")
    lines = _COMMENT.sub("", project_text.text_of(script)).splitlines()
    is_read = script.endswith(_SHELL_SCRIPTS) and script in project_text.files
    return is_read and all(map(_INSTALLS.fullmatch, _commands_in(*lines)))


def _commands_in(*lines: str) -> Iterator[str]:
    for line in lines:
        yield from map(str.strip, _BETWEEN_COMMANDS.split(_PRINTS_AN_IMPORT.sub("", line)))


def _runs_on_throwaways(workflow: str) -> bool:
    """Return whether every job names GitHub's own runners, directly or in a list of its matrix."""
    labels = []
    for value in _RUNS_ON.findall(workflow):
        key = re.fullmatch(r"\s*\$\{\{ *matrix\.([\w-]+) *\}\}\s*", value)
        lists = re.findall(rf"\b{key[1]}:(.*)", workflow) if key else [value]
        labels += [label.strip(" '\"[]") for listed in lists or [""] for label in listed.split(",")]
    return bool(labels) and all(map(_THROWAWAY.fullmatch, labels))
