"""Cuts a trace down to what the comparison of ranks needs: some 100 bytes for each collective."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.collectives.calls import Call, CallFinder
from rooftune.analysis.collectives.descriptions import POINT_TO_POINT, SYNCHRONIZING, Description
from rooftune.analysis.collectives.lateness import HostCode
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.activity import credible
from rooftune.analysis.timeline.columns import Numbering
from rooftune.analysis.timeline.communication import ProfilerSteps
from rooftune.analysis.timeline.communicators import communicates
from rooftune.analysis.timeline.intervals import Cover, any_overlap, cover, union
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times, Track, is_profile
from rooftune.analysis.timeline.roles import Roles
from rooftune.analysis.timeline.work import Work, work_by_process
from rooftune.analysis.window import Window
from rooftune.hardware import collective_names as names

_MOST_KERNELS = 64
_ONE_SIDE = "inter_"  # Of an intercommunicator. Its ranks wait for the other side, and not for each other.
_MATCHING = ("start", "end", "kind", "bytes", "step", "sequence", "synchronizes")
_MEASURING = ("description", "chosen", "is_cut", "exposed", "kernels", "idle", "communication", "host_code")
_FLAGS = ("chosen", "is_cut", "synchronizes")
CALL = np.dtype([(name, "?" if name in _FLAGS else "i8") for name in (*_MATCHING, *_MEASURING)])
"""`kernels`, `idle` and `communication` split the time since the lane's call before. NONE is unknown."""


class Key(NamedTuple):
    """What the lanes of one group have in common."""

    group: str | None
    ranks: str | None
    pair: tuple[int, ...] | None
    """The two ends of sends and receives, or nothing where those are unknown. None for collectives."""
    size: int | None
    library: str | None
    """Set for calls on the host."""
    is_certain: bool
    """Whether all lanes with this key belong together. Otherwise their times must show which do."""


@dataclass
class Lane:
    """One member's calls in one group, in the order of their ends."""

    calls: NDArray[Any]
    descriptions: list[Description]
    """In these, `ends` is the sender and the receiver."""
    host_code: list[str]
    end: int | None
    """Which end of the pair it is, for sends and receives."""


class Totals(NamedTuple):
    span_ns: int
    compute_ns: int
    communication_ns: int
    exposed_ns: int
    bubble_ns: int | None


@dataclass
class Digest:
    """One member of the job: a process, or one GPU of a process that has several."""

    rank: int | None
    pid: int | None
    device: int | None
    shares_clock: bool
    """Whether the processes of its rank certainly ran on one machine."""
    world_size: int | None
    totals: Totals
    kernels: dict[str, float]
    """The longest compute kernels, with their shares of its span."""
    lanes: list[tuple[Key, Lane]]


def digests(program: Program, windows: Sequence[Window] | None = None, *, with_mpi: bool = True) -> Iterator[Digest]:
    """For each member that communicates. Calls outside the windows count for nothing, but help to match the others."""
    timeline = program.timeline
    if is_profile(timeline.recording) or not communicates(timeline):
        return
    finder, roles = CallFinder(timeline), Roles.of(timeline)
    has_stand_ins = any((track.kind == Kind.detail).any() for track in timeline.host_tracks())
    by_process = {(own.process.work.rank, own.process.work.pid): own for own in windows or ()}
    for position, work in enumerate(_processes(program, has_stand_ins or windows is not None)):
        calls = list(finder.on_host(work.threads, with_mpi=with_mpi))
        if any(roles.communicating(track).any() for track in work.streams):
            calls += finder.on_gpu(work, program.attributions[position] if has_stand_ins else None)
        window = by_process.get((work.rank, work.pid))
        for device, own in _by_device(calls).items():
            member = _Member(timeline, roles, work, device, own)
            yield member.digest(window, is_narrowed=windows is not None)


def _processes(program: Program, has_steps: bool) -> list[Work]:
    """Those that used a GPU, in the program's order, and then the others."""
    timeline = program.timeline
    found = [own.work for own in program.processes] if has_steps else work_by_process(timeline)
    known, nothing = {track.place for work in found for track in work.threads}, np.empty(0, np.int64)
    others: dict[tuple[int | None, int | None], list[Track]] = {}
    for track in timeline.host_tracks():
        if track.place not in known:
            others.setdefault(track.place[:2], []).append(track)
    return found + [Work(*process, [], threads, nothing, nothing) for process, threads in others.items()]


