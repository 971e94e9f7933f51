"""The designs worth trying for a problem. They follow from its sizes and the card, never from a list of shapes."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product

from msgspec.structs import replace

from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import (
    LINE_BYTES,
    MOST_CLUSTER_BLOCKS,
    Design,
    Family,
    can_use_wgmma,
    ceil_div,
    promotes,
    sides_along_x,
)
from rooftune.gemm.nvidia.model import estimate_us, usable_sms, would_crowd
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.problem.definition import SCALE_BLOCK, Problem, ProblemType

_MOST_CANDIDATES = 64
_SLOWEST = 1.4  # Candidates that the model rates this many times slower than the best are dropped.
_MOST_ALIKE = 4
_MOST_MIRRORED = 6  # Only the best few designs are also tried with M and N swapped at an equal estimate.
_MOST_STAGES = 20
_LONG_US = 100  # A kernel of at least this duration reaches the power limit while it is timed.
_LEAST_TAIL_STEPS, _MOST_TAIL_SLICES = 4, 32
_MULTICAST_SHAPES = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_MULTISTAGE_SIDES = (16, 32, 64, 128, 256)


def shortlist(problem: Problem, card: Card) -> list[Design]:
    """The best designs by the cost model. Few of each kind are kept, since the model's errors are alike for them."""
    plans = (LaunchPlan(design, problem) for design in designs(problem, card))
    times = {plan.design: estimate_us(plan, card) for plan in plans if plan.is_countable}
    ranked = sorted(times, key=times.__getitem__)
    seen: Counter[object] = Counter()
    kept: list[Design] = []
    for design in ranked:
        # Long kernels are timed at the power limit, where the low clock hides multicast's gain. So prefer multicast.
        shared = (times.get(each, math.inf) for each in (replace(design, cluster_x=2), replace(design, cluster_y=2)))
        if design.multicast_size == 1 and _LONG_US < min(shared) <= times[design]:
            continue
        if len(kept) >= _MOST_MIRRORED and design.swap and times.get(replace(design, swap=False)) == times[design]:
            continue
        kind: tuple[int, ...] = (
            design.tile_x,
            design.tile_y.bit_length(),
            design.swap,
            design.cluster_k > 1,
            design.slices > 1,
        )
        kind += (design.finishers, design.wave > 0)
        seen[kind] += 1
        if seen[kind] <= _MOST_ALIKE and times[design] <= _SLOWEST * times[ranked[0]]:
            kept.append(design)
    return list(islice(_with_turns(kept) if promotes(problem.type) else kept, _MOST_CANDIDATES))


