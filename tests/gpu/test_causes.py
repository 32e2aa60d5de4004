"""Tests the traces of operations, of float64 and of ties, on real kernels."""

import pytest

pytestmark = pytest.mark.gpu

POOL = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def add_rows(x, out):
        columns = tl.arange(0, 64)
        tl.atomic_add(out + columns, tl.load(x + 64 * tl.program_id(0) + columns))

    def pool(x):
        gated = x * torch.sigmoid(x)
        out = torch.zeros(64, device=x.device)
        add_rows[(len(x),)](gated, out)
        return out / len(x)
    """
SOFTMAX = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def rows(x, out):
        offsets = 256 * tl.program_id(0) + tl.arange(0, 256)
        values = tl.load(x + offsets).to(tl.float32)
        weights = tl.exp(values - tl.max(values))
        tl.store(out + offsets, weights / (tl.sum(weights) + {extra}))

    def softmax(x):
        out = torch.empty_like(x)
        rows[(len(x),)](x, out)
        return out
    """
SOFTMAX_TEST = """
    import torch
    from kernels import softmax

    def test_softmax():
        torch.manual_seed(0)
        x = torch.randn(2048, 256, device="cuda").bfloat16()
        torch.testing.assert_close(softmax(x), x.float().softmax(-1).bfloat16(), atol={atol}, rtol=0)
    """


def test_a_triton_kernel_with_atomics_is_where_two_runs_first_differ(project):
    pytest.importorskip("triton")
    test = """
        import torch
        from kernels import pool

        def test_pool():
            torch.manual_seed(0)
            x = torch.randn(2**14, 64, device="cuda")
            torch.testing.assert_close(pool(x), pool(x), atol={atol}, rtol=0)
        """
    median = """
        import torch
        from kernels import pool

        torch.manual_seed(0)
        x = torch.randn(2**14, 64, device="cuda")
        print(torch.stack([(pool(x) - pool(x)).abs().max() for _ in range(200)]).quantile(0.6).item())
        """
    atol = project.write({"kernels.py": POOL, "median.py": median}).run("python", "median.py").stdout
    project.write({"test_a.py": test.format(atol=float(atol))}).pytest_until_red("--flaky-numeric")
    finding = project.only_finding()
    assert (finding["mechanism"], finding["operation"]["difference"]) == ("nondeterminism", "unseen-write")
    assert finding["origin"]["path"] == "kernels.py"


def test_an_edit_of_a_triton_kernel_is_named(project):
    pytest.importorskip("triton")
    project.commit({"kernels.py": SOFTMAX.format(extra=0), "test_a.py": SOFTMAX_TEST.format(atol=2e-3)})
    project.commit({"kernels.py": SOFTMAX.format(extra=0.5)}).pytest("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["origin"]["line"]) == ("regression", 10)


def test_a_bound_below_the_rounding_of_a_triton_kernels_type(project):
    pytest.importorskip("triton")
    test = SOFTMAX_TEST.format(atol=2e-5).replace(
        "(x), x.float().softmax(-1).bfloat16()", "(x).float(), x.float().softmax(-1)"
    )
    project.write({"kernels.py": SOFTMAX.format(extra=0), "test_a.py": test}).pytest("--flaky-numeric")
    assert project.only_finding()["precision"]["reading"] == "within-rounding"


def test_a_reference_that_sums_in_half_precision(project):
    kernels = "def column_sums(x):\n    return x.float().sum(0).half()\n"
    test = """
        import torch
        from kernels import column_sums

        def test_sums():
            torch.manual_seed(0)
            x = torch.randn(256, 128, device="cuda").half()
            expected = torch.zeros_like(x[0])
            for row in x:
                expected += row
            torch.testing.assert_close(column_sums(x), expected, atol=5e-2, rtol=0)
        """
    project.write({"kernels.py": kernels, "test_a.py": test}).pytest("--flaky-numeric")
    assert project.only_finding()["precision"]["reading"] == "reference-imprecise"


def test_a_tie_among_the_top_scores(project):
    test = """
        import torch

        def test_experts():
            scores = torch.randn(8, 384, device="cuda").bfloat16()
            last_of_equals = 383 - scores.flip(-1).argsort(dim=-1, descending=True, stable=True)[:, :6]
            expected = scores.topk(6).indices
            torch.testing.assert_close(last_of_equals.sort().values, expected.sort().values, atol=0, rtol=0)
        """
    project.write({"test_a.py": test}).pytest_until_red("--flaky-numeric")
    assert project.only_finding()["tie"]


TAIL = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def blocks(x, out):
        offsets = 64 * tl.program_id(0) + tl.arange(0, 64)
        tl.store(out + offsets, 2 * tl.load(x + offsets))

    def doubled(x):
        out = torch.empty_like(x)
        blocks[(len(x) // 64,)](x, out)
        return out
    """
TAIL_TEST = """
    import torch
    from kernels import doubled

    @torch.compile(fullgraph=True)
    def reference(x):
        return 2 * x

    def test_doubled():
        x = (torch.arange(1000) < 960).float().cuda()
        torch.testing.assert_close(doubled(x), reference(x))
    """


def test_a_triton_kernels_unwritten_tail_is_named_beside_a_fullgraph_reference(project):
    pytest.importorskip("triton")
    # Zeros are the right answer in the tail, and the earlier test leaves other values there.
    litter = 'import torch\n\ndef test_litters():\n    [torch.ones(1000, device="cuda") for _ in range(64)]\n'
    project.write({"kernels.py": TAIL, "test_a.py": litter, "test_b.py": TAIL_TEST}).pytest("--flaky-numeric")
    finding = project.only_finding()
    assert (finding["mechanism"], finding["flaky"]) == ("uninitialised-memory", False)
    assert (finding["origin"]["path"], finding["origin"]["line"]) == ("kernels.py", 11)
