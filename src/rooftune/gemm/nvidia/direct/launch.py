"""Enqueues a direct kernel, and the sum of its slices if K is split."""

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from rooftune.cuda import driver
from rooftune.gemm.backend import Packed
from rooftune.gemm.nvidia import arguments
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import ceil_div, round_up
from rooftune.gemm.nvidia.direct.design import entry_name, shared_bytes
from rooftune.gemm.nvidia.direct.model import partial_bytes
from rooftune.gemm.nvidia.launch import schedule
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.nvidia.steps import WORKSPACE, A, B, C, D, Place, Step, pack
from rooftune.gemm.problem.definition import ALIGNMENT, DType, Problem

_SUM_THREADS, _MOST_WAYS, _SLICES_AT_ONCE = 256, 16, 8
_PARTS: dict[DType, Any] = {DType.f32: ctypes.c_float, DType.f64: ctypes.c_double, DType.i32: ctypes.c_int32}


def matrices_of(problem: Problem) -> dict[str, ctypes.Structure]:
    matrices = zip("abcd", problem.matrices, strict=True)
    return {name: arguments.Operand(0, each.ld, each.stride) for name, each in matrices}


@cache
def call_structure(scalar: DType, *own_fields: tuple[Any, str]) -> type[ctypes.Structure]:
    """`Call` of direct.cuh or dmma.cuh, which differ only after the schedule."""
    return arguments.structure(
        "Call",
        (_PARTS[scalar.part] * (1 + scalar.is_complex), "alpha beta"),
        (arguments.Operand, "a b c d"),
        (ctypes.c_uint64, "partials"),
        (arguments.Schedule, "schedule"),
        *own_fields,
    )


class CallLaunch:
    """Kernels whose one argument starts with alpha, beta, the four matrices and the partial sums."""

    _steps: list[Step]

    def __init__(self, gpu: driver.Device, problem: Problem, workspace: int) -> None:
        self._gpu, self._scalar, self.workspace = gpu, problem.type.scalar, workspace
        self._places = {f"{name}.first": Place(array) for name, array in zip("abcd", (A, B, C, D), strict=True)}
        self._places |= {"partials": Place(WORKSPACE)} if workspace else {}

    def __call__(self, a: int, b: int, c: int, d: int, alpha: Any, beta: Any, workspace: int, stream: int) -> None:
        with self._gpu.current():
            for step, filled in self._filled((a, b, c, d, workspace), alpha, beta):
                step.enqueue(filled, stream)

    def packed(self, a: int, b: int, c: int, d: int, alpha: Any, beta: Any) -> Packed:
        steps = [step.packed(filled) for step, filled in self._filled((a, b, c, d, 0), alpha, beta)]
        return pack(int(self._gpu.context), steps)

    def _filled(self, addresses: Sequence[int], alpha: Any, beta: Any) -> Iterator[tuple[Step, Any]]:
        for step in self._steps:
            filled = step.arguments(addresses)
            filled.alpha, filled.beta = self._parts(alpha), self._parts(beta)
            yield step, filled

    def _parts(self, scalar: Any) -> tuple[float, ...]:
        if self._scalar.is_complex:
            return scalar.real, scalar.imag
        return (int(scalar) if self._scalar.is_integer else scalar,)


class DirectLaunch(CallLaunch):
    def __init__(self, gpu: driver.Device, card: Card, plan: LaunchPlan, module: driver.Module) -> None:
        design, problem, early = plan.design, plan.problem, card.capability >= 90
        super().__init__(gpu, problem, round_up(partial_bytes(plan), ALIGNMENT))
        sizes = {"m": problem.m, "n": problem.n, "k": problem.k, "batches": problem.batch}
        call = call_structure(self._scalar, (ctypes.c_int32, "m n k batches"))
        template = call(schedule=schedule(plan), **matrices_of(problem), **sizes)
        kernel = module.kernel(entry_name(design, problem.type), shared_bytes(design, problem.type))
        self._steps = [Step(kernel, template, self._places, plan.items, (design.threads, 1, 1), 1, early)]
        if self.workspace:
            ways = min(1 << (ceil_div(plan.slices, _SLICES_AT_ONCE) - 1).bit_length(), _MOST_WAYS)
            block = _SUM_THREADS // ways, ways, 1
            grid = ceil_div(problem.outputs, block[0])
            self._steps.append(Step(module.kernel("sum_slices"), template, self._places, grid, block, 1, early))
