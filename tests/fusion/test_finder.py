"""Which fusions a graph has."""

import math
from collections import Counter

import numpy as np
import pytest
from fusion.samples import NAMES, recorded, tensor, written
from hypothesis import given
from hypothesis import strategies as st

from rooftune.gemm.fusion import frames
from rooftune.gemm.fusion.finder import find_fusions
from rooftune.gemm.fusion.graph import Graph, Unreadable
from rooftune.gemm.problem.epilogue_text import parse

TILE = tensor(96, 64)
INPUTS = {"arg0": tensor(96, 32), "arg1": tensor(32, 64), "arg2": TILE, "arg3": tensor(32, 64)}
GEMM = "mm", TILE, "aten.mm.default(arg0, arg1)"
SILU = "ab / (exp(-ab) + 1)"


def found(name):
    """How often each epilogue occurs, with the traffic that it saves in whole products."""
    return Counter((each.problem.type.fused, round(each.saving)) for each in find_fusions(Graph(recorded(name))))


def epilogue(text, saving):
    return parse(text, "bf16"), saving


def fusions_of(*lines, **inputs):
    return find_fusions(Graph(written(INPUTS | inputs, *lines)))


def test_a_decoder_in_training_keeps_what_its_backward_pass_needs():
    assert found("llama_training") == {
        epilogue(f"ab, ab2, {SILU} * ab2", 2): 2,
        epilogue("ab, row_max(ab), row_logsumexp(ab)", 1): 1,
    }


def test_its_backward_pass_has_the_gated_activation_and_the_gradients_of_the_norms():
    gated = """gate: tile; up: tile; d = exp(-gate) + 1; s = 1 / d
        return ab * (gate / d), ab * up * s * (gate * (1 - s) + 1)"""
    fusions = found("llama_training_backward")
    assert fusions[epilogue(gated, 2)] == 2
    assert sum(count for (each, _), count in fusions.items() if each.reductions) == 5


@pytest.mark.parametrize("name", ["qwen3_varying", "phi3"])
def test_in_inference_a_gated_pair_stores_one_tile_and_the_residual_stream_is_not_rounded(name):
    [((each, _), count)] = found(name).items()
    assert (each.products, len(each.outputs), count) == (2, 1, 2)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_saved_residual_is_not_rounded_before_the_norm_that_reads_it(is_scaled):
    total = [("plain" if is_scaled else "total", TILE, "aten.add.Tensor(arg2, mm)")]
    total += [("total", TILE, "aten.mul.Tensor(plain, 0.5)")] * is_scaled
    wide = "wide", tensor(96, 64, dtype="f32"), "prims.convert_element_type.default(total, torch.float32)"
    mean = "mean", tensor(96, 1, dtype="f32"), "aten.mean.dim(wide, [-1], True)"
    norm = "norm", tensor(96, 64, dtype="f32"), "aten.div.Tensor(wide, mean)"
    assert not fusions_of(GEMM, *total, wide, mean, norm, "total, norm")
    assert len(fusions_of(GEMM, *total, "total")) == 1


def test_stock_experts_mask_and_gate_the_halves_of_their_weights():
    text = "mask: per_row[i32]; gate = where(mask, 0, ab); gate / (exp(-gate) + 1) * where(mask, 0, ab2)"
    assert found("qwen3_moe") == {epilogue(text, 2): 2}
    problem = find_fusions(Graph(recorded("qwen3_moe")))[0].problem
    assert (problem.label, problem.type.layout, problem.stride_a) == ("48x240x64 in 8 groups", "TN", 2 * 48 * 64)


def grouped_fusions(*lines, call="arg0, experts, ends", result=TILE, groups=4, **inputs):
    gemm = "mm", result, f"aten._grouped_mm.default({call})"
    given = {"experts": tensor(groups, 32, 64), "ends": tensor(groups, dtype="i32")}
    return fusions_of(gemm, *lines, **given | inputs)


def test_only_plain_groups_of_rows_are_fused_and_each_number_of_them_is_compared():
    relu = ("y", TILE, "aten.relu.default(mm)"), "y"
    [four], [five] = grouped_fusions(*relu, call="arg0, experts, ends, None, None"), grouped_fusions(*relu, groups=5)
    assert (four.problem.type.grouped, four.sizes, four.key == five.key) == ("n", five.sizes, False)
    assert not grouped_fusions(*relu, call="arg0, experts, ends, bias", bias=tensor(4, 64))
    assert not grouped_fusions(*relu, call="arg0, experts")
    assert not grouped_fusions(*relu, ends=tensor(4, dtype="i32", strides=[2]))
    assert not grouped_fusions(*relu, result=tensor(96, 64, strides=(72, 1)))


