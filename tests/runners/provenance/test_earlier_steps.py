"""Tests what a project's own text shows of the steps that ran before its tests."""

import pytest

from flaky_numeric.runners.provenance.earlier_steps import EarlierSteps
from flaky_numeric.runners.provenance.project_text import ProjectText

LIBRARY = {"k/__init__.py": "def save(data): ...", "test_a.py": "import k\nk.save('data')"}
SYNC = "- run: mkdir -p data\n- name: Get data\n  run: aws s3 sync $BUCKET data"
COMMANDS = "[project.scripts]\nk-export = 'k.cli:main'"
TWO_STEPS = "- run: pytest export\n- run: python -m pytest tests"


def steps_of(project, files):
    return EarlierSteps(ProjectText(project.commit(LIBRARY | files).root))


@pytest.mark.parametrize(
    ("files", "may_write"),
    [
        ({}, False),
        ({"ci.yml": "run: python3 -m pytest --folder data"}, False),
        ({"ci.yml": "run: python -c 'import k; print(k.version)'"}, False),
        ({"ci.yml": "run: python -c 'import k; k.prepare()'"}, True),
        ({"ci.yml": "run: python - <<EOF"}, True),
        ({"ci.yml": "run: python -m k $OUT", "k/__main__.py": "from . import cli"}, True),
        ({"Makefile": "all:\n\tmkdir data && k-convert data/model"}, True),
        ({"Makefile": "all:\n\tcurl -o data/model $URL"}, False),
        ({"kernel.cu": "float *data;"}, False),
        ({"export.py": "numpy.save(f'{sys.argv[1]}/{name}', weights)"}, True),
        ({"export.py": "numpy.save(name, weights)", "ci.yml": SYNC}, False),
        ({"export.py": "numpy.save(f'data/{name}', weights)", "ci.yml": SYNC}, True),
        ({"k/cache.py": "save('data/model')"}, True),
        ({"get.py": "import hub\nhub.download().save('data/model')"}, False),
        ({"get.py": "import k\nk.pack(hub.download()).save('data/model')"}, True),
        ({"get.py": "import hub, k\nk.pack(hub.download()).save('data/model')"}, True),
        ({"get.py": "import os.k as k\nhub.download().save('data/model')"}, False),
        ({"make.py": "save(path)", "conftest.py": "# We download data/model first."}, True),
        ({"make.py": "import k", "ci.sh": "curl -O $URL/model\npython make.py data"}, True),
        ({"pyproject.toml": COMMANDS}, True),
        ({"pyproject.toml": COMMANDS, "test_a.py": "", "ci.yml": SYNC}, False),
        ({"pyproject.toml": COMMANDS, "test_a.py": "", "ci.yml": SYNC, "k/a.py": "save('data/' + a)"}, True),
        ({"ci.yml": TWO_STEPS}, True),
        ({"ci.yml": "- run: uv run pytest export/test_a.py\n- run: flaky-numeric run -- pytest"}, True),
        ({"ci.yml": "- run: |\n    cd export\n    pytest\n- run: pytest"}, True),
        ({"ci.yml": "run: pytest", "tox.ini": "commands = pytest {posargs}", "env.yml": "- pytest"}, False),
        ({"ci.yml": "run: tox", "tox.ini": "commands =\n  pytest export\n  pytest tests"}, True),
        ({"ci.sh": "A=1 pytest export && .venv/bin/pytest"}, True),
        ({"ci.yml": "- run: pip install pytest numpy\n- name: Run pytest now\n  run: pytest"}, False),
        ({"ci.yml": "run: pytest", "requirements.txt": "pytest\npytest >= 8\npytest-cov"}, False),
        (
            {"ci.sh": "curl -o data/model $URL\nuv run pytest data/test_b.py", "data/test_b.py": "import k"},
            False,
        ),
        ({"make.py": "save(path)", "ci.sh": "tar xzf data.tgz"}, False),
        ({"make.py": "save(path)", "ci.sh": "tar czf out.tgz data"}, True),
        ({"make.py": "save(path)", "ci.sh": "aws s3 cp --recursive s3://bucket/a data"}, False),
        ({"make.py": "save(path)", "ci.sh": "aws s3 cp --recursive data s3://bucket/a"}, True),
        ({"download.py": "import hub", "ci.sh": "python download.py data"}, False),
        ({"download.py": "import k", "ci.sh": "python ./download.py \\\n  data"}, True),
    ],
)
def test_a_file_is_data_only_if_no_step_can_have_made_it(project, files, may_write):
    assert steps_of(project, files).may_write("data/model", among_many=False) is may_write


@pytest.mark.parametrize(
    ("command", "is_run"),
    [
        ("python3 -u k/codegen.py out", True),
        ("$(PYTHON) -m k.codegen", True),
        ('cd k && uv run "$PWD/codegen.py"', True),
        ("python -m pytest k/codegen.py", False),
        ("python k/old_codegen.py", False),
    ],
)
def test_a_script_is_run_by_its_path_or_as_a_module(project, command, is_run):
    assert steps_of(project, {"k/codegen.py": "", "ci.sh": command}).run("k/codegen.py") is is_run
