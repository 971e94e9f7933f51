"""One process's collectives: its communication kernels with what launched them, and those that run on the host."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rooftune.analysis.attribution import Attribution
from rooftune.analysis.attribution.owners import launch_moments
from rooftune.analysis.attribution.scopes import Moments, Scopes, picked
from rooftune.analysis.collectives import descriptions
from rooftune.analysis.collectives.descriptions import POINT_TO_POINT, Description, batched, merged
from rooftune.analysis.timeline.communicators import CALLERS, communication_calls, described_kernels
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times, Track
from rooftune.analysis.timeline.work import Work
from rooftune.hardware import collective_names as names

GRAPH = -2
"""In place of a stream. A graph spreads its kernels over streams of its own choice."""
_MOST_BATCHED = 1 << 14


class Call(NamedTuple):
    start: int
    end: int
    called: int
    """When the host asked for it."""
    description: Description
    device: int | None = None
    """None for a call on the host."""
    stream: int | None = None
    row: int = NONE
    sequence: int | None = None
    is_cut: bool = False
    """Whether a call on the host was still open when its window or its process ended."""


class CallFinder:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._is_call = communication_calls(timeline)
        self._on_host = timeline.matching(names.HOST_COLLECTIVE)
        self._ends_group = timeline.matching(names.GROUP_END)
        self._metadata = {
            span: detail
            for track, rows, details in described_kernels(timeline)
            for span, detail in zip((rows + track.first).tolist(), details.tolist(), strict=True)
        }
        self._describe = cache(self._description)
        self._merged = cache(merged)
        self._by_name = cache(self._named)

    def on_host(self, threads: Sequence[Track], *, with_mpi: bool) -> Iterator[Call]:
        for track in threads:
            chosen = self._on_host[track.name] & track.of_kinds((Kind.range, Kind.operator, *[Kind.mpi] * with_mpi))
            numbers = np.broadcast_to(NONE, len(track)) if track.sequence is None else track.sequence
            columns = (track.start, track.end, track.name, track.detail, track.kind == Kind.mpi, numbers)
            for start, end, name, detail, is_mpi, number in zip(*(c[chosen].tolist() for c in columns), strict=True):
                found = self._describe(name, detail)._replace(purpose="MPI" if is_mpi else "gloo")
                sequence, note = number if is_mpi and number != NONE else None, self._timeline.details[detail].note
                yield Call(start, end, start, found, sequence=sequence, is_cut=bool(note))

    def on_gpu(self, work: Work, attribution: Attribution | None) -> list[Call]:
        """Kernels that one call launched, one after the other, are joined."""
        is_chosen = self._timeline.communicates[work.column("name")] & (work.column("kind") == Kind.kernel)
        runaways = np.concatenate([track.runaways + track.first for track in work.streams])
        rows = np.flatnonzero(is_chosen & ~np.isin(work.span, runaways))
        scopes = Scopes.of(work.threads, lambda track: track.of_kinds(CALLERS) & self._is_call[track.name])
        moments = _calling_moments(work, attribution, rows)
        stand_in = rows if attribution is None else attribution.stand_in[rows]
        columns = (rows, scopes.open_at(moments), *_earlier_calls(scopes, moments), stand_in, _in_graph(work, rows))
        spans = (work.span[rows], work.launched[rows], *(work.column(own)[rows] for own in ("start", "end", "name")))
        places = [
            work.streams[own].place for own in np.searchsorted([t.first for t in work.streams], spans[0], "right") - 1
        ]
        calls: list[Call] = []
        before = NONE, NONE
        for place, (row, scope, first, last, source, in_graph, span, called, start, end, name) in zip(
            places, zip(*(own.tolist() for own in (*columns, *spans)), strict=True), strict=True
        ):
            if scope == before[0] != NONE and source > before[1] and calls[-1].device == place.device:
                calls[-1] = calls[-1]._replace(start=min(start, calls[-1].start), end=max(end, calls[-1].end))
                continue
            before, detail = (scope, source), self._metadata.get(span)
            found = self._of_launch(scopes, scope, range(first, last), name, detail)
            number = None if detail is None else descriptions.sequence_number(self._timeline.details[detail].args)
            calls.append(
                Call(start, end, called, found, place.device, GRAPH if in_graph else place.stream, row, number)
            )
        return calls

    def _of_launch(self, scopes: Scopes, scope: int, earlier: range, kernel: int, detail: int | None) -> Description:
        around = [Description() if detail is None else self._describe(NONE, detail)]
        enclosing = []
        while scope != NONE:
            enclosing.append(scope)
            around.append(self._of_scope(scopes, scope))
            scope = int(scopes.parent[scope])
        found, named = self._merged(tuple(around)), self._by_name(kernel)
        ends_group = any(self._ends_group[scopes.name[own]] for own in enclosing)
        if ends_group or not found.collective:
            waiting = self._nested(scopes, [own for own in earlier[-_MOST_BATCHED:] if own not in enclosing])
            if waiting and (ends_group or waiting[-1].collective in POINT_TO_POINT):
                found = batched(waiting, found)
        return found if found.collective else found._replace(collective=named.collective, kernel=named.kernel)

    def _nested(self, scopes: Scopes, chosen: Sequence[int]) -> list[Description]:
        """The collectives among those calls. Calls that lie inside one another are one."""
        nests: dict[int, list[Description]] = {}
        outermost: dict[int, int] = {}
        for scope in chosen:
            outermost[scope] = outermost.get(int(scopes.parent[scope]), scope)
            nests.setdefault(outermost[scope], []).append(self._of_scope(scopes, scope))
        return [found for own in nests.values() if (found := self._merged(tuple(own))).collective]

    def _of_scope(self, scopes: Scopes, scope: int) -> Description:
        return self._describe(int(scopes.name[scope]), int(scopes.detail[scope]))

    def _description(self, name: int, detail: int) -> Description:
        text = "" if name == NONE else self._timeline.names[name]
        return descriptions.describe(text, self._timeline.details[detail].args)

    def _named(self, kernel: int) -> Description:
        name = self._timeline.names[kernel]
        return Description(names.collective_in(name), kernel=names.function_of(name) or name)


def _calling_moments(work: Work, attribution: Attribution | None, rows: Times) -> Moments:
    """The launch of each row or of its stand-in. For a node of a graph, a moment in the operator that was captured."""
    launches = launch_moments(work)
    if attribution is None:
        return Moments(launches.thread[rows], launches.time[rows])
    source, scopes, owner = (
        attribution.stand_in[rows],
        attribution.operators.scopes,
        attribution.operators.innermost[rows],
    )
    own = Moments(launches.thread[source], launches.time[source])
    captured = Moments(picked(scopes.thread, owner), picked(scopes.end, owner) - 1)
    return own.where((owner != NONE) & (own.time > captured.time), captured)


def _earlier_calls(scopes: Scopes, moments: Moments) -> tuple[Times, Times]:
    """For each moment, the range of the scopes that began on its thread since the moment before it."""
    first, last = np.zeros((2, len(moments.time)), np.int64)
    for thread in np.unique(moments.thread[moments.thread != NONE]).tolist():
        rows, (low, high) = moments.thread == thread, np.searchsorted(scopes.thread, (thread, thread + 1))
        times, codes = np.unique(moments.time[rows], return_inverse=True)
        begun = np.append(low, low + np.searchsorted(scopes.start[low:high], times, "right"))
        first[rows], last[rows] = begun[codes], begun[codes + 1]
    return first, last


def _in_graph(work: Work, rows: Times) -> Mask:
    calls = work.calls()
    shared = np.append(False, (calls[1:] == calls[:-1]) & (calls[1:] != NONE))
    found: Mask = (shared | np.roll(shared, -1))[rows]
    return found