def test_grouped_gemms_are_a_pair_only_with_the_same_ends():
    for ends, gemms in (("ends", ("mm", "second")), ("other", ("second",))):
        second = "second", TILE, f"aten._grouped_mm.default(arg0, experts, {ends})"
        lines = second, ("mul", TILE, "aten.mul.Tensor(mm, second)"), "mul"
        assert [each.region.gemms for each in grouped_fusions(*lines, other=tensor(4, dtype="i32"))] == [gemms]


def test_a_mask_is_an_operand_only_if_validation_can_give_it_both_values():
    lines = ("y", TILE, "aten.where.self(mask, other, mm)"), "y"
    masks = tensor(96, 1, dtype="b8"), tensor(1, 1, dtype="b8")
    assert [len(grouped_fusions(*lines, mask=each, other=TILE)) for each in masks] == [1, 0]


def test_groups_leave_the_sums_of_columns_to_inductor():
    lines = ("y", TILE, "aten.relu.default(mm)"), ("total", tensor(64), "aten.sum.dim_IntList(y, [0])"), "y, total"
    assert [each.problem.type.fused for each in grouped_fusions(*lines)] == [parse("max(ab, 0)", "bf16")]


@pytest.mark.parametrize(
    ("factor", "returned", "text"),
    [
        (tensor(96, 1), "y", "x: per_row; (ab * x) * (ab2 * x)"),
        (tensor(96, 1), "y, scaled", "x: per_row; ab * x"),
        (tensor(64), "y", None),
    ],
)
def test_a_step_before_a_split_is_done_to_both_halves_if_it_is_the_same_for_both(factor, returned, text):
    half = tensor(96, 32, strides=(64, 1))
    fusions = fusions_of(
        GEMM,
        ("scaled", TILE, "aten.mul.Tensor(mm, factor)"),
        ("left", half, "aten.slice.Tensor(scaled, 1, 0, 32)"),
        ("right", half, "aten.slice.Tensor(scaled, 1, 32, 64)"),
        ("y", tensor(96, 32), "aten.mul.Tensor(left, right)"),
        returned,
        factor=factor,
    )
    assert [each.problem.type.fused for each in fusions] == ([parse(text, "bf16")] if text else [])


def test_a_value_that_inductor_computes_inside_a_scatter_is_not_stored():
    for arguments, count in (("arg2, [rows], y", 0), ("y, [rows], arg2", 1)):
        lines = ("y", TILE, "aten.relu.default(mm)"), ("put", TILE, f"aten.index_put.default({arguments}, True)")
        assert len(fusions_of(GEMM, *lines, "put", rows=tensor(96, dtype="i64"))) == count


def test_a_bias_is_added_before_the_product_is_rounded():
    [((each, saving), count)] = found("vit").items()
    assert (each.bias_step("bf16") is not None, saving, count) == (True, 2, 2)


def test_under_autocast_each_weight_gradient_is_cast_and_a_bias_gradient_is_summed():
    fusions = found("bert_autocast_backward")
    assert fusions[epilogue("f32(ab)", 2)] == 14
    with_erf = [
        (each, saving) for each, saving in fusions if saving == 3 and "erf" in {step.operation for step in each.steps}
    ]
    assert [[output.reduction for output in each.outputs] for each, _ in with_erf] == [[None, "sum"]]


def test_sizes_that_vary_are_known_as_such_and_evaluated():
    graph = Graph(recorded("qwen3_varying"))
    [fusion, *_] = find_fusions(graph)
    assert list(map(graph.sizes.varies, fusion.sizes)) == [False, True, False]
    assert graph.sizes.actual({"s6": 3, "s81": 7}, fusion.problem.n) == 21


@pytest.mark.parametrize("name", NAMES)
def test_fusions_share_no_result_and_need_nothing_that_comes_from_a_later_one(name):
    graph = Graph(recorded(name))
    fusions = find_fusions(graph)
    replaced = [result.placed.name for each in fusions for result in each.results]
    assert len(replaced) == len(set(replaced)) > 0
    for position, fusion in enumerate(fusions):
        later = {gemm for each in fusions[position:] for gemm in each.region.gemms}
        for node in graph.nodes.values():
            later |= {node.name} if later.intersection(node.inputs) else set()
        assert later.isdisjoint(operand.name for operand in fusion.operands)


def test_an_operand_that_needs_the_product_is_not_waited_for():
    other = "other", TILE, "aten.cumsum.default(mm, 0)"
    assert fusions_of(GEMM, ("add", TILE, "aten.add.Tensor(mm, arg2)"), "add")
    assert not fusions_of(GEMM, other, ("add", TILE, "aten.add.Tensor(mm, other)"), "add")


