import gc
import os

import pytest
from hypothesis import settings

from support.projects import Project

# The workers keep the cores busy already, and the idle threads of torch and numpy would spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The simulated suites make many objects, and each full collection would also go through torch and scipy.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")
