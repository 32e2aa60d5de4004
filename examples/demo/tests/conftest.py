import pytest
import torch


@pytest.fixture
def values():
    generator = torch.Generator().manual_seed(1234)
    drawn = torch.randn(64, 1000, generator=generator, dtype=torch.float32)
    return drawn.to("cuda" if torch.cuda.is_available() else "cpu")
