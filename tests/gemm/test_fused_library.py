"""From a shape list to calls of fused, grouped and FP8 kernels in the simulator, against NumPy."""

import ctypes
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from doubles import simulator
from gemm.programs import BLOCKS, TYPES, evaluate
from gemm.test_library import gpu
from support import cli

import rooftune
from rooftune import RooftuneError
from rooftune.gemm.problem.epilogue_text import parse

pytestmark = pytest.mark.simulated

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
EVERYTHING = (
    "bias: per_column; x: tile[f32]; scale: scalar[f32]; label: per_row[i32]; h = gelu(ab + bias) * scale + x; "
    "return h, f32(h), column_sum(h), bf16(row_max(h)), row_logsumexp(h), row_sum(where(column == label, h, 0))"
)
GATED_EXPERTS = "weight: per_row[f32]; return ab, (silu(ab) * ab2 + 1) * weight"
SHAPES = f"""m,n,k,layout,dtype,groups,grouped,scale_blocks,epilogue
136,150,72,TN,bf16,,,,"{BLOCKS["swiglu"]}"
136,150,72,TN,bf16,,,,"{EVERYTHING}"
72,150,64,TN,bf16,5,n,,
72,150,64,TN,bf16,5,n,,"{GATED_EXPERTS}"
72,64,150,NT,bf16,5,k,,
64,64,256,TN,e4m3,,,,
136,40,384,TN,e4m3,,,128x1,
"""
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=BF16):
    return gpu(RANDOM.standard_normal(shape).astype(dtype))


