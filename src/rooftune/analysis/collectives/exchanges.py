"""Splits each exchange of a group into waiting and transfer, in two passes over its members."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from rooftune.analysis.collectives.descriptions import POINT_TO_POINT, Description
from rooftune.analysis.collectives.digest import Lane
from rooftune.analysis.collectives.groups import Group, Placed
from rooftune.analysis.collectives.matching import Floats
from rooftune.analysis.timeline.columns import Numbering, rows_by_code
from rooftune.analysis.timeline.model import NONE, Mask, Times

SPENT = ("kernels", "idle", "communication")
_EVEN = ("all_reduce", "all_gather", "reduce_scatter")
_BLOCKS, _LONG_SERIES = 8, 24


class Kind(NamedTuple):
    """What the exchanges of one row have in common."""

    collective: str
    bytes: int | None
    """Where the ranks' sizes differ, the power of two above their mean, negated."""
    route: tuple[int | None, int] | None
    is_both_ways: bool


class Behind(NamedTuple):
    """How far one member was behind the others of its group, through its own work or idleness."""

    total: float
    largest: float
    noise: float
    """The standard error of `total`, judged from the times when it was ahead."""
    spread: float
    """Another such estimate, from the median deviation. A few calls may never have been ahead by chance."""
    blocks: Floats
    """`total` for each step or else for each eighth of the exchanges."""
    calls: int
    last: int
    spent: Floats
    """Its time beyond that of the others, for each of SPENT."""
    host_code: str | None


class Slow(NamedTuple):
    """A member's transfers of one kind, where they end long after those of the others."""

    kind: Kind
    own_ns: float
    usual_ns: float
    calls: int
    exposed: float


class Part(NamedTuple):
    """One member's part in its group."""

    waiting_ns: float
    behind: Behind | None
    slow: list[Slow]


