"""Defines the report, which the commands write as JSON and from which alone a comment is rendered.

Fields of type `Prose` are our own sentences, with users' text between backticks. A report can come from a
fork, so a renderer trusts neither part.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from flaky_numeric.model.results import Kind, NearMiss
from flaky_numeric.probe.protocol.measurement import Measurement, Severity
from flaky_numeric.probe.protocol.records import Location, StateChange

SCHEMA = 1

Prose = str

Verdict = Literal[
    "not-rerun",
    "collateral",
    "regression",
    "intermittent-bug",
    "needs-predecessor",
    "nondeterministic",
    "rng-order",
    "leaked-state",
    "seed-sensitive",
    "reproducible",
    "not-reproduced",
    "inconclusive",
]


# Readers accept other values too, which a later release may add.
Mechanism = Literal[
    "code-change",
    "setting",
    "variable",
    "attribute",
    "compiler-cache",
    "files",
    "random-inputs",
    "nondeterminism",
    "hash-seed",
    "uninitialised-memory",
]


Difference = Literal["result", "unseen-write", "other-operation"]
Reading = Literal["within-rounding", "reference-imprecise", "less-accurate", "formula-differs"]


def quoted(text: object) -> Prose:
    """Put users' text on one line between backticks, so that it can stand inside `Prose`."""
    return "`" + " ".join(str(text).replace("`", "'").split()) + "`"


@dataclass(frozen=True, slots=True)
class Experiment:
    """Sums up the runs of a test under one condition, as one row of the table."""

    label: Prose
    runs: int
    failed: int
    measurement: Measurement | None = None
    """The worst of the runs."""
    as_in_ci: bool = False
    """Whether the error equals CI's."""
    device: str | None = None
    note: Prose = ""
    """A remark, such as why runs were not counted, or that an arm made no difference."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Names the line to open first."""

    path: str
    line: int
    commit: str | None = None
    """The commit that brought the line, where commits were searched."""


@dataclass(frozen=True, slots=True)
class Lines:
    """Names some changed lines of the checkout or, for a deletion, the line that follows it."""

    path: str
    line: int
    last: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" + (f"-{self.last}" if self.last > self.line else "")

    def overlaps(self, other: "Lines") -> bool:
        return self.path == other.path and self.line <= other.last and other.line <= self.last


@dataclass(frozen=True, slots=True)
class Edit:
    """Describes the part of the change that makes the test worse."""

    lines: tuple[Lines, ...] = ()
    """The smallest set of changed lines that gives the error."""
    commit: str | None = None
    is_only_cause: bool | None = None
    """Whether the test does as well as on the base without that set."""
    suspects: tuple[Lines, ...] = ()
    """The changed lines that the test may execute, where no set was proven or it has only imports."""


@dataclass(frozen=True, slots=True)
class Operation:
    """Names the operation at which two runs on the same inputs first differ."""

    name: str
    location: Location
    difference: Difference


@dataclass(frozen=True, slots=True)
class Precision:
    """Compares both sides with the reference in float64. Each figure is the largest absolute difference."""

    reading: str
    """A `Reading`."""
    kernel: float | None = None
    reference: float | None = None
    """The reference's own rounding error. It and `kernel` are None if the sides could not be told apart."""
    formulas: float | None = None
    """The difference between the two sides in float64. None where the kernel could not be followed."""
    location: Location | None = None
    """Where most of the worse side's rounding error enters."""


@dataclass(frozen=True, slots=True)
class Tie:
    """Records that the compared values are indices, which differ only among equal scores."""

    scores: str
    location: Location
    runs: int
    """How many failing runs were looked at. All had such a tie."""


@dataclass(frozen=True, slots=True)
class Spread:
    """Describes how the error varies over seeds, or over repeats of the same inputs."""

    over: Literal["seeds", "repeats"]
    runs: int
    failed: int
    rate_low: float
    rate_high: float
    """With `rate_low`, the 95% interval of the failure rate."""
    ratios: tuple[float, ...] = ()
    base_ratios: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Suggestion:
    """Describes a wider bound that the measured noise would stay under."""

    bound: str
    """The bound in the assertion's own terms, such as `atol=0.0034, rtol=0` or `< 0.19`."""
    factor: float
    samples: int
    failure_rate: float
    """The share of runs that are expected to miss the bound, at most."""


