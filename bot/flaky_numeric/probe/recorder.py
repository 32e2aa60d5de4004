"""Implements `pytest --flaky-numeric`, which writes the record beside the JUnit file.

Without the flag, this plugin does nothing.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from .protocol.handover import RUN_VARIABLE, TRIAL_VARIABLE

LABELS_VARIABLE = "FLAKY_NUMERIC_RUNNER_LABELS"
LEG_VARIABLE = "FLAKY_NUMERIC_LEG"
# Under `flaky-numeric run`, this plugin says where the record goes.
RUN_PLUGIN = "flaky-numeric-run"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("flaky-numeric").addoption(
        "--flaky-numeric",
        action="store_true",
        help="record order, state, seeds and margins beside the JUnit file, for flaky-numeric triage",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    serve_run(early_config, args)
    if early_config.known_args_namespace.flaky_numeric:
        prepare(early_config)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.flaky_numeric and not config.pluginmanager.has_plugin(RUN_PLUGIN):
        start(config)


def serve_run(config: pytest.Config, arguments: list[str]) -> None:
    """Hand the session to `under_run.py`, if `flaky-numeric run` has started it."""
    if RUN_VARIABLE in os.environ:
        from .under_run import take_up

        take_up(config, arguments)


def prepare(config: pytest.Config) -> None:
    """Note the starting conditions and hook the comparisons. Call it before the conftests are loaded."""
    if TRIAL_VARIABLE not in os.environ:
        from .measure.helper_imports import Helpers, configured, parts_of
        from .shared import conditions
        from .watcher import install_measuring

        conditions.at_start()
        folders = (config.rootpath, config.invocation_params.dir)
        install_measuring(lambda: Helpers(str(config.rootpath), tuple(map(parts_of, configured(*folders)))))


def junit_of(config: pytest.Config) -> Path | None:
    """Return the path of the JUnit file that pytest was asked to write, if any."""
    given = getattr(config.option, "xmlpath", None)
    return config.invocation_params.dir / Path(os.path.expandvars(given)).expanduser() if given else None


def start(config: pytest.Config) -> None:
    """Begin to record beside the JUnit file, or beside `pytest.xml` if there is none."""
    from .protocol.journal import SUFFIX

    record_to((junit_of(config) or config.invocation_params.dir / "pytest.xml").with_suffix(SUFFIX), config)


def record_to(path: Path, config: pytest.Config, on_loss: Callable[[], None] = lambda: None) -> None:
    """Begin to record into `path`. `on_loss` is called whenever an event cannot be written."""
    from .arguments import options_of, without_secrets
    from .protocol.events import Session
    from .protocol.journal import FORMAT, Journal
    from .shared import conditions
    from .shared.paths import path_in_repository
    from .watcher import PLUGIN_NAME, Watcher

    if (
        TRIAL_VARIABLE in os.environ
        or config.pluginmanager.has_plugin(PLUGIN_NAME)
        or config.option.collectonly
    ):
        return
    prepare(config)
    worker = getattr(config, "workerinput", {})
    try:
        if not worker:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        journal = Journal(path, worker.get("workerid", "main"), on_loss)
    except OSError as error:
        print(f"flaky-numeric: nothing is recorded: {error}", file=sys.stderr)
        on_loss()
        return
    labels = [label.strip() for label in os.environ.get(LABELS_VARIABLE, "").split(",") if label.strip()]
    started_in, gives_files = config.invocation_params.dir, _reaches_outside_rootdir(config)
    session = Session(
        format=FORMAT,
        options=tuple(without_secrets(options_of(config))),
        directory=os.path.relpath(started_in, config.rootpath),
        runner_labels=tuple(labels),
        leg=" ".join(os.environ.get(LEG_VARIABLE, "").split()),
        rootdir=path_in_repository(config.rootpath),
        files_from=path_in_repository(started_in) if gives_files else None,
        conditions=conditions.at_start(),
    )
    journal.write(session)
    watcher = Watcher(journal, str(config.rootpath), str(started_in) if gives_files else None)
    config.pluginmanager.register(watcher, PLUGIN_NAME)
    config.add_cleanup(watcher.finish)


def _reaches_outside_rootdir(config: pytest.Config) -> bool:
    """Return whether an argument lies outside pytest's rootdir.

    pytest names a test there by its path from the argument, so two files can give the same ids.
    """
    paths = (os.path.normpath(config.invocation_params.dir / arg.partition("::")[0]) for arg in config.args)
    return not all(Path(path).is_relative_to(config.rootpath) for path in paths)
