"""The sequence of a process's launches, as the search for steps needs it."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.timeline.columns import rows_by_code
from rooftune.analysis.timeline.intervals import outermost
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times
from rooftune.analysis.timeline.work import Work
from rooftune.hardware import kernel_names

Names = NDArray[np.int32]
Rows = NDArray[np.int64]

# See torch/detail/probes.py.
_MARKS_OF_TRIALS = {"Inductor.compile", "Inductor.codegen", "Inductor.autotune", "Triton.autotune"}
_TRIAL_LAUNCHES = 32  # The most that an autotuner launches between two of its own kernels.
_LEAST_CANDIDATES = 3
_LONGEST_TRIAL = 6  # In launches: the flush, the candidate, and copies that restore the arguments which it overwrites.


class Role(IntEnum):
    """As far as its name tells, what a launch does."""

    computes = 0
    scales = 1
    """One of PyTorch's pointwise kernels."""
    copies = 2
    fills = 3


@dataclass(frozen=True)
class Launches:
    """Each column has an entry for each row of a process's `Work`, or for some of them."""

    name: Names
    """The first node of a graph gets a number of its own, so that a graph of identical layers has a beginning."""
    kernel_ns: Times
    """The duration of a kernel, and 0 for a copy or memset."""
    role: NDArray[np.int8]
    uploads: Mask
    reads_back: Mask
    continues_graph: Mask
    """Whether the same call launched the row before."""

    @classmethod
    def of(cls, timeline: Timeline, work: Work) -> "Launches":
        name, kind, calls = work.column("name"), work.column("kind"), work.calls()
        continues = np.append(False, (calls[1:] == calls[:-1]) & (calls[1:] != NONE))
        begins = np.append(continues[1:], False) & ~continues
        is_copy = kind == Kind.copy
        return cls(
            name=np.where(begins, name + len(timeline.names), name),
            kernel_ns=np.where(is_copy | (kind == Kind.memset), 0, work.column("end") - work.column("start")),
            role=np.where(is_copy | (kind == Kind.memset), np.int8(Role.copies), _roles(timeline, name)),
            uploads=is_copy & timeline.matching(kernel_names.HOST_TO_DEVICE)[name],
            reads_back=is_copy & timeline.matching(kernel_names.DEVICE_TO_HOST)[name],
            continues_graph=continues,
        )

    def __len__(self) -> int:
        return len(self.name)

    def take(self, rows: Rows) -> "Launches":
        if len(rows) == len(self):
            return self
        return Launches(*(getattr(self, column.name)[rows] for column in fields(self)))


def _roles(timeline: Timeline, names: Names) -> NDArray[np.int8]:
    patterns = {Role.fills: kernel_names.FILL, Role.copies: kernel_names.CAST, Role.scales: kernel_names.ELEMENTWISE}
    roles = np.zeros(len(timeline.names), np.int8)
    for name in np.flatnonzero(np.bincount(names)).tolist():
        roles[name] = next((role for role, own in patterns.items() if own.search(timeline.names[name])), Role.computes)
    return roles[names]


def autotuning(timeline: Timeline, work: Work) -> Mask:
    """Which rows are an autotuner's trials. They repeat like steps, and often outnumber them."""
    names = work.column("name")
    is_trial: Mask = timeline.matching(kernel_names.AUTOTUNER)[names] | _triton_trials(timeline, work, names)
    is_mark = np.array([name in _MARKS_OF_TRIALS for name in timeline.names], bool)
    start, end, _ = outermost((track, (track.kind == Kind.range) & is_mark[track.name]) for track in work.threads)
    marked = inside(len(names), np.searchsorted(work.launched, start), np.searchsorted(work.launched, end))
    return with_candidates(is_trial) | marked


def with_candidates(is_autotuners: Mask) -> Mask:
    """The launches of an autotuner's own kernels, and those of the candidates between them."""
    marks = np.flatnonzero(is_autotuners)
    is_close = np.diff(marks) <= _TRIAL_LAUNCHES
    is_trial: Mask = is_autotuners | inside(len(is_autotuners), marks[:-1][is_close], marks[1:][is_close])
    return is_trial


def inside(count: int, first: Rows, last: Rows) -> Mask:
    """Which of `count` rows lie in one of the stretches from `first` to before `last`."""
    depth = np.bincount(first, minlength=count + 1) - np.bincount(last, minlength=count + 1)
    is_inside: Mask = depth.cumsum()[:count] > 0
    return is_inside


def _triton_trials(timeline: Timeline, work: Work, names: Names) -> Mask:
    """Triton times each build of one kernel in turn, and clears the cache before every launch."""
    is_trial = np.zeros(len(names), bool)
    is_flush = timeline.matching(kernel_names.CACHE_FLUSH)[names]
    timed = np.flatnonzero(is_flush[:-1] & ~is_flush[1:]) + 1
    if not len(timed):
        return is_trial
    details, copied = work.column("detail"), np.append(0, (work.column("kind") == Kind.copy).cumsum())
    is_inductors = timeline.matching(kernel_names.INDUCTORS)
    for _, positions in rows_by_code(names[timed]):
        rows = timed[positions]
        repeats = (np.diff(rows) - np.diff(copied[rows]) == 2) & (np.diff(rows) <= _LONGEST_TRIAL)
        rows = rows[np.append(repeats, False) | np.append(False, repeats)]
        builds = {
            (own.block, own.registers, own.shared_bytes)
            for own in map(timeline.details.__getitem__, np.unique(details[rows]))
        }
        # Two builds of a program's own kernel may be the two sides of a benchmark.
        least = _LEAST_CANDIDATES - is_inductors[names[timed[positions[0]]]]
        is_trial[rows] = is_trial[rows - 1] = len(builds) >= least
    # Inductor warms the memory up with a long row of flushes, which leads up to its trials.
    stretch = np.cumsum(~is_flush)
    is_trial |= is_flush & np.isin(stretch, stretch[is_trial & is_flush])
    return is_trial
