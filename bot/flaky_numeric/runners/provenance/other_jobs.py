"""Finds the workflows and scripts that cannot have set up the tests, since they hand nothing on."""

import re
from pathlib import PurePosixPath

from flaky_numeric.runners.provenance.project_text import ProjectText

_SHELL_SCRIPTS = (".sh", ".bash", ".ps1", ".bat")
_NAME_OF_A_SCRIPT = re.compile(rf"[\w.-]+(?:{'|'.join(map(re.escape, _SHELL_SCRIPTS))})\b")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_RUNS_ON = re.compile(r"runs-on:(.*)")
_THROWAWAY = re.compile(r"(?:ubuntu|windows|macos)-(?:latest|\d[\d.]*)")
# Whatever may run the tests or this tool, run code that is not read here, or leave something for another job.
_MAY_REACH_THE_TESTS = re.compile(
    r"uses:(?! *actions/(?:checkout|setup-python)@)|workflow_call|flaky.numeric|\w\.py\b|\s-m +(?!pip\b)"
    r"|\b(?:pytest|tox|nox|make|just|hatch|pixi|poe|bazel|docker|podman|ssh|source|bash|sh)(?<!\.sh)\s"
    r"|\./[\w/-]+(?:\s|$)|\b(?:uv|poetry|pdm|conda|npm) run\b|upload|push\s|publish|cache|secrets\."
)


def is_of_another_job(path: str, project_text: ProjectText) -> bool:
    """Return whether a file is a workflow that reaches no test, or a script that only such ones run."""
    if not path.endswith(_SHELL_SCRIPTS):
        return _is_a_dead_end(path, project_text)
    users = [file for file in project_text.files_with(PurePosixPath(path).name) if file != path]
    return bool(users) and all(_is_a_dead_end(file, project_text) for file in users)


def _is_a_dead_end(path: str, project_text: ProjectText) -> bool:
    """Return whether a file is a workflow that only installs and imports, on throwaway machines."""
    workflow = _COMMENT.sub("", project_text.text_of(path))
    if not (path.startswith(".github/workflows/") and _runs_on_throwaways(workflow)):
        return False
    names = set(_NAME_OF_A_SCRIPT.findall(workflow))
    files = [file for file in project_text.files if PurePosixPath(file).name in names]
    scripts = _COMMENT.sub("", "\n".join(map(project_text.text_of, files)))
    is_all_read = {PurePosixPath(file).name for file in files} == names and not _NAME_OF_A_SCRIPT.search(
        scripts
    )
    return is_all_read and not _MAY_REACH_THE_TESTS.search(f"{workflow}\n{scripts}\n")


def _runs_on_throwaways(workflow: str) -> bool:
    """Return whether every job names GitHub's own runners, directly or in a list of its matrix."""
    labels = []
    for value in _RUNS_ON.findall(workflow):
        key = re.fullmatch(r"\s*\$\{\{ *matrix\.([\w-]+) *\}\}\s*", value)
        lists = re.findall(rf"\b{key[1]}:(.*)", workflow) if key else [value]
        labels += [label.strip(" '\"[]") for listed in lists or [""] for label in listed.split(",")]
    return bool(labels) and all(map(_THROWAWAY.fullmatch, labels))
