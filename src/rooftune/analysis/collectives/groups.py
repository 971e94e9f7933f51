"""Gathers the ranks' lanes into groups, and each group's calls into exchanges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rooftune.analysis.collectives import host_matching, matching
from rooftune.analysis.collectives.digest import Key, Lane
from rooftune.analysis.collectives.matching import Calls, Clock, Match
from rooftune.analysis.collectives.spool import Kept, Spool
from rooftune.analysis.timeline.model import NONE, Times

_MOST_OPEN, _MOST_SEARCHED = 32, 8
_ON_ONE_CLOCK = 1 / 3  # The least share of calls that must end together, for ranks to pass for a group.
_SAMPLED_PAIRS = 48


class Entry(NamedTuple):
    member: int
    clock: tuple[int | None, int | None]
    """Equal for members that certainly share a clock. It begins with the rank."""
    end: int | None
    time_ns: int
    lane: Kept[Lane]


class Placed(NamedTuple):
    """For each call of a lane."""

    exchange: Times
    ends: Times
    """When it ended, counted from the end of its exchange on the first rank that had it."""


class Context(NamedTuple):
    spool: Spool
    clocks_agree: bool


class Group:
    """It holds one call of each exchange, and leaves its members' calls in the spool."""

    def __init__(self, key: Key, first: Entry, calls: Calls, context: Context) -> None:
        self.key, self.clock, self._end, self._context = key, first.clock, first.end, context
        self.known, self._exchange, self._ranks = calls, np.arange(len(calls)), {first.clock[0]}
        self.members = {
            first.member: (first.lane, context.spool.put(Placed(self._exchange, np.zeros(len(calls), np.int64))))
        }

    def takes(self, entry: Entry) -> bool:
        is_other_end = entry.end is None or entry.end != self._end
        return is_other_end and entry.member not in self.members and len(self.members) != self.key.size

    def may_be_elsewhere(self, entry: Entry) -> bool:
        """Whether the entry's clock may be another. Two MPI processes of one rank are of two jobs, at two times."""
        is_same_rank = self.key.library == "MPI" and entry.clock[0] is not None and entry.clock[0] in self._ranks
        return self.clock != entry.clock and not is_same_rank

    def add(self, entry: Entry, calls: Calls, match: Match) -> None:
        self._ranks.add(entry.clock[0])
        same_clock, clocks_agree = entry.clock == self.clock, self._context.clocks_agree
        if self.key.library:
            shift = host_matching.shifts(self.known, calls, match, same_clock=same_clock)
        else:
            shift = matching.shifts(self.known, calls, match, same_clock=same_clock, clocks_agree=clocks_agree)
        is_new = match.partner == NONE
        exchange = np.where(is_new, len(self.known) + np.cumsum(is_new) - 1, self._exchange[match.partner])
        ends = np.where(is_new, 0, calls["end"] + shift - self.known["end"][match.partner])
        self.members[entry.member] = entry.lane, self._context.spool.put(Placed(exchange, ends))
        if is_new.any():
            new = calls[is_new]
            new["start"] += shift[is_new]
            new["end"] += shift[is_new]
            known = np.concatenate([self.known, new])
            order = np.argsort(known["end"], kind="stable")
            self.known, self._exchange = known[order], np.append(self._exchange, exchange[is_new])[order]

    def in_order(self) -> Times:
        """The exchanges in the order of time, which is that of `known`."""
        return self._exchange

    def lanes(self) -> Iterator[tuple[int, Lane, Placed]]:
        return ((member, lane.get(), placed.get()) for member, (lane, placed) in self.members.items())


def clocks_agree(lanes: Mapping[Key, Sequence[Entry]]) -> bool:
    """Whether many ranks leave their exchanges together as recorded, judged from a sample of pairs."""
    pairs = [
        (own, own_group[n - len(own_group) // 2]) for own_group in lanes.values() for n, own in enumerate(own_group)
    ]
    pairs += [pair for own_group in lanes.values() for pair in pairwise(own_group)]
    pairs = [(one, other) for one, other in pairs if one.clock != other.clock]
    sample = pairs[:: len(pairs) // _SAMPLED_PAIRS + 1]
    agreeing = sum(matching.is_one_clock(one.lane.get().calls, other.lane.get().calls) for one, other in sample)
    return 4 * agreeing >= max(len(sample), 1)


def groups(key: Key, entries: Sequence[Entry], context: Context) -> Iterator[Group]:
    if not key.is_certain:
        yield from _inferred(key, entries, context)
        return
    # The first member's calls are what the others are held against, so it should be a typical one.
    first = sorted(entries, key=lambda entry: entry.time_ns)[len(entries) // 2]
    group = Group(key, first, first.lane.get().calls, context)
    match = host_matching.match_in_group if key.library else matching.match_in_group
    for entry in entries:
        if entry.member not in group.members:
            calls = entry.lane.get().calls
            group.add(entry, calls, match(group.known, calls, same_clock=entry.clock == group.clock))
        elif entry is not first:
            yield Group(key, entry, entry.lane.get().calls, context)
    yield group


def _inferred(key: Key, entries: Sequence[Entry], context: Context) -> Iterator[Group]:
    """A lane joins the group whose calls end with its own. Only the groups that grew last stay open."""
    found: list[Group] = []
    for entry in entries:
        calls = entry.lane.get().calls
        if best := _best_group([group for group in reversed(found) if group.takes(entry)], entry, calls):
            group, match = best
            group.add(entry, calls, match)
            found.remove(group)
        found.append(best[0] if best else Group(key, entry, calls, context))
        if len(found) > _MOST_OPEN:
            yield found.pop(0)
    yield from found


def _best_group(candidates: Sequence[Group], entry: Entry, calls: Calls) -> tuple[Group, Match] | None:
    def matched(group: Group, clock: Clock) -> tuple[Group, Match]:
        if group.key.library:
            return group, host_matching.match_in_time(group.known, calls, clock)
        return group, matching.match_in_time(group.known, calls, clock, strict=True)

    def share(found: tuple[Group, Match]) -> float:
        """Processes leave a call on the host when they next get a core, so there it is enough that calls overlap."""
        group, match = found
        return (match.pairs if group.key.library else match.together) / max(match.overlapping, 1)

    def best_of(found: Iterable[tuple[Group, Match]]) -> tuple[Group, Match] | None:
        return max(found, key=lambda own: (round(share(own), 1), -own[1].distance), default=None)

    best = best_of(matched(group, Clock()) for group in candidates)
    if best and share(best) >= matching.MOSTLY:
        return best
    elsewhere = [group for group in candidates if group.may_be_elsewhere(entry)][:_MOST_SEARCHED]
    shifted = (matched(group, matching.find_clock(group.known, calls)) for group in elsewhere)
    other = best_of(own for own in shifted if own[1].is_beyond_chance())
    return other or (best if best and share(best) >= _ON_ONE_CLOCK else None)
