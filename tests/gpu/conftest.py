"""Sets up the tests that need a GPU. Run them with `scripts/test -m gpu`."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _skip_without_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def project(project):
    return project.with_all_hash_seeds()
