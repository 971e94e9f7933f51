"""Splits the host's time between two calls into waiting for a loader, the program's own code, and dispatch."""

import re
from dataclasses import dataclass

import numpy as np

from rooftune.analysis.advice.events import Vocabulary, calls_named
from rooftune.analysis.advice.graph import Amounts, Graph, usual
from rooftune.analysis.advice.loader import Loader, find_loader, overlaps
from rooftune.analysis.timeline.intervals import Cover, cover
from rooftune.analysis.timeline.model import API_CALLS, NONE, Kind, Mask, Timeline
from rooftune.analysis.timeline.work import Work

OPTIMIZER_STEP = re.compile(r"^Optimizer\.(step|zero_grad)#")
# A pause is the program's own code if it is long, and long for this host. Frameworks pause too, as to start a pass.
_LONG_NS, _LONG_AT_A_BREAK_NS, _SURELY_LONG_NS = 1_000_000, 200_000, 2_000_000
_LONG_DISPATCHES, _LONG_IN_OPTIMIZER_NS = 60, 10_000_000
_START_UP_NS = 3_000_000_000
_MOST_LOST = 0.1
_LEAST_RUN = 8  # A graph of fewer launches gains nothing.


@dataclass(frozen=True)
class HostTime:
    """The arrays have an entry for each event of a graph, about the time that led up to it."""

    loader: Loader | None
    code: Amounts
    unknown: Amounts
    """The recorder was off, or the host may have waited for work whose records were lost."""
    dispatch: Amounts
    """The rest, in which a framework prepares the call."""
    capturable: Mask
    """The launches that a graph could replay: those in a long run without syncs and transfers."""
    dispatch_ns: float
    """What usually leads up to a launch."""
    is_incomplete: bool
    """Whether so many launches lack their work, or so much work its launch, that nothing can be said of the host."""


def host_time(timeline: Timeline, work: Work, graph: Graph, words: Vocabulary, sizes: Amounts) -> HostTime:
    events = graph.events
    is_transfer = np.append(words.to_gpu | words.to_host, False)[events.name]
    breaks = (events.row == NONE) | graph.blocks | is_transfer
    is_launch = ~breaks & (events.thread != NONE) & (events.returned > events.called)
    run = breaks.cumsum()
    capturable = is_launch & (np.bincount(run, is_launch)[run] >= _LEAST_RUN)
    dispatch_ns = usual(graph.host[is_launch], 0)
    lost = _lost_launches(work, graph, words)
    paused = cover((track, track.kind == Kind.untraced) for track in work.threads)
    unknown = np.where(overlaps(graph, lost) + overlaps(graph, paused) > 0, graph.host, 0)
    unknown = np.maximum(unknown, overlaps(graph, _start_up(work, graph)))
    loader = find_loader(timeline, work, graph, words, sizes)
    known = np.maximum(graph.host - unknown - (loader.waits if loader else 0), 0)
    is_optimizer = timeline.matching(OPTIMIZER_STEP)  # Its Python code is part of what launching costs.
    is_inside_run = capturable & np.append(False, capturable[:-1])
    updating = overlaps(graph, cover((track, is_optimizer[track.name]) for track in work.threads))
    left = known - updating * (updating < _LONG_IN_OPTIMIZER_NS)
    inside, at_a_break = (
        max(_LONG_NS, _LONG_DISPATCHES * dispatch_ns),
        max(_LONG_AT_A_BREAK_NS, _LONG_DISPATCHES / 3 * dispatch_ns),
    )
    is_code = left >= np.minimum(np.where(is_inside_run, inside, at_a_break), _SURELY_LONG_NS)
    code = np.where(is_code, np.maximum(left - min(dispatch_ns, _LONG_AT_A_BREAK_NS / 4), 0), 0)
    is_linked = (events.thread != NONE)[events.stream != NONE]
    is_incomplete = len(lost.start) > _MOST_LOST * is_launch.sum() or 2 * is_linked.sum() < len(is_linked)
    return HostTime(loader, code, unknown, known - code, capturable, dispatch_ns, bool(is_incomplete))


def _start_up(work: Work, graph: Graph) -> Cover:
    """The API calls before the first launch, unless they take longer than creating a context does."""
    is_first = not graph.window.steps and not graph.window.rows.start
    threads = work.threads if is_first else []
    calls = cover((track, track.of_kinds(API_CALLS) & (track.start < work.launched[0])) for track in threads)
    return calls if calls.length() < _START_UP_NS else cover([])


def _lost_launches(work: Work, graph: Graph, words: Vocabulary) -> Cover:
    """The launch calls that have no GPU work."""
    first, last = int(graph.context.returned[-1]), int(graph.events.called[-1])
    begun = np.sort(np.concatenate([graph.context.called, graph.events.called]))
    returned = np.maximum.accumulate(np.concatenate([graph.context.returned, graph.events.returned]))
    chosen = []
    for track in work.threads:
        lost = np.zeros(len(track), bool)
        calls = calls_named(track, words.launches, first, last)
        lost[calls] = returned[np.searchsorted(begun, track.start[calls], "right") - 1] < track.end[calls]
        chosen.append((track, lost))
    return cover(chosen)
