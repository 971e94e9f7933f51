"""Finds which calls on different ranks' hosts are one exchange, as in MPI and gloo.

A process leaves such a call when it next gets a core, and a root may leave before the others come, so ends say little.
But all ranks make their calls in one order, and none leaves a synchronizing call before all have entered it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rooftune.analysis.collectives import matching
from rooftune.analysis.collectives.matching import MOSTLY, SLACK_NS, Calls, Clock, Match
from rooftune.analysis.timeline.model import NONE, Times

_MOST_LAGS = 3
_MOST_APART = 0.02  # A call that moves no data need not wait.
_NEIGHBOURS = 4  # The calls on each side over which clocks are taken not to drift.
_BEYOND_CHANCE, _FAR_STEADIER = 8, 2


def match_in_group(known: Calls, own: Calls, *, same_clock: bool) -> Match:
    """For ranks that are known to be in one group."""
    if (partner := matching.by_sequence(known, own)) is not None:
        return Match(partner, Clock(), 0, 0, 0)
    recorded = _best(_in_order(known, own, matching.match_in_time(known, own, Clock(), strict=False), _overlap))
    if recorded and (same_clock or recorded.pairs == len(own) == len(known)):
        return recorded
    timed = matching.match_in_group(known, own, same_clock=same_clock)
    moved = list(_in_order(known, own, timed, _could_overlap)) if timed.pairs and not same_clock else []
    usual = recorded if recorded and recorded.pairs >= _BEYOND_CHANCE else _best(filter(None, [recorded, *moved]))
    if not usual:
        return timed
    # Where steps repeat, another place may be possible by chance. The ends then show which is right.
    unsteadiness = partial(_unsteadiness, known, own)
    steadiest = min((match for match in moved if match.pairs >= _BEYOND_CHANCE), key=unsteadiness, default=usual)
    return steadiest if _FAR_STEADIER * unsteadiness(steadiest) < unsteadiness(usual) else usual


def match_in_time(known: Calls, own: Calls, clock: Clock) -> Match:
    timed = matching.match_in_time(known, own, clock, strict=False)
    return _best(_in_order(known, own, timed, _overlap)) or timed


def shifts(known: Calls, own: Calls, match: Match, *, same_clock: bool) -> Times:
    """What puts each call on the known calls' clock.

    The recorded times stand unless they are impossible, or the calls end a steady time apart. Then the offset at each
    call is the median distance between the ends of the synchronizing calls around it, as far as that is possible.
    """
    rows = np.flatnonzero((match.partner != NONE) & own["synchronizes"])
    if same_clock or not len(rows):
        return match.clock.at(own["end"])
    theirs, ours = known[match.partner[rows]], own[rows]
    apart, (least, most) = theirs["end"] - ours["end"], _offsets(theirs, ours)
    offsets = np.sort(_around(apart), axis=1)[:, _NEIGHBOURS]
    is_steady = len(rows) > _NEIGHBOURS and np.median(np.abs(np.diff(apart))) <= SLACK_NS < np.median(np.abs(apart))
    if _are_within(least, most, 0) and not (is_steady and _are_within(least - offsets, most - offsets, SLACK_NS)):
        return np.zeros(len(own), np.int64)
    offsets = offsets.clip(_around(least).max(axis=1), _around(most).min(axis=1)).clip(least, most)
    origin = ours["end"][0]  # Times of day are too large for a float.
    drift = np.interp(own["end"] - origin, ours["end"] - origin, offsets - offsets[0])
    found: Times = offsets[0] + drift.astype(np.int64)
    return found


def _best(matches: Iterable[Match]) -> Match | None:
    return max(matches, key=lambda match: (match.pairs, -match.distance), default=None)


def _unsteadiness(known: Calls, own: Calls, match: Match) -> float:
    """How much the distance between the ends of partners changes from call to call."""
    rows = match.partner != NONE
    return float(np.abs(np.diff(known["end"][match.partner[rows]] - own["end"][rows])).sum() / match.pairs)


def _in_order(known: Calls, own: Calls, timed: Match, is_possible: Callable[[Times, Times], bool]) -> Iterator[Match]:
    """Pairs the calls one after the other, from each likely place among the known ones at which that is possible.

    The order is that of their starts, since gloo's threads finish in another order on each rank.
    """
    their_order, our_order = (np.argsort(calls["start"], kind="stable") for calls in (known, own))
    partners = timed.partner[our_order]
    paired = np.flatnonzero(partners != NONE)
    seen, counts = np.unique(np.argsort(their_order)[partners[paired]] - paired, return_counts=True)
    likely = seen[np.argsort(-counts, kind="stable")[:_MOST_LAGS]].tolist()
    lags = [0, len(known) - len(own), *likely]
    if not own["synchronizes"].any():  # Any place would be possible.
        lags = [0] if len(known) == len(own) and timed.overlapping else []
    for lag in dict.fromkeys(lags):
        places = np.arange(max(-lag, 0), min(len(own), len(known) - lag))
        rows, their_rows = our_order[places], their_order[places + lag]
        ours, theirs = own[rows], known[their_rows]
        if len(rows) < max(MOSTLY * timed.overlapping, 1) or not matching.are_alike(known, their_rows, ours).all():
            continue
        shift, waits = timed.clock.at(ours["end"]), ours["synchronizes"]
        if not waits.any() or is_possible(*((bound - shift)[waits] for bound in _offsets(theirs, ours))):
            partner = np.full(len(own), NONE)
            partner[rows] = their_rows
            yield timed._replace(partner=partner, distance=float(np.abs(theirs["end"] - ours["end"] - shift).mean()))


def _offsets(theirs: Calls, ours: Calls) -> tuple[Times, Times]:
    """The least and the most that can be added to our times, for each call to overlap its partner."""
    return theirs["start"] - ours["end"], theirs["end"] - ours["start"]


def _overlap(least: Times, most: Times) -> bool:
    return _are_within(least, most, SLACK_NS)


def _could_overlap(least: Times, most: Times) -> bool:
    """Whether neighbouring calls overlap their partners under one offset, whatever it is."""
    gap = _around(least).max(axis=1) - _around(most).min(axis=1)
    return _overlap(gap, -gap)


def _are_within(least: Times, most: Times, slack: int) -> bool:
    """Whether 0 lies between the bounds, for nearly all calls."""
    return bool(np.count_nonzero((least > slack) | (most < -slack)) <= _MOST_APART * len(least))


def _around(values: Times) -> Times:
    """A row for each value, with its neighbours."""
    return sliding_window_view(np.pad(values, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
