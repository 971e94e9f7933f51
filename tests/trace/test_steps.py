"""Steps are found in programs of many shapes, with and without marks."""

import json
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kineto_traces import kernel, launch, span, summary, write
from support import ROOT, cli

from rooftune.analysis.steps import find_steps
from rooftune.analysis.timeline.load import load
from rooftune.formats import read

SHARED = ROOT.parent / "shared"
UPLOAD, READ = "Memcpy HtoD (Pageable -> Device)", "Memcpy DtoH (Device -> Pageable)"
LAYER = ["norm", "qkv", "rope", "attention", "gemm", "add", "norm", "gemm", "gelu", "gemm", "add"]
INIT = ["normal", "fill"] * 30


class Program:
    """Launches work of 100 us on one stream, at 5 us for each call."""

    def __init__(self):
        self.events, self.host, self.gpu, self.calls = [], 0, 0, 0

    def run(self, names, *, us=100, graph=False, **arguments):
        for position, name in enumerate(names):
            if not (graph and position):
                self.calls += 1
                self.events.append(launch(self.host, 4, self.calls, "cudaGraphLaunch" if graph else "cudaLaunchKernel"))
                self.host += 5
            start = max(self.gpu, self.host)
            event = kernel(name, start, us, correlation=self.calls, **arguments)
            self.events.append(event | ({"cat": "gpu_memcpy"} if name.startswith("Memcpy") else {}))
            self.gpu = start + us
            self.host = self.gpu if name == READ else self.host
        return self

    def pause(self, us):
        self.host = max(self.host, self.gpu) + us
        return self

    def marked(self, name, names, category="user_annotation"):
        start = self.host
        self.run(names)
        self.events.append(span(category, name, start - 0.5, self.host - start))
        return self

    def steps(self, folder):
        (process,) = find_steps(load(read(write(folder / "trace.json", self.events))))
        return process


def forward(layers=4):
    return ["embedding", *LAYER * layers, "norm", "head"]


def training(layers=4):
    return [*forward(layers), "loss", *[f"{name}_backward" for name in reversed(LAYER)] * layers, "scatter"]


def sizes(process):
    return [step.launches for step in process.steps]


def mean_us(process):
    return sum(step.wall_ns for step in process.steady()) / len(process.steady()) / 1000


