"""Defines the events of a journal, which is both the record of a CI run and the result of a trial.

The probe constructs them, `journal.py` writes them, and `results/read_journal.py` decodes them. A field's
name is its name in a stored record, and a class's name in lower case is the line's `event`. Give every new
field a default, so that older records still open.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .measurement import Measurement
from .records import Conditions, LeftState, Location, RandomState, Settings, StateChange
from .traces import Traced

# Among the generators that a test drew from, this name says that it made an unseeded one of its own. In an
# encoded state, it holds the entropy that numpy took from the system.
ENTROPY = "entropy"
# Among the generators that an import drew from, this name says that it made one of its own.
OWN = "own"
# These names say that a test's child process may have drawn, and that one did so with no seed.
CHILD, UNSEEDED_CHILD = "child", "unseeded child"


@dataclass(frozen=True, slots=True)
class Comparison:
    """Holds the worst figures that one line of a test measured."""

    measurement: Measurement
    location: Location
    source: str = ""
    """The source code of the line."""
    is_in_child: bool = False
    child_ended_on_miss: bool = False
    """Whether the last comparison that the same child process made was a miss."""
    is_contradicted: bool = False
    """Whether a helper's answer did not fit what was measured inside it. Then there are no figures."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Observations:
    """Holds what the probe saw in one run of a test. The fields pass unchanged from `End` to `Attempt`."""

    comparisons: tuple[Comparison, ...] = ()
    failed_subtests: tuple[str, ...] = ()
    """In a trial only: the descriptions of the subtests that failed, with their parameters."""
    settings: Settings = field(default_factory=dict)
    """The settings when the test began."""
    random_state: RandomState = field(default_factory=dict)
    """The random state when the test began. It is empty under a `seed`."""
    parameters: str = ""
    """A digest of the test's parameters, where its id does not say what they were."""
    part: int = 0
    """The index of the trial's part to which this run belongs."""
    seed: int | None = None
    """The seed that the trial gave this run."""
    own_seeds: tuple[int, ...] = ()
    """The seeds that the test itself set. A trial knows all of them only if its request `watches_seeds`."""
    drew: frozenset[str] = frozenset()
    """The global generators that the test moved, with `entropy` if it made an unseeded generator of its own,
    and `child` if a child process may have drawn."""
    module_drew: bool = False
    """Under a seed: whether the import of the test's own module drew numbers."""
    draws: str = ""
    """If the trial asks, or restores a random state: a digest of the generators as the test left them."""
    has_unswept_randomness: bool = False
    """Whether the test may have drawn where no seed reaches, as in a child that could not be followed."""
    allocations: tuple[Location, ...] = ()
    """Under a fill: the project's lines that allocated memory without initialising it."""
    traced: Traced = field(default_factory=Traced)


@dataclass(frozen=True, slots=True)
class Session:
    """Says how pytest was started. It is the first event of a process."""

    format: int
    options: tuple[str, ...] = ()
    """In a record, the options that pytest was given; in a trial, those that undo the project's `addopts`."""
    directory: str = "."
    """Where pytest was started, relative to its rootdir."""
    runner_labels: tuple[str, ...] = ()
    leg: str = ""
    """The values of the job's matrix as a JSON object, if the job has a matrix."""
    rootdir: str | None = None
    """pytest's rootdir, relative to the top of its git repository."""
    files_from: str | None = None
    """If an argument lies outside the rootdir: where pytest was started, from the top of its git repository.
    Ids do not say where such tests are, so each event of a module or a test has its `file` from there."""
    conditions: Conditions | None = None


@dataclass(frozen=True, slots=True)
class Import:
    """Says that a test module was imported, or that a module or a folder could not be collected."""

    module: str
    status: str
    """`passed`, `failed` or `skipped`."""
    text: str = ""
    """The traceback, or the reason for the skip."""
    changes: tuple[StateChange, ...] = ()
    file: str = ""


@dataclass(frozen=True, slots=True)
class Start:
    """Says that a test is about to be set up. If no `End` follows, the process died in that test."""

    test: str
    file: str = ""


