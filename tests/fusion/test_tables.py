"""Which values of a graph are stored as tables, and what `tune` does with them."""

import re

import pytest
from fusion.samples import recorded, tensor, written
from fusion.test_tuning import run_with, tune  # noqa: F401

from rooftune.gemm.fusion.graph import Graph
from rooftune.gemm.fusion.tables import find_tabulations
from rooftune.gemm.inputs import compiled
from rooftune.gemm.runtime.verdicts import read_verdicts
from rooftune.torch.compiler.served import Fusions

SMALL, TILE, WIDE = tensor(64, dtype="f32"), tensor(960, 64), tensor(960, 4096)
INPUTS = {"arg0": SMALL, "arg1": TILE, "arg2": tensor(64, 64), "arg3": tensor(64, 4096), "arg4": tensor(4096, 64)}
COS = [
    ("cos", SMALL, "aten.cos.default(arg0)"),
    ("cast", tensor(64), "prims.convert_element_type.default(cos, torch.bfloat16)"),
]


def layer(name, source):
    return [(f"mm_{name}", TILE, f"aten.mm.default({source}, arg2)"), (name, TILE, f"aten.mul.Tensor(mm_{name}, cast)")]


def mlp(name, source):
    return [(f"up_{name}", WIDE, f"aten.mm.default({source}, arg3)"), (name, TILE, f"aten.mm.default(up_{name}, arg4)")]


def found(*lines, **inputs):
    return find_tabulations(Graph(written(INPUTS | inputs, *lines)))


def readers(*lines, **inputs):
    return [list(each.readers) for each in found(*lines, **inputs)]


@pytest.mark.parametrize("name", ["llama_training", "llama_training_backward", "phi3", "qwen3_varying"])
def test_each_layer_of_a_decoder_reads_its_rotary_positions_from_tables(name):
    graph = Graph(recorded(name))
    tabulations = find_tabulations(graph)
    assert {tuple(sorted(graph[table].function for table in each.tables)) for each in tabulations} == {("cos", "sin")}
    assert sum(len(each.readers) for each in tabulations) == 4  # the queries and keys of two layers


@pytest.mark.parametrize("name", ["vit", "bert_autocast", "bert_autocast_backward"])
def test_other_models_have_none(name):
    assert find_tabulations(Graph(recorded(name))) == []


def test_layers_share_their_tables_and_one_of_each_kind_is_timed():
    layers = [*layer("a", "arg1"), *layer("b", "a"), *layer("c", "b"), *layer("d", "c")]
    [each] = found(*COS, *layers, *mlp("e", "d"), "e")
    assert (each.tables, each.inlined, each.repeats) == (("cos",), ("cos", "cast"), 4)
    assert each.readers == {name: f"mm_{name}" for name in "abcd"}
    assert (each.region.inputs, each.region.nodes) == (("arg0", "mm_a"), ("cos", "cast", "a"))


def test_no_table_is_stored_beside_a_sum_that_pytorch_might_then_flatten():
    tall = tensor(96000, 64)
    lines = *COS, ("a", tall, "aten.mul.Tensor(arg1, cast)"), ("up", tensor(96000, 4096), "aten.mm.default(a, arg3)")
    lines += (("total", tensor(1, 64), "aten.sum.dim_IntList(arg1, [0], True)"),)
    lines += (("flat", tensor(64), "aten.reshape.default(total, [64])"),)
    assert [readers(*lines, f"up, {each}", arg1=tall) for each in ("flat", "total")] == [[["a"]], []]


def test_tables_are_made_anew_where_keeping_them_would_raise_the_peak():
    first, second = found(*COS, *layer("a", "arg1"), *mlp("b", "a"), *layer("c", "b"), *mlp("d", "c"), "d")
    assert (list(first.readers), list(second.readers), first.key) == (["a"], ["c"], second.key)


def test_a_large_table_at_the_peak_is_left():
    table = "cos", tensor(240, 64, dtype="f32"), "aten.cos.default(angles)"
    lines = table, ("y", tensor(4, 240, 64), "aten.mul.Tensor(arg5, cos)")
    inputs = {"angles": table[1], "arg5": lines[1][1]}
    assert readers(*lines, "y", **inputs) == []
    assert readers(*mlp("a", "arg1"), *lines, "y, a", **inputs) == [["y"]]


