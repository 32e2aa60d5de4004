"""Says where a tree lies: a version of the checkout that is laid out in the scratch folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.probe.shared.caches import COMPILE_CACHES

# Under the checkout's own folder names, a path in a tree would contain the checkout's path.
_FILLER_FOLDER = "+"


@dataclass(frozen=True, slots=True)
class Tree:
    """Holds the paths of one tree, whether or not its files are there yet."""

    home: Path
    """The folder that holds the tree and the links to the checkout's neighbours."""
    checkout: Path
    prefix: Path
    """The path from the top of the checkout to the project's root."""

    @property
    def top(self) -> Path:
        """Return the counterpart of the checkout's top folder.

        It has the checkout's name, which pytest imports as a package if there is an `__init__.py`. It lies as
        deep as the checkout, so that each folder above the checkout has a counterpart too.
        """
        return self.home.joinpath(*[_FILLER_FOLDER] * (len(self.checkout.parents) - 1), self.checkout.name)

    @property
    def root(self) -> Path:
        """Return the counterpart of the project's root."""
        return self.top / self.prefix

    @property
    def compile_caches(self) -> dict[str, str]:
        """Return the variables that keep a process in this tree from loading what another has compiled."""
        return {name: f"{self.home}-caches/{name.lower()}" for name in COMPILE_CACHES}

    def redirected(self, text: str) -> str:
        """Return the text with each path into the checkout leading into this tree, if the tree has it."""

        def redirect(found: re.Match[str]) -> str:
            path = f"{self.top}{found[1]}"
            return path if os.path.lexists(path) else found[0]

        return re.sub(rf"{re.escape(str(self.checkout))}((?:/[^\s:,;]*)?)(?![^\s:,;])", redirect, text)
