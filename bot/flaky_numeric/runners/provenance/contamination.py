"""Says why a run on the base may have run some of the change's code. Equal errors then prove nothing."""

import contextlib
import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import psutil

from flaky_numeric.git.file_kinds import is_picture, is_prose
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.shared.paths import is_project_code, is_test_module
from flaky_numeric.runners.provenance.build_inputs import BUILD_SCRIPTS, only_uses_the_build
from flaky_numeric.runners.provenance.ci_files import is_ci_file, sets_conditions
from flaky_numeric.runners.provenance.other_jobs import is_of_another_job
from flaky_numeric.runners.provenance.reads import Read, is_within
from flaky_numeric.runners.provenance.stored import UsedFiles
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.tested_change import TestedChange
from flaky_numeric.runners.trees.tree import Tree

HOW_TO_COMPARE = (
    "To compare, build the base with `--base-setup COMMAND`, or give its interpreter as `--base-python`."
)

_SETS_VARIABLE = re.compile(
    r"""(?:environ\[|environ\.setdefault\(|putenv\(|env\[)\s*['"](\w+)['"](?:\]\s*=[^=]|,)"""
)
_ENTRY_OF_AN_ENVIRONMENT = re.compile(r"""['"]([A-Z]\w+)['"]:|[(,] *([A-Z]\w+)=[^=]""")
# A script's main block, other than the usual last line of a test module.
_IS_A_LAUNCHER = re.compile(r"__main__['\"]:(?!\s*(?:[\w.]+\.main|[\w.]*run_tests)\(.*\s*\Z)")
_UPDATES_OWN_ENVIRONMENT = re.compile(r"environ(?:\.update| \|=)")
_HANDS_ON_AN_ENVIRONMENT = re.compile(r"\benv\b|\*\*os\.environ|dict\(os\.environ")


def contamination(trees: Trees, tree: Tree, transcript: Transcript, used: UsedFiles) -> Prose:
    """Return why a pytest trial in `tree` may have run the change's code, or an empty string."""
    if reason := plain_contamination(trees, transcript.reads):
        return reason
    if used.compiled and trees.change.edits_library:
        return (
            f"The run on the base loaded {_short(used.compiled[0])}, from a compile cache that both sides "
            "share. Each side gets its own if the project leaves the cache's variable as it finds it."
        )
    if trees.change.edits_library and (server := _server_still_listening(transcript.reads)):
        return (
            f"The run on the base connected to {quoted(server)}, where a server may run this change's code. "
            "Each side gets its own if a fixture starts it."
        )
    if variable := _variable_from_the_change(trees, transcript):
        return f"This change sets {quoted(variable)}, and the run on the base may have inherited its value."
    if trees.base.has_own_build:
        return ""
    if suspect := next(_suspects_in_shared_build(trees, tree, transcript, used), None):
        return (
            f"The change touches {quoted(suspect)}, which may be part of what is built or installed, "
            f"and both sides use the same build. {HOW_TO_COMPARE}"
        )
    return ""


def plain_contamination(trees: Trees, reads: Iterable[Read]) -> Prose:
    """Return a reason for contamination that holds for any test runner, or an empty string."""
    if trees.change.is_empty:
        return "The base is the tested commit itself. Give `--base` a revision from before the change."
    if foreign := next((read.path for read in reads if _is_file_of_the_change(read, trees)), None):
        return f"The run on the base loaded the change's {_short(foreign)}. {HOW_TO_COMPARE}"
    left_by_tests = (name for name in trees.change.overwritten if not is_prose(name))
    if removed := next((name for name in left_by_tests if not (trees.change.checkout / name).exists()), None):
        return f"{quoted(removed)} is missing, and either this change or a test has removed it."
    return ""


def _is_file_of_the_change(read: Read, trees: Trees) -> bool:
    """Return whether a read is of the checkout's code, of an edited file, or of an installed copy of one."""
    originals = trees.change.by_name.get(read.path.rpartition("/")[2], ())
    if not (originals or read.reader == "import" or read.path.endswith("/__init__.py")):
        return False
    path = os.path.realpath(read.path)
    if is_within(path, [trees.scratch]):
        return False
    if _lacks_a_removed_module(Path(path), trees):
        return True
    if is_within(path, [trees.change.checkout]) and is_project_code(path):
        name = str(Path(path).relative_to(trees.change.checkout))
        return name in originals or (read.reader == "import" and trees.change.is_committed(name))
    with contextlib.suppress(OSError):
        return bool(Path(path).stat().st_size) and any(
            filecmp.cmp(path, trees.change.checkout / name, shallow=False)
            or _is_stale_installed_copy(path, name, trees)
            for name in originals
        )
    return False


