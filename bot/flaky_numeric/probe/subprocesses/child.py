"""Runs inside a test's child process, which it seeds and measures like the trial's own.

It does not import pytest, which would slow every rank of every attempt.
"""

import atexit
import builtins
import contextlib
import functools
import importlib
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from .. import suppressed
from ..files import undo_hooks
from ..files.provenance import Provenance
from ..files.undo import UndoLog
from ..import_hooks import when_imported
from ..measure import collector, helper_imports, libraries
from ..measure.helper_imports import Helpers, parts_of
from ..protocol.plan import PLAN, read_plan
from ..rng import generators
from ..rng.seeding import Seeding, has_unreached_library
from .mailbox import ChildConfig, ChildFindings, Mailbox
from .spawn import NAME_VARIABLE, SpawnHooks

# They outlive the test, and run nothing of it.
_SERVICES = ("multiprocessing.resource_tracker", "compile_worker")
_RUN_FILE = "cpython.run_file"


class Child:
    """Takes part in an attempt once its process turns out to be a child.

    In a trial's own process, that happens after a fork.
    """

    def __init__(self, mailbox: Mailbox, seeding: Seeding | None) -> None:
        self._mailbox, self._seeding = mailbox, seeding
        self._entered: tuple[ChildConfig, str] | None = None
        self._is_fork = False
        self.spawn_hooks = SpawnHooks(mailbox, self.enter)
        self.spawn_hooks.on_start, self.spawn_hooks.on_end = (
            self._report,
            lambda: self._report(has_ended=True),
        )
        atexit.register(self.spawn_hooks.on_end)

    def enter(self, name: str, is_fork: bool = True) -> None:
        """Join the running attempt under `name`, if there is one."""
        self._entered = collector.active = None
        with contextlib.suppress(OSError):  # The attempt has just ended.
            if config := self._mailbox.config():
                self._begin(config, self._mailbox.claim(config, name), is_fork)

    def _begin(self, config: ChildConfig, name: str, is_fork: bool) -> None:
        self._entered, self._is_fork = (config, name), is_fork
        self.spawn_hooks.reset(name)
        if self._seeding:
            self._seeding.begin_child(config.seed, zlib.crc32(name.encode()), is_fork)
        collector.active = collector.ComparisonCollector(config.test_file, thorough=True)
        collector.active.after_change = self._report
        self._report(is_looking=False)

    def _report(self, has_ended: bool = False, is_looking: bool = True) -> None:
        if self._entered:
            collector.quietly(self._post, *self._entered, has_ended, is_looking)

    def _post(
        self,
        active: collector.ComparisonCollector,
        config: ChildConfig,
        name: str,
        has_ended: bool,
        is_looking: bool,
    ) -> None:
        seeding = self._seeding
        # A fork inherits its parent's generators, and must not ask a GPU about them.
        draws_afresh = is_looking and not self._is_fork and bool(generators.drawn_from())
        relative = functools.partial(os.path.relpath, start=config.root)
        findings = ChildFindings(
            name,
            os.getpid(),
            has_ended=has_ended,
            has_just_missed=active.has_just_missed,
            has_drawn=draws_afresh or self._is_fork,
            is_unseeded=bool(
                seeding and (seeding.entropy_requests or (draws_afresh and not seeding.own_seeds))
            ),
            has_unswept_randomness=has_unreached_library(seeding),
            own_seeds=seeding.own_seeds[:5] if seeding else [],
            started=self.spawn_hooks.started,
            comparisons=active.comparisons(True, relative),
            comparisons_that_passed=active.comparisons(False, relative),
            failed_hooks=suppressed.failed_hooks,
            probe_errors=suppressed.errors,
        )
        self._mailbox.post(config, findings)


def start(folder: str) -> None:
    """Set up a new interpreter, before it runs anything of the project's."""
    mailbox, command = Mailbox(Path(folder)), " ".join(sys.orig_argv)
    if not (config := mailbox.config()) or any(name in command for name in _SERVICES):
        return
    plan = read_plan(str(mailbox.folder.with_name(PLAN)))
    Provenance(plan)
    if plan.undo:
        undo_hooks.install(UndoLog(*plan.undo))
    libraries.install()
    # As for `torchrun -m pytest`, or a test function that was pickled with its rewritten asserts.
    when_imported(
        "_pytest.assertion.rewrite",
        lambda _: importlib.import_module("..measure.assert_statements", __package__).install(),
    )
    chosen = Helpers(config.root, tuple(map(parts_of, config.helpers)), guesses=True)
    helper_imports.install(chosen)
    audit: Any = functools.partial(_run_script, chosen)
    # Otherwise the script would be hidden from profilers and from coverage.
    audit.__cantrace__ = True
    sys.addaudithook(audit)
    child = Child(mailbox, Seeding(not config.global_seeds_only) if config.is_seeded else None)
    if "multiprocessing.forkserver" not in command:
        child.enter(os.environ.get(NAME_VARIABLE, ""), is_fork=False)


def _run_script(chosen: Helpers, event: str, arguments: tuple[Any, ...]) -> None:
    """Run a script that has checks instrumented, just before Python would. No importer sees such a script."""
    if event != _RUN_FILE:
        return
    path = os.path.abspath(arguments[0])  # noqa: PTH100
    if code := helper_imports.instrumented(chosen, path, is_script=True):
        variables = vars(sys.modules["__main__"])
        variables.update(__file__=path, __cached__=None, __builtins__=builtins)
        exec(code, variables)
        sys.exit()
