"""Tests that a trial follows its victims into their child processes."""

import importlib.util

import pytest

from flaky_numeric.model.trials import Trial
from support.projects import Project
from support.running import attempts_of

WORKER = """
    import os, random, sys, time

    def rank(number, seed, delay=0.0):
        own = random.random()
        if seed is not None:
            random.seed(seed)
        with open(f"{os.environ['PYTEST_CURRENT_TEST'].split('::')[1].split()[0]}.log", "a") as log:
            print(number, own, random.random(), file=log)
        time.sleep(delay)
        error = 0.003 * (number + 1)
        assert error < (0.002 if delay or seed == 13 else 0.01)

    def with_control():
        import pytest

        with pytest.raises(AssertionError):
            error = 5.0
            assert error < 0.002
        rank(0, 13)

    def with_fallback():
        try:
            rank(0, 13)
        except AssertionError:
            rank(0, 5)
        raise IndexError

    if __name__ == "__main__":
        rank(int(sys.argv[1]), 5)
    """
TESTS = """
    import multiprocessing, os, subprocess, sys
    import pytest
    from tests import worker
    from tests.worker import rank

    def launch(method, *ranks):
        processes = [multiprocessing.get_context(method).Process(target=rank, args=args) for args in ranks]
        for process in processes:
            process.start()
        return processes

    @pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
    def test_multiprocessing(method):
        for process in launch(method, (0, 5), (1, 5)):
            process.join()

    def test_script():
        for number in "01":
            subprocess.run([sys.executable, "tests/worker.py", number], check=True)

    def test_own_environment():
        environment = {"PYTEST_CURRENT_TEST": os.environ["PYTEST_CURRENT_TEST"], "PYTHONPATH": "tests"}
        for number in "01":
            subprocess.run([sys.executable, "-m", "worker", number], env=environment, check=True)

    def test_decorator():
        for number in (0, 1):
            if not (child := os.fork()):
                rank(number, 5)
                os._exit(0)
            os.waitpid(child, 0)

    def test_first_failure_ends_the_others():
        first, second = launch("fork", (0, 13), (1, 5, 0.2))
        first.join()
        second.terminate()
        second.join()
        assert first.exitcode == 0

    def test_unseeded():
        launch("spawn", (0, None))[0].join()

    def test_isolated():
        subprocess.run([sys.executable, "-I", "tests/worker.py", "0"], check=True)

    def test_expected_failure():
        for process in launch("spawn", (0, 5), (1, 13)):
            process.join()

    @pytest.mark.parametrize("name", ["with_control", "with_fallback"])
    def test_caught(name):
        process = multiprocessing.get_context("fork").Process(target=getattr(worker, name))
        process.start()
        process.join()
        if process.exitcode:
            raise RuntimeError("It died.")

    def test_pytest():
        subprocess.run([sys.executable, "-m", "pytest", "tests/inner.py"], check=True)

    def test_draws_nothing(tmp_path):
        subprocess.run(["ls", tmp_path], check=True)
        subprocess.run([sys.executable, "-c", "pass"], check=True)

    def test_leaves_a_pool():
        sys.pool = getattr(sys, "pool", None) or multiprocessing.get_context("fork").Pool(1)
        sys.pool.apply(int)
    """
WAYS = [
    *(f"test_multiprocessing[{method}]" for method in ("spawn", "fork", "forkserver")),
    *("test_script", "test_own_environment", "test_decorator"),
]
OTHERS = [
    "test_first_failure_ends_the_others",
    "test_unseeded",
    "test_isolated",
    "test_draws_nothing",
    "test_expected_failure",
]


def victims(*names):
    return tuple(f"tests/test_ranks.py::{name}" for name in names)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    files = {"tests/__init__.py": "", "tests/worker.py": WORKER, "tests/test_ranks.py": TESTS}
    files["tests/inner.py"] = "def test_a():\n    error = 0.004\n    assert error < 0.01\n"
    return Project(tmp_path_factory.mktemp("children") / "a project").write(files)


@pytest.fixture(scope="module")
def sweep(suite):
    return attempts_of(suite, Trial(victims(*WAYS, *OTHERS), seeds=(1, 1, 2)))


@pytest.mark.parametrize("name", WAYS)
def test_ranks_are_seeded_and_measured(suite, sweep, name):
    lines = [line.split() for line in (suite.root / f"{name}.log").read_text().splitlines()]
    first, again, other = (sorted(lines[start : start + 2]) for start in (0, 2, 4))
    assert first == again
    (_, own, shared), (_, second_own, second_shared) = first
    assert shared == second_shared != other[0][2] and len({own, second_own, other[0][1]}) == 3
    for attempt in sweep[name]:
        assert attempt.measurement.ratio == pytest.approx(0.6) and not attempt.has_unswept_randomness
        assert attempt.own_seeds[0] == 5 and "unseeded child" not in attempt.drew


