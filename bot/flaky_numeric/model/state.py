"""Hands on the records that the probe defines."""

from flaky_numeric.probe.plan import Survey as Survey
from flaky_numeric.probe.records import LeftState as LeftState
