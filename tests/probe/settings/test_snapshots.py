"""Tests that the recorder's quick look at the settings misses no change."""

import sys
from types import SimpleNamespace

import pytest
import torch

from flaky_numeric.probe import settings
from flaky_numeric.probe.settings.snapshots import Snapshots


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("torch.default_dtype", "float64"),
        ("torch.backends.cudnn.rnn.fp32_precision", "ieee"),
        ("torch.backends.cuda.preferred_rocm_fa_library", "aotriton"),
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


def test_a_library_that_is_put_back_is_no_leak():
    before, choose = settings.snapshot(), torch.backends.cuda.preferred_blas_library
    at_first = choose()
    choose("ck")
    choose(at_first)
    assert settings.snapshot() == before


def test_the_device_of_the_default_tensor_type_is_seen(monkeypatch):
    monkeypatch.setattr(torch._C, "_get_default_device", lambda: "cuda")
    assert settings.read("torch.default_tensor_type") == "cuda"


def test_resetting_a_variable_resets_the_triton_knob_that_set_it(monkeypatch):
    group = type("Knobs", (), {"fp32_default": SimpleNamespace(key="TRITON_F32_DEFAULT")})()
    group.fp32_default = "tf32"
    monkeypatch.setitem(sys.modules, "triton.knobs", SimpleNamespace(language=group))
    monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32")
    settings.write("env.TRITON_F32_DEFAULT", None)
    assert not vars(group)
