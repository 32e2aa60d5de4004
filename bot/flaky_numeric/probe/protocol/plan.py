"""Defines what a trial's process is told to do. The runner writes it to a JSON file for the probe."""

import ast
import json
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from .records import LeftState, Location, RandomState, from_json
from .traces import Trace

# Beside a trial's journal: its plan, what pytest has captured, the files that it read, and its `tmp_path`.
PLAN = "plan.json"
CAPTURED = "captured"
OPENED = "opened"
TEMPORARY = "t"
# The exit code of a forked trial that finds that it cannot use the GPU.
SPOILT_FORK = 86
# torch's CPU generator ignores higher bits, and numpy refuses them.
SEEDS = 2**32
# How many examples Hypothesis draws from each seed, under `new_examples`.
EXAMPLES_PER_SEED = 10
# Slow to import, and safe to import before a fork.
PRELOADABLE = ("numpy", "torch", "torch.distributed.tensor", "torch._dynamo")
_NAMED_FLOATS = {"nan": math.nan, "inf": math.inf}

Fill = Literal["nan", "large", "zeros"]
R = TypeVar("R", bound="Request")


@dataclass(frozen=True, slots=True)
class Survey:
    """Asks the probe to watch the project's state in the predecessors, and to change it for the victims."""

    from_imports: bool = False
    """Watch the test modules' imports too."""
    reset: tuple[LeftState, ...] = ()
    """The state to put back as it was before the predecessors."""
    force: tuple[LeftState, ...] = ()
    """The state to give the value that it had in another process."""
    locate: tuple[LeftState, ...] = ()
    """The state whose writes are traced to a line."""


@dataclass(frozen=True, slots=True)
class Part:
    """Asks for some runs of one victim, in a process that is asked for others too. See `Request`'s fields."""

    victim: str
    random_state: RandomState = field(default_factory=dict)
    repeats: int = 1
    seeds: tuple[int, ...] = ()
    trace: Trace | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """Says what a trial asks of the probe: run `predecessors`, intervene, then run `victims`.

    `Trial` extends this class, so a field that is added here reaches the probe as `plan.request`.
    """

    victims: tuple[str, ...]
    predecessors: tuple[str, ...] = ()
    _: KW_ONLY
    settings: Mapping[str, str | None] = field(default_factory=dict)
    """The settings to write just before the victims. None stands for the default."""
    set_before_import: bool = False
    """Write `settings` before the victims' modules are imported, too."""
    random_states: Mapping[str, RandomState] = field(default_factory=dict)
    """The state to restore before each victim."""
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The only examples that each victim gets from Hypothesis. The runner adds those of CI's failures."""
    new_examples: bool = False
    """Let Hypothesis draw new examples from each seed, in place of `examples`."""
    repeats: int = 1
    """How often each victim runs on the same inputs."""
    seeds: tuple[int, ...] = ()
    """Each victim runs `repeats` times with each of these seeds, which override its own seeding."""
    global_seeds_only: bool = False
    """Leave `torch.Generator` alone: replacing it breaks compiled code."""
    seed_imports: bool = False
    """Let the first seed govern conftests and helper modules too, which are imported only once."""
    same_start: bool = False
    """Start each victim with the settings and the random state that the first one had."""
    fill: Fill | None = None
    """What the victims find in memory that they allocate without initialising it."""
    fill_lines: tuple[Location, ...] = ()
    """If there are any, only these lines get the fill, and all others get zeros."""
    locate: tuple[str, ...] = ()
    """The settings whose changes are traced to a line."""
    survey: Survey | None = None
    trace: Trace | None = None
    time_limit: float | None = None
    """Begin no further victim after this many seconds of tests. Victims left out count as missing."""
    notes_draws: bool = False
    """Give each attempt its `draws`, and note the seeds that the project sets."""
    goes_on: bool = False
    """Let the victims run on past their failed checks, and give each attempt its `stretches`."""
    lists_tests: bool = False
    """Give the outcome its `listed`."""
    parts: tuple[Part, ...] = ()
    """If there are any, these are run in turn, and say what each victim gets."""

    @property
    def as_part(self) -> Part:
        """Return what a request for one victim has, that may differ from part to part of one process."""
        (victim,) = self.victims
        return Part(victim, self.random_states.get(victim, {}), self.repeats, self.seeds, self.trace)

    def for_part(self: R, part: Part) -> R:
        """Return the request that asks for this part alone."""
        return replace(
            self,
            victims=(part.victim,),
            random_states={part.victim: part.random_state} if part.random_state else {},
            repeats=part.repeats,
            seeds=part.seeds,
            trace=part.trace,
            parts=(),
        )

    @property
    def in_turn(self: R) -> list[R]:
        """Return a request for each part, or this one if it has no parts."""
        return list(map(self.for_part, self.parts)) or [self]

    @property
    def sets_seeds(self) -> bool:
        """Return whether the probe takes over the seeding, to give other inputs or the same ones again."""
        return bool(self.seeds or self.parts) or self.repeats > 1

    @property
    def watches_seeds(self) -> bool:
        return self.sets_seeds or self.notes_draws

    @property
    def is_traced(self) -> bool:
        return bool(self.trace) or any(part.trace for part in self.parts)

    @property
    def until_the_tests(self) -> "Request":
        """Return a request that is equal for all those whose processes do the same until their first test."""
        if self.seed_imports:
            return self
        trace = Trace("float64") if self.is_traced else None
        return replace(self, random_states={}, repeats=1 + self.sets_seeds, seeds=(), trace=trace, parts=())

    @property
    def runs_of_each(self) -> int:
        """Return how often each victim runs."""
        return self.repeats * max(1, len(self.seeds))

    @property
    def seed_of_each_run(self) -> list[int | None]:
        """Return the seed for each of a victim's runs, in order. All are None if the trial has no seeds."""
        seeds: tuple[int | None, ...] = self.seeds or (None,)
        return [seed for seed in seeds for _ in range(self.repeats)]

    @property
    def holds_inputs_fixed(self) -> bool:
        """Return whether the victims are repeated on their own inputs, with no seed from the trial."""
        return self.repeats > 1 and not self.seeds


