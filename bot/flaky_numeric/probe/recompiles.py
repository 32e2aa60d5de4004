"""Keeps repeats from using up Dynamo's recompile limit, past which a function silently runs uncompiled."""

import sys
from types import CodeType

from .suppressed import reported


class Recompiles:
    """Counts the versions that Dynamo compiles of each function in each attempt.

    A test that makes a new class or closure has its library's function compiled anew every time.
    """

    def __init__(self) -> None:
        self._counts = _compiled_versions()

    def make_room(self) -> None:
        """Empty the caches that one more attempt like the last would overfill. Call it between attempts.

        The other caches stay, since compiling is slow, and what a predecessor compiled may be the cause.
        """
        if not (dynamo := sys.modules.get("torch._dynamo")):
            return
        with reported("emptying Dynamo's caches"):
            limit = getattr(dynamo.config, "recompile_limit", None) or dynamo.config.cache_size_limit
            for key, (code, count) in _compiled_versions().items():
                added = count - self._counts.get(key, (code, 0))[1]
                if added > 0 and count + added > limit:
                    dynamo.eval_frame.reset_code(code)
        self._counts = _compiled_versions()


def _compiled_versions() -> dict[int, tuple[CodeType, int]]:
    """Return each code object with its number of compiled versions.

    The key is its id, since the functions of a module that was imported again have equal code.
    """
    if not (dynamo := sys.modules.get("torch._dynamo")):
        return {}
    with reported("counting Dynamo's compiled versions"):
        codes = filter(None, (reference() for reference in dynamo.convert_frame.input_codes.seen))
        return {id(code): (code, len(dynamo.eval_frame._debug_get_cache_entry_list(code))) for code in codes}
    return {}