@pytest.mark.parametrize("call", ["aten.copy_.default(arg2, arg4)", "my.operator.default(arg2, <lambda>)"])
def test_nothing_is_read_across_a_call_that_may_change_it(call):
    change, add = ("change", TILE, call), ("add", TILE, "aten.add.Tensor(mm, arg2)")
    assert not fusions_of(GEMM, change, add, "add", arg4=TILE)
    before, add = (
        ("before", tensor(96, 64, dtype="f32"), "prims.convert_element_type.default(arg2, torch.float32)"),
        ("add", TILE, "aten.add.Tensor(mm, before)"),
    )
    [fusion] = fusions_of(before, change, GEMM, add, "add", arg4=TILE)
    assert [each.name for each in fusion.operands] == ["before"]


def test_two_gemms_are_a_pair_only_with_the_same_left_operand():
    mul = "mul", TILE, "aten.mul.Tensor(mm, second)"
    for left, gemms in (("arg0", ("mm", "second")), ("arg4", ("second",))):
        [fusion] = fusions_of(GEMM, ("second", TILE, f"aten.mm.default({left}, arg3)"), mul, "mul", arg4=INPUTS["arg0"])
        assert fusion.region.gemms == gemms


@pytest.mark.parametrize(
    "line",
    [
        ("y", TILE, "aten.sin.default(mm)"),
        ("y", TILE, "aten.div.Tensor_mode(mm, 2, rounding_mode = 'floor')"),
        ("y", TILE, "aten.clamp_min.default(mm, -inf)"),
        ("y", TILE, "aten.add.Tensor(mm, transposed)"),
        ("y", TILE, "aten.add.Tensor(mm, integers)"),
        ("y", tensor(96, 64, dtype="i32"), "prims.convert_element_type.default(mm, torch.int32)"),
        ("y", tensor(96, 64, strides=(1, 96)), "aten.neg.default(mm)"),
    ],
)
def test_what_an_epilogue_cannot_do_is_left(line):
    assert not fusions_of(GEMM, line, "y", transposed=tensor(96, 64, strides=(1, 96)), integers=tensor(64, dtype="i64"))


def test_an_addmm_of_a_whole_matrix_is_not_rounded_twice():
    for addend, count in ((tensor(64), 1), (TILE, 0)):
        lines = ("mm", TILE, "aten.addmm.default(c, arg0, arg1)"), ("y", TILE, "aten.relu.default(mm)")
        assert len(fusions_of(*lines, "y", c=addend)) == count


def test_a_fusion_that_would_raise_the_peak_of_memory_is_left():
    """Inductor frees the GEMM's large input before it makes the wide result. A fused kernel needs both at once."""
    wide = "wide", tensor(96, 64, dtype="f32"), "prims.convert_element_type.default(mm, torch.float32)"
    for name, count in (("arg9", 1), ("saved", 0)):
        gemm = "mm", TILE, f"aten.mm.default({name}, arg8)"
        assert len(fusions_of(gemm, wide, "wide", **{name: tensor(96, 256), "arg8": tensor(256, 64)})) == count


@pytest.mark.parametrize(
    ("operand", "depth", "count"), [("x", 2050, 0), ("x", 2056, 1), ("x", 34, 1), ("x", "s0", 1), ("arg0", 2050, 1)]
)
def test_a_gemm_whose_operand_inductor_pads_is_left_to_it(operand, depth, count):
    lines = ("x", tensor(96, depth), "aten.neg.default(arg0)"), ("mm", TILE, f"aten.mm.default({operand}, arg1)")
    lines += ("y", TILE, "aten.relu.default(mm)"), "y, x"
    assert len(fusions_of(*lines, arg0=tensor(96, depth), arg1=tensor(depth, 64))) == count


@pytest.mark.parametrize("size", ["u0", "Min(s0, 96)", "s0 % 97", "s0 // s1", "s0 ** s0", "1 // 0"])
def test_a_size_that_cannot_be_followed_is_never_taken_for_a_constant(size):
    tile = tensor(size, 64)
    lines = ("mm", tile, "aten.mm.default(arg0, arg1)"), ("y", tile, "aten.relu.default(mm)")
    assert not fusions_of(*lines, "y", arg0=tensor(size, 32))


@pytest.mark.parametrize(
    "text", ["", "def f(): pass", recorded("vit")[:-300], recorded("vit").replace("view_1:", "view:")]
)
def test_other_text_is_refused(text):
    with pytest.raises(Unreadable):
        Graph(text)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_a_frame_is_reshaped_as_numpy_reshapes_a_view(shape, data):
    array = np.arange(math.prod(shape)).reshape(shape).transpose(data.draw(st.permutations(range(len(shape)))))
    factors, cut = data.draw(st.permutations(shape)), data.draw(st.integers(0, len(shape)))
    target = (math.prod(factors[:cut]), *factors[cut:])
    steps = frames.reshaped(array.shape, [stride // array.itemsize for stride in array.strides], target)
    assert (steps is not None) == np.shares_memory(array, array.reshape(target))
    if steps is not None:
        assert (np.tensordot(steps, np.indices(target), 1) == array.reshape(target)).all()
