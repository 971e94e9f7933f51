"""What a trace of a model, compiled or eager, says before it is tuned."""

from itertools import cycle

import pyarrow as pa
import pytest
from fusion.samples import tensor, written
from kineto_traces import span, write
from simulated_program import GEMM, H100, Machine
from support import cli

from rooftune.analysis.advice import advise
from rooftune.analysis.floors.gemms import find_gemms
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.formats import read
from rooftune.run import store
from rooftune.run.recording import Recording
from rooftune.run.schema import conform

ROWS, COLUMNS, STEPS = 16384, 4096, 12
PLAIN_NS = 3 * 200_000 * (1 - 1 / 1.02)  # what the GEMMs themselves gain in a step
GRAPH = written(
    {"x": tensor(ROWS, 1024), "w": tensor(1024, COLUMNS)},
    ("mm", tensor(ROWS, COLUMNS), "aten.mm.default(x, w)"),
    ("tanh", tensor(ROWS, COLUMNS), "aten.tanh.default(mm)"),
    "tanh",
)


def multiply(machine, columns, rows=ROWS, depth=1024, dtype="c10::BFloat16", kernel=GEMM, us=200, dispatch=10):
    start = machine.now
    machine.launch(kernel, us, dispatch=dispatch)
    shapes = {"Input Dims": [[rows, depth], [depth, columns]], "Input type": [dtype] * 2}
    machine.events.append(span("cpu_op", "aten::mm", start + 1, machine.now - start - 1, **shapes))


def recorded(folder, device=H100, graph=GRAPH, before=(), last="triton_red_fused_sum_1"):
    machine = Machine()
    for columns in before:
        multiply(machine, columns)
    multiply(machine, COLUMNS + 8)
    for _ in range(30):  # Inductor tries the GEMM with padding.
        machine.launch("void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<int>>", 20)
        machine.launch("void at::native::CatArrayBatchedCopy", 20)
        multiply(machine, COLUMNS + 8)
    machine.sync()

    def step(own):
        for _ in range(3):
            multiply(own, COLUMNS), own.launch("triton_poi_fused_tanh_0", 100)
        own.launch(last, 400)

    machine.loop(step, STEPS)
    trace = read(write(folder / "trace.json", machine.events, deviceProperties=[device]))
    table = conform("graphs", pa.table({"graph": [0], "text": [graph], "symbols": [""], "calls": [3 * STEPS]}))
    store.save(Recording(trace.info, trace.parts | Recording.of(trace.info, graphs=table).parts), folder / "run")
    return Program(load(read(folder / "run")))


def test_the_advice_to_tune_forecasts_the_traffic_that_fused_gemms_spare(tmp_path):
    advice, *_ = advise(recorded(tmp_path)).advice
    assert (advice.id, advice.change) == ("tune", "fuse-gemms")
    assert "tanh" in advice.where
    assert advice.saves_ns == pytest.approx(PLAIN_NS + 3 * 2 * (2 * ROWS * COLUMNS) / 3352, rel=0.02)  # bytes a ns
    assert "builds such fused kernels" in " ".join(cli("timeline", tmp_path / "run").out.split())


