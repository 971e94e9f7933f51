"""`tune` on a trace of a compiled model, with the toy back end and a stand-in for PyTorch."""

import json
import re

import pyarrow as pa
import pytest
from doubles import referee
from fusion.samples import recorded
from gemm.test_traces import BF16, write_trace
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, use_toy_backend

import rooftune
from rooftune.errors import RooftuneError
from rooftune.formats import read
from rooftune.gemm.backend import Baseline
from rooftune.gemm.inputs import compiled
from rooftune.gemm.inputs.sources import read_inputs
from rooftune.gemm.runtime.stored import read_index
from rooftune.gemm.runtime.verdicts import Measured, Verdict, read_verdicts
from rooftune.run import store
from rooftune.run.recording import Recording
from rooftune.run.schema import conform

GEMM = "aten::mm", [[24, 16], [16, 8]], [[16, 1], [1, 16]], BF16, [("gemm", 10)]


def run_with(folder, *rows):
    """Each row is a graph's text or None, the values of its symbols, and its calls."""
    recording = read(write_trace(folder / "trace.json", [GEMM]))
    texts, symbols, calls = zip(*rows, strict=True)
    numbers = [sum(text is not None for text in texts[: row + 1]) for row in range(len(rows))]
    table = conform("graphs", pa.table({"graph": numbers, "text": texts, "symbols": symbols, "calls": calls}))
    store.save(
        Recording(recording.info, recording.parts | Recording.of(recording.info, graphs=table).parts), folder / "run"
    )
    return folder / "run"


@pytest.fixture
def tune(tmp_path, monkeypatch):
    use_toy_backend(monkeypatch)
    monkeypatch.setattr("rooftune.torch.referee.make_referee", referee.Referee)
    monkeypatch.setattr("rooftune.torch.referee.find_spec", lambda name: True)
    monkeypatch.setattr("rooftune.gemm.tuning.pools.cores", lambda: 1)

    def tuned(source, *options, **settings):
        monkeypatch.setenv("REFEREE", json.dumps(settings, default=str))
        return cli("tune", source, "-o", tmp_path / "library", "--arch", "toy1", "--candidates", 1, *options)

    return tuned


def varying(folder):
    others = [(None, "s6=2 s81=50", 100), (None, "s6=2 s81=55", 100), (None, "s6=4 s81=100", 20)]
    return run_with(folder, (recorded("vit"), "", 100), (recorded("qwen3_varying"), "s6=1 s81=16", 400), *others)


def test_a_range_is_compared_in_its_middle_and_at_its_ends_and_the_most_valuable_comes_first(tmp_path):
    pair, gelu = compiled.read_candidates([varying(tmp_path)]).chosen
    assert pair.fixed == (160, -1, 64)
    assert [(case.fusion.problem.n, case.calls) for case in pair.cases] == [(100, 420), (16, 800), (400, 40)]
    assert pair.saved_bytes == 4 * 2 * 160 * 2 * (16 * 400 + 210 * 100 + 400 * 20)
    assert (gelu.fixed, [case.calls for case in gelu.cases]) == ((160, 51, 64), [200])
    assert all(size < 10**6 for case in pair.cases for node in case.nodes if node.tensor for size in node.tensor.shape)


def test_winners_are_stored_and_a_second_run_measures_nothing_again(tmp_path, tune):
    run, log = varying(tmp_path), tmp_path / "log"
    result = tune(run, speedup={"16": 0.9}, log=log)
    assert result.status == 0
    assert re.search(r"160x16x64 +pair, exp +800 .* 0\.90 +yes", result.out)
    verdicts = read_verdicts(tmp_path / "library")
    assert sum(len(each.sizes) for each in verdicts.winners.values()) == len(log.read_text().splitlines()) == 4
    assert not any(table.type.fused for table in read_index(tmp_path / "library").problems.values())
    assert tune(run, speedup="crash").out == result.out
    assert read_verdicts(tmp_path / "library") == verdicts
    assert tune(tmp_path / "trace.json").status == 0
    assert read_verdicts(tmp_path / "library") is None


