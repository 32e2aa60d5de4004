"""Masks secrets in text. GitHub masks them only in logs.

The `run` action uses this before anything is installed, so it needs only the standard library of Python 3.7.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "***"
MIN_SECRET_LENGTH = 8
# An excerpt may end inside a secret, so its beginning is enough to know it by.
TELLING_PREFIX = 16

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|PASSW|CREDENTIAL|(?:API|ACCESS|PRIVATE|AUTH)_?KEY|_PAT$", re.I
)
_WELL_KNOWN = (
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|pypi-AgE)[\w-]{16,}",
    r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|A[KS]IA[A-Z0-9]{16})",
    r"(?<=[Bb]earer )[\w.~+/=-]{16,}",
    r"(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*",
)


def _is_secret(name: str) -> bool:
    """The runner's `ACTIONS_ID_TOKEN_REQUEST_URL` begins like every link to an Enterprise Server."""
    return bool(_SECRET_NAME.search(name)) and name != "ACTIONS_ID_TOKEN_REQUEST_URL"


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if _is_secret(name)]


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        lines = {line.strip() for value in values for line in value.splitlines()}
        secrets = [line for line in lines if len(line) >= MIN_SECRET_LENGTH and not line.startswith("/")]
        whole = map(re.escape, sorted(secrets, key=len, reverse=True))
        cut = (
            re.escape(secret[:TELLING_PREFIX]) + r"\S*" for secret in secrets if len(secret) > TELLING_PREFIX
        )
        self._pattern = re.compile("|".join([*whole, *cut, *_WELL_KNOWN]))

    def hide(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def hide_in_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.hide_in_json(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.hide_in_json(item) for item in value]
        # Half a surrogate pair cannot be written anywhere.
        return self.hide(value.encode(errors="replace").decode()) if isinstance(value, str) else value
