"""Masks secrets in text. GitHub masks them only in logs.

The `run` action uses this before anything is installed, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

MASK = "***"
# Also the shortest piece that is known for a secret's wherever in the secret it comes from.
MIN_SECRET_LENGTH = 8
# Of what is left of a secret beside a cut. Fewer characters tell nothing, and would match by chance.
MIN_END_LENGTH = 4

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|PASSW|CREDENTIAL|(?:API|ACCESS|PRIVATE|AUTH)_?KEY|_PAT$", re.I
)
_SETTING_NAME = re.compile(
    # A language model's tokens.
    r"(?:^|_)(?:PER|[BE]OS|PAD|UNK)_TOKEN"
    r"|TOKEN_(?:D?TYPE|LEN|LENGTH|LIMIT|COUNT|BUDGET|QUANT|DISPATCHER)(?:_|$)"
    # The runner's, which begins like every link to an Enterprise Server.
    r"|^ACTIONS_ID_TOKEN_REQUEST_URL$",
    re.I,
)
_LOGIN_IN_URL = r"(?<=://)[^/\s:@]{0,200}:[^/\s@]{1,200}(?=@(?!sha256:))"
_TOKENS = (
    r"ghs_(?=[\w.-]{16})[\w-]+(?:\.[\w-]+)*",
    r"(?:gh[pour]_|github_pat_|glpat-|xox[abp]-|pypi-AgE)[\w-]{16,}",
    r"sk-(?:proj|svcacct|admin|ant|or|lf|live|test)-[\w-]{24,}",
    r"sk-[A-Za-z0-9]{32}[\w-]*",
    r"hf_[A-Za-z0-9]{30,}",
    r"A[KS]IA[A-Z0-9]{16}\b",
)
_CUT_TOKEN = (
    r"(?:(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|sk-(?:proj|ant)-)[\w.-]{0,120}?"
    r"|(?:hf_|sk-|AKIA)[A-Za-z0-9]{4,60})(?:\.\.\.|…)[\w-]*(?:\.[\w-]+)*"
)
_WELL_KNOWN = re.compile(
    "|".join(
        [
            # After the `\n` of a repr there is no boundary between words.
            r"(?:\b|(?<=\\[nrt]))(?:" + "|".join([_CUT_TOKEN, *_TOKENS]) + ")",
            r"(?<=[Bb]earer )[\w.~+/=-]{16,}",
            f"(?P<login>{_LOGIN_IN_URL})",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
            r"(?:(?:(?!-----)[\s\S])*(?=-----END)|(?:[A-Za-z0-9+/=\s\\]|- )*)",
        ]
    )
)
_MADE_UP_LOGIN = re.compile(r"[a-z]*:[a-z]{1,8}")

# pytest's, our own, unittest's, and where pprint goes on with a string in the next line.
_CUT = re.compile(r"""(?=(\.\.\.| ?… ?|\[\d{1,9} chars\]|['"]\n[E +-]{0,200}b?['"]))""")
_LINE_OF_DIFF = re.compile(r"^(?:E?  |[-+?] )[^`\n]*$", re.M)
_NAME = re.compile(r"[\w/-]+(?:(?:\.|::)[\w/-]+)*")
_NAME_OF_TEST = re.compile(r"::|\.py$|^[Tt]est")
_NAME_IN_SOURCE = re.compile(r"\.py(?:$|::)|::[Tt]est")
_PARAMETERS = re.compile(r"\[[^\n]{0,500}?\](?![\w\]-])")
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_SWITCH = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_WORD_OR_SHAPE = re.compile(r"(?=[A-Z][a-z]{0,2}[aeiouy]|[AEIOU])[A-Z][a-z]{2,15}|\d{1,6}(?:x\d{1,6})+")

# What a character of the text is part of. Each flag has a bit of its own.
_TEST_ID, _SOURCE_NAME, _DIFF = 1, 2, 4


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like secrets, and the logins in any variable's URLs."""
    named = [
        value
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and not _SETTING_NAME.search(name)
    ]
    return named + [login for value in environment.values() for login in re.findall(_LOGIN_IN_URL, value)]


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        parts = {part.strip() for value in values for part in (value, *value.splitlines())}
        secrets = {part for part in parts if len(part) >= MIN_SECRET_LENGTH and not _is_path(part)}
        self._forms = {form for secret in secrets for form in _as_printed(secret)}
        size, short = MIN_SECRET_LENGTH, range(1, MIN_SECRET_LENGTH)
        self._pieces = {form[at : at + size] for form in self._forms for at in range(len(form) - size + 1)}
        self._bits = {
            form[at : at + MIN_END_LENGTH]
            for form in self._forms
            for at in range(len(form) - MIN_END_LENGTH + 1)
        }
        self._bits_backwards = {bit[::-1] for bit in self._bits}
        self._heads = {form[:length] for form in self._forms for length in short}
        self._tails = {form[-length:] for form in self._forms for length in short}

    def hide(self, text: str) -> str:
        pieces, tokens = list(self._pieces_in(text)), list(_WELL_KNOWN.finditer(text))
        cuts = [cut.span(1) for cut in _CUT.finditer(text)] if self._forms else []
        if not (pieces or tokens or cuts):
            return text
        around = _Surroundings(text, cuts)
        spans = [token.span() for token in tokens if not around.shows_ordinary_token(token)]
        spans += [span for span in self._ends_at(cuts, text) if not around.is_all(_TEST_ID, *span)]
        for start, end in pieces:
            if text[start:end] in self._forms:
                spans += [] if around.shows_ordinary_word(start, end) else [(start, end)]
            elif around.shows_piece_of_secret(start, end):
                spans.append(self._widened(text, start, end))
            else:
                spans += [
                    span
                    for span in self._wholes_in(text, start, end)
                    if not around.shows_ordinary_word(*span)
                ]
        return _masked(text, spans)

    def hide_in_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.hide_in_json(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.hide_in_json(item) for item in value]
        # Half a surrogate pair cannot be written anywhere.
        return self.hide(value.encode(errors="replace").decode()) if isinstance(value, str) else value

    def _pieces_in(self, text: str) -> Iterator[tuple[int, int]]:
        """The stretches that are made of pieces of secrets."""
        size, start, end = MIN_SECRET_LENGTH, 0, 0
        for at in range(len(text) - size + 1 if self._pieces else 0):
            if text[at : at + size] in self._pieces:
                if at > end:
                    yield from [(start, end)] if end else []
                    start = at
                end = at + size
        yield from [(start, end)] if end else []

    def _wholes_in(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            at = text.find(form, start, end)
            while at >= 0:
                yield at, at + len(form)
                at = text.find(form, at + len(form), end)

    def _widened(self, text: str, start: int, end: int) -> tuple[int, int]:
        most = 2 * MIN_SECRET_LENGTH
        before, after = text[max(0, start - most) : start], text[end : end + most]
        return start - _reach(before[::-1], self._bits_backwards), end + _reach(after, self._bits)

    def _ends_at(self, cuts: Iterable[tuple[int, int]], text: str) -> Iterator[tuple[int, int]]:
        """What stands beside the cuts and is too short to be known as a piece."""
        lengths = range(MIN_SECRET_LENGTH - 1, 0, -1)
        for start, end in cuts:
            before, after = (
                text[max(0, start - MIN_SECRET_LENGTH) : start],
                text[end : end + MIN_SECRET_LENGTH],
            )
            head = next((len(before[-each:]) for each in lengths if before[-each:] in self._heads), 0)
            tail = next((len(after[:each]) for each in lengths if after[:each] in self._tails), 0)
            # pytest's summary cuts again what the assertion has cut, so these may be from the middle.
            left, right = self._widened(text, start, start)[0], self._widened(text, end, end)[1]
            head = max(head, start - left) if before[-MIN_END_LENGTH:] in self._bits else head
            tail = max(tail, right - end) if after[:MIN_END_LENGTH] in self._bits else tail
            if head + tail >= MIN_END_LENGTH:
                yield from [(start - head, start)] if head else []
                yield from [(end, end + tail)] if tail else []


class _Surroundings:
    """Tells a secret from a name that looks like one, or that shares words with one, by where it stands."""

    def __init__(self, text: str, cuts: list[tuple[int, int]]) -> None:
        self._text, self._flags = text, bytearray(len(text))
        self._cut_starts, self._cut_ends = {start for start, _ in cuts}, {end for _, end in cuts}
        for line in _LINE_OF_DIFF.finditer(text):
            self._set(_DIFF, *line.span())
        for name in _NAME.finditer(text):
            parameters = _NAME_OF_TEST.search(name[0]) and _PARAMETERS.match(text, name.end())
            if parameters:
                self._set(_TEST_ID, name.start(), parameters.end())
            if _NAME_IN_SOURCE.search(name[0]):
                self._set(_TEST_ID | _SOURCE_NAME, *name.span())
            elif "::" in name[0]:
                self._set(_TEST_ID, *name.span())

    def is_all(self, flag: int, start: int, end: int) -> bool:
        return all(each & flag for each in self._flags[start:end])

    def shows_ordinary_word(self, start: int, end: int) -> bool:
        """As `postgres` in `test_postgres.py`. A test's parameters, though, can come from the environment."""
        return self.is_all(_SOURCE_NAME, start, end) and not _looks_random(self._text[start:end])

    def shows_ordinary_token(self, token: re.Match[str]) -> bool:
        is_plain = _MADE_UP_LOGIN.fullmatch(token[0]) if token["login"] else not _looks_random(token[0])
        return bool(is_plain) and self.is_all(_TEST_ID, *token.span())

    def shows_piece_of_secret(self, start: int, end: int) -> bool:
        """Plain words are that only where a value is printed: at a cut, at a quote, or in a diff."""
        if _looks_random(self._text[start:end]):
            return True
        is_cut = start in self._cut_ends or end in self._cut_starts
        is_quoted = bool({self._text[start - 1 : start], self._text[end : end + 1]} & {"'", '"'})
        is_value = is_cut or is_quoted or self.is_all(_DIFF, start, end)
        return is_value and not self.is_all(_TEST_ID, start, end)

    def _set(self, flags: int, start: int, end: int) -> None:
        self._flags[start:end] = bytes([flags]) * (end - start)


def _is_path(value: str) -> bool:
    """One in 64 keys in base64 begins with a slash too."""
    is_key = re.fullmatch(r"[A-Za-z0-9+/=]{20,}", value) and value != value.lower() and _looks_random(value)
    return value.startswith("/") and not is_key


def _as_printed(secret: str) -> set[str]:
    """Escaped up to twice, as in the repr of a JSON text."""
    once = _escaped(secret)
    twice = {again for form in once for again in _escaped(form)}
    elsewhere = {quote(_bytes_of(secret), safe=""), html.escape(secret), html.escape(secret, quote=False)}
    return once | twice | elsewhere


def _escaped(text: str) -> set[str]:
    reprs = {repr(text)[1:-1], ascii(text)[1:-1], repr(_bytes_of(text))[2:-1]}
    # Whether a quote is escaped depends on the rest of the string that holds the secret.
    quotes = {each.replace("\\'", "'").replace("'", mark) for each in reprs for mark in ("'", "\\'")}
    return {text, *reprs, *quotes, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


def _bytes_of(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")


def _looks_random(text: str) -> bool:
    """Whether it has a long or much mixed run of letters and digits, other than `CamelCase` or `64x64x32`."""
    return any(
        (len(run) >= 20 or len(_SWITCH.findall(run)) >= 3) and len(_WORD_OR_SHAPE.sub("", run)) > len(run) / 4
        for run in _RUN.findall(text)
    )


def _reach(text: str, bits: set[str]) -> int:
    """How far it is made of these bits, but for single characters, as where a diff has changed one."""
    reach = 0
    for at in range(len(text)):
        if at > reach + 1:
            break
        if text[at : at + MIN_END_LENGTH] in bits:
            reach = at + MIN_END_LENGTH
    return reach


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not kept:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join(kept) + text[done:]
