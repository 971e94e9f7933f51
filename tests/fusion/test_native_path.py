"""The fused operator's native kernel, in PyTorch's own dispatcher, with CPU tensors passing for the simulator's."""

import pytest
from gemm.programs import BLOCKS
from gemm.test_fused_library import EVERYTHING, GATED_EXPERTS
from gemm.test_torch import NO_STREAM, Host
from support import cli

import rooftune
from rooftune.gemm.native import packing
from rooftune.gemm.problem.epilogue_text import parse
from rooftune.gemm.runtime import arrays
from rooftune.gemm.runtime.verdicts import Verdict

torch = pytest.importorskip("torch", "2.9")

# ruff: noqa: E402
from rooftune.torch import fast_path, router
from rooftune.torch.compiler import fused_op, served

pytestmark = pytest.mark.simulated

EPILOGUES = {"gated": BLOCKS["swiglu"], "everything": EVERYTHING, "experts": GATED_EXPERTS}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    root = tmp_path_factory.mktemp("native")
    rows = "".join(f'136,70,72,TN,bf16,{"3" * (name == "experts")},"{text}"\n' for name, text in EPILOGUES.items())
    (root / "shapes.csv").write_text("m,n,k,layout,dtype,groups,epilogue\n" + rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMULATOR_QUICK_TIMING", "1")
        assert cli("tune", root / "shapes.csv", "-o", root / "out", "--candidates", 1).status == 0
        patch.setenv("SIMULATOR_HOST_MEMORY", "1")
        patch.setattr(arrays, "Torch", Host)
        patch.setattr(router, "DISPATCH_KEY", "CPU")
        patch.setattr(fast_path, "_stream_getter", lambda: NO_STREAM)
        yield rooftune.gemm.Library.load(root / "out")


def serve(library):
    for name, text in EPILOGUES.items():
        served.BY_NAME[name] = served.Served(Verdict(None, []), parse(text, "bf16"), lambda: library)
    fused_op.serve_natively()


def arguments(name, rows, k, offset):
    """An odd K makes the call copy its matrices first."""
    x, weight = torch.randn(rows, k).bfloat16(), torch.randn(272, k).bfloat16()
    if name == "gated":
        return x, weight[:136].T, weight[136:].T, [], None
    if name == "experts":
        ends = torch.randint(rows + 1, (3,), dtype=torch.int32).sort().values
        return x, *torch.randn(3, 272, k).bfloat16().mT.chunk(2, dim=-1), [torch.rand(rows)], ends
    residual = torch.randn(rows, 136 + 8 * offset)[:, offset : offset + 136]
    labels = torch.randint(136, (rows,), dtype=torch.int32)
    return x, weight[:136].T, None, [torch.randn(136).bfloat16(), residual, torch.rand(()), labels], None


def counts(name):
    route = served.BY_NAME[name].routes[None]
    return route.served, route.served_natively(), route.passed


@pytest.mark.parametrize("name", EPILOGUES)
def test_only_the_first_call_of_each_kind_runs_python_and_all_give_the_librarys_bits(library, name):
    serve(library)
    kinds = [(70, 72, 0), (33, 72, 0), (70, 67, 0), *[(70, 72, 1)] * (name == "everything")]
    for kind in kinds * 3:
        a, b, b2, operands, ends = arguments(name, *kind)
        expected = library.fused(EPILOGUES[name], a, b if b2 is None else (b, b2), *operands, ends=ends)
        torch.testing.assert_close(fused_op.FUSED_GEMM(name, a, b, b2, operands, ends), list(expected), rtol=0, atol=0)
    assert counts(name) == (len(kinds), 2 * len(kinds), 0)
    serve(library)
    fused_op.FUSED_GEMM(name, a, b, b2, operands, ends)
    assert counts(name) == (1, 0, 0)


def test_calls_stay_in_python_where_the_native_runtime_does_not_load(library, monkeypatch, capfd):
    def missing():
        raise OSError("no such file")

    serve(library)
    monkeypatch.setattr(packing, "_native_enqueue", missing)
    for _ in range(2):
        fused_op.FUSED_GEMM("gated", *arguments("gated", 8, 72, 0))
    assert counts("gated") == (2, 0, 0)
    assert capfd.readouterr().err.count("launched from Python") == 1


def test_a_call_that_no_kernel_reads_runs_unfused_each_time(library):
    serve(library)
    a, b, b2, *_ = arguments("gated", 8, 144, 0)
    for _ in range(2):
        fused_op.FUSED_GEMM("gated", a[:, ::2], b[::2], b2[::2], [], None)
    assert counts("gated") == (0, 0, 2)
