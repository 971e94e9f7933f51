"""Profiles in bounded time: which launches are counted, and what the others get."""

import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from amd_machine import Machine
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_in_gpu import THREE_PASSES, WARPS, column, counted, profile, run, runs
from support import ROOT, cli

from rooftune.record.nvidia import recorder
from rooftune.record.profile import reruns
from rooftune.run.lending import LENT, UNLENT, UNTIMED, Launches, lend
from rooftune.run.multiplexing import TOO_FEW

PATCHED = f"{THREE_PASSES},smsp__sass_inst_executed_op_global.sum"
STEP = "[launch('layer', 1 + n % 7) for n in range(70)], launch('head', 50)"


@pytest.fixture
def small(machine, monkeypatch):
    """A program is long from 100 launches on, and never slow."""
    monkeypatch.setattr(recorder, "SMALL_LAUNCHES", 100)
    monkeypatch.setattr(reruns, "SLOW_RUN_SECONDS", 1000)


def timed_only():
    return [LENT in (note or "") for note in column("note")]


def has_true_times():
    return column("duration_ns") == [1000 * blocks for blocks in column("grid_x")]


def test_a_long_loop_runs_once_and_costs_the_same_however_long_it_is(small, monkeypatch):
    costs = []
    for steps in (20, 60):
        monkeypatch.setenv("DOUBLE_CALLS", f"calls-{steps}")
        result = profile(f"for _ in range({steps}): {STEP}", "--overwrite", counters=PATCHED)
        assert (counted(), column("id"), run().info.notes) == ([4] * 71 * steps, list(range(71 * steps)), [])
        assert has_true_times()
        calls = Counter(Path(f"calls-{steps}").read_text().split())
        costs.append((timed_only().count(False), calls["cuptiProfilerBeginSession"], calls["cuptiActivityEnable"]))
    assert (runs(), costs[0]) == (2, costs[1])
    assert f"Counted {costs[0][0]} launches, which stand for {71 * 60 - costs[0][0]:,}" in result.err
    total = cli("analyze", "run", "-k", "head", "-b", PATCHED.split(",")[0], "--format", "csv").out
    assert f",value,,{60 * 50 * 2}" in total


@pytest.mark.parametrize("options", [["--replay", "application"], ["--replay", "none", "-d", "0-"]])
def test_every_launch_is_counted_on_request(small, options):
    profile(f"for _ in range(9): {STEP}", *options)
    assert (counted(), any(timed_only())) == ([1] * 639, False)


def test_a_small_program_makes_the_calls_of_a_full_profile(small, monkeypatch):
    logs = []
    for options in ([], ["--replay", "application"]):
        monkeypatch.setenv("DOUBLE_CALLS", f"calls-{len(logs)}")
        profile("launch('a'), launch('b', 2), graph('node', 3, 2)", "--overwrite", *options, counters=PATCHED)
        logs.append(set(Path(f"calls-{len(logs)}").read_text().split()))
        assert (counted(), column("note"), runs()) == ([4] * 4, [None] * 4, 4 * len(logs))
    assert logs[0] - {"cuptiGetVersion"} == logs[1]


def test_a_cupti_that_can_deadlock_counts_every_launch(small, monkeypatch):
    monkeypatch.setenv("DOUBLE_OLD_CUPTI", "1")
    monkeypatch.setenv("DOUBLE_CALLS", "calls")
    profile(f"for _ in range(3): {STEP}", counters=THREE_PASSES)
    assert (counted(), any(timed_only()), runs()) == ([3] * 213, False, 3)
    assert "cuptiActivityDisable" not in Path("calls").read_text()


def test_a_program_that_is_slow_to_start_runs_once(small, monkeypatch):
    monkeypatch.setattr(recorder, "SLOW_START_SECONDS", 0)
    result = profile("for _ in range(4): launch('a'), launch('b', 2)", counters=PATCHED)
    assert (counted(), runs(), run().info.complete) == ([4] * 8, 1, True)
    assert "slow to start" in result.err


@pytest.mark.parametrize(("slow_seconds", "times", "own"), [(1000, 1 + 3, 3), (0, 1, 1)])
def test_a_kernel_that_runs_once_gets_its_passes_if_the_program_is_quick(small, monkeypatch, slow_seconds, times, own):
    monkeypatch.setattr(reruns, "SLOW_RUN_SECONDS", slow_seconds)
    result = profile(f"for _ in range(9): {STEP}\nlaunch('once', 900)", counters=THREE_PASSES)
    assert (counted(), runs(), run().info.complete) == ([3] * 639 + [own], times, True)
    assert any(timed_only())
    assert ("--replay application" in result.err) == (own == 1)


def work_of_each():
    return [set(row.values()) for row in run().table("counters").to_pylist()]


