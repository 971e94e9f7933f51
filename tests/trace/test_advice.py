"""The advice names the change that gains most, and forecasts what playing the mended program gains."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kineto_traces import kernel, span, write
from simulated_program import GEMM, Machine, outlook_of
from support import cli, shared

from rooftune.analysis.advice.model import CHANGES
from rooftune.analysis.timeline.load import load
from rooftune.formats import read
from rooftune.report import advice_words
from rooftune.run import store
from rooftune.run.recording import Recording

POINTWISE = [f"at::native::vectorized_elementwise_kernel<4, {name}>" for name in ("pow", "mul", "add", "tanh", "neg")]
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


def forecast(folder, step, count=12):
    machine = Machine()
    machine.loop(step, count)
    return machine.outlook(folder)


def gain_ns(step, mended, count=24):
    return 1000 * (Machine().loop(step, count) - Machine().loop(mended, count))


def by_id(outlook):
    return {each.id: each for each in outlook.advice}


def training(*, loader_us=0, workers=2, reads=0, host_us=0, chain=1, gemm_us=400):
    def step(machine):
        if loader_us:
            machine.next_batch(loader_us, workers)
        machine.marked("augment", lambda: machine.host(host_us))
        for _ in range(10):
            machine.gemms(2, gemm_us)
            for name in POINTWISE[:chain]:
                machine.launch(name, 150, grid=[64, 1, 1])
        machine.thread = 2
        machine.gemms(20, gemm_us)
        machine.thread = 1
        for _ in range(reads):
            machine.launch("at::native::reduce_kernel", 5, dispatch=60)
            machine.item()

    return step


_ACTIONS = st.one_of(
    st.tuples(st.just("launch"), st.integers(1, 900), st.integers(0, 300), st.sampled_from([7, 7, 8])),
    st.tuples(st.just("host"), st.integers(1, 5000)),
    st.tuples(st.sampled_from(["item", "sync", "join", "handover", "pageable"])),
)


def played(actions):
    def step(machine):
        machine.gemms(1, 50)
        for action, *values in actions:
            if action == "launch":
                machine.launch(GEMM, values[0], dispatch=values[1], stream=values[2])
            elif action == "host":
                machine.host(*values)
            elif action == "item":
                machine.item()
            elif action == "sync":
                machine.sync("cudaDeviceSynchronize", None)
            elif action == "join":
                machine.join(7, 8)
            elif action == "handover":
                machine.thread = 3 - machine.thread
            else:
                machine.launch("Memcpy HtoD (Pageable -> Device)", 800, blocks=True, bytes=8 << 20)
        machine.thread = 1
        machine.join(7, 8)
        machine.gemms(1, 50)

    return step


@given(st.lists(_ACTIONS, max_size=25))
def test_the_replay_reproduces_any_loop_and_no_advice_saves_more_than_the_step(tmp_path_factory, actions):
    outlook = forecast(tmp_path_factory.mktemp("run"), played(actions), 8)
    assert outlook.replayed_ns == pytest.approx(outlook.step_ns, rel=0.02)
    savings = [each.saves_ns for each in outlook.advice]
    assert savings == sorted(savings, reverse=True)
    assert all(0 <= saving < outlook.step_ns for saving in savings)
    assert len(by_id(outlook)) == len(savings)
    assert sum(outlook.idle.values()) < outlook.step_ns
    assert msgspec.json.encode(outlook)
    assert len(advice_words.paragraphs(outlook)) == len(savings)


@given(st.lists(_ACTIONS, max_size=25))
def test_the_replay_reproduces_a_program_without_steps(tmp_path_factory, actions):
    machine = Machine()
    played(actions)(machine)
    for position, event in enumerate(machine.events):
        event["name"] += f"_{position}" * (event["cat"] == "kernel")
    outlook = machine.outlook(tmp_path_factory.mktemp("run"))
    assert outlook.replayed_ns == pytest.approx(outlook.step_ns, rel=0.001)


@settings(max_examples=25)
@given(st.lists(_ACTIONS.filter(lambda action: action[0] != "host"), max_size=20), st.integers(2000, 20_000), st.data())
def test_host_code_is_forecast_to_save_what_removing_it_does(tmp_path_factory, actions, host_us, data):
    at = data.draw(st.integers(0, len(actions)))
    step = played([*actions[:at], ("host", host_us), *actions[at:]])
    outlook = forecast(tmp_path_factory.mktemp("run"), step, 8)
    saves_ns = sum(each.saves_ns for each in outlook.advice if each.id == "host-code")
    assert saves_ns == pytest.approx(gain_ns(step, played(actions)), rel=0.1, abs=0.04 * outlook.step_ns)


def test_a_busy_gpu_with_library_kernels_gets_no_advice(tmp_path):
    outlook = forecast(tmp_path, training(loader_us=5000))
    assert not outlook.advice
    assert not advice_words.idle(outlook)


def test_nothing_else_gains_while_the_loaders_workers_limit(tmp_path):
    faults = {"reads": 30, "chain": 5}
    outlook = forecast(tmp_path, training(loader_us=90_000, **faults), 24)
    first, fusion, syncs = outlook.advice
    assert (first.id, first.change, first.where) == ("data-loading", "more-workers", "the DataLoader")
    assert first.saves_ns == pytest.approx(gain_ns(training(loader_us=90_000, **faults), training(**faults)), rel=0.1)
    assert (fusion.id, fusion.saves_ns, syncs.id, syncs.saves_ns) == ("fusion", 0, "host-sync", 0)
    assert fusion.then_saves_ns == pytest.approx(gain_ns(training(**faults), training(reads=30)), rel=0.05)
    assert next(iter(outlook.idle)) == "data-loading"
    assert "saves nothing yet" in advice_words.gain(fusion, outlook)


def test_a_gain_ends_where_the_workers_would_begin_to_limit(tmp_path):
    step, mended = training(loader_us=42_000, reads=1, chain=5), training(loader_us=42_000, reads=1)
    fusion = by_id(forecast(tmp_path, step, 24))["fusion"]
    assert fusion.saves_ns == pytest.approx(gain_ns(step, mended, 200), rel=0.15)
    assert fusion.saves_ns < fusion.time_ns / 2


def with_images(megabytes, workers, **faults):
    def step(machine):
        machine.next_batch(80_000, workers, pin_us=megabytes * 1000 / 3.7)
        machine.launch("Memcpy HtoD (Pinned -> Device)", megabytes * 20, bytes=megabytes * 10**6)
        training(**faults)(machine)

    return step


@pytest.mark.parametrize(("megabytes", "change"), [(20, "more-workers"), (80, "smaller-batches")])
def test_workers_alone_are_advised_only_where_pinning_their_batches_cannot_limit(tmp_path, megabytes, change):
    step, mended = with_images(megabytes, 2, chain=5), with_images(20, 8, chain=5)
    advice = by_id(forecast(tmp_path, step, 24))
    assert advice["data-loading"].change == change
    assert advice["data-loading"].saves_ns == pytest.approx(gain_ns(step, mended), rel=0.1)
    assert advice["fusion"].then_saves_ns == pytest.approx(gain_ns(mended, with_images(20, 8)), rel=0.05)


def test_idle_workers_behind_large_batches_are_not_told_to_multiply(tmp_path):
    first, *others = forecast(tmp_path, with_images(160, 8, chain=5), 24).advice
    assert first.change == "smaller-batches"
    assert first.saves_ns == pytest.approx(gain_ns(with_images(160, 8, chain=5), with_images(40, 8, chain=5)), rel=0.2)
    assert {each.saves_ns for each in others} == {0}


def test_a_wait_at_each_epoch_is_not_blamed_on_pinning(tmp_path):
    numbers = iter(range(48))

    def step(machine):
        if next(numbers) % 12 == 6:
            machine.marked(
                "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", lambda: machine.host(30_000)
            )
        with_images(60, 8, chain=5, reads=1)(machine)

    first = forecast(tmp_path, step, 48).advice[0]
    assert first.id == "fusion"
    assert first.saves_ns == pytest.approx(gain_ns(training(chain=5), training()), rel=0.1)


def test_training_and_evaluation_share_one_advice_for_their_loader(tmp_path):
    numbers = iter(range(48))

    def step(machine):
        machine.next_batch(15_000, 0)
        machine.launch("Memcpy HtoD (Pinned -> Device)", 600, bytes=30_000_000)
        if next(numbers) % 24 < 12:
            machine.gemms(120, 400)
            machine.marked("Optimizer.step#SGD.step", lambda: machine.launch("multi_tensor_apply_kernel<FusedSgd>", 99))
        else:
            machine.gemms(30, 400)
        machine.item()

    first = forecast(tmp_path, step, 48).advice[0]
    assert (first.id, first.saves_ns) == ("data-loading", pytest.approx(15e6, rel=0.03))


def test_offloaded_weights_are_no_batch(tmp_path):
    def step(machine):
        machine.next_batch(8000, 0)
        for _ in range(4):
            machine.launch("Memcpy HtoD (Pinned -> Device)", 2000, bytes=100_000_000, stream=9)
        training(reads=1)(machine)

    assert by_id(forecast(tmp_path, step))["data-loading"].change == "use-workers"


def test_a_loader_without_workers_comes_before_the_sync_that_exposes_it(tmp_path):
    first, second = forecast(tmp_path, training(loader_us=6000, workers=0, reads=1)).advice
    assert (first.change, second.change) == ("use-workers", "defer-reads")
    assert first.saves_ns == pytest.approx(6e6, rel=0.01)


def test_host_code_that_runs_beside_the_gpu_costs_nothing(tmp_path):
    assert not forecast(tmp_path, training(host_us=8000)).advice
    exposed = forecast(tmp_path, training(host_us=8000, reads=1)).advice[0]
    assert (exposed.id, exposed.where) == ("host-code", "augment")


def test_reads_of_values_are_counted_and_forecast(tmp_path):
    (advice,) = forecast(tmp_path, training(reads=40)).advice
    assert (advice.id, advice.change, advice.count) == ("host-sync", "defer-reads", 40)
    assert advice.saves_ns == pytest.approx(gain_ns(training(reads=40), training()), rel=0.2)


def test_graphs_save_only_until_the_gpu_limits(tmp_path):
    advice = forecast(tmp_path, lambda machine: machine.gemms(200, 9, dispatch=26)).advice[0]
    assert advice.id == "launch-overhead"
    assert advice.saves_ns == pytest.approx(200 * (30 - 10) * 1000, rel=0.02)


def test_a_full_queue_is_not_taken_for_a_slow_host(tmp_path):
    def step(chain):
        return lambda machine: [training(chain=chain)(machine) for _ in range(4)]

    (advice,) = forecast(tmp_path, step(5), 16).advice
    assert advice.saves_ns == pytest.approx(gain_ns(step(5), step(1)), rel=0.02)


@pytest.mark.parametrize(("memory", "change"), [("Pageable", "pin"), ("Pinned", "overlap-copies")])
@pytest.mark.parametrize("is_named", [True, False])
def test_only_pageable_copies_are_told_to_pin(tmp_path, memory, change, is_named):
    def step(machine):
        name = "Memcpy HtoD" + f" ({memory} -> Device)" * is_named
        machine.launch(name, 5000 if memory == "Pageable" else 1000, blocks=memory == "Pageable", bytes=50_000_000)
        machine.gemms(10, 1000)

    (advice,) = forecast(tmp_path, step).advice
    assert (advice.id, advice.change) == ("copies", change)
    assert advice.saves_ns == pytest.approx(4e6 if memory == "Pageable" else 1e6, rel=0.05)


@pytest.mark.parametrize("after_all_reduce", [False, True])
def test_a_pageable_copy_starts_sooner_once_the_kernels_before_it_end_sooner(tmp_path, after_all_reduce):
    def step(chain):
        def played(machine):
            training(chain=chain)(machine)
            if after_all_reduce:
                machine.join(8, 7)
                machine.launch(ALL_REDUCE, 8000, stream=8)
                machine.join(7, 8)
            machine.launch("Memcpy HtoD (Pageable -> Device)", 5000, blocks=True, bytes=50_000_000)

        return played

    fusion = by_id(forecast(tmp_path, step(5)))["fusion"]
    assert fusion.saves_ns == pytest.approx(gain_ns(step(5), step(1)), rel=0.02)


@pytest.mark.parametrize(("position", "passes"), [(0, 2), (5, 1)], ids=["norm", "loss"])
def test_a_fused_chain_takes_a_second_pass_only_to_use_a_reduction(tmp_path, position, passes):
    def step(machine):
        for _ in range(10):
            machine.gemms(2, 400)
            for name in (*POINTWISE[:position], "at::native::reduce_kernel<512, 1, MeanOps>", *POINTWISE[position:]):
                machine.launch(name, 150, grid=[64, 1, 1])

    assert by_id(forecast(tmp_path, step))["fusion"].saves_ns == pytest.approx(10 * (6 - passes) * 150_000, rel=0.02)


@pytest.mark.parametrize("overlaps", [True, False])
def test_only_exposed_communication_gets_advice(tmp_path, overlaps):
    def step(machine):
        machine.gemms(2 if overlaps else 10, 1000)
        machine.join(8, 7)
        machine.launch(ALL_REDUCE, 4000, stream=8)
        machine.gemms(8 * overlaps, 1000)
        machine.join(7, 8)
        machine.gemms(1, 1000)

    assert list(by_id(forecast(tmp_path, step))) == ([] if overlaps else ["communication"])


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma", "precision"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32", "precision"),
        ("cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1>", "tune"),
        ("cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16, __nv_bfloat16, float>", "memory-layout"),
        ("at::native::elementwise_kernel<128, 4, gpu_kernel_impl_nocast<direct_copy_kernel_cuda>>", "memory-layout"),
        ("stencil(float*, int)", "kernel"),
        ("naive_sgemm(float*, float*, float*)", "kernel"),
    ],
)
def test_a_kernels_name_leads_to_its_advice(tmp_path, name, id):
    outlook = forecast(tmp_path, lambda machine: (machine.gemms(2, 1000), machine.launch(name, 4000)))
    assert list(by_id(outlook)) == [id]


@pytest.mark.parametrize(("optimizer", "changes"), [("AdamW", ["fused-optimizer"]), ("Shampoo", [])])
def test_only_an_optimizer_with_a_fused_form_is_told_to_use_it(tmp_path, optimizer, changes):
    def step(machine):
        machine.gemms(4, 1000)
        passes = [f"at::native::multi_tensor_apply_kernel<{name}>" for name in ("lerp", "mul", "sqrt", "addcdiv")]
        machine.marked(f"Optimizer.step#{optimizer}.step", lambda: [machine.launch(name, 500) for name in passes])

    assert [each.change for each in forecast(tmp_path, step).advice] == changes


def test_a_cast_of_each_weight_is_no_chain(tmp_path):
    def step(machine):
        machine.gemms(4, 1000)
        for _ in range(30):
            machine.launch(POINTWISE[0], 100)

    assert not forecast(tmp_path, step).advice


def test_gaps_without_host_events_have_no_cause(tmp_path):
    events = [kernel(GEMM, 5000 * step + 200 * at, 190) for step in range(10) for at in range(3)]
    outlook = outlook_of(write(tmp_path / "trace.json", events))
    assert not outlook.advice
    assert next(iter(outlook.idle)) == "unknown"


def test_a_wait_for_a_callback_is_a_sync_and_no_host_code(tmp_path):
    def step(machine):
        machine.gemms(4, 1000)
        machine.call("cuLaunchHostFunc", machine.now + 5)
        machine.now = machine.free[7] + 150

    (advice,) = forecast(tmp_path, step).advice
    assert (advice.id, advice.change) == ("host-sync", "defer-reads")


def test_a_gpu_that_serves_another_process_is_not_blamed_on_syncs(tmp_path):
    def step(machine):
        machine.free[7] = machine.now + 3000
        machine.gemms(4, 2000)
        machine.item()

    outlook = forecast(tmp_path, step)
    assert not outlook.advice
    assert next(iter(outlook.idle)) == "queued"


def test_one_late_batch_does_not_make_the_loader_the_limit(tmp_path):
    steps = iter(range(99))

    def step(machine):
        late_us = 2500 if next(steps) == 6 else 0
        machine.marked(
            "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", lambda: machine.host(late_us + 20)
        )
        training(chain=5, reads=1)(machine)

    assert forecast(tmp_path, step).advice[0].id == "fusion"


def test_host_code_comes_before_the_graphs_that_would_only_hide_it(tmp_path):
    def step(machine):
        machine.marked("tokenize", lambda: machine.host(6000))
        machine.gemms(200, 50, dispatch=36)

    first, second = forecast(tmp_path, step).advice
    assert (first.id, second.id) == ("host-code", "launch-overhead")
    assert first.saves_ns == pytest.approx(gain_ns(step, lambda machine: machine.gemms(200, 50, dispatch=36)), rel=0.02)


def test_a_host_and_a_gpu_of_equal_speed_get_a_pair_of_changes(tmp_path):
    outlook = forecast(
        tmp_path, lambda machine: [machine.launch("ampere_sgemm_128x64_nn", 39, dispatch=36) for _ in range(200)]
    )
    assert set(by_id(outlook)) == {"launch-overhead", "precision"}
    assert outlook.advice[1].then_saves_ns > outlook.step_ns / 2


def test_a_lean_program_is_not_told_to_speed_up_its_kernels(tmp_path):
    forecast(tmp_path, training())
    assert "no change that would save 1%" in " ".join(cli("timeline", tmp_path / "trace.json").out.split())


_NAMES = {
    "kernel": [GEMM, ALL_REDUCE, *POINTWISE[:3], "softmax", "own"],
    "gpu_memcpy": ["Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoD (unified)"],
    "cuda_runtime": ["cudaLaunchKernel", "cudaMemcpy", "cudaStreamSynchronize", "cudaFree", "cudaLaunchHostFunc"],
    "user_annotation": ["ProfilerStep#1", "data_load", "Optimizer.step#SGD.step"],
}
_ANY_EVENT = st.builds(
    lambda named, start, length, place, link: span(
        *named, start, length, tid=place, correlation=link, bytes=link << 20
    ),
    st.sampled_from([(category, name) for category, names in _NAMES.items() for name in names]),
    st.integers(0, 9000),
    st.sampled_from([0, 3, 200, 5000]),
    st.integers(1, 2),
    st.integers(0, 4),
)


@given(st.lists(_ANY_EVENT, min_size=1, max_size=14))
def test_events_in_any_disorder_give_forecasts_within_the_step(tmp_path_factory, events):
    outlook = outlook_of(write(tmp_path_factory.mktemp("run") / "trace.json", events))
    assert all(0 <= each.saves_ns <= outlook.step_ns for each in outlook.advice)
    assert all(advice_words.paragraphs(outlook))


@pytest.mark.parametrize(("seconds", "changes"), [(0.6, []), (9, ["reuse-memory"])])
def test_creating_the_context_is_nothing_to_mend(tmp_path, seconds, changes):
    machine = Machine()
    machine.call("cudaMalloc", machine.now + seconds * 1e6)
    machine.gemms(1, 5000)
    assert [each.change for each in machine.outlook(tmp_path).advice] == changes


def test_a_long_recording_without_steps_is_sampled_with_its_pauses(tmp_path):
    machine = Machine(start=1_700_000_000_000_000)
    for number in range(12_500):
        machine.launch(f"at::native::kernel_{number}", 30)
        if number == 7000:
            machine.sync()
            machine.marked("checkpoint", lambda: machine.host(300_000))
    outlook = machine.outlook(tmp_path)
    assert not outlook.per_step
    assert (outlook.advice[0].where, outlook.advice[0].saves_ns) == ("checkpoint", pytest.approx(3e8, rel=0.01))


@pytest.mark.parametrize("change", [change for changes in CHANGES.values() for change in changes])
def test_each_change_has_its_sentences(tmp_path, change):
    outlook = forecast(tmp_path, training(reads=40), 4)
    advice = msgspec.structs.replace(outlook.advice[0], change=change, subject="{a call}")
    assert advice_words.explanation(advice, outlook).endswith(".")


def test_the_recorded_slow_loader(tmp_path):
    """Measured: 140.6 ms a step, 85.0 with the loader mended, 65.8 with the GELU too, and 59.1 without the syncs."""
    loader, fusion, syncs = outlook_of(shared("cases/runs/slow_loader")).advice[:3]
    assert (loader.id, loader.where, fusion.id, syncs.id) == ("data-loading", "train.py:38", "fusion", "host-sync")
    assert loader.saves_ns == pytest.approx(55.6e6, rel=0.1)
    assert (fusion.saves_ns, fusion.then_saves_ns) == (0, pytest.approx(19.2e6, rel=0.1))
    fusion, syncs = outlook_of(shared("cases/runs/before_tune")).advice[:2]
    assert (fusion.saves_ns, syncs.then_saves_ns) == (pytest.approx(19.2e6, rel=0.1), pytest.approx(6.7e6, rel=0.2))


def test_the_slow_loader_is_found_without_samples(tmp_path):
    recording = read(shared("cases/runs/slow_loader"))
    store.save(
        Recording.of(recording.info, **{name: recording.table(name) for name in ("dispatches", "events")}), tmp_path
    )
    assert not load(read(tmp_path)).samples
    first = outlook_of(tmp_path).advice[0]
    assert (first.id, first.saves_ns) == ("data-loading", pytest.approx(55.6e6, rel=0.1))


@pytest.mark.parametrize(
    ("case", "first", "cause"),
    [
        ("dataloader-headline/trace.json", ("data-loading", "the DataLoader", 60e6), "data-loading"),
        ("one-rank-told-to-balance/trace.json", None, "queued"),
        ("setup-time-hidden/report.sqlite", ("host-code", "cudaHostAlloc", 9e9), "host-code"),
        ("unified-faults-as-hidden/report.sqlite", ("page-migration", "add", 5.8e6), None),
        ("graph-kernels-lost/trace.json", ("kernel", "decode_layer", 1.92e6), "unknown"),
    ],
)
def test_the_made_up_cases(case, first, cause):
    outlook = outlook_of(shared(f"cases/files/{case}"))
    found = [(each.id, each.where, pytest.approx(each.saves_ns, rel=0.01)) for each in outlook.advice]
    assert found[:1] == ([first] if first else [])
    assert not {"copies", "communication"} & set(by_id(outlook))
    assert next((own for own, time in outlook.idle.items() if time > outlook.step_ns / 50), None) == cause


def test_the_set_up_before_the_first_step_is_no_host_code_of_that_step(tmp_path):
    machine = Machine()
    machine.launch("fill", 5)
    machine.host(2_000_000)
    machine.loop(training(), 1)
    assert "host-code" not in by_id(machine.outlook(tmp_path))


def test_fp32_gemms_are_known_by_their_operands_on_a_gpu_that_is_only_named(tmp_path):
    machine, shapes = Machine(), {"Input Dims": [[4096, 4096]] * 2, "Input type": ["float"] * 2}

    def step(machine):
        start = machine.now
        machine.launch("a_name_of_a_later_release", 2800)
        machine.events.append(span("cpu_op", "aten::mm", start, machine.now - start, **shapes))

    machine.loop(step, 8)
    path = write(tmp_path / "trace.json", machine.events, deviceProperties=[{"id": 0, "name": "NVIDIA H200"}])
    [advice] = outlook_of(path).advice
    assert (advice.id, advice.saves_ns) == ("precision", pytest.approx(2_600_000, rel=0.05))


@pytest.mark.parametrize(
    ("name", "is_own"),
    [
        ("void my_softmax<c10::Half>(c10::Half const*, at::GenericPackedTensorAccessor<float>)", True),
        ("void gemv2T_kernel_val<int, int, float, float>(params)", False),
        ("void wgrad_alg0_engine<float, 128, 6>(int)", False),
    ],
)
def test_only_a_kernel_of_the_users_is_one_to_profile(tmp_path, name, is_own):
    assert ("kernel" in by_id(forecast(tmp_path, lambda machine: machine.launch(name, 5000)))) == is_own


def test_launching_sooner_saves_no_more_than_the_gpu_is_idle(tmp_path):
    """Each launch comes just as the other stream's kernel ends, so nothing shows that it has to wait for that."""

    def step(machine):
        for stream in (7, 8) * 8:
            machine.launch(GEMM, 500, dispatch=500, stream=stream)

    outlook = forecast(tmp_path, step)
    assert sum(outlook.idle.values()) < 0.01 * outlook.step_ns
    assert all(each.saves_ns < 0.01 * outlook.step_ns for each in outlook.advice if each.id == "launch-overhead")
