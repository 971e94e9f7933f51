"""The parameters of a solution, what follows from them, and which values the kernels allow.

Kernels see the output as x by y. Without `swap`, x is M; with it, x is N. wgmma takes x in units of 64 and y in units
of 8, so a thin side of a problem belongs on y.
"""

from enum import StrEnum
from typing import Self

import msgspec
from msgspec import Struct

from rooftune.gemm.backend import Solution
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.problem.definition import SCALE_BLOCK, DType, Grouping, ProblemType

LINE_BYTES = 128  # of wgmma's swizzle
MOST_STAGES = 32
MOST_CLUSTER_BLOCKS = 8
_BARRIER_BYTES = 1024
_CHUNK_BYTES = 64 * LINE_BYTES
_LARGEST_OWN_INBOX = 20 * 1024
PATCH_X, PATCH_Y = 16, 8
_SM_REGISTERS, _PRODUCER_REGISTERS = 65536, 40
_CONSUMER_OVERHEAD = 40  # the registers that a consumer of the fused kernel needs beside its sums
_FINISHER_REGISTERS = range(80, 233)
_WIDEST_PROMOTED_PIECE = 192


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def round_up(value: int, unit: int) -> int:
    return ceil_div(value, unit) * unit


def needs_k_major(input: DType) -> bool:
    """The Tensor Cores transpose only 16-bit inputs. Other types are transposed by a copy, or see `x_in_registers`."""
    return input.size == 1 or input == DType.tf32


def promotes(type: ProblemType) -> bool:
    """Whether the Tensor Cores' short sums of FP8 products are added up in f32."""
    return type.input.is_fp8 and not type.fast_sums


class Family(StrEnum):
    wgmma = "wgmma"  # kernels/hopper.cuh
    multistage = "multistage"  # kernels/multistage.cuh


