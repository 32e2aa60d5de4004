"""Tells which names, in which calls, stand for a bound."""

import re
from collections.abc import Mapping
from typing import Literal

from flaky_numeric.probe.shared.thresholds import is_a_score, is_about_resources, words_of

BoundKind = Literal["tolerance", "allowance", "digits", "floor"]
"""What a bound limits. An `allowance` is a share or count of elements that may miss. For `digits` and
`floor`, less is looser.
"""

Parameters = Mapping[str, float | None]

_TOLERANCES = {"tol", "tols", "atol", "atols", "rtol", "rtols", "tolerance", "tolerances", "maxulp", "nulp"}
_LIMITS = {"max", "min", "threshold", "thresholds", "thresh", "bound", "limit", "allowed", "allow"}
_ERRORS = {"err", "error", "diff", "mse", "nmse", "rmse", "mae", "ulp", "ulps"}
_MISSES = {"mismatch", "mismatches", "mismatched", "outlier", "outliers"}

_CHECKER = re.compile(
    r"assert|check|close|compar|verif|valid|match|approx|equal|expect|test|tol|^dict$|partial", re.I
)
_SOLVER = re.compile(
    r"solve|odeint|minimi[sz]e|optim|pinv|rank|lstsq|quad|root|gmres|cg\b|bicg|lbfgs|eig|fit", re.I
)

# The parameters after the two operands, in order, with their defaults. None depends on the dtype.
_CLOSE: Parameters = {"rtol": 1e-5, "atol": 1e-8}
_PARAMETERS: Mapping[str, Parameters] = {
    "allclose": _CLOSE,
    "isclose": _CLOSE,
    "math.isclose": {"rel_tol": 1e-9, "abs_tol": 0},
    "assert_allclose": {"rtol": 1e-7, "atol": 0},
    "assert_close": {"rtol": None, "atol": None},
    "assertEqual": {"msg": None, "rtol": None, "atol": None},
    "assertAlmostEqual": {"places": 7},
    "assert_almost_equal": {"decimal": 7},
    "assert_array_almost_equal": {"decimal": 6},
    "assert_approx_equal": {"significant": 7},
    "approx": {"rel": 1e-6, "abs": 1e-12},
    "assert_array_equal": {"rtol": 0, "atol": 0},
    "torch.equal": {"rtol": 0, "atol": 0},
}
# What torch allows float32. Only a bound above these is surely more than the default.
TORCH_DEFAULTS = {"rtol": 1.3e-6, "atol": 1e-5}


def parameters_of(callee: str) -> Parameters:
    """Return a known assertion's parameters after its two operands, with their defaults."""
    return _PARAMETERS.get(callee) or _PARAMETERS.get(callee.rpartition(".")[2], {})


def bound_kind_of(name: str) -> BoundKind | None:
    """Return the kind of bound that a name stands for, or None if it stands for none."""
    words = words_of(name)
    if is_about_resources(name) or (
        words & {"solver", "convergence", "fault", "retries", "count"} and not words & _MISSES
    ):
        return None
    if words & _MISSES and (len(words) > 1):
        return "allowance"
    if words & _TOLERANCES or (words & _LIMITS and words & _ERRORS):
        return "tolerance"
    if words & _LIMITS and is_a_score(name):
        return "floor"
    return "digits" if name.lower() in ("places", "decimal") else None


def kind_of_argument(name: str, callee: str) -> BoundKind | None:
    """Return the kind of bound that an argument of a call stands for, or None if it stands for none.

    A solver's `tol` says when to stop, not what passes.
    """
    function = callee.rpartition(".")[2]
    if name in parameters_of(callee) and name != "msg":
        return bound_kind_of(name) or ("digits" if name == "significant" else "tolerance")
    if _CHECKER.search(function):
        return "tolerance" if name in ("delta", "prec") else bound_kind_of(name)
    is_telling = name != "tol" and bound_kind_of(name) != "digits" and not _SOLVER.search(function)
    return bound_kind_of(name) if is_telling else None
