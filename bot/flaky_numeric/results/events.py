"""The events that the probe journals, in a record and in a trial alike."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import Change, Conditions, Location, RandomState, Settings
from flaky_numeric.model.state import LeftState
from flaky_numeric.model.traces import Traced
from flaky_numeric.model.trials import Comparison
from flaky_numeric.probe.journal import FORMAT


class _Event(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower):
    process: str


class Changed(msgspec.Struct, frozen=True):
    name: str
    value: str | None
    location: Location | None = None
    by_test_code: bool | None = None
    called_from: Location | None = None
    default: str | None = None

    def by(self, culprit: str) -> Change:
        return Change(by=culprit, **msgspec.structs.asdict(self))


class Session(_Event, frozen=True):
    format: int
    options: tuple[str, ...] = ()
    """In a record, those that pytest was given; in a trial, those that undo the project's `addopts`."""
    directory: str = "."
    """Where pytest was started, from its rootdir."""
    runner_labels: tuple[str, ...] = ()
    leg: str = ""
    rootdir: str | None = None
    """From the top of its git repository."""
    files_from: str | None = None
    """If an argument lies outside the rootdir: where pytest was started, from the top of its git repository.
    Ids do not say where such tests are, so each event of a module or a test has its `file` from there."""
    conditions: Conditions | None = None


class Import(_Event, frozen=True):
    module: str
    status: str
    text: str = ""
    changes: tuple[Changed, ...] = ()
    file: str = ""


class Start(_Event, frozen=True):
    test: str
    file: str = ""


class End(_Event, frozen=True):
    test: str
    seconds: float
    file: str = ""
    failures: tuple[str, ...] = ()
    output: str = ""
    """In a trial only: what a failing victim printed."""
    failed_subtests: tuple[str, ...] = ()
    """In a trial only."""
    failed_in_checks: bool = False
    stack: tuple[Location, ...] = ()
    """In a trial only: these two make `Attempt.stopped_at`."""
    skip: str | None = None
    comparisons: tuple[Comparison, ...] = ()
    changes: tuple[Changed, ...] = ()
    settings: Settings = {}
    random_state: RandomState = {}
    parameters: str = ""
    worker_variables: Mapping[str, str] = {}
    needs_its_worker: bool = False
    drew: frozenset[str] = frozenset()
    module_drew: bool = False
    draws: str = ""
    seed: int | None = None
    own_seeds: tuple[int, ...] = ()
    has_unswept_randomness: bool = False
    allocations: tuple[Location, ...] = ()
    traced: Traced = Traced()


class Left(_Event, frozen=True):
    """What a survey found."""

    state: tuple[LeftState, ...]


class Refusal(_Event, frozen=True):
    """An intervention did not take effect."""

    reason: str


class Missing(_Event, frozen=True):
    """A victim's function was collected, but not with its parameters."""

    test: str
    options: tuple[str, ...] = ()
    """Those of the project's own options that may be needed for it."""


class Parameters(_Event, frozen=True):
    """In a trial only: a digest of each test's parameters, for a victim's function."""

    function: str
    digests: Mapping[str, str]


class Listed(_Event, frozen=True):
    """The tests that a command line chooses."""

    tests: tuple[str, ...]
    options: tuple[str, ...]
    secret_options: tuple[str, ...]
    rootdir: str


class Device(_Event, frozen=True):
    name: str
    versions: Mapping[str, str] = {}
    count: int | None = None


class Finish(_Event, frozen=True):
    stopped: bool = False
    """Before all tests had run, as by `-x` or an interrupt."""
    failed_hooks: tuple[str, ...] = ()
    preloadable: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """If it was asked for them: the installed modules that the project imported, in order."""
    moved_variables: bool = False
    drew_on_import: frozenset[str] = frozenset()
    seeds_on_import: tuple[int, ...] = ()
    listed: tuple[str, ...] = ()
    orders: Mapping[str, int] = {}
    import_seconds: float = 0.0
    """Those of the conftests and the test modules, with all that they import apart from torch."""
    test_seconds: float = 0.0
    holds_gpu_after_imports: bool = False
    environments: tuple[str, ...] = ()
    """The interpreter's prefixes."""
    compile_caches: tuple[str, ...] = ()
    """Where the variables put them in the end, which the project may have had a say in."""
    has_installed_build: bool = False
    """Whether it loaded native code that was installed from a folder or a file."""


Event = Session | Import | Start | End | Left | Refusal | Missing | Parameters | Listed | Device | Finish

# Not strict, so that "nan" and "inf" are read as floats.
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event, strict=False)


def read_events(path: Path) -> Iterator[Event]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            # A last line without its end was being written when the process was killed.
            if not line.strip() or not line.rstrip().endswith("}"):
                continue
            try:
                event = _DECODER.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                if not line.endswith("\n"):
                    return
                raise UnusableInput(f"line {number} is not an event: {error}") from error
            if isinstance(event, Session) and event.format > FORMAT:
                raise UnusableInput(f"it has format {event.format}, which needs a newer flaky-numeric")
            yield event
