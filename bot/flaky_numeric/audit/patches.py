"""Recovers a file's old text from its new text and the patch between them."""

import re

_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@.*\n?", re.M)


def unpatched(new_text: str, patch: str) -> str | None:
    """None where the patch is not of this text."""
    new, old, position = _lines(new_text), [], 0
    _, *hunks = _HUNK.split(patch)
    for first, count, hunk in zip(hunks[::3], hunks[1::3], hunks[2::3], strict=True):
        # A hunk that leaves no lines is numbered by the line before it.
        start = int(first) - (count != "0")
        lines = [line for line in _lines(hunk) if not line.startswith("\\")]
        after = [line[1:] for line in lines if not line.startswith("-")]
        if len(after) != int(count or 1) or new[start : start + len(after)] != after:
            return None
        old += new[position:start] + [line[1:] for line in lines if not line.startswith("+")]
        position = start + len(after)
    return "\n".join([*old, *new[position:], ""]) if hunks else None


def _lines(text: str) -> list[str]:
    """As git counts them: a form feed ends none."""
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []
