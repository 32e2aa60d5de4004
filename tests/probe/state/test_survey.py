"""Tests a survey in real processes: what it finds, who wrote that, and that resetting and forcing work."""

from dataclasses import replace

import pytest

from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.plan import Survey
from support.projects import Project
from support.running import outcome_of

FILES = {
    "lib.py": """
        import functools, math, types

        options = types.SimpleNamespace(fast=False, level=0)
        _table = None

        def set_level(level):
            options.level = level

        def table(dtype):
            global _table
            if _table is None:
                _table = dtype
            return _table

        @functools.cache
        def scale():
            return 2 if options.fast else 1

        class Model:
            training = False
        """,
    "model.py": "",
    "late.py": "eps = 1\n",
    "test_a.py": """
        import math, os, numpy, pytest, lib, model as _

        SHARED, OVERWRITTEN = numpy.zeros(2), numpy.zeros(2)

        @pytest.fixture(scope="module")
        def model():
            return lib.Model()

        def test_leaks(model, tmp_path):
            os.environ["MY_SWITCH"] = "s3cret-value"
            lib.options.fast = True
            lib.set_level(3)
            lib.table("half"), lib.scale()
            model.training = True
            math.erf = lambda x: x
            import late
            late.eps = 2
            SHARED[0] = 1
            numpy.copyto(OVERWRITTEN, 1)
            (tmp_path.parent / "left").write_text("x")

        def test_victim(model, tmp_path):
            import late
            wrong = [
                "MY_SWITCH" in os.environ, lib.options.fast, lib.options.level, lib._table, lib.scale() - 1,
                model.training, math.erf(9) - 1, late.eps - 1, SHARED[0], OVERWRITTEN[0],
                (tmp_path.parent / "left").exists(),
            ]
            if count := sum(map(bool, wrong)):
                raise ValueError(count)
        """,
}
AFTER = Trial(("test_a.py::test_victim",), ("test_a.py::test_leaks",))


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    pytest.importorskip("numpy")
    project = Project(tmp_path_factory.mktemp("survey") / "project").write(FILES)
    return project, outcome_of(project, replace(AFTER, survey=Survey())).left


def test_each_kind_is_found_with_its_line_and_its_writer(surveyed):
    project, left = surveyed
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert {
        state.change.name: (state.change.kind, str(state.change.location), state.change.by_test_code)
        for state in located
    } == {
        "env.MY_SWITCH": ("variable", "test_a.py:10", True),
        "lib.options.fast": ("attribute", "test_a.py:11", True),
        "lib.options.level": ("attribute", "lib.py:7", True),
        "lib._table": ("attribute", "lib.py:12", False),
        "lib.scale": ("cache", "lib.py:15", False),
        "model.training": ("shared", "test_a.py:14", True),
        "math.erf": ("attribute", "test_a.py:15", True),
        "late.eps": ("attribute", "test_a.py:17", True),
        "test_a.SHARED": ("shared", "test_a.py:18", True),
        "test_a.OVERWRITTEN": ("shared", "test_a.py:19", False),
        "left": ("file", "test_a.py:20", True),
    }
    assert not any(
        "s3cret" in f"{state.change.name} {state.change.value} {state.change.before}" for state in located
    )


def test_resetting_all_of_it_lets_the_victim_pass(surveyed):
    project, left = surveyed
    assert outcome_of(project, replace(AFTER, survey=Survey(reset=left))).attempts[0].status == "passed"


def test_literals_are_forced_without_the_predecessor(surveyed):
    project, left = surveyed
    (attempt,) = outcome_of(project, Trial(AFTER.victims, survey=Survey(force=left))).attempts
    # The six literals, and the cached function that reads one of them.
    assert attempt.failure.message == "ValueError: 7"


def test_an_import_is_surveyed_but_not_what_a_library_does_to_itself(project):
    project.write(
        {
            "pkg/__init__.py": "from pkg.core import registry, options\nimport pkg.plugin\n",
            "pkg/core.py": "registry, options = [], {'fast': False}\n",
            "pkg/plugin.py": "from pkg.core import registry\nregistry.append(1)\n",
            "test_a.py": "import pkg\npkg.options['fast'] = True\n",
            "test_b.py": "import pkg\ndef test_b(): pass\n",
        }
    )
    trial = Trial(("test_b.py::test_b",), imports=("test_a.py",), survey=Survey(from_imports=True))
    assert [state.change.name for state in outcome_of(project, trial).left] == ["pkg.options['fast']"]


def test_a_reset_never_deletes_a_file_that_was_there(project):
    tests = "def test_a(): open('data.txt', 'a').write('x')\ndef test_b(): pass\n"
    project.write({"data.txt": "mine", "test_a.py": tests})
    trial = Trial(("test_a.py::test_b",), ("test_a.py::test_a",), survey=Survey())
    (file,) = outcome_of(project, trial).left
    outcome_of(project, replace(trial, survey=Survey(reset=(file,))))
    assert (project.root / "data.txt").read_text() == "minexx"


SIDE_EFFECTS = {
    "switch.py": "import os\nFAST = 'FAST' in os.environ\n",
    "lib.py": """
        import numpy

        low, steps, level, tables, GAINS = False, 20, 0, {}, numpy.ones(4)

        def matmul(size):
            global low
            low = size * size > 8

        def set_mode(mode):
            global steps
            if mode == "fast":
                steps = 2

        def set_level(new):
            global level
            level = new

        def table(name):
            tables[name] = len(name) * 2

        def gains():
            return GAINS[:2]

        class Solver:
            options = {}
            dtype = None

            def set_option(self, name, value):
                self.options[name] = value

        DEFAULTS, flags = {"terms": 9}, {}

        class Exp:
            def __init__(self, options=DEFAULTS, seen=[]):
                self.options = options
                seen.append(1)

        def enable(name):
            flags[name] = True

        def note(array):
            Solver.dtype = array.ndim
        """,
    "test_a.py": """
        from unittest import mock
        import fractions, importlib, os, lib, switch

        def test_leaks():
            lib.matmul(9)
            with mock.patch.object(lib, "low", False):
                pass
            lib.set_mode("fast")
            lib.set_mode("exact")
            lib.set_level(1)
            lib.set_level(2)
            lib.tables["own"] = 1
            lib.table("a"), lib.table("b"), lib.table("c")
            lib.tables["last"] = 1
            mine = lib.gains()
            mine /= 2
            lib.Solver().set_option("steps", 1)
            lib.note(mine)
            exp = lib.Exp()
            exp.options["terms"] = 3
            lib.enable("fast")
            lib.enable("verbose")
            os.environ["FAST"] = "1"
            importlib.reload(switch)
            fractions.Fraction.limit_denominator = lambda self: 0

        def test_victim():
            pass
        """,
}


def test_what_only_looks_like_the_tests_own_write_is_the_librarys(project):
    pytest.importorskip("numpy")
    left = outcome_of(project.write(SIDE_EFFECTS), replace(AFTER, survey=Survey())).left
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert {state.change.name: state.change.by_test_code for state in located} == {
        "lib.low": False,
        "lib.steps": False,
        "lib.level": True,
        "lib.tables": False,
        "lib.GAINS": False,
        "lib.Solver.options['steps']": False,
        "lib.Solver.dtype": False,
        "lib.DEFAULTS['terms']": False,
        "lib.Exp.__init__.__defaults__[1]": False,
        "lib.flags['fast']": True,
        "lib.flags['verbose']": True,
        "env.FAST": True,
        "switch.FAST": True,
        "fractions.Fraction.limit_denominator": True,
    }


SETTERS = {
    "k/__init__.py": """
        low, options, names = False, {}, {}

        def set_precision(name, verbose=False, **more):
            global low
            if name == "half":
                low = True

        def configure(steps=None, verbose=None):
            if steps is not None:
                options["steps"] = steps

        class full_precision:
            def __enter__(self):
                global low
                self.before, low = low, False

            def __exit__(self, *_):
                global low
                low = self.before

        def set_dtype(dtype, eps=None):
            if dtype == "half":
                options["eps"] = eps or 0.01

        fused = False

        def set_tiling(**options):
            global fused
            if options.get("fused"):
                fused = True

        def set_name(key, value):
            names[key] = value
        """,
    "k/test_time.py": "class TestTime: ...\nscale = 0\ndef blend(x):\n    global scale\n    scale = x * 2",
    "k/test_utils.py": "import pytest\nscale = 0\ndef blend(x):\n    global scale\n    scale = x * 2",
    "test_a.py": """
        import k, k.test_time, k.test_utils

        def test_leaks():
            k.set_precision("half"), k.set_precision("full")
            k.configure(steps=3, verbose=False), k.configure(steps=3, verbose=True), k.configure(verbose=True)
            k.set_tiling(fused=True), k.set_tiling(fused=False)
            k.set_name("a", 1), k.set_name("b", 2)
            k.test_time.blend(1), k.test_utils.blend(1)

        def test_victim():
            pass
        """,
}


def test_a_setters_further_options_and_a_modules_name_make_no_write_the_tests(project):
    left = outcome_of(project.write(SETTERS), replace(AFTER, survey=Survey())).left
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert {state.change.name: state.change.by_test_code for state in located} == {
        "k.low": False,
        "k.options['steps']": True,
        "k.fused": False,
        "k.names['a']": True,
        "k.names['b']": True,
        "k.test_time.scale": False,
        "k.test_utils.scale": True,
    }


