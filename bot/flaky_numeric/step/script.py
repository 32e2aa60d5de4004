"""Tells whether a command has nothing left to do after its last pytest.

A shell stops at `pytest a && pytest b` when `a` has a flake, and exits just as if it had run both.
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
    """Gives a file's text, or an empty one where there is none."""

MAX_NESTING = 5

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_SHEBANG = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b")
_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#[^\n]*""", re.S)
_SEPARATOR = re.compile(r"[;&\n]+|\|\|\n*")
_REDIRECTION_WITH_AMPERSAND = re.compile(r">&|&>")
_ASSIGNMENT = re.compile(r"\w+=")
_END_OF_ARGUMENTS = re.compile(r"\d*[<>|]")
_EXPANDED = re.compile(r"[$`*?~{}()\[]")
_ONLY_PREPARE = ("cd", "export", "unset", "set", "source", ".", "echo", "ulimit", "conda")
_RUN_NO_TEST = ("--version", "-V", "--help", "-h", "--collect-only", "--co")


def ends_with_tests(command: Words, sessions: Sequence[Words], read: Read) -> bool:
    """`sessions` has the arguments of each pytest that ran. In doubt the answer is no."""
    try:
        commands = list(_simple_commands(command, read, MAX_NESTING))
    except ValueError:
        return False
    calls = [arguments for arguments in map(_pytest_arguments, commands) if arguments is not None]
    if not calls:
        # What a program such as tox does inside cannot be seen, so its exit code is taken at its word.
        programs = [
            words for words in map(_without_assignments, commands) if words and words[0] not in _ONLY_PREPARE
        ]
        return len(programs) == 1 and not any(map(_names_a_script, programs[0]))
    has_loop = len(calls) > 1 and any(words[0] == "do" for words in commands)
    is_last = _pytest_arguments(commands[-1]) is not None
    return (
        is_last and not has_loop and len(calls) == len(sessions) and _may_expand_to(calls[-1], sessions[-1])
    )


def _simple_commands(words: Words, read: Read, depth: int) -> Iterator[Words]:
    """With the commands of shell scripts in the place of those scripts."""
    script = _script_of(words, read) if depth and _pytest_arguments(words) is None else ""
    if not script:
        yield words
        return
    text = _COMMENT.sub(lambda found: found[1] or "", script).replace("\\\n", "")
    lexer = shlex.shlex(_REDIRECTION_WITH_AMPERSAND.sub(">", text), posix=True, punctuation_chars=";&|\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    for is_separator, command in groupby(lexer, lambda word: bool(_SEPARATOR.fullmatch(word))):
        if not is_separator:
            yield from _simple_commands(list(command), read, depth - 1)


def _script_of(words: Words, read: Read) -> str:
    shell = next((index for index, word in enumerate(words) if basename(word) in _SHELLS), None)
    if shell is None:
        texts = (read(word) for word in words if "/" in word)
        return next((text for text in texts if _SHEBANG.match(text)), "")
    is_inline = False
    for previous, word in zip(words[shell:], words[shell + 1 :]):  # noqa: B905
        if word.startswith("-"):
            is_inline |= bool(re.fullmatch(r"-\w*c\w*", word))
        elif not re.fullmatch(r"-\w*o", previous):
            return word if is_inline else read(word)
    return ""


def _pytest_arguments(words: Words) -> Words | None:
    """None unless it plainly runs tests with pytest."""
    if any(word in _RUN_NO_TEST for word in words) or words[0] == "echo":
        return None
    for index, word in enumerate(words):
        is_package = "--with" in words[index - 1 : index] or not {"install", "add"}.isdisjoint(words[:index])
        if basename(word) in ("pytest", "py.test") and not is_package:
            return list(takewhile(lambda each: not _END_OF_ARGUMENTS.match(each), words[index + 1 :]))
    return None


def _may_expand_to(written: Words, given: Words) -> bool:
    if any("$(" in word or "`" in word for word in written):
        written = list(takewhile(lambda word: "$(" not in word and "`" not in word, written))
    elif not any(map(_EXPANDED.search, written)):
        return list(written) == list(given)
    return all(word in given for word in written if not _EXPANDED.search(word))


def _without_assignments(words: Words) -> Words:
    return words[len(list(takewhile(_ASSIGNMENT.match, words))) :]


def _names_a_script(word: str) -> bool:
    return word.endswith(".sh") or basename(word) in _SHELLS
