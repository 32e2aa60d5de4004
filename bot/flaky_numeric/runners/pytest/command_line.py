"""Chooses which of CI's pytest options a trial keeps, and adds those that find CI's configuration."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

# These choose, spread, repeat or report tests. A trial does that itself.
_DROPPED_WITH_VALUE = re.compile(
    r"""-[nkmr] | --(?: junit-?xml | junit-prefix | numprocesses | maxprocesses | dist | tx
    | max-worker-restart | maxfail | basetemp | html | report-log | json-report-file | alluredir | log-file
    | cov-(?:report|config|fail-under|context) | deselect | ignore(?:-glob)? | splits | group | shard-id
    | splitting-algorithm | durations(?:-path|-min)? | num-shards | reruns(?:-delay)? | only-rerun | count
    | random-order-(?:seed|bucket) | tb | color )""",
    re.X,
)
_DROPPED = re.compile(
    r"""-[qvxsl]+ | -[nkmr].+ | --(?: flaky-numeric | cov(?:-[a-z-]+)? | exitfirst | lf | last-failed | ff
    | failed-first | nf | sw | stepwise | pdb | forked | random-order | self-contained-html | json-report
    | store-durations | pyargs | quiet | verbose | showlocals )""",
    re.X,
)
_SECTIONS = {
    "pytest.toml": "",
    ".pytest.toml": "",
    "pytest.ini": "",
    ".pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def kept_options(arguments: Sequence[str], directory: Path) -> list[str]:
    """Return CI's arguments without the paths of tests, and without options that a trial replaces."""
    kept: list[str] = []
    previous_awaits_value = False
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, _ = argument.partition("=")
        is_path = not previous_awaits_value and os.path.exists(directory / argument.partition("::")[0])  # noqa: PTH110
        previous_awaits_value = False
        if _DROPPED_WITH_VALUE.fullmatch(flag):
            if not equals:
                next(remaining, None)
        elif not (_DROPPED.fullmatch(flag) or is_path):
            kept.append(argument)
            previous_awaits_value = argument.startswith("-") and not equals
    return kept


def marker_options(arguments: Sequence[str]) -> list[str]:
    """Return the last `-m` option, by which a job leaves out the tests not meant for its machine."""
    return ["".join(words) for words in _with_values(arguments, "-m")][-1:]


def selecting_options(arguments: Sequence[str]) -> list[str]:
    """Return the options that leave out some tests of a module, each with its value."""
    return [word for words in _with_values(arguments, "-k", "-m", "--deselect") for word in words]


def _with_values(arguments: Sequence[str], *flags: str) -> list[tuple[str, ...]]:
    """Return each use of those flags as one word, or as two if its value stands apart."""
    pairs = zip(arguments, [*arguments[1:], ""], strict=False)
    return [pair if pair[0] in flags else pair[:1] for pair in pairs if pair[0].startswith(flags)]


def rootdir_options(root: Path, rootdir: str, directory: str, modules: Sequence[str]) -> list[str]:
    """Name the configuration that CI had. pytest would take the one nearest to the files that it is given."""
    top = PurePosixPath(rootdir)
    folders = {folder for module in modules for folder in PurePosixPath(module).parents}
    below = (folder for folder in folders if top in folder.parents)
    has_rival = top not in folders or any(
        (root / folder / name).is_file() for folder in below for name in (*_SECTIONS, "setup.py")
    )
    if not has_rival and rootdir == directory:
        return []
    options = [f"--rootdir={os.path.relpath(rootdir, directory)}"]
    if has_rival:
        file = next((name for name in _SECTIONS if _configures_pytest(root / rootdir / name)), None)
        options += ["-c", os.path.relpath(top / file, directory) if file else os.devnull]
    return options


def _configures_pytest(path: Path) -> bool:
    return path.is_file() and _SECTIONS[path.name].encode() in path.read_bytes()
