"""Measures the comparisons of torch, numpy, `approx` and unittest from inside, so that no alias escapes.

`torch.allclose` is left alone: replacing it breaks scripting, pickling and `__torch_function__` tables.
"""

import functools
import inspect
import linecache
from collections.abc import Callable
from typing import Any

from ..import_hooks import when_imported
from ..shared.paths import innermost_project_frame
from ..shared.thresholds import is_about_resources
from . import collector, operands, ratios
from .checks import threshold

__unittest = True  # Keeps our frames out of unittest's tracebacks.

_ORDERINGS = {"assertLess": "lt", "assertLessEqual": "le", "assertGreater": "gt", "assertGreaterEqual": "ge"}


def install() -> None:
    """Wrap each library's assertions once that library is imported."""
    when_imported("torch", _guard_compilation)
    when_imported("torch.testing._comparison", _patch_torch)
    when_imported("numpy.testing._private.utils", _patch_numpy)
    when_imported("pytest", lambda pytest: _observe(type(pytest.approx(1.0)), "__eq__", _of_approx))
    when_imported("unittest", _patch_unittest)


def _patch_unittest(unittest: Any) -> None:
    _observe(unittest.TestCase, "assertAlmostEqual", _of_almost_equal)
    for name, relation in _ORDERINGS.items():
        _observe(unittest.TestCase, name, functools.partial(_of_ordering, relation))


def _observe(owner: Any, name: str, compute: Callable[..., ratios.Figures | None]) -> None:
    """Wrap a check so that it runs as before and alone decides, and `compute` then measures its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if collector.is_compiling() or collector.active is None:
            return original(*args, **kwargs)
        passed = False
        try:
            result = original(*args, **kwargs)
            passed = result is not False
            return result
        finally:
            collector.measure(passed, lambda: compute(*args, **kwargs))

    setattr(owner, name, observed)


def _guard_compilation(torch: Any) -> None:
    collector.is_compiling = torch.compiler.is_compiling


def _patch_torch(comparison: Any) -> None:
    def of_tensors(_pair: object, actual: Any, expected: Any, **options: Any) -> ratios.Figures | None:
        return ratios.of_tensors(actual, expected, options["rtol"], options["atol"], options["equal_nan"])

    def of_numbers(pair: Any) -> ratios.Figures | None:
        return ratios.of_scalars(pair.actual, pair.expected, pair.rtol, pair.atol)

    _observe(comparison.TensorLikePair, "_compare_regular_values_close", of_tensors)
    _observe(comparison.NumberPair, "compare", of_numbers)


def _patch_numpy(utils: Any) -> None:
    def of_arrays(comparison: Any, actual: Any, expected: Any, *_: Any, **__: Any) -> ratios.Figures | None:
        if collector.on_arrays:
            collector.on_arrays(actual, expected)
        # The tolerances are known only to the closure that numpy's assertion hands down.
        names = comparison.__code__.co_freevars if inspect.isfunction(comparison) else ()
        if not {"decimal", "rtol"}.intersection(names):
            return None  # An exact comparison, as by `assert_array_equal`, has no tolerance.
        known = {name: cell.cell_contents for name, cell in zip(names, comparison.__closure__, strict=True)}
        if "decimal" in known:
            return ratios.of_arrays(actual, expected, 0, 1.5 * 10.0 ** -known["decimal"], True)
        return ratios.of_arrays(actual, expected, known["rtol"], known["atol"], known["equal_nan"])

    _observe(utils, "assert_array_compare", of_arrays)


def _of_approx(approx: Any, actual: Any) -> ratios.Figures | None:
    expected = operands.as_number(approx.expected)
    if expected is None or not _is_a_tolerance():
        return None
    return ratios.of_scalars(actual, expected * 1.0, 0, approx.tolerance, "max")


def _of_almost_equal(
    _case: object, first: Any, second: Any, places: int | None = None, msg: object = None, delta: Any = None
) -> ratios.Figures | None:
    if not _is_a_tolerance() or type(first) is int:
        return None
    allowed = 0.5 * 10.0 ** -(7 if places is None else places) if delta is None else delta
    return ratios.of_scalars(first, second, 0, allowed, "max")


def _of_ordering(relation: str, _case: object, a: Any, b: Any, msg: object = None) -> ratios.Figures | None:
    return threshold(a, b, relation, _calling_line())


def _is_a_tolerance() -> bool:
    return not is_about_resources(_calling_line())


def _calling_line() -> str:
    frame = innermost_project_frame()
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
