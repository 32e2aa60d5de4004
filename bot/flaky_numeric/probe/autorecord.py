"""The recorder without its flag, for `PYTEST_PLUGINS`. It records the runs that write a JUnit file."""

import pytest

from . import recorder


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "xmlpath", None):
        recorder.prepare()


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if getattr(config.option, "xmlpath", None):
        recorder.start(config)