def _by_device(calls: Sequence[Call]) -> dict[int | None, list[Call]]:
    """Calls on the host go with the process's first GPU."""
    first = min((call.device for call in calls if call.device is not None), default=None)
    found: dict[int | None, list[Call]] = {}
    for call in calls:
        found.setdefault(first if call.device is None else call.device, []).append(call)
    return found


class _Member:
    def __init__(self, timeline: Timeline, roles: Roles, work: Work, device: int | None, calls: list[Call]) -> None:
        self._timeline, self._roles, self._work, self._device = timeline, roles, work, device
        self._calls = _with_their_streams_groups(calls)
        self._streams = [track for track in work.streams if device in (None, track.place.device)]
        self._compute = self._covered(roles.computing) if self._streams else self._operators()
        self._other_work = self._covered(lambda track: ~roles.communicating(track))
        self._host_code = HostCode(timeline, work)
        self._steps = ProfilerSteps(timeline).of(work.threads)
        self._origin = min(int(track.start[0]) for track in (*self._streams, *work.threads))

    def digest(self, window: Window | None, *, is_narrowed: bool) -> Digest:
        lanes: dict[tuple[Key, object], list[Call]] = {}
        for call in self._calls:
            key, found = _keyed(call, self._work.rank)
            apart = None if key.is_certain else (call.stream, call.description.ends)
            lanes.setdefault((key, apart), []).append(call._replace(description=found))

        def is_chosen(call: Call) -> bool:
            if window is None or window.host is None:
                return window is not None or not is_narrowed
            return bool(window.rows[call.row] if call.row != NONE else window.host.holds(np.array([call.start]))[0])

        within, work, info = window.gpu if window else None, self._work, self._timeline.recording.info
        totals = self._totals([call for call in self._calls if is_chosen(call)], within)
        if is_narrowed and window is None:
            totals = Totals(0, 0, 0, 0, None)
        made = [(key, self._lane(own, is_chosen)) for (key, _), own in lanes.items()]
        kernels = self._kernel_shares(within, totals.span_ns)
        return Digest(work.rank, work.pid, self._device, info.source == "nsys", info.world_size, totals, kernels, made)

    def _lane(self, calls: list[Call], is_chosen: Callable[[Call], bool]) -> Lane:
        calls = sorted(calls, key=lambda call: (call.end, call.start))
        descriptions, table = Numbering[Description](), np.zeros(len(calls), CALL)
        table["description"] = codes = [descriptions(call.description) for call in calls]
        marks = np.array([_marks(own) for own in descriptions.values()], np.int64)[codes]
        table["kind"], table["bytes"], table["synchronizes"] = marks.T
        table["start"], table["end"], called = np.array([call[:3] for call in calls], np.int64).T
        table["sequence"] = [NONE if call.sequence is None else call.sequence for call in calls]
        table["chosen"] = [is_chosen(call) for call in calls]
        table["is_cut"] = [call.is_cut for call in calls]
        table["synchronizes"] &= ~table["is_cut"]
        table["step"] = self._steps(called)
        start, end, on_host = table["start"], table["end"], calls[0].device is None
        if on_host and any_overlap(start, end):  # Threads that race may be numbered differently on each rank.
            table["sequence"] = NONE
        table["exposed"] = end - start - _length_in(self._compute, start, end)
        talking = _cover_of([call for call in self._calls if on_host or call.device is not None])
        busy = union(*map(np.concatenate, zip(self._other_work, talking, strict=True)))
        since = np.minimum(np.append(self._origin, end[:-1]), start)
        table["kernels"], in_use = _length_in(self._other_work, since, start), _length_in(busy, since, start)
        table["communication"], table["idle"] = in_use - table["kernels"], start - since - in_use
        texts = Numbering[str]()
        code = self._host_code.before(np.maximum.accumulate(start), busy, self._origin, on_host=on_host)
        table["host_code"] = [NONE if text is None else texts(text) for text in code]
        first = calls[0].description
        here = first.ends[first.collective == "recv"] if first.ends else None
        return Lane(table, descriptions.values(), texts.values(), here)

    def _totals(self, calls: Sequence[Call], within: Cover | None) -> Totals:
        def exposed(own: Cover) -> int:
            return own.length() - int(_length_in(self._compute, *own).sum())

        talking = _cover_of(calls)
        known = [own for own in calls if own.description.collective in POINT_TO_POINT and not own.description.kernel]
        everything = union(
            *map(np.concatenate, zip(self._other_work, self._compute, _cover_of(self._calls), strict=True))
        )
        within = within or Cover(everything.start[:1], everything.end[-1:])
        bubble = exposed(_cover_of(known)) if known else None
        compute = int(_length_in(self._compute, *within).sum())
        return Totals(within.length(), compute, talking.length(), exposed(talking), bubble)

    def _kernel_shares(self, within: Cover | None, span_ns: int) -> dict[str, float]:
        times = np.zeros(len(self._timeline.names))
        for track in self._streams:
            _, chosen = credible(track, ~self._roles.communicating(track))
            chosen &= within.holds(track.start) if within else True
            times += np.bincount(track.name[chosen], (track.end - track.start)[chosen], len(times))
        longest = np.argsort(-times, kind="stable")[:_MOST_KERNELS].tolist()
        return {self._timeline.names[own]: float(times[own]) / max(span_ns, 1) for own in longest if times[own]}

    def _covered(self, choose: Callable[[Track], Mask]) -> Cover:
        return cover(credible(track, choose(track)) for track in self._streams)

    def _operators(self) -> Cover:
        """A process with no GPU computes in PyTorch's operators."""
        is_operator = self._timeline.matching(names.PYTORCH_OPERATOR)
        return cover((track, is_operator[track.name]) for track in self._work.threads)


