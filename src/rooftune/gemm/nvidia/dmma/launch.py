"""Enqueues a DMMA kernel, and the sum of its shares if it has any."""

import ctypes

from rooftune.cuda import driver
from rooftune.gemm.nvidia import arguments
from rooftune.gemm.nvidia.arguments import divisor
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import ceil_div
from rooftune.gemm.nvidia.direct.launch import CallLaunch, call_structure, matrices_of
from rooftune.gemm.nvidia.dmma.plan import Plan
from rooftune.gemm.nvidia.steps import Step

_BAND_COLUMNS = 1024  # the width of the tile swizzle
_SUM_THREADS, _SUMS_EACH, _SHARES_AT_ONCE, _MOST_WAYS = 256, 2, 4, 32


class DmmaLaunch(CallLaunch):
    def __init__(self, gpu: driver.Device, card: Card, plan: Plan, module: driver.Module) -> None:
        design, problem, early = plan.design, plan.problem, card.capability >= 90
        super().__init__(gpu, problem, plan.workspace)
        sizes = {"whole_tiles": plan.whole_tiles, "m": problem.m, "n": problem.n, "k": problem.k}
        shares = {"span": divisor(plan.span), "share": divisor(plan.share)}
        call = call_structure(self._scalar, (arguments.Divisor, "span share"), (ctypes.c_int32, "whole_tiles m n k"))
        template = call(schedule=_schedule(plan), **matrices_of(problem), **shares, **sizes)
        kernel = module.kernel(design.entry_name(problem.type), gpu.shared_bytes_per_block)
        # Asking for more than another block would leave spreads the blocks evenly over the SMs.
        kernel.shared_bytes = max(design.shared_bytes(problem.type), card.shared_bytes // (design.blocks + 1))
        grid = plan.whole_tiles + plan.sharers
        self._steps = [Step(kernel, template, self._places, grid, (32 * design.warps, 1, 1), 1, early)]
        if plan.sharers:
            area = design.tile_x * design.tile_y
            ways = min(1 << (ceil_div(plan.span, plan.share * _SHARES_AT_ONCE) - 1).bit_length(), _MOST_WAYS)
            abreast = min(_SUM_THREADS // ways, (area & -area) // _SUMS_EACH)
            grid = plan.shared_tiles * area // (abreast * _SUMS_EACH)
            summing = Step(module.kernel("sum_shares"), template, self._places, grid, (abreast, ways, 1), 1, early)
            self._steps.append(summing)


def _schedule(plan: Plan) -> ctypes.Structure:
    band = max(min(_BAND_COLUMNS // plan.design.tile_y, plan.tiles_y), 1)
    return arguments.schedule(plan.tiles, plan.tiles_x, plan.tiles_y, band, plan.steps)
