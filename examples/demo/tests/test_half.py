import torch


def test_half_layer():
    torch.set_default_dtype(torch.float16)
    assert torch.nn.Linear(4, 4).weight.dtype == torch.float16