@settings(max_examples=30)
@given(st.integers(1, 12), st.integers(4, 12), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_a_loop_over_a_model_has_a_step_for_each_turn(tmp_path_factory, layers, count, trains, init, uploads, reads):
    step = [UPLOAD] * uploads + ([*training(layers), "adam"] if trains else forward(layers)) + [READ] * reads
    process = Program().run(INIT * init + step * count).steps(tmp_path_factory.mktemp("run"))
    assert sizes(process) == [len(step)] * count
    assert process.steps[0].first_row == len(INIT) * init
    assert mean_us(process) == pytest.approx(100 * len(step), rel=0.01)


def test_layers_are_no_steps_even_where_the_rest_of_the_model_is_tiny(tmp_path):
    program = Program()
    for _ in range(6):
        program.run(["embedding"], us=2).run(LAYER * 24).run(["pool"], us=2)
    assert sizes(program.steps(tmp_path)) == [len(LAYER) * 24 + 2] * 6


def test_logging_every_tenth_step_makes_no_longer_step(tmp_path):
    program = Program()
    for _ in range(5):
        program.run([*training(), "adam"] * 10).run(["mean", READ], us=2)
    assert len(program.steps(tmp_path).steps) == 50


def test_a_solver_that_checks_its_residual_now_and_then_has_a_step_for_each_iteration(tmp_path):
    program = Program().run(["initialize"])
    for _ in range(4):
        program.run(["stencil", "boundary"] * 50).run(["residual", READ], us=20)
    assert len(program.steps(tmp_path).steady()) == 200


@pytest.mark.parametrize("seed", range(8))
def test_steps_may_vary_widely_in_their_launches(tmp_path, seed):
    draw = random.Random(seed)
    lengths = [draw.randint(10, 40) for _ in range(20)]
    steps = [
        ["embedding", *["gemm", "cell"] * n, "head", "loss", *["gemm", "cell_backward"] * n, "adam"] for n in lengths
    ]
    process = Program().run(INIT + [name for step in steps for name in step]).steps(tmp_path)
    assert sizes(process) == list(map(len, steps))
    assert {step.kind for step in process.steps} == {"step"}


def test_prefill_and_decoding_are_two_kinds(tmp_path):
    decode = [*(name.replace("gemm", "gemv") for name in forward()), "argmax", READ]
    program = Program()
    for _ in range(4):
        program.run([*forward(), "argmax", READ], us=1000).run(decode * 12)
    kinds = [step.kind for step in program.steps(tmp_path).steps]
    assert kinds == (kinds[:1] + kinds[1:2] * 12) * 4
    assert kinds[0] != kinds[1]


@pytest.mark.parametrize("marks_optimizer", [False, True])
def test_an_evaluation_is_a_kind_of_its_own(tmp_path, marks_optimizer):
    program, evaluation = Program().run(INIT), [*forward(), "accuracy"]
    for _ in range(2):
        for _ in range(10):
            program.run(training()).marked("Optimizer.step#Adam.step" if marks_optimizer else "update", ["adam"])
        program.run(evaluation * 6)
    process = program.steps(tmp_path)
    assert process.source == ("optimizer" if marks_optimizer else "period")
    assert sizes(process) == ([len(training()) + 1] * 10 + [len(evaluation)] * 6) * 2
    assert len({step.kind for step in process.steady()}) == 2


def test_each_phase_of_a_benchmark_counts(tmp_path):
    process = Program().run(["slow"] * 20, us=10_000).run(["fast"] * 500, us=30).steps(tmp_path)
    assert sum(step.gpu_ns for step in process.steady()) == pytest.approx(215e6, rel=0.1)


def test_a_graph_of_identical_layers_is_one_step(tmp_path):
    program = Program()
    for _ in range(8):
        program.run(LAYER * 6, graph=True)
    assert sizes(program.steps(tmp_path)) == [len(LAYER) * 6] * 8


def test_xlas_autotuning_is_set_aside(tmp_path):
    trial = [
        "stream_executor::gpu::(anonymous namespace)::DelayKernel",
        "gemm_fusion",
        "redzone_checker",
        READ,
        "a",
        "b",
    ]
    process = Program().run(trial * 300).run(["gemm_fusion", "loop_fusion"] * 10).steps(tmp_path)
    assert sizes(process) == [2] * 10


def test_tritons_autotuning_is_set_aside(tmp_path):
    program = Program()
    for registers in (32, 64, 96, 128):
        for _ in range(100):
            program.run(["vectorized_elementwise_kernel<4, FillFunctor<int>>"])
            program.run(["matmul"], **{"registers per thread": registers})
    assert sizes(program.run(["matmul"] * 20, **{"registers per thread": 96}).steps(tmp_path)) == [1] * 20


@pytest.mark.parametrize("name", ["step 7", "train_step", "Iteration#3", "trainBatch"])
def test_ranges_that_are_named_as_steps(tmp_path, name):
    program = Program()
    for _ in range(5):
        program.pause(3000).run([UPLOAD]).marked(name, forward())
    process = program.steps(tmp_path)
    assert (process.source, sizes(process)) == ("ranges", [len(forward()) + 1] * 5)
    assert process.steps[-1].wall_ns == pytest.approx(1000 * (3000 + 100 * (len(forward()) + 1)), rel=0.01)


@pytest.mark.parametrize("name", ["decoder_layer 3", "DecoderLayer", "batch_norm", "micro_batch"])
def test_ranges_around_parts_of_a_step_are_no_steps(tmp_path, name):
    program = Program()
    for _ in range(5):
        program.run(["embedding"]).marked(name, LAYER).marked(name, LAYER).run(["head"])
    assert sizes(program.steps(tmp_path)) == [2 * len(LAYER) + 2] * 5


def test_one_pass_under_pytorchs_profiler_has_no_steps(tmp_path):
    assert Program().marked("aten::forward", forward(24), "cpu_op").steps(tmp_path).steps == []


def test_work_that_was_launched_before_the_profiler_began_is_in_no_step(tmp_path):
    program = Program()
    program.events, program.gpu = [kernel("earlier", 100 * n, 100) for n in range(30)], 3000
    for number in range(3):
        program.marked(f"ProfilerStep#{number}", forward())
    process = program.steps(tmp_path)
    assert sizes(process) == [len(forward())] * 3
    assert [step.wall_ns for step in process.steady()] == [100_000 * len(forward())] * 3


def test_warm_up_compilation_and_a_single_pause_are_not_steady(tmp_path):
    program = Program()
    for number in range(20):
        program.run(["embedding"]).pause({0: 900_000, 1: 9000, 9: 500_000, 14: 200_000}.get(number, 0))
        program.run([*forward()[1:-1], "head" if number < 9 else "recompiled_head"])
    reasons = {step.step: step.excluded for step in program.steps(tmp_path).steps if step.excluded}
    assert reasons == {0: "start-up", 1: "start-up", 9: "compilation", 14: "outlier"}


def test_the_mean_holds_whole_patterns_of_a_loader_that_delivers_in_bursts(tmp_path):
    program = Program()
    for number in range(14):
        program.pause(0 if number % 4 else 40_000).run([UPLOAD, *forward(), READ])
    assert mean_us(program.steps(tmp_path)) == pytest.approx(10_000 + 100 * (len(forward()) + 2), rel=0.01)


@pytest.mark.parametrize(
    ("path", "count", "milliseconds"),
    [
        ("cases/runs/slow_loader", 20, 140.6),
        ("cases/runs/before_tune", 20, 86.3),
        ("cases/runs/after_tune", 20, 85.0),
        ("data/traces/kineto/resnet_train_mi300.json.gz", 3, 18.7),
        ("data/traces/kineto/vllm_graphs.json.gz", 0, None),
        ("data/traces/kineto/event_sync_trace.json.gz", 0, None),
    ],
)
def test_real_recordings(path, count, milliseconds):
    if not (SHARED / path).exists():
        pytest.skip("needs the recordings in ../shared")
    (process,) = find_steps(load(read(SHARED / path)))
    assert len(process.steps) == count
    assert not count or mean_us(process) / 1000 == pytest.approx(milliseconds, rel=0.03)


@pytest.mark.parametrize("order", [1, -1])
def test_work_that_grows_or_shrinks_is_no_warm_up(tmp_path, order):
    program = Program()
    for number in range(100)[::order]:
        program.run(["attention"], us=20 + 5 * number).run(["gemm"], us=50)
    assert len(program.steps(tmp_path).steady()) >= 98


def test_loops_that_run_side_by_side_have_no_steps():
    (process,) = find_steps(load(read(ROOT / "examples/recordings/transpose")))
    assert process.steps == []


def test_a_kernel_at_uneven_places_in_equal_steps_does_not_cut_them(tmp_path):
    step = ["embedding", *(name for layers in (2, 3, 5, 7, 4, 6) for name in ["gather", *LAYER * layers])]
    assert sizes(Program().run(step * 8).steps(tmp_path)) == [len(step)] * 8


def test_a_loop_of_many_tiny_kernels_that_initializes_the_weights_is_no_kind_of_step(tmp_path):
    program = Program().run(["uniform", "erfinv", "multiply", "shift", "clamp", "fill"] * 40, us=2)
    assert sizes(program.run(forward() * 10).steps(tmp_path)) == [len(forward())] * 10


def test_training_steps_are_of_one_kind_whichever_kernels_their_batch_sizes_get(tmp_path):
    program = Program()
    for size in [1, 2, 3, 1, 4, 2, 5, 3]:
        program.run([f"{name}_{size}" for name in training()]).marked("Optimizer.step#SGD.step", ["sgd"])
    assert [step.kind for step in program.steps(tmp_path).steady()] == ["step"] * 8


def test_a_long_first_step_begins_with_its_model_and_its_layers_are_no_steps(tmp_path):
    program = Program().run(INIT)
    for number in range(6):
        program.marked("forward#Net", []).run(training(8) + ["fill"] * 150 * (number == 0))
        program.marked("Optimizer.step#Adam.step", ["adam"])
    process = program.steps(tmp_path)
    assert sizes(process) == [len(training(8)) + 151] + [len(training(8)) + 1] * 5


def test_a_tiny_loop_beside_the_programs_real_work_is_no_step(tmp_path):
    assert Program().run(["gemm"], us=500_000).run(["format", READ] * 60, us=5).steps(tmp_path).steps == []


def test_a_step_in_which_every_kernel_runs_twice(tmp_path):
    assert sizes(Program().run(["gemm", "gemm", "add", "add"] * 12).steps(tmp_path)) == [4] * 12


def test_a_mark_that_rounding_lets_begin_early_is_still_a_step(tmp_path):
    program = Program()
    for number in range(6):
        start = program.host
        program.run(forward())
        program.events.append(span("user_annotation", f"ProfilerStep#{number}", start, program.host - start + 0.001))
    assert sizes(program.steps(tmp_path)) == [len(forward())] * 6


@pytest.mark.parametrize("word", ["step", "iter", "Batch"])
def test_a_number_that_is_joined_to_the_name_of_a_step_makes_no_new_kind(tmp_path, word):
    program = Program()
    for number in range(6):
        program.marked(f"{word}{number}", forward())
    assert [step.kind for step in program.steps(tmp_path).steps] == ["step"] * 6


@pytest.mark.parametrize("fills", [8, 200])
def test_the_loop_that_fills_a_small_models_weights_has_no_steps(tmp_path, fills):
    program = Program().run(["normal", "fill"] * fills, us=200 / fills).pause(5000).run(["gemm", "relu", "sum"] * 20)
    assert sizes(program.steps(tmp_path)) == [3] * 20


def test_a_loop_after_autotuning_is_no_single_pass(tmp_path):
    program = Program().run([f"candidate_{letter}" for letter in "abcdefghijklmnop"]).run(forward() * 8)
    program.events.append(span("cpu_op", "aten::mm", 0, 4))
    assert sizes(program.steps(tmp_path)) == [len(forward())] * 8


@pytest.mark.parametrize(("first", "last"), [([UPLOAD], []), ([], ["pool"]), (["embedding"], ["pool"])])
def test_layers_of_few_kernels_are_no_steps_between_a_models_ends(tmp_path, first, last):
    program = Program()
    for _ in range(6):
        program.run(first, us=5).run(["gemm", "gelu", "norm"] * 12).run(last, us=5)
    assert sizes(program.steps(tmp_path)) == [36 + len(first + last)] * 6


def test_a_few_first_steps_with_slow_kernels_are_warm_up(tmp_path):
    program = Program().run(forward() * 4, us=300).run(forward() * 12)
    assert [step.excluded for step in program.steps(tmp_path).steps] == ["start-up"] * 4 + [None] * 12


_RUNS = st.lists(st.tuples(st.sampled_from([*"abcde", UPLOAD, READ]), st.integers(1, 9)), min_size=1, max_size=6)


@settings(max_examples=60)
@given(st.lists(st.tuples(_RUNS, st.integers(1, 6)), min_size=1, max_size=6))
@example([([("a", 2 + count), ("b", 2 * count)], 1) for count in (1, 2, 4, 3, 6, 5, 8)])
def test_the_steps_of_any_launches_are_in_order_and_apart(tmp_path_factory, loops):
    names = [name for runs, turns in loops for name, count in runs * turns for _ in range(count)]
    steps = Program().run(names).steps(tmp_path_factory.mktemp("run")).steps
    edges = [edge for step in steps for edge in (step.first_row, step.rows.stop)]
    assert [0, *edges, len(names)] == sorted([0, *edges, len(names)])


NORMAL = "void at::native::distribution_elementwise_grid_stride_kernel<float, 4>"
TRUNCATED = [
    NORMAL,
    *(f"void at::native::vectorized_elementwise_kernel<4, {op}>" for op in ["erfinv", "mul", "add", "clamp", "abs"]),
]


@pytest.mark.parametrize("set_up", [[NORMAL], ["normal", "fill"], [UPLOAD, "init_weights(float*)"], TRUNCATED])
@pytest.mark.parametrize("step", [["gemm", "relu", "sum"], forward(2)])
def test_a_loop_that_fills_tensors_is_set_up_however_long_it_takes(tmp_path, set_up, step):
    assert sizes(Program().run(set_up * 300, us=500).run(step * 8).steps(tmp_path)) == [len(step)] * 8


def test_a_small_loop_before_a_models_is_set_up_whatever_its_name(tmp_path):
    process = Program().run(["pack", "quantize"] * 2000, us=2).run(forward(2) * 8).steps(tmp_path)
    assert sizes(process) == [len(forward(2))] * 8


def test_the_weights_of_a_single_pass_are_no_steps_and_a_benchmark_of_fills_has_steps(tmp_path):
    assert Program().run([NORMAL] * 300).run(sorted(set(forward()))).steps(tmp_path).steps == []
    assert sizes(Program().run([NORMAL] * 30).run(["check", READ]).steps(tmp_path)) == [1] * 30


@pytest.mark.parametrize("ending", [{"complete": False}, {"notes": ["The program exited with status 1."]}])
def test_a_program_that_ends_in_its_start_up_gets_no_verdict(tmp_path, ending):
    def ended(program):
        run = tmp_path / str(len(program.events))
        assert cli("import", write(tmp_path / "trace.json", program.events), "-o", run).status == 0
        (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | ending))
        return run

    compiling = Program().run(INIT).marked("forward#Net", []).run(forward()).run(["candidate", "check"] * 200)
    for run in (ended(Program().run(INIT)), ended(compiling)):
        found = summary(run)
        assert (found["steps"], found["limit"]["by"], found["advice"]) == (None, None, [])
        assert "ended in its start-up" in cli("timeline", run).out
    assert summary(ended(Program().run(INIT).run(["stencil"] * 50)))["steps"]["count"] == 50


