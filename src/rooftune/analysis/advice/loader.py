"""Finds the time in which the host waits for its input, and the rate at which a loader's workers deliver."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rooftune.analysis.advice.events import Vocabulary
from rooftune.analysis.advice.graph import Amounts, Graph
from rooftune.analysis.advice.windows import Window
from rooftune.analysis.timeline.intervals import Cover, cover
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times, Track
from rooftune.analysis.timeline.work import Work

_NEXT = re.compile(r"^enumerate\(DataLoader\)#|dataloader\.py\(\d+\): __next__|DataLoaderIter\.__next__")
_NAMED_AS_INPUT = re.compile(
    r"^\W*(data[ _-]?load(er|ing)?|load(ing)?[ _-]?(data|batch)|(next|get|fetch)[ _-]?batch|IteratorGetNext\S*)\W*\d*$",
    re.IGNORECASE,
)
_WITH_WORKERS = re.compile(r"_MultiProcessingDataLoaderIter")
_WITHOUT_WORKERS = re.compile(r"_SingleProcessDataLoaderIter")
_FETCH = re.compile(r"^DataLoader\.fetch$")
_PINNING_THREAD = "pt_data_pin"
_WAIT_NS = 2_000_000  # Taking a batch that is ready takes less.
_HANDOVER_NS, _HANDOVER_SHARE = 2_000_000, 0.1
# One thread maps a worker's shared memory, copies it to pinned memory, and frees it. We measured 2.5 to 3.8.
_PINNED_BYTES_PER_NS, _MOST_PINNED_BYTES_PER_NS = 2.5, 10
_MOST_STEPS_APART, _LEAST_SHARE, _STEADY_SHARE, _BUSY_SHARE = 16, 0.03, 0.1, 0.6


@dataclass(frozen=True)
class Loader:
    waits: Amounts
    """For each event of the graph, the part of the host's time before it that was spent in the loader."""
    calls: Cover
    """The recorded calls of the loader, in all steps."""
    batches: Mask
    """The events that copy its pinned batches to the GPU."""
    works: Literal["in-workers", "inline", "unknown"]
    pinning_ns: float = 0
    """How long PyTorch's one pinning thread may take for the window's batches, with any number of workers."""
    limits: bool = False
    """Whether its workers set the pace. The waits then grow by whatever the rest of the step saves."""
    needs_ns: float = 0
    """How long the workers take to deliver the window's batches. It is 0 where that is unknown."""


def find_loader(timeline: Timeline, work: Work, graph: Graph, words: Vocabulary, sizes: Amounts) -> Loader | None:
    """`sizes` has the bytes of each copy that may be a batch."""
    is_next = timeline.matching(_NEXT) | timeline.matching(_NAMED_AS_INPUT)
    threads = [work.threads[own] for own in np.unique(graph.events.thread) if own != NONE]
    calls = cover((track, is_next[track.name]) for track in threads)
    waits = overlaps(graph, calls)
    delivering = _delivering_threads(timeline, work)
    if not waits.any():
        waits = np.maximum(_sampled(timeline, threads, graph), _ended_by_delivery(graph, delivering, words))
    if not waits.any():
        return None
    names = [*timeline.names, *set(timeline.frames.function)]
    has_workers = bool(delivering) or any(map(_WITH_WORKERS.search, names))
    window, batches = graph.window, _pinned_batches(graph, waits, words) & (sizes > 0)
    batches &= sizes[batches].sum() < _MOST_PINNED_BYTES_PER_NS * window.wall_ns  # More were pinned ahead of time.
    pinning_ns = float(sizes[batches].sum()) / _PINNED_BYTES_PER_NS
    if not has_workers and not any(map(_WITHOUT_WORKERS.search, names)):
        return Loader(waits, calls, batches, "unknown")
    if not has_workers:
        return Loader(waits, calls, batches, "inline", pinning_ns)
    needs_ns = int(np.count_nonzero(waits)) * _workers_time(timeline, work, window) if window.steps else 0
    limits = bool(window.steps) and _sets_the_pace(waits, needs_ns, pinning_ns, window)
    needs_ns = float(graph.events.returned.max() - graph.context.returned.max()) if limits else needs_ns
    return Loader(waits, calls, batches, "in-workers", pinning_ns, limits, needs_ns)


