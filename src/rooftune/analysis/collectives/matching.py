"""Finds which calls of different ranks are one exchange.

Counting calls is not enough, since traces begin at different places and lose records. Nor are times, since hosts'
clocks differ and drift. But ranks leave an exchange together, so the pattern of their ends is the same on any clock.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.timeline.model import NONE, Mask, Times

Calls = NDArray[Any]
"""Rows of `digest.CALL`, in the order of their ends."""
Floats = NDArray[np.float64]

MOSTLY = 0.6
_LEAST_TOGETHER = 3
_FAR = 1 << 61
_JITTER_NS, SLACK_NS = 3000, 20_000
_TOGETHER = 0.1  # Of a call's duration.
_PROBES, _SAMPLES, _FINALISTS = (1 / 6, 1 / 2, 5 / 6), (4, 24), 48
_NEAR_NS = 1_000_000
_OTHER_CLOCK, _OTHER_STEP = 0.9, 0.8  # What a match counts for if it needs one of these to be believed.
_USUAL_DRIFT, _MOST_DRIFT = 5e-5, 5e-4


class Clock(NamedTuple):
    """What to add to a rank's times."""

    offset: int = 0
    centre: int = 0
    drift: float = 0

    def at(self, times: Times) -> Times:
        return (
            self.offset + (self.drift * (times - self.centre)).astype(np.int64)
            if self.drift
            else np.full(len(times), self.offset)
        )


class Match(NamedTuple):
    partner: Times
    """For each call, its row among the known ones, or NONE."""
    clock: Clock
    together: int
    """How many end with their partner."""
    overlapping: int
    """How many lie in the time that the known calls cover."""
    distance: float
    """Between the ends of partners, on average."""

    @property
    def pairs(self) -> int:
        return int(np.count_nonzero(self.partner != NONE))

    def is_beyond_chance(self) -> bool:
        """For a clock that was searched for, which makes one call end with its partner in any case."""
        return self.together >= max(_LEAST_TOGETHER, MOSTLY * self.overlapping)


def match_in_group(known: Calls, own: Calls, *, same_clock: bool) -> Match:
    """For ranks that are known to be in one group."""
    clock = Clock() if same_clock else find_clock(known, own)
    # Sends are numbered by each rank for itself.
    if own["synchronizes"].any() and (partner := by_sequence(known, own)) is not None:
        return Match(partner, clock, 0, 0, 0)
    found = match_in_time(known, own, clock, strict=False)
    if not found.is_beyond_chance() and not same_clock:
        recorded = match_in_time(known, own, Clock(), strict=False)
        if recorded.pairs >= max(MOSTLY * recorded.overlapping, 1):
            found = recorded
        elif _are_same_series(known, own):
            return found._replace(partner=np.arange(len(own)), clock=Clock())
        elif found.pairs < max(MOSTLY * found.overlapping, 2):
            found = recorded
    if 2 * found.pairs < max(found.overlapping, 2) and _are_same_series(known, own):
        return found._replace(partner=np.arange(len(own)))
    return found._replace(partner=_filled(known, own, found.partner))


def _are_same_series(known: Calls, own: Calls) -> bool:
    """Where the times show nothing, equal series of calls are paired by their order."""
    is_alike = len(known) == len(own) and are_alike(known, np.arange(len(own)), own).all()
    return bool(is_alike and _agree(known["step"], own["step"]).mean() > 0.75)


def match_in_time(known: Calls, own: Calls, clock: Clock, *, strict: bool) -> Match:
    """Calls match where they overlap. With `strict`, they must also end near each other."""
    shift = clock.at(own["end"])
    partner, distance = _nearest(known, own, own["end"] + shift, reach=2)
    theirs, length = known[partner], _shorter(known, partner, own)
    is_match = (distance < _FAR) & (own["start"] + shift <= theirs["end"] + SLACK_NS)
    is_match &= theirs["start"] <= own["end"] + shift + SLACK_NS
    if strict:
        is_match &= distance <= np.maximum(length / 2, SLACK_NS)
    rows = np.flatnonzero(is_match)
    rows = rows[np.argsort(distance[rows], kind="stable")]
    rows = rows[np.unique(partner[rows], return_index=True)[1]]
    found = np.full(len(own), NONE)
    found[rows] = partner[rows]
    together = int((distance <= _JITTER_NS + _TOGETHER * length)[rows].sum())
    overlapping = int(_in_range(known, own, own["end"] + shift).sum())
    return Match(found, clock, together, overlapping, float(distance[rows].mean()) if len(rows) else np.inf)


