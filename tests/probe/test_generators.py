"""CUDA's generators exist only once it has started. CPU tensors stand in for their states."""

from types import SimpleNamespace

import numpy
import torch

from flaky_numeric.probe import generators


def test_a_generator_that_starts_during_a_test_is_taken_at_its_seed(monkeypatch):
    seed, offset = [7] * 8, [4, *[0] * 7]
    started = SimpleNamespace(get_state=lambda: torch.tensor(seed + offset, dtype=torch.uint8))
    monkeypatch.setattr(torch.cuda, "default_generators", [started] * 2)
    state = generators.with_late_starters({"cuda:0": "taken before"})
    assert (state["cuda:0"], state["cuda:1"].tolist()) == ("taken before", seed + [0] * 8)


def test_numpys_state_is_taken_whole_whatever_was_taken_before():
    for seed, normals in ((0, 0), (0, 0), (0, 2), (0, 1), (0, 2), (1, 0), (0, 0)):
        numpy.random.seed(seed)
        numpy.random.randn(normals)
        assert (
            generators.encode(generators.capture())["numpy"]
            == generators.encode({"numpy": numpy.random.get_state()})["numpy"]
        )
