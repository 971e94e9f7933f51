"""Makes a Timeline of a Recording, a batch at a time."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rooftune.analysis.timeline import launches
from rooftune.analysis.timeline.columns import Numbering, distinct, groups, integers, is_known, numbered
from rooftune.analysis.timeline.communicators import communicating_kernels
from rooftune.analysis.timeline.model import NONE, WORK, Detail, Flag, Kind, Place, Timeline, Track, nulls_first
from rooftune.analysis.timeline.stacks import load_samples
from rooftune.run.durations import NEGATIVE, RUNAWAY, runaways
from rooftune.run.recording import Recording

ENDLESS = "has no end"
STARTLESS = "has no start"

_FIRST_NS = 1000
_PLACE = ["rank", "pid", "device", "stream"]
_SPAN = ["start_ns", "end_ns", "correlation", "note"]
_LAUNCH = [f"{size}_{axis}" for size in ("grid", "block") for axis in "xyz"] + ["registers", "shared_bytes"]
_NUMBERED = (Kind.operator, Kind.mpi)
_TYPES = {"start": "q", "end": "q", "kind": "b", "name": "i", "detail": "i", "correlation": "q"}

_Columns = dict[str, NDArray[Any]]


def load(recording: Recording) -> Timeline:
    loader = _Loader()
    for batch in recording.batches("dispatches", ["kernel", *_PLACE, *_SPAN, *_LAUNCH, "duration_ns"]):
        loader.add_kernels(_without_false_starts(batch), flag_notes=not recording.counter_names())
    for batch in recording.batches("events", ["kind", "name", "thread", *_PLACE, *_SPAN, "args", "bytes", "sequence"]):
        loader.add_events(batch)
    pa.default_memory_pool().release_unused()
    timeline = loader.finish(recording)
    timeline.communicates = communicating_kernels(timeline)
    if len({track.place.rank for track in timeline.tracks}) > 1:
        from rooftune.analysis.timeline.clocks import align

        align(timeline)
    return timeline


def _without_false_starts(kernels: pa.Table) -> pa.Table:
    """Tracers write a start of about 0 for one that they lost. If the importer gave it no duration, it becomes null."""
    start = kernels["start_ns"]
    is_first = pc.and_(pc.less(start, _FIRST_NS), pc.less_equal(start, kernels["end_ns"]))
    is_false = pc.and_(is_first, kernels["duration_ns"].is_null()).fill_null(False)
    return kernels.drop_columns("start_ns").append_column("start_ns", pc.if_else(is_false, None, start))


class _Loader:
    def __init__(self) -> None:
        self._names = Numbering[str]()
        self._details = Numbering[Detail]()
        # Byte arrays grow in place, where joining a list of pieces would hold everything twice.
        self._places: dict[Place, dict[str, bytearray]] = {}
        self._flags: dict[tuple[int, str], Flag] = {}

    def add_kernels(self, batch: pa.Table, *, flag_notes: bool) -> None:
        """In a run with counters, kernels' notes are about those counters and the run's notes summarize them."""
        launched, codes = distinct(batch, ["note", *_LAUNCH])
        details = [Detail(row[0], None, None, _sizes(row[1:4]), _sizes(row[4:7]), *row[7:]) for row in launched]
        kind = np.full(batch.num_rows, Kind.kernel, np.int8)
        columns, timed = self._columns(batch, kind, numbered(batch, "kernel", self._names), details, codes)
        if flag_notes:
            self._flag_notes(columns, timed, details, codes)
        for (rank, pid, device, stream), rows in groups(batch, _PLACE):
            self._append(Place(rank, pid, None, device or 0, stream, True), columns, rows[timed[rows]])

    def add_events(self, batch: pa.Table) -> None:
        kinds, codes = distinct(batch, ["kind"])
        kind = np.array([Kind.__members__.get(name, Kind.range) for (name,) in kinds], np.int8)[codes]
        described, codes = distinct(batch, ["note", "args", "bytes"])
        details = [Detail(*row) for row in described]
        columns, timed = self._columns(batch, kind, numbered(batch, "name", self._names), details, codes)
        self._flag_notes(columns, timed, details, codes)
        # Operators and MPI calls have no correlation ids, so their sequence numbers can share that column.
        is_numbered = np.isin(kind, _NUMBERED)
        columns["correlation"] = np.where(is_numbered, integers(batch["sequence"], NONE), columns["correlation"])
        batch = batch.append_column("is_work", pa.array(np.isin(kind, WORK)))
        for (rank, pid, device, stream, thread, is_work), rows in groups(batch, [*_PLACE, "thread", "is_work"]):
            if device is None and not is_work:
                place = Place(rank, pid, thread, None, None, False)
            else:
                place = Place(rank, pid, None, device or 0, stream, is_work)
            self._append(place, columns, rows[timed[rows]])

    def _columns(
        self,
        batch: pa.Table,
        kind: NDArray[np.int8],
        name: NDArray[np.int32],
        details: Sequence[Detail],
        codes: NDArray[np.int64],
    ) -> tuple[_Columns, NDArray[np.bool_]]:
        """The batch as arrays, and which of its rows have times that can be shown. Flags those that lack them."""
        start, end = integers(batch["start_ns"]), integers(batch["end_ns"])
        started, ended = is_known(batch["start_ns"]), is_known(batch["end_ns"])
        negative = started & ended & (end < start)
        timed = started & ended & ~negative
        self._flag(NEGATIVE, name[negative], (end - start)[negative])
        self._flag(ENDLESS, name[started & ~ended], None)
        self._flag(STARTLESS, name[ended & ~started], None)
        detail = np.array([self._details(detail) for detail in details], np.int32)[codes]
        values = (start, end, kind, name, detail, integers(batch["correlation"]))
        return dict(zip(_TYPES, values, strict=True)), timed

    def _flag_notes(
        self, columns: _Columns, timed: NDArray[np.bool_], details: Sequence[Detail], codes: NDArray[np.int64]
    ) -> None:
        for note in dict.fromkeys(detail.note for detail in details if detail.note):
            noted = timed & np.array([detail.note == note for detail in details])[codes]
            self._flag(note, columns["name"][noted], (columns["end"] - columns["start"])[noted])

    def _flag(self, reason: str, names: NDArray[np.int32], durations: NDArray[np.int64] | None) -> None:
        for name, first, count in zip(*np.unique(names, return_index=True, return_counts=True), strict=True):
            duration = None if durations is None else int(durations[first])
            flag = self._flags.get((int(name), reason), Flag("", reason, 0, duration))
            self._flags[int(name), reason] = msgspec.structs.replace(flag, count=flag.count + int(count))

    def _append(self, place: Place, columns: _Columns, rows: NDArray[np.intp]) -> None:
        if len(rows):
            stored = self._places.setdefault(place, {name: bytearray() for name in _TYPES})
            for name, values in columns.items():
                stored[name] += values[rows].data

    def finish(self, recording: Recording) -> Timeline:
        tracks, correlations, first = [], {}, 0
        for place in sorted(self._places, key=lambda place: (place.device is not None, nulls_first(place))):
            columns = _in_order(self._places.pop(place))
            correlations[place] = columns.pop("correlation")
            track = Track(
                place, columns["start"], columns["end"], columns["kind"], columns["name"], columns["detail"], first
            )
            first += len(track)
            if (is_numbered := track.of_kinds(_NUMBERED)).any():
                track.sequence = np.where(is_numbered, correlations[place], NONE)
            if place.is_work and place.stream is not None:
                track.runaways = rows = runaways(track.start, track.end)
                self._flag(RUNAWAY, track.name[rows], track.end[rows] - track.start[rows])
            tracks.append(track)
        launches.link(tracks, correlations)
        names = self._names.values()
        flags = [msgspec.structs.replace(flag, name=names[name]) for (name, _), flag in self._flags.items()]
        return Timeline(recording, names, self._details.values(), tracks, *load_samples(recording), flags)


def _sizes(axes: Sequence[int | None]) -> tuple[int, ...] | None:
    return tuple(size for size in axes if size is not None) or None


def _in_order(stored: dict[str, bytearray]) -> _Columns:
    columns = {name: np.frombuffer(stored[name], code) for name, code in _TYPES.items()}
    start, end = columns["start"], columns["end"]
    if not (start[1:] > start[:-1]).all():
        np.negative(end, out=end)
        order = np.lexsort((end, start))
        np.negative(end, out=end)
        for values in columns.values():
            values[:] = values[order]
    return columns
