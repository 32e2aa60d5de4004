"""Hands on the records that the probe defines."""

from flaky_numeric.probe.measurement import LESS_IS_BETTER as LESS_IS_BETTER
from flaky_numeric.probe.measurement import LOOSE_BOUND as LOOSE_BOUND
from flaky_numeric.probe.measurement import NEAR_RATIO as NEAR_RATIO
from flaky_numeric.probe.measurement import NEAR_RATIO_OF_LOOSE_BOUND as NEAR_RATIO_OF_LOOSE_BOUND
from flaky_numeric.probe.measurement import SPARSE_SHARE as SPARSE_SHARE
from flaky_numeric.probe.measurement import Measurement as Measurement
from flaky_numeric.probe.measurement import Rule as Rule
from flaky_numeric.probe.measurement import Severity as Severity
from flaky_numeric.probe.measurement import badness as badness
from flaky_numeric.probe.measurement import worst_severity as worst_severity
