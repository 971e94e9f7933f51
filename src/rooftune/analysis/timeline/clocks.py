"""Aligns the clocks of ranks that ran on different machines."""

from collections.abc import Mapping

import numpy as np

from rooftune.analysis.collectives import matching
from rooftune.analysis.timeline.communication import Calls, MpiCalls, ProfilerSteps, calls_by_name, synchronizes_ranks
from rooftune.analysis.timeline.intervals import any_overlap
from rooftune.analysis.timeline.model import NONE, Mask, Timeline, Track
from rooftune.analysis.timeline.roles import Roles

_INITS = ("MPI_Init", "MPI_Init_thread")


def align(timeline: Timeline) -> None:
    """Shift the times of each rank whose clock disagrees with the lowest rank's, and record that in `shifts`."""
    by_rank: dict[int, list[Track]] = {}
    for track in timeline.tracks:
        if track.place.rank is not None:
            by_rank.setdefault(track.place.rank, []).append(track)
    if len(by_rank) < 2:
        return
    roles, mpi, steps, size = Roles.of(timeline), MpiCalls(timeline), ProfilerSteps(timeline), max(by_rank) + 1

    def with_everyone(track: Track) -> Mask:
        return mpi.of_whole_job(track, size) | mpi.setup(track)

    first_calls: dict[str, Calls] = {}
    first_kernels: dict[str, matching.Calls] = {}
    for rank, tracks in sorted(by_rank.items()):
        calls, step_at = calls_by_name(timeline, mpi, tracks, with_everyone), steps.of(tracks)
        kernels = {
            name: matching.bare_calls(own.start, own.end, step_at(own.start))
            for name, own in calls_by_name(timeline, mpi, tracks, roles.communicating).items()
        }
        if not (first_calls or first_kernels):  # A rank that died before its first collective cannot be the reference.
            first_calls, first_kernels = calls, kernels
        elif shift := _shift(first_calls, calls) if calls else _shift_by_kernels(first_kernels, kernels):
            timeline.shifts[rank] = shift
            times = [column for track in tracks for column in (track.start, track.end)]
            for column in times + [samples.time for samples in timeline.samples if samples.place.rank == rank]:
                column += shift


def _shift_by_kernels(reference: Mapping[str, matching.Calls], own: Mapping[str, matching.Calls]) -> int:
    """Traces may be cut at different places, and ranks may be in different groups, so order alone pairs no kernels."""
    found = (matching.clock_offset(reference[name], own[name]) for name in sorted(own.keys() & reference.keys()))
    offsets = [own for own in found if own is not None]
    return 0 if 0 in offsets or not offsets else sorted(offsets)[len(offsets) // 2]


def _shift(reference: Mapping[str, Calls], own: Mapping[str, Calls]) -> int:
    """Ranks leave a barrier or an all-reduce together. Where most such calls do not even overlap, the clocks differ."""
    inits = [(reference[name], own[name]) for name in _INITS if name in reference and name in own]
    names = sorted(filter(synchronizes_ranks, own.keys() & reference.keys()))
    has_races = _has_races(reference) or _has_races(own)
    pairs = [] if has_races else [_paired(reference[name], own[name], from_start=bool(inits)) for name in names]
    # If ranks only send and receive, MPI_Init serves: in MPICH and Open MPI, it returns once all ranks have called it.
    pairs = [pair for pair in pairs if len(pair[0])] or inits
    if not pairs or any(len(theirs) != len(ours) for theirs, ours in pairs):
        return 0
    apart = np.concatenate([(theirs.end < ours.start) | (ours.end < theirs.start) for theirs, ours in pairs])
    differences = np.sort(np.concatenate([theirs.end - ours.end for theirs, ours in pairs]))
    return int(differences[len(differences) // 2]) if apart.mean() >= 0.5 else 0


def _has_races(calls: Mapping[str, Calls]) -> bool:
    """Threads that are in collectives at one time may have entered them in another order on each rank."""
    times = [(own.start, own.end) for name, own in calls.items() if synchronizes_ranks(name)]
    return bool(times) and any_overlap(*np.concatenate(times, axis=1))


def _paired(theirs: Calls, ours: Calls, *, from_start: bool) -> tuple[Calls, Calls]:
    """Windows open at another call on each rank, so only calls that are numbered are paired in any case."""
    if theirs.identity.max() != NONE != ours.identity.max():
        common, their_rows, our_rows = np.intersect1d(theirs.identity, ours.identity, return_indices=True)
        return theirs[their_rows[common != NONE]], ours[our_rows[common != NONE]]
    # A rank that died has taken part in the first calls, and may not have left its last.
    shared = len(ours) if len(theirs) == len(ours) else (min(len(theirs), len(ours)) - 1) * from_start
    return theirs[:shared], ours[:shared]
