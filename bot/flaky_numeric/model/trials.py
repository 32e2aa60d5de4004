"""Defines an experiment as data, and what came of it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from enum import Enum, auto
from typing import Literal

from flaky_numeric.model.edits import Variant
from flaky_numeric.model.results import Case, Failure, module_of
from flaky_numeric.probe.protocol.events import Observations
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.plan import Part, Request
from flaky_numeric.probe.protocol.records import Conditions, LeftState, Location, StateChange, field_values

Status = Literal["passed", "failed", "skipped", "missing", "broken"]
"""How a run ended. `missing` means that there is no such test, and `broken` that it got no result."""

# What an attempt costs beyond its test's own time, as for the report of its failure.
OVERHEAD_SECONDS = 0.01


class Revision(Enum):
    """Names the code that a trial runs."""

    CHANGE = auto()
    BASE = auto()
    BASE_LIBRARY = auto()
    """The base, with the change's tests."""
    VARIANT = auto()
    """The tree that the trial's `variant` describes."""


@dataclass(frozen=True, slots=True)
class Abilities:
    """Says what a runner can do besides running a test alone."""

    order: bool = False
    """Run chosen tests first, in the victim's process."""
    state: bool = False
    """Watch and set the settings and the random state."""
    seeds: bool = False
    hides_gpus: bool = False
    """Whether a trial sees only its own GPU, unless it asks for all."""


@dataclass(frozen=True, slots=True)
class Trial(Request):
    """Describes one new process: import `imports`, run `predecessors`, intervene, then run `victims`.

    `Request` has the fields that the probe acts on, and this class adds those that the runner acts on.
    Two trials are equal if they are the same experiment, however their processes are started.
    """

    imports: tuple[str, ...] = ()
    """Further test modules to import, none of whose tests need run."""
    _: KW_ONLY
    hash_seed: int | None = None
    all_gpus: bool = False
    """Let the process see every GPU, and not only the one that its runner has."""
    environment: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    """Another interpreter than the project's."""
    revision: Revision = Revision.CHANGE
    variant: Variant | None = None
    cold: bool = False
    """Hide the stored files that the victims were seen to read, so that the process makes its own."""

    # The start hints. They say how to start the process and not what it does, so `==` leaves them out.
    fresh: bool = field(default=False, compare=False)
    """Take no shortcut, and give the command that does the same."""
    independent: bool = field(default=False, compare=False)
    """Import the project anew, so that whatever it decides on import is decided again."""
    libraries_first: bool = field(default=False, compare=False)
    """Let the installed libraries be imported before the project. Another trial must check the result."""
    followed_by: tuple["Trial", ...] = field(default=(), compare=False, repr=False)
    """The trials that are likely to be wanted next, whose processes can be started ahead."""

    @property
    def request(self) -> Request:
        """Return the part of this trial that the probe is sent."""
        return Request(**field_values(self, Request))

    @property
    def start_hints(self) -> dict[str, object]:
        """Return the fields that `==` leaves out, by name."""
        return {hint.name: getattr(self, hint.name) for hint in fields(self) if not hint.compare}

    def on(self, variant: Variant) -> "Trial":
        """Return the same trial on another tree. No command can be printed for that, so it is not fresh."""
        return replace(self, revision=Revision.VARIANT, variant=variant, fresh=False)


def in_parts(trials: Sequence[Trial]) -> Trial:
    """Return one trial that does each of `trials` in turn. They may differ only in what a `Part` has."""
    parts = tuple(part.as_part for trial in trials for part in trial.in_turn)
    victims = tuple(dict.fromkeys(part.victim for part in parts))
    return replace(trials[0].for_part(Part("")), victims=victims, parts=parts)


def as_in_ci(case: Case) -> Trial:
    """Return the trial with CI's imports and order, and with its random state where that was recorded."""
    return Trial(
        victims=(case.test,),
        predecessors=case.earlier_tests,
        imports=tuple(module for module in case.modules if module != module_of(case.test)),
        random_states={case.test: case.failed.random_state} if case.failed.random_state else {},
    )