def _pinned_batches(graph: Graph, waits: Amounts, words: Vocabulary) -> Mask:
    """The copies to the GPU that do not block, from each call of the loader up to the next other work."""
    events, at = graph.events, np.arange(len(graph))
    is_upload = np.append(words.to_gpu, False)[events.name] & (events.stream != NONE)
    last_wait, last_other = (
        np.maximum.accumulate(np.where(chosen, at, NONE))
        for chosen in (waits > 0, (events.stream != NONE) & ~is_upload)
    )
    chosen: Mask = is_upload & ~graph.blocks & (last_wait > last_other)
    return chosen


def _sets_the_pace(waits: Amounts, needs_ns: float, pinning_ns: float, window: Window) -> bool:
    """Not if a wait is rare, as at a new epoch. Idle workers set it only where pinning can explain steady waits."""
    long_waits = waits[waits > min(_WAIT_NS, window.wall_ns / window.steps / 4)]
    is_regular = len(long_waits) * _MOST_STEPS_APART > window.steps and long_waits.sum() > _LEAST_SHARE * window.wall_ns
    is_steady = 2 * len(long_waits) > window.steps and long_waits.sum() > _STEADY_SHARE * window.wall_ns
    is_busy = not needs_ns or needs_ns > _BUSY_SHARE * window.wall_ns or (is_steady and pinning_ns > window.wall_ns)
    return bool(is_regular and is_busy)


def overlaps(graph: Graph, stretches: Cover) -> Amounts:
    """How much of the host's time before each event lies in the stretches."""
    called = graph.events.called
    return within(stretches, called - graph.host.astype(np.int64), called)


def within(stretches: Cover, first: Times, last: Times) -> Amounts:
    """How much of the time from each `first` to its `last` lies in the stretches."""
    summed = np.append(0, (stretches.end - stretches.start).cumsum())

    def before(times: Times) -> Times:
        count = np.searchsorted(stretches.start, times, "right")
        unfinished = np.maximum(np.append(times.min(), stretches.end)[count] - times, 0)
        total: Times = summed[count] - np.where(count > 0, unfinished, 0)
        return total

    return (before(last) - before(first)).astype(float)


def _sampled(timeline: Timeline, threads: list[Track], graph: Graph) -> Amounts:
    """The share of each pause's Python samples that lie in the loader."""
    frames, called = timeline.frames, graph.events.called
    places = {track.place for track in threads}
    own = [samples for samples in timeline.samples if samples.kind == "python" and samples.place in places]
    inside: list[bool] = []
    for parent, function in zip(frames.parent, frames.function, strict=True) if own else ():
        inside.append((parent != NONE and inside[parent]) or bool(_NEXT.search(function)))
    shares = np.zeros(len(graph))
    for samples in own:
        hits = np.append(0, np.array(inside)[samples.frame].cumsum())
        first, last = np.searchsorted(samples.time, (called - graph.host.astype(np.int64), called))
        shares = np.maximum(shares, (hits[last] - hits[first]) / np.maximum(last - first, 1))
    return shares * graph.host


def _delivering_threads(timeline: Timeline, work: Work) -> list[Track]:
    """PyTorch names the thread that receives batches from the workers and pins them."""
    processes = timeline.recording.info.processes
    own = [each for each in processes if each.pid == work.pid and each.rank == work.rank]
    numbers = {number for each in own for number, name in each.threads.items() if name == _PINNING_THREAD}
    return [track for track in work.threads if track.place.thread in numbers]


def _ended_by_delivery(graph: Graph, delivering: list[Track], words: Vocabulary) -> Amounts:
    """The long pauses that end with a copy to the GPU, just after the pinning thread has called the GPU's runtime."""
    events, waits = graph.events, np.zeros(len(graph))
    is_upload = np.append(words.to_gpu, False)[events.name] & (graph.host > _WAIT_NS)
    for track in delivering:
        delivered = track.start[track.kind == Kind.api]
        for at in np.flatnonzero(is_upload):
            if count := np.searchsorted(delivered, events.called[at]):
                since = events.called[at] - delivered[count - 1]
                waits[at] = max(graph.host[at] - since, 0) * (since < _HANDOVER_NS + _HANDOVER_SHARE * graph.host[at])
    return waits


def _workers_time(timeline: Timeline, work: Work, window: Window) -> float:
    """The time for one batch, shared among the workers that made any during the window or just before it."""
    is_fetch, first = timeline.matching(_FETCH), window.start_ns - window.wall_ns
    workers = [own for own in timeline.host_tracks() if own.place.rank == work.rank and own.place.pid != work.pid]
    fetches = [
        (own.end - own.start)[is_fetch[own.name] & (own.end > first) & (own.start < window.end_ns)] for own in workers
    ]
    fetches = [own for own in fetches if len(own)]
    return float(np.concatenate(fetches).mean()) / len(fetches) if fetches else 0