def find_clock(known: Calls, own: Calls) -> Clock:
    """Tries each partner for a few calls, and keeps the offset under which the calls around them end together too."""
    if _differ_in_steps(known, own):
        return Clock()
    probes = sorted({int(place * len(own)) for place in _PROBES})
    _, offset, probe = max(_best_offset(known, own, probe) for probe in probes)
    return _with_drift(known, own, Clock(offset, int(own["end"][probe])), probe)


def bare_calls(start: Times, end: Times, step: Times) -> Calls:
    """Calls of which only the times and the steps are known."""
    calls = np.full(len(start), NONE, [(name, "i8") for name in ("start", "end", "kind", "bytes", "step")])
    order = np.argsort(end, kind="stable")
    calls["start"], calls["end"], calls["step"] = start[order], end[order], step[order]
    return calls


def clock_offset(known: Calls, own: Calls) -> int | None:
    """0 if the calls overlap as recorded, and None if they show no offset."""
    recorded = match_in_time(known, own, Clock(), strict=False)
    if 2 * recorded.pairs > recorded.overlapping:
        return 0
    found = match_in_time(known, own, find_clock(known, own), strict=True)
    if found.is_beyond_chance():
        return int(found.clock.at(own["end"])[len(own) // 2])
    if not _are_same_series(known, own):
        return None
    # Ranks of different groups end their calls at about the same time, which shows an offset that is far larger.
    apart = np.sort(known["end"] - own["end"])
    middle = int(apart[len(apart) // 2])
    return middle if len(own) > 1 and abs(middle) > max(_NEAR_NS, 10 * np.abs(apart - middle).mean()) else None


def is_one_clock(known: Calls, own: Calls) -> bool:
    found = match_in_time(known, own, Clock(), strict=True)
    return 2 * found.together > found.overlapping and found.distance < SLACK_NS


def shifts(known: Calls, own: Calls, match: Match, *, same_clock: bool, clocks_agree: bool) -> Times:
    """What puts each call on the known calls' clock.

    Short calls show the offset best, since a slow link leaves them alone. Where even they do not end together, each
    call is moved to its partner's end, so that the shortest counts as the last. But if the job's clocks agree as a
    rule, calls that begin together and end apart are taken as they are.
    """
    rows = np.flatnonzero(match.partner != NONE)
    shift = match.clock.at(own["end"])
    if same_clock or not len(rows):
        return shift
    theirs = known[match.partner[rows]]
    starts, ends = theirs["start"] - own["start"][rows], theirs["end"] - own["end"][rows]
    if clocks_agree and 8 * np.median(np.abs(starts)) < np.median(np.abs(ends)):
        return np.zeros(len(own), np.int64)
    length = _shorter(known, match.partner[rows], own[rows])
    short = length <= np.quantile(length, 0.25)
    rest = (ends - shift[rows])[short]
    middle = np.sort(rest)[len(rest) // 2]
    shift += middle
    if len(rest) < 2 or np.abs(rest - middle).mean() > _JITTER_NS + _TOGETHER * np.median(length[short]):
        shift[rows] = ends
    return shift


def _best_offset(known: Calls, own: Calls, probe: int) -> tuple[float, int, int]:
    alike = are_alike(known, np.arange(len(known)), own[probe : probe + 1])
    offsets = np.append(0, known["end"][alike] - own["end"][probe])
    for reach in _SAMPLES:
        rows = np.arange(max(probe - reach, 0), min(probe + reach + 1, len(own)))
        scores = _scores(known, own[rows[rows != probe]], offsets, own["end"][probe]) * _plausibility(
            known, own, offsets
        )
        best = np.argsort(-scores, kind="stable")[:_FINALISTS]
        offsets, score = offsets[best], float(scores[best[0]])
    return score, int(offsets[0]), probe


def _scores(known: Calls, sample: Calls, offsets: Times, centre: int) -> Floats:
    """For each offset, how well the sample's ends meet those of known calls, from 0 to 1."""
    ends = sample["end"] + offsets[:, None]
    partner, distance = _nearest(known, sample, ends, reach=1)
    usual = _JITTER_NS + _shorter(known, partner, sample) / 100 + _USUAL_DRIFT * np.abs(sample["end"] - centre)
    quality = 1 / (1 + distance / usual)
    quality[~_agree(known["step"][partner], sample["step"])] *= _OTHER_STEP
    counts = _in_range(known, sample, ends)
    scores: Floats = (quality * counts).sum(axis=1) / (counts.sum(axis=1) + 0.5)
    return scores


def _plausibility(known: Calls, own: Calls, offsets: Times) -> Floats:
    """Where steps repeat exactly, clocks that agree are likeliest, and then traces that cover the same time."""
    (first, last), (begins, ends) = known["end"][[0, -1]], own["end"][[0, -1]]
    common = np.minimum(last, ends + offsets) - np.maximum(first, begins + offsets)
    far = _OTHER_CLOCK * (0.98 + 0.02 * np.clip(common / max(ends - begins, 1), 0, 1))
    return np.where(np.abs(offsets) <= _NEAR_NS, 1 - 0.02 * np.abs(offsets) / _NEAR_NS, far)


def _with_drift(known: Calls, own: Calls, clock: Clock, probe: int) -> Clock:
    """Fits a line to the calls around the probe, and then to four times as many, so that it never loses track."""
    reach = _SAMPLES[-1]
    while True:
        near = own[max(probe - reach, 0) : probe + reach + 1]
        partner = match_in_time(known, near, clock, strict=True).partner
        times, apart = (
            near["end"][partner != NONE],
            known["end"][partner[partner != NONE]] - near["end"][partner != NONE],
        )
        if (half := len(times) // 2) >= _SAMPLES[0]:
            passed, gained = times[-half:] - times[:half], apart[-half:] - apart[:half]
            drift = float(np.clip(np.median(gained / np.maximum(passed, 1)), -_MOST_DRIFT, _MOST_DRIFT))
            rest = np.sort(apart - clock._replace(offset=0, drift=drift).at(times))
            clock = clock._replace(offset=int(rest[half]), drift=drift)
        if len(near) == len(own):
            return clock
        reach *= 4


def by_sequence(known: Calls, own: Calls) -> Times | None:
    """Newer versions of PyTorch number a group's collectives, and `rooftune trace` numbers MPI's."""
    for numbers in (known["sequence"], own["sequence"]):
        given = numbers[numbers != NONE]
        if 2 * len(given) <= len(numbers) or len(np.unique(given)) < len(given):
            return None
    order = np.argsort(known["sequence"], kind="stable")
    partner = order[np.minimum(np.searchsorted(known["sequence"][order], own["sequence"]), len(order) - 1)]
    is_match = (known["sequence"][partner] == own["sequence"]) & (own["sequence"] != NONE)
    return np.where(is_match & are_alike(known, partner, own), partner, NONE)


def _filled(known: Calls, own: Calls, partner: Times) -> Times:
    """A sender or a root may be done before the others come. Such calls are paired by their place among the matched."""
    rows, places = np.flatnonzero(partner != NONE), np.arange(len(own))
    if len(rows) in (0, len(own)):
        return partner
    lags, following = partner[rows] - rows, np.searchsorted(rows, places)
    before, after = lags[np.maximum(following - 1, 0)], lags[np.minimum(following, len(rows) - 1)]
    wanted = np.clip(places + before, 0, len(known) - 1)
    is_free = (partner == NONE) & (before == after) & (wanted == places + before) & ~np.isin(wanted, partner)
    rows = np.flatnonzero(is_free & ~own["synchronizes"] & are_alike(known, wanted, own))
    rows = rows[np.unique(wanted[rows], return_index=True)[1]]
    partner[rows] = wanted[rows]
    return partner


def _nearest(known: Calls, own: Calls, ends: Times, reach: int) -> tuple[Times, Times]:
    """The known call of the same kind and size whose end is nearest to each of `ends`, and how far that is."""
    theirs = np.ascontiguousarray(known["end"])
    places = np.searchsorted(theirs, ends)
    best, least = np.zeros(ends.shape, np.int64), np.full(ends.shape, _FAR)
    for step in range(-reach, reach):
        rows = np.clip(places + step, 0, len(known) - 1)
        distance = np.abs(theirs[rows] - ends)
        is_nearer = (distance < least) & are_alike(known, rows, own)
        best, least = np.where(is_nearer, rows, best), np.where(is_nearer, distance, least)
    return best, least


def are_alike(known: Calls, rows: Times, own: Calls) -> Mask:
    return _agree(known["kind"][rows], own["kind"]) & _agree(known["bytes"][rows], own["bytes"])


def _agree(theirs: Times, ours: Times) -> Mask:
    found: Mask = (theirs == ours) | (theirs == NONE) | (ours == NONE)
    return found


def _differ_in_steps(known: Calls, own: Calls) -> bool:
    theirs, ours = (calls["step"][calls["step"] != NONE] for calls in (known, own))
    return bool(len(theirs) and len(ours) and (theirs.max() < ours.min() or ours.max() < theirs.min()))


def _in_range(known: Calls, own: Calls, ends: Times) -> Mask:
    found: Mask = (ends >= known["start"][0]) & (ends - (own["end"] - own["start"]) <= known["end"][-1])
    return found


def _shorter(known: Calls, rows: Times, own: Calls) -> Times:
    found: Times = np.minimum(known["end"][rows] - known["start"][rows], own["end"] - own["start"])
    return found
