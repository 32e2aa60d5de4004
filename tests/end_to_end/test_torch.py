"""Tests the main verdicts with real random generators and real torch."""

import random

import numpy
import pytest
import torch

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
            CHECK
        """,
}
PLAIN_CHECK = "error = (steps - exact).abs().max(); assert error < 2e-3"
GEMM = """
    import torch
    from kernel import quantize

    def test_quantize():
        x = torch.randn(64, generator=torch.Generator().manual_seed(SEED))
        error = (quantize(x) - x).abs().mean()
        assert error < 0.0275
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


@pytest.mark.parametrize("recorder", [[], ["--flaky-numeric"]], ids=["junit", "record"])
def test_a_leaked_dtype_is_proven_with_its_line(project, recorder):
    # `assert_close` doubles the time that a process spends on imports, so only one case has it.
    check = "torch.testing.assert_close(steps, exact, atol=2e-3, rtol=0)" if recorder else PLAIN_CHECK
    project.write({name: text.replace("CHECK", check) for name, text in LEAKED_DTYPE.items()}).pytest(
        *recorder
    )
    finding = project.with_simulated_repeats().only_finding()
    (leaked,) = finding["leaked"]
    assert (finding["verdict"], finding["predecessors"]) == ("leaked-state", ["test_a.py::test_half"])
    assert (leaked["name"], leaked["location"]) == ("torch.default_dtype", {"path": "test_a.py", "line": 7})
    assert project.reproduces(finding)


def error_with_torch(seed):
    x = torch.randn(64, generator=torch.Generator().manual_seed(seed))
    return ((x / 0.1).round() * 0.1 - x).abs().mean()


def error_without_torch(seed):
    generator = random.Random(seed)
    return sum(abs(round(x / 0.1) * 0.1 - x) for x in (generator.gauss(0, 1) for _ in range(64))) / 64


# The regression takes twice the processes, and the first case shows that seeds reach torch on both sides.
@pytest.mark.parametrize(
    ("test", "kernel", "error", "base_step", "verdict"),
    [
        (GEMM, KERNEL, error_with_torch, "0.1", "seed-sensitive"),
        (PLAIN_GEMM, PLAIN_KERNEL, error_without_torch, "0.09", "regression"),
    ],
    ids=["tight bound", "worse kernel"],
)
def test_the_base_tells_a_tight_bound_from_a_worse_kernel(project, test, kernel, error, base_step, verdict):
    unlucky = next(seed for seed in range(1_000) if error(seed) > 0.028)
    for seed, step in ((0, base_step), (unlucky, "0.1")):
        project.commit(
            {"test_a.py": test.replace("SEED", str(seed)), "kernel.py": kernel.replace("STEP", step)}
        )
    project.pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["flaky"]) == (verdict, verdict == "seed-sensitive")
    assert bool(finding["suggestion"]) == finding["flaky"] and project.reproduces(finding)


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


@pytest.mark.parametrize(("base_scale", "verdict"), [("0.01", "rng-order"), ("0.005", "regression")])
def test_tests_that_share_their_modules_generator_blame_no_predecessor(project, base_scale, verdict):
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
    project.commit(
        {"test_a.py": source.replace("SKIPPED", str(skipped)), "kernel.py": f"SCALE = {base_scale}"}
    )
    project.commit({"kernel.py": "SCALE = 0.01  # Changed."}).pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["predecessors"]) == (verdict, []) and project.reproduces(finding)
