"""What the processes of one run of a program recorded on NVIDIA GPUs."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rooftune.names import demangle
from rooftune.record.raw import unwritten
from rooftune.record.raw.profile import counter_spools
from rooftune.record.raw.profile.counter_spools import LAUNCH, TIME, UNCOUNTED, Skipped
from rooftune.record.raw.profile.layout import DURATION, MOST_LAUNCHES, ProfilePlan
from rooftune.record.raw.profile.program_run import ProgramRun
from rooftune.record.raw.spool import Spool, find_spools, rank_in
from rooftune.run import join
from rooftune.run.info import Process
from rooftune.run.lending import Launches
from rooftune.units import counted

_COPIED = ("id", "stream", "correlation", "registers", "shared_bytes", "local_bytes")
_SIZES = tuple(f"{of}_{axis}" for of in ("grid", "block") for axis in "xyz")
_UNHEEDED = 8  # See RepeatedShapes in native/counters/shapes.h.
_LOST = "its counters were never read"
_PROFILER = "Only the launches from cudaProfilerStart to cudaProfilerStop were recorded. To record all, add --delay 0."
_FULL = (
    f"The profile holds a process's first {MOST_LAUNCHES:,} launches, and its totals are those of these. The rest ran "
    "unrecorded. Choose another part with --steps, --delay or -k."
)


def read_spools(folder: Path, plan: ProfilePlan, run: int) -> ProgramRun:
    spools = find_spools(folder)
    starts = {
        spool: int(note.get("count", 0)) for spool in spools for note in spool.notes() if note["kind"] == "profiler"
    }
    firsts = starts or dict.fromkeys(spools, 0)
    runs = [each for spool, first in firsts.items() if (each := _read_process(spool, plan, run, first))]
    notes = [note for spool in spools for note in _notes(spool)] + [_PROFILER] * bool(starts)
    if not runs:
        return ProgramRun(notes=notes)
    dispatches = join.stack([each.dispatches for each in runs])
    turn = np.concatenate([each.turn for each in runs])
    refusal = counter_spools.obstacle(spools)
    return ProgramRun(
        dispatches,
        pa.concat_tables(each.counters for each in runs),
        turn=turn,
        site=np.concatenate([each.site for each in runs]),
        shape=np.concatenate([each.shape for each in runs]),
        timed=_stacked([each.timed for each in runs if each.timed]),
        processes=[process for each in runs for process in each.processes],
        notes=notes + _gaps(turn) + [note for each in runs for note in each.notes],
        missing={name: refusal for each in plan.passes for name in each.counters} if refusal else {},
    )


def _stacked(parts: list[Launches]) -> Launches | None:
    if not parts:
        return None
    site, shape = (np.concatenate([getattr(each, name) for each in parts]) for name in ("site", "shape"))
    return Launches(join.stack([each.dispatches for each in parts]), site, shape)


def _read_process(spool: Spool, plan: ProfilePlan, run: int, first: int) -> ProgramRun | None:
    """The launches before `first` came before the program started the profiler."""
    texts, launches = spool.texts(), spool.records("launches", LAUNCH)[first:]
    launches = launches[launches["name"] < len(texts)]
    launches = launches[np.argsort(launches["id"])]
    if not len(launches):
        return None
    launches["shape"] = _repeated_shapes(launches["shape"], len(plan.settings(run)))
    note = next((note for note in spool.notes() if note["kind"] == "process"), {})
    process = Process(pid=spool.pid, name=note.get("name", ""), rank=rank_in(note))
    names, traced = [demangle(text) for text in texts], _traced_times(spool, launches)

    def table(rows: NDArray[np.void], duration: join.Floats) -> pa.Table:
        rank = pa.repeat(pa.scalar(process.rank, pa.int32()), len(rows))
        return _dispatches(spool, rows, names, duration, plan).append_column("rank", rank)

    is_timed = launches["pass"] == Skipped.TIMED
    rest, launches = launches[is_timed], launches[~is_timed]
    timed = Launches(table(rest, traced[is_timed]), rest["site"], rest["shape"]) if len(rest) else None
    values, read = counter_spools.read_counts(spool, launches, plan.settings(run))
    duration = values.get(DURATION, np.full(len(launches), np.nan))
    duration = np.where(launches["pass"] < Skipped.UNSELECTED, traced[~is_timed], duration)
    turn, lost = launches["pass"].astype(np.int64), (launches["pass"] >= 0) & ~read
    dispatches = join.with_notes(
        table(launches, duration),
        [*((f"not counted: {why}", turn == code) for code, (why, _) in UNCOUNTED.items()), (_LOST, lost)],
    )
    return ProgramRun(
        dispatches,
        pa.table({name: pa.array(column, from_pandas=True) for name, column in values.items()}),
        turn=np.where(lost, Skipped.UNSELECTED, turn),
        site=launches["site"],
        shape=launches["shape"],
        timed=timed,
        processes=[process],
        notes=[_loss(spool, int(lost.sum()))] if lost.any() else [],
    )


def _repeated_shapes(shape: join.Integers, passes: int) -> join.Integers:
    """The shape of a kernel that is not tiled is negative, and counts only if it repeats enough for all passes."""
    _, each, launches = np.unique(shape, return_inverse=True, return_counts=True)
    return np.where((shape < 0) & (launches[each] < _UNHEEDED + 2 * passes), 0, shape)


def _dispatches(
    spool: Spool, launches: NDArray[np.void], names: list[str], duration: join.Floats, plan: ProfilePlan
) -> pa.Table:
    columns = {name: launches[name].astype(np.int64) for name in (*_COPIED, *_SIZES)}
    return pa.table(
        {
            **columns,
            "kernel": pa.array(names).dictionary_encode().take(launches["name"].astype(np.int64)),
            "pid": np.full(len(launches), spool.pid),
            "device": _devices(spool, launches["device"].astype(np.int64), plan),
            "threads": np.prod([columns[name] for name in _SIZES], axis=0),
            "duration_ns": pa.array(duration, from_pandas=True),
        }
    )


def _devices(spool: Spool, ordinals: join.Integers, plan: ProfilePlan) -> join.Integers:
    """A child may see the GPUs under other ordinals than rooftune did, or see one that rooftune did not."""
    ids = ordinals.copy()
    for note in spool.notes():
        if note["kind"] == "device":
            ordinal, known = int(note["ordinal"]), plan.device_uuids
            ids[ordinals == ordinal] = known.index(note["uuid"]) if note["uuid"] in known else len(known) + ordinal
    return ids


def _traced_times(spool: Spool, launches: NDArray[np.void]) -> join.Floats:
    """The kernels of a graph share a correlation ID, so they are matched by name and order.

    CUPTI before 13.1 Update 1 can give them a wrong one. So where a name has as many launches left over as times,
    these are matched by order alone.
    """
    times = spool.records("times", TIME)
    times = times[(times["start_ns"] > 0) & (times["end_ns"] > times["start_ns"])]
    times = times[np.argsort(times["start_ns"], kind="stable")]
    uncounted = np.flatnonzero(launches["pass"] < 0)
    calls = [each["correlation"].astype(np.uint64) << 32 | each["name"] for each in (launches, times)]
    rows, found = _in_order(calls[0][uncounted], calls[1])
    duration = np.full(len(launches), np.nan)
    duration[uncounted[rows]] = (times["end_ns"] - times["start_ns"])[found]

    left, times = np.flatnonzero(np.isnan(duration) & (launches["pass"] < Skipped.UNSELECTED)), np.delete(times, found)
    size = int(max(launches["name"].max(), times["name"].max(initial=0))) + 1
    is_even = np.bincount(launches["name"][left], minlength=size) == np.bincount(times["name"], minlength=size)
    left = left[is_even[launches["name"][left]]]
    rows, found = _in_order(launches["name"][left], times["name"])
    duration[left[rows]] = (times["end_ns"] - times["start_ns"])[found]
    return duration


def _in_order(ours: NDArray[np.uint64], theirs: NDArray[np.uint64]) -> tuple[join.Integers, join.Integers]:
    """The positions on each side that pair the n-th of each key with the n-th."""
    key = np.unique(np.concatenate([ours, theirs]), return_inverse=True)[1]
    sides = (part * len(key) + join.occurrences(part) for part in np.split(key, [len(ours)]))
    return np.intersect1d(next(sides), next(sides), assume_unique=True, return_indices=True)[1:]


def _gaps(turn: join.Integers) -> list[str]:
    return [
        f"Not counted, since {why}: {counted(count, 'launch', 'launches')}. {remedy}"
        for code, (why, remedy) in UNCOUNTED.items()
        if remedy and (count := int((turn == code).sum()))
    ]


def _loss(spool: Spool, count: int) -> str:
    launches = counted(count, "launch", "launches")
    if failure := next((note["message"] for note in spool.notes() if note["kind"] == "unread"), None):
        return f"The counters of {launches} could not be read ({failure}). If a kernel faulted, leave it out with -k."
    if unwritten.loss(spool.folder.parent):
        return f"The counters of a process's last {launches} could not be written."
    return f"The counters of a process's last {launches} were lost, since it was killed or left through _exit or exec."


def _notes(spool: Spool) -> list[str]:
    notes = [counter_spools.explain(note) for note in spool.notes() if note["kind"] in ("refused", "failed")]
    kinds = [note["kind"] for note in spool.notes() if note["kind"] in ("profiler", "full")]
    notes += [_FULL] * (kinds[-1:] == ["full"])
    if any(note["kind"] == "trials" for note in spool.notes()):
        notes.append("What Inductor and Triton launched to compile and autotune is left out. -d 0- includes it.")
    if any(note["kind"] == "conditional" for note in spool.notes()):
        notes.append(
            "The kernels inside the conditional nodes of CUDA graphs are not listed; `rooftune trace` has them."
        )
    return notes