@dataclass(frozen=True, slots=True)
class Plan:
    """Holds a trial's request, and what the runner adds to it. Paths and ids are relative to `root`."""

    root: str
    request: Request = field(default_factory=lambda: Request(victims=()))
    modules: tuple[str, ...] = ()
    """All the test modules to collect, in order."""
    journal: str = ""
    """The file for the events. The trial's other files are beside it."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Outside the checkout: the ids by which tests go, where the change gives their parameters another."""
    helpers: tuple[str, ...] = ()
    """The project's functions whose comparisons are to be measured."""
    only_watch: bool = False
    """Let the command line choose and order the tests, as it will for a person who pastes it."""
    only_list: bool = False
    """Journal the tests that the command line chooses, and run none."""
    stores_examples: bool = True
    """Whether Hypothesis may write to its database of examples."""
    expects_gpu: bool = False
    """Whether CI ran the test on a GPU. Only then may the probe start one to learn its name."""
    changed_names: tuple[str, ...] = ()
    """Outside the checkout: the names of the edited files, of which a copy may be installed."""
    undo: tuple[str, tuple[str, ...], float] | None = None
    """The fields of the `UndoLog`, where the probe has to keep it."""
    lists_libraries: bool = False
    """Give the `Finish` event its `libraries`."""
    wait_for: str | None = None
    """For a process that is started ahead: the file that appears when its tests may run."""
    preload: tuple[str, ...] = ()
    """For a process that is started ahead: the libraries to import while it waits."""
    serve_after: tuple[str, ...] | None = None
    """For a fork server: the import statements to execute before it forks for each trial."""


def read_plan(path: str) -> Plan:
    plan: Plan = from_json(Plan, json.loads(Path(path).read_text(encoding="utf-8")))
    return plan


def arguments_of(call: str) -> dict[str, Any] | None:
    """Return the arguments of one of `Request.examples`, which is a call as Hypothesis prints it.

    Return None unless all are literals: the text is never executed.
    """
    try:
        match _Floats().visit(ast.parse(call.strip(), mode="eval")).body:
            case ast.Call(args=[], keywords=keywords):
                named = (keyword for keyword in keywords if keyword.arg not in ("self", "cls"))
                return {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in named}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    return None


class _Floats(ast.NodeTransformer):
    """Replaces the names `nan` and `inf` with constants."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMED_FLOATS[node.id]) if node.id in _NAMED_FLOATS else node