def test_the_worst_rank_counts_though_it_is_late(sweep):
    ratios = [attempt.measurement.ratio for attempt in sweep["test_first_failure_ends_the_others"]]
    assert ratios == pytest.approx([3] * 3)


def test_what_the_children_drew_is_known(sweep):
    assert {"child", "unseeded child"} <= sweep["test_unseeded"][0].drew
    (idle, *_) = sweep["test_draws_nothing"]
    assert not idle.drew and not idle.has_unswept_randomness


def test_a_miss_in_a_test_that_passes_was_expected(sweep):
    assert sweep["test_expected_failure"][0].measurement.ratio == pytest.approx(0.3)


def test_a_miss_that_a_child_caught_is_not_the_failures(suite):
    names = ("test_caught[with_control]", "test_caught[with_fallback]")
    (control,), (fallback,) = map(attempts_of(suite, Trial(victims(*names))).get, names)
    assert control.measurement.ratio == pytest.approx(1.5) and fallback.measurement is None


def test_children_start_as_they_would_without_the_probe(project):
    script = """
        import os, sys, beside

        def check():
            calls = []
            sys.setprofile(lambda *_: calls.append(1))
            assert len(calls) >= 1

        check()
        """
    test = """
        import multiprocessing, os, subprocess, sys
        from concurrent.futures import ThreadPoolExecutor

        def test_script_and_empty_path_entry():
            subprocess.run([sys.executable, "tests/script.py"], env={"PYTHONPATH": ":src"}, check=True)

        def test_variable_of_native_code():
            os.putenv("NATIVE", "1")
            subprocess.run([sys.executable, "-c", "import os; os.environ['NATIVE']"], check=True)

        def launch(number):
            command = [sys.executable, "-S", "-c", "import os; print(os.environ['FLAKY_NUMERIC_CHILD'])"]
            return subprocess.run(command, check=True, capture_output=True).stdout

        def test_threads():
            with ThreadPoolExecutor(8) as pool:
                assert len(set(pool.map(launch, range(16)))) == 16
        """
    project.write({"tests/test_a.py": test, "tests/script.py": script, "beside.py": ""})
    names = ("test_script_and_empty_path_entry", "test_variable_of_native_code", "test_threads")
    attempts = attempts_of(project, Trial(tuple(f"tests/test_a.py::{name}" for name in names)))
    assert [attempts[name][0].failure for name in names] == [None] * 3


def test_a_child_that_runs_pytest_is_measured(suite):
    (attempt,) = attempts_of(suite, Trial(victims("test_pytest")))["test_pytest"]
    assert attempt.measurement.ratio == pytest.approx(0.4)


def test_a_child_that_no_seed_reached_is_noticed(suite, sweep):
    assert all(attempt.has_unswept_randomness for attempt in sweep["test_isolated"])
    pooled = attempts_of(suite, Trial(victims("test_leaves_a_pool"), seeds=(1, 2)))["test_leaves_a_pool"]
    assert [attempt.has_unswept_randomness for attempt in pooled] == [False, True]


def test_the_environments_own_sitecustomize_still_runs(project):
    test = """
        import subprocess, sys

        def test_a():
            subprocess.run([sys.executable, "-c", "import sys; sys.is_customised"], check=True)
        """
    project.write({"test_a.py": test, "site/sitecustomize.py": "import sys; sys.is_customised = True"})
    project.environment["PYTHONPATH"] = str(project.root / "site")
    assert attempts_of(project, Trial(("test_a.py::test_a",)))["test_a"][0].status == "passed"


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")
def test_a_sweep_reaches_the_ways_of_making_a_key(project):
    library = """
        import jax

        compiled = jax.jit(lambda: jax.random.key(0))
        WAYS = [
            lambda: jax.random.key(0),
            lambda: jax.random.wrap_key_data(jax.random.PRNGKey(seed=0)),
            lambda: jax.random.key(jax.numpy.int32(0)),
            lambda: jax.vmap(jax.random.key)(jax.numpy.arange(2))[0],
            compiled,
        ]
        """
    test = """
        import jax, keys

        def test_a():
            print(*{float(jax.random.uniform(make())) for make in keys.WAYS}, file=open("drawn", "a"))
        """
    attempts_of(
        project.write({"keys.py": library, "test_a.py": test}), Trial(("test_a.py::test_a",), seeds=(1, 2))
    )
    drawn = (project.root / "drawn").read_text().split()
    assert len(set(drawn)) == len(drawn) == 2
