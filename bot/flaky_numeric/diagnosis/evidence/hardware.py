"""Tells whether a trial ran on the hardware on which CI failed."""

import re

from flaky_numeric.model.results import Case
from flaky_numeric.probe.shared.devices import CPU, UNNAMED, UNNAMED_AMD, model_of

_ANY_GPU = frozenset(("cuda", "hip", "rocm", "xpu", "mps", "metal", "gpu"))
_VENDORS = frozenset(("nvidia", "amd", "intel"))
_SLICE = frozenset(("mig",))
# Each of these words makes a GPU another product than the plain model.
_VARIANTS = _SLICE | {"nvl", "pcie", "ti", "super", "ada", "xt", "xtx"}


def ran_on_ci_device(case: Case, in_trial: str | None) -> bool:
    """Return whether the trial's device is CI's, as exactly as CI's files name it."""
    in_ci = case.device
    if in_ci is None or in_trial is None:
        return in_ci is None
    if in_ci.lower().partition(":")[0] in _ANY_GPU:
        return in_trial != CPU
    if not (case.run.recorded and case.run.device):
        return _fits(_words(in_ci), _words(in_trial))
    if case.run.may_be_on_unnamed_gpu and model_of(in_trial) in (UNNAMED, UNNAMED_AMD):
        return True
    # A record may give the model without its architecture.
    return _words(in_ci) in (_words(in_trial), _words(model_of(in_trial)))


def _fits(stated: frozenset[str], in_trial: frozenset[str]) -> bool:
    """Return whether a name from JUnit, which may be partial such as `H100`, fits the trial's device.

    A name that includes the vendor is taken to be complete enough to name the variant too.
    """
    return stated <= in_trial and (in_trial - stated).isdisjoint(_VARIANTS if stated & _VENDORS else _SLICE)


def _words(device: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", device.lower()))
