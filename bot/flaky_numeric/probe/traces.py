"""What the probe can trace in a victim, at the price of running it more slowly."""

from dataclasses import dataclass
from typing import Literal

from .records import Location


@dataclass(frozen=True, slots=True)
class Trace:
    """What to trace."""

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
    """One of torch's operations, with checksums of its tensors."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    location: Location | None = None
    last_written: tuple[Location | None, ...] = ()
    """For each input, the line at which torch last wrote or allocated its memory."""


@dataclass(frozen=True, slots=True)
class Errors:
    """Of one side. Each figure is the largest absolute difference."""

    distances: tuple[float, float]
    """From the float64 result of the first side, and of the second."""
    rounding: float
    """The most that rounding once to the side's type can add."""
    miss: float
    """From the other side."""
    gap: float
    """Between the two float64 results."""


@dataclass(frozen=True, slots=True)
class Side:
    """One side of a comparison, beside the same calculation in float64."""

    is_followed: bool
    """False where something out of torch's sight computed a part of it."""
    by_library: bool
    has_arithmetic: bool
    has_steps: bool
    """Whether it is quantised on the way, so that a tiny difference can become a whole step."""
    has_coarser_inputs: bool
    """Whether the test rounded the inputs for this side alone."""
    bits: int
    """Of the narrowest type in which its result was held."""
    working_bits: int
    """Of the narrowest type that it was rounded to before that."""
    overall: Errors
    at_miss: Errors
    """Of the elements whose tolerance is about as tight as that of the worst miss, or tighter."""
    lossiest: Location | None = None
    """The line at which most of its rounding error enters, if there is one."""


@dataclass(frozen=True, slots=True)
class Sides:
    """The last comparison of two tensors."""

    first: Side
    second: Side
    elements: int
    location: Location | None = None
    rounded_inputs: tuple[int, ...] = ()
    """The operations that both sides start from, if the float64 run did not yet take them as exact."""


@dataclass(frozen=True, slots=True)
class Indices:
    """The last comparison of integers that differed."""

    location: Location
    tied_scores: str | None = None
    """If they are indices that differ only among equal scores: what holds the scores."""


@dataclass(frozen=True, slots=True)
class Traced:
    """What was seen in one run."""

    lines: tuple[Location, ...] = ()
    steps: tuple[Step, ...] = ()
    sides: Sides | None = None
    indices: Indices | None = None
