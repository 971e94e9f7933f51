"""The cost model of the DMMA kernels."""

import math
from dataclasses import dataclass

from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import ceil_div
from rooftune.gemm.nvidia.dmma.plan import Plan
from rooftune.gemm.problem.definition import ALIGNMENT, DType

_SCHEDULERS = 4


@dataclass(frozen=True)
class Costs:
    """Clocks are SM cycles."""

    launch_us: float = 1.5
    dram_share: float = 0.87  # of the published bandwidth
    l2_bytes_per_clock: float = 40.0  # for each SM
    element_clocks: float = 0.1  # of shared memory and L1, for one copy of under 16 bytes
    conversions_per_clock: float = 16.0  # from f32 to f64
    lone_warp: float = 0.2  # the share of its time that a warp loses, if its scheduler has no other
    step_clocks: float = 80.0  # around the barrier
    load_clocks: float = 1200.0  # the latency of loading one stage
    tile_clocks: float = 1500.0  # to fill the pipeline
    output_clocks: float = 0.25  # for each 8 bytes of a tile
    sum_us: float = 1.5
    partial_bytes_per_us: float = 3e6
    sharpness: float = 5.0  # the p of the p-norm that combines the limits


COSTS = Costs()


def estimate_us(plan: Plan, card: Card, costs: Costs = COSTS) -> float:
    design, problem = plan.design, plan.problem
    waves, rest = divmod(plan.whole_tiles, plan.wave)
    clocks = waves * _wave_clocks(plan, card, costs, design.blocks, plan.steps, 1)
    if rest:
        clocks += _wave_clocks(plan, card, costs, ceil_div(rest, card.sm_count), plan.steps, 1)
    if plan.sharers:
        tiles = 2 if plan.span % plan.share else 1
        clocks += _wave_clocks(plan, card, costs, ceil_div(plan.sharers, card.sm_count), plan.share, tiles)
    dram_us = problem.bytes / (card.bytes_per_us * costs.dram_share)
    summing_us = costs.sum_us + plan.workspace / costs.partial_bytes_per_us if plan.sharers else 0
    return costs.launch_us + _combined(costs, clocks / card.clock_mhz, dram_us) + summing_us


def _wave_clocks(plan: Plan, card: Card, costs: Costs, together: int, steps: int, tiles: int) -> float:
    """For so many blocks on an SM, each with so many steps in so many tiles."""
    design, problem = plan.design, plan.problem
    warps = design.warps * together / _SCHEDULERS
    busy = together * _step_clocks(plan, card, costs) * (1 + costs.lone_warp / max(warps, 1) ** 2) / min(warps, 1)
    step = _combined(costs, busy + costs.step_clocks / together, costs.load_clocks / (design.stages - 1.5))
    outputs = design.tile_x * design.tile_y * problem.type.input.size / 8 * (1 + bool(problem.beta))
    return steps * step + tiles * (costs.tile_clocks / together + outputs * costs.output_clocks * math.sqrt(together))


def _step_clocks(plan: Plan, card: Card, costs: Costs) -> float:
    """What one stage takes of an SM: of its Tensor Cores, shared memory, conversions, and bandwidth from L2."""
    design, problem, dtype = plan.design, plan.problem, plan.problem.type.input
    parts, read = 1 + dtype.is_complex, design.warps_y * design.tile_x + design.warps_x * design.tile_y
    moving = (read + design.warps_y * design.tile_x * (dtype == DType.c128)) * dtype.size / 128
    for side, piece in ((design.tile_x, design.piece_x), (design.tile_y, design.piece_y)):
        moving += side * (dtype.size / 128 + costs.element_clocks / piece * (piece * dtype.size < ALIGNMENT))
    return design.tile_k * _combined(
        costs,
        design.tile_x * design.tile_y * parts**2 / card.f64_rate,
        moving,
        read * parts / costs.conversions_per_clock * (dtype.part == DType.f32),
        (min(design.tile_x, problem.m) + min(design.tile_y, problem.n)) * dtype.size / costs.l2_bytes_per_clock,
    )


def _combined(costs: Costs, *limits: float) -> float:
    return float(sum(limit**costs.sharpness for limit in limits) ** (1 / costs.sharpness))
