"""Journals which tests a command line chooses, for a scan."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import pytest

from ..arguments import options_of, without_secrets
from ..protocol import events
from ..protocol.journal import Journal
from ..protocol.plan import TEMPORARY, Plan
from ..watcher import Wrapper
from . import isolation


def id_from(root: str, node: pytest.Item | pytest.Collector) -> str:
    """Return a node's id, with the path taken from the project's root instead of pytest's."""
    _, separator, name = node.nodeid.partition("::")
    return os.path.relpath(node.path, root).replace(os.sep, "/") + separator + name


def orders_by_module(tests: Iterable[str]) -> dict[str, int]:
    """Return for each module a checksum of its tests' ids, in their order."""
    orders: dict[str, int] = {}
    for test in tests:
        module = test.partition("::")[0]
        orders[module] = zlib.crc32(test.encode(errors="replace"), orders.get(module, 0))
    return orders


class Lister:
    """Makes pytest only collect, and journals the tests and the options."""

    def __init__(self, plan: Plan) -> None:
        self._root, self._journal = plan.root, Journal(Path(plan.journal), "main")
        self._temporary = Path(plan.journal).with_name(TEMPORARY)
        self._options: list[str] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        # Before pytest-randomly has chosen a seed, which no later run would have.
        self._options = options_of(config)
        isolation.neutralise(config)
        isolation.keep_to(self._temporary, config)
        config.option.collectonly = True
        yield
        self._journal.close()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        report = (yield).get_result()
        if report.failed:
            module = id_from(self._root, collector)
            self._journal.write(events.Import(module, "failed", report.longreprtext))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        listed = events.Listed(
            tests=tuple(id_from(self._root, item) for item in session.items),
            options=tuple(self._options),
            secret_options=tuple(sorted(set(self._options) - set(without_secrets(self._options)))),
            rootdir=os.path.relpath(session.config.rootpath, self._root),
        )
        self._journal.write(listed)
