import torch
from kernels import running_mean


def test_running_mean(values):
    torch.testing.assert_close(running_mean(values), values.mean(0), atol=5e-4, rtol=0)
