"""Keeps the records that lie in a trace's windows. The recorders start a little early, and stop a little late."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rooftune.record.raw.trace import layout
from rooftune.record.raw.trace.streams import Traced
from rooftune.record.schedule import NEVER
from rooftune.run.join import replace_columns
from rooftune.units import counted

CUT = "was still open when the window closed, and ends there"

_CALLS = {"nvidia": "cudaProfilerStart to cudaProfilerStop", "amd": "roctxProfilerResume to roctxProfilerPause"}

_Times = NDArray[np.int64]


class _Stretches(NamedTuple):
    """In order and apart."""

    start: _Times
    end: _Times

    @classmethod
    def between(cls, start: int, end: int) -> "_Stretches":
        count = int(start < end)
        return cls(np.full(count, start), np.full(count, end))

    @classmethod
    def covered(cls, parts: Sequence["_Stretches"], times: int) -> "_Stretches":
        """What at least so many of the parts cover."""
        starts, ends = (np.concatenate([np.empty(0, np.int64), *(part[side] for part in parts)]) for side in (0, 1))
        edges = np.unique(np.append(starts, ends))
        depth = np.searchsorted(np.sort(starts), edges, "right") - np.searchsorted(np.sort(ends), edges, "right")
        changes = edges[np.diff(depth >= times, prepend=False)]
        return cls(changes[::2], changes[1::2])

    def gaps(self) -> "_Stretches":
        return _Stretches(np.append(0, self.end), np.append(self.start, NEVER))

    def end_around(self, times: _Times) -> _Times:
        """The end of the stretch that holds each time, or 0."""
        ends = np.append(0, self.end)[np.searchsorted(self.start, times, "right")]
        return np.where(times < ends, ends, 0)


class Windows:
    """A process that opened no window itself, such as a loader's worker, has those of all the others."""

    def __init__(self, plan: layout.TracePlan, processes: Sequence[Traced]) -> None:
        self._plan = plan
        own: dict[int, list[_Stretches]] = {}
        blind: dict[int, list[_Stretches]] = {}
        for process in processes:
            if np.isin(process.edges["kind"], (layout.OPENED, layout.COUNTS_STEPS)).any():
                own.setdefault(process.pid, []).append(_from_to(process, layout.OPENED, layout.CLOSED))
            blind.setdefault(process.pid, []).append(_from_to(process, layout.BLIND, layout.SEEING))
        self._has_triggers = bool(own)
        asked = plan.windows or layout.AskedWindows()
        bounds = _Stretches.between(asked.from_ns, asked.until_ns)
        opened = [each for stretches in own.values() for each in stretches]
        is_by_time = not (own or asked.range or asked.steps)
        self._all = bounds if is_by_time else _Stretches.covered([_Stretches.covered(opened, 1), bounds], 2)
        self._by_pid = {
            pid: _Stretches.covered(
                [_Stretches.covered(own.get(pid, [self._all]), 1), bounds, _Stretches.covered(unseen, 1).gaps()], 3
            )
            for pid, unseen in blind.items()
        }
        self._has_ended_before = is_by_time and 0 < plan.ended_ns <= asked.from_ns

    @classmethod
    def of(cls, plan: layout.TracePlan, processes: Sequence[Traced]) -> "Windows | None":
        """None where the whole program was recorded."""
        has_any = plan.windows or any((process.edges["kind"] == layout.OPENED).any() for process in processes)
        return cls(plan, processes) if has_any else None

    def launches(self, process: Traced) -> NDArray[np.uint32]:
        """The correlations of the calls that began in a window. Their work belongs to it, however late it ran."""
        own, found = self._by_pid[process.pid], []
        for regions in chain([process.opened], process.batches("regions", layout.REGION)):
            found.append(regions["detail"][(regions["kind"] == layout.API) & (own.end_around(regions["start_ns"]) > 0)])
        return np.unique(np.concatenate(found))

    def pauses(self, process: Traced) -> pa.Table:
        own = self._by_pid[process.pid]
        count = len(own.start[1:])
        named = {"kind": pa.repeat("untraced", count), "name": pa.repeat("not traced", count)}
        return process.table({**named, "start_ns": own.end[:-1], "end_ns": own.start[1:]})

    def keep(self, name: str, table: pa.Table) -> pa.Table:
        """The rows that begin inside a window. The GPU's work is chosen by `launches` instead."""
        if name not in ("events", "samples", "allocations", "readings") or not table.num_rows:
            return table
        times = table["start_ns" if name == "events" else "time_ns"].fill_null(0).to_numpy()
        ends = self._all.end_around(times) if name == "readings" else self.ends_around(table["pid"], times)
        return _clipped(table, ends) if name == "events" else table.filter(ends > 0)

    def ends_around(self, processes: pa.ChunkedArray, times: _Times) -> _Times:
        """The end of its process's window that holds each time, or 0."""
        ends, pids = self._all.end_around(times), processes.fill_null(0).to_numpy()
        for pid in self._by_pid.keys() & set(np.unique(pids).tolist()):
            ends[pids == pid] = self._by_pid[pid].end_around(times[pids == pid])
        return ends

    def notes(self) -> Iterator[str]:
        asked = self._plan.windows
        if not asked:
            calls = _CALLS.get(self._plan.vendor, _CALLS["nvidia"])
            yield (
                f"Only the {counted(len(self._all.start), 'window')} from {calls} "
                f"{'was' if len(self._all.start) == 1 else 'were'} recorded. To record all, add --delay 0."
            )
        elif self._plan.vendor == "amd" and not asked.is_by_marks:
            if asked.from_ns >= asked.until_ns:
                yield "Nothing was recorded, since the window holds no GPU records. Change --delay or --duration."
        elif self._has_ended_before:
            yield "Nothing was recorded, since the program ended before the window opened. Shorten --delay."
        elif not len(self._all.start):
            yield f"Nothing was recorded, since {self._why_none(asked)}"
        elif asked.steps and asked.steps[0] and not self._plan.rank:
            yield f"The recording begins with the program's step {asked.steps[0]}. Views count its steps from 0."

    def is_empty(self) -> bool:
        return self._has_ended_before or not len(self._all.start)

    def _why_none(self, asked: layout.AskedWindows) -> str:
        if asked.steps and self._has_triggers:
            return f"the program ended before its step {asked.steps[0]}. Steps count from 0; choose earlier ones."
        if not asked.is_by_marks:
            return "rooftune was interrupted before the window opened."
        if asked.range:
            return f"no range named {asked.range} began in time. Check its name, with its domain, as in DOMAIN:NAME."
        return (
            "the program showed no steps. Put each in an NVTX or ROCTx range named `step`, name another range with "
            "--range, or choose by time with --delay and --duration."
        )


