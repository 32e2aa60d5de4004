"""Tests that the GPU's own settings are seen, reset and forced, with a real driver."""

import pytest
import torch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(torch.version.hip), reason="names NVIDIA's libraries")]

ROUND_TRIPS = """
    import torch
    from flaky_numeric.probe import settings

    clean = settings.snapshot()
    assert not torch.cuda.is_initialized()
    x = torch.ones(1, 2, 64, 64, device="cuda").half()
    x @ x, torch.nn.functional.scaled_dot_product_attention(x, x, x)
    assert settings.snapshot() == clean, settings.snapshot()
    for leak in [
        "torch.cuda.set_stream(torch.cuda.Stream())",
        "torch.backends.cuda.preferred_blas_library('cublaslt')",
        "torch.backends.cuda.preferred_linalg_library('cusolver')",
        "torch.cuda.tunable.enable(True)",
        "torch.cuda.set_per_process_memory_fraction(0.5)",
        "torch.set_default_tensor_type(torch.cuda.FloatTensor)",
        "torch.set_autocast_enabled('cuda', True)",
        "torch.backends.cuda.enable_flash_sdp(False)",
        "torch.backends.cudnn.rnn.fp32_precision = 'ieee'",
        "torch.backends.cuda.matmul.allow_fp16_accumulation = True",
    ]:
        exec(leak)
        leaked = settings.snapshot()
        assert leaked != clean, leak
        for wanted in (clean, leaked, clean):
            settings.restore(wanted)
            assert settings.snapshot() == wanted, (leak, wanted, settings.snapshot())
    """


def test_each_is_seen_and_written_back_and_mere_use_of_the_gpu_changes_none(project):
    done = project.write({"trips.py": ROUND_TRIPS}).run("python", "trips.py")
    assert done.returncode == 0, done.stderr
