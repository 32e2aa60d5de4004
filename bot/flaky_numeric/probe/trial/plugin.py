"""Runs inside a trial: runs the predecessors, intervenes, and runs the victims.

A fork server has imported this module already, so: PYTEST_DONT_REWRITE
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from .. import settings
from ..files import undo_hooks
from ..files.undo import UndoLog
from ..measure import going_on
from ..measure.helper_imports import Helpers, parts_of
from ..protocol import events
from ..protocol.handover import TRIAL_VARIABLE
from ..protocol.journal import Journal
from ..protocol.plan import Plan, Request, read_plan
from ..protocol.records import StateChange
from ..rng import entropy, examples, generators, restores
from ..rng.seeding import Seeding
from ..shared.paths import is_only_named_like_a_test
from ..state.locator import Locator
from ..state.survey import SurveyPlugin
from ..suppressed import reported
from ..trace import compiled
from ..trace.stack import Stack
from ..trace.tracers import Tracer, tracer_for
from ..watcher import PLUGIN_NAME, Execution, Wrapper, install_measuring
from . import isolation, output
from .listing import Lister, orders_by_module
from .observer import TrialWatcher
from .preloading import ProjectImports
from .repeats import IMPORT_STREAM, AttemptCleaner, Recompiles, Reimports
from .same_start import SameStart
from .uninitialised import MemoryFill


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    plan = _take_plan()
    if plan and plan.undo:
        undo_hooks.install(UndoLog(*plan.undo))
    if plan and plan.only_list:
        early_config.pluginmanager.register(Lister(plan), PLUGIN_NAME)
    elif plan:
        install_measuring(lambda: Helpers(plan.root, tuple(map(parts_of, plan.helpers)), guesses=True))
        restores.watch()
        output.speed_up_tracebacks()
        watcher = TrialWatcher(plan) if plan.only_watch else TrialPlugin(plan)
        early_config.pluginmanager.register(watcher, PLUGIN_NAME)
    if plan and not plan.only_watch:
        vars(early_config.known_args_namespace).update(no_cov=True)


def _take_plan() -> Plan | None:
    # Emptied, so that a pytest started by one of the tests is no trial.
    path, os.environ[TRIAL_VARIABLE] = os.environ[TRIAL_VARIABLE], ""
    return read_plan(path) if path else None


class TrialPlugin(TrialWatcher):
    """Chooses the tests and their order itself, whatever markers, shufflers and retries are configured."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        # Stand-ins must be in place before the project imports their names, so a server has them all.
        is_server = plan.serve_after is not None
        self._project_imports = ProjectImports() if is_server else None
        self._memory = MemoryFill(self.relative) if plan.request.fill or is_server else None
        if plan.request.fill or plan.request.is_traced or is_server:
            compiled.expose_allocations()
        sets_seeds = plan.request.sets_seeds or is_server
        if sets_seeds or plan.request.watches_seeds:
            self._seeding = Seeding(sets_seeds and not plan.request.global_seeds_only)
            self._seeding.only_watches = not sets_seeds
        going_on.is_wanted = plan.request.goes_on
        self._part = 0
        self._reimports = Reimports()
        self._listed: list[str] = []
        self._cleaner = AttemptCleaner()
        self._restored: dict[str, str] = {}
        self._forced = self._has_begun = False
        self._pinning = pytest.MonkeyPatch()
        self._same_start = SameStart()
        self._survey: SurveyPlugin | None = None
        self._tracer: Tracer | None = None
        self._held: dict[str, generators.RawState] = {}
        if self._seeding and plan.request.seed_imports:
            self._seeding.begin(plan.request.seeds[0], IMPORT_STREAM)

    def prepare(self, config: pytest.Config) -> None:
        if self._project_imports and self._seeding:
            self._project_imports.serve(self.plan, config, self._seeding)
            self._adopt(_take_plan() or self.plan)
        survey = self.request.survey
        self._locator = Locator(self.request.locate, self._writes_for_tests, bool(survey and survey.locate))
        if survey:
            self._survey = SurveyPlugin(survey, self, self._locator)
            config.pluginmanager.register(self._survey)
        if self.request.same_start:
            config.pluginmanager.register(self._same_start)
        isolation.neutralise(config)
        config.args = [str(Path(self.root, module)) for module in self.plan.modules]

    def _writes_for_tests(self, filename: str) -> bool:
        path = self.relative(filename)
        is_librarys = path not in self.plan.modules and is_only_named_like_a_test(self.root, path)
        return self._is_test_code(filename) and not is_librarys

    def _adopt(self, plan: Plan) -> None:
        """Switch to the plan of a fork server's child, and undo the stand-ins that it does not need."""
        self.plan, self.request, self.victims = plan, plan.request, frozenset(plan.request.victims)
        going_on.is_wanted = plan.request.goes_on
        self.journal = Journal(Path(plan.journal), "main")
        self._provenance.adopt(plan)
        if self._memory and not plan.request.fill:
            self._memory.replacements.undo()
            self._memory = None
        if self._seeding and plan.request.watches_seeds:
            self._seeding.only_watches = not plan.request.sets_seeds
        elif self._seeding:
            self._seeding.replacements.undo()
            self._seeding = None

    def changes(self) -> tuple[StateChange, ...]:
        return tuple(map(self._with_default_and_writer, super().changes()))

    def _with_default_and_writer(self, change: StateChange) -> StateChange:
        change = replace(change, default=settings.default_of(change.name))
        write = self._locator.write_of(change.name)
        return write.added_to(change, self.relative) if write else change

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._locator.start()
        if not isinstance(collector, pytest.Module):
            return
        module = self._locator.running = self.name_of(collector)
        if self.request.set_before_import and self.request.victims[0].startswith(module + "::"):
            # This is tried again before the test, where a failure makes the trial a refusal.
            with reported("forcing the settings before the import"):
                self._force_settings()
        if self.request.sets_seeds:
            self._reimports.note_random_state(module)

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_note_draws(self, collector: pytest.Collector) -> Wrapper:
        if not (self._seeding and isinstance(collector, pytest.Module)):
            yield
            return
        with self._reimports.first_import(self.name_of(collector), self._seeding):
            yield

    def pytest_collection_finish(self) -> None:
        if self._project_imports:
            self._project_imports.check_configuration()
        super().pytest_collection_finish()
        listed = tuple(self._listed) if self.request.lists_tests else ()
        self.summary = replace(self.summary, listed=listed, orders=orders_by_module(self._listed))
        if self._seeding:
            drew = set(self.summary.drew_on_import)
            if self._seeding.generators_made:
                drew.add(events.OWN)
            if self._seeding.entropy_requests:
                drew.add(events.ENTROPY)
            seeds = tuple(self._seeding.own_seeds)
            self.summary = replace(self.summary, drew_on_import=frozenset(drew), seeds_on_import=seeds)
        self._reimports.add_later_generators()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        collected = {self.name_of(item): item for item in items}
        # The other plugins still get their turn: they add markers, such as skips.
        yield
        self._listed = list(map(self.name_of, items))
        earlier = [name for name in _chosen(self.request.predecessors, collected) if name not in self.victims]
        items[:] = [collected[name] for name in (*earlier, *self.request.victims) if name in collected]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        requests, seeding = self.request.in_turn, self._seeding if self.request.sets_seeds else None
        victims = {self.name_of(item): item for item in filter(self.is_examined, session.items) if seeding}
        self._begin_part(0, requests[0])
        self._run(_with_next(session.items)[: len(session.items) - len(victims)])
        at_first = self.settings
        for index, request in enumerate(requests):
            if seeding and (names := [name for name in request.victims if name in victims]):
                self._begin_part(index, request)
                victims |= zip(
                    names, self._repeat([victims[name] for name in names], seeding, at_first), strict=True
                )
        return True

    def _begin_part(self, index: int, request: Request) -> None:
        self._part, self.request = index, request
        self._tracer = (
            tracer_for(request.trace, Stack(self.root, self._is_test_code)) if request.trace else None
        )

    def _run(self, items: Sequence[tuple[pytest.Item, pytest.Item | None]]) -> None:
        for item, following in items:
            if self._is_out_of_time:
                return
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)

    @property
    def _is_out_of_time(self) -> bool:
        """Return whether `time_limit` has passed. The first victim always runs, however late."""
        limit = self.request.time_limit
        return limit is not None and self._has_begun and time.monotonic() - self._started > limit

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Run one test under the trial's fill and tracer.

        This hook comes first, so that no retry plugin runs the test instead.
        """
        isolation.forbid_retries(item)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with contextlib.ExitStack() as stack:
            if self._memory and self.request.fill and self.is_examined(item):
                stack.enter_context(self._memory.switched_on(self.request.fill, self.request.fill_lines))
            if self._tracer and self.is_examined(item):
                stack.enter_context(self._tracer.switched_on())
            reports = runtestprotocol(item, nextitem=nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if self._is_one_of_many(item):
            self._cleaner.drop(item, reports)
        return True

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_note_error(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and self._is_one_of_many(item):
            self._cleaner.errors.append(call.excinfo.value)

    def _is_one_of_many(self, item: pytest.Item) -> bool:
        return self.is_examined(item) and (self.plan.request.sets_seeds or len(self.victims) > 1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if self._memory and self.is_examined(item):
            self._memory.fill_freed_blocks()

    def before(self, item: pytest.Item) -> None:
        super().before(item)
        self._restored, self._locator.running = {}, self.name_of(item)
        # The parameters of a test share its function.
        self._pinning.undo()
        if not self.is_examined(item):
            return
        self._has_begun = True
        self._locator.stop()
        try:
            if not self._forced:
                self._forced = True
                self._force_settings()
            if self._survey:
                self._survey.before_victim()
            self._set_inputs(self.name_of(item))
            self._set_examples(item)
        except Exception as error:
            self.journal.write(events.Refusal(f"{type(error).__name__}: {error}"))

    def _force_settings(self) -> None:
        self._write_settings()
        self.settings = settings.snapshot()

    def _write_settings(self) -> None:
        for name in settings.in_order(self.request.settings):
            settings.write(name, self.request.settings[name])

    def _set_examples(self, item: pytest.Item) -> None:
        if not (in_ci := self.request.examples.get(self.name_of(item))):
            return
        if self.request.new_examples:
            examples.draw_new(getattr(item, "obj", None), self._seed, self._pinning.setattr)
        else:
            examples.pin(getattr(item, "obj", None), in_ci, self._pinning.setattr)

    def _set_inputs(self, test: str) -> None:
        if self.request.same_start:
            self._same_start.restore(is_seeded=self._seed is not None)
            # Again, since the last victim's fixtures may have put the default back.
            self._write_settings()
            self.settings = self._snapshots.take()
        if self._seeding:
            self._seeding.begin(self._seed)
        self._restored = dict(self.request.random_states.get(test, {}))
        if self.request.holds_inputs_fixed:
            held = self._held.setdefault(test, generators.capture_all())
            self._restored = generators.encode(generators.with_late_starters(held)) | self._restored
        generators.restore(self._restored)

    def before_wide_fixture(self, name: str) -> None:
        entropy.is_paused = self._was_set_up_earlier(name)

    def after_wide_fixture(self, name: str) -> None:
        entropy.is_paused = False
        if self._was_set_up_earlier(name):
            generators.restore({key: text for key, text in self._restored.items() if key != events.ENTROPY})
        else:
            super().after_wide_fixture(name)

    def _was_set_up_earlier(self, fixture: str) -> bool:
        """Return whether, where the random state was taken, an earlier test had already set the fixture up.

        Then the fixture must not use up that state, or seed over it.
        """
        return fixture not in self._restored.get(generators.FIXTURES, fixture).split()

    def observe_victim(self, item: pytest.Item, execution: Execution) -> events.End:
        execution.seconds += self._reimports.take_seconds()
        end = replace(super().observe_victim(item, execution), part=self._part)
        if self._seeding:
            end = replace(
                end,
                drew=end.drew | {events.ENTROPY} if self._seeding.entropy_requests else end.drew,
                seed=self._seed,
                own_seeds=tuple(dict.fromkeys(self._seeding.own_seeds))[:5],
                module_drew=self.relative(item.path) in self._reimports.drawing_again,
            )
        if self.request.notes_draws or self.request.random_states:
            end = replace(end, draws=generators.digest_of_draws())
        if self._memory:
            end = replace(end, allocations=tuple(self._memory.lines))
        if self._tracer:
            end = replace(end, traced=self._tracer.traced())
        return end

    def _repeat(
        self, victims: list[pytest.Item], seeding: Seeding, at_first: dict[str, str]
    ) -> list[pytest.Item]:
        """Run the victims once for each seed or repeat, and return them as they were last imported."""
        recompiles = Recompiles()
        by_module = [list(items) for _, items in groupby(victims, lambda item: item.path)]
        for index, seed in enumerate(self.request.seed_of_each_run):
            if self._is_out_of_time:
                break
            self._seed = seed
            if index or self._part or self._is_first_import_outdated:
                # A predecessor leaves its module set up for a victim, which is about to be replaced.
                victims[0].session._setupstate.teardown_exact(None)
                settings.restore(at_first)
                self._forced = False
                # Under `seed_imports`, the first seed governs all imports, and later ones only the tests.
                if not self.request.seed_imports:
                    by_module = [
                        self._reimports.renewed(items, self.relative(items[0].path), seeding, seed)
                        for items in by_module
                    ]
            self._run(_with_next([item for items in by_module for item in items]))
            recompiles.make_room()
        return [item for items in by_module for item in items]

    @property
    def _is_first_import_outdated(self) -> bool:
        """Return whether the first import drew from another stream than the first attempt should have."""
        if self.request.seeds:
            return not self.request.seed_imports
        return bool(self.summary.drew_on_import) and not self.request.predecessors


def _with_next(items: Sequence[pytest.Item]) -> list[tuple[pytest.Item, pytest.Item | None]]:
    return list(zip(items, [*items[1:], None], strict=False))


def _chosen(selectors: Sequence[str], collected: dict[str, pytest.Item]) -> list[str]:
    """Return the tests that `selectors` name. A selector is the id of a test, a function or a class."""
    chosen: dict[str, None] = {}
    for selector in selectors:
        within = (name for name in collected if name.startswith((selector + "[", selector + "::")))
        chosen.update(dict.fromkeys([selector] if selector in collected else within))
    return list(chosen)
