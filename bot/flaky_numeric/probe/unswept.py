"""Notices randomness that a sweep cannot reach: a child interpreter, or a library's own generator."""

import functools
import re
import sys
from types import FrameType
from typing import Any

from .imports import when_imported
from .layout import is_project_code, package_of

_LIBRARIES = ("mlx.core", "tensorflow", "cupy")
_INTERPRETER = re.compile(r"python|torchrun")


class UnsweptRandomness:
    def __init__(self) -> None:
        self.has_started_child = False
        sys.addaudithook(self._audit)
        when_imported("multiprocessing.process", self._watch_multiprocessing)

    @property
    def is_possible(self) -> bool:
        return self.has_started_child or any(name in sys.modules for name in _LIBRARIES)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.fork" or (event == "subprocess.Popen" and _INTERPRETER.search(str(arguments[1]))):
            # A library's own children, such as a compiler's workers, draw no inputs.
            caller: FrameType | None = sys._getframe(1)
            while caller and package_of(caller) in sys.stdlib_module_names:
                caller = caller.f_back
            self.has_started_child |= bool(caller and is_project_code(caller.f_code.co_filename))

    def _watch_multiprocessing(self, module: Any) -> None:
        start = module.BaseProcess.start

        @functools.wraps(start)
        def watched(process: object) -> None:
            self.has_started_child = True
            start(process)

        module.BaseProcess.start = watched
