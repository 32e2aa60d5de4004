"""What a trial's process is told to do, as a JSON file named by `FLAKY_NUMERIC_TRIAL`."""

import json
from dataclasses import dataclass, field
from pathlib import Path

# Set inside a trial, whose probe may be of another version than an installed recorder.
TRIAL_VARIABLE = "FLAKY_NUMERIC_TRIAL"
# Beside a trial's journal: its plan, what pytest has captured, the files that it read, and its `tmp_path`.
PLAN = "plan.json"
CAPTURED = "captured"
OPENED = "opened"
TEMPORARY = "t"
# The exit code of a forked trial that finds that it cannot use the GPU.
SPOILT_FORK = 86
# torch's CPU generator ignores higher bits, and numpy refuses them.
SEEDS = 2**32
# Slow to import, and safe to import before a fork.
PRELOADABLE = ("numpy", "torch", "torch.distributed.tensor", "torch._dynamo")


@dataclass(frozen=True)
class Surveying:
    """`model.Survey`, with each piece of state given by its key."""

    from_imports: bool
    reset: list[str]
    force: list[str]
    """Their recipes."""
    locate: list[str]


@dataclass(frozen=True)
class Tracing:
    """`model.Trace`."""

    subject: str
    paths: list[str]
    inputs: list[int]
    atol: float
    rtol: float


@dataclass(frozen=True)
class Plan:
    """Most fields are those of `model.Trial`. Paths and ids are relative to `root`."""

    journal: str
    root: str
    modules: list[str]
    """All that are collected, in order."""
    victims: list[str]
    predecessors: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    """Outside the checkout: the ids by which tests go, where the change gives their parameters another."""
    settings: dict[str, str | None] = field(default_factory=dict)
    set_before_import: bool = False
    random_states: dict[str, dict[str, str]] = field(default_factory=dict)
    repeats: int = 1
    seeds: list[int] = field(default_factory=list)
    same_start: bool = False
    global_seeds_only: bool = False
    seed_imports: bool = False
    fill: str | None = None
    fill_lines: list[str] = field(default_factory=list)
    locate: list[str] = field(default_factory=list)
    survey: Surveying | None = None
    trace: Tracing | None = None
    helpers: list[str] = field(default_factory=list)
    """The project's functions whose comparisons are to be measured."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    new_examples: bool = False
    only_watch: bool = False
    """The command line chooses and orders the tests, as it will for a person who pastes it."""
    only_list: bool = False
    """Journal the tests that the command line chooses, and run none."""
    time_limit: float | None = None
    notes_draws: bool = False
    lists_tests: bool = False
    stores_examples: bool = True
    expects_gpu: bool = False
    changed_names: list[str] = field(default_factory=list)
    """Outside the checkout: the names of the edited files, of which a copy may be installed."""
    undo: tuple[str, tuple[str, ...], float] | None = None
    """The fields of the `UndoLog`, where the probe has to keep it."""
    lists_libraries: bool = False
    wait_for: str | None = None
    """For a process that is started ahead: the file that appears when its tests may run."""
    preload: list[str] = field(default_factory=list)
    """Libraries to import while it waits."""
    serve_after: list[str] | None = None
    """For a fork server: the import statements to execute before it forks for each trial."""


def read_plan(path: str) -> Plan:
    fields = json.loads(Path(path).read_text(encoding="utf-8"))
    parts = {"survey": Surveying, "trace": Tracing}
    return Plan(**fields | {name: fields[name] and kind(**fields[name]) for name, kind in parts.items()})
