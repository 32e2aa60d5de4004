"""A suite that exists only as functions, and a runner for it. A diagnosis takes milliseconds."""

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from flaky_numeric.diagnosis.investigation import TriageContext
from flaky_numeric.model.measurement import Measurement
from flaky_numeric.model.results import Change, FailedTest, Failure, Run, module_of
from flaky_numeric.model.trials import Abilities, Attempt, Outcome, Trial
from flaky_numeric.results.load import cases_of
from flaky_numeric.trials.driver import Driver

ATOL = 1e-4


class Skip(Exception):
    pass


@dataclass
class Process:
    """What a simulated test can see and leave behind."""

    chance: random.Random
    """What no trial can hold equal, as the order of atomic additions."""
    stream: str
    on_base: bool = False
    in_ci: bool = False
    is_fresh: bool = False
    environment: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    hidden: set = field(default_factory=set)
    """State that the probe does not watch."""
    forced_seed: int | None = None
    own_seeds: tuple = ()
    drew: bool = False

    def seed(self, seed):
        self.own_seeds += (seed,)
        self.stream = f"{seed} {self.forced_seed}"

    def draw(self):
        generator, self.drew = random.Random(self.stream), True
        self.stream = str(generator.random())
        return generator


Behaviour = Callable[[Process], float | Measurement | Failure | None]
"""Returns its error as a multiple of the bound, or what else came of it."""


@dataclass
class Suite:
    """`tests` are in CI's order. A key that is a module's path stands for what its import does."""

    tests: dict[str, Behaviour]
    left_out: tuple = ()
    new: tuple = ()
    writers: dict = field(default_factory=dict)
    device: str = "NVIDIA H100"
    rerun_device: str = "NVIDIA H100"
    base_contamination: str = ""
    seconds: float = 0.02
    seed: int = 0
    abilities: Abilities = field(default_factory=lambda: Abilities(order=True, state=True, seeds=True))

    def __post_init__(self):
        self.trials, self._chance = [], random.Random(self.seed)

    def tests_in(self, module):
        return [test for test in self.tests if test.startswith(f"{module}::")]

    def triage(self, recorded=False, base=True, stop_after=None, devices=1, arms=None):
        """The findings by test. CI is repeated until it is red."""
        run = next(run for _ in range(5_000) if (run := self.run_in_ci(recorded)).failures)
        context, stop = TriageContext(cases_of([run]), self, 900, base, arms or {}), threading.Event()
        Driver(context, stop, lambda *_: len(self.trials) == stop_after and stop.set()).run([self] * devices)
        return {finding.test: finding for finding in context.findings.values()}

    def run_in_ci(self, recorded=False):
        tests = [test for test in self.tests if "::" in test and test not in self.left_out]
        modules = tuple(dict.fromkeys(map(module_of, tests)))
        process, failures = self._process(in_ci=True), []
        changes = [change for module in modules for change in self._perform(module, process)[1]]
        for test in tests:
            attempt, changed = self._perform(test, process)
            if attempt.failure:
                failed = FailedTest(test, test, attempt.failure)
                standing = tuple({change.name: change for change in changes}.values())
                failures.append(
                    replace(failed, random_state=attempt.random_state, changes=standing)
                    if recorded
                    else failed
                )
            changes += changed
        seconds = dict.fromkeys(tests, self.seconds)
        return Run(
            "results.xml",
            "pytest",
            seconds,
            failures=tuple(failures),
            device=self.device,
            recorded=recorded,
            modules=modules,
        )

    def run(self, trial: Trial, case, timeout):
        self.trials.append(trial)
        process = self._process(on_base=trial.on_base, environment=trial.environment, is_fresh=trial.fresh)
        exists = self.tests.keys() - (self.new if trial.on_base else ())
        ran = tuple(test for test in trial.predecessors if test in exists)
        needed = {*trial.imports, *map(module_of, ran + trial.victims)}
        modules = [module for module in dict.fromkeys(map(module_of, self.tests)) if module in needed]
        changes = [change for member in (*modules, *ran) for change in self._perform(member, process)[1]]
        process.settings = {
            name: value for name, value in {**process.settings, **trial.settings}.items() if value
        }
        attempts = []
        for victim in trial.victims:
            start = trial.random_states.get(victim, {}).get("torch", process.stream)
            for seed in [seed for seed in trial.seeds or (None,) for _ in range(trial.repeats)]:
                process.forced_seed, process.stream = seed, start if seed is None else f"sweep {seed}"
                attempts.append(
                    self._perform(victim, process)[0] if victim in exists else Attempt(victim, "missing")
                )
        return Outcome(
            tuple(attempts),
            ran,
            tuple(changes),
            device=self.rerun_device,
            versions={"torch": "simulated"},
            command=" ".join(["pytest", *trial.imports, *ran, *trial.victims]) if trial.fresh else None,
            contamination=self.base_contamination if trial.on_base else "",
        )

    def close(self):
        pass

    def _process(self, **fields):
        return Process(self._chance, str(self._chance.random()), **fields)

    def _perform(self, member, process):
        before, process.drew, process.own_seeds = dict(process.settings), False, ()
        attempt = Attempt(
            member,
            "passed",
            seconds=self.seconds,
            seed=process.forced_seed,
            settings=before,
            random_state={"torch": process.stream},
        )
        try:
            failure, measured = _judged(self.tests.get(member, passes)(process))
        except Skip:
            return replace(attempt, status="skipped", detail="needs a GPU"), []
        names = [name for name in before | process.settings if before.get(name) != process.settings.get(name)]
        return replace(
            attempt,
            status="failed" if failure else "passed",
            failure=failure,
            measurement=measured,
            own_seeds=process.own_seeds,
            drew=frozenset(["torch"] if process.drew else []),
        ), [Change(name, process.settings.get(name), member) for name in names]


def _judged(result):
    if result is None or isinstance(result, Failure):
        return result, None
    measured = result if isinstance(result, Measurement) else measurement(result)
    return None if measured.ratio <= 1 else Failure(
        "numeric", f"off by {measured.max_abs}", measurement=measured
    ), measured


def measurement(ratio, mismatched=None):
    return Measurement(
        max_abs=ratio * ATOL, atol=ATOL, rtol=0, ratio=ratio, exact=True, mismatched=mismatched, total=10**6
    )


def passes(_):
    return None


def sets(name, value):
    return lambda process: (
        process.settings.update({name: value}) if value else process.settings.pop(name) and None
    )


def leaves(*names):
    return lambda process: process.hidden.update(names)


def bystanders(count, module="test_other.py"):
    return {f"{module}::test_{number}": passes for number in range(count)}
