"""Lets a test run again in the same process as if for the first time, without piling up memory."""

import contextlib
import gc
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from types import CodeType, ModuleType

import pytest

from ..rng import generators
from ..rng.seeding import Seeding
from ..suppressed import reported

# A module that takes longer to import is imported again only if it draws some of the test's inputs.
QUICK_IMPORT_SECONDS = 0.25
# Added to a seed during an import, so that the module does not draw the same numbers as its test.
IMPORT_STREAM = 2**31
MAX_FAILURES_SHOWN = 3
ATTEMPTS_BETWEEN_FREEZES = 25


class Reimports:
    """Decides which test modules are imported again between attempts, and from which random state."""

    def __init__(self) -> None:
        self.drawing_again: set[str] = set()
        """The modules that draw random numbers each time they are imported. Other modules may draw only
        through a helper module, which is imported once."""
        self._drawing_at_first: set[str] = set()
        self._slow: set[str] = set()
        self._states_at_import: dict[str, dict[str, str]] = {}
        self._renewal = _ModuleRenewal()
        self._seconds = 0.0

    def note_random_state(self, module: str) -> None:
        """Take the state before a module's first import, so that later imports can start from it too."""
        self._states_at_import.setdefault(module, generators.encode(generators.capture()))

    def add_later_generators(self) -> None:
        """Complete the noted states with the generators of the libraries that the imports have loaded."""
        for module, state in self._states_at_import.items():
            self._states_at_import[module] = generators.encode(generators.capture()) | state

    def first_import(self, module: str, seeding: Seeding) -> contextlib.AbstractContextManager[None]:
        """Return the context for a module's first import, which notes whether the module draws."""
        return _noting_draws(seeding, module, self._drawing_at_first)

    def renewed(
        self, items: list[pytest.Item], module: str, seeding: Seeding, seed: int | None
    ) -> list[pytest.Item]:
        """Return a module's tests from a new import under `seed`, unless that is slow and draws nothing."""
        if module in self._slow - self._drawing_at_first:
            return items
        started = time.monotonic()
        seeding.begin(seed, IMPORT_STREAM)
        if seed is None:
            generators.restore(self._states_at_import.get(module, {}))
        with _noting_draws(seeding, module, self.drawing_again):
            renewed = self._renewal.renewed(items)
        seconds = time.monotonic() - started
        self._seconds += seconds
        if seconds > QUICK_IMPORT_SECONDS:
            self._slow.add(module)
        return renewed

    def take_seconds(self) -> float:
        """Return the time that imports have taken since the last call, which counts as the attempt's."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


@contextlib.contextmanager
def _noting_draws(seeding: Seeding, module: str, drawing: set[str]) -> Iterator[None]:
    state, made = generators.capture(), seeding.generators_made
    yield
    has_drawn = set(generators.moved_since(state)).intersection(generators.drawn_from())
    if has_drawn or seeding.generators_made > made:
        drawing.add(module)


class _ModuleRenewal:
    """Imports test modules again, which makes their tensors anew and undoes what a test did to them."""

    def __init__(self) -> None:
        self._refused: set[str] = set()
        self._outdated: dict[str, list[ModuleType]] = defaultdict(list)

    def renewed(self, items: Sequence[pytest.Item]) -> list[pytest.Item]:
        """Return the same tests from a new import of their one module, or unchanged if that import fails."""
        module = items[0].getparent(pytest.Module)
        if not (module and module.parent) or module.nodeid in self._refused:
            return list(items)
        name = module.obj.__name__
        imported = sys.modules.pop(name, None)
        with reported(f"importing {module.nodeid} again"):
            fresh = type(module).from_parent(module.parent, path=module.path)
            found = {item.nodeid: item for item in _items_in(fresh, _ids_towards(items))}
            renewed = [found[item.nodeid] for item in items]
            for item, again in zip(items, renewed, strict=True):
                again.own_markers = item.own_markers
            # pytest keeps every module that it has seen, and so would keep each one's tensors.
            self._outdated[module.nodeid].append(module.obj)
            for outdated in self._outdated[module.nodeid]:
                vars(outdated).update(vars(fresh.obj))
            return renewed
        # The import failed, as it does for a module that registers an operator.
        self._refused.add(module.nodeid)
        if imported:
            sys.modules[name] = imported
        return list(items)


def _ids_towards(items: Sequence[pytest.Item]) -> set[str]:
    return {node.nodeid for item in items for node in item.listchain()}


def _items_in(collector: pytest.Collector, wanted: Collection[str]) -> Iterator[pytest.Item]:
    for node in (node for node in collector.collect() if node.nodeid in wanted):
        yield from _items_in(node, wanted) if isinstance(node, pytest.Collector) else [node]


class AttemptCleaner:
    """Frees what pytest keeps of each attempt: its output, and a traceback with its frames' tensors."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._shown = self._attempts = 0

    def drop(self, item: pytest.Item, reports: Sequence[pytest.TestReport]) -> None:
        """Drop an attempt's output and tracebacks, all of which the journal has.

        The first few failures stay, for a person who replays the trial.
        """
        item._report_sections.clear()
        while self.errors:
            _clear_frames(self.errors.pop())
        for report in reports:
            self._shown += report.failed
            if not report.failed or self._shown > MAX_FAILURES_SHOWN:
                report.sections = []
                report.longrepr = "It failed again." if report.failed else report.longrepr
        # Models and autograd graphs are often cycles, and the collector does not know how large a tensor is.
        gc.collect()
        # What has survived, such as the libraries that a first call imports, need not be looked at again.
        if self._attempts % ATTEMPTS_BETWEEN_FREEZES == 0:
            gc.freeze()
        self._attempts += 1