def wide(array):
    return np.asarray(array).astype(np.float64)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    root = tmp_path_factory.mktemp("fused")
    (root / "shapes.csv").write_text(SHAPES)
    cupy = SimpleNamespace(
        empty=lambda shape, dtype: gpu(np.full(shape, 99, dtype)),
        cuda=SimpleNamespace(get_current_stream=lambda ordinal=0: SimpleNamespace(ptr=0)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMULATOR_QUICK_TIMING", "1")
        result = cli("tune", root / "shapes.csv", "-o", root / "out", "--candidates", 1)
        assert result.status == 0, result.err
        patch.setenv("SIMULATOR_HOST_MEMORY", "1")
        patch.setitem(sys.modules, "cupy", cupy)
        yield rooftune.gemm.Library.load(root / "out")


def assert_outputs(outputs, text, products, operands):
    """The inputs' sums are exact, so only the program's own arithmetic and the last rounding may differ."""
    epilogue = parse(text, "bf16")
    expected = evaluate(epilogue, [wide(each.astype(BF16)) for each in products], operands)
    for output, value, wanted in zip(epilogue.outputs, outputs, expected, strict=True):
        assert (value.dtype, value.shape) == (TYPES[output.dtype], wanted.shape)
        error = 2e-4 if output.reduction else 1e-5
        np.testing.assert_allclose(wide(value), wanted, rtol=2**-8 if output.dtype == "bf16" else 1e-5, atol=error)


def eighths(*shape):
    return gpu((RANDOM.integers(-4, 5, shape) / 8).astype(BF16))


@pytest.mark.parametrize(("rows", "columns", "k"), [(150, 136, 72), (3, 301, 67)])
def test_a_gated_pair_may_be_the_halves_of_one_weight(library, rows, columns, k):
    x, weight = eighths(rows, k), eighths(2 * -(-columns // 8) * 8, k)
    pair = weight[:columns].T, weight[len(weight) // 2 :][:columns].T
    outputs = library.fused(BLOCKS["swiglu"], x, pair)
    assert_outputs(outputs, BLOCKS["swiglu"], [wide(x) @ wide(each) for each in pair], [])


@pytest.mark.parametrize(("rows", "columns", "offset"), [(150, 136, 0), (70, 136, 1), (129, 203, 0)])
def test_every_extent_of_operand_and_output(library, rows, columns, offset):
    x, weight, bias = eighths(rows, 72), eighths(columns, 72), eighths(columns)
    residual = normal(rows, columns + 8, dtype=np.float32)[:, offset : offset + columns]
    labels = gpu(RANDOM.integers(-1, columns, (rows, 1), np.int32))
    operands = [residual, gpu(np.float32(0.75)), labels]
    outputs = library.fused(EVERYTHING, x, weight.T, bias, *operands)
    assert_outputs(outputs, EVERYTHING, [wide(x) @ wide(weight).T + wide(bias)], [0, *operands])


def test_nan_and_infinity_reach_the_outputs_as_in_pytorch(library):
    residual = normal(4, 136, dtype=np.float32)
    residual[0, 5], residual[1], residual[2, 70], residual[3, :130] = np.nan, -np.inf, np.inf, -np.inf
    operands = eighths(136), residual, gpu(np.float32(1)), gpu(np.zeros(4, np.int32))
    _, h, _, largest, total, _ = map(wide, library.fused(EVERYTHING, eighths(4, 72), eighths(136, 72).T, *operands))
    np.testing.assert_allclose(largest, h.max(1), rtol=2**-8)
    np.testing.assert_allclose(total, [np.nan, -np.inf, np.inf, np.logaddexp.reduce(h[3])], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({0: normal(4, 72, dtype=np.float16)}, "Convert both"),
        ({0: normal(0, 72)}, "not empty"),
        ({0: normal(4, 144)[:, ::2]}, "contiguous copy"),
        ({1: (normal(136, 72).T, normal(72, 136))}, "differ in shape, strides or alignment"),
        ({1: (normal(136, 72).T,) * 2}, "takes one matrix b and 4 operands"),
        ({2: normal(135)}, r"Operand 0 .* Pass bf16 of the shape \(136,\)"),
        ({3: normal(4, 136)}, "Operand 1 is bf16"),
        ({3: normal(136, 4, dtype=np.float32).T}, "Operand 1 is not contiguous"),
        ({5: np.zeros(4, np.int32)}, "not a GPU array"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(library, change, words):
    arguments = [normal(4, 72), normal(136, 72).T, normal(136), normal(4, 136, dtype=np.float32)]
    arguments += [gpu(np.float32(1)), gpu(np.zeros(4, np.int32))]
    with pytest.raises(RooftuneError, match=words):
        library.fused(EVERYTHING, *(change.get(index, each) for index, each in enumerate(arguments)))


def test_an_epilogue_that_was_not_tuned_is_refused(library):
    with pytest.raises(RooftuneError, match="has no kernel for"):
        library.fused("tanh(ab)", normal(4, 72), normal(136, 72).T)


ENDS = [0, 67, 68, 68, 260]  # Of 300 tokens, the last belong to no expert.


def test_experts_forward_and_both_gradients(library):
    x, gradient, weights = eighths(300, 64), eighths(300, 72), eighths(5, 72, 64)
    x[260:] = gradient[260:] = gradient[67] = np.nan
    ends = gpu(np.array(ENDS, np.int32))
    y, of_x = library.grouped(x, weights.mT, ends), library.grouped(gradient, weights, ends)
    of_weights = library.grouped(gradient.T, x, ends)
    for group, own in enumerate(map(slice, [0, *ENDS], ENDS)):
        np.testing.assert_array_equal(wide(y[own]), wide((wide(x[own]) @ wide(weights[group]).T).astype(BF16)))
        np.testing.assert_array_equal(wide(of_x[own]), wide((wide(gradient[own]) @ wide(weights[group])).astype(BF16)))
        np.testing.assert_array_equal(
            wide(of_weights[group]), wide((wide(gradient[own]).T @ wide(x[own])).astype(BF16))
        )
    assert (wide(y[260:]) == 99).all()


def test_gated_experts_whose_products_are_zero_past_the_last_end(library):
    x, weights, routing = eighths(300, 64), eighths(5, 2 * 72, 64), normal(300, dtype=np.float32)
    x[260:] = np.nan
    pair, ends = (weights[:, :72].mT, weights[:, 72:].mT), gpu(np.array(ENDS, np.int32))
    products = np.zeros((2, 300, 72))
    for group, own in enumerate(map(slice, [0, *ENDS], ENDS)):
        products[:, own] = [wide(x[own]) @ wide(each[group]) for each in pair]
    assert_outputs(library.fused(GATED_EXPERTS, x, pair, routing, ends=ends), GATED_EXPERTS, products, [routing])
    (enqueue, content), _ = library._packed_fusion(parse(GATED_EXPERTS, "bf16"), x, pair, [routing], ends)
    outputs = normal(300, 72), normal(300, 72)
    addresses = [each.data.ptr for each in (pair[0], x, pair[1], x, x, routing, *outputs, ends)]
    assert enqueue(content, (ctypes.c_uint64 * len(addresses))(*addresses), 0) is None
    assert_outputs(outputs, GATED_EXPERTS, products, [routing])
    with pytest.raises(RooftuneError, match="Pass a 3-D array"):
        library.fused(GATED_EXPERTS, x, [each[0] for each in pair], routing, ends=ends)
    with pytest.raises(RooftuneError, match="each of the 4 groups"):
        library.fused(GATED_EXPERTS, x, pair, routing, ends=ends[:4])


@pytest.mark.parametrize("ends", [[0] * 5, [-5, 2**31 - 1, 3, -(2**31), 90]])
def test_no_ends_lead_outside_the_arrays(library, monkeypatch, ends):
    x, weights, ends = eighths(100, 64), eighths(5, 72, 64), gpu(np.array(ends, np.int32))
    monkeypatch.setenv("SIMULATOR_HOST_MEMORY", "0")
    monkeypatch.setenv("SIMULATOR_GLOBAL_RACES", "0")  # Such groups overlap, and their rows are undefined.
    workspace = gpu(np.full(256, 0xFF, np.uint8))
    routing, outputs = normal(100, dtype=np.float32), [normal(100, 72) for _ in range(2)]
    allocated = [*outputs, workspace, *(gpu(np.zeros(shape, BF16)) for shape in ((5, 64, 64), (100, 72)))]
    with simulator.registered(x, weights, ends, routing, *allocated):
        monkeypatch.setattr(sys.modules["cupy"], "empty", lambda shape, dtype: allocated.pop())
        assert np.isfinite(wide(library.grouped(x, weights.mT, ends))).all()
        assert np.isfinite(wide(library.grouped(x.T, x, ends))).all()
        assert np.isfinite(wide(library.fused(GATED_EXPERTS, x, [weights.mT] * 2, routing, ends=ends))).all()


def test_fp8_sums_of_a_long_k_stay_right(library):
    """Positive inputs make a sum so large that the Tensor Cores alone would drop whole products."""
    a, b = (gpu(RANDOM.uniform(0.5, 1, (8, 32768)).astype(FP8)) for _ in "ab")
    np.testing.assert_allclose(wide(library.matmul(a, b.T)), wide(a) @ wide(b).T, rtol=2**-8 + 2**-10)


def test_block_scales_as_deepseek_has_them(library):
    x, weight = normal(70, 300, dtype=FP8), normal(200, 300, dtype=FP8)
    of_x, of_weight = (gpu(RANDOM.uniform(0.1, 4, shape).astype(np.float32)) for shape in ((3, 70), (2, 3)))
    result = library.gemm(x, weight.T, scale_a=of_x.T, scale_b=of_weight.T)
    scaled_x = wide(x) * wide(of_x).T.repeat(128, 1)[:, :300]
    scaled_weight = wide(weight) * wide(of_weight).repeat(128, 0).repeat(128, 1)[:200, :300]
    np.testing.assert_allclose(wide(result), scaled_x @ scaled_weight.T, rtol=2**-8, atol=0.2)
