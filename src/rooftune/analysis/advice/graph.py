"""Infers what each launch, kernel and sync waited for. Replayed as it is, the graph gives the recorded times.

An event waited for the latest of the things that it depends on, so that edge gets the recorded delay. The others get
the usual delay of their sort, or less where the recording leaves no room for it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.advice.events import Events, Positions, Vocabulary, calls_named, events_of
from rooftune.analysis.advice.windows import Window
from rooftune.analysis.timeline.model import NONE, Mask, Times
from rooftune.analysis.timeline.work import Work

Amounts = NDArray[np.float64]
Edges = dict[int, list[tuple[int, float]]]
"""For an event: how many events back each one lies whose GPU work it waits for, and the delay after that work."""

BACK_TO_BACK_NS = 5000
PROMPT_NS = 30_000
"""An idle GPU starts work within this time of its launch, and a waiting host resumes within it."""
_SYNC_NS = 5000
_HELD_NS = 500_000
_QUEUE_DEPTH = 1024  # CUDA blocks a launch while about so many are pending.
_DEEP, _STALLED_NS = 512, 200_000


@dataclass(frozen=True)
class Graph:
    """The events of a window. Each array has an entry for each of them."""

    window: Window
    context: Events
    """The events before the window."""
    events: Events
    follows: Positions
    """How many events back the call lies that the host, on any thread, finished last before this one."""
    follows_own: Positions
    """The same on its own thread."""
    host: Amounts
    """The host's time from that last call to this one."""
    call: Amounts
    """The call's own time, without its wait for the GPU."""
    latency: Amounts
    """From the call's start to that of its work, on an idle stream."""
    gap: Amounts
    """From the end of the work before it in its stream."""
    duration: Amounts
    after: Edges
    """The work in other streams that its work waits for."""
    awaits: Edges
    """The work that a sync or a blocking call waits for."""
    throttled: Edges
    """The work that must leave a full queue before the call can return."""

    def __len__(self) -> int:
        return len(self.events)

    @property
    def blocks(self) -> Mask:
        return np.isin(np.arange(len(self)), list(self.awaits))


def build_graph(work: Work, window: Window, words: Vocabulary) -> Graph:
    events, first = events_of(work, window, words)
    follows, follows_own, host = _host_order(events)
    skipped_from = np.maximum(events.called - host.astype(np.int64), window.start_ns - window.skipped_ns)
    host -= np.maximum(np.minimum(events.called, window.start_ns) - skipped_from, 0)
    streams = _Streams(events)
    latency, gap, after = streams.delays(_after_stream_waits(work, events, words))
    call = (events.returned - events.called).astype(float)
    awaits = _blocking_calls(events, call, latency, words) | _syncs(events, streams, call, words)
    throttled = _full_queue(events, call, awaits)
    own = slice(first, None)
    on_host = (follows[own], follows_own[own], host[own], call[own])
    on_gpu = (latency[own], gap[own], streams.duration[own])
    edges = (_from(first, after), _from(first, awaits), _from(first, throttled))
    return Graph(window, events.picked(slice(first)), events.picked(own), *on_host, *on_gpu, *edges)


def usual(values: NDArray[np.int64] | Amounts, default: float) -> float:
    return float(np.median(values)) if len(values) else default


def _from(first: int, edges: Edges) -> Edges:
    return {at - first: own for at, own in edges.items() if at >= first}


def _host_order(events: Events) -> tuple[Positions, Positions, Amounts]:
    """Threads hand over to each other, as PyTorch's do for the backward pass, or one launches while another waits."""
    at = np.arange(len(events))
    before, own = np.maximum(at - 1, 0), np.zeros(len(events), np.int64)
    known = np.flatnonzero(events.thread != NONE)
    by_return = known[np.argsort(events.returned[known], kind="stable")]
    place = np.searchsorted(events.returned[by_return], events.called[known], "right") - 1
    # A call that takes no time has returned by its own start.
    place = np.minimum(place, np.argsort(np.argsort(events.returned[known], kind="stable")) - 1)
    before[known] = np.minimum(by_return[np.maximum(place, 0)], before[known])
    for thread in np.unique(events.thread[known]):
        mine = np.flatnonzero(events.thread == thread)
        own[mine[1:]] = mine[:-1]
    host = np.where(events.thread == NONE, 0, np.maximum(events.called - events.returned[before], 0))
    return at - before, at - np.where(own == 0, before, own), host.astype(float)