@dataclass(frozen=True, slots=True)
class Attempt(Observations):
    """Describes one run of one victim: what the probe observed, and what the runner read from that."""

    test: str
    status: Status
    failure: Failure | None = None
    measurement: Measurement | None = None
    """The figures of the comparison that failed in CI, whether it passed here or not."""
    further_failures: tuple[Failure, ...] = ()
    """The failures of the test's other subtests and phases. `failure` is the worst."""
    stopped_at: tuple[Location, ...] | None = None
    """The project's lines in the failures' real tracebacks. None unless a check is shown to have raised
    every failure, and so None for an exception in the library's work or for the exit status of a child."""
    stretches: tuple["Attempt", ...] = ()
    """If the run went on after its failure: the run up to that, and then up to each further failure or the
    end. The `stopped_at` of each has only the functions that did not go on."""
    has_died: bool = False
    """Whether the process ended during this run. The last line of the failure's message says how."""
    detail: str = ""
    """Why the run was skipped or broken. If the test is missing: the options that may be needed for it."""
    seconds: float = 0.0
    changed: Mapping[str, str | None] = field(default_factory=dict)
    """The settings that the test left at another value than it found. None stands for the default."""
    is_mismeasured: bool = False
    """Whether the helper that failed in CI gave an answer that did not fit the figures taken inside it."""


@dataclass(frozen=True, slots=True)
class StoredFile:
    """Describes a file that a trial read and an earlier process left, such as a cached table or a tuning.

    The file is neither committed nor installed, and is no part of a compile cache that each side has for
    itself.
    """

    name: str
    """The file's name, which is the same for its counterparts on the change and on the base."""
    digest: str
    """A digest of the file's contents."""
    may_be_the_changes: bool = field(default=True, compare=False)
    """False for the tests' own data, such as a download, and where the change touches only prose."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """Holds all that came of one trial."""

    attempts: tuple[Attempt, ...]
    """The runs of the victims. There is at least one for each victim."""
    ran: tuple[str, ...] = ()
    """The predecessors that were found and run."""
    changes: tuple[StateChange, ...] = ()
    """Every change of a setting before the first victim, in order."""
    left: tuple[LeftState, ...] = ()
    """Under a survey: the other state that had changed once the first victim was set up."""
    seconds: float = 0.0
    """The time from the trial's turn to its end."""
    test_seconds: float = 0.0
    """The part of `seconds` that came after the imports."""
    device: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    gpu_count: int | None = None
    conditions: Conditions | None = None
    drew_on_import: frozenset[str] = frozenset()
    """The generators that were drawn from before any test ran."""
    seeds_on_import: tuple[int, ...] = ()
    """If the trial `watches_seeds`: the seeds that the project set before any test ran."""
    listed: tuple[str, ...] = ()
    """If the trial asks: the tests that CI's options select from its modules, in pytest's order."""
    orders: Mapping[str, int] = field(default_factory=dict)
    """For each module that was collected: a checksum of the tests' ids, in pytest's order."""
    command: str | None = None
    """For a `fresh` trial: the shell command that repeats it from the project's root."""
    own_commands: Mapping[str, str] = field(default_factory=dict)
    """For a `fresh` trial of several victims and no predecessors: the command for each one alone."""
    is_shared: bool = False
    """Whether this is one victim's part of a trial that had others."""
    is_later_part: bool = False
    """Whether the same test had run in an earlier part of the trial."""
    shares_imports: bool = False
    """Whether the process was forked after more imports than those of torch and numpy."""
    contamination: str = ""
    """For a trial on the base: why it may have run some of the change's code."""
    stored: frozenset[StoredFile] = frozenset()
    """The stored files that the trial read. A `cold` trial reads only those that could not be hidden."""
    failed_hooks: tuple[str, ...] = ()
    """What the probe could not hook, and why."""
    probe_errors: tuple[str, ...] = ()
    """The other errors that the probe suppressed. Only `--verbose` shows them."""
    has_edited_tests: bool = False
    """For a trial on the base: whether the change edits test code that the trial needs."""
    edited_test_files: frozenset[str] = frozenset()
    """For a trial on the base: all test files that the change edits, whether the trial needs them or not."""
    removed_test_modules: frozenset[str] = frozenset()
    """For a trial on the base: all test modules that the change removes."""
