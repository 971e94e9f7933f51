"""Spans of one sort on a process's threads, such as its operators, and which of them was open at a moment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.timeline.columns import rows_by_code
from rooftune.analysis.timeline.model import NONE, Mask, Times, Track
from rooftune.analysis.timeline.nesting import parents

Positions = NDArray[np.int64]


class Moments(NamedTuple):
    """Moments on the host, each on one thread."""

    thread: Positions
    """Its position among the process's threads, or NONE where the moment is unknown."""
    time: Times

    def where(self, chosen: Mask, other: "Moments") -> "Moments":
        """These moments, with those of `other` in the chosen places."""
        return Moments(np.where(chosen, other.thread, self.thread), np.where(chosen, other.time, self.time))


@dataclass(frozen=True)
class Scopes:
    """A scope is one call. They lie thread by thread and in order of their starts, so each follows its parent."""

    thread: Positions
    start: Times
    end: Times
    name: NDArray[np.int32]
    detail: NDArray[np.int32]
    span: Positions
    """Each one's number in the timeline."""
    parent: Positions
    """The innermost scope around each, or NONE."""

    @classmethod
    def of(cls, threads: Sequence[Track], choose: Callable[[Track], Mask]) -> "Scopes":
        pieces: list[tuple[NDArray[Any], ...]] = [tuple(np.empty(0, code) for code in "qqqiiqq")]
        count = 0
        for position, track in enumerate(threads):
            rows = np.flatnonzero(choose(track))
            start, end = track.start[rows], track.end[rows]
            parent = parents(start, end).astype(np.int64)
            columns = (start, end, track.name[rows], track.detail[rows], rows + track.first)
            pieces.append((np.full(len(rows), position), *columns, np.where(parent < 0, NONE, parent + count)))
            count += len(rows)
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def __len__(self) -> int:
        return len(self.start)

    def beginnings(self, scopes: Positions) -> Moments:
        return Moments(picked(self.thread, scopes), picked(self.start, scopes))

    def open_at(self, moments: Moments) -> Positions:
        """The innermost scope that was open on each moment's own thread, or NONE."""
        found = np.full(len(moments.time), NONE)
        for thread, rows in rows_by_code(moments.thread):
            first, last = np.searchsorted(self.thread, (thread, thread + 1))
            latest = np.searchsorted(self.start[first:last], moments.time[rows], "right") - 1
            found[rows] = np.where(latest < 0, NONE, latest + first)
        closed = np.flatnonzero(found != NONE)
        while len(closed := closed[self.end[found[closed]] <= moments.time[closed]]):
            found[closed] = self.parent[found[closed]]
            closed = closed[found[closed] != NONE]
        return found

    def enclosing(self, scopes: Positions) -> Iterator[tuple[Positions, Positions]]:
        """The given scopes, then their parents and so on, each time with their positions in `scopes`."""
        rows = np.flatnonzero(scopes != NONE)
        scopes = scopes[rows]
        while len(rows):
            yield rows, scopes
            has_parent = self.parent[scopes] != NONE
            rows, scopes = rows[has_parent], self.parent[scopes[has_parent]]


def picked(values: NDArray[Any], positions: Positions) -> Positions:
    """The values at those positions, and NONE for NONE."""
    return np.append(values, np.int64(NONE))[positions].astype(np.int64, copy=False)
