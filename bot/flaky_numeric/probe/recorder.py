"""`pytest --flaky-numeric`: writes the record beside the JUnit file. Without the flag it does nothing."""

import os
import re
import sys
from pathlib import Path

import pytest

from .plan import TRIAL_VARIABLE

LABELS_VARIABLE = "FLAKY_NUMERIC_RUNNER_LABELS"

_SECRET_OPTION = re.compile(r"^--[\w-]*(?:token(?!s|iz)|secret|passw|credential|auth|key(?!word))", re.I)
_CREDENTIALS = re.compile(r"://[^/\s]*@")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("flaky-numeric").addoption(
        "--flaky-numeric",
        action="store_true",
        help="record order, state, seeds and margins beside the JUnit file, for flaky-numeric triage",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.flaky_numeric:
        prepare()


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.flaky_numeric:
        start(config)


def prepare() -> None:
    if TRIAL_VARIABLE not in os.environ:
        from . import conditions
        from .watcher import install_measuring

        conditions.at_start()
        install_measuring()


def start(config: pytest.Config) -> None:
    from . import conditions
    from .journal import FORMAT, SUFFIX, Journal
    from .layout import path_in_repository
    from .watcher import PLUGIN_NAME, Watcher

    if (
        TRIAL_VARIABLE in os.environ
        or config.pluginmanager.has_plugin(PLUGIN_NAME)
        or config.option.collectonly
    ):
        return
    prepare()
    worker = getattr(config, "workerinput", {})
    junit = Path(os.path.expandvars(getattr(config.option, "xmlpath", None) or "pytest.xml")).expanduser()
    path = config.invocation_params.dir / junit.with_suffix(SUFFIX)
    try:
        if not worker:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        journal = Journal(path, worker.get("workerid", "main"))
    except OSError as error:
        print(f"flaky-numeric: nothing is recorded: {error}", file=sys.stderr)
        return
    labels = [label.strip() for label in os.environ.get(LABELS_VARIABLE, "").split(",") if label.strip()]
    directory = os.path.relpath(config.invocation_params.dir, config.rootpath)
    journal.write(
        "session",
        format=FORMAT,
        options=_options(config),
        directory=directory,
        runner_labels=labels,
        rootdir=path_in_repository(config.rootpath),
        conditions=conditions.at_start(),
    )
    watcher = Watcher(journal, str(config.rootpath))
    config.pluginmanager.register(watcher, PLUGIN_NAME)
    config.add_cleanup(watcher.finish)


def _options(config: pytest.Config) -> list[str]:
    """The command line without its paths, and without what looks like a secret."""
    options = []
    follows_secret = False
    for argument in map(str, config.invocation_params.args):
        is_secret = bool(_SECRET_OPTION.search(argument))
        is_its_value = follows_secret and not argument.startswith("-")
        if not (is_secret or is_its_value or argument in config.option.file_or_dir):
            options.append(_CREDENTIALS.sub("://", argument))
        follows_secret = is_secret and "=" not in argument
    # pytest-randomly has by now chosen the seed that it gives each test.
    if isinstance(seed := getattr(config.option, "randomly_seed", None), int):
        options += {f"--randomly-seed={seed}"} - set(options)
    return options