class Design(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """Libraries store these: a new field needs a default, and no default may change."""

    family: Family
    tile_x: int
    tile_y: int
    tile_k: int
    stages: int
    swap: bool = False
    slices: int = 1  # parts of K that are summed through the workspace
    band: int = 8  # the width of the tile swizzle, in tiles along y
    warps_x: int = 1  # multistage only
    warps_y: int = 1
    cluster_x: int = 1  # wgmma only, from here on. Blocks along x share their loads of y, and the other way round.
    cluster_y: int = 1
    cluster_k: int = 1  # parts of K (of each slice) that are summed inside the cluster
    prefetch: int = 0  # steps that are prefetched into L2 while the previous kernel still runs
    start_next_early: bool = False
    lean: bool = False  # whether outputs pass through one buffer and not two, to leave room for a stage
    finishers: int = 0  # the warpgroups that run a fused epilogue
    wave: int = 0  # clusters that run at once. If set, only the tiles that are left after whole waves have slices.
    narrow: bool = False  # whether a y whose K is not contiguous comes in strips of 32, and not of 64
    roomy: bool = False  # whether a whole tile of promoted sums fits in the buffers of the outputs
    in_turns: bool = False  # whether two consumers with promoted sums start their MMAs in strict turns

    @classmethod
    def of(cls, solution: Solution) -> Self:
        return msgspec.convert(solution.parameters, cls)

    def solution(self, type: ProblemType) -> Solution:
        return Solution(type, self.name, msgspec.to_builtins(self))

    def as_mn(self, x: int, y: int) -> str:
        return f"{y}x{x}" if self.swap else f"{x}x{y}"

    @property
    def name(self) -> str:
        parts = {
            f"MT{self.as_mn(self.tile_x, self.tile_y)}x{self.tile_k}": True,
            "WGMMA" if self.family == Family.wgmma else f"W{self.as_mn(self.warps_x, self.warps_y)}": True,
            "SW": self.swap,
            f"S{self.stages}": True,
            f"MC{self.as_mn(self.cluster_x, self.cluster_y)}": self.multicast_size > 1,
            f"CSU{self.cluster_k}": self.cluster_k > 1,
            f"GSU{self.slices}": self.slices > 1,
            f"TAIL{self.wave}": self.wave > 0,
            f"WGM{self.band}": self.band != 8,
            f"PF{self.prefetch}": self.prefetch > 0,
            f"F{self.finishers}": self.finishers > 0,
            "L": self.lean,
            "R": self.roomy,
            "T": self.in_turns,
            "N": self.narrow,
            "E": self.start_next_early,
        }
        return "_".join(part for part, shown in parts.items() if shown)

    @property
    def multicast_size(self) -> int:
        """The number of blocks that share loads by multicast."""
        return self.cluster_x * self.cluster_y

    @property
    def cluster(self) -> int:
        return self.multicast_size * self.cluster_k

    @property
    def consumers(self) -> int:
        return self.tile_x // 64

    @property
    def threads(self) -> int:
        return (
            128 * (1 + self.consumers + self.finishers)
            if self.family == Family.wgmma
            else 32 * self.warps_x * self.warps_y
        )

    def register_blocks(self, type: ProblemType) -> int:
        """How many wgmma blocks the compiler must leave room for on an SM."""
        if promotes(type):  # It holds its sums twice.
            return 2 if self.tile_x == 64 and self.tile_y <= 64 else 1
        return 2 if self.tile_x * self.tile_y <= 64 * 128 and not type.fused else 1

    @property
    def registers(self) -> tuple[int, int, int]:
        """A thread's registers in the fused kernel: at its launch, and then in a consumer and in a finisher."""
        start, consumer = _SM_REGISTERS // self.threads // 8 * 8, round_up(self.tile_y // 2 + _CONSUMER_OVERHEAD, 8)
        left = start * self.threads // 128 - _PRODUCER_REGISTERS - self.consumers * consumer
        return start, consumer, min(left // max(self.finishers, 1) // 8 * 8, _FINISHER_REGISTERS[-1])

    def pieces(self, type: ProblemType) -> int:
        """The parts of a tile along y that are multiplied in turn. A wide tile's sums do not fit in registers twice."""
        return 2 if promotes(type) and self.tile_y > _WIDEST_PROMOTED_PIECE else 1

    def scale_blocks(self, type: ProblemType) -> tuple[int, int]:
        """The values of x and of y that share a block scale, or zeros."""
        of_m, of_n = type.scale_blocks or (0, 0)
        return (of_n, of_m) if self.swap else (of_m, of_n)

    def given_k_major(self, type: ProblemType) -> tuple[bool, bool]:
        """Whether the caller's x and y have K contiguous."""
        return (not type.trans_b, type.trans_a) if self.swap else (type.trans_a, not type.trans_b)

    def x_in_registers(self, type: ProblemType) -> bool:
        """wgmma also takes x from registers. A value of TF32 fills one, so loading them transposes x with no copy."""
        return type.input == DType.tf32 and self.family == Family.wgmma and not self.given_k_major(type)[0]

    def k_major(self, type: ProblemType) -> tuple[bool, bool]:
        """Whether the kernel reads x and y with K contiguous."""
        return (not self.x_in_registers(type), True) if needs_k_major(type.input) else self.given_k_major(type)

    def has_staged_epilogue(self, type: ProblemType) -> bool:
        """Whether a tile's outputs are stored through shared memory while the next tile is computed."""
        is_wide = self.family == Family.wgmma and self.tile_y >= 64
        return is_wide and type.output.size == 2 and self.cluster_k == 1 and not type.fused

    @property
    def y_line_bytes(self) -> int:
        """The width of the swizzle in which wgmma reads y."""
        return LINE_BYTES // 2 if self.narrow else LINE_BYTES

    def loaded_y(self, type: ProblemType) -> int:
        """Where K is not contiguous, wgmma's operands come in whole strips."""
        is_in_strips = self.family == Family.wgmma and not self.k_major(type)[1]
        return round_up(self.tile_y, self.y_line_bytes // 2) if is_in_strips else self.tile_y

    def _scale_bytes(self, type: ProblemType) -> int:
        """The scales of single values that come with a stage. Those of whole blocks lie beside the barriers."""
        of_x, of_y = self.scale_blocks(type)
        return 4 * (self.tile_x * (of_x == 1) + self.tile_y * (of_y == 1))

    def stage_bytes(self, type: ProblemType) -> int:
        size, (x_k_major, y_k_major) = type.input.size, self.k_major(type)
        if self.family == Family.wgmma:
            return (self.tile_x + self.loaded_y(type)) * self.tile_k * size + self._scale_bytes(type)
        padding = 32 if type.input == DType.f64 else 16
        lines = (self.tile_x if x_k_major else self.tile_k) + (self.tile_y if y_k_major else self.tile_k)
        return (self.tile_x + self.tile_y) * self.tile_k * size + lines * padding

    @property
    def inbox_bytes(self) -> int:
        """The shared memory for the partial sums that a block receives from a cluster of any size."""
        patches = self.tile_x // PATCH_X * (self.tile_y // PATCH_Y) + MOST_CLUSTER_BLOCKS
        return patches * PATCH_X * PATCH_Y * 4 if self.cluster_k > 1 else 0

    @property
    def buffers(self) -> int:
        """The chunks of a staged epilogue that each consumer has shared memory for."""
        chunks = ceil_div(self.tile_y, 64)
        return chunks if self.roomy else min(chunks, 1 if self.lean else 2)

    def staging_bytes(self, type: ProblemType) -> int:
        """The shared memory that outputs pass through. A large inbox needs none, since it reuses the stages."""
        if type.fused:
            return round_up(self.tile_x * (2 * self.tile_y + 16), _BARRIER_BYTES)
        if self.has_staged_epilogue(type):
            return self.consumers * self.buffers * _CHUNK_BYTES
        return self.inbox_bytes if self.inbox_bytes <= _LARGEST_OWN_INBOX else 0

    def fixed_bytes(self, type: ProblemType) -> int:
        """The shared memory before the stages."""
        return _BARRIER_BYTES + self.staging_bytes(type) if self.family == Family.wgmma else 0

    def shared_bytes(self, type: ProblemType) -> int:
        return max(self.fixed_bytes(type) + self.stages * self.stage_bytes(type), _BARRIER_BYTES + self.inbox_bytes)

    def most_stages(self, type: ProblemType, card: Card, resident_blocks: int = 1) -> int:
        room = card.shared_bytes_for(resident_blocks) - self.fixed_bytes(type)
        return min(room // self.stage_bytes(type), MOST_STAGES)

    def objection(self, type: ProblemType, card: Card) -> str:
        """Why this design cannot run, or nothing."""
        rules = _wgmma_rules(self, type, card) if self.family == Family.wgmma else _multistage_rules(self, type)
        rules |= _rules_of_kind(self, type)
        if broken := next((rule for rule, kept in rules.items() if not kept), ""):
            return broken
        if not 2 <= self.stages <= MOST_STAGES:
            return f"a pipeline has 2 to {MOST_STAGES} stages"
        if (needed := self.shared_bytes(type)) > (limit := card.shared_bytes_for(1)):
            return f"{self.stages} stages need {needed:,} bytes of shared memory, and a block has {limit:,}"
        return ""


def can_use_wgmma(type: ProblemType, card: Card) -> bool:
    return card.has_wgmma and type.input not in (DType.f32, DType.f64)


def sides_along_x(type: ProblemType) -> tuple[int, ...]:
    """A third consumer keeps the Tensor Cores busy while two others add."""
    return (64, 128, 192) if promotes(type) else (64, 128)


def _wgmma_rules(design: Design, type: ProblemType, card: Card) -> dict[str, bool]:
    y_unit = 16 if type.input == DType.i8 and design.tile_y > 32 else 8
    y_lines = design.tile_y // type.products if design.k_major(type)[1] else 64
    return {
        "wgmma needs sm_90, and takes neither f32 nor f64": can_use_wgmma(type, card),
        "a wgmma tile is 64 or 128 on one side, or 192 with promoted sums": design.tile_x in sides_along_x(type),
        "the other side is a multiple of 8 (for int8, 16) up to 256": design.tile_y in range(y_unit, 257, y_unit),
        "a wgmma stage is a multiple of 128 bytes deep": design.tile_k * type.input.size % LINE_BYTES == 0,
        f"a cluster has at most {MOST_CLUSTER_BLOCKS} blocks": design.cluster <= MOST_CLUSTER_BLOCKS,
        "1, 2 or 4 blocks share a load": {design.cluster_x, design.cluster_y} <= {1, 2, 4},
        "each block's share of a multicast is a multiple of 8 lines": y_lines % (8 * design.cluster_x) == 0,
    }


def _rules_of_kind(design: Design, type: ProblemType) -> dict[str, bool]:
    """What promoted sums, block scales, groups and a fused epilogue ask of a design."""
    is_wgmma, (x_block, y_block) = design.family == Family.wgmma, design.scale_blocks(type)
    rules = {"a design has finishers if and only if its epilogue is fused": bool(design.finishers) == bool(type.fused)}
    if design.wave:
        rules["a split tail needs wgmma, slices, and no split inside the cluster"] = (
            is_wgmma and design.slices > 1 and design.cluster_k == 1
        )
    if design.narrow:
        rules["narrow strips need wgmma, and one y whose K is not contiguous"] = (
            is_wgmma and type.products == 1 and not design.k_major(type)[1]
        )
        rules["narrow strips are for tiles of an odd number of them"] = design.tile_y % 64 == 32
    if promotes(type) and is_wgmma:
        widest = (128 if design.consumers == 3 else 256) // (2 if y_block == 1 else 1)
        rules[f"sums that are promoted to f32 fit in registers for tiles up to {widest} wide"] = design.tile_y <= widest
        rules["each piece of a promoted tile is a multiple of 8 wide"] = design.tile_y % (8 * design.pieces(type)) == 0
    if design.roomy:
        rules["roomy buffers are for promoted tiles over 128 wide, with a staged epilogue that is not lean"] = (
            promotes(type) and design.tile_y > 128 and design.has_staged_epilogue(type) and not design.lean
        )
    if design.in_turns:
        rules["turns are for two consumers with promoted sums"] = promotes(type) and is_wgmma and design.consumers == 2
    if type.scale_blocks:
        rules["block scales need wgmma, and stages as deep as a block"] = is_wgmma and design.tile_k == SCALE_BLOCK
        rules["a tile lies within one block of scales along x"] = x_block == 1 or x_block % design.tile_x == 0
        rules["along y it does so too, or is a multiple of 64 wide"] = (
            y_block == 1 or y_block % design.tile_y == 0 or design.tile_y % 64 == 0
        )
    if type.fused or type.grouped:
        is_whole = design.slices == design.cluster_k == 1
        rules["groups and fused epilogues need wgmma, with N on x and K not split"] = (
            is_wgmma and design.swap and is_whole
        )
    if type.grouped:
        rules["a grouped GEMM's tile is at least 64 wide"] = design.tile_y >= 64
        rules["a grouped K is divided into stages of 64"] = type.grouped == Grouping.n or design.tile_k == 64
    if type.fused:
        unit = 16 if type.products == 1 or design.k_major(type)[1] else 128
        rules[f"a fused kernel's tile is a multiple of {unit} wide"] = design.tile_y % unit == 0
        rules["a fused kernel has 1 or 2 finishers, and no lean epilogue"] = design.finishers <= 2 and not design.lean
        rules["the consumers leave the finishers too few registers"] = design.registers[2] in _FINISHER_REGISTERS
    return rules


def _multistage_rules(design: Design, type: ProblemType) -> dict[str, bool]:
    size, (x_k_major, y_k_major) = type.input.size, design.k_major(type)
    lengths = (design.tile_k if x_k_major else design.tile_x, design.tile_k if y_k_major else design.tile_y)
    registers = design.tile_x * design.tile_y * type.compute.size // 4 // design.threads
    return {
        "a warp's part of the tile is a multiple of 16 on each side": (
            design.tile_x % (16 * design.warps_x) == 0 and design.tile_y % (16 * design.warps_y) == 0
        ),
        "a stage is a multiple of 32 bytes deep": design.tile_k * size % 32 == 0,
        "the threads of a block load whole lines": all(16 * design.threads % (n * size) == 0 for n in lengths),
        "a block has at most 8 warps": design.threads <= 256,
        "the tile's sums do not fit in registers": registers <= (64 if type.input == DType.f32 else 128),
    }
