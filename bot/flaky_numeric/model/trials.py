"""An experiment as data, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

from flaky_numeric.model.edits import Variant
from flaky_numeric.model.measurement import Measurement
from flaky_numeric.model.results import (
    Case,
    Change,
    Conditions,
    Failure,
    Location,
    RandomState,
    Settings,
    module_of,
)
from flaky_numeric.model.state import LeftState, Survey
from flaky_numeric.model.traces import Trace, Traced

Status = Literal["passed", "failed", "skipped", "missing", "broken"]
"""`missing`: there is no such test. `broken`: the trial ended before the test had a result."""

# What an attempt costs beyond its test's own time, as for the report of its failure.
OVERHEAD_SECONDS = 0.01

Fill = Literal["nan", "large", "zeros"]


class Revision(Enum):
    """The code that a trial runs."""

    CHANGE = auto()
    BASE = auto()
    BASE_LIBRARY = auto()
    """The base, with the change's tests."""
    VARIANT = auto()
    """The tree that the trial's `variant` describes."""


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a runner can do besides running a test alone."""

    order: bool = False
    """Run chosen tests first, in the victim's process."""
    state: bool = False
    """Watch and set the settings and the random state."""
    seeds: bool = False
    hides_gpus: bool = False
    """Whether a trial sees only its own GPU, unless it asks for all."""


@dataclass(frozen=True, slots=True)
class Trial:
    """One new process: import `imports`, run `predecessors`, intervene, then run `victims`."""

    victims: tuple[str, ...]
    predecessors: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    settings: Mapping[str, str | None] = field(default_factory=dict)
    """Set just before the victims. None is the default."""
    set_before_import: bool = False
    """Set them before the victims' modules are imported, too."""
    random_states: Mapping[str, RandomState] = field(default_factory=dict)
    """The state to restore before each victim."""
    examples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The only examples that each victim gets from Hypothesis. The runner adds those of CI's failures."""
    new_examples: bool = False
    """Let Hypothesis draw others instead, from each seed."""
    repeats: int = 1
    seeds: tuple[int, ...] = ()
    """`repeats` attempts for each, with the test's own seeding overridden."""
    global_seeds_only: bool = False
    """Leave `torch.Generator` alone: replacing it breaks compiled code."""
    seed_imports: bool = False
    """Let the seed govern conftests and helper modules too. They are imported once, so it takes one seed."""
    hash_seed: int | None = None
    fill: Fill | None = None
    """What the victims find in memory that they allocate without initialising it."""
    fill_lines: tuple[Location, ...] = ()
    """Only these lines get the fill, and all others get zeros."""
    all_gpus: bool = False
    locate: tuple[str, ...] = ()
    """Settings whose changes are traced to a line."""
    survey: Survey | None = None
    trace: Trace | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    revision: Revision = Revision.CHANGE
    variant: Variant | None = None
    cold: bool = False
    """Hide the stored files that its victims were seen to read, so that the process makes its own."""
    fresh: bool = False
    """Take no shortcut, and give the command that does the same."""
    same_start: bool = False
    """Start each victim with the settings and the random state that the first one had."""
    independent: bool = False
    """Import the project anew, so that whatever it decides on import is decided again."""
    libraries_first: bool = False
    """Let the installed libraries be imported before the project. Another trial must check the result."""
    time_limit: float | None = None
    """Begin no further victim after so many seconds of tests. Those that are left out count as missing."""
    notes_draws: bool = False
    """Give each attempt its `draws`."""
    lists_tests: bool = False
    """Give the outcome its `listed`."""
    followed_by: tuple["Trial", ...] = field(default=(), compare=False, repr=False)
    """The trials that are likely to be wanted next, whose processes can be started ahead."""

    @property
    def runs_of_each(self) -> int:
        return self.repeats * max(1, len(self.seeds))

    def on(self, variant: Variant) -> "Trial":
        return replace(self, revision=Revision.VARIANT, variant=variant, fresh=False)


def as_in_ci(case: Case) -> Trial:
    """CI's imports and order, and its random state where that was recorded."""
    return Trial(
        victims=(case.test,),
        predecessors=case.earlier_tests,
        imports=tuple(module for module in case.modules if module != module_of(case.test)),
        random_states={case.test: case.failed.random_state} if case.failed.random_state else {},
    )


