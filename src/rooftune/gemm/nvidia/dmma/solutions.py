"""The `Generator` of the DMMA kernels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from rooftune.gemm.backend import Binary, Generator, KernelSource, Rejection, Solution
from rooftune.gemm.nvidia import source
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import PATCH_X, PATCH_Y
from rooftune.gemm.nvidia.dmma import model
from rooftune.gemm.nvidia.dmma.design import Design, widest_piece
from rooftune.gemm.nvidia.dmma.plan import Plan
from rooftune.gemm.problem.definition import DType, Problem, ProblemType

_WARPS = [(x, y) for x, y in product((1, 2, 4, 8), repeat=2) if x * y <= 8]
_MOST_PATCHES_X, _MOST_PATCHES_Y = 4, 8  # of a warp
_MOST_CANDIDATES, _MOST_ALIKE = 28, 4  # in all, and with one tile
_MOST_TILES = 24  # whose pipelines and launches are weighed


def has_dmma(kind: ProblemType, card: Card) -> bool:
    """f32 is widened only where the Tensor Cores do f64 as fast as the other units do f32."""
    is_fast = kind.input.part == DType.f64 or (kind.input.part == DType.f32 and card.f64_rate >= card.f32_rate)
    return is_fast and kind.is_plain


class DmmaGenerator:
    def __init__(self, strided: Generator, card: Card) -> None:
        self._card = card
        self.tensile_parameters, self.machine_code = strided.tensile_parameters, strided.machine_code

    def from_tensile(self, type: ProblemType, parameters: Mapping[str, Any]) -> Sequence[Solution] | Rejection:
        return Rejection("a config's parameters describe other kernels")

    def candidates(self, problem: Problem) -> Sequence[Solution]:
        """First the best tiles with one pipeline, and then the best of all their pipelines."""
        x, y = (widest_piece(problem.type, matrix) for matrix in (problem.a, problem.b))
        suiting = (each for each in _tiles(problem.type, self._card) if _suits(each, problem))
        tiles = (replace(each, piece_x=x, piece_y=y) for each in suiting)
        best = sorted(tiles, key=lambda tile: min(self._launches(tile, problem).values()))[:_MOST_TILES]
        times: dict[Design, float] = {}
        for tile, depth, stages in product(best, (8, 16, 32), (3, 4)):
            times |= self._launches(replace(tile, tile_k=depth, stages=stages), problem)
        seen: Counter[tuple[int, ...]] = Counter()
        kept = []
        for design in sorted(times, key=times.__getitem__):
            sides = design.tile_x, design.tile_y
            alike = *sides, design.warps, design.tile_k, design.stream_k
            if seen[sides] < _MOST_ALIKE and not seen[alike]:
                seen.update([sides, alike])
                kept.append(design.solution(problem.type))
        return kept[:_MOST_CANDIDATES]

    def variants(self, solution: Solution, problem: Problem) -> Sequence[Solution]:
        times = self._launches(Design.of(solution), problem)
        return [min(times, key=times.__getitem__).solution(problem.type)]

    def fallback(self, type: ProblemType) -> Solution | Rejection:
        return Design(tile_x=64, tile_y=64, tile_k=8, stages=3, warps_x=2, warps_y=2).solution(type)

    def objection(self, solution: Solution) -> str:
        try:
            design = Design.of(solution)
        except msgspec.ValidationError as error:
            return str(error)
        misnamed = "" if design.name == solution.name else f"they are those of {design.name}"
        return design.objection(solution.type, self._card) or misnamed

    def serves(self, solution: Solution, problem: Problem) -> bool:
        design, kind = Design.of(solution), problem.type
        fits = design.piece_x <= widest_piece(kind, problem.a) and design.piece_y <= widest_piece(kind, problem.b)
        return solution.type == kind and fits and Plan(design, problem, self._card).is_countable

    def estimate_us(self, solution: Solution, problem: Problem) -> float:
        return model.estimate_us(Plan(Design.of(solution), problem, self._card), self._card)

    def kernels(self, solution: Solution) -> Sequence[KernelSource]:
        return [Design.of(solution).kernel(solution.type)]

    def compile(self, kernel: KernelSource) -> Binary | Rejection:
        return source.compile_kernel(kernel, self._card.target)

    def _launches(self, design: Design, problem: Problem) -> dict[Design, float]:
        """The ways to launch one kernel, with their modelled times."""
        most = design.most_blocks(problem.type, self._card)
        counts = {count for count in (1, 2, most // 2, most) if 1 <= count <= most}
        designs = (replace(design, blocks=count, stream_k=shares) for count in counts for shares in (False, True))
        plans = (Plan(each, problem, self._card) for each in designs)
        useful = (plan for plan in plans if plan.sharers or not plan.design.stream_k)
        return {plan.design: model.estimate_us(plan, self._card) for plan in useful}


@lru_cache(64)
def _tiles(kind: ProblemType, card: Card) -> list[Design]:
    """Each tile that can run, with the arrangement of each number of warps that reads least from shared memory."""
    best: dict[tuple[int, int, int], Design] = {}
    for design in sorted(_arrangements(kind), key=lambda each: each.warps_y * each.tile_x + each.warps_x * each.tile_y):
        if not design.objection(kind, card):
            best.setdefault((design.tile_x, design.tile_y, design.warps), design)
    return list(best.values())


def _arrangements(kind: ProblemType) -> Iterator[Design]:
    patches = product(range(1, _MOST_PATCHES_X + 1), range(1, _MOST_PATCHES_Y + 1))
    for (x, y), (rows, columns) in product(_WARPS, patches):
        tile_x, tile_y, tile_k = x * rows * PATCH_X, y * columns * PATCH_Y, 8 if kind.input == DType.c128 else 16
        yield Design(tile_x=tile_x, tile_y=tile_y, tile_k=tile_k, stages=3, warps_x=x, warps_y=y)


def _suits(design: Design, problem: Problem) -> bool:
    return design.tile_x < 2 * max(problem.m, PATCH_X) and design.tile_y < 2 * max(problem.n, PATCH_Y)
