"""Guesses which of a conftest's options would have given a test the id that it had in CI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from ..shared.paths import is_project_code

_OPTION = re.compile(r"""addoption\(\s*(?:["']-\w["'],\s*)?["'](--[\w-]+)""")


def project_options(config: pytest.Config) -> dict[str, object]:
    """Return the options that the project's conftests add, with their values."""
    files = (str(getattr(plugin, "__file__", "")) for plugin in config.pluginmanager.get_plugins())
    sources = (
        Path(file).read_text(encoding="utf-8", errors="replace")
        for file in sorted(files)
        if file.endswith(".py") and is_project_code(file)
    )
    return {flag: config.getoption(flag, None) for source in sources for flag in _OPTION.findall(source)}


def likely_options(test: str, collected: Sequence[str], options: Mapping[str, object]) -> list[str]:
    """Return the options that may turn one of the `collected` ids into `test`.

    An option gets a value if its present value stands in the collected ids, where `test` has another. If no
    option does, all are returned by name alone.
    """
    function, _, wanted = test.removesuffix("]").partition("[")
    siblings = [
        other[len(function) + 1 : -1].split("-") for other in collected if other.startswith(function + "[")
    ]
    if not (wanted and siblings):
        return []
    return list(dict.fromkeys(_with_values(wanted.split("-"), siblings, options))) or list(options)


def _with_values(
    wanted: list[str], siblings: list[list[str]], options: Mapping[str, object]
) -> Iterator[str]:
    alike = (sibling for sibling in siblings if len(sibling) == len(wanted))
    for part, *seen in zip(wanted, *alike, strict=True):
        for flag, value in options.items():
            if seen and part not in seen and set(seen) <= set(re.findall(r"[\w.:]+", str(value))):
                yield f"{flag}={part}"
