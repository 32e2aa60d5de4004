"""Knows the forms in which credentials are written, and those in which a value is printed."""

from __future__ import annotations

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote

from flaky_numeric.masking.shapes import looks_random

LOGIN_IN_URL = r"(?<=://)[^/\s:@]{0,200}:[^/\s@]{1,200}(?=@(?!sha256:))"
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
WELL_KNOWN = re.compile(
    "|".join(
        [
            # After the `\n` of a repr there is no boundary between words.
            r"(?:\b|(?<=\\[nrt]))(?:" + "|".join([_CUT_TOKEN, *_TOKENS]) + ")",
            r"(?<=[Bb]earer )[\w.~+/=-]{16,}",
            f"(?P<login>{LOGIN_IN_URL})",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
            r"(?:(?:(?!-----)[\s\S])*(?=-----END)|(?:[A-Za-z0-9+/=\s\\]|- )*)",
        ]
    )
)

# In a repr of a repr a quote has backslashes, and in XML that could not be parsed it is an entity.
_QUOTE = r"""(?:\\{0,7}["']|&quot;|&apos;|&\#x?\d{2};)"""
_AUTHORIZATION = re.compile(
    rf"""authorization
    (?: (?:{_QUOTE}[\])]?\s{{0,9}}(?:[:,]|=[=>]?) | \s{{0,9}}(?::|=[=>]?)) \s{{0,80}} [\[(]?[bfu]?{_QUOTE}
      | (?P<bare> :(?!:)[ \t]{{0,9}} | = | %3A(?:%20|\+)? ) )
    (?P<scheme> (?:[a-z]{{1,16}}|[a-z][a-z0-9]{{1,15}}(?:-[a-z0-9]{{1,9}}){{1,3}}|oauth2|aws4) [ ]{{1,9}} )?
    (?P<credentials> (?: (?<=\w=){_QUOTE}(?![,}})\]])[^\n"'\\]{{0,2000}}{_QUOTE} | (?!{_QUOTE})[^\n\r`\\] )+ )
    """,
    re.I | re.X,
)
# Matches a header's value by itself, as in an assertion about the header.
_SCHEME = re.compile(r"\b(?:Basic|Negotiate|NTLM|[Tt]oken) ([A-Za-z0-9+/._-]{8,}={0,2})")
# Matches source code that fills the credentials in, and a line's number.
_NO_CREDENTIALS = re.compile(r"(?:\w+ )?(?:\{[^{}]*\}|%s|\$\{?\w+\}?)|[A-Za-z]+ |\s*")


def credentials_in_headers(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of what follows the scheme in `Authorization` and `Proxy-Authorization`."""
    for header in _AUTHORIZATION.finditer(text):
        credentials = header["credentials"]
        is_word = header["bare"] and not header["scheme"] and len(credentials.strip()) < 8
        if not (is_word or _NO_CREDENTIALS.fullmatch(credentials)):
            yield header.span("credentials")
    for value in _SCHEME.finditer(text):
        if looks_random(value[1]) or value[1].endswith("="):
            yield value.span(1)


def as_printed(secret: str) -> set[str]:
    """Return a secret's printed forms: encoded, and escaped up to twice, as in the repr of JSON text."""
    once = _escaped(secret)
    twice = {again for form in once for again in _escaped(form)}
    elsewhere = {quote(_bytes_of(secret), safe=""), html.escape(secret), html.escape(secret, quote=False)}
    return once | twice | elsewhere | _in_base64(_bytes_of(secret))


def _in_base64(secret: bytes) -> set[str]:
    """Encode a secret at each of the three places that it can have in a group of base64.

    The ends, whose characters depend on the bytes around the secret, are left out.
    """
    stretches = (secret[skipped:] for skipped in range(3))
    return {base64.b64encode(rest[: len(rest) // 3 * 3]).decode() for rest in stretches}


def _escaped(text: str) -> set[str]:
    reprs = {repr(text)[1:-1], ascii(text)[1:-1], repr(_bytes_of(text))[2:-1]}
    # Whether a quote is escaped depends on the rest of the string that holds the secret.
    quotes = {form.replace("\\'", "'").replace("'", mark) for form in reprs for mark in ("'", "\\'")}
    return {text, *reprs, *quotes, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


def _bytes_of(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")