@dataclass(frozen=True, slots=True)
class Comparison:
    """The worst that one line of a test measured."""

    measurement: Measurement
    location: Location
    source: str = ""
    is_in_child: bool = False
    child_ended_on_miss: bool = False
    """Whether the last comparison that its child process made was a miss."""
    is_contradicted: bool = False
    """Whether a helper's answer there did not fit what was measured inside it. Then it has no figures."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of one victim."""

    test: str
    status: Status
    failure: Failure | None = None
    measurement: Measurement | None = None
    """Of the comparison that failed in CI, whether it passed here or not."""
    further_failures: tuple[Failure, ...] = ()
    """Those of its other subtests and phases. `failure` is the worst."""
    failed_subtests: tuple[str, ...] = ()
    """Their descriptions, with their parameters."""
    stopped_at: tuple[Location, ...] | None = None
    """The project's lines in its failures' real tracebacks. None unless a check is shown to have raised
    each of them, and so for an exception in the library's work or for the exit status of a child."""
    has_died: bool = False
    """Whether its process ended under it. The failure's message then ends with a line that says how."""
    comparisons: tuple[Comparison, ...] = ()
    detail: str = ""
    """Why it was skipped or broken. If it is missing: the options that may be needed for it."""
    seconds: float = 0.0
    seed: int | None = None
    own_seeds: tuple[int, ...] = ()
    """The seeds that the test itself set. Known only where it was repeated or given a seed."""
    settings: Settings = field(default_factory=dict)
    random_state: RandomState = field(default_factory=dict)
    """With `settings`, how things stood when it began."""
    parameters: str = ""
    """A digest of them, where its id does not say what they were."""
    changed: Mapping[str, str | None] = field(default_factory=dict)
    """The settings that it left at another value than it found. None is the default."""
    drew: frozenset[str] = frozenset()
    """The global generators that it moved, `entropy` if it made an unseeded one of its own, and `child`
    if a child process may have drawn."""
    module_drew: bool = False
    """Under a seed: whether the import of its own module drew numbers."""
    draws: str = ""
    """If the trial asks, or restores a random state: a digest of the generators in use, as it left them."""
    has_unswept_randomness: bool = False
    """Whether it may have drawn where no seed of ours reaches, as in a child that could not be followed."""
    is_mismeasured: bool = False
    """Whether the helper that failed in CI gave an answer that did not fit the figures taken inside it."""
    allocations: tuple[Location, ...] = ()
    """Under a fill: the project's lines that allocated memory without initialising it."""
    traced: Traced = field(default_factory=Traced)


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file that a trial read and an earlier process left, such as a cached table or a tuning.

    It is neither committed nor installed, and is no part of a compile cache that each side has for itself.
    """

    name: str
    """The same for the two sides' counterparts."""
    digest: str
    """Equal where the contents are."""
    may_be_the_changes: bool = field(default=True, compare=False)
    """False for the tests' own data, such as a download, and where the change touches only prose."""


@dataclass(frozen=True, slots=True)
class Outcome:
    attempts: tuple[Attempt, ...]
    """At least one for each victim."""
    ran: tuple[str, ...] = ()
    """The predecessors that were found and run."""
    changes: tuple[Change, ...] = ()
    """Every change of a setting before the first victim, in order."""
    left: tuple[LeftState, ...] = ()
    """Under a survey: the other state that had changed once the first victim was set up."""
    seconds: float = 0.0
    """From the trial's turn to its end."""
    test_seconds: float = 0.0
    """The part of that which came after the imports."""
    device: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    gpu_count: int | None = None
    conditions: Conditions | None = None
    drew_on_import: frozenset[str] = frozenset()
    """The generators that were drawn from before any test ran."""
    seeds_on_import: tuple[int, ...] = ()
    """Under a seed: those that the project set before any test ran."""
    listed: tuple[str, ...] = ()
    """If the trial asks: the tests that CI's options select from its modules, in pytest's order."""
    orders: Mapping[str, int] = field(default_factory=dict)
    """For each module that it collected: a checksum of the tests' ids, in pytest's order."""
    command: str | None = None
    """For a `fresh` trial: the shell command that repeats it from the project's root."""
    own_commands: Mapping[str, str] = field(default_factory=dict)
    """For a `fresh` trial of several victims and nothing else: the command for each one alone."""
    is_shared: bool = False
    """Whether this is one victim's part of a trial that had others."""
    shares_imports: bool = False
    """Whether it was forked after more imports than those of torch and numpy."""
    contamination: str = ""
    """For a trial on the base: why it may have run some of the change's code."""
    stored: frozenset[StoredFile] = frozenset()
    """Those that it read. In a `cold` trial, those that could not be hidden."""
    failed_hooks: tuple[str, ...] = ()
    has_edited_tests: bool = False
    """For a trial on the base: whether the change edits test code that the trial needs."""
    edited_test_files: frozenset[str] = frozenset()
    removed_test_modules: frozenset[str] = frozenset()
    """For a trial on the base: all of the change's, whether the trial needs them or not."""
