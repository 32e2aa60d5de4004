"""Extracts the options from pytest's command line, as a record and a hand-over keep them."""

import re

import pytest

_SECRET_OPTION = re.compile(r"--[\w-]*(?:secret|passw|credential|(?:token|auth|key)(?:=|$))", re.I)
_CREDENTIALS = re.compile(r"://[^/\s]*@")


def options_of(config: pytest.Config) -> list[str]:
    """Return pytest's arguments without the paths of tests.

    An option that looks like a secret's is joined with its value, so that both can be dropped together.
    """
    options: list[str] = []
    awaits_secret = False
    for argument in map(str, config.invocation_params.args):
        if argument in config.option.file_or_dir:
            pass
        elif awaits_secret and not argument.startswith("-"):
            options[-1] += f"={argument}"
        else:
            options.append(argument)
        awaits_secret = bool(_SECRET_OPTION.match(argument)) and "=" not in argument
    # pytest-randomly chooses the seed that it gives each test while pytest is configured.
    if isinstance(seed := getattr(config.option, "randomly_seed", None), int):
        options += {f"--randomly-seed={seed}"} - set(options)
    return options


def without_secrets(options: list[str]) -> list[str]:
    """Drop the options that look like secrets, and strip the credentials from URLs in the others."""
    return [_CREDENTIALS.sub("://", option) for option in options if not _SECRET_OPTION.match(option)]
