"""The main verdicts on real torch."""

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
            torch.testing.assert_close(steps, torch.arange(1, 101).double() / 10, atol=2e-3, rtol=0)
        """,
}
GEMM = """
    import torch
    from kernel import quantize

    def test_quantize():
        x = torch.randn(64, generator=torch.Generator().manual_seed(SEED))
        error = (quantize(x) - x).abs().mean()
        assert error < 0.0275
    """
KERNEL = "def quantize(x):\n    return (x / STEP).round() * STEP\n"


@pytest.mark.parametrize("recorder", [[], ["--flaky-numeric"]], ids=["junit", "record"])
def test_a_leaked_dtype_is_proven_with_its_line(project, recorder):
    project.write(LEAKED_DTYPE).pytest(*recorder)
    finding = project.only_finding()
    (leaked,) = finding["leaked"]
    assert (finding["verdict"], finding["predecessors"]) == ("leaked-state", ["test_a.py::test_half"])
    assert (leaked["name"], leaked["location"]) == ("torch.default_dtype", {"path": "test_a.py", "line": 7})
    assert project.reproduces(finding)


def unlucky_seed():
    def error(seed):
        x = torch.randn(64, generator=torch.Generator().manual_seed(seed))
        return ((x / 0.1).round() * 0.1 - x).abs().mean()

    return next(seed for seed in range(1_000) if error(seed) > 0.028)


@pytest.mark.parametrize(("base_step", "verdict"), [("0.1", "seed-sensitive"), ("0.09", "regression")])
def test_the_base_tells_a_tight_bound_from_a_worse_kernel(project, base_step, verdict):
    project.commit({"test_a.py": GEMM.replace("SEED", "0"), "kernel.py": KERNEL.replace("STEP", base_step)})
    project.commit(
        {"test_a.py": GEMM.replace("SEED", str(unlucky_seed())), "kernel.py": KERNEL.replace("STEP", "0.1")}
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
