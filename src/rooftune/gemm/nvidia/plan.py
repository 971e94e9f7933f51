"""How a design lays one problem out: its operands, its items of work and its workspace."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from rooftune.gemm.nvidia.design import LINE_BYTES, PATCH_X, PATCH_Y, Design, ceil_div, round_up
from rooftune.gemm.problem.definition import ALIGNMENT, Grouping, Matrix, Problem
from rooftune.gemm.problem.epilogue import Extent

# Kernels count elements along one index, items, patches and copied pieces in 31 bits, with room for a last tile.
LARGEST_COUNT = 2**31 - 2**20
_WORKSPACE_ALIGNMENT = 256
_MOST_TAIL_WAVES = 2  # This bounds the workspace at sizes that a design was not made for.


class Patches(NamedTuple):
    """A batch of matrices, counted in the patches in which warps hold their sums."""

    x: int
    y: int
    batches: int

    @property
    def size(self) -> int:
        return self.x * self.y * self.batches


@dataclass(frozen=True, slots=True)
class Operand:
    """A or B as a kernel reads it: a batch of matrices whose lines start at aligned addresses."""

    source: Matrix
    length: int  # of a line, in elements
    lines: int
    matrices: int  # 1 if the whole batch shares one
    ld: int
    stride: int
    copied: bool  # into the workspace, before the GEMM
    transposed: bool  # by that copy

    @classmethod
    def of(cls, source: Matrix, transposed: bool = False) -> Self:
        size = source.dtype.size
        length, lines = (source.columns, source.rows) if transposed else (source.rows, source.columns)
        matrices = source.batch if source.stride else 1
        copied = transposed or source.alignment < ALIGNMENT or (lines > 1 and source.ld < length)
        # TMA is fastest on whole cache lines.
        padded = round_up(length * size, LINE_BYTES if length * size > LINE_BYTES // 2 else ALIGNMENT) // size
        ld = padded if copied or lines == 1 else source.ld
        stride = ld * lines if copied or matrices == 1 else source.stride
        return cls(source, length, lines, matrices, ld, stride, copied, transposed)

    @property
    def pieces_per_line(self) -> int:
        return ceil_div(self.length * self.source.dtype.size, ALIGNMENT)

    @property
    def copied_pieces(self) -> int:
        return self.pieces_per_line * self.lines * self.matrices if self.copied else 0

    @property
    def copy_bytes(self) -> int:
        size = self.stride * self.matrices * self.source.dtype.size if self.copied else 0
        return round_up(size, _WORKSPACE_ALIGNMENT)


@lru_cache(64)  # a search plans thousands of designs for one problem
def _operands(problem: Problem, swap: bool, given: tuple[bool, bool], read: tuple[bool, bool]) -> tuple[Operand, ...]:
    """The operands x and y. `given` and `read` say whether K is contiguous in the caller's and the kernel's view."""
    x, y = (problem.b, problem.a) if swap else (problem.a, problem.b)
    return Operand.of(x, given[0] != read[0]), Operand.of(y, given[1] != read[1])


class LaunchPlan:
    """An item of work is one tile of a whole cluster, for one slice of K of one matrix of the batch."""

    def __init__(self, design: Design, problem: Problem) -> None:
        self.design, self.problem = design, problem
        type = problem.type
        self.x, self.y = _operands(problem, design.swap, design.given_k_major(type), design.k_major(type))
        self.extent_x, self.extent_y = (problem.n, problem.m) if design.swap else (problem.m, problem.n)
        self.tiles_x = ceil_div(self.extent_x, design.tile_x * design.cluster_x)
        self.width = design.tile_y // type.products  # of a tile's outputs
        self.tiles_y = ceil_div(self.extent_y, self.width * design.cluster_y)
        self.steps = ceil_div(problem.k, design.tile_k)
        # Only the kernel knows the groups. These are the counts to expect, with half a tile or step wasted in each.
        if type.grouped == Grouping.n:
            self.tiles_x = min(max(self.tiles_x + problem.batch // 2, problem.batch), problem.n)
        elif type.grouped == Grouping.k and self.steps:
            self.steps = ceil_div(self.steps + problem.batch // 2, max(problem.batch, 1))
        self.slices = max(1, min(design.slices, self.steps // design.cluster_k))  # none may be empty
        self.tiles = self.tiles_x * self.tiles_y * problem.results
        self.whole_tiles = 0  # those that come before a split tail
        if design.wave:
            tail = self.tiles % design.wave
            self.slices = min(self.slices, _MOST_TAIL_WAVES * design.wave // tail) if tail else 1
            self.whole_tiles = self.tiles - tail * (self.slices > 1)
        self.parts = self.slices * design.cluster_k
        self.items = self.whole_tiles + (self.tiles - self.whole_tiles) * self.slices

    @property
    def outputs(self) -> Patches:
        return Patches(ceil_div(self.extent_x, PATCH_X), ceil_div(self.extent_y, PATCH_Y), self.problem.results)

    @property
    def partials(self) -> Patches:
        """One slice of the partial sums. Those of a tail are a batch of its tiles."""
        design = self.design
        if not design.wave:
            return self.outputs
        x, y = design.tile_x * design.cluster_x // PATCH_X, design.tile_y * design.cluster_y // PATCH_Y
        return Patches(x, y, self.tiles - self.whole_tiles)

    @property
    def band(self) -> int:
        """The width of the tile swizzle, counted in the tiles of a whole cluster."""
        return min(ceil_div(self.design.band, self.design.cluster_y), self.tiles_y)

    @property
    def partial_bytes(self) -> int:
        patch_bytes = PATCH_X * PATCH_Y * self.problem.type.compute.size
        return self.slices * self.partials.size * patch_bytes if self.slices > 1 else 0

    @property
    def copy_bytes(self) -> int:
        return self.x.copy_bytes + self.y.copy_bytes * self.problem.type.products

    @property
    def reductions(self) -> dict[int, tuple[int, int]]:
        """For each output of a fused epilogue that is a reduction, its length and its number of partial results."""
        design, fused = self.design, self.problem.type.fused
        if not fused:
            return {}
        shapes = {
            Extent.per_row: (self.extent_x, self.tiles_y * design.cluster_y * ceil_div(self.width, 64)),
            Extent.per_column: (self.extent_y, self.tiles_x * design.cluster_x * 4 * design.finishers),
        }
        return {index: shapes[output.extent] for index, output in enumerate(fused.outputs) if output.reduction}

    @property
    def reduction_bytes(self) -> int:
        return sum(4 * length * parts for length, parts in self.reductions.values())

    @property
    def counter_bytes(self) -> int:
        """The items of a grouped K are handed out through a counter."""
        return 4 * (self.problem.type.grouped == Grouping.k)

    @property
    def workspace(self) -> int:
        """It holds the copy of x, those of y, and then the partial sums, the reductions or the counter."""
        size = self.copy_bytes + self.partial_bytes + self.reduction_bytes + self.counter_bytes
        return round_up(size, _WORKSPACE_ALIGNMENT)

    @property
    def is_countable(self) -> bool:
        counts: tuple[int, ...] = (
            self.extent_x,
            self.extent_y,
            self.problem.k,
            self.items * self.design.cluster,
            self.outputs.size,
        )
        if self.problem.type.grouped == Grouping.n:  # Ends that are out of order can give every group all rows.
            counts += ((self.problem.batch + bool(self.problem.type.fused)) * self.items,)
        return max(*counts, self.x.copied_pieces, self.y.copied_pieces) <= LARGEST_COUNT
