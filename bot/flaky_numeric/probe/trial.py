"""The inside of a trial: runs the predecessors, intervenes, and runs the victims."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from . import conditions, generators, isolation, settings
from .journal import FORMAT, Journal
from .layout import is_test_code
from .locator import Locator
from .memory import MemoryFill
from .plan import TRIAL_VARIABLE, Plan, read_plan
from .provenance import Provenance
from .seeding import Seeding
from .unswept import UnsweptRandomness
from .watcher import PLUGIN_NAME, Execution, Watcher, Wrapper, install_measuring

# Slow to import, and safe to import before a fork.
PRELOADABLE = ("numpy", "torch", "torch.distributed.tensor", "torch._dynamo")
_IMPORT_STREAM = 2**31
_OWN_GENERATOR = "own"


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Emptied, so that a pytest started by one of the tests is no trial.
    path, os.environ[TRIAL_VARIABLE] = os.environ[TRIAL_VARIABLE], ""
    if path:
        install_measuring()
        plan = read_plan(path)
        watcher = TrialWatcher(plan) if plan.only_watch else TrialPlugin(plan)
        early_config.pluginmanager.register(watcher, PLUGIN_NAME)
        if not plan.only_watch:
            vars(early_config.known_args_namespace).update(no_cov=True)


class TrialWatcher(Watcher):
    def __init__(self, plan: Plan) -> None:
        super().__init__(Journal(Path(plan.journal), "main"), plan.root)
        self.plan = plan
        self._variables = settings.variables()
        self._moved_variables = False
        self._conditions = conditions.at_start()
        self._provenance = Provenance(plan.tree) if plan.tree else None
        self._unswept = UnsweptRandomness()
        self.drew_on_import: list[str] = []

    def name_of(self, node: pytest.Item | pytest.Collector) -> str:
        _, separator, name = node.nodeid.partition("::")
        return self.relative(node.path) + separator + name

    def is_examined(self, item: pytest.Item) -> bool:
        return self.name_of(item) in self.plan.victims

    def further_facts(self, item: pytest.Item, execution: Execution) -> dict[str, Any]:
        if not self.is_examined(item):
            return {}
        try:
            # A fault arrives late, and would otherwise be lost with the process.
            if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
                sys.modules["torch"].cuda.synchronize()
        except RuntimeError as error:
            execution.failures.append(f"RuntimeError: {error}")
        before = generators.encode(generators.with_late_starters(execution.random_state))
        drew = [
            name for name, now in generators.encode(generators.capture()).items() if now != before.get(name)
        ]
        return {
            **super().further_facts(item, execution),
            "drew": drew,
            "output": execution.output,
            "has_unswept_randomness": self._unswept.is_possible,
        }

    def before(self, item: pytest.Item) -> None:
        self._unswept.has_started_child = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self.journal.write(
            "session",
            format=FORMAT,
            options=isolation.neutralising_flags(config),
            conditions=self._conditions,
        )
        config.option.tbstyle = "short"
        if not self.plan.only_watch:
            isolation.neutralise(config)
            config.args = [str(Path(self.root, module)) for module in self.plan.modules]
        yield
        self.finish(
            self.plan.expects_gpu,
            preloadable=[name for name in PRELOADABLE if "-packages" in repr(sys.modules.get(name))],
            moved_variables=self._moved_variables,
            drew_on_import=self.drew_on_import,
            **(self._provenance.facts() if self._provenance else {}),
        )

    def pytest_collection_finish(self) -> None:
        self._moved_variables = settings.variables() != self._variables
        self.drew_on_import = generators.drawn_from()

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        # The results are written. Collecting torch's objects on the way out would take most of a second.
        gc.freeze()


class TrialPlugin(TrialWatcher):
    """Chooses the tests and their order itself, whatever markers, shufflers and retries are configured."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._locator = Locator(plan.locate, self._is_test_code)
        self._memory = MemoryFill(plan.fill, plan.fill_lines, self.relative) if plan.fill else None
        is_repeated = plan.seeds or plan.repeats > 1
        self._seeding = Seeding(not plan.global_seeds_only) if is_repeated else None
        self._seed: int | None = None
        self._state_at_import: dict[str, dict[str, str]] = {}
        self._restored: dict[str, str] = {}
        self._forced = False
        self._can_import_again = True
        self._held: dict[str, generators.RawState] = {}
        if self._seeding and plan.seed_imports:
            self._seeding.begin(plan.seeds[0], _IMPORT_STREAM)

    def _is_test_code(self, filename: str) -> bool:
        path = self.relative(filename)
        return path in self.plan.modules or is_test_code(path)

    def changes(self) -> list[dict[str, Any]]:
        changes = super().changes()
        for change in changes:
            if write := self._locator.writes.get(change["name"]):
                change["location"] = {"path": self.relative(write.path), "line": write.line}
                change["by_test_code"] = write.by_test_code
        return changes

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._locator.start()
        if not isinstance(collector, pytest.Module):
            return
        module = self.name_of(collector)
        if self.plan.set_before_import and self.plan.victims[0].startswith(module + "::"):
            with contextlib.suppress(Exception):  # It is tried again, and reported, before the test.
                self._force_settings()
        if self.plan.repeats > 1:
            self._state_at_import.setdefault(module, generators.encode(generators.capture()))

    def pytest_collection_finish(self) -> None:
        super().pytest_collection_finish()
        if self._seeding:
            self.drew_on_import += [_OWN_GENERATOR] if self._seeding.generators_made else []
            self.drew_on_import += [generators.ENTROPY] if self._seeding.entropy_requests else []
        # An import that loads a library is the first to have that library's generator.
        for module, state in self._state_at_import.items():
            self._state_at_import[module] = generators.encode(generators.capture()) | state

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        collected = {self.name_of(item): item for item in items}
        # The other plugins still get their turn: they add markers, such as skips.
        yield
        earlier = [
            name for name in _chosen(self.plan.predecessors, collected) if name not in self.plan.victims
        ]
        items[:] = [collected[name] for name in (*earlier, *self.plan.victims) if name in collected]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item, following in zip(session.items, [*session.items[1:], None], strict=False):
            if self._seeding and self.is_examined(item):
                self._repeat(item, self._seeding)
            else:
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Ahead of the retry plugins."""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with (
            self._memory.switched_on()
            if self._memory and self.is_examined(item)
            else contextlib.nullcontext()
        ):
            runtestprotocol(item, nextitem=nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if self._memory and self.is_examined(item):
            self._memory.fill_freed_blocks()

    def before(self, item: pytest.Item) -> None:
        super().before(item)
        self._restored = {}
        if not self.is_examined(item):
            return
        self._locator.stop()
        try:
            if not self._forced:
                self._forced = True
                self._force_settings()
            self._set_inputs(self.name_of(item))
        except Exception as error:
            self.journal.write("refusal", reason=f"{type(error).__name__}: {error}")

    def _force_settings(self) -> None:
        for name in settings.in_order(self.plan.settings):
            settings.write(name, self.plan.settings[name])
        self.settings = settings.snapshot()

    def _set_inputs(self, test: str) -> None:
        if self._seeding:
            self._seeding.begin(self._seed)
        self._restored = self.plan.random_states.get(test, {})
        if self.plan.repeats > 1:
            held = self._held.setdefault(test, _every_generator())
            self._restored = generators.encode(generators.with_late_starters(held)) | self._restored
        generators.restore(self._restored)

    def after_wide_fixture(self, name: str) -> None:
        """One that an earlier test had set up when the state was taken must not seed over it now."""
        if name in self._restored.get(generators.FIXTURES, name).split():
            super().after_wide_fixture(name)
        else:
            generators.restore(self._restored)

    def further_facts(self, item: pytest.Item, execution: Execution) -> dict[str, Any]:
        facts = super().further_facts(item, execution)
        if self._seeding and self.is_examined(item):
            facts["drew"] += [generators.ENTROPY] if self._seeding.entropy_requests else []
            facts.update(seed=self._seed, own_seeds=list(dict.fromkeys(self._seeding.own_seeds))[:5])
            # The seed says it all, and a long sweep would carry megabytes of state.
            facts.update({} if self._seed is None else {"random_state": {}})
        if self._memory and self.is_examined(item):
            facts["allocations"] = [{"path": path, "line": line} for path, line in self._memory.lines]
        return facts

    def _repeat(self, item: pytest.Item, seeding: Seeding) -> None:
        at_first = self.settings
        for index, seed in enumerate(self.plan.seeds or [None] * self.plan.repeats):
            self._seed = seed
            if index or seed is not None or (self.drew_on_import and not self.plan.predecessors):
                # A predecessor leaves its module set up for this item, which is about to be replaced.
                item.session._setupstate.teardown_exact(None)
                settings.restore(at_first)
                self._forced = False
                seeding.begin(self._seed, _IMPORT_STREAM)
                if seed is None:
                    generators.restore(self._state_at_import.get(self.relative(item.path), {}))
                item = self._collected_again(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)

    def _collected_again(self, item: pytest.Item) -> pytest.Item:
        """Makes module-level tensors anew, and undoes what the last attempt did to them."""
        module = item.getparent(pytest.Module)
        if module and module.parent and self._can_import_again:
            name = module.obj.__name__
            imported = sys.modules.pop(name, None)
            with contextlib.suppress(Exception):
                fresh = type(module).from_parent(module.parent, path=module.path)
                for again in _items_towards(fresh, item.nodeid):
                    again.own_markers = item.own_markers
                    return again
            # As with a module that registers an operator.
            self._can_import_again = False
            if imported:
                sys.modules[name] = imported
        return item


def _items_towards(collector: pytest.Collector, nodeid: str) -> Iterator[pytest.Item]:
    for node in collector.collect():
        if isinstance(node, pytest.Item) and node.nodeid == nodeid:
            yield node
        elif isinstance(node, pytest.Collector) and nodeid.startswith(node.nodeid + "::"):
            yield from _items_towards(node, nodeid)


def _every_generator() -> generators.RawState:
    """Also numpy's, which is made on first use and would otherwise start afresh in the first attempt only."""
    if "numpy" in sys.modules:
        __import__("numpy.random")
    return generators.capture()


def _chosen(selectors: list[str], collected: dict[str, pytest.Item]) -> list[str]:
    """A selector is a test's id, or that of a function or class that holds several."""
    chosen: dict[str, None] = {}
    for selector in selectors:
        within = (name for name in collected if name.startswith((selector + "[", selector + "::")))
        chosen.update(dict.fromkeys([selector] if selector in collected else within))
    return list(chosen)
