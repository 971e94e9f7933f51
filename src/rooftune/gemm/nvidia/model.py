"""The cost model: about how long a plan takes, with its inputs in DRAM and other kernels before and after it."""

from dataclasses import dataclass
from functools import lru_cache

from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import Design, Family, ceil_div, promotes
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.problem.definition import ALIGNMENT, DType, Problem, ProblemType

# A cluster cannot span two GPCs. These are the SMs, out of 132, that clusters of 1, 2, 3 ... blocks can fill.
_FILLED = (132, 132, 117, 120, 110, 102, 105, 120)


@dataclass(frozen=True)
class Costs:
    """Fitted to timings of an H200. Clocks are SM cycles."""

    launch_us: float = 0.75
    exposed_launch_us: float = 0.908  # added if the next kernel's launch cannot overlap this one
    dram_share: float = 0.874  # of the published bandwidth
    l2_bytes_per_clock: float = 48.0  # for each SM, when all read at once
    pull_bytes_per_clock: float = 104.0  # the bandwidth from L2 to one SM
    multicast_share: float = 0.354  # the cost of a byte that arrives by multicast, relative to a direct load
    load_clocks: float = 1960.0  # the latency of loading one pipeline stage
    dram_clocks: float = 1390.0  # added to that latency if the data comes from DRAM
    step_clocks: float = 235.0  # the minimum time of one pipeline stage
    tile_clocks: float = 897.0
    multicast_us: float = 0.00719  # for each other block of a multicast group
    staged_clocks: float = 0.087  # for each output of the last tile
    plain_clocks: float = 0.132  # for each output that is stored from registers
    unaligned_clocks: float = 0.245  # added for each unaligned output of a staged epilogue
    c_clocks: float = 0.42  # for each element of C
    paired_c_clocks: float = 0.18  # the same, where a lane's elements are adjacent in memory
    fetched_c_clocks: float = 0.11  # the same, where they are loaded during the last steps
    cluster_sum_us: float = 0.057
    cluster_sum_clocks: float = 0.402  # for each partial sum
    extra_kernel_us: float = 0.845
    partial_bytes_per_us: float = 2.91e6
    multistage_share: float = 0.7  # of the Tensor Cores' rate
    finisher_issue: float = 0.55  # the instructions that a lone finisher warp issues in a clock. This one is assumed.
    promotion_clocks: float = 150.0  # the latencies around a group of MMAs whose sum is promoted. Assumed.
    buffer_clocks: float = 600.0  # that a chunk of promoted sums waits for a buffer. Assumed.
    sharpness: float = 3.9  # the p of the p-norm that combines the limits: the higher, the more the slowest decides


COSTS = Costs()


@lru_cache(64)  # a search estimates thousands of designs for one problem
def _bytes(problem: Problem) -> int:
    return problem.bytes


def resident_blocks(design: Design, type: ProblemType, card: Card) -> int:
    by_registers = design.register_blocks(type) if design.family == Family.wgmma else 512 // design.threads
    return 2 if by_registers > 1 and design.shared_bytes(type) <= card.shared_bytes_for(2) else 1