def _from_to(process: Traced, begins: int, ends: int) -> _Stretches:
    """The two kinds of edge take turns. A stretch that is still open lasts as long as the process."""
    edges = process.edges[np.isin(process.edges["kind"], (begins, ends))]
    times = edges["time_ns"][np.diff(edges["kind"] == begins, prepend=False)]
    if len(times) % 2:
        times = np.append(times, max(process.last_seen_ns, times[-1]) + 1)
    return _Stretches(times[::2], times[1::2])


def _clipped(events: pa.Table, window_ends: _Times) -> pa.Table:
    """A stretch of detail stays whole: it slows every window that it reaches into."""
    kinds = events["kind"].cast(pa.string())

    def is_kind(*names: str) -> NDArray[np.bool_]:
        return np.asarray(pc.is_in(kinds, pa.array(names)))

    stays = is_kind("untraced") | np.asarray(events["device"].is_valid())
    is_cut = ~stays & ~is_kind("detail") & (events["end_ns"].fill_null(0).to_numpy() > window_ends)
    notes = pc.if_else(is_cut, pc.if_else(is_kind("range", "mpi"), CUT, None), events["note"].cast(pa.string()))
    clipped = replace_columns(events, end_ns=pc.if_else(is_cut, window_ends, events["end_ns"]), note=notes)
    return clipped.filter(stays | (window_ends > 0))
