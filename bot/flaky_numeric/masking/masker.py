"""Finds secrets in text, whole or in pieces, and tells them from the names that share words with them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from flaky_numeric.masking.environment import MIN_SECRET_LENGTH, credentials_in, secrets_in
from flaky_numeric.masking.forms import WELL_KNOWN, as_printed, credentials_in_headers
from flaky_numeric.masking.shapes import is_wordy, looks_random

MASK = "***"
# The fewest characters of a secret that are masked beside a cut, where a printed value was shortened. Fewer
# tell nothing, and would match by chance.
MIN_END_LENGTH = 4
# A value that is longer than this is not part of another word by chance.
MAX_WORD_LENGTH = 16

_MADE_UP_LOGIN = re.compile(r"[a-z]*:[a-z]{1,8}")

# Matches the cuts of pytest, flaky-numeric and unittest, and where pprint continues a string on a new line.
_CUT = re.compile(r"""(?=(\.\.\.| ?… ?|\[\d{1,9} chars\]|['"]\n[E +-]{0,200}b?['"]))""")
_LINE_OF_DIFF = re.compile(r"^E? {0,200}[-+?] [^`\n]*$", re.M)
_NAME = re.compile(r"[\w/-]+(?:(?:\.|::)[\w/-]+)*")
_NAME_OF_TEST = re.compile(r"::|\.py$|^[Tt]est")
_NAME_IN_SOURCE = re.compile(r"\.py(?:$|::)|::[Tt]est")
_PARAMETERS = re.compile(r"\[[^\n]{0,500}?\](?![\w\]-])")
_PATH = re.compile(r"/[\w.-]+/|[\w-]+/[\w./-]*\.[a-z]{1,5}$")
# Many links begin alike.
_URL_SCHEME = re.compile(r"^[a-z+]{2,16}://")
_DECIMALS = re.compile(r"(?<![\w.])\d{1,9}\.\d+(?:e[-+]?\d+)?")
_IN_WORD = re.compile(r"(?<!\\[nrt])(?<!%[0-9A-F]{2})(?<=\w)\w")

# What a character of the text is part of. Each flag has a bit of its own.
_TEST_ID, _FILE, _DIFF, _FIGURE = 1, 2, 4, 8


class Masker:
    """Masks the values that may be secret in some environments, and the `known` secrets.

    Most variables that read like words are settings, such as `BACKEND=flash_attention`, and tests and
    commands are named after them. Such values are masked only in what the tests printed.
    """

    def __init__(self, environments: Iterable[Mapping[str, str]] = (), known: Iterable[str] = ()) -> None:
        self._known, self._suspected = set(known), set()
        for environment in environments:
            self._known.update(credentials_in(environment))
            self._suspected.update(secrets_in(environment))

    def hide(self, text: str) -> str:
        """Mask a text that may hold anything, such as a test's output."""
        return _hidden(text, self._all, is_output=True)

    def hide_in_name(self, text: str) -> str:
        """Mask a text that must keep working, such as an id, a path, a command or a patch."""
        return _hidden(text, self._keys, is_output=False)

    def hide_in_prose(self, text: str) -> str:
        """Mask the report's own sentences, which have users' text between backticks."""
        parts = self.hide_in_name(text).split("`")
        parts[1::2] = map(self.hide, parts[1::2])
        return "`".join(parts)

    @cached_property
    def _all(self) -> _Index:
        return _Index(self._known | self._suspected, self._keys.forms)

    @cached_property
    def _keys(self) -> _Index:
        return _Index(self._known | {value for value in self._suspected if not is_wordy(value)})


def in_json(hide: Callable[[str], str], value: Any) -> Any:
    """Apply `hide` to every string of a JSON value."""
    if isinstance(value, dict):
        return {key: in_json(hide, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [in_json(hide, item) for item in value]
    # Half a surrogate pair cannot be written anywhere.
    return hide(value.encode(errors="replace").decode()) if isinstance(value, str) else value


def _hidden(text: str, index: _Index, is_output: bool) -> str:
    pieces, tokens = list(index.pieces_in(text)), list(WELL_KNOWN.finditer(text))
    cuts = [cut.span(1) for cut in _CUT.finditer(text)] if index.forms else []
    headers = list(credentials_in_headers(text))
    if not (pieces or tokens or cuts or headers):
        return text
    around = _Surroundings(text, cuts)
    spans = [token.span() for token in tokens if not around.shows_ordinary_token(token)]
    spans += [span for span in headers if looks_random(text[slice(*span)]) or not around.is_id(span[0])]
    cuts = [(start, end) for start, end in cuts if not around.is_all(_FIGURE, max(0, start - 1), start + 1)]
    spans += [span for span in index.ends_at(cuts, text) if not around.is_all(_TEST_ID, *span)]
    for start, end in pieces:
        wholes = list(index.wholes_in(text, start, end))
        spans += [
            span for span in wholes if not around.shows_ordinary_word(*span, text[slice(*span)] in index.keys)
        ]
        if (start, end) not in wholes and around.shows_piece_of_secret(start, end, is_output):
            spans.append(index.widened(text, start, end))
    return _masked(text, spans)


class _Index:
    """Finds secret values in a text, in a time that does not grow with their number.

    A *form* is one way to print a value. A *piece* is any `MIN_SECRET_LENGTH` characters in a row of a form,
    and a *bit* any `MIN_END_LENGTH`. `keys` are the forms that are masked even in names.
    """

    def __init__(self, values: Iterable[str], keys: set[str] | None = None) -> None:
        lines = {part.strip() for value in values for part in (value, *value.splitlines())}
        secrets = {_URL_SCHEME.sub("", line) for line in lines}
        size, short = MIN_SECRET_LENGTH, range(1, MIN_SECRET_LENGTH)
        printed = (form for secret in secrets if len(secret) >= size for form in as_printed(secret))
        self.forms = {form for form in printed if len(form) >= size}
        self.keys = self.forms if keys is None else keys
        self._pieces = {form[at : at + size] for form in self.forms for at in range(len(form) - size + 1)}
        self._bits = {
            form[at : at + MIN_END_LENGTH]
            for form in self.forms
            for at in range(len(form) - MIN_END_LENGTH + 1)
        }
        self._bits_backwards = {bit[::-1] for bit in self._bits}
        self._heads = {form[:length] for form in self.forms for length in short}
        self._tails = {form[-length:] for form in self.forms for length in short}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for form in self.forms:
            self._lengths[form[:size]].add(len(form))

    def pieces_in(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the spans of the text that are made of pieces of secrets."""
        size, start, end = MIN_SECRET_LENGTH, 0, 0
        for at in range(len(text) - size + 1 if self._pieces else 0):
            if text[at : at + size] in self._pieces:
                if at > end:
                    if end:
                        yield start, end
                    start = at
                end = at + size
        if end:
            yield start, end

    def wholes_in(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield the spans between `start` and `end` that hold a whole secret."""
        for at in range(start, end - MIN_SECRET_LENGTH + 1):
            for length in self._lengths.get(text[at : at + MIN_SECRET_LENGTH], ()):
                if at + length <= end and text[at : at + length] in self.forms:
                    yield at, at + length

    def widened(self, text: str, start: int, end: int) -> tuple[int, int]:
        """Extend a span on both sides over the bits of secrets that stand there."""
        most = 2 * MIN_SECRET_LENGTH
        before, after = text[max(0, start - most) : start], text[end : end + most]
        return start - _reach(before[::-1], self._bits_backwards), end + _reach(after, self._bits)

    def ends_at(self, cuts: Iterable[tuple[int, int]], text: str) -> Iterator[tuple[int, int]]:
        """Yield the spans beside the cuts that hold the end of a secret, too short to be found as a piece."""
        lengths = range(MIN_SECRET_LENGTH - 1, 0, -1)
        for start, end in cuts:
            before, after = (
                text[max(0, start - MIN_SECRET_LENGTH) : start],
                text[end : end + MIN_SECRET_LENGTH],
            )
            head = next((len(before[-size:]) for size in lengths if before[-size:] in self._heads), 0)
            tail = next((len(after[:size]) for size in lengths if after[:size] in self._tails), 0)
            # pytest's summary cuts again what the assertion has cut, so these may be from the middle.
            left, right = self.widened(text, start, start)[0], self.widened(text, end, end)[1]
            head = max(head, start - left) if before[-MIN_END_LENGTH:] in self._bits else head
            tail = max(tail, right - end) if after[:MIN_END_LENGTH] in self._bits else tail
            if head + tail < MIN_END_LENGTH:
                continue
            if head:
                yield start - head, start
            if tail:
                yield end, end + tail


class _Surroundings:
    """Tells a secret from a name that looks like one, or that shares words with one, by where it stands."""

    def __init__(self, text: str, cuts: list[tuple[int, int]]) -> None:
        self._text, self._flags = text, bytearray(len(text))
        self._cut_starts, self._cut_ends = {start for start, _ in cuts}, {end for _, end in cuts}
        for line in _LINE_OF_DIFF.finditer(text):
            self._set(_DIFF, *line.span())
        for figure in _DECIMALS.finditer(text):
            # With the first dot of a cut, so that a cut inside a figure is known.
            self._set(_FIGURE, figure.start(), figure.end() + (figure.end() in self._cut_starts))
        for name in _NAME.finditer(text):
            parameters = _NAME_OF_TEST.search(name[0]) and _PARAMETERS.match(text, name.end())
            if parameters:
                self._set(_TEST_ID, name.start(), parameters.end())
            if _NAME_IN_SOURCE.search(name[0]):
                self._set(_TEST_ID | _FILE, *name.span())
            elif "::" in name[0]:
                self._set(_TEST_ID, *name.span())
            elif _PATH.match(name[0]):
                self._set(_FILE, *name.span())

    def is_all(self, flag: int, start: int, end: int) -> bool:
        return all(flags & flag for flags in self._flags[start:end])

    def is_id(self, at: int) -> bool:
        return self.is_all(_TEST_ID, at, at + 1)

    def shows_ordinary_word(self, start: int, end: int, is_key: bool) -> bool:
        """Return whether a match is only a word of a name, as `postgres` is in `test_postgres.py`.

        A key is never taken for one in a test's id, since the parameters can hold a key.
        """
        text = self._text
        if self.is_all(_FIGURE, start, end) or (self.is_all(_FILE, start, end) and is_wordy(text[start:end])):
            return True
        is_in_word = end - start <= MAX_WORD_LENGTH and (
            _IN_WORD.match(text, start) or _IN_WORD.match(text, end)
        )
        is_named = is_in_word or self.is_all(_TEST_ID, start, end)
        return bool(is_named) and not is_key and is_wordy(text[start:end])

    def shows_ordinary_token(self, token: re.Match[str]) -> bool:
        is_plain = _MADE_UP_LOGIN.fullmatch(token[0]) if token["login"] else not looks_random(token[0])
        return bool(is_plain) and self.is_all(_TEST_ID, *token.span())

    def shows_piece_of_secret(self, start: int, end: int, is_output: bool) -> bool:
        """Return whether a piece is to be masked.

        Plain words are masked only where a value is printed: at a cut, in quotes, or in a diff.
        """
        if looks_random(self._text[start:end]):
            return not self.is_all(_FIGURE, start, end)
        is_cut = start in self._cut_ends or end in self._cut_starts
        is_quoted = bool({self._text[start - 1 : start], self._text[end : end + 1]} & {"'", '"'})
        is_value = is_cut or (is_output and (is_quoted or self.is_all(_DIFF, start, end)))
        return is_value and not self.is_all(_TEST_ID | _FILE | _FIGURE, start, end)

    def _set(self, flags: int, start: int, end: int) -> None:
        self._flags[start:end] = bytes([flags]) * (end - start)


def _reach(text: str, bits: set[str]) -> int:
    """Return how far a text's start is made of these bits. Single characters, as a diff edits, may differ."""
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
