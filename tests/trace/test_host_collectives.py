"""Collectives on the host, whose ranks leave a call whenever they next get a core."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rooftune
from rooftune.analysis.timeline.load import load
from rooftune.run import store
from rooftune.run.info import FORMAT_VERSION, RunInfo
from rooftune.run.recording import Recording

RANKS, TIME_OF_DAY = 4, 1_790_000_000 * 10**9


def simulate(seed, count, longest_pause_ns):
    """The starts and ends of each rank's calls. Rank 1 works longest, and every other call follows at once."""
    random, now = np.random.default_rng(seed), np.full(RANKS, TIME_OF_DAY)
    starts, ends = np.zeros((2, RANKS, count), np.int64)
    for call in range(count):
        work = random.integers(200_000, 400_000, RANKS) + np.array([0, 3_000_000, 0, 0])
        starts[:, call] = now + (500 if call % 2 else work)
        pause = random.integers(0, longest_pause_ns + 1, RANKS) * (random.random(RANKS) < 0.4)
        ends[:, call] = now = starts[:, call].max() + 5000 + pause
    return starts, ends


def recording(starts, ends, *, numbered, clocks=(0,) * RANKS, kept=(slice(None),) * RANKS, job=0):
    args = '{"ranks":4,"communicator":"world"}' if numbered else '{"ranks":4}'
    rows = [
        {"kind": "mpi", "name": "MPI_Allreduce", "rank": rank, "pid": 10 * job + rank, "thread": 1, "args": args}
        | {"start_ns": int(starts[rank, call]) + clocks[rank], "end_ns": int(ends[rank, call]) + clocks[rank]}
        | {"sequence": call + 1 if numbered else None}
        for rank in range(RANKS)
        for call in range(starts.shape[1])[kept[rank]]
    ]
    info = RunInfo(format_version=FORMAT_VERSION, source="trace", complete=True, world_size=RANKS)
    return Recording.of(info, events=pa.Table.from_pylist(rows))


def collectives(made, folder):
    store.save(made, folder)
    return rooftune.open(folder).timeline("collectives").to_pylist()


def true_waiting(starts):
    return (starts.max(axis=0) - starts).sum() / RANKS


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([1, 5, 60]), st.sampled_from([0, 10**5, 10**7]), st.booleans())
def test_counts_and_waiting_on_a_busy_machine(tmp_path_factory, seed, count, pause_ns, numbered):
    starts, ends = simulate(seed, count, pause_ns)
    (row,) = collectives(recording(starts, ends, numbered=numbered), tmp_path_factory.mktemp("job"))
    assert (row["count"], row["compared"], row["ranks_seen"]) == (count, count, RANKS)
    assert row["waiting_ns"] == pytest.approx(true_waiting(starts), abs=1)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([10**5, 10**6, 10**9]), st.booleans())
def test_waiting_on_machines_whose_clocks_differ(tmp_path_factory, seed, apart_ns, numbered):
    starts, ends = simulate(seed, 60, 2000)
    made = recording(starts, ends, numbered=numbered, clocks=(0, -apart_ns, apart_ns, 0))
    (row,) = collectives(made, tmp_path_factory.mktemp("job"))
    assert (row["count"], row["compared"], row["late_rank"]) == (60, 60, 1)
    assert row["waiting_ns"] == pytest.approx(true_waiting(starts), rel=0.005)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([0, 10**7]), st.booleans())
def test_windows_that_open_at_another_call_on_each_rank(tmp_path_factory, seed, pause_ns, numbered):
    starts, ends = simulate(seed, 60, pause_ns)
    kept = (slice(0, 57), slice(3, 59), slice(2, 60), slice(1, 56))
    made = recording(starts, ends, numbered=numbered, kept=kept)
    (row,) = collectives(made, tmp_path_factory.mktemp("job"))
    assert (row["count"], row["compared"], load(made).shifts) == (60, 53, {})
    assert row["waiting_ns"] == pytest.approx(true_waiting(starts[:, 3:56]), abs=1)


def test_such_windows_without_numbers_on_clocks_that_differ(tmp_path):
    """As recorded, all calls of one rank overlap the wrong ones of another."""
    kept, clocks = (slice(0, 57), slice(3, 59), slice(2, 60), slice(1, 56)), (0, -(10**6), 10**6, 0)
    starts, ends = simulate(1, 60, 0)
    (row,) = collectives(recording(starts, ends, numbered=False, kept=kept, clocks=clocks), tmp_path)
    assert (row["count"], row["waiting_ns"]) == (60, pytest.approx(true_waiting(starts[:, 3:56]), abs=1))


def test_numbers_align_the_clocks_of_such_windows():
    kept = (slice(0, 57), slice(3, 60), slice(2, 60), slice(1, 56))
    made = recording(*simulate(1, 60, 0), numbered=True, kept=kept, clocks=(0, 0, 10**9, 0))
    assert load(made).shifts == {2: -(10**9)}


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize(("seed", "count"), [(1, 20), (2, 30)])
def test_two_jobs_in_one_trace_stay_apart(tmp_path, seed, count, numbered):
    first, second = simulate(1, 20, 0), simulate(seed, count, 0)
    jobs = recording(*first, numbered=numbered), recording(*(own + 10**10 for own in second), numbered=numbered, job=1)
    made = Recording.of(jobs[0].info, events=pa.concat_tables([job.table("events") for job in jobs]))
    found = sorted((row["count"], row["waiting_ns"]) for row in collectives(made, tmp_path))
    assert found == [(20, round(true_waiting(first[0]))), (count, round(true_waiting(second[0])))]


def test_a_call_that_a_window_cut_is_not_compared_and_moves_no_clock(tmp_path):
    starts, ends = simulate(1, 21, 10**7)
    ends[0, -1] = starts[0, -1] + 1
    made = recording(starts, ends, numbered=True)
    notes = pa.array(["was open when the window closed" if row == 20 else None for row in range(21 * RANKS)])
    events = made.table("events").drop_columns("note").append_column("note", notes)
    (row,) = collectives(Recording.of(made.info, events=events), tmp_path)
    assert (row["count"], row["compared"], row["waiting_ns"]) == (21, 20, round(true_waiting(starts[:, :20])))


def test_threads_that_finish_in_another_order_on_each_rank(tmp_path):
    """As gloo's do with the buckets of a backward pass."""
    starts = TIME_OF_DAY + 10**7 * (np.arange(40) // 2) + 10**5 * (np.arange(40) % 2) + 10**4 * np.c_[:RANKS]
    ends = starts + np.random.default_rng(1).integers(10**6, 9 * 10**6, starts.shape)
    (row,) = collectives(recording(starts, ends, numbered=False), tmp_path)
    assert (row["count"], row["compared"], row["waiting_ns"]) == (40, 40, round(true_waiting(starts)))


def test_numbers_that_threads_raced_for_move_no_clock():
    """Each rank's second thread is in one long call, which one rank counts first and the others last."""
    starts, ends = simulate(1, 21, 0)
    for times, whole in ((starts, starts.min() - 1), (ends, ends.max() + 1)):
        times[:, -1] = whole
        times[0] = np.roll(times[0], 1)
    assert load(recording(starts, ends, numbered=True)).shifts == {}