def test_each_size_of_a_sweep_with_one_grid_has_its_own_counters(small):
    profile("for n in (1, 2, 4, 8): [driver.launch_strided(n, n, 2) for _ in range(300)]", counters=THREE_PASSES)
    assert work_of_each() == [{2 * n} for n in (1, 2, 4, 8) for _ in range(300)]
    assert (runs(), sum(timed_only()) > 800) == (1, True)


def test_a_kernel_with_one_size_needs_no_more_repeats_than_passes(small):
    script = "for _ in range(100): launch('a')\nfor _ in range(12): driver.launch_strided(5, 1, 2)"
    assert "passes 1 to 12" in profile(script, "--replay", "none", counters="").err
    assert not any(TOO_FEW in note for note in column("note"))


def test_an_argument_that_counts_steps_is_no_size(small):
    profile("for n in range(600): driver.launch_strided(n // 3, 1, 2)", counters=THREE_PASSES)
    assert (counted(), runs(), sum(timed_only()) > 450) == ([3] * 600, 1, True)


def test_a_quick_program_whose_work_depends_on_its_data_is_counted_in_full(small):
    result = profile("for n in [1] * 200 + [50, 90]: driver.launch_strided(0, n, 2 * n)", counters=THREE_PASSES)
    assert (work_of_each()[-3:], runs(), run().info.notes) == ([{2}, {100}, {180}], 1 + 3, [])
    assert "every launch" in result.err


def test_a_run_that_was_cut_while_it_multiplexed_opens_and_resumes(small):
    script = f"for _ in range(9): {STEP}\nif run == 1: time.sleep(0.5), os.abort()"
    profile(script, counters=THREE_PASSES)
    assert (run().info.complete, set(counted())) == (False, {3})
    profile(script, "--resume", counters=THREE_PASSES)
    assert (run().info.complete, counted(), runs()) == (True, [3] * 639, 2)


def test_graphs_run_whole_once_counted_and_keep_their_times_despite_wrong_ids(small, monkeypatch):
    monkeypatch.setenv("DOUBLE_WRONG_GRAPH_IDS", "1")
    profile("graph('node', 1, 30, times=20); graph('late', 2, 30, times=20)", counters=THREE_PASSES)
    assert (counted(), timed_only()[-30:], has_true_times()) == ([3] * 1200, [True] * 30, True)
    assert not any(UNTIMED in note for note in column("note"))


def test_launches_before_the_profiler_starts_lend_nothing_and_use_up_nothing(small):
    profile(f"for step in range(18): step == 9 and driver.profiler(True), {STEP}", counters=THREE_PASSES)
    assert (counted(), runs()) == ([3] * 639, 1)


@pytest.mark.parametrize(("options", "ids"), [([], [0, 4]), (["-d", "0-"], [0, 1, 2, 3, 4])])
def test_an_autotuners_trials_are_left_out_unless_launches_are_chosen_by_number(small, options, ids):
    script = "import ctypes; count = ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).rooftune_count_trials\n"
    script += "launch('a'), count(1), count(1), launch('b', 2), count(-1), launch('b', 3), launch('b', 4), count(-1)\n"
    profile(script + "launch('b', 3)", *options, counters=THREE_PASSES)
    assert (column("id"), counted(), has_true_times()) == (ids, [3] * len(ids), True)
    assert any("autotune" in note for note in run().info.notes) == (not options)