@pytest.mark.parametrize(
    ("leak", "victim", "by_test_code"),
    [
        ("k.set_precision('half')", "k.set_precision('full')", False),
        ("k.set_precision('half')", "k.set_precision('half')", True),
        ("k.set_precision('half')", "with k.full_precision(): pass", True),
        ("k.set_dtype('half')", "k.set_dtype('double')", False),
        ("k.set_name('a.b', 1)", "k.set_name('a.c', 2), k.names.pop('a.c')", True),
    ],
)
@pytest.mark.parametrize(
    "part", ["def test_victim():", "def test_victim(own): ...\n@pytest.fixture\ndef own():"]
)
def test_the_victims_own_call_may_fail_to_undo_a_setter(project, leak, part, victim, by_test_code):
    tests = f"import k, pytest\ndef test_leaks(): {leak}\n{part}\n    {victim}"
    left = outcome_of(project.write(SETTERS | {"test_a.py": tests}), replace(AFTER, survey=Survey())).left
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert [state.change.by_test_code for state in located] == [by_test_code]


@pytest.mark.parametrize(
    ("cleanup", "by_test_code"),
    [("k.reset()", False), ("k.set_options(**saved)", False), ("k.reset_count()", True), ("pass", True)],
)
def test_a_cleanup_that_restores_nothing_is_the_librarys_fault(project, cleanup, by_test_code):
    library = """
        options = {"dtype": "double"}
        def get_options(): return options
        def set_options(**given): options.update(given)
        def reset(): options = {"dtype": "double"}
        def reset_count(): pass
        """
    tests = f"""
        import k
        def test_leaks():
            saved = k.get_options()
            for _ in range(2):
                k.set_options(dtype="half")
            {cleanup}
        def test_victim(): pass
        """
    project.write({"k.py": library, "test_a.py": tests})
    left = outcome_of(project, replace(AFTER, survey=Survey())).left
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert [state.change.by_test_code for state in located] == [by_test_code]


def test_a_variables_value_is_not_shown_where_the_project_has_copied_it(project):
    tests = """
        import os
        copied = {}

        def test_leaks(monkeypatch):
            monkeypatch.setenv("ACCOUNT", "me:hunter2@host")
            monkeypatch.setenv("GAIN", "1.0003")
            copied.update(account=os.environ["ACCOUNT"][3:10], gain=float(os.environ["GAIN"]), mode="high")

        def test_victim():
            pass
        """
    left = outcome_of(project.write({"test_a.py": tests}), replace(AFTER, survey=Survey())).left
    assert [state.change.value for state in left] == ["(not shown)", "(not shown)", "'high'"]


def test_a_variable_that_an_import_sets_is_reset_and_forced_before_the_library_reads_it(project):
    project.write(
        {
            "lib.py": "import os\nFAST = 'FAST' in os.environ\n",
            "test_a.py": "import os\nos.environ['FAST'] = '1'\nimport lib\n",
            "test_b.py": "import lib\ndef test_b(): assert not lib.FAST\n",
        }
    )
    alone, survey = Trial(("test_b.py::test_b",)), Survey(from_imports=True)
    after = replace(alone, imports=("test_a.py",))
    left = outcome_of(project, replace(after, survey=survey)).left
    reset = outcome_of(project, replace(after, survey=replace(survey, reset=left)))
    forced = outcome_of(project, replace(alone, survey=replace(survey, force=left)))
    assert (reset.attempts[0].status, forced.attempts[0].status) == ("passed", "failed")


def test_a_write_that_the_tests_own_thread_did_not_show_is_not_the_tests(project):
    library = """
        scale, level = 1, 0

        def calibrate(size):
            global scale
            scale = size * 2

        def tune(size):
            global level
            level = size * 2
        """
    tests = """
        import sys, threading, lib

        def test_leaks():
            worker = threading.Thread(target=lib.calibrate, args=(2,))
            worker.start(), worker.join()
            lib.level = 1
            sys.settrace(None)
            lib.tune(2)

        def test_victim():
            pass
        """
    left = outcome_of(
        project.write({"lib.py": library, "test_a.py": tests}), replace(AFTER, survey=Survey())
    ).left
    located = outcome_of(project, replace(AFTER, survey=Survey(locate=left))).left
    assert {
        state.change.name: (state.change.by_test_code, str(state.change.location)) for state in located
    } == {
        "lib.scale": (False, "lib.py:5"),
        "lib.level": (None, "None"),
    }