def _with_turns(ranked: list[Design]) -> Iterator[Design]:
    """The model cannot tell whether strict turns help, so the best design of each width is tried with them too."""
    widths = set()
    for design in ranked:
        yield design
        if design.consumers == 2 and design.family == Family.wgmma and (width := design.tile_y // 64) not in widths:
            widths.add(width)
            yield replace(design, in_turns=True)


def designs(problem: Problem, card: Card) -> list[Design]:
    family = _wgmma_designs if can_use_wgmma(problem.type, card) else _multistage_designs
    return [design for design in dict.fromkeys(family(problem, card)) if not design.objection(problem.type, card)]


def variants(design: Design, problem: Problem, card: Card) -> list[Design]:
    """The best of the designs that differ only in what a launch can choose: the cluster, the split and the stages."""
    plain = replace(design, cluster_x=1, cluster_y=1, cluster_k=1, slices=1, wave=0, start_next_early=False)
    shapes = _MULTICAST_SHAPES if design.family == Family.wgmma else _MULTICAST_SHAPES[:1]
    split = (each for x, y in shapes for each in _splits(replace(plain, cluster_x=x, cluster_y=y), problem, card))
    alike = [each for each in split if (each.cluster_k > 1, each.wave > 0) == (design.cluster_k > 1, design.wave > 0)]
    if design.family == Family.wgmma:
        stages = min(design.most_stages(problem.type, card), _MOST_STAGES)
        alike = [replace(each, stages=stages, prefetch=max(2, stages // 3)) for each in alike]
    plans = sorted((LaunchPlan(each, problem) for each in alike), key=lambda plan: estimate_us(plan, card))
    return list(islice((plan.design for plan in plans if not plan.design.objection(problem.type, card)), 1))


def fallback(type: ProblemType, card: Card) -> Design:
    """A design that suits large problems, since a poor choice costs most there."""
    if can_use_wgmma(type, card):
        return wgmma_design(64 if type.scale_blocks == (1, 1) else 128, 128, LINE_BYTES // type.input.size, type, card)
    return multistage_design(64 if type.input.size == 8 else 128, 128, max(16, 64 // type.input.size), 3, type, card)


def wgmma_design(tile_m: int, tile_n: int, tile_k: int, type: ProblemType, card: Card) -> Design:
    """A design with all the stages that fit. The longer side goes on y, where wgmma reads least for each MMA."""
    swap = tile_m not in (64, 128) or (tile_n in (64, 128) and tile_n < tile_m)
    if type.fused or type.grouped or type.scale_blocks:
        swap = type.scale_blocks != (1, SCALE_BLOCK)  # y takes the side whose scales come in blocks.
    tile_x, tile_y = (tile_n, tile_m) if swap else (tile_m, tile_n)
    design = Design(family=Family.wgmma, tile_x=tile_x, tile_y=tile_y, tile_k=tile_k, stages=2, swap=swap, prefetch=2)
    design = replace(design, finishers=int(bool(type.fused)))
    return replace(design, stages=max(2, min(design.most_stages(type, card), 8)))


def multistage_design(tile_m: int, tile_n: int, tile_k: int, stages: int, type: ProblemType, card: Card) -> Design:
    """A design with the valid arrangement of warps that reads least from shared memory."""
    base = Design(family=Family.multistage, tile_x=tile_m, tile_y=tile_n, tile_k=tile_k, stages=stages)
    options = [replace(base, warps_x=x, warps_y=y) for x, y in product((1, 2, 4, 8), repeat=2) if x * y <= 8]

    def demerits(design: Design) -> tuple[bool, int, int, int]:
        reading = design.warps_y * tile_m + design.warps_x * tile_n
        broken = design.objection(type, card)
        # If none is valid, take eight warps, which give the most helpful error message.
        return bool(broken), -design.threads if broken else 0, -min(design.threads, 128), reading

    return min(options, key=demerits)


def _wgmma_designs(problem: Problem, card: Card) -> Iterator[Design]:
    type = problem.type
    line = LINE_BYTES // type.input.size
    swaps, finishers = (True,) if type.fused or type.grouped else (False, True), (1, 2) if type.fused else (0,)
    for swap, tile_x, finishing in product(swaps, sides_along_x(type), finishers):
        extent_x, extent_y = (problem.n, problem.m * type.products) if swap else (problem.m, problem.n)
        if 0 < extent_x <= tile_x - 64:
            continue
        for tile_y, (cluster_x, cluster_y) in product(_widths(extent_y, type), _MULTICAST_SHAPES):
            if extent_x <= tile_x * (cluster_x - 1) or extent_y <= tile_y * (cluster_y - 1):
                continue
            tile = Design(family=Family.wgmma, tile_x=tile_x, tile_y=tile_y, tile_k=line, stages=2, swap=swap)
            tile = replace(tile, cluster_x=cluster_x, cluster_y=cluster_y, finishers=finishing)
            # Strips of 16 would fit more widths, but TMA is so slow on them that such kernels lose a fifth.
            for design in _splits(replace(tile, narrow=tile.loaded_y(type) - tile_y == 32), problem, card):
                yield from _pipelines(design, problem, card)


def _widths(extent: int, type: ProblemType) -> list[int]:
    """For each number of tiles along y, the narrowest that cover it; and the widths that multicast and int8 need."""
    found: dict[tuple[int, int], int] = {}
    for unit in (8, 16):
        for width in range(256, 0, -unit):
            found[unit, ceil_div(extent, width)] = width
    widths = {width for width in found.values() if width <= 64 or width % 16 == 0}
    if type.fused or type.grouped or type.scale_blocks:  # These work in chunks of 64 or blocks of 128.
        widths |= {width for width in (32, 64, 128, 192, 256) if width < 2 * extent or width in (64, 128)}
    return sorted(widths)


def _splits(design: Design, problem: Problem, card: Card) -> Iterator[Design]:
    """The design, and its variants with K split just far enough to give idle SMs work."""
    yield design
    plan = LaunchPlan(design, problem)
    blocks = max(plan.items * design.multicast_size, 1)
    if problem.type.fused or problem.type.grouped:
        return
    if 2 * blocks > card.sm_count:
        yield from _split_tails(plan, card)
        return
    yield replace(design, slices=max(1, min(card.sm_count // blocks, plan.steps // 2)))
    if design.family != Family.wgmma:
        yield replace(design, slices=max(1, min(2 * card.sm_count // blocks, plan.steps // 2)))
        return
    for cluster_k in range(2, min(MOST_CLUSTER_BLOCKS // design.multicast_size, plan.steps) + 1):
        room = usable_sms(cluster_k * design.multicast_size, card) // (blocks * cluster_k)
        if room:
            yield replace(design, cluster_k=cluster_k)
        if (slices := min(room, plan.steps // (2 * cluster_k))) > 1 and cluster_k in (2, 4, 8):
            yield replace(design, cluster_k=cluster_k, slices=slices)


def _split_tails(plan: LaunchPlan, card: Card) -> Iterator[Design]:
    """The design with K split in the tiles of its last wave, where that wave would leave many SMs idle for long."""
    design = plan.design
    # How many larger clusters or smaller blocks run at once is not the same on all GPUs of a model.
    if design.family != Family.wgmma or design.cluster > 2 or design.register_blocks(plan.problem.type) > 1:
        return
    wave = card.sm_count // design.cluster
    if tail := plan.tiles % wave:
        most = min(plan.steps // _LEAST_TAIL_STEPS, _MOST_TAIL_SLICES)
        slices = min(wave // tail if 2 * tail <= wave else 3 if 3 * tail <= 2 * wave else 1, most)
        if slices > 1:
            yield replace(design, slices=slices, wave=wave)


def _pipelines(design: Design, problem: Problem, card: Card) -> Iterator[Design]:
    """The design with all the stages that fit, and with fewer, which leaves room for a block of the next kernel."""
    plan = LaunchPlan(design, problem)
    steps = plan.steps if plan.whole_tiles else ceil_div(plan.steps, plan.parts)
    is_tiny = steps <= 2 and 2 * plan.items * design.cluster <= card.sm_count
    for resident in range(1, 2 if would_crowd(plan, card) else design.register_blocks(problem.type) + 1):
        for chosen in _buffers(design, problem.type, card, resident, steps):
            if (stages := min(chosen.most_stages(problem.type, card, resident), _MOST_STAGES)) >= 3:
                yield replace(chosen, stages=stages, prefetch=max(2, stages // 3), start_next_early=is_tiny)


def _buffers(design: Design, type: ProblemType, card: Card, resident: int, steps: int) -> list[Design]:
    """The ways worth trying to divide shared memory between the outputs' buffers and the stages."""
    lean, roomy = replace(design, lean=True), replace(design, roomy=True)
    stages, lean_stages = (each.most_stages(type, card, resident) for each in (design, lean))
    may_be_lean = stages < min(lean_stages, 8) and steps >= 16
    if not (promotes(type) and design.has_staged_epilogue(type)):
        return [lean if may_be_lean else design]
    # Promoted sums wait for a buffer, where others stay in registers, so a stage may be worth less than a buffer.
    if design.tile_y <= 128:
        return [design] + [lean] * may_be_lean
    return [roomy] + [design] * (roomy.most_stages(type, card, resident) < stages) + [lean] * may_be_lean


def _multistage_designs(problem: Problem, card: Card) -> Iterator[Design]:
    size = problem.type.input.size
    depths = (16, 32) if size > 2 else (64 // size, 128 // size)
    for tile_m, tile_n, tile_k in product(_MULTISTAGE_SIDES, _MULTISTAGE_SIDES, depths):
        if all(tile == 16 or tile < 2 * extent for tile, extent in ((tile_m, problem.m), (tile_n, problem.n))):
            for stages in (3, 4) if tile_k == depths[0] else (3,):
                yield from _splits(multistage_design(tile_m, tile_n, tile_k, stages, problem.type, card), problem, card)