def _clear_frames(error: BaseException) -> None:
    """Free the variables in an error's tracebacks. `sys.last_value` and plugins keep the error itself."""
    chain = [error]
    for link in chain:
        chain += [cause for cause in (link.__cause__, link.__context__) if cause and cause not in chain]
        traceback.clear_frames(link.__traceback__)
        for frame, _ in traceback.walk_tb(link.__traceback__):
            # Before Python 3.13 this is a copy of the variables, which is brought up to date when it is read.
            _ = frame.f_locals


class Recompiles:
    """Counts the versions that Dynamo compiles of each function in each attempt.

    A test that makes a new class or closure has its library's function compiled anew every time. Past
    Dynamo's recompile limit, that function would silently run uncompiled.
    """

    def __init__(self) -> None:
        self._counts = _compiled_versions()

    def make_room(self) -> None:
        """Empty the caches that one more attempt like the last would overfill. Call it between attempts.

        The other caches stay, since compiling is slow, and what a predecessor compiled may be the cause.
        """
        if not (dynamo := sys.modules.get("torch._dynamo")):
            return
        with reported("emptying Dynamo's caches"):
            limit = getattr(dynamo.config, "recompile_limit", None) or dynamo.config.cache_size_limit
            for key, (code, count) in _compiled_versions().items():
                added = count - self._counts.get(key, (code, 0))[1]
                if added > 0 and count + added > limit:
                    dynamo.eval_frame.reset_code(code)
        self._counts = _compiled_versions()


def _compiled_versions() -> dict[int, tuple[CodeType, int]]:
    """Return each code object with its number of compiled versions.

    The key is its id, since the functions of a module that was imported again have equal code.
    """
    if not (dynamo := sys.modules.get("torch._dynamo")):
        return {}
    with reported("counting Dynamo's compiled versions"):
        codes = filter(None, (reference() for reference in dynamo.convert_frame.input_codes.seen))
        return {id(code): (code, len(dynamo.eval_frame._debug_get_cache_entry_list(code))) for code in codes}
    return {}