@pytest.mark.parametrize(
    ("trouble", "said"),
    [("crash", "signal 6"), ("absent", "has no PyTorch"), ("wrong", "no kernel passed"), ("file", "is a file")],
)
def test_no_trouble_with_fusions_spoils_the_plain_library(tmp_path, tune, monkeypatch, trouble, said):
    if trouble == "wrong":
        monkeypatch.setenv("TOY", json.dumps({"wrong_if_fused": True}))
    if trouble == "file":
        (tmp_path / "library").mkdir()
        (tmp_path / "library/fused").write_text("mine")
    result = tune(run_with(tmp_path, (recorded("phi3"), "", 5)), speedup=trouble)
    assert (result.status, said in result.err) == (0, True), result.err
    assert [
        size.baseline.is_beaten for table in read_index(tmp_path / "library").problems.values() for size in table.sizes
    ] == [True]
    verdicts = read_verdicts(tmp_path / "library")
    assert not (verdicts and verdicts.winners)


def test_without_pytorch_the_plain_gemms_get_all_the_time(tmp_path, tune, monkeypatch):
    monkeypatch.setattr("rooftune.torch.referee.find_spec", lambda name: None)
    monkeypatch.setattr("rooftune.gemm.tuning.fusions._PLAIN_SHARE", 0)
    result = tune(run_with(tmp_path, (recorded("phi3"), "", 5)))
    assert (result.status, "PASSED" in result.out, "has no PyTorch" in result.err) == (0, True, True)
    assert not (tmp_path / "library/fused").exists()


def test_a_dry_run_lists_the_fusions(tmp_path):
    run = run_with(tmp_path, (recorded("llama_training"), "", 10), ("class GraphModule:", "", 1))
    result = cli("tune", run, "--arch", "sm_90", "--dry-run")
    assert result.status == 0
    assert re.search(
        r"By the memory traffic saved:\n.* 160x120x64: 1\.5\d* MB by return bf16\(ab\), bf16\(ab2\)", result.err
    )
    assert "is not as rooftune knows them" in result.err


@settings(max_examples=15)
@given(st.data())
def test_a_damaged_graph_is_never_an_error(data):
    words = re.split(r"(\w+)", recorded("phi3"))
    for _ in range(30):
        words[2 * data.draw(st.integers(200, len(words) // 2 - 1)) + 1] = data.draw(
            st.sampled_from(["0", "1", "mm", "None", "s0", "sum"])
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "read", str)
        patch.setattr(compiled, "called_graphs", lambda path: {"".join(words): {"s0=2": 1}})
        candidates = compiled.read_candidates(["run"])
    assert all(not case.fusion.problem.type.contradiction for each in candidates.chosen for case in each.cases)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        *[((8, n, 4), served) for n, served in ((100, True), (150, True), (300, False), (400, False), (50, False))],
        ((9, 150, 4), False),
        ((8, -1, 4), True),
        ((9, -1, 4), False),
    ],
)
def test_a_size_is_served_where_it_won_or_between_two_that_did_and_a_range_as_a_whole(sizes, expected):
    times = {100: (20, 10), 200: (40, 20), 400: (50, 60)}
    verdict = Verdict(None, [Measured(8, n, 4, 1, "", Baseline.of("", *each)) for n, each in times.items()])
    assert verdict.serves(sizes, lambda size: size < 0) == expected
    verdict.sizes[-1] = Measured(8, 400, 4, 5, "", verdict.sizes[-1].baseline)
    assert not verdict.serves((8, -1, 4), lambda size: size < 0)


def test_a_gain_at_a_fixed_size_does_not_outweigh_a_loss_over_a_range():
    prefill, decoding = (
        Measured(8, 4096, 4, 9, "", Baseline.of("", 200, 100)),
        Measured(8, 2, 4, 9, "", Baseline.of("", 2, 3), True),
    )
    verdict = Verdict(None, [prefill, decoding])
    assert [verdict.serves((8, n, 4), lambda size: size < 0) for n in (4096, -1)] == [True, False]


