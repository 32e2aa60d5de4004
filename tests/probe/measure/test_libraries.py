"""Tests the probe against the real libraries, each in a process of its own."""

import importlib.util
import sys

import pytest

from flaky_numeric.config import Config
from flaky_numeric.results.load import load_results

# Each statement must show in the settings, which can then be reset and forced.
ROUND_TRIP = """
    import sys
    from flaky_numeric.probe import settings

    def tf32_switches():
        if torch := sys.modules.get("torch"):
            operations = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.rnn)
            return [operation.fp32_precision.replace("none", "ieee") for operation in operations]

    imports, *statements = sys.argv[1:]
    exec(imports)
    for statement in statements:
        before = settings.snapshot()
        exec(statement)
        after, effect = settings.snapshot(), tf32_switches()
        assert after != before, f"unseen: {statement}"
        settings.restore(before)
        assert settings.snapshot() == before, f"not reset: {statement}"
        settings.restore(after)
        assert settings.snapshot() == after and tf32_switches() == effect, f"not forced: {statement}"
        settings.restore(before)
    """
STATEMENTS = {
    "torch": [
        "import torch, torch._dynamo",
        "torch.set_default_dtype(torch.bfloat16)",
        "torch.set_default_device('meta')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.cuda.matmul.allow_tf32 = True; torch.backends.cuda.matmul.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium'); torch.backends.cuda.matmul.allow_tf32 = False",
        "torch.backends.cudnn.rnn.fp32_precision = 'ieee'",
        "torch.backends.cudnn.benchmark = True",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cuda.enable_flash_sdp(False)",
        "torch._C._set_sdp_priority_order([0, 1, 2, 3, 4])",
        "torch.backends.cuda.preferred_blas_library('ck')",
        "torch.backends.cuda.preferred_rocm_fa_library('aotriton')",
        "torch.utils.deterministic.fill_uninitialized_memory = False",
        "torch.backends.mkldnn.enabled = False",
        "torch.use_deterministic_algorithms(True)",
        "torch.set_flush_denormal(True)",
        "torch.set_num_threads(3)",
        "torch.set_grad_enabled(False)",
        "torch.autocast('cpu').__enter__()",
        "torch._dynamo.config.suppress_errors = True",
    ],
    "numpy": ["import numpy", "numpy.seterr(all='raise')"],
    "jax": [
        "import jax",
        "jax.config.update('jax_enable_x64', True)",
        "jax.config.update('jax_default_matmul_precision', 'bfloat16')",
    ],
}
COMPARISONS = """
    import numpy, pytest, torch

    A, B = torch.tensor([1.0, 100.0]).double(), torch.tensor([1.0, 100.0]).double() + 0.0095

    def test_assert_close():
        torch.testing.assert_close({"out": [A]}, {"out": [B]}, atol=0.01, rtol=0)

    def test_allclose():
        assert torch.allclose(A, B, atol=0.01, rtol=0)

    def test_numpy():
        assert numpy.allclose(A.numpy(), B.numpy(), atol=0.01, rtol=0)

    def test_assert_allclose():
        numpy.testing.assert_allclose(A.numpy(), B.numpy(), atol=0.01, rtol=0)

    def test_fails():
        assert torch.allclose(A, B, atol=0.005, rtol=0)

    def test_expected_to_fail():
        assert not torch.allclose(A, B, atol=0.009, rtol=0)
        with pytest.raises(AssertionError):
            torch.testing.assert_close(A, B, atol=0.009, rtol=0)

    def agree(a: torch.Tensor, b: torch.Tensor) -> bool:
        return torch.allclose(a, b)

    def check_gain(a, b):
        return ((a - b).abs() > 0.01).sum()

    def test_compiled_helper():
        assert torch.compile(check_gain, backend="eager", fullgraph=True)(A, A) == 0

    def test_scripted_and_compiled():
        assert torch.jit.script(agree)(A, A) and torch.compile(agree, backend="eager")(A, A)
    """


@pytest.mark.parametrize("library", STATEMENTS)
def test_settings_are_seen_reset_and_forced(project, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    done = project.write({"check.py": ROUND_TRIP}).run(sys.executable, "check.py", *STATEMENTS[library])
    assert done.returncode == 0, done.stderr


def test_comparisons_are_measured_whether_they_pass_or_fail(project):
    table = "[tool.flaky-numeric]\nhelpers = ['check_gain', 'agree']"
    project.write({"test_a.py": COMPARISONS, "pyproject.toml": table}).pytest("--flaky-numeric")
    results = load_results(["results.xml"], project.root, Config())
    ratios = {
        near.test.partition("test_a.py::test_")[2]: near.measurement.ratio
        for near in results.runs[0].near_misses
    }
    assert ratios == pytest.approx(
        dict.fromkeys(("assert_close", "allclose", "numpy", "assert_allclose"), 0.95)
    )
    (case,) = results.cases
    assert (case.test, case.failure.measurement.ratio) == ("test_a.py::test_fails", pytest.approx(1.9))
