"""Simulates a suite whose tests are plain functions, and a runner for it. A diagnosis takes milliseconds."""

import contextlib
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from flaky_numeric.jobs.driver import Driver
from flaky_numeric.jobs.scan import Scan, ScannedChange
from flaky_numeric.jobs.triage import Triage
from flaky_numeric.model.results import FailedTest, Failure, Results, Run, module_of
from flaky_numeric.model.trials import Abilities, Attempt, Outcome, Revision, StoredFile, Trial
from flaky_numeric.probe.protocol.events import Comparison
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import Conditions, LeftState, Location, StateChange
from flaky_numeric.probe.protocol.traces import Traced
from flaky_numeric.probe.trial.listing import orders_by_module
from flaky_numeric.results.junit import if_several
from flaky_numeric.results.load import cases_of

ATOL = 1e-4


class Skip(Exception):
    pass


class Checks(tuple):
    """Holds the results of a test's checks, of which only a run that goes on sees those after a failure."""

    def stretches(self, test):
        """Return the run up to each failure, and then up to its end."""
        found, comparisons = [], []
        for line, (failure, figures) in enumerate(map(_judged, self), start=1):
            comparisons += [Comparison(figures, Location(module_of(test), line))] if figures else []
            if failure:
                found.append(
                    Attempt(test, "failed", failure, figures, stopped_at=(), comparisons=tuple(comparisons))
                )
                comparisons = []
        return (*found, Attempt(test, "passed", comparisons=tuple(comparisons)))


@dataclass
class Process:
    """Holds what a simulated test can see and leave behind."""

    chance: random.Random
    """The randomness that no trial can hold equal, such as the order of atomic additions."""
    stream: str
    on_base: bool = False
    has_old_tests: bool = False
    """Whether the base's tests run. False on the change, and where its tests run on the base's library."""
    in_ci: bool = False
    is_variant: bool = False
    is_fresh: bool = False
    has_new_examples: bool = False
    environment: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    hidden: set = field(default_factory=set)
    """State that the probe does not watch."""
    state: dict = field(default_factory=dict)
    """State that a survey sees."""
    files: set = field(default_factory=set)
    store: dict = field(default_factory=dict)
    """The stored files that the process can see, by name. All but cold processes share them."""
    made: set = field(default_factory=set)
    read: dict = field(default_factory=dict)
    edits: set = field(default_factory=set)
    """The edits of the suite's history that the process's tree has."""
    trace: str | None = None
    traced: Traced = field(default_factory=Traced)
    forced_seed: int | None = None
    seeds_imports: bool = False
    own_seeds: tuple = ()
    drew: bool = False
    hash_seed: int = 0
    fill: str | None = None
    fill_lines: tuple = ()
    allocations: tuple = ()
    gpus: int = 1
    choices: dict = field(default_factory=dict)
    started_child: bool = False
    entropy: str | None = None
    """The entropy that the test's own unseeded generator is to be given."""
    took_entropy: bool = False
    goes_on: bool = False

    def seed(self, seed):
        self.own_seeds += (seed,)
        self.stream = f"{seed} {self.forced_seed}"

    def draw(self):
        generator, self.drew = random.Random(self.stream), True
        self.stream = str(generator.random())
        return generator

    def own_generator(self):
        self.entropy, self.took_entropy = self.entropy or str(self.chance.random()), True
        return random.Random(self.entropy)

    def tuned(self):
        """Return an autotuner's choice, which is a coin that each process tosses once."""
        return self.choices.setdefault("tuning", self.chance.random() < 0.5)

    def cached(self, name, make):
        """Return what a stored file holds, and make it first if it is missing."""
        if name not in self.store:
            self.store[name] = make()
            self.made.add(name)
        elif name not in self.made:
            self.read[name] = self.store[name]
        return self.store[name]

    def empty(self, line):
        """Return what the memory holds that is allocated at `line`."""
        self.allocations += (Location("kernel.py", line),)
        if self.fill is None:
            return 3.0 if "garbage" in self.hidden else 0.0
        is_spared = self.fill_lines and self.allocations[-1] not in self.fill_lines
        return {"nan": math.nan, "large": 1e30, "zeros": 0.0}["zeros" if is_spared else self.fill]


