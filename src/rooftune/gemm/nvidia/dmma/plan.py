"""How a DMMA kernel's blocks divide a problem."""

from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import ceil_div, round_up
from rooftune.gemm.nvidia.dmma.design import Design
from rooftune.gemm.nvidia.plan import LARGEST_COUNT
from rooftune.gemm.problem.definition import ALIGNMENT, Problem

_LEAST_SHARED_K = 32
_EVEN_PARTS = 4  # From so many blocks for a tile on, all tiles are cut at the same places and so share inputs in L2.


class Plan:
    """Whole waves of blocks take a tile each. With Stream-K, one more wave shares the steps of the other tiles."""

    def __init__(self, design: Design, problem: Problem, card: Card) -> None:
        self.design, self.problem = design, problem
        self.tiles_x, self.tiles_y = ceil_div(problem.m, design.tile_x), ceil_div(problem.n, design.tile_y)
        self.tiles, self.steps = self.tiles_x * self.tiles_y * problem.batch, ceil_div(problem.k, design.tile_k)
        self.wave = card.sm_count * design.blocks
        self.shared_tiles = self.tiles % self.wave if design.stream_k else 0
        self.span = self.share = max(self.steps, 1)
        if self.shared_tiles:
            least, parts = _LEAST_SHARED_K // design.tile_k, self.wave // self.shared_tiles
            if parts >= _EVEN_PARTS:
                self.share = max(ceil_div(self.steps, parts), least)
                self.span = max(round_up(self.steps, self.share), 1)
            else:
                self.share = max(ceil_div(self.shared_tiles * self.steps, self.wave), least)
        if self.share >= self.span:
            self.shared_tiles = 0
        self.whole_tiles = self.tiles - self.shared_tiles
        self.sharers = ceil_div(self.shared_tiles * self.span, self.share)

    @property
    def workspace(self) -> int:
        tile_bytes = self.design.tile_x * self.design.tile_y * self.problem.type.input.size
        return round_up((self.sharers + self.shared_tiles) * tile_bytes, ALIGNMENT)

    @property
    def is_countable(self) -> bool:
        problem = self.problem
        line_bytes = max(problem.lda, problem.ldb) * problem.type.input.size
        counts = problem.m, problem.n, problem.k, self.tiles + self.wave, (self.shared_tiles + 1) * self.span
        return max(*counts, line_bytes // 2) <= LARGEST_COUNT
