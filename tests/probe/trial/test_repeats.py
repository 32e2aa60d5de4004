"""Tests trials that run a test many times in one process."""

import pytest

COUNTS_SURVIVORS = """
    import weakref

    alive = weakref.WeakSet()

    class Tensor:
        def __init__(self):
            self.cycle = self
            alive.add(self)
    """


@pytest.mark.parametrize("repeated", ["--repeat=5", " ".join(f"--seed={seed}" for seed in range(5))])
def test_no_attempt_keeps_the_tensors_of_an_earlier_one(project, repeated):
    test = """
        from kernel import Tensor, alive

        table = Tensor()

        def compare(actual):
            raise AssertionError("off")

        def test_a(request):
            with open("alive", "a") as log:
                print(len(alive), len(request.node._report_sections), file=log)
            print("noise")
            try:
                compare(Tensor())
            except AssertionError as error:
                raise AssertionError("not close") from error
        """
    project.with_all_plugins().write({"kernel.py": COUNTS_SURVIVORS, "test_a.py": test})
    assert "5 of 5 runs failed" in project.command("replay", "test_a.py::test_a", *repeated.split()).stdout
    counts = [tuple(map(int, line.split())) for line in (project.root / "alive").read_text().splitlines()]
    # A few tables of earlier imports may be there, but no more with each attempt.
    assert counts[2] == counts[3] == counts[4] <= (4, 0) and counts[4][1] == 0


@pytest.mark.parametrize(
    ("draw", "options", "imports"), [("0", [], 2), ("random.random()", [], 5), ("0", ["--seed-imports"], 1)]
)
def test_a_slow_module_is_imported_for_each_seed_only_if_it_draws(project, draw, options, imports):
    test = f"""
        import random, time

        time.sleep(0.3)
        with open("imports", "a") as log:
            print({draw}, file=log)

        def test_a():
            pass
        """
    project.write({"test_a.py": test}).command(
        "replay", "test_a.py::test_a", *options, *(f"--seed={n}" for n in range(4))
    )
    assert len((project.root / "imports").read_text().split()) == imports


def test_a_quick_traceback_has_the_text_of_pytests_own(project):
    test = """
        def helper(a, b):
            raise ValueError(
                a,
                b,
            )  # A comment.

        class TestA:
            def test_a(self):
                helper(1,
                       2)

        last = 1
        """
    project.write({"test_a.py": test})
    texts = (project.pytest("--tb=long", *plugin).stdout for plugin in ([], ["-p", "quick"]))
    project.write({"quick.py": "from flaky_numeric.probe.trial import output\noutput.speed_up_tracebacks()"})
    assert len({text[text.index("def test_a") : text.index("short test summary")] for text in texts}) == 1


def test_repeats_do_not_use_up_dynamos_recompile_limit(project):
    pytest.importorskip("torch")
    library = """
        import torch

        torch._dynamo.config.recompile_limit = 2
        graphs = []

        def one_off(graph, _):
            graphs.append(graph)
            return lambda *inputs: [output + 1 for output in graph(*inputs)]

        apply = torch.compile(lambda x, layer: layer.run(x), backend=one_off)
        double = torch.compile(lambda x: 2 * x, backend=one_off)
        """
    test = """
        import torch
        from kernel import apply, double, graphs

        def test_a():
            class Layer:
                def run(self, x):
                    return 2 * x

            double(torch.zeros(1))
            result = apply(torch.zeros(1), Layer()).item()
            print(len(graphs), file=open("graphs", "w"))
            assert result == 0
        """
    project.write({"kernel.py": library, "test_a.py": test})
    assert "4 of 4 runs failed" in project.command("replay", "test_a.py::test_a", "--repeat=4").stdout
    # What needs no recompiling is compiled once.
    assert (project.root / "graphs").read_text() == "5\n"
