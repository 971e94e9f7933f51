"""The GEMMs of a trace by shape, each with its time and its roofline: what `tune` can work on."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from rooftune.analysis.attribution.owners import launch_moments
from rooftune.analysis.attribution.scopes import Scopes
from rooftune.analysis.floors.call import Hints
from rooftune.analysis.floors.calls import devices_of
from rooftune.analysis.floors.formulas import cost_of
from rooftune.analysis.floors.gpu import Gpu
from rooftune.analysis.steps import find_steps
from rooftune.analysis.steps.launches import Rows
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline
from rooftune.analysis.timeline.work import Work, work_by_process
from rooftune.gemm.problem.recorded import OPERATORS, Shape, recorded_shape
from rooftune.hardware.kernel_names import BLAS_CALL, CACHE_FLUSH, INDUCTORS, TF32

_LONGEST_TRIAL = 8  # In launches, from the flush of the cache to the GEMM. Its operands are padded in between.
_LAUNCH_NS = 2000  # The shortest kernels take about this long in a trace.
# A GEMM is reported when it reaches under a third of its roofline, and loses over 2% of the GPU's busy time.
_SLOW_SHARE, _LEAST_LOSS = 1 / 3, 0.02


class Gemm(Struct, frozen=True):
    shape: Shape
    calls: int
    time_ns: int
    """The time of all GPU work that the calls launched."""
    floor_ns: float | None
    """The time that all the calls would take at the roofline, if the GPU's ceilings are known."""

    @property
    def possible_saving_ns(self) -> float:
        return max(self.time_ns - (self.floor_ns or 0), 0)


def find_gemms(timeline: Timeline) -> list[Gemm]:
    """The GEMMs that ran on a GPU, the largest possible saving first."""
    is_gemm = np.array([name in OPERATORS or bool(BLAS_CALL.match(name)) for name in timeline.names], bool)
    found: dict[Shape, Gemm] = {}
    for work, first_row in _after_compiling(timeline) if is_gemm.any() else []:
        for gemm in _gemms_of_process(timeline, work, first_row, is_gemm):
            found[gemm.shape] = _joined(found[gemm.shape], gemm) if gemm.shape in found else gemm
    gemms = found.values()
    return sorted(gemms, key=lambda gemm: (-gemm.possible_saving_ns, -gemm.time_ns))


def far_under_roofline(gemms: Sequence[Gemm], kernel_ns: float) -> list[Gemm]:
    slow = (gemm for gemm in gemms if gemm.floor_ns and gemm.floor_ns < _SLOW_SHARE * gemm.time_ns)
    return [gemm for gemm in slow if gemm.possible_saving_ns > _LEAST_LOSS * kernel_ns]


def _after_compiling(timeline: Timeline) -> list[tuple[Work, int]]:
    """Each process's work, and the row at which Inductor has timed its GEMMs. The model never runs some of those."""
    if not timeline.matching(INDUCTORS).any():
        return [(work, 0) for work in work_by_process(timeline)]
    return [
        (each.work, next((step.first_row for step in each.steps if step.excluded in (None, "detail")), 0))
        for each in find_steps(timeline)
    ]


def _gemms_of_process(timeline: Timeline, work: Work, first_row: int, is_gemm: Mask) -> Iterator[Gemm]:
    """Under autocast an operator casts its operands and calls itself again, so only the innermost calls count."""
    scopes = Scopes.of(work.threads, lambda track: (track.kind == Kind.operator) & is_gemm[track.name])
    owner = scopes.open_at(launch_moments(work))
    rows = np.flatnonzero((owner != NONE) & ~np.isin(owner, scopes.parent))
    if first_row:
        rows = rows[~_trials(timeline, work, scopes.detail[owner[rows]], rows, first_row)]
    times = np.bincount(owner[rows], (work.column("end") - work.column("start"))[rows], len(scopes))
    uses_tf32, device = np.zeros((2, len(scopes)), np.int64)
    uses_tf32[owner[rows[timeline.matching(TF32)[work.column("name")[rows]]]]] = 1
    device[owner[rows]] = devices_of(work)[rows]
    kinds = np.stack([scopes.name, scopes.detail, uses_tf32, device], axis=1)[times > 0]
    distinct, codes = np.unique(kinds, axis=0, return_inverse=True)
    gpus = {own: Gpu.of(timeline.recording.device(own, work.rank)) for own in set(distinct[:, 3].tolist())}
    totals = zip(distinct.tolist(), np.bincount(codes).tolist(), np.bincount(codes, times[times > 0]), strict=True)
    for (number, detail, tf32, own), calls, time in totals:
        name, args = timeline.names[number], timeline.details[detail].args or ""
        if shape := recorded_shape(name, args):
            cost = cost_of(name, args, Hints())
            if tf32 and shape.dtype == "f32":
                shape, cost = replace(shape, dtype="tf32"), cost and cost._replace(dtype="tf32")
            floor = gpus[own].floor(cost) if cost else None
            yield Gemm(shape, calls, int(time), calls * (_LAUNCH_NS + floor.time_ns) if floor else None)


def _trials(timeline: Timeline, work: Work, shapes: NDArray[np.int32], rows: Rows, first_row: int) -> Mask:
    """The early calls with a shape that was timed, which is to say launched again and again after a flush of the cache.

    Other early GEMMs are the program's own, such as those of a prefill.
    """
    flushes = np.flatnonzero(timeline.matching(CACHE_FLUSH)[work.column("name")[:first_row]])
    following = np.searchsorted(rows, flushes)
    is_inside = following < len(rows)
    timed = np.unique(following[is_inside][rows[following[is_inside]] - flushes[is_inside] <= _LONGEST_TRIAL])
    distinct, counts = np.unique(shapes[timed], return_counts=True)
    return (rows < first_row) & np.isin(shapes, distinct[counts > 1])


def _joined(one: Gemm, other: Gemm) -> Gemm:
    floor_ns = one.floor_ns + other.floor_ns if one.floor_ns and other.floor_ns else None
    return Gemm(one.shape, one.calls + other.calls, one.time_ns + other.time_ns, floor_ns)