def usable_sms(cluster: int, card: Card) -> int:
    return max(card.sm_count * _FILLED[cluster - 1] // _FILLED[0] // cluster, 1) * cluster


def would_crowd(plan: LaunchPlan, card: Card) -> bool:
    """Whether blocks that start while the previous kernel runs could share an SM while other SMs stay idle.

    That makes one run of a kernel 40% slower than another, so such blocks are given an SM each.
    """
    usable = usable_sms(plan.design.cluster, card)
    return plan.design.family == Family.wgmma and usable < 2 * plan.items * plan.design.cluster <= 2 * usable


def estimate_us(plan: LaunchPlan, card: Card, costs: Costs = COSTS) -> float:
    design, problem = plan.design, plan.problem
    dram_rate = card.bytes_per_us * costs.dram_share
    if not (plan.steps and plan.items):
        return costs.launch_us + _bytes(problem) / dram_rate
    resident = 1 if would_crowd(plan, card) else resident_blocks(design, problem.type, card)
    blocks = plan.items * design.cluster
    usable = usable_sms(design.cluster, card)
    rounds = ceil_div(blocks, usable)
    together = min(rounds, resident)

    exposed, hidden = _output_clocks(plan, costs)
    bounds_us = [clocks / card.clock_mhz for clocks in _loop_clocks(plan, card, costs, rounds, together)]
    if problem.beta and problem.ldc:  # A bias costs next to nothing.
        hidden += design.tile_x * design.tile_y * _c_clocks(plan, costs)
    bounds_us[0] += rounds * hidden / card.clock_mhz
    bounds_us.append(_bytes(problem) / dram_rate)
    finishing_us = _finishing_clocks(plan, costs) / card.clock_mhz
    bounds_us.append((rounds - 1) * finishing_us)
    time: float = sum(bound**costs.sharpness for bound in bounds_us) ** (1 / costs.sharpness)
    time += (1 if design.has_staged_epilogue(problem.type) else rounds / together) * exposed / card.clock_mhz
    time += finishing_us  # Nothing hides the last tile's.
    next_has_room = resident > together or 2 * blocks <= usable
    time += (
        costs.launch_us
        + costs.exposed_launch_us * (not next_has_room)
        + costs.multicast_us * (design.multicast_size - 1)
    )
    if design.cluster_k > 1:
        time += costs.cluster_sum_us * rounds / together
    if partial_bytes := plan.partial_bytes + plan.reduction_bytes:
        time += costs.extra_kernel_us + partial_bytes / costs.partial_bytes_per_us
    if copied := plan.copy_bytes:
        time += costs.extra_kernel_us + 2 * copied / dram_rate
    return time


def _c_clocks(plan: LaunchPlan, costs: Costs) -> float:
    design, problem = plan.design, plan.problem
    if not design.swap:
        return costs.c_clocks
    is_fetched = design.has_staged_epilogue(problem.type) and problem.c.alignment == ALIGNMENT and problem.m % 8 == 0
    return costs.fetched_c_clocks if is_fetched else costs.paired_c_clocks


def _loop_clocks(plan: LaunchPlan, card: Card, costs: Costs, rounds: int, together: int) -> list[float]:
    """The main loop's time under each limit alone: the MMAs, an SM's load bandwidth, the pipeline's depth, and L2."""
    design, problem = plan.design, plan.problem
    whole_rounds = ceil_div(plan.whole_tiles, design.wave or 1)
    steps = whole_rounds * plan.steps + (rounds - whole_rounds) * ceil_div(plan.steps, plan.parts)
    pulled = _loaded_bytes(plan, costs.multicast_share)
    l2_bytes = plan.tiles * design.multicast_size * plan.steps * pulled
    step_clocks = max(_mma_clocks(design, problem.type, card, costs), costs.step_clocks / together)
    latency = costs.load_clocks + costs.dram_clocks * min(_bytes(problem) / l2_bytes, 1)
    return [
        steps * step_clocks + rounds * costs.tile_clocks,
        steps * pulled / costs.pull_bytes_per_clock,
        steps * latency / (design.stages - 1) / together,
        l2_bytes / (costs.l2_bytes_per_clock * card.sm_count),
    ]


def _loaded_bytes(plan: LaunchPlan, shared_cost: float) -> float:
    """The bytes that a block loads for one stage. Rows outside the matrix cost nothing."""
    design = plan.design
    lines_y = design.loaded_y(plan.problem.type)
    sides = (
        (design.tile_x, plan.extent_x, design.cluster_y),
        (lines_y, plan.extent_y * plan.problem.type.products, design.cluster_x),
    )
    rows = sum(min(tile, extent) * (1 + shared_cost * (sharers - 1)) / sharers for tile, extent, sharers in sides)
    return rows * design.tile_k * plan.problem.type.input.size


def _mma_clocks(design: Design, type: ProblemType, card: Card, costs: Costs) -> float:
    """The time for one stage: its arithmetic or, if longer, reading it from shared memory at 128 bytes a clock."""
    arithmetic = design.tile_x * design.tile_y * design.tile_k / card.multiply_adds(type.input)
    if design.family == Family.wgmma:
        rows_read = design.tile_x + design.consumers * design.tile_y
        if promotes(type):
            arithmetic = max(arithmetic, _promoting_clocks(design, type, costs, arithmetic))
        return max(arithmetic, rows_read * design.tile_k * type.input.size / 128)
    rows_read = design.warps_y * design.tile_x + design.warps_x * design.tile_y
    if type.input == DType.f32:
        rows_read *= 3  # each lane reads its own copy, and a broadcast saves only part of that
    reading = (rows_read + design.tile_x + design.tile_y) * design.tile_k * type.input.size / 128
    return max(arithmetic * max(1, 128 / design.threads), reading) / costs.multistage_share + costs.step_clocks


def _promoting_clocks(design: Design, type: ProblemType, costs: Costs, arithmetic: float) -> float:
    """One consumer's time for a stage of promoted sums: its own MMAs, and then their additions."""
    layers = design.tile_k / 128
    additions = design.tile_y * layers * (2 if design.scale_blocks(type)[1] == 1 else 1)
    if design.consumers == 1:  # Another block may multiply meanwhile.
        return arithmetic + additions * (design.register_blocks(type) == 1)
    return arithmetic / design.consumers + additions + layers * design.pieces(type) * costs.promotion_clocks


def _finishing_clocks(plan: LaunchPlan, costs: Costs) -> float:
    """The time of a fused kernel's finishers for one tile. Each of an SM's four schedulers has a quarter."""
    design, fused = plan.design, plan.problem.type.fused
    if not fused:
        return 0
    elements = design.tile_x * 64 * ceil_div(plan.width, 64) / 128
    addressing = 1 + (len(fused.operands) + len(fused.outputs)) / 2
    return elements * (fused.instructions + addressing) / min(costs.finisher_issue * design.finishers, 0.9)


def _output_clocks(plan: LaunchPlan, costs: Costs) -> tuple[float, float]:
    """The clocks of one tile's epilogue: those in which the Tensor Cores idle, and those that slow the next tile."""
    design, problem = plan.design, plan.problem
    outputs = design.tile_x * design.tile_y
    if problem.type.fused:  # Shared memory takes 128 bytes a clock.
        return 0, 2 * outputs / 128
    if design.cluster_k > 1:
        return outputs * (costs.cluster_sum_clocks + costs.plain_clocks / design.cluster_k), 0
    if plan.slices > 1:
        return outputs * costs.staged_clocks, 0
    if not design.has_staged_epilogue(problem.type):
        return outputs * costs.plain_clocks, 0
    unaligned = outputs * costs.unaligned_clocks * (problem.d.alignment < ALIGNMENT)
    waiting = ceil_div(design.tile_y, 64) - design.buffers if promotes(problem.type) else 0
    return outputs * costs.staged_clocks + unaligned, unaligned / 2 + waiting * costs.buffer_clocks
