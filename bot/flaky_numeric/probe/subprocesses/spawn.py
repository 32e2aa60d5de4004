"""Watches a process start others, and hands the probe on to each under a name that is the same in every run.

A child's name decides the numbers that it draws without a seed. It is made from the parent's name and the
function that started it, so a library's one-off children, such as a compiler's, shift no other's.
"""

import contextlib
import functools
import os
import re
import signal
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from ..import_hooks import when_imported
from ..shared.paths import PROBE_FOLDER, is_project_code, package_of
from ..suppressed import reported
from .mailbox import Mailbox

NAME_VARIABLE = "FLAKY_NUMERIC_CHILD"
# Once one rank has failed, launchers end the others. Those get this long to make their own comparison.
GRACE_SECONDS = 5
_POLL_SECONDS = 0.02
_INTERPRETER = re.compile(r"""\b(?:python[\d.]*t?|torchrun|pytest)(?=[\s'"]|$)""")
_SEARCH_PATH = "PYTHONPATH"
# Among the arguments of `Popen` after the command.
_POSITION_OF_ENV = 10


class SpawnHooks:
    """Hooks the ways in which this process can start another. There is one instance in a process.

    `enter` is called in a child that did not start a new interpreter.
    """

    def __init__(self, mailbox: Mailbox, enter: Callable[[str], None]) -> None:
        self._mailbox, self._enter = mailbox, enter
        self.on_start: Callable[[], None] = lambda: None
        self.on_end: Callable[[], None] = lambda: None
        self._starting: str | None = None
        self._forking = ""
        self._lock = threading.RLock()
        self.reset("")
        sys.addaudithook(self._audit)
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        when_imported("subprocess", self._watch_subprocess)
        when_imported("multiprocessing.process", self._watch_multiprocessing)

    def reset(self, own_name: str) -> None:
        """Forget the children so far, and name those to come after `own_name`."""
        self._own_name, self._starting = own_name, None
        self._counts: Counter[str] = Counter()
        self._grace_ends: float | None = None
        self.started: list[str] = []
        """The children that may draw the test's inputs."""

    def with_probe(self, environment: Mapping[Any, Any]) -> dict[str, str]:
        """Return the variable to add to `environment` so that a new interpreter loads the probe."""
        added = [str(self._mailbox.folder), str(PROBE_FOLDER.parent)]
        existing = os.fsdecode(environment.get(_SEARCH_PATH, ""))
        # An empty entry is the working directory.
        entries = [added[0], *(existing.split(os.pathsep) if existing else []), added[1]]
        return {_SEARCH_PATH: os.pathsep.join(dict.fromkeys(entries))}

    def _next_name(self, is_surely_a_worker: bool = False) -> str:
        caller: FrameType | None = sys._getframe()
        while caller and package_of(caller) in (*sys.stdlib_module_names, __name__.partition(".")[0]):
            caller = caller.f_back
        function = caller.f_code.co_name if caller else ""
        self._counts[function] += 1
        name = f"{zlib.crc32(f'{self._own_name} {function} {self._counts[function]}'.encode()):x}"
        # A library's own children, such as a compiler's workers, draw no inputs.
        if is_surely_a_worker or (caller and is_project_code(caller.f_code.co_filename)):
            self.started.append(name)
            self.on_start()
        return name

    def _before_fork(self) -> None:
        self._forking = self._starting or self._next_name()

    def _after_fork(self) -> None:
        # A fork inherits the lock as it was, and no thread here would release it.
        self._lock = threading.RLock()
        self._enter(self._forking)

    @contextlib.contextmanager
    def _starting_as(self, name: str) -> Iterator[None]:
        """Put a child's name into the environment while it starts.

        All threads share that, so take the lock.
        """
        with self._lock:
            variables = {**self.with_probe(os.environ), NAME_VARIABLE: name}
            before, self._starting = {variable: os.environ.get(variable) for variable in variables}, name
            os.environ.update(variables)
            try:
                yield
            finally:
                self._starting = None
                os.environ.pop(NAME_VARIABLE, None)
                os.environ.update(
                    {variable: value for variable, value in before.items() if value is not None}
                )

    def _watch_subprocess(self, subprocess: Any) -> None:
        start = subprocess.Popen.__init__

        @functools.wraps(start)
        def watched(process: object, args: object, *rest: Any, **options: Any) -> None:
            __tracebackhide__ = True
            naming: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            if _INTERPRETER.search(str(args)) and len(rest) < _POSITION_OF_ENV:
                if (given := options.get("env")) is None:
                    # A copy of `os.environ` would lack what native code has set.
                    naming = self._starting_as(self._next_name())
                else:
                    options["env"] = {**given, **self.with_probe(given), NAME_VARIABLE: self._next_name()}
            with naming:
                start(process, args, *rest, **options)

        subprocess.Popen.__init__ = watched

    def _watch_multiprocessing(self, module: Any) -> None:
        start, bootstrap = module.BaseProcess.start, module.BaseProcess._bootstrap

        @functools.wraps(start)
        def watched(process: Any) -> None:
            __tracebackhide__ = True
            process._flaky_numeric_name = self._next_name(is_surely_a_worker=True)
            with self._starting_as(process._flaky_numeric_name):
                start(process)

        @functools.wraps(bootstrap)
        def watched_inside(process: Any, *args: Any, **kwargs: Any) -> Any:
            # A fork server's child learns its name only here.
            name = vars(process).get("_flaky_numeric_name")
            if name and not self._own_name.startswith(name):
                self._enter(name)
            try:
                return bootstrap(process, *args, **kwargs)
            finally:
                self.on_end()

        module.BaseProcess.start, module.BaseProcess._bootstrap = watched, watched_inside

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg") and arguments[1] == signal.SIGTERM:
            # The process need not be a child of this one.
            with reported("waiting for a rank's comparison", ChildProcessError):
                self._wait_for_comparison(arguments[0])

    def _wait_for_comparison(self, process: int) -> None:
        """Delay SIGTERM until this rank has compared, so that no race decides whether its error is heard."""
        config = self._mailbox.config()
        while config and not os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            failed = {result.process for result in self._mailbox.findings(config) if result.has_just_missed}
            if not failed or process in failed:
                return
            self._grace_ends = self._grace_ends or time.monotonic() + GRACE_SECONDS
            if time.monotonic() > self._grace_ends:
                return
            time.sleep(_POLL_SECONDS)