Behaviour = Callable[[Process], float | Measurement | Failure | list | None]
"""A simulated test, which returns its error as a multiple of the bound, or another result.

A list holds one result for each subtest.
"""


@dataclass
class Suite:
    """Simulates a test suite, CI's run of it, and the runner for its trials.

    `tests` are in CI's order. A key that is a module's path stands for what that module's import does.
    """

    tests: dict[str, Behaviour]
    left_out: tuple = ()
    new: tuple = ()
    removed: tuple = ()
    base_order: tuple = ()
    """The order of the tests on the base, if it differs from that of `tests`."""
    edited_files: tuple = ()
    writers: dict = field(default_factory=dict)
    device: str = "NVIDIA H100"
    rerun_device: str = "NVIDIA H100"
    base_contamination: str = ""
    base_is_broken: bool = False
    edits_tests: bool = False
    stored: dict = field(default_factory=dict)
    """The stored files that are there before CI's run."""
    unhideable: tuple = ()
    test_data: tuple = ()
    """The stored files that cannot be the change's work."""
    have_later_checks: tuple = ()
    fail_outside_checks: tuple = ()
    library_leaks: tuple = ()
    """The tests whose settings are written by library code that they call."""
    kinds: dict = field(default_factory=dict)
    """The kind of each piece of surveyed state that is no attribute. Only attributes and variables can be
    forced.
    """
    history: object = None
    conditions: Conditions = field(default_factory=Conditions)
    rerun_conditions: Conditions = field(default_factory=Conditions)
    gpus: int = 1
    rerun_gpus: int = 1
    seconds: float = 0.02
    start_seconds: float = 0.0
    budget: float = 900
    seed: int = 0
    abilities: Abilities = field(default_factory=lambda: Abilities(order=True, state=True, seeds=True))

    def __post_init__(self):
        self.trials, self._chance, self.elapsed = [], random.Random(self.seed), 0.0
        self._store, self.standings = dict(self.stored), []

    def tests_in(self, module):
        return [test for test in self.tests if test.startswith(f"{module}::")]

    def goes_on_after(self, test, frames):
        return test in self.have_later_checks

    @property
    def traces(self):
        return [part.trace for trial in self.trials for part in trial.in_turn if part.trace]

    def seconds_left(self):
        return max(0.0, self.budget - self.elapsed)

    def triage(self, recorded=False, base=True, stop_after=None, devices=1, arms=None, until_failing=None):
        """Repeat CI until it is red, or until `until_failing` fails, and return the findings by test."""
        runs = (self.run_in_ci(recorded) for _ in range(300 if until_failing else 5_000))
        run = next(
            (run for run in runs if any(until_failing in (None, failure.test) for failure in run.failures)),
            None,
        )
        if run is None and until_failing:
            return {}
        results = Results((run,), cases_of([run]))
        self.elapsed, self.driver = 0.0, self.new_driver(stop_after)
        job = Triage(results, self.runners(devices), self, self.history, base, arms or {})
        self.diagnosed = self.driver.run(job, self.budget)
        self.evidence = {flake.case.test: flake.evidence for flake in self.diagnosed.values()}
        return {finding.test: finding for finding in self.driver.report.findings}

    def scan(self, base=False, edited=(), turn=0, devices=1):
        """Scan the suite, and return the report. The clock goes by `seconds` and `start_seconds`."""
        suite = Run("scan", "pytest", {test: 0.0 for test in self.tests if "::" in test})
        change = ScannedChange(edits_library=True, edits_test_code=bool(edited), edited_tests=edited)
        self.elapsed, self.driver = 0.0, self.new_driver()
        job = Scan(suite, self.runners(devices), self, self.history, change if base else None, turn)
        self.diagnosed = self.driver.run(job, self.budget)
        return self.driver.report

    def new_driver(self, stop_after=None):
        """Return a driver on the simulated clock, which is interrupted once `stop_after` trials have run."""

        def interrupt_in_time(*progress):
            self.standings.append(progress[2])
            if len(self.trials) == stop_after:
                driver.stop.set()

        driver = Driver(show_progress=interrupt_in_time, planning_clock=self.seconds_left)
        return driver

    def runners(self, devices=1):
        """Return a job's `open_runners`, which gives this suite as the runner of each device."""
        return lambda stop: contextlib.nullcontext([self] * devices)

    def run_in_ci(self, recorded=False):
        tests = [test for test in self.tests if "::" in test and test not in (*self.left_out, *self.removed)]
        modules, self._store = tuple(dict.fromkeys(map(module_of, tests))), dict(self.stored)
        process, failures, skipped = (
            self._process(in_ci=True, gpus=self.gpus, hash_seed=self._chance.getrandbits(32)),
            [],
            set(),
        )
        changes = [change for module in modules for change in self._perform(module, process)[1]]
        for test in tests:
            attempt, changed = self._perform(test, process)
            if attempt.failure:
                further = tuple(
                    failure for failure in attempt.further_failures if failure.kind != attempt.failure.kind
                )
                each_one = if_several((attempt.failure, *attempt.further_failures))
                failed = FailedTest(
                    test, test, attempt.failure, further_failures=further, in_one_attempt=each_one
                )
                standing = tuple({change.name: change for change in changes}.values())
                failures.append(
                    replace(failed, random_state=attempt.random_state, changes=standing)
                    if recorded
                    else failed
                )
            changes += changed
            skipped.update([test] if attempt.status == "skipped" else [])
        self._keep_files(process)
        seconds = dict.fromkeys(tests, self.seconds)
        return Run(
            "results.xml",
            "pytest",
            seconds,
            frozenset(skipped),
            failures=tuple(failures),
            device=self.device,
            recorded=recorded,
            modules=modules,
            conditions=self.conditions if recorded else None,
            gpu_count=self.gpus if recorded else None,
        )

    def run(self, trial: Trial, target, timeout):
        self.trials.append(trial)
        is_change = trial.revision is Revision.CHANGE
        if self.base_is_broken and not is_change:
            return Outcome(
                tuple(Attempt(test, "broken", detail="the build failed") for test in trial.victims)
            )
        own_hash_seed = self._chance.getrandbits(32) if trial.fresh else 0
        process = self._process(
            on_base=not is_change,
            has_old_tests=trial.revision is Revision.BASE,
            environment=trial.environment,
            is_fresh=trial.fresh,
            seeds_imports=trial.seed_imports,
            has_new_examples=trial.new_examples,
            hash_seed=own_hash_seed if trial.hash_seed is None else trial.hash_seed,
            gpus=1 if self.abilities.hides_gpus and not trial.all_gpus else self.rerun_gpus,
        )
        self._lay_out(process, trial)
        exists = self.tests.keys() - (self.new if process.has_old_tests else self.removed)
        order = (process.has_old_tests and self.base_order) or self.tests
        ran = tuple(test for test in trial.predecessors if test in exists)
        needed = {*trial.imports, *map(module_of, ran + trial.victims)}
        modules = [module for module in dict.fromkeys(map(module_of, self.tests)) if module in needed]
        changes, writers, seeds_on_import = [], {}, ()
        for member in (*modules, *ran):
            changes += self._perform(member, process)[1]
            seeds_on_import += () if "::" in member else process.own_seeds
            writers = dict.fromkeys((*process.state, *process.files), member) | writers
        left = self._survey(process, trial, writers) if trial.survey else ()
        self._keep_files(process if trial.revision is Revision.CHANGE else None)
        process.settings = {
            name: value for name, value in {**process.settings, **trial.settings}.items() if value
        }
        attempts, process.fill, process.fill_lines = [], trial.fill, trial.fill_lines
        starts, first, process.goes_on = {}, (process.stream, dict(process.settings)), trial.goes_on
        runs = [
            (index, part, seed) for index, part in enumerate(trial.in_turn) for seed in part.seed_of_each_run
        ]
        for index, part, seed in runs:
            process.trace = part.trace and part.trace.subject
            for victim in part.victims:
                if trial.time_limit is not None and len(attempts) * self.seconds > trial.time_limit:
                    break
                if trial.same_start:
                    process.stream, process.settings = first[0], dict(first[1])
                start = starts.setdefault(
                    (victim, index), part.random_states.get(victim, {}).get("torch", process.stream)
                )
                process.forced_seed, process.stream = seed, start if seed is None else f"sweep {seed}"
                given = part.random_states.get(victim, {}).get("entropy")
                process.entropy = given if seed is None else f"sweep {seed}"
                attempt = (
                    self._perform(victim, process)[0] if victim in exists else Attempt(victim, "missing")
                )
                attempts.append(replace(attempt, part=index))
        seconds, reached = len(attempts) * self.seconds, {attempt.test for attempt in attempts}
        self.elapsed += self.start_seconds + seconds + len(ran) * self.seconds
        return Outcome(
            (*attempts, *(Attempt(test, "missing") for test in trial.victims if test not in reached)),
            ran,
            tuple(changes),
            left,
            # The scheduler times the trial, and all that is not the tests' counts as the process's start.
            test_seconds=-self.start_seconds if trial.time_limit is None else seconds,
            own_commands={test: f"pytest {test}" for test in trial.victims if trial.fresh and not ran},
            device=self.rerun_device,
            versions={"torch": "simulated"},
            command=" ".join(["pytest", *trial.imports, *ran, *trial.victims]) if trial.fresh else None,
            gpu_count=process.gpus,
            seeds_on_import=seeds_on_import if trial.notes_draws else (),
            conditions=self.rerun_conditions,
            contamination="" if is_change else self.base_contamination,
            stored=frozenset(
                StoredFile(name, repr(value), name not in self.test_data)
                for name, value in process.read.items()
            ),
            has_edited_tests=not is_change and (self.edits_tests or bool(self.new)),
            edited_test_files=frozenset(() if is_change else self.edited_files),
            removed_test_modules=frozenset(() if is_change else self._removed_modules),
            orders=orders_by_module(test for test in order if test in exists and module_of(test) in modules),
            listed=tuple(test for test in order if trial.lists_tests and test in exists and "::" in test),
        )

    @property
    def _removed_modules(self):
        return {*map(module_of, self.removed)} - {*map(module_of, self.tests.keys() - self.removed)}

    def cancel_next(self):
        pass

    def close(self):
        pass

    def _process(self, **fields):
        process = Process(self._chance, str(self._chance.random()), store=self._store, **fields)
        if self.history:
            process.files = set(self.history.disk)
            process.edits = set() if process.on_base else set(self.history.until(""))
        return process

    def _lay_out(self, process, trial):
        if trial.cold:
            process.store = {name: value for name, value in self._store.items() if name in self.unhideable}
        if trial.variant:
            process.is_variant = True
            process.edits = self.history.applied_in(trial.variant)
            process.files -= set(trial.variant.without)
            process.on_base = trial.variant.start == self.history.commits[0]

    def _keep_files(self, process):
        if self.history and process:
            self.history.disk |= process.files

    def _survey(self, process, trial, writers):
        found = [(name, self.kinds.get(name, "attribute"), value) for name, value in process.state.items()]
        found += [
            (name, "file", "written")
            for name in (trial.variant.without if trial.variant else ())
            if name in process.files
        ]
        located = {state.key for state in trial.survey.locate}
        left = []
        for name, kind, value in found:
            change = StateChange(name, value, kind=kind)
            if (by := writers.get(name)) and (name in located or kind == "file"):
                location, by_test_code = Location(module_of(by), 2), by not in self.library_leaks
                change = replace(change, set_by=by, location=location, by_test_code=by_test_code)
            left.append(LeftState(name, change, value if kind in ("attribute", "variable") else None))
        for state in trial.survey.reset:
            process.state.pop(state.key, None)
        process.state |= {state.key: state.recipe for state in trial.survey.force}
        return tuple(left)

    def _perform(self, member, process):
        before, process.drew, process.own_seeds = dict(process.settings), False, ()
        process.allocations, process.took_entropy = (), False
        attempt = Attempt(
            member,
            "passed",
            seconds=self.seconds,
            seed=process.forced_seed,
            settings=before,
            random_state={"torch": process.stream} if self.abilities.state else {},
        )
        try:
            result = self.tests.get(member, passes)(process)
        except Skip:
            return replace(attempt, status="skipped", detail="needs a GPU"), []
        stretches = ()
        if isinstance(result, Checks):
            stretches = result.stretches(member)
            result = stretches[0].failure or result[0]
        entropy, process.entropy = {"entropy": process.entropy} if process.took_entropy else {}, None
        judged = list(map(_judged, result if isinstance(result, list) else [result]))
        failing = [index for index, (failure, _) in enumerate(judged) if failure]
        further = list(judged)
        failure, measured = further.pop(failing[0] if failing else 0)
        names = [name for name in before | process.settings if before.get(name) != process.settings.get(name)]
        return replace(
            attempt,
            status="failed" if failure else "passed",
            failure=failure,
            measurement=measured,
            stopped_at=() if failure and member not in self.fail_outside_checks else None,
            further_failures=tuple(failure for failure, _ in further if failure),
            stretches=stretches if failure and process.goes_on else (),
            failed_subtests=tuple(map(str, failing)) if len(judged) > 1 else (),
            comparisons=tuple(
                Comparison(figures, Location(module_of(member), line))
                for line, (_, figures) in enumerate(judged, start=1)
                if figures
            ),
            changed={name: process.settings.get(name) for name in names},
            own_seeds=process.own_seeds,
            draws=process.stream if process.drew else "",
            drew=frozenset(["torch"] if process.drew else []).union(entropy),
            random_state=attempt.random_state | entropy,
            allocations=tuple(dict.fromkeys(process.allocations)),
            has_unswept_randomness=process.started_child,
            traced=process.traced if process.trace else Traced(),
        ), [
            StateChange(
                name,
                process.settings.get(name),
                member,
                Location(module_of(member), 1),
                member not in self.library_leaks,
            )
            for name in names
        ]


def _judged(result):
    if result is None or isinstance(result, Failure):
        return result, result and result.measurement
    measured = result if isinstance(result, Measurement) else measurement(result)
    return None if measured.ratio <= 1 else Failure(
        "numeric", f"off by {measured.max_abs}", measurement=measured
    ), measured


def measurement(ratio, mismatched=None):
    figures = Measurement(ratio * ATOL, atol=ATOL, rtol=0, ratio=ratio, exact=True, total=10**6)
    return replace(figures, mismatched=mismatched, typical_miss=ATOL if 1 < ratio < math.inf else None)


def passes(_):
    return None


def sets(name, value):
    """Return a test that sets a watched setting, or that resets it if `value` is None."""
    return lambda process: (
        process.settings.update({name: value}) if value else process.settings.pop(name) and None
    )


def leaves(*names):
    """Return a test that leaves state which the probe does not watch."""
    return lambda process: process.hidden.update(names)


def writes(**state):
    """Return a test that leaves state which a survey sees."""
    return lambda process: process.state.update(state)


def bystanders(count, module="test_other.py"):
    return {f"{module}::test_{number}": passes for number in range(count)}