@dataclass(frozen=True, slots=True)
class Finding:
    """Holds the verdict on one failure, and all that supports it."""

    test: str
    kind: Kind
    verdict: Verdict
    flaky: bool = False
    introduced: bool | None = None
    mechanism: str | None = None
    """What was proven: a `Mechanism`."""
    origin: Origin | None = None
    edit: Edit | None = None
    operation: Operation | None = None
    precision: Precision | None = None
    tie: Tie | None = None
    key: str = ""
    """`classname::name` as JUnit has it."""
    digest: str = ""
    """A digest of CI's message. With `key`, it tells which failure in a JUnit file this finding is about."""
    source: str = ""
    message: str = ""
    examples: tuple[str, ...] = ()
    """The calls that Hypothesis printed as falsifying."""
    location: Location | None = None
    measurement: Measurement | None = None
    severity: Severity = "unmeasured"
    device: str | None = None
    """CI's device where that is known, and otherwise the one that the reruns had."""
    passed_on: tuple[str, ...] = ()
    passed_on_retry: bool = False
    seeds_in_ci: tuple[int, ...] = ()
    seeds: tuple[int, ...] = ()
    """The seeds of a sweep that failed the test, or else CI's seeds."""
    trials: tuple[Experiment, ...] = ()
    suspects: tuple[str, ...] = ()
    predecessors: tuple[str, ...] = ()
    leaked: tuple[StateChange, ...] = ()
    ruled_out: tuple[StateChange, ...] = ()
    spread: Spread | None = None
    suggestion: Suggestion | None = None
    patch: str | None = None
    """A unified diff that was verified by rerun. Its paths are from the top of the repository."""
    patch_trials: tuple[Experiment, ...] = ()
    """The trials that verified the patch."""
    patch_note: Prose | None = None
    """Why there is no patch although one was asked for, or what else to know of the patch."""
    repro: str | None = None
    notes: tuple[Prose, ...] = ()
    """What the other fields do not say. Under `inconclusive`, the first note is the reason."""
    group: str | None = None
    """For a regression or an unfinished study: the first of several tests that behaved alike."""
    is_risk: bool = False
    """Whether the test is green, and the failure is one that a scan brought about."""
    has_lucky_seed: bool = False
    """For a risk: whether the test passes with a seed of its own, and so does not fail in CI yet."""


@dataclass(frozen=True, slots=True)
class Margin:
    """Says how near a comparison of a green test comes to its bound, in multiples of that bound."""

    test: str
    location: Location
    runs: int
    worst: float
    mean: float
    base_mean: float | None = None
    device: str | None = None


@dataclass(frozen=True, slots=True)
class Drift:
    """Describes a green test whose error the change makes larger, by the means over `runs` on each side."""

    test: str
    location: Location
    runs: int
    ratio: float
    base_ratio: float
    error: float | None = None
    base_error: float | None = None
    edit: Edit | None = None
    device: str | None = None


@dataclass(frozen=True, slots=True)
class Coverage:
    """Says what one scan has looked at."""

    tests: int = 0
    """The number of tests that the scan was given, or that its shard has."""
    ran: int = 0
    skipped: int = 0
    edited: int | None = None
    """With a base: the number of tests that the change adds or edits."""
    swept: int = 0
    """The number of tests that got other seeds and passed with all of them."""
    fewest_seeds: int = 0
    rate_high: float | None = None
    """The 95% bound on the failure rate of a test that passed with `fewest_seeds`."""
    median_seeds: int = 0
    median_rate_high: float | None = None
    tied_to_seed: tuple[str, ...] = ()
    """The tests whose expected values seem to belong to their own seed."""
    out_of_reach: tuple[str, ...] = ()
    """The tests whose results differ between processes, and not with the seed."""
    forced: tuple[str, ...] = ()
    """The leaked settings that were forced on other tests."""
    compared: int | None = None
    """With a base: the number of tests whose errors were compared with the base's."""
    failing: tuple[str, ...] = ()
    """The tests that failed on their own inputs and with every seed that they got."""
    timed_out: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()
    """The tests that failed or did worse beside other tests, but were not seen to in fresh processes."""
    is_complete: bool = True
    """False where the budget or a signal left something undone."""
    device: str | None = None


@dataclass(frozen=True, slots=True)
class ToleranceChange:
    """Describes a bound that the change loosens."""

    path: str
    line: int
    name: str
    old: float | None
    """The earlier value. None where there was no such allowance, or a default that is not known."""
    new: float
    factor: float | None = None
    scope: str = ""
    """The function or class that holds the bound, such as `TestGemm::test_half`."""
    needed: float | None = None
    """The value that the touched tests were measured to need."""


@dataclass(frozen=True, slots=True)
class Cost:
    seconds: float = 0.0
    processes: int = 0
    tests_executed: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.seconds + other.seconds,
            self.processes + other.processes,
            self.tests_executed + other.tests_executed,
        )


@dataclass(frozen=True, slots=True)
class Report:
    schema: int = SCHEMA
    findings: tuple[Finding, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()
    tolerance_changes: tuple[ToleranceChange, ...] = ()
    risks: tuple[Finding, ...] = ()
    drift: tuple[Drift, ...] = ()
    margins: tuple[Margin, ...] = ()
    """The thinnest margins that a scan measured."""
    scans: tuple[Coverage, ...] = ()
    tests: int = 0
    devices: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    commit: str | None = None
    base: str | None = None
    """The commit that was compared with."""
    job: str | None = None
    """The name of the job in a matrix. Of two reports with one `job`, the later `attempt` counts."""
    attempt: int = 1
    run: int | None = None
    """The id of the workflow's run, on GitHub."""
    directory: str = "."
    """The project's root, from the top of its repository. The report's paths are relative to it."""
    warnings: tuple[Prose, ...] = ()
    unread: tuple[str, ...] = ()
    """Files and patterns whose results are missing, wholly or in part."""
    cost: Cost = Cost()

    @property
    def findings_and_risks(self) -> tuple[Finding, ...]:
        return (*self.findings, *self.risks)