@pytest.mark.parametrize(
    ("function", "table", "result", "count"),
    [
        ("cos", SMALL, tensor(4, 64), 1),
        ("cos", SMALL, tensor(3, 64), 0),
        ("exp", SMALL, TILE, 0),
        ("cos", tensor(64), TILE, 0),  # Storing it would round it.
        ("cos", SMALL.replace("cuda:0", "cpu"), TILE, 0),
    ],
)
def test_a_table_is_a_costly_value_in_f32_that_is_used_often(function, table, result, count):
    lines = ("value", table, f"aten.{function}.default(arg0)"), ("y", result, "aten.mul.Tensor(arg5, value)")
    assert len(found(*mlp("a", "arg1"), *lines, "y, a", arg0=table, arg5=result)) == count


def test_a_value_that_is_stored_anyway_is_no_table():
    assert readers(*COS, *layer("a", "arg1"), *mlp("b", "a"), "b, cast") == []


@pytest.mark.parametrize(
    ("changed", "expected"), [("arg1", [["a"]]), ("arg0", []), ("view", []), ("alias", []), ("cast", [])]
)
def test_a_table_is_computed_after_a_barrier_only_if_that_cannot_change_it(changed, expected):
    views = {"view": "aten.reshape.default(arg0, [64])", "alias": "aten.as_strided.default(arg0, [64], [1])"}
    before = [(changed, SMALL, views[changed])] if changed in views else []
    change = "change", SMALL, f"aten.zero_.default({changed})"
    assert readers(*before, *COS, change, *layer("a", "arg1"), *mlp("b", "a"), "b") == expected


def test_a_key_follows_the_sizes_that_are_fixed_and_not_the_names_or_the_gpu():
    text = written(INPUTS, *COS, *layer("a", "arg1"), *mlp("b", "a"), "b")
    changes = [("", ""), ("mm_a", "other"), ("cuda:0", "cuda:3"), ("960", "s0"), ("960", "s7"), ("960", "961")]
    keys = [find_tabulations(Graph(text.replace(*each)))[0].key for each in changes]
    assert [keys.index(each) for each in keys] == [0, 0, 0, 3, 3, 5]


def varying(folder):
    text = written(INPUTS, *COS, *layer("a", "arg1"), *layer("b", "a"), *mlp("c", "b"), "c").replace("960", "s0")
    return run_with(folder, (text, "s0=10", 500), (None, "s0=1000", 50), (None, "s0=1100", 50))


def test_a_range_is_compared_at_sizes_that_stand_for_all_its_calls(tmp_path):
    [cases] = compiled.read_candidates([varying(tmp_path)]).tables
    assert [(case.elements, case.calls) for case in cases] == [(64_000, 210), (640, 1000)]
    assert [case.nodes[-1].tensor.shape for case in cases] == [(1000, 64), (10, 64)]


@pytest.mark.parametrize(
    ("speedups", "is_served"),
    [({"640": 0.5}, True), ({"640": 0.5, "64000": 1.04}, False), ({"640": 0}, False), ("crash", False)],
)
def test_tables_are_served_if_all_sizes_are_right_and_gain_together(tmp_path, tune, speedups, is_served):  # noqa: F811
    result = tune(varying(tmp_path), tables=speedups, speedup=2)
    assert result.status == 0, result.err
    assert re.search(rf"cos +640 +1,000 .* {'yes' if is_served else 'no'}", result.out)
    assert bool(read_verdicts(tmp_path / "library").winning_tables) == is_served


def test_a_library_may_have_tables_and_no_fusion_and_a_second_run_keeps_them(tmp_path, tune):  # noqa: F811
    text = recorded("qwen3_varying").replace("aten.exp.", "aten.floor.")  # No epilogue computes that.
    run = run_with(tmp_path, (text, "s6=2 s81=50", 10))
    first = tune(run)
    assert tune(run, tables="crash").out == first.out
    fusions = Fusions.read(tmp_path / "library")
    assert (fusions.verdicts, fusions.tables) == ({}, sorted({each.key for each in find_tabulations(Graph(text))}))
    assert fusions.digest != Fusions(tmp_path, {}).digest
