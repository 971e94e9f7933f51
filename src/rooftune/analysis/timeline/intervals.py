"""Unions of time intervals that may overlap."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.timeline.model import Mask, Times, Track

_ROUNDING_NS = 2000  # Older traces give a start and a duration in whole microseconds.


class Cover(NamedTuple):
    """Stretches of time, in order and apart."""

    start: Times
    end: Times

    def length(self) -> int:
        return int(self.end.sum(dtype=np.uint64)) - int(self.start.sum(dtype=np.uint64)) & (1 << 64) - 1

    def length_within(self, first: int, last: int) -> int:
        return Cover(np.clip(self.start, first, last), np.clip(self.end, first, last)).length()

    def before(self, times: Times) -> Times:
        """How much of it lies before each of the times."""
        last = np.searchsorted(self.start, times, "right")
        beyond = np.where(last > 0, np.maximum(np.append(0, self.end)[last] - times, 0), 0)
        covered: Times = np.append(0, np.cumsum(self.end - self.start))[last] - beyond
        return covered

    def holds(self, times: Times) -> Mask:
        held: Mask = np.searchsorted(self.start, times, "right") > np.searchsorted(self.end, times, "right")
        return held

    def cut(self, start: Times, end: Times) -> tuple["Cover", NDArray[np.intp]]:
        """The pieces of those stretches that lie in this cover, and the position of the stretch that each is from."""
        first = np.searchsorted(self.end, start, "right")
        counts = np.maximum(np.searchsorted(self.start, end) - first, 0)
        source = np.repeat(np.arange(len(start)), counts)
        own = np.arange(len(source)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return Cover(np.maximum(start[source], self.start[own]), np.minimum(end[source], self.end[own])), source


NEVER = Cover(np.empty(0, np.int64), np.empty(0, np.int64))


def cover(chosen: Iterable[tuple[Track, Mask]]) -> Cover:
    """The union of the chosen spans of each track."""
    chosen = list(chosen)
    start = _sorted([(track.start, mask) for track, mask in chosen])
    return _joined(start, _sorted([(track.end, mask) for track, mask in chosen]))


def union(start: Times, end: Times) -> Cover:
    return _joined(np.sort(start), np.sort(end))


def any_overlap(start: Times, end: Times) -> bool:
    order = np.lexsort((start, end))
    return bool((start[order][1:] < end[order][:-1]).any())


def _joined(start: Times, end: Times) -> Cover:
    # With starts and ends sorted apart, nothing is open wherever the next start comes after as many ends.
    breaks = np.ones(len(start) + 1, bool)
    breaks[1:-1] = start[1:] > end[:-1]
    start = start[breaks[:-1]]
    return Cover(start, end[breaks[1:]])


def _sorted(columns: list[tuple[Times, Mask]]) -> Times:
    pieces = [times if mask.all() else times[mask] for times, mask in columns]
    times = np.concatenate([np.empty(0, np.int64), *pieces])
    if (times[1:] < times[:-1]).any():
        times.sort()
    return times


def outermost(chosen: Iterable[tuple[Track, Mask]]) -> tuple[Times, Times, Times]:
    """The start, end and name of each chosen span that begins inside no other, in order and apart.

    Times that a tool has rounded can make a span begin just before the one before it ends.
    """
    pieces = [np.stack([track.start[mask], track.end[mask], track.name[mask]]) for track, mask in chosen]
    spans = np.concatenate([np.empty((3, 0), np.int64), *pieces], axis=1)
    start, end, name = spans[:, np.lexsort((-spans[1], spans[0]))]
    is_outer = np.ones(len(start), bool)
    overlap = np.maximum.accumulate(end)[:-1] - start[1:]
    is_outer[1:] = overlap <= np.minimum(_ROUNDING_NS, (end - start)[1:] // 2)
    start, end = start[is_outer], end[is_outer]
    end[:-1] = np.minimum(end[:-1], start[1:])
    return start, end, name[is_outer]
