"""The parameters of a DMMA kernel, their limits, and its source. x is M and y is N."""

import math
from typing import Self

import msgspec
from msgspec import Struct

from rooftune.gemm.backend import KernelSource, Solution
from rooftune.gemm.nvidia import source
from rooftune.gemm.nvidia.cards import RESERVED_SHARED_BYTES, Card
from rooftune.gemm.nvidia.design import PATCH_X, PATCH_Y
from rooftune.gemm.problem.definition import DType, Matrix, ProblemType

MARK = "dmma"  # the parameter that tells these solutions from others
_SCHEDULER_REGISTERS, _SCHEDULERS = 512, 4  # for each lane
_MOST_REGISTERS, _OTHER_REGISTERS = 255, 56  # of a thread: in all, and beside its sums and fragments
_MOST_WARPS = 16  # of an SM. More hide no further latency.


def is_dmma(solution: Solution) -> bool:
    return MARK in solution.parameters


def pieces_of(kind: ProblemType) -> list[int]:
    """The numbers of elements that one copy can move. Nothing is known of a pointer's alignment."""
    return [count for count in (1, 2, 4) if count == 1 or (count * kind.input.size <= 16 and not kind.by_pointer)]


def widest_piece(kind: ProblemType, matrix: Matrix) -> int:
    divisor = math.gcd(matrix.alignment // kind.input.size, matrix.rows, matrix.ld)
    return max(count for count in pieces_of(kind) if divisor % count == 0)


class Design(Struct, frozen=True, kw_only=True, cache_hash=True, forbid_unknown_fields=True):
    """Libraries store these: a new field needs a default."""

    tile_x: int
    tile_y: int
    tile_k: int
    stages: int
    warps_x: int
    warps_y: int
    piece_x: int = 1  # the elements of A that one copy moves
    piece_y: int = 1
    blocks: int = 1  # that share an SM
    stream_k: bool = False
    dmma: bool = True

    @classmethod
    def of(cls, solution: Solution) -> Self:
        return msgspec.convert(solution.parameters, cls)

    def solution(self, kind: ProblemType) -> Solution:
        return Solution(kind, self.name, msgspec.to_builtins(self))

    @property
    def name(self) -> str:
        tile = f"MT{self.tile_x}x{self.tile_y}x{self.tile_k}"
        kernel = f"{tile}_W{self.warps_x}x{self.warps_y}_S{self.stages}_V{self.piece_x}x{self.piece_y}"
        return f"{kernel}_B{self.blocks}{'_SK' * self.stream_k}_DMMA"

    @property
    def warps(self) -> int:
        return self.warps_x * self.warps_y

    def registers(self, kind: ProblemType) -> int:
        """About what a thread needs, with its sums and two slices of fragments."""
        rows, columns = self.tile_x // self.warps_x // PATCH_X, self.tile_y // self.warps_y // PATCH_Y
        return (1 + kind.input.is_complex) * (8 * rows * columns + 8 * rows + 4 * columns) + _OTHER_REGISTERS

    def register_blocks(self, kind: ProblemType) -> int:
        """How many blocks the compiler must leave room for on an SM."""
        return min(_SCHEDULER_REGISTERS // self.registers(kind) * _SCHEDULERS, _MOST_WARPS) // self.warps

    def shared_bytes(self, kind: ProblemType) -> int:
        """The stages, or the buffers of the stores, which reuse them. See `Tile` for the padding."""
        size, parts, elements = kind.input.size, 1 + kind.input.is_complex, 0
        for side, k_major in ((self.tile_x, kind.trans_a), (self.tile_y, not kind.trans_b)):
            pitch = side | 8 if size == 4 else side + 32 // size
            elements += side * (self.tile_k + 4) if k_major else self.tile_k * pitch
        return max(self.stages * elements * size, 64 * self.warps_y * (self.tile_x * parts + 2 * self.warps_x))

    def most_blocks(self, kind: ProblemType, card: Card) -> int:
        return min(self.register_blocks(kind), card.shared_bytes // (self.shared_bytes(kind) + RESERVED_SHARED_BYTES))

    def objection(self, kind: ProblemType, card: Card) -> str:
        """Why this design cannot run, or nothing."""
        if self.warps not in (1, 2, 4, 8) or self.warps_x < 1 or min(self.tile_x, self.tile_y) < 1:
            return "a block has 1, 2, 4 or 8 warps, and a tile"
        rules = {
            "DMMA kernels take f32 and f64, real or complex": kind.input.part in (DType.f32, DType.f64),
            "a warp's part of the tile is a multiple of 16 by 8": not (
                self.tile_x % (PATCH_X * self.warps_x) or self.tile_y % (PATCH_Y * self.warps_y)
            ),
            # With one, a loop's first MMA adds to the sums of its last, and ptxas 13.0 omits the wait between them.
            "a warp has at least two patches of 16 by 8": self.tile_x * self.tile_y > PATCH_X * PATCH_Y * self.warps,
            "a stage is 8, 16 or 32 deep": self.tile_k in (8, 16, 32),
            "a copy moves 4, 8 or 16 bytes": {self.piece_x, self.piece_y} <= set(pieces_of(kind)),
            "a pipeline has at least 3 stages": self.stages >= 3,
            "the tile's sums do not fit in registers": self.registers(kind) <= _MOST_REGISTERS,
        }
        if broken := next((rule for rule, kept in rules.items() if not kept), ""):
            return broken
        return "" if 1 <= self.blocks <= self.most_blocks(kind, card) else f"an SM cannot hold {self.blocks} blocks"

    def entry_name(self, kind: ProblemType) -> str:
        """The GEMM kernel's name, as profilers show it."""
        types = f"{kind.input}_{kind.layout.lower()}" + "_pointers" * kind.by_pointer
        tile = f"{self.tile_x}x{self.tile_y}x{self.tile_k}"
        pieces = f"_v{self.piece_x}x{self.piece_y}"
        return f"gemm_dmma_{types}_{tile}_w{self.warps_x}x{self.warps_y}_s{self.stages}{pieces}"

    def kernel(self, kind: ProblemType) -> KernelSource:
        numbers = {name.upper(): getattr(self, name) for name in self.__struct_fields__[:8]}
        numbers["RESIDENT_BLOCKS"] = self.register_blocks(kind)
        flags = {"COMPLEX": kind.input.is_complex, "BY_POINTER": kind.by_pointer}
        flags |= {
            "X_K_MAJOR": kind.trans_a,
            "Y_K_MAJOR": not kind.trans_b,
            "CONJ_X": kind.conj_a,
            "CONJ_Y": kind.conj_b,
        }
        lines = [f"using Input = {kind.input.part};", f"#define KERNEL_NAME {self.entry_name(kind)}"]
        lines += [f"constexpr int {name} = {value};" for name, value in numbers.items()]
        lines += [f"constexpr bool {name} = {str(value).lower()};" for name, value in flags.items()]
        files = [
            source.expanded("schedule.cuh"),
            source.expanded("tiles.cuh", "dmma"),
            source.expanded("dmma.cuh", "dmma"),
        ]
        return KernelSource(self.entry_name(kind), "\n".join([source.expanded("basics.cuh"), *lines, *files]))
