"""Says which values of an environment may be secrets: all that are not known to be harmless."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from flaky_numeric.masking.forms import LOGIN_IN_URL
from flaky_numeric.masking.shapes import TERM, is_wordy, looks_random
from flaky_numeric.probe.shared.variables import VARIABLES

MIN_SECRET_LENGTH = 8

# These are whole names, since people give their own secrets the same prefixes, as in `GITHUB_APP_KEY`.
_PUBLIC_NAME = re.compile(
    r"""GITHUB_(?: ACTION(?:_REF|_REPOSITORY)? | (?:TRIGGERING_)?ACTOR | (?:ACTOR|REPOSITORY|RUN)_ID
        | (?:API|GRAPHQL|SERVER)_URL | (?:BASE_|HEAD_|WORKFLOW_)?REF | REF_NAME | EVENT_NAME | JOB
        | REPOSITORY(?:_OWNER(?:_ID)?)? | (?:WORKFLOW_)?SHA | WORKFLOW | WORKSPACE )
    | RUNNER_(?: ENVIRONMENT | NAME | TEMP | TOOL_CACHE | WORKSPACE ) | Image(?:OS|Version)
    | PATH | HOME | (?:OLD)?PWD | TMPDIR | USER | LOGNAME | HOSTNAME | LANG(?:UAGE)? | LC_[A-Z]+ | TZ
    | (?:COLOR)?TERM | DEBIAN_FRONTEND | VIRTUAL_ENV(?:_PROMPT)? | CONDA_(?:DEFAULT_ENV|PREFIX)""",
    re.X,
)
_HARMLESS_NAME = re.compile(
    r"""LS_COLORS | LESS(?:OPEN|CLOSE) | PS[1-4] | CONDA_PROMPT_MODIFIER | (?:NO_PROXY|no_proxy)
    | PYTHON(?:PATH|WARNINGS|HASHSEED|IOENCODING) | PYTEST_(?:PLUGINS|CURRENT_TEST|ADDOPTS)
    | (?:C|CXX|CPP|LD|NVCC_APPEND_|NVCC_PREPEND_)FLAGS | (?:LD_)?LIBRARY_PATH
    | NVIDIA_(?: REQUIRE_\w+ | DRIVER_CAPABILITIES | VISIBLE_DEVICES | PRODUCT_NAME | BUILD_ID )
    | NV_\w+_PACKAGE(?:_NAME)? | NV_NVPROF_DEV_PACKAGE | TORCH_CUDA_ARCH_LIST | PYTORCH_ROCM_ARCH
    # The runner's, which begin like every link to an Enterprise Server.
    | ACTIONS_(?:CACHE|RESULTS|RUNTIME|ID_TOKEN_REQUEST)_URL
    # Our own, and our actions' inputs but for the token.
    | FLAKY_NUMERIC_\w+
    | INPUT_(?: ARMS | ARTIFACTS | BASE(?:_PYTHON|_SETUP)? | COMMAND | COMMENT_TAG | COMMIT | FAIL_ON | FILES
        | JOB | LAUNCHER | PYTEST_ARGS | PYTHON | REPORTS? | RUNNER_LABELS | SHARE | TEMPLATE_PATH
        | TESTS_RESULT )""",
    re.X,
)
# These variables are harmless as a whole, but one of their words can be a key.
_HOLDS_OPTIONS = re.compile(
    r"""PYTEST_ADDOPTS | \w*FLAGS | INPUT_(?: ARMS | (?:BASE_)?PYTHON | BASE_SETUP | COMMAND
        | LAUNCHER | PYTEST_ARGS )""",
    re.X,
)
_WORD = re.compile(r"""[^\s"'=,;()]+""")
_SECRET_NAME = r"[\w-]{0,80}?(?:(?:secret|passw|credential)[\w-]{0,80}|token|auth|key)"
_NAMED_SECRET = re.compile(
    rf"""(?<![\w-]) (?: --{_SECRET_NAME}[ \t]+(?!-) | {_SECRET_NAME}= )
    (?: "([^"]+)" | '([^']+)' | ([^\s"';]+) )""",
    re.I | re.X,
)
# A key can have these forms too, so the name must say what the value is.
_NAME_AND_VALUE = re.compile(
    r"""(?:\w*_)? (?: (?:SHA(?:1|256)?|COMMIT(?:_ID|_HASH)?|REV(?:ISION)?) = (?:sha256:)?[0-9a-f]+
    | (?:BRANCH|REF)(?:_NAME)? = [\w./+-]+ | VERSION = v?\d[\w.+~:-]* | SEED = \d+ )""",
    re.X,
)
_FIGURES = re.compile(
    r"[-+]?\d*\.\d+(?:e[-+]?\d+)?|[-+]?\d+e[-+]?\d{1,3}|v?\d{1,4}(?:[.,;:x]\d{1,5})+|\d{1,6}0{4,}|\d{4}-\d\d-\d\d",
    re.I,
)
_TYPE_OR_DEVICE = re.compile(
    rf"(?:{TERM}|nvidia|amd|intel|apple|tesla|geforce|rtx|instinct|radeon|pcie|nvl|mig)", re.I
)
_PATH = re.compile(r"(?:~|\.{1,2})?/[\w.@+~=, /-]*")
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{20,}")


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """Return the keys among options, and the values that are long enough and not known to be harmless."""
    public = {value for name, value in environment.items() if _PUBLIC_NAME.fullmatch(name)}
    words = (word for options in _options_in(environment) for word in _WORD.findall(options))
    keys = [word for word in words if looks_random(word) and not (word in public or _is_path_or_test(word))]
    return keys + [
        value
        for name, value in environment.items()
        if len(value) >= MIN_SECRET_LENGTH
        and value not in public
        and not (name in VARIABLES or _HARMLESS_NAME.fullmatch(name))
        and not (_NAME_AND_VALUE.fullmatch(f"{name}={value}") or _is_harmless(value.strip()))
    ]


