"""The recorder's quick look at the settings misses no change."""

import pytest
import torch  # noqa: F401

from flaky_numeric.probe import settings
from flaky_numeric.probe.snapshots import Snapshots


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("torch.default_dtype", "float64"),
        ("torch.backends.cudnn.rnn.fp32_precision", "ieee"),
        ("env.TRITON_INTERPRET", "1"),
    ],
)
def test_a_change_and_its_undoing_are_seen(name, value):
    snapshots = Snapshots()
    before = snapshots.take()
    try:
        settings.write(name, value)
        assert settings.changes(before, snapshots.take()) == {name: value}
    finally:
        settings.restore(before)
    assert snapshots.take() == before