@pytest.mark.parametrize(
    "change", [{"device": H100 | {"name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8}}, {"graph": "def forward("}]
)
def test_nothing_is_forecast_where_tune_would_fuse_nothing(tmp_path, change):
    assert recorded(tmp_path, **change).fusable.share == 0


def test_a_run_with_fused_kernels_is_not_told_to_tune_those_that_lost(tmp_path):
    graph = written(
        {"x": tensor(ROWS, 1024), "w": tensor(1024, COLUMNS)},
        ("won", tensor(ROWS, COLUMNS), "rooftune.fused_gemm.default('name', x, w, None, [])"),
        ("mm", tensor(ROWS, COLUMNS), "aten.mm.default(x, w)"),
        ("tanh", tensor(ROWS, COLUMNS), "aten.tanh.default(mm)"),
        "won, tanh",
    )
    assert not advise(recorded(tmp_path, graph=graph)).advice


def test_tables_halve_the_kernels_that_compute_their_functions(tmp_path):
    graph = written(
        {"angles": tensor(64, dtype="f32"), "x": tensor(960, 64, dtype="f32"), "w": tensor(64, 4096, dtype="f32")},
        ("cos", tensor(64, dtype="f32"), "aten.cos.default(angles)"),
        ("mul", tensor(960, 64, dtype="f32"), "aten.mul.Tensor(x, cos)"),
        ("mm", tensor(960, 4096, dtype="f32"), "aten.mm.default(mul, w)"),
        "mm",
    )
    advice, *_ = advise(recorded(tmp_path, graph=graph, last="triton_poi_fused_cos_mul_1")).advice
    assert (advice.id, advice.saves_ns) == ("tune", pytest.approx(PLAIN_NS + 200_000, rel=0.01))


@pytest.mark.parametrize(("element", "saves_ns"), [("bfloat16_t", [PLAIN_NS + 52_174]), ("float_e4m3_t", [])])
def test_only_grouped_gemms_that_tune_serves_are_forecast_to_gain(tmp_path, element, saves_ns):
    name = f"void cutlass::device_kernel<enable_3x_kernel_for_sm9x<GemmUniversal<GroupProblemShape<>, {element}>>>()"
    advice = advise(recorded(tmp_path, graph="def forward(", last=name)).advice
    assert [each.saves_ns for each in advice if each.id == "tune"] == pytest.approx(saves_ns, rel=0.01)


A100 = H100 | {"name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8}
UNALIGNED = "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align2>()"


@pytest.mark.parametrize(
    ("gemm", "device", "change", "speedup"),
    [
        ({"columns": 4096, "depth": 4096, "us": 800}, H100, "tune", 1.02),
        ({"columns": 3072, "depth": 768, "us": 120}, H100, "tune", 1.08),
        ({"columns": 768, "depth": 768, "rows": 4096, "us": 10}, H100, None, 1),
        (
            {"columns": 512, "depth": 512, "dtype": "float", "kernel": "sm80_xmma_gemm_f32f32", "us": 250},
            H100,
            "tune",
            1.2,
        ),
        ({"columns": 3072, "depth": 768, "us": 300}, A100, None, 1),
        ({"columns": 3072, "depth": 768, "kernel": "gemm_wgmma_bf16_tn_128x256x64", "us": 300}, H100, None, 1),
        ({"columns": 30522, "depth": 768, "kernel": UNALIGNED, "us": 3300}, H100, "align", 2),
        ({"columns": 197, "depth": 64, "rows": 300_000, "kernel": UNALIGNED, "us": 210}, H100, "align", 1.3),
    ],
    ids=[
        "wide",
        "narrow",
        "short",
        "f32",
        "another GPU",
        "tuned already",
        "unaligned",
        "unaligned and bound by memory",
    ],
)
def test_plain_gemms_are_forecast_to_gain_what_their_kind_typically_does(tmp_path, gemm, device, change, speedup):
    machine = Machine()
    machine.loop(lambda own: [multiply(own, **gemm) for _ in range(4)], STEPS)
    trace = read(write(tmp_path / "trace.json", machine.events, deviceProperties=[device]))
    found = [each for each in advise(Program(load(trace))).advice if each.id == "tune"]
    assert [each.change for each in found] == [change] * bool(change)
    assert sum(each.saves_ns for each in found) == pytest.approx(4000 * gemm["us"] * (1 - 1 / speedup), rel=0.05)


def layers_on_a_slow_host(machine, dispatch, us=30, has_memsets=False, has_operators=True):
    for _ in range(20):
        if has_memsets:
            machine.launch("Memset (Device)", 1, dispatch=dispatch)
        own = 2 if has_memsets else dispatch
        if has_operators:
            multiply(machine, 768, depth=768, us=us, dispatch=own)
        else:
            machine.launch(GEMM, us, dispatch=own)
        machine.launch("void at::native::vectorized_elementwise_kernel<4, GeluCUDAKernelImpl>", 5, dispatch=40)


def saving_of_tune(folder, device=H100, **layers):
    machine = Machine()
    step_us = machine.loop(lambda own: layers_on_a_slow_host(own, **layers), STEPS)
    trace = read(write(folder / "trace.json", machine.events, deviceProperties=[device]))
    return step_us, sum(each.saves_ns for each in advise(Program(load(trace))).advice if each.id == "tune") / 1000


@pytest.mark.parametrize("has_memsets", [False, True])
@pytest.mark.parametrize(("dispatch", "served_dispatch"), [(40, 28), (15, 5)])  # A launch takes 4 us.
def test_a_step_that_the_host_limits_gains_from_cheaper_calls(tmp_path, has_memsets, dispatch, served_dispatch):
    step_us, saves_us = saving_of_tune(tmp_path, dispatch=dispatch, has_memsets=has_memsets)
    served = {"dispatch": served_dispatch, "us": 30 / 1.08, "has_memsets": has_memsets}
    served_us = Machine().loop(lambda own: layers_on_a_slow_host(own, **served), STEPS)
    assert saves_us == pytest.approx(step_us - served_us, rel=0.02)


@pytest.mark.parametrize(
    "change", [{"us": 10}, {"has_operators": False}, {"device": A100}], ids=["short", "not PyTorch", "another GPU"]
)
def test_calls_are_forecast_to_get_cheaper_only_where_that_was_measured(tmp_path, change):
    assert saving_of_tune(tmp_path, dispatch=40, **change)[1] == 0


DECODING = {"rows": 8, "columns": 2048, "depth": 2048, "us": 4, "dispatch": 30}


def advice_to_tune(folder, step):
    machine = Machine()
    machine.loop(step, STEPS)
    return next((each for each in machine.outlook(folder).advice if each.id == "tune"), None)


def decode(machine, **change):
    for _ in range(20):
        multiply(machine, **DECODING | change)


def test_decoding_is_forecast_to_gain_on_the_host_and_the_advice_says_so(tmp_path):
    advice = advice_to_tune(tmp_path, decode)
    assert [advice.saves_ns, advice.calls_ns] == pytest.approx([20 * 12_000] * 2, rel=0.02)
    assert advice.then_saves_ns < 20 * 1000  # A graph makes no calls.
    said = " ".join(cli("timeline", tmp_path / "trace.json").out.split())
    assert "Of the saving, 240 us comes from tuned kernels being quicker to call." in said


@pytest.mark.parametrize(
    "change",
    [{"rows": 64}, {"columns": 256, "depth": 256}, {"dtype": "float", "kernel": "sm80_xmma_gemm_f32f32", "us": 7}],
    ids=["more tokens", "small weights", "f32"],
)
def test_other_short_gemms_are_not_forecast_to_be_served(tmp_path, change):
    assert advice_to_tune(tmp_path, lambda own: decode(own, **change)) is None


def test_the_calls_that_a_served_run_leaves_to_cublas_get_no_cheaper(tmp_path):
    def step(own):
        decode(own, kernel="gemm_wgmma_bf16_tn_128x8x64"), decode(own, columns=512, us=8)

    assert advice_to_tune(tmp_path, step) is None


@pytest.mark.parametrize(("dispatch", "calls_ns"), [(10, 0), (300, 4 * 12_000)])
def test_padding_is_advised_whether_or_not_the_host_limits(tmp_path, dispatch, calls_ns):
    gemm = {"columns": 1001, "depth": 768, "kernel": UNALIGNED, "dispatch": dispatch}
    advice = advice_to_tune(tmp_path, lambda own: [multiply(own, **gemm) for _ in range(4)])
    assert (advice.change, advice.calls_ns) == ("align", pytest.approx(calls_ns, rel=0.02))


def test_one_library_serves_every_kind_of_step(tmp_path):
    def prefill(own):
        for _ in range(4):
            multiply(own, 30522, depth=768, kernel=UNALIGNED, us=3300)
        own.sync()

    def decoding(own):
        decode(own), decode(own), own.sync()

    kinds = cycle([prefill, decoding, decoding, decoding])
    advice = advice_to_tune(tmp_path, lambda own: next(kinds)(own))
    assert advice.change == "align"
    assert advice.calls_ns == pytest.approx(3 / 4 * 40 * 12_000, rel=0.15)


def test_the_gemms_that_the_compiler_only_timed_are_not_tuned(tmp_path):
    assert [gemm.shape.m for gemm in find_gemms(recorded(tmp_path).timeline)] == [COLUMNS]


def test_the_gemms_of_a_prefill_before_the_compiled_steps_are_tuned(tmp_path):
    gemms = find_gemms(recorded(tmp_path, before=[2048] * 4).timeline)
    assert {gemm.shape.m: gemm.calls for gemm in gemms} == {COLUMNS: 3 * STEPS, 2048: 4}
