"""Tests which Python files a build is taken to read."""

import pytest

from flaky_numeric.runners.provenance.build_inputs import build_inputs, only_uses_the_build
from flaky_numeric.runners.provenance.earlier_steps import EarlierSteps
from flaky_numeric.runners.provenance.project_text import ProjectText

LIBRARY = dict.fromkeys(("k/__init__.py", "k/config.py", "k/utils.py", "k/logging.py", "k/numpy.py"), "")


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
        ({"setup.py": "from k.types import TYPE", "k/types/__init__.py": ""}, {"k/types/__init__.py"}),
        ({"setup.py": "import numpy\nfrom k import __version__"}, set()),
        ({"setup.py": "import flags", "tools/flags.py": ""}, {"tools/flags.py"}),
        ({"k/setup.py": "import config"}, {"k/config.py"}),
        ({"build.py": "import k.config"}, {"k/config.py"}),
        ({"k/build.py": "import k.config"}, set()),
        ({"k/build.py": "import k.config\nif __name__ == '__main__': ..."}, {"k/config.py"}),
        ({"k/build.py": "import k.config", "ci.sh": "python -m k.build"}, {"k/config.py"}),
        ({"setup.py": "sys.path.insert(0, 'k')\nimport config"}, {"k/config.py"}),
        ({"example.py": "import k.config"}, set()),
        ({"setup.py": "\ufeffimport k.config"}, {"k/config.py"}),
        ({"setup.py": "import k.config\nsyntax of a later Python"}, {"k/__init__.py", "k/config.py"}),
        ({"CMakeLists.txt": "find_package(k config)\nadd_library(k utils.cu)"}, set()),
    ],
)
def test_a_build_reads_what_its_files_name_or_import(project, files, inputs):
    project_text = ProjectText(project.commit(LIBRARY | files).root)
    assert build_inputs(project_text, EarlierSteps(project_text).run) == inputs


@pytest.mark.parametrize(
    ("path", "tool", "only_uses"),
    [
        ("bench/tuned.py", "", True),
        ("bench/tuned.py", "from bench import tuned", False),
        ("bench/tuned.py", "import tuned", False),
        ("bench/tuned.py", "from k import tuned", True),
        ("k/tuned.py", "", False),
    ],
)
def test_a_benchmark_that_nothing_names_is_no_part_of_the_build(project, path, tool, only_uses):
    project_text = ProjectText(project.commit({path: "tuned = 1", "tool.py": tool}).root)
    assert only_uses_the_build(path, project_text) is only_uses
