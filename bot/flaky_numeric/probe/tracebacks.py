"""Makes pytest's tracebacks quick.

For each frame of each failure, pytest parses and walks the whole file. In a long test module, that takes most
of the time of a series of quick, failing attempts.
"""

import ast
import bisect
import functools
import warnings
from typing import Any

from _pytest._code import code


def install() -> None:
    """Have pytest parse each file once, and walk only the statements near a frame, for the same text."""
    statement_range: Any = getattr(code, "getstatementrange_ast", None)

    def nearby(lineno: int, source: object, **_: object) -> Any:
        body = _parsed(str(source))
        index = bisect.bisect(body, lineno, key=lambda statement: statement.end_lineno or 0)
        # The next statement tells where the last line of this one ends.
        return statement_range(lineno, source, astnode=ast.Module(body[max(0, index - 1) : index + 2], []))

    if statement_range:
        vars(code).update(getstatementrange_ast=nearby)


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> list[ast.stmt]:
    # The import has shown the file's warnings already.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source).body