def _after_stream_waits(work: Work, events: Events, words: Vocabulary) -> Positions:
    """The first launch after each call that makes one stream wait for another."""
    found = [np.empty(0, np.int64)]
    for thread in np.unique(events.thread[events.thread != NONE]):
        track, own = work.threads[thread], np.flatnonzero((events.thread == thread) & (events.stream != NONE))
        waits = track.start[calls_named(track, words.joins_streams, events.called[0], events.called[-1])]
        following = np.searchsorted(events.called[own], waits)
        found.append(own[following[following < len(own)]])
    return np.unique(np.concatenate(found))


class _Streams:
    def __init__(self, events: Events) -> None:
        self._events = events
        self.members = {
            stream: np.flatnonzero(events.stream == stream)
            for stream in np.unique(events.stream).tolist()
            if stream != NONE
        }
        self.finished = events.end.copy()
        """When each event's work, and all before it in its stream, had ended."""
        self._free = np.full(len(events), -np.inf)
        for own in self.members.values():
            self.finished[own] = np.maximum.accumulate(events.end[own])
            self._free[own[1:]] = self.finished[own[:-1]] - events.called[0]
        # Epoch times have too many digits for a float, and a kernel may start while the one before it drains.
        self._start = np.maximum(events.start - events.called[0], self._free)
        self.duration = np.where(events.stream == NONE, 0, self.finished - events.called[0] - self._start)

    def last_done(self, at: int, time_ns: int) -> dict[int, int]:
        """For each stream, the last event before `at` whose work had ended by that time."""
        found = {}
        for stream, (own, finished) in self._finishes.items():
            if count := min(own.searchsorted(at), finished.searchsorted(time_ns, "right")):
                found[stream] = int(own[count - 1])
        return found

    @cached_property
    def _finishes(self) -> dict[int, tuple[Positions, Times]]:
        return {stream: (own, self.finished[own]) for stream, own in self.members.items()}

    def delays(self, joining: Positions) -> tuple[Amounts, Amounts, Edges]:
        events = self._events
        is_work, is_launched = events.stream != NONE, events.thread != NONE
        since_call, since_free = self._start - (events.called - events.called[0]), self._start - self._free
        since_return = since_call - (events.returned - events.called)
        # A copy of pageable memory waits for earlier work inside the call, and only then stages its first bytes.
        most_staging = np.minimum(np.maximum(-since_return, PROMPT_NS), since_call - PROMPT_NS)
        most_staging = np.where(is_launched & (since_return <= 0), most_staging, -np.inf)
        by_stream = is_work & (since_free <= np.maximum(most_staging, BACK_TO_BACK_NS))
        by_launch = is_work & ~by_stream & is_launched & (since_return <= PROMPT_NS)
        usual_gap = usual(since_free[by_stream], 1000)
        usual_latency = usual(since_call[by_launch & (most_staging <= PROMPT_NS)], 10_000)
        after: Edges = {}
        is_open = is_work & ~by_stream & ~by_launch
        for at in np.union1d(np.flatnonzero(is_open), joining).tolist():
            slack = self._slack_after_others(at) if len(self.members) > 1 else {}
            nearest = min(slack, key=slack.__getitem__, default=at)
            edges = {other: min(own, usual_gap) for other, own in slack.items()} if at in joining else {}
            launch_slack = since_return[at] if is_launched[at] else np.inf
            most_slack = min(since_free[at], launch_slack if is_open[at] else most_staging[at])
            if not by_stream[at] and slack.get(nearest, np.inf) < most_slack:
                edges[nearest], by_launch[at] = slack[nearest], False
            elif is_open[at]:
                (by_launch if launch_slack < since_free[at] else by_stream)[at] = True
            if edges:
                after[at] = [(at - other, delay) for other, delay in edges.items()]
        latency = np.where(by_launch, since_call, np.where(is_launched, np.minimum(since_call, usual_latency), -np.inf))
        gap = np.where(by_stream & np.isfinite(since_free), since_free, np.minimum(since_free, usual_gap))
        # Work that an idle GPU left waiting, as when it serves another process, would also wait behind other work.
        gap = np.where(by_launch & (since_return > _HELD_NS), np.minimum(since_free, since_return), gap)
        return latency, np.where(is_work, gap, 0), after

    def _slack_after_others(self, at: int) -> dict[int, float]:
        start = max(int(self._events.start[at]), int(self._start[at]) + int(self._events.called[0]))
        done = self.last_done(at, start)
        done.pop(int(self._events.stream[at]), None)
        return {other: float(start - self.finished[other]) for other in done.values()}


