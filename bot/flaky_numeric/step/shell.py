"""Tells whether a command's exit code is its last pytest's, with nothing left to do after that.

A shell stops at `pytest a && pytest b` when `a` has a flake, and exits just as if it had run both. tox or a
sanitizer exits with 1 for a flake, and with 1 for a finding of its own.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile
from posixpath import basename
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    Words = Sequence[str]
    Read = Callable[[str], str]
    """A function that returns a file's text, or an empty string if there is no such file."""

MAX_NESTING = 5

_PYTESTS = ("pytest", "py.test")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
# These wrappers run one program and exit as it does. With them come keywords, assignments, options and
# numbers.
_WRAPPING = re.compile(
    r"""(?:\S*/)? (?: env | exec | time | timeout | nice | stdbuf | xvfb-run | taskset | numactl | srun
    | coverage | uv | poetry | pdm | pipenv | pixi | conda | mamba | micromamba | run | python[\d.]*t? )
    | if | then | elif | else | do | [{!] | \$\S*python\S* | \w+=.* | -.* | \d[\w,.:-]*""",
    re.X | re.I | re.S,
)
# After any other option comes the program, which may be a checker with an exit code of its own.
_TAKES_A_VALUE = re.compile(
    r"""-(?![maqv])\w | --(?: (?:no-|only-)?(?:group|extra) | with(?:-\w+)?
    | [\w-]*package | (?!no-)[\w-]*(?:file|index|url|dir)
    | python | project | directory | name | prefix | cwd | environment | manifest-path | unset | signal
    | resolution | prerelease | exclude-newer | [\w-]*-(?:strategy|backend|mode|preference|platform) | color
    | source | include | omit | context | concurrency | server-args
    | partition | account | gres | gpus | constraint | qos | nodelist | job-name | export | mpi )""",
    re.X,
)
_SHEBANG = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b")
_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#[^\n]*""", re.S)
_SEPARATOR = re.compile(r"[;&\n]+|\|\|\n*")
_REDIRECTION_WITH_AMPERSAND = re.compile(r">&|&>")
_END_OF_ARGUMENTS = re.compile(r"\d*[<>|]")
_EXPANDED = re.compile(r"[$`*?~{}()\[]")
_RUN_NO_TEST = ("--version", "-V", "--help", "-h", "--collect-only", "--co")


def ends_with_tests(command: Words, sessions: Sequence[Words], read: Read) -> bool:
    """Return whether the command plainly ends with its last pytest. In doubt the answer is no.

    `sessions` has the arguments of each pytest that ran.
    """
    try:
        commands = list(_simple_commands(command, read, MAX_NESTING))
    except ValueError:
        return False
    calls = [words for words in commands if _runs_tests(words)]
    if not calls or calls[-1] is not commands[-1] or len(calls) != len(sessions):
        return False
    first_words = {words[0] for words in commands if words}
    if "trap" in first_words or (first_words & {"for", "while", "until"} and len(calls) > 1):
        return False
    arguments = takewhile(lambda word: not _END_OF_ARGUMENTS.match(word), calls[-1][1:])
    return _may_expand_to(list(arguments), sessions[-1])


def _simple_commands(words: Words, read: Read, depth: int) -> Iterator[Words]:
    """Yield the commands that these words run, without wrappers, and with each shell script expanded."""
    words = _unwrapped(words)
    script = _script_of(words, read) if words and depth else ""
    if script:
        text = _COMMENT.sub(lambda found: found[1] or "", script).replace("\\\n", "")
        lexer = shlex.shlex(_REDIRECTION_WITH_AMPERSAND.sub(">", text), posix=True, punctuation_chars=";&|\n")
        lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
        for is_separator, command in groupby(lexer, lambda word: bool(_SEPARATOR.fullmatch(word))):
            if not is_separator:
                yield from _simple_commands(list(command), read, depth - 1)
    else:
        yield words
    # A program that reads the command's output can fail too.
    for pipe, reader in zip(words, words[1:]):  # noqa: B905, RUF007
        if pipe.startswith("|") and reader != "tee":
            yield [reader]


def _unwrapped(words: Words) -> Words:
    for index, word in enumerate(words):
        previous = words[index - 1] if index else ""
        is_known = basename(word) in (*_PYTESTS, *_SHELLS) and previous != "--with"
        is_program = is_known or ("=" not in word and word.endswith((".py", ".sh")))
        is_value = _TAKES_A_VALUE.fullmatch(previous)
        if is_program or not (is_value or _WRAPPING.fullmatch(word)):
            return words[index:]
    return words[:0]


def _script_of(words: Words, read: Read) -> str:
    """Return the text of the shell script that these words run, or an empty string if they run none."""
    if basename(words[0]) not in _SHELLS:
        text = read(words[0]) if "/" in words[0] and basename(words[0]) not in _PYTESTS else ""
        return text if _SHEBANG.match(text) else ""
    is_inline = False
    for previous, word in zip(words, words[1:]):  # noqa: B905, RUF007
        if word.startswith("-"):
            is_inline |= bool(re.fullmatch(r"-\w*c\w*", word))
        elif not re.fullmatch(r"-\w*o", previous):
            return word if is_inline else read(word)
    return ""


def _runs_tests(words: Words) -> bool:
    return bool(words) and basename(words[0]) in _PYTESTS and not any(word in _RUN_NO_TEST for word in words)


def _may_expand_to(written: Words, given: Words) -> bool:
    """Return whether a shell may have turned the written arguments into those that pytest was given."""
    if any("$(" in word or "`" in word for word in written):
        written = list(takewhile(lambda word: "$(" not in word and "`" not in word, written))
    elif not any(map(_EXPANDED.search, written)):
        return list(written) == list(given)
    return all(word in given for word in written if not _EXPANDED.search(word))
