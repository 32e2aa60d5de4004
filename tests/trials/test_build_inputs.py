"""Which Python files a build reads."""

import pytest

from flaky_numeric.trials.build_inputs import build_inputs
from flaky_numeric.trials.mentions import Mentions

LIBRARY = dict.fromkeys(("k/__init__.py", "k/config.py", "k/utils.py", "k/logging.py"), "")


@pytest.mark.parametrize(
    ("files", "inputs"),
    [
        ({"setup.py": "runpy.run_path('k/config.py')"}, {"k/config.py"}),
        ({"setup.py": "from k import config"}, {"k/config.py"}),
        ({"setup.py": "import k.config"}, {"k/config.py"}),
        (
            {"src/CMakeLists.txt": "COMMAND python gen.py", "k/gen.py": "from .config import TYPE"},
            {"k/gen.py", "k/config.py"},
        ),
        ({"setup.py": "import logging\nfrom torch.utils import cpp_extension\nopen('k/__init__.py')"}, set()),
        ({"example.py": "import k.config"}, set()),
    ],
)
def test_a_build_reads_what_its_files_name_or_import(project, files, inputs):
    assert build_inputs(Mentions(project.commit(LIBRARY | files).root)) == inputs
