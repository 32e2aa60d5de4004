"""Tests the main verdicts with real random generators and real torch."""

import random
from dataclasses import replace

import numpy
import pytest
import torch

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.runners.trees.base_worktree import Base
from support.running import runner_for

LEAKED_DTYPE = {
    "test_a.py": """
        import torch

        def test_harmless():
            torch.backends.cudnn.benchmark = True

        def test_half():
            torch.set_default_dtype(torch.float16)
        """,
    "test_b.py": """
        import torch

        def test_sum():
            steps = torch.full((100,), 0.1).cumsum(0).double()
            exact = torch.arange(1, 101).double() / 10
            error = (steps - exact).abs().max()
            assert error < 2e-3
        """,
}
GEMM = """
    import torch
    from kernel import quantize

    def test_quantize():
        x = torch.randn(64, generator=torch.Generator().manual_seed(0))
        error = (quantize(x) - x).abs().mean()
        assert error < 0.001
    """
KERNEL = "def quantize(x):\n    return (x / STEP).round() * STEP\n"
PLAIN_GEMM = """
    import random
    from kernel import quantize

    def test_quantize():
        generator = random.Random(SEED)
        error = sum(abs(quantize(x) - x) for x in (generator.gauss(0, 1) for _ in range(64))) / 64
        assert error < 0.0275
    """
PLAIN_KERNEL = "def quantize(x):\n    return round(x / STEP) * STEP\n"


def test_a_leaked_dtype_is_proven_with_its_line(project):
    project.write(LEAKED_DTYPE).pytest("--flaky-numeric")
    finding = project.with_simulated_repeats().only_finding()
    (leaked,) = finding["leaked"]
    assert (finding["verdict"], finding["predecessors"]) == ("leaked-state", ["test_a.py::test_half"])
    assert (leaked["name"], leaked["location"]) == ("torch.default_dtype", {"path": "test_a.py", "line": 7})
    assert project.reproduces(finding)


def error_without_torch(seed):
    generator = random.Random(seed)
    return sum(abs(round(x / 0.1) * 0.1 - x) for x in (generator.gauss(0, 1) for _ in range(64))) / 64


def test_the_same_seeds_reach_a_torch_generator_on_both_sides(project):
    project.commit({"test_a.py": GEMM, "kernel.py": KERNEL.replace("STEP", "0.1")}).commit({"other.py": ""})
    trial = Trial(("test_a.py::test_quantize",), seeds=(1, 2, 3))
    base = Base(project.run("git", "rev-parse", "HEAD~1").stdout.strip())
    with runner_for(project, base) as runner:
        outcomes = [
            runner.run(replace(trial, revision=revision), Target(Run("")), 200)
            for revision in (Revision.CHANGE, Revision.BASE)
        ]
    on_change, on_base = (
        [attempt.failure.measurement.ratio for attempt in outcome.attempts] for outcome in outcomes
    )
    assert on_change == on_base
    assert len(set(on_change)) == 3


@pytest.mark.parametrize(
    ("base_step", "verdict"),
    [("0.1", "seed-sensitive"), ("0.09", "regression")],
    ids=["tight bound", "worse kernel"],
)
def test_the_base_tells_a_tight_bound_from_a_worse_kernel(project, base_step, verdict):
    unlucky = next(seed for seed in range(1_000) if error_without_torch(seed) > 0.028)
    for seed, step in ((0, base_step), (unlucky, "0.1")):
        project.commit(
            {
                "test_a.py": PLAIN_GEMM.replace("SEED", str(seed)),
                "kernel.py": PLAIN_KERNEL.replace("STEP", step),
            }
        )
    project.pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["flaky"]) == (verdict, verdict == "seed-sensitive")
    assert bool(finding["suggestion"]) == finding["flaky"]
    assert project.reproduces(finding)


def test_a_moved_stream_is_replayed_by_the_printed_command(project):
    source = """
        import torch

        torch.manual_seed(0)

        def test_draws():
            torch.rand(SKIPPED)

        def test_error():
            error = torch.rand(1).item() / 100
            assert error < 0.009
        """
    draws = torch.rand(100, generator=torch.Generator().manual_seed(0))
    project.write({"test_a.py": source.replace("SKIPPED", str(int((draws > 0.9).nonzero()[0])))}).pytest()
    finding = project.only_finding()
    assert (finding["verdict"], finding["predecessors"]) == ("rng-order", []) and project.reproduces(finding)


def test_tests_that_share_their_modules_generator_blame_no_predecessor(project):
    source = """
        import numpy
        from kernel import SCALE

        generator = numpy.random.Generator(numpy.random.PCG64(0))

        def test_draws():
            generator.random(SKIPPED)

        def test_error():
            error = generator.random() * SCALE
            assert error < 0.009
        """
    skipped = int((numpy.random.default_rng(0).random(100) > 0.9).argmax())
    project.commit({"test_a.py": source.replace("SKIPPED", str(skipped)), "kernel.py": "SCALE = 0.01"})
    project.commit({"kernel.py": "SCALE = 0.01  # Changed."}).pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["predecessors"]) == ("rng-order", []) and project.reproduces(finding)