def _with_their_streams_groups(calls: list[Call]) -> list[Call]:
    """A kernel that was launched before the profiler began has no operator. Its stream may serve one group only."""
    groups: dict[int | None, Counter[Description]] = {}
    for call in calls:
        if (own := call.description).group is not None and own.collective not in POINT_TO_POINT:
            group = Description(group=own.group, purpose=own.purpose, ranks=own.ranks, size=own.size)
            groups.setdefault(call.stream, Counter())[group] += 1

    def completed(call: Call) -> Call:
        own, known = call.description, groups.get(call.stream, ())
        if not own.kernel or own.group is not None or len(known) != 1 or own.collective in POINT_TO_POINT:
            return call
        return call._replace(description=next(iter(known))._replace(collective=own.collective, kernel=own.kernel))

    return list(map(completed, calls))


def _keyed(call: Call, rank: int | None) -> tuple[Key, Description]:
    """Its key, and its description with the sender and the receiver in `ends`, as ranks of the job if possible."""
    own = call.description
    library = own.purpose if call.device is None else None
    if own.collective not in POINT_TO_POINT or own.kernel:
        return Key(own.group, own.ranks, None, own.size, library, own.group is not None), own
    ends, listed = own.ends, re.findall(r"\d{1,9}", own.ranks or "")
    is_certain = own.group is not None
    if own.peer is not None and rank is not None:
        ends, is_certain = (rank, own.peer), True
    elif ends and ends[0] is not None and len(listed) == own.size and max(ends[0], ends[1]) < len(listed):
        ends = int(listed[ends[0]]), int(listed[ends[1]])
    if not ends or ends[0] is None:
        return Key(own.group, own.ranks, (), None, library, False), own._replace(ends=None, peer=None)
    here, there = ends[0], ends[1]
    route = (there, here) if own.collective == "recv" else (here, there)
    key = Key(own.group, own.ranks, tuple(sorted(route)), 2, library, is_certain)
    return key, own._replace(ends=route, peer=None)


def _marks(own: Description) -> tuple[int, int, bool]:
    """What must be equal in the calls of one exchange, where it is known; and whether they must overlap."""
    if own.collective in POINT_TO_POINT:
        is_one_way = own.ends and own.collective != "send_recv"
        way = zlib.crc32(str(own.ends).encode()) if is_one_way else NONE
        return way, own.bytes if is_one_way and own.bytes is not None else NONE, False
    size = None if own.collective == "all_to_all" else own.whole_bytes()
    kind = zlib.crc32(own.collective.encode()) if own.collective else NONE
    is_one_side = own.purpose == "MPI" and (own.group or "").startswith(_ONE_SIDE)
    return kind, NONE if size is None else size, own.collective in SYNCHRONIZING and not is_one_side


def _cover_of(calls: Sequence[Call]) -> Cover:
    return union(*np.array([call[:2] for call in calls], np.int64).reshape(-1, 2).T)


def _length_in(own: Cover, start: Times, end: Times) -> Times:
    return own.before(end) - own.before(start)
