"""A trace as compact arrays, a set for each thread and stream. An event takes under 30 bytes."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rooftune.run.parts import BATCH_ROWS
from rooftune.run.recording import Recording

Times = NDArray[np.int64]
Mask = NDArray[np.bool_]
NONE = -1


class Kind(IntEnum):
    """The kinds of the `events` table, and kernels."""

    kernel = 0
    copy = 1
    memset = 2
    graph = 3
    api = 4
    sync = 5
    wait = 6
    range = 7
    operator = 8
    function = 9
    loop = 10
    mpi = 11
    untraced = 12
    module = 13
    line = 14
    detail = 15


WORK = (Kind.kernel, Kind.copy, Kind.memset, Kind.graph)
API_CALLS = (Kind.api, Kind.sync)
FUNCTIONS = (Kind.range, Kind.operator, Kind.function, Kind.loop, Kind.mpi)


class Place(NamedTuple):
    """A thread, where `device` is None, or a stream. A stream's work and its ranges are two places."""

    rank: int | None
    pid: int | None
    thread: int | None
    device: int | None
    stream: int | None
    is_work: bool


@dataclass
class Track:
    """The spans of one place, sorted by start, and the longer first where two start together."""

    place: Place
    start: Times
    end: Times
    kind: NDArray[np.int8]
    name: NDArray[np.int32]
    """Positions in `Timeline.names`."""
    detail: NDArray[np.int32]
    """Positions in `Timeline.details`."""
    first: int = 0
    """The spans of all tracks are numbered consecutively. This is the number of this track's first span."""
    launch: NDArray[np.int64] | None = None
    """For GPU work, the number of the call that launched each span, or NONE."""
    # The rows of work whose duration is implausibly long, because the tracer lost its start or its end.
    runaways: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    sequence: NDArray[np.int64] | None = None
    """On a thread with operators or MPI calls, the sequence number of each span, or NONE."""

    def __len__(self) -> int:
        return len(self.start)

    def from_row(self, row: int) -> "Track":
        """The spans from that row on. They keep their numbers."""
        columns = (self.start[row:], self.end[row:], self.kind[row:], self.name[row:], self.detail[row:])
        launch = None if self.launch is None else self.launch[row:]
        return Track(self.place, *columns, self.first + row, launch, self.runaways[self.runaways >= row] - row)

    def of_kinds(self, kinds: Iterable[Kind]) -> Mask:
        chosen = np.zeros(len(Kind), bool)
        chosen[list(kinds)] = True
        return chosen[self.kind]


class Detail(NamedTuple):
    """The attributes of a span other than its name and times. Many spans share one."""

    note: str | None = None
    args: str | None = None
    bytes: int | None = None
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    shared_bytes: int | None = None


class Flag(Struct, frozen=True):
    """Events of one name whose recorded times are suspect."""

    name: str
    reason: str
    count: int
    duration_ns: int | None
    """The recorded duration of the first of them."""


@dataclass
class Frames:
    """The tree of sampled stacks. A frame comes after its parent."""

    parent: list[int] = field(default_factory=list)
    function: list[str] = field(default_factory=list)
    source: list[str] = field(default_factory=list)
    """File and line, or else the module."""


@dataclass
class Samples:
    """One thread's samples of one kind, in order of time."""

    place: Place
    kind: str
    time: Times
    weight: Times
    frame: NDArray[np.int32]


@dataclass
class Timeline:
    recording: Recording
    names: list[str]
    details: list[Detail]
    tracks: list[Track]
    frames: Frames
    samples: list[Samples]
    flags: list[Flag]
    shifts: dict[int | None, int] = field(default_factory=dict)
    """What was added to each rank's times to align its clock. The tables of `recording` lack it."""
    communicates: Mask = field(default_factory=lambda: np.empty(0, bool))
    """For each of `names`, whether a kernel of that name communicates."""

    def host_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.place.device is None]

    def work_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.place.is_work]

    def matching(self, pattern: re.Pattern[str]) -> Mask:
        """For each of `names`, whether the pattern is found in it."""
        return np.array([bool(pattern.search(name)) for name in self.names], bool)

    def track_numbers(self, spans: NDArray[np.int64]) -> NDArray[np.intp]:
        """The position in `tracks` of each numbered span's track."""
        return np.searchsorted([track.first for track in self.tracks], spans, "right") - 1

    def span(self, number: int) -> tuple[Track, int]:
        """The track that holds a numbered span, and its position there."""
        track = self.tracks[self.track_numbers(np.array([number]))[0]]
        return track, number - track.first

    def extent(self) -> tuple[int, int] | None:
        """The first and last moment of all spans and samples."""
        ends = [(int(track.start[0]), int(track.end.max())) for track in self.tracks]
        ends += [(int(samples.time[0]), int(samples.time[-1])) for samples in self.samples]
        return (min(first for first, _ in ends), max(last for _, last in ends)) if ends else None


def is_profile(recording: Recording) -> bool:
    """Whether it holds only counters. Collecting them serializes and replays kernels, so its gaps mean nothing."""
    if recording.info.source in ("trace", "profile"):
        return recording.info.source == "profile" and bool(recording.counter_names())
    return bool(recording.counter_names()) and not recording.rows("events") and not recording.rows("samples")


def chunks(count: int) -> Iterator[slice]:
    """Slices that are short enough to keep temporary arrays small."""
    return (slice(first, min(first + BATCH_ROWS, count)) for first in range(0, count, BATCH_ROWS))


def nulls_first(key: Iterable[int | str | None]) -> list[tuple[bool, int | str]]:
    """A sort key for tuples with unknown parts."""
    return [(part is not None, 0 if part is None else part) for part in key]
