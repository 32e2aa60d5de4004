"""Tells words and figures from what a generator of keys would write."""

from __future__ import annotations

import re

# Matches the names of types and devices, whose letters and digits mix as a key's do.
TERM = (
    r"(?:torch\.|np\.|numpy\.|jnp\.)?(?:b?float|u?int|complex|(?:mx|nv)?fp|[bt]f)\d{1,3}(?:_t)?"
    r"|e\dm\d(?:fn(?:uz)?|fnu)?|w\d{1,2}a\d{1,2}|x86|(?:aarch|amd|arm)64|py\d{1,3}|cu\d{2,3}"
    r"|(?:sm|compute)_?\d{2,3}[af]?|gfx\d{2,4}[a-f]?|(?:g?[abhlptv]|mi|rtx)\d{1,4}[agsx]?"
    r"|sxm\d?|hbm\de?|\d{1,3}g?b?|cpu|cuda|rocm|hip|xpu|mps|tpu|gpu"
)

_TERM = re.compile(TERM, re.I)
_RUN = re.compile(r"[A-Za-z0-9]+")
_SWITCH = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_WORD_OR_SHAPE = re.compile(r"(?=[A-Z][a-z]{0,2}[aeiouy]|[AEIOU])[A-Z][a-z]{2,15}|\d{1,6}(?:x\d{1,6})+")
_UNLIKE_WORDS = re.compile(r"""[^\w\s.,:;/=+()\[\]{}"'<>-]|(?<![\d.])\d{7}|[b-df-hj-np-tv-xz]{7}""", re.I)


def looks_random(text: str) -> bool:
    """Return whether a text has a long or much mixed run of letters and digits, unlike `64x64x32`.

    Words in `CamelCase` do not count as mixed.
    """
    return any(
        (len(run) >= 20 or len(_SWITCH.findall(run)) >= 3) and len(_WORD_OR_SHAPE.sub("", run)) > len(run) / 4
        for run in _RUN.findall(text)
        if len(run) >= 8
    )


def is_wordy(value: str) -> bool:
    """Return whether a whole value reads like a setting, such as `flash_attention` or `Llama-3.1-8B`."""
    if looks_random(value) or _UNLIKE_WORDS.search(value):
        return False
    # A UUID is made of short runs, so only their sum gives it away.
    runs = (_WORD_OR_SHAPE.sub("-", run) for run in _RUN.findall(value) if not _TERM.fullmatch(run))
    return sum(len(_SWITCH.findall(run)) for run in runs) < max(3, len(value) / 8)