def _blocking_calls(events: Events, call: Amounts, latency: Amounts, words: Vocabulary) -> Edges:
    """The copies whose call waited for them, as it does for pageable memory. Takes that wait out of `call`."""
    is_work = (events.stream != NONE) & (events.thread != NONE)
    is_transfer = is_work & np.append(words.to_gpu | words.to_host | words.copies, False)[events.name]
    length, queued = events.end - events.start, events.start - events.called
    outlasts = events.returned >= events.start + length // 2
    blocks = is_transfer & outlasts & ((length > PROMPT_NS) | (queued > 3 * PROMPT_NS) | words.blocks[events.call])
    is_long = is_work & ~is_transfer & (length > 3 * PROMPT_NS)
    if is_long.sum() > 2 and (events.returned >= events.end)[is_long].mean() > 0.9:  # As with CUDA_LAUNCH_BLOCKING=1.
        blocks |= is_work & (events.returned >= events.end)
    call[blocks] = np.minimum(call, np.clip(latency, 0, PROMPT_NS))[blocks]
    return {at: [(0, float(events.returned[at] - events.end[at]))] for at in np.flatnonzero(blocks).tolist()}


def _syncs(events: Events, streams: _Streams, call: Amounts, words: Vocabulary) -> Edges:
    """A trace does not say which stream or event a sync waited for. Takes the wait out of `call`."""
    edges: Edges = {}
    launches = np.where(events.stream != NONE, np.arange(len(events)), 0)
    latest = np.maximum.accumulate(launches)
    for at in np.flatnonzero(events.is_sync).tolist():
        called, returned, name = int(events.called[at]), int(events.returned[at]), events.call[at]
        # The host's clock and the GPU's agree only to within some microseconds.
        done = streams.last_done(at, returned + _SYNC_NS)
        last = max(done.values(), key=streams.finished.__getitem__, default=None)
        awaited = list(done.values())
        has_waited = last is not None and streams.finished[last] > called
        if words.awaits_stream[name] or words.awaits_event[name]:
            awaited = [last] if last is not None and has_waited and returned - called > PROMPT_NS else []
            awaited += [int(latest[at])] * bool(words.awaits_stream[name] and latest[at] in done.values())
        has_waited = has_waited and last in awaited
        delays = {other: float(returned - streams.finished[other]) for other in awaited}
        edges[at] = [
            (at - other, own if has_waited and other == last else min(own, _SYNC_NS)) for other, own in delays.items()
        ]
        call[at] = min(call[at], _SYNC_NS) if has_waited else call[at]
    return edges


def _full_queue(events: Events, call: Amounts, awaits: Edges) -> Edges:
    """Launches that found the queue full, and those that would if the host ran further ahead."""
    is_call = (events.stream != NONE) & (events.returned > events.called)
    is_call[list(awaits)] = False
    calls = np.flatnonzero(is_call)
    if not len(calls):
        return {}
    finished = np.maximum.accumulate(events.end[calls])
    done = np.minimum(np.searchsorted(finished, events.returned[calls], "right"), np.arange(len(calls)))
    pending = np.arange(len(calls)) - done
    quick = float(np.quantile(call[calls], 0.25))
    is_slow = np.where(pending >= _DEEP, call[calls] > 2 * quick, call[calls] > max(10 * quick, _STALLED_NS))
    is_stalled = is_slow & (pending > 0) & (done > 0) & (finished[done - 1] > events.called[calls])
    depth = max(_QUEUE_DEPTH, int(pending.max()) + 1)
    awaited = np.where(is_stalled, done - 1, np.arange(len(calls)) - depth)
    delay = np.where(is_stalled, events.returned[calls] - events.end[calls[np.maximum(awaited, 0)]], 0)
    call[calls[is_stalled]] = quick
    # Every eighth launch is enough to hold the host back, and keeps the replay quick.
    kept = np.flatnonzero((awaited >= 0) & (is_stalled | (np.arange(len(calls)) % 8 == 0)))
    edges = zip(calls[kept].tolist(), (calls[kept] - calls[awaited[kept]]).tolist(), delay[kept].tolist(), strict=True)
    return {at: [(back, float(own))] for at, back, own in edges}
