"""Notices a library whose randomness a sweep cannot reach."""

import sys

from .seeding import Seeding

_LIBRARIES = ("tensorflow", "cupy")


def has_unreached_library(seeding: Seeding | None) -> bool:
    """Return whether a library is loaded that may draw numbers which no seed of a trial reaches.

    MLX's global generator cannot be watched, so it is known to be reached only if the test seeds it.
    """
    is_mlx_unseeded = seeding is not None and "mlx.core" in sys.modules and not seeding.has_seeded_mlx
    is_unhooked = seeding is not None and seeding.replacements.has_failed
    return is_mlx_unseeded or is_unhooked or any(name in sys.modules for name in _LIBRARIES)
