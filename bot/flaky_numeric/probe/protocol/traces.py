"""Defines what the probe can trace in a victim, at the price of running it more slowly."""

from dataclasses import dataclass
from typing import Literal

from .records import Location


@dataclass(frozen=True, slots=True)
class Trace:
    """Asks the probe to trace one subject in the victims."""

    subject: Literal["lines", "operations", "float64", "ties"]
    paths: tuple[str, ...] = ()
    """For `lines`: the files in which to note them."""
    inputs: tuple[int, ...] = ()
    """For `float64`: the operations whose results are the test's inputs, and so count as exact."""
    atol: float = 0.0
    rtol: float = 0.0
    """For `float64`: with `atol`, the bound of the comparison."""


@dataclass(frozen=True, slots=True)
class Step:
    """Describes one of torch's operations, with checksums of its tensors."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    location: Location | None = None
    last_written: tuple[Location | None, ...] = ()
    """For each input, the line at which torch last wrote or allocated its memory."""


@dataclass(frozen=True, slots=True)
class Errors:
    """Holds the errors of one side of a comparison. Each figure is the largest absolute difference."""

    distances: tuple[float, float]
    """The side's distances from the float64 result of the first side, and from that of the second."""
    rounding: float
    """The most that rounding once to the side's type can add."""
    miss: float
    """The side's distance from the other side."""
    gap: float
    """The distance between the two float64 results."""


@dataclass(frozen=True, slots=True)
class Side:
    """Describes one side of a comparison, beside the same calculation in float64."""

    is_followed: bool
    """False where something out of torch's sight computed a part of the side."""
    by_library: bool
    has_arithmetic: bool
    has_steps: bool
    """Whether the side is quantised on the way, so that a tiny difference can become a whole step."""
    has_coarser_inputs: bool
    """Whether the test rounded the inputs for this side alone."""
    bits: int
    """The width of the narrowest type in which the side's result was held."""
    working_bits: int
    """The width of the narrowest type that the side was rounded to before its result."""
    overall: Errors
    at_miss: Errors
    """The errors of the elements whose tolerance is about as tight as that of the worst miss, or tighter."""
    lossiest: Location | None = None
    """The line at which most of the side's rounding error enters, if there is one."""


@dataclass(frozen=True, slots=True)
class Sides:
    """Describes a test's last comparison of two tensors."""

    first: Side
    second: Side
    elements: int
    location: Location | None = None
    rounded_inputs: tuple[int, ...] = ()
    """The operations that both sides start from, if the float64 run did not yet take them as exact."""


@dataclass(frozen=True, slots=True)
class Indices:
    """Describes a test's last comparison of integers that differed."""

    location: Location
    tied_scores: str | None = None
    """If the integers are indices that differ only among equal scores: the name of what holds the scores."""


@dataclass(frozen=True, slots=True)
class Traced:
    """Holds what was traced in one run. A trace fills only the field of its subject."""

    lines: tuple[Location, ...] = ()
    steps: tuple[Step, ...] = ()
    sides: Sides | None = None
    indices: Indices | None = None
