"""Writes Perfetto's native trace format: named tracks, slices, flows and counter values."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackDescriptor, TrackEvent

from rooftune.files import replacing
from rooftune.report.export import protobuf

_SEQUENCE = 1
_CHUNK_ROWS = 1 << 15
_PACKET = Trace.PACKET_FIELD_NUMBER
_IN_SEQUENCE = TracePacket(
    trusted_packet_sequence_id=_SEQUENCE, sequence_flags=TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
).SerializeToString()
_BEGIN, _END, _COUNTER = (
    TrackEvent(type=kind).SerializeToString()
    for kind in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END, TrackEvent.TYPE_COUNTER)
)

Integers = NDArray[np.integer[Any]]


@contextmanager
def open_trace(path: Path) -> Iterator["TraceWriter"]:
    with replacing(path) as scratch, scratch.open("wb") as file:
        yield TraceWriter(file)


class TraceWriter:
    """Tracks and interned texts are referred to by the numbers that their methods return. No time may be negative."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tracks = 0
        self._interned: dict[str, dict[str, int]] = {}
        self._write(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)

    def track(self, name: str, parent: int | None = None) -> int:
        """Tracks show in the order in which they are made. Siblings of one name show as lanes of one track."""
        return self._describe(name=name, parent_uuid=parent, child_ordering=TrackDescriptor.EXPLICIT)

    def counter_track(self, name: str, parent: int | None = None, unit: str = "") -> int:
        return self._describe(name=name, parent_uuid=parent, counter={"unit_name": unit} if unit else {})

    def process_track(self, pid: int, name: str) -> int:
        return self._describe(name=name, process={"pid": pid, "process_name": name})

    def thread_track(self, pid: int, tid: int, name: str) -> int:
        return self._describe(name=name, thread={"pid": pid, "tid": tid, "thread_name": name})

    def intern_names(self, names: Iterable[str]) -> NDArray[np.int64]:
        return self._intern("event_names", names)

    def intern_categories(self, categories: Iterable[str]) -> NDArray[np.int64]:
        return self._intern("event_categories", categories)

    def annotations(self, values: Mapping[str, str | int | float]) -> bytes:
        """What Perfetto shows as a slice's arguments, for the `extras` of `slices`."""
        event = TrackEvent()
        for name, value in zip(self._intern("debug_annotation_names", values).tolist(), values.values(), strict=True):
            if isinstance(value, int) and abs(value) < 1 << 63:
                event.debug_annotations.add(name_iid=name, int_value=int(value))
            elif isinstance(value, float):
                event.debug_annotations.add(name_iid=name, double_value=value)
            else:
                event.debug_annotations.add(name_iid=name, string_value=str(value))
        return bytes(event.SerializeToString())

    def slices(
        self, track: int | Integers, start: Integers, end: Integers, names: Integers, *extras: pa.BinaryArray
    ) -> None:
        """Slices sorted by start, the longer first. Those of one track must nest, or Perfetto shows them wrongly.

        `extras` are more fields for each slice: `annotations`, `categories` or `flows`.
        """
        tracks = np.broadcast_to(track, len(start))
        for rows in _chunks(len(start)):
            on_track = protobuf.varints(TrackEvent.TRACK_UUID_FIELD_NUMBER, tracks[rows])
            name = protobuf.varints(TrackEvent.NAME_IID_FIELD_NUMBER, names[rows])
            begins = _packets(start[rows], _BEGIN, on_track, name, *(extra[rows] for extra in extras))
            # Perfetto sorts by time and keeps the file's order among equal times. With each end written right
            # after its begin, a slice that ends when the next one starts is closed first.
            both = protobuf.joined(begins, _packets(end[rows], _END, on_track))
            self._file.write(protobuf.content(both))

    def values(self, track: int, time: Integers, values: NDArray[Any]) -> None:
        head = _COUNTER + TrackEvent(track_uuid=track).SerializeToString()
        for rows in _chunks(len(time)):
            value = protobuf.fixed64s(TrackEvent.DOUBLE_COUNTER_VALUE_FIELD_NUMBER, values[rows].astype(np.float64))
            self._file.write(protobuf.content(_packets(time[rows], head, value)))

    def _describe(self, **fields: Any) -> int:
        self._tracks += 1
        self._write(track_descriptor=TrackDescriptor(uuid=self._tracks, sibling_order_rank=self._tracks, **fields))
        return self._tracks

    def _intern(self, table: str, texts: Iterable[str]) -> NDArray[np.int64]:
        known = self._interned.setdefault(table, {})
        numbers, new = [], []
        for text in texts:
            if text not in known:
                known[text] = len(known) + 1
                new.append({"iid": known[text], "name": text})
            numbers.append(known[text])
        for rows in _chunks(len(new)):
            self._write(interned_data={table: new[rows]}, sequence_flags=TracePacket.SEQ_NEEDS_INCREMENTAL_STATE)
        return np.array(numbers, np.int64)

    def _write(self, **fields: Any) -> None:
        packet = TracePacket(trusted_packet_sequence_id=_SEQUENCE, **fields)
        self._file.write(Trace(packet=[packet]).SerializeToString())


def categories(interned: Integers) -> pa.BinaryArray:
    return protobuf.varints(TrackEvent.CATEGORY_IIDS_FIELD_NUMBER, interned)


def flows(ids: NDArray[np.int64], bounds: NDArray[np.intp]) -> pa.BinaryArray:
    """Slice i has the ids from `bounds[i]` up to `bounds[i + 1]`. An arrow joins the slices that share an id."""
    return protobuf.repeated(protobuf.fixed64s(TrackEvent.FLOW_IDS_FIELD_NUMBER, ids), bounds)


def _packets(time: Integers, *event: pa.BinaryArray | bytes) -> pa.BinaryArray:
    return protobuf.messages(
        _PACKET,
        protobuf.varints(TracePacket.TIMESTAMP_FIELD_NUMBER, time),
        _IN_SEQUENCE,
        protobuf.messages(TracePacket.TRACK_EVENT_FIELD_NUMBER, *event),
    )


def _chunks(count: int) -> Iterator[slice]:
    return (slice(first, first + _CHUNK_ROWS) for first in range(0, count, _CHUNK_ROWS))
