"""Hands on the records that the probe defines."""

from flaky_numeric.probe.traces import Errors as Errors
from flaky_numeric.probe.traces import Indices as Indices
from flaky_numeric.probe.traces import Side as Side
from flaky_numeric.probe.traces import Sides as Sides
from flaky_numeric.probe.traces import Step as Step
from flaky_numeric.probe.traces import Trace as Trace
from flaky_numeric.probe.traces import Traced as Traced