@dataclass(frozen=True, slots=True)
class Stretch:
    """Describes one stretch of a test that went on after a failed check: up to a failure, or to the end."""

    comparisons: tuple[Comparison, ...] = ()
    failure: str = ""
    """The text of the failure that ended the stretch, if one did."""
    unfinished: tuple[Location, ...] | None = None
    """The project's lines in that failure's traceback whose functions did not go on. None unless a check
    raised it."""


@dataclass(frozen=True, slots=True)
class End(Observations):
    """Says how one run of a test went, from its setup to its teardown."""

    test: str
    seconds: float
    file: str = ""
    failures: tuple[str, ...] = ()
    """The text of each subtest and phase that failed."""
    skip: str | None = None
    """The reason, if the test was skipped."""
    changes: tuple[StateChange, ...] = ()
    output: str = ""
    """In a trial only: what a failing victim printed."""
    failed_in_checks: bool = False
    """In a trial only: whether a check is shown to have raised every failure."""
    stack: tuple[Location, ...] = ()
    """In a trial only: the project's lines in those failures' tracebacks. See `Attempt.stopped_at`."""
    stretches: tuple[Stretch, ...] = ()
    """In a trial only: the whole run, if it went on after a failed check. The other fields end there."""
    worker_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that xdist gave the process, if the project reads them."""
    needs_its_worker: bool = False
    """Whether the test may depend on its xdist worker in a way that no variable gives a trial."""


@dataclass(frozen=True, slots=True)
class Left:
    """Lists the state that a survey found changed. A later event of this kind replaces an earlier one."""

    state: tuple[LeftState, ...]


@dataclass(frozen=True, slots=True)
class Refusal:
    """Says that an intervention did not take effect."""

    reason: str


@dataclass(frozen=True, slots=True)
class Missing:
    """Says that a victim's function was collected, but not with the victim's parameters."""

    test: str
    options: tuple[str, ...] = ()
    """The project's own options that may be needed to get those parameters."""


@dataclass(frozen=True, slots=True)
class Parameters:
    """Gives a digest of the parameters of each test of a victim's function. Only a trial writes it."""

    function: str
    digests: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Listed:
    """Lists the tests that a command line chooses."""

    tests: tuple[str, ...]
    options: tuple[str, ...]
    secret_options: tuple[str, ...]
    rootdir: str


@dataclass(frozen=True, slots=True)
class Device:
    """Names the device that the tests use."""

    name: str
    versions: Mapping[str, str] = field(default_factory=dict)
    count: int | None = None
    """The number of GPUs that the process sees."""


@dataclass(frozen=True, slots=True)
class Finish:
    """Says that the session has ended. Only a trial fills the fields after `probe_errors`."""

    stopped: bool = False
    """Whether the session ended before all tests had run, as by `-x` or an interrupt."""
    failed_hooks: tuple[str, ...] = ()
    """What the probe could not hook, and why."""
    probe_errors: tuple[str, ...] = ()
    """The other errors that the probe suppressed. Only `--verbose` shows them."""
    preloadable: tuple[str, ...] = ()
    """The libraries that were loaded, of those that are safe to import before a fork."""
    libraries: tuple[str, ...] = ()
    """If the plan asks for them: the installed modules that the project imported, in order."""
    moved_variables: bool = False
    """Whether the imports changed a listed environment variable."""
    drew_on_import: frozenset[str] = frozenset()
    """The generators that were drawn from before any test ran."""
    seeds_on_import: tuple[int, ...] = ()
    """If the request `watches_seeds`: the seeds that the project set before any test ran."""
    listed: tuple[str, ...] = ()
    """If the trial asks: the tests that CI's options select from its modules, in pytest's order."""
    orders: Mapping[str, int] = field(default_factory=dict)
    """For each module that was collected: a checksum of the tests' ids, in pytest's order."""
    import_seconds: float = 0.0
    """The time to import the conftests and the test modules, with all that they import apart from torch."""
    test_seconds: float = 0.0
    """The time from the end of the imports to the end of the session."""
    holds_gpu_after_imports: bool = False
    environments: tuple[str, ...] = ()
    """The interpreter's prefixes."""
    compile_caches: tuple[str, ...] = ()
    """Where the environment variables put the compile caches in the end. The project may have set them."""
    has_installed_build: bool = False
    """Whether the process loaded native code that was installed from a folder or a file."""


Event = Session | Import | Start | End | Left | Refusal | Missing | Parameters | Listed | Device | Finish
