"""Finds the calls and kernels in which ranks exchange data."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rooftune.analysis.timeline.columns import rows_by_code
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times, Track
from rooftune.hardware.collective_names import PROFILER_STEP

_SETUP = re.compile(r"^MPI_Init", re.IGNORECASE)
_SYNCHRONIZING = re.compile(r"MPI_(?:Barrier|Allreduce|Allgather|Alltoall)", re.IGNORECASE)
_RANKS = re.compile(r'\{"ranks":(?:(\d{1,9})|null)(?:,"communicator":"(\w+)")?\}')


@dataclass(frozen=True)
class Calls:
    """One rank's calls of one name, in order of time."""

    start: Times
    end: Times
    identity: Times
    """Equal for the calls of one MPI collective on all ranks, or NONE."""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Times | slice) -> "Calls":
        return Calls(self.start[rows], self.end[rows], self.identity[rows])


def synchronizes_ranks(name: str) -> bool:
    """Whether no rank can leave this call before all in its communicator have entered it."""
    return bool(_SYNCHRONIZING.fullmatch(name))


class MpiCalls:
    """Picks MPI calls out of tracks."""

    def __init__(self, timeline: Timeline) -> None:
        self._is_setup = timeline.matching(_SETUP)
        matches = [_RANKS.fullmatch(detail.args or "") for detail in timeline.details]
        self._communicators = np.array([zlib.crc32(m[2].encode()) >> 1 if m and m[2] else 0 for m in matches], np.int64)
        self._ranks = np.array([int(match[1] or 1) if match else 0 for match in matches], np.int64)

    def setup(self, track: Track) -> Mask:
        chosen: Mask = (track.kind == Kind.mpi) & self._is_setup[track.name]
        return chosen

    def exchanges(self, track: Track) -> Mask:
        chosen: Mask = (track.kind == Kind.mpi) & ~self._is_setup[track.name]
        return chosen

    def identities(self, track: Track) -> Times:
        if track.sequence is None:
            return np.broadcast_to(NONE, len(track))
        is_numbered = (track.kind == Kind.mpi) & (track.sequence != NONE)
        return np.where(is_numbered, self._communicators[track.detail] << 32 | track.sequence, NONE)

    def of_whole_job(self, track: Track, ranks: int) -> Mask:
        """The exchanges among at least `ranks` ranks. All count in other tools' traces, which lack that number."""
        own = self._ranks[track.detail]
        chosen: Mask = self.exchanges(track) & ((own == 0) | (own >= ranks))
        return chosen


class ProfilerSteps:
    """PyTorch's profiler numbers its steps alike on all ranks, as a rule, wherever each trace begins."""

    def __init__(self, timeline: Timeline) -> None:
        self._numbers = np.array([int(m[1]) if m else NONE for m in map(PROFILER_STEP.match, timeline.names)], np.int64)

    def of(self, tracks: Sequence[Track]) -> Callable[[Times], Times]:
        """Gives the step that had last begun on those threads at each of some times, or NONE."""
        pieces = (np.stack([own.start, self._numbers[own.name]]) for own in tracks if own.place.device is None)
        marks = np.concatenate([np.empty((2, 0), np.int64), *(own[:, own[1] != NONE] for own in pieces)], axis=1)
        start, number = marks[:, np.argsort(marks[0], kind="stable")]
        return lambda times: np.append(NONE, number)[np.searchsorted(start, times, "right")]


def calls_by_name(
    timeline: Timeline, mpi: MpiCalls, tracks: list[Track], choose: Callable[[Track], Mask]
) -> dict[str, Calls]:
    pieces: dict[int, list[Times]] = {}
    for track in tracks:
        chosen = choose(track)
        chosen[track.runaways] = False
        columns = np.stack([track.start[chosen], track.end[chosen], mpi.identities(track)[chosen]])
        for name, rows in rows_by_code(track.name[chosen]):
            pieces.setdefault(name, []).append(columns[:, rows])
    calls = {}
    for name, own in pieces.items():
        found = Calls(*np.concatenate(own, axis=1))
        calls[timeline.names[name]] = found[np.argsort(found.start, kind="stable")]
    return calls
