"""Says why a run on the base may have run some of the change's code. Equal errors then prove nothing."""

from pathlib import PurePosixPath

from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.results.events import Finish
from flaky_numeric.trials.untracked import is_code
from flaky_numeric.trials.worktree import Worktrees

HOW_TO_COMPARE = (
    "To compare, build the base with `--base-setup COMMAND`, or give its interpreter as `--base-python`."
)

_PROSE = (".md", ".mdx", ".rst", ".adoc", ".png", ".jpg", ".gif", ".svg", ".pdf")
_PROSE_NAMES = ("README", "LICENSE", "NOTICE", "AUTHORS", "CHANGELOG", "CODEOWNERS", "CITATION", ".gitignore")
_BUILD_SCRIPTS = ("setup.py", "build.py", "hatch_build.py", "conanfile.py")


def contamination(trees: Worktrees, finish: Finish | None) -> Prose:
    if finish and finish.foreign:
        file = "/".join(PurePosixPath(finish.foreign).parts[-2:])
        return f"The run on the base imported the change's {quoted(file)}. {HOW_TO_COMPARE}"
    shared = map(PurePosixPath, finish.shared_libraries + finish.shared_data if finish else ())
    # Without a build of its own, the base is meant to have the checkout's.
    cached = [path for path in shared if trees.is_built or not path.is_relative_to(trees.checkout)]
    if cached and not all(is_prose(path) or trees.is_test_code(path) for path in trees.changed):
        return (
            f"The run on the base loaded {quoted('/'.join(cached[0].parts[-2:]))}, which both sides share, "
            "and which this change may have built or written."
        )
    if trees.is_built:
        return ""
    suspects = [path for path in trees.changed if not (_is_python(path) or is_prose(path))]
    if finish and (finish.shared_libraries or any(map(is_code, finish.copied_files_used))):
        # It ran code that was built in the checkout, perhaps by a script that no test imports.
        scripts = (path for path in trees.changed if path.endswith(".py") and not trees.is_test_code(path))
        suspects += [
            path for path in scripts if trees.changed[path] and path not in finish.changed_modules_used
        ]
    if not suspects:
        return ""
    return (
        f"The change touches {quoted(suspects[0])}, which may be part of what is built or installed, "
        f"and both sides use the same build. {HOW_TO_COMPARE}"
    )


def _is_python(name: str) -> bool:
    return name.endswith((".py", ".pyi")) and PurePosixPath(name).name not in _BUILD_SCRIPTS


def is_prose(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in _PROSE or path.name.removesuffix(".txt") in _PROSE_NAMES
