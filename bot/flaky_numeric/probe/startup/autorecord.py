"""Starts the recorder without its flag, for `loader.py`. It records the runs that write a JUnit file."""

import os

import pytest

from .. import recorder
from ..protocol.handover import RUN_VARIABLE


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    recorder.serve_run(early_config, args)
    if _is_wanted(early_config.known_args_namespace):
        recorder.prepare(early_config)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if _is_wanted(config.option):
        recorder.start(config)


def _is_wanted(options: object) -> bool:
    return bool(getattr(options, "xmlpath", None)) and RUN_VARIABLE not in os.environ