def credentials_in(environment: Mapping[str, str]) -> Iterator[str]:
    """Yield the logins in any variable's URLs, and the values that options and commands call secret."""
    for options in _options_in(environment):
        named = map("".join, _NAMED_SECRET.findall(options))
        yield from (value for value in named if not (value.startswith("$") or _is_harmless(value)))
    for value in environment.values():
        yield from map(unquote, re.findall(LOGIN_IN_URL, value))
        yield from re.findall(LOGIN_IN_URL, value)


def _options_in(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if _HOLDS_OPTIONS.fullmatch(name)]


def _is_path_or_test(word: str) -> bool:
    return ".py::" in word or word.endswith(".py") or _is_path(re.sub(r"^-[IL]", "", word))


def _is_harmless(value: str) -> bool:
    words = re.findall(r"[^\s,;:_/-]+", value)
    is_type_or_device = not value.replace("-", "").isdigit() and all(map(_TYPE_OR_DEVICE.fullmatch, words))
    return is_type_or_device or _is_figure(value) or all(map(_is_path, filter(None, value.split(":"))))


def _is_figure(value: str) -> bool:
    """Return whether a value is a figure. A long whole number must be round, in decimal or in binary."""
    is_size = value.isdecimal() and len(value) < 20 and int(value) % 2**16 == 0
    return is_size or bool(_FIGURES.fullmatch(value))


def _is_path(value: str) -> bool:
    if value.startswith("//") or "/" not in value:
        return False
    if is_wordy(value) and not re.search(r"""[\s"'=]""", value):
        return True
    # One in 64 keys in base64 begins with a slash too.
    is_key = _BASE64.fullmatch(value) and value != value.lower() and looks_random(value)
    return bool(_PATH.fullmatch(value)) and value.count("/") > 1 and not is_key
