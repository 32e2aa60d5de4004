import torch
from kernels import gelu


def test_gelu():
    torch.backends.cudnn.benchmark = True
    grid = torch.linspace(-4, 4, 1000)
    torch.testing.assert_close(gelu(grid), torch.nn.functional.gelu(grid), atol=1e-3, rtol=0)