def test_inductors_trials_of_two_builds_are_set_aside(tmp_path):
    program, flush = Program(), "vectorized_elementwise_kernel<4, FillFunctor<int>>"
    for registers in (32, 64):
        program.run([flush] * 100)
        for _ in range(100):
            program.run(["Memcpy DtoD", flush]).run(["triton_red_fused_sum_7"], **{"registers per thread": registers})
    assert sizes(program.run(["gemm", "triton_red_fused_sum_7"] * 20).steps(tmp_path)) == [2] * 20


def test_identical_layers_are_no_steps_where_an_input_or_the_models_calls_show_that(tmp_path):
    assert sizes(Program().run([UPLOAD, *LAYER * 12] * 6).steps(tmp_path)) == [12 * len(LAYER) + 1] * 6
    program = Program()
    for _ in range(6):
        program.marked("nn.Module: Encoder_0", LAYER * 12, "python_function")
    process = program.steps(tmp_path)
    assert (process.source, sizes(process)) == ("model", [12 * len(LAYER)] * 6)


def test_a_backward_pass_without_an_optimizer_belongs_to_its_models_step(tmp_path):
    ahead = ["clear", "gemm", "gelu", "clear", "gemm"]
    back = ["clear", "gemm", "weight gradient", "reduce", "sum", "gelu_backward"] * 2 + ["bias gradient"]
    program = Program()
    for _ in range(8):
        program.marked("nn.Module: Mlp_0", ahead, "python_function")
        program.marked("autograd::engine::evaluate_function: CompiledFunctionBackward", back, "cpu_op")
    assert sizes(program.steps(tmp_path)) == [len(ahead + back)] * 8


def test_a_call_whose_recording_was_cut_does_not_make_a_layer_the_step(tmp_path):
    program, model = Program(), ["embedding", *[f"part {letter}" for letter in "abcdefghijklmnopqrst"] * 2, "head"]
    program.marked("nn.Module: Decoder_0", model, "python_function")
    program.marked("nn.Module: Decoder_0", model[:2], "python_function").run(model[2:]).run(model * 10)
    assert sizes(program.steps(tmp_path)) == [len(model)] * 12


@pytest.mark.parametrize("mark", ["Inductor.compile", "Inductor.autotune", "Triton.autotune"])
def test_trials_that_the_recorder_marked_are_no_kind_of_step(tmp_path, mark):
    program = Program().marked(mark, ["vectorized_elementwise_kernel<4, FillFunctor<int>>", "pad", "nvjet"] * 100)
    assert sizes(program.run(forward() * 9).steps(tmp_path)) == [len(forward())] * 9