def test_past_the_limit_the_program_runs_unrecorded_and_the_run_says_so(small, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_LAUNCHES", 500)
    result = profile(f"for _ in range(9): {STEP}\nassert driver.blocks_run() == 9 * 330", counters=WARPS)
    assert (result.status, counted()) == (0, [1] * 500)
    assert "The rest ran unrecorded" in run().info.notes[0]


def test_amd_counts_a_share_of_each_kernel(tmp_path, monkeypatch):
    machine = Machine(tmp_path, monkeypatch)
    machine.describe("gfx90a", {"SQ_WAVES": [5, 7]})
    machine.profile(["a"] * 2100 + [{"kernel": "b", "row": 1}], "--counters", "SQ_WAVES")
    assert machine.read().table("counters")["SQ_WAVES"].to_pylist() == [5] * 2100 + [7]
    assert timed_only() == [False] * 1000 + [True] * 1000 + [False] * 50 + [True] * 50 + [False]


@pytest.mark.parametrize(("release", "times", "is_complete"), [("7.0", 2, True), ("6.4", 1, False)])
def test_a_slow_program_is_not_rerun_for_each_pass_on_amd(tmp_path, monkeypatch, release, times, is_complete):
    monkeypatch.setattr(reruns, "SLOW_RUN_SECONDS", 0)
    machine, names = Machine(tmp_path, monkeypatch), ["SQ_WAVES", "FETCH_SIZE", "WRITE_SIZE"]
    machine.describe("gfx90a", {name: [1] for name in names}, release=release)
    result = machine.profile(["a"] * 20, "--counters", ",".join(names))
    assert (result.status, len(machine.runs()), machine.read().info.complete) == (0, times, is_complete)
    assert ("--resume" in result.err) != is_complete


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    program = tmp_path_factory.mktemp("quota") / "choices"
    source = ROOT / "tests/doubles/quota_choices.cpp"
    subprocess.run(["g++", "-std=c++17", "-I", ROOT / "native", source, "-o", program], check=True)

    def choose(kinds, kernel=None, shapes=None):
        sites = (hash(tuple(kinds[max(0, at - 4) : at])) % 2**63 for at in range(len(kinds)))
        launches = zip(kinds, shapes or [0] * len(kinds), sites, strict=True)
        lines = "".join(f"{kernel or kind} {kind} {shape} {site}\n" for kind, shape, site in launches)
        done = subprocess.run([program, "12", "11"], input=lines, capture_output=True, text=True, check=True)
        return list(map(int, done.stdout.split()))

    return choose


@settings(max_examples=25)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.integers(1, 30))
def test_each_kernel_of_a_loop_gets_every_pass_and_the_counting_ends(choose, layer, layers):
    kinds = [100, *layer * layers, 101] * 120
    passes, seen = choose(kinds), defaultdict(set)
    for kind, own in zip(kinds, passes, strict=True):
        seen[kind].add(own)
    assert all(own >= set(range(12)) for own in seen.values())
    assert set(passes[max(len(kinds) // 2, 2000) :]) <= {-1}


@pytest.mark.parametrize("width", [1, 3, 30, 200])
def test_a_plain_loop_needs_no_more_repeats_than_passes(choose, width):
    passes = choose(list(range(1, width + 1)) * 12)
    assert all(sorted(passes[at::width]) == list(range(12)) for at in range(width))


def test_grids_and_arguments_that_keep_changing_are_not_counted_for_ever(choose):
    growing = choose([1 + at // 32 for at in range(40_000)], kernel=1)
    seeded = choose([1] * 5000, shapes=list(range(1, 5001)))
    assert (set(growing[2000:]), set(seeded[500:])) == ({-1}, {-1})


def lent(counted_ones, timed):
    """Launches are (site, shape, duration). A counted one's counter is its position."""

    def launches(rows, first):
        site, shape, duration = zip(*rows, strict=True)
        columns = {"id": range(first, first + len(rows)), "kernel": ["a"] * len(rows)}
        table = pa.table(columns | {"duration_ns": pa.array(duration, pa.float64())})
        return Launches(table, np.array(site), np.array(shape))

    counters = pa.table({"c": np.arange(len(counted_ones), dtype=float)})
    dispatches, part = lend(launches(counted_ones, 0), counters, launches(timed, len(counted_ones)))
    values = pa.concat_tables(part.batches(["c"]))["c"].to_pylist()
    return values[len(counted_ones) :], dispatches.slice(len(counted_ones)).to_pydict()


@given(*[st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1e5, 1.4e5, 3e5])), min_size=1, max_size=20)] * 2)
def test_no_timed_launch_gets_the_counters_of_another_size(counted_ones, timed):
    values, own = lent(*([(site, 0, time) for site, time in side] for side in (counted_ones, timed)))
    for (site, time), value, note in zip(timed, values, own["note"], strict=True):
        fitting = [at for at, each in enumerate(counted_ones) if each == (site, time)]
        fitting = fitting or [at for at, each in enumerate(counted_ones) if each[1] == time]
        assert value in (fitting or [None])
        assert note == (LENT if fitting else UNLENT)


def test_arguments_keep_equally_long_launches_apart():
    assert lent([(0, 5, 1e5), (0, 7, 1e5)], [(0, 7, 1e5), (0, 5, 1e5), (0, 9, 1e5), (0, 9, 1e5)])[0] == [
        1,
        0,
        None,
        None,
    ]


def test_timed_launches_get_the_longer_span_of_counted_ones_and_keep_their_differences():
    assert lent([(0, 0, 3500)], [(0, 0, 1900), (0, 0, 2000), (0, 0, 9000)])[1]["duration_ns"] == [3400, 3500, 10500]


def test_a_lost_time_is_that_of_its_place_only_where_that_is_steady():
    values, own = lent([(0, 0, 1e5), (1, 0, 1e5), (1, 0, 9e5)], [(0, 0, None), (1, 0, None)])
    assert (values, own["duration_ns"], own["note"]) == ([0, None], [1e5, None], [f"{LENT}; {UNTIMED}", UNLENT])