class Exchanges:
    """Each array has an entry for each exchange. Times are means over the members that have it."""

    def __init__(self, group: Group, size: int | None) -> None:
        self._size = size
        count = len(group.known)
        self.seen, self.latest, self._described = np.zeros(count, np.int64), *np.full((2, count), NONE)
        self._last_start, self._is_cut = np.full(count, -np.inf), np.zeros(count, bool)
        self._starts, self._ends, self._votes, self.time, self.exposed, self.waiting = np.zeros((6, count))
        self._spent, self.late_spent = np.zeros((2, len(SPENT), count))
        self._bytes, self._sized = np.zeros((2, count))
        self._descriptions, self._knowledge = Numbering[Description](), np.full(count, NONE)
        self.host_codes, self.late_code = Numbering[str](), np.full(count, NONE)
        self._least, self._most = np.full(count, np.inf), np.zeros(count)
        for member, lane, placed in group.lanes():
            self._count(member, lane, placed)
        self.time /= self.seen
        self.exposed /= self.seen
        self.bytes = self._bytes / np.maximum(self._sized, 1)
        self.chosen: Mask = 2 * self._votes >= self.seen
        self.descriptions = self._descriptions.values()
        self.kinds, self.kind = self._kinds()
        self.compared = self._compared()
        self._block = self._blocks(group)
        self.parts = {member: self._part(member, lane, placed) for member, lane, placed in group.lanes()}

    def _count(self, member: int, lane: Lane, placed: Placed) -> None:
        calls, at = lane.calls, placed.exchange
        length = calls["end"] - calls["start"]
        start = placed.ends - length
        self.seen[at] += 1
        self._is_cut[at] |= calls["is_cut"]
        is_later = start > self._last_start[at]
        self._last_start[at[is_later]], self.latest[at[is_later]] = start[is_later], member
        sums = (self._starts, self._ends, self._votes, self.time, self.exposed, *self._spent)
        columns = (start, placed.ends, calls["chosen"], length, calls["exposed"], *(calls[name] for name in SPENT))
        for total, own in zip(sums, columns, strict=True):
            total[at] += own
        known = [(self._descriptions(own), _knowledge(own), _bytes(own, self._size)) for own in lane.descriptions]
        number, knowledge, size = np.array(known, np.int64)[calls["description"]].T
        is_better = knowledge > self._knowledge[at]
        self._described[at[is_better]], self._knowledge[at[is_better]] = number[is_better], knowledge[is_better]
        at, size = at[size != NONE], size[size != NONE]
        self._bytes[at] += size
        self._sized[at] += 1
        self._least[at], self._most[at] = np.minimum(self._least[at], size), np.maximum(self._most[at], size)

    def _kinds(self) -> tuple[list[Kind], Times]:
        uneven = -(2 ** np.ceil(np.log2(np.maximum(self.bytes, 2))))
        size = np.where(self._sized == 0, NONE, np.where(self._least == self._most, self._most, uneven))
        pairs, codes = np.unique(np.stack([self._described, size.astype(np.int64)]), axis=1, return_inverse=True)
        kinds = Numbering[Kind]()
        numbers = [kinds(_kind(self.descriptions[own], size)) for own, size in pairs.T.tolist()]
        return kinds.values(), np.array(numbers, np.int64)[codes.ravel()]

    def _compared(self) -> Mask:
        """At the edges of traces that were cut apart, the late rank may be missing. Such exchanges are left out."""
        found = self.chosen & (self.seen > 1) & ~self._is_cut
        rows = np.flatnonzero(found)
        for _, own in rows_by_code(self.kind[rows]):
            found[rows[own]] = self.seen[rows[own]] >= np.median(self.seen[rows[own]])
        return found

    def _blocks(self, group: Group) -> Times:
        order, found = group.in_order(), np.zeros(len(self.seen), np.int64)
        kept = self.compared[order]
        steps = np.unique(group.known["step"][kept], return_inverse=True)[1]
        found[order[kept]] = steps if steps.any() else np.arange(kept.sum()) * _BLOCKS // max(kept.sum(), _BLOCKS)
        return found

    def _part(self, member: int, lane: Lane, placed: Placed) -> Part:
        rows = self.compared[placed.exchange]
        if not rows.any():
            return Part(0, None, [])
        calls, at, end = lane.calls[rows], placed.exchange[rows], placed.ends[rows].astype(float)
        start, seen, last_start = end - (calls["end"] - calls["start"]), self.seen[at], self._last_start[at]
        waiting = np.where(end >= last_start, last_start - start, 0)
        self.waiting[at] += waiting / seen

        def beyond_others(own: Floats, total: Floats) -> Floats:
            return own - (total - own) / (seen - 1)

        spent = beyond_others(np.stack([calls[name] for name in SPENT]).astype(float), self._spent[:, at])
        is_last, late = self.latest[at] == member, beyond_others(start, self._starts[at])
        self.late_spent[:, at[is_last]] = spent[:, is_last]
        codes = np.array([*map(self.host_codes, lane.host_code), NONE])[calls["host_code"]]
        self.late_code[at[is_last]] = codes[is_last]
        own = calls["chosen"] | ~calls["chosen"].any()  # Its span covers only what it chose itself.
        behind = self._behind(at[own], late[own], spent[:, own], codes[own], int(is_last[own].sum()))
        slow = self._slow(at, end - last_start, beyond_others(end, self._ends[at]))
        return Part(float(waiting.sum()), behind, slow)

    def _behind(self, at: Times, late: Floats, spent: Floats, codes: Times, last: int) -> Behind:
        """A rank that is late because it waited in another group only passes that delay on, and is not to blame."""
        own = spent[0] + spent[1]
        behind = np.clip(late, np.minimum(own, 0), np.maximum(own, 0))
        weights = Counter[int]()
        for code, time in zip(codes[behind > 0].tolist(), spent[1][behind > 0].tolist(), strict=True):
            weights[code] += time
        code = max(weights, key=weights.__getitem__, default=NONE)
        blocks = np.bincount(self._block[at], behind).astype(float)[np.bincount(self._block[at]) > 0]
        noise = float(np.sqrt(2 * np.square(np.minimum(behind, 0)).sum()))
        if len(behind) >= _LONG_SERIES:  # A pipeline's stage is ahead once a step, but wins back little by that.
            sums = np.append(0, np.cumsum(behind))
            noise = min(noise, float((np.maximum.accumulate(sums) - sums).max()))
        spread = float(1.48 * np.median(np.abs(behind - np.median(behind))) * np.sqrt(len(behind)))
        total = min(float(behind.sum()), 2 * float(own.sum()))
        text = None if code == NONE else self.host_codes.values()[code]
        return Behind(total, float(behind.max()), noise, spread, blocks, len(at), last, spent.sum(axis=1), text)

    def _slow(self, at: Times, transfer: Floats, beyond: Floats) -> list[Slow]:
        found = []
        is_slow = (transfer > 1.5 * (transfer - beyond)) & (transfer > beyond)
        for number in np.unique(self.kind[at[is_slow]]).tolist():
            rows = self.kind[at] == number
            if self.kinds[number].collective in _EVEN and is_slow[rows].sum() >= max(2, 0.75 * rows.sum()):
                own, usual = (float(np.median(times[rows])) for times in (transfer, transfer - beyond))
                exposed = float(self.exposed[at[rows]].sum() / self.time[at[rows]].sum())
                found.append(Slow(self.kinds[number], own, usual, int(rows.sum()), exposed))
        return found


def _bytes(own: Description, group_size: int | None) -> int:
    return NONE if (size := own._replace(size=own.size or group_size).whole_bytes()) is None else size


def _knowledge(own: Description) -> int:
    """Of a send and a batch of a send and a receive, the first says which way the data went."""
    return 4 * (not own.kernel) + 2 * bool(own.collective) + (own.collective != "send_recv")


def _kind(own: Description, size: int) -> Kind:
    collective = own.collective or own.kernel or "unknown"
    is_both_ways = collective == "send_recv"
    route = own.ends if collective in POINT_TO_POINT else None
    if route and is_both_ways and route[0] is not None:
        route = min(route[0], route[1]), max(route[0], route[1])
    return Kind("send_recv" if route else collective, None if size == NONE else size, route, is_both_ways)