def _is_stale_installed_copy(path: str, name: str, trees: Trees) -> bool:
    """Return whether `path` is an installed copy of the edited module `name` that is not the base's.

    Such a copy was installed before a later edit, and so belongs to neither side.
    """
    module = trees.change.checkout / name
    above_package = next(folder for folder in module.parents if not (folder / "__init__.py").exists())
    if (
        trees.base.has_own_build
        or above_package == module.parent
        or not path.endswith(f"-packages/{module.relative_to(above_package)}")
    ):
        return False
    on_base = trees.worktree.tree.top / name
    return not (on_base.is_file() and filecmp.cmp(path, on_base, shallow=False))


def _lacks_a_removed_module(path: Path, trees: Trees) -> bool:
    """Return whether `path` is the `__init__.py` of a package that lacks a module the change removes."""
    removed = (PurePosixPath(name) for name in trees.change.removed_modules)
    return path.name == "__init__.py" and any(
        module.parent.name == path.parent.name and not path.with_name(module.name).exists()
        for module in removed
    )


def _server_still_listening(reads: Iterable[Read]) -> str | None:
    """Return an address that the trial connected to, and where something listens now that it has ended."""
    addresses = [read.path for read in reads if read.reader == "connection"]
    try:
        sockets = psutil.net_connections("all") if addresses else []
    except psutil.AccessDenied:
        return addresses[0]
    listening = {
        socket.laddr if isinstance(socket.laddr, str) else f"port {socket.laddr[1]}"
        for socket in sockets
        if socket.laddr and socket.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
    }
    return next(filter(listening.__contains__, addresses), None)


def _suspects_in_shared_build(
    trees: Trees, tree: Tree, transcript: Transcript, used: UsedFiles
) -> Iterator[str]:
    """Yield the changed files that may reach the test other than by being imported."""
    finish = transcript.last(events.Finish)
    has_installed_build = bool(finish and finish.has_installed_build)
    has_a_build = bool(used.built) or has_installed_build
    loaded = {trees.name_of(read.path, tree) for read in transcript.reads}
    for path, old_path in trees.change.changed.items():
        if is_prose(path) or is_picture(path):
            continue
        if path.endswith((".py", ".pyi")) and PurePosixPath(path).name not in BUILD_SCRIPTS:
            # A script may have generated what was built, or have worked out a variable for the tests.
            is_in_package = (trees.change.checkout / path).with_name("__init__.py").exists()
            may_have_built = bool(used.built) or (has_installed_build and not is_in_package)
            may_have_built = may_have_built and not only_uses_the_build(path, trees.change.project_text)
            is_imported = old_path in loaded if old_path else trees.change.imports(path)
            is_script = not is_imported and (may_have_built or trees.change.earlier_steps.run(path))
            # Generated Python code may come from a module that the test imports too.
            is_source = is_script or any(name.endswith(".py") for name in used.built)
            is_read_by_the_build = has_a_build and path in trees.change.build_inputs
            may_start_the_tests = (
                is_script and trees.change.earlier_steps.run(path) and not is_test_module(path)
            )
            is_only_tests = trees.change.is_test_code(path) and not may_start_the_tests
            is_suspect = (is_source or is_read_by_the_build) and not is_only_tests
        elif is_ci_file(path):
            is_suspect = has_a_build or sets_conditions(path, trees.change, transcript)
        else:
            is_suspect = True
        if is_suspect and not is_of_another_job(path, trees.change.project_text):
            yield path


def _variable_from_the_change(trees: Trees, transcript: Transcript) -> str | None:
    """Return a variable that an edited line sets. A script that starts pytest hands it on to both sides."""
    modules = (path for path in trees.change.changed if path.endswith(".py"))
    names = {name for path in modules for name in variables_set_in(path, trees.change)}
    return min(names & transcript.variable_names, default=None)


def variables_set_in(path: str, change: TestedChange) -> Iterator[str]:
    """Yield the environment variables that the change's new lines in a module may set for pytest."""
    text = change.project_text.text_of(path)
    if re.search(r"environ|putenv|session\.env", text):
        added = change.edited_lines(path)[0]
        yield from _SETS_VARIABLE.findall(added)
        # What a test gives to its own children does not reach the other side.
        holds_only_tests = is_test_module(path) and "def test" in text and not _IS_A_LAUNCHER.search(text)
        if _UPDATES_OWN_ENVIRONMENT.search(text) or (
            _HANDS_ON_AN_ENVIRONMENT.search(text) and not holds_only_tests
        ):
            yield from map("".join, _ENTRY_OF_AN_ENVIRONMENT.findall(added))


def _short(path: str) -> Prose:
    """Return a path's last two parts, quoted."""
    return quoted("/".join(PurePosixPath(path).parts[-2:]))