@pytest.mark.parametrize(
    "content", ['{"format": "rooftune fusions", "version": 2}', '{"format": "rooftune fusions", "version": 1}', "["]
)
def test_a_list_of_fusions_that_cannot_be_read_is_refused(tmp_path, content):
    (tmp_path / "fused").mkdir()
    (tmp_path / "fused/fusions.json").write_text(content)
    with pytest.raises(RooftuneError, match=r"fusions\.json"):
        read_verdicts(tmp_path)


def operator_trace(path, *calls):
    """Each call is an operator, and the shape, strides, type and value of each argument."""
    trace = json.loads(write_trace(path, [(name, [], [], "", [("kernel", 10)]) for name, *_ in calls]).read_text())
    events = (event for event in trace["traceEvents"] if event.get("cat") == "cpu_op")
    for event, (_, *arguments) in zip(events, calls, strict=True):
        keys = "Input Dims", "Input Strides", "Input type", "Concrete Inputs"
        event["args"] = dict(zip(keys, zip(*arguments, strict=True), strict=True))
    path.write_text(json.dumps(trace))
    return path


def test_grouped_and_scaled_calls_are_read_from_their_operators(tmp_path):
    fp8, none, ends = "c10::Float8_e4m3fn", ([], [], "", ""), ([4], [1], "int", "")
    a, b, bf16 = ([64, 256], [256, 1], fp8, ""), ([256, 384], [1, 256], fp8, ""), ([], [], "Scalar", "15")
    rows = ([64, 1], [1, 1], "float", ""), ([1, 384], [384, 1], "float", "")
    blocks = ([64, 2], [1, 64], "float", ""), ([2, 3], [1, 2], "float", "")
    trace = operator_trace(
        tmp_path / "trace.json",
        (
            "aten::_grouped_mm",
            ([900, 64], [64, 1], BF16, ""),
            ([4, 64, 128], [8192, 1, 64], BF16, ""),
            ends,
            none,
            none,
        ),
        ("aten::_grouped_mm", ([32, 900], [1, 32], BF16, ""), ([900, 64], [64, 1], BF16, ""), ends, none, none),
        ("aten::_grouped_mm", ([4, 8, 64], [512, 64, 1], BF16, ""), ([4, 64, 128], [8192, 1, 64], BF16, ""), none),
        ("aten::_scaled_mm", a, b, *rows, ([384], [1], BF16, ""), none, bf16, ([], [], "Scalar", "True")),
        ("aten::_scaled_mm", a, b, *blocks, none, none, bf16, ([], [], "Scalar", "False")),
        ("aten::_scaled_mm", a, b, *rows, none, none, none, ([], [], "Scalar", "False")),
    )
    problems = [problem for group in read_inputs([trace]).groups for problem in group.problems]
    assert [(each.label, each.type.name.partition("_BH_")[2], each.type.layout, each.beta) for each in problems] == [
        ("128x900x64 in 4 groups", "GroupedN", "TN", 0),
        ("384x64x256", "Fast", "TN", 1),
        ("384x64x256", "Blocks128x1", "TN", 0),
        ("64x32x900 in 4 groups", "GroupedK", "NT", 0),
    ]


def test_a_problem_of_an_operator_gets_its_baseline_from_pytorch(tmp_path, tune):
    (tmp_path / "shapes.csv").write_text("m,n,k,layout,dtype,out_dtype\n16,8,32,TN,e4m3,f32\n16,8,32,NN,e4m3,f32\n")
    assert "PyTorch's own operator was not timed at 1 size" in tune(tmp_path / "shapes.csv", speedup="absent").err
    assert tune(tmp_path / "shapes.csv").status == 0
    sizes = [size for table in read_index(tmp_path / "library").problems.values() for size in table.sizes]
    assert [size.baseline and size.baseline.library for size in sizes] == ["toyTorch", None]
    assert not rooftune.tune(tmp_path / "shapes.csv", tmp_path / "library", arch="toy1", candidates=1).fusions
