"""A direct kernel has the parameters of a multistage one, with M on x. These are its limits, and its source."""

import msgspec

from rooftune.gemm.backend import KernelSource, Solution
from rooftune.gemm.nvidia import source
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import MOST_STAGES, Design, Family
from rooftune.gemm.problem.definition import DType, ProblemType

MARK = "direct"  # the parameter that tells these solutions from lowered ones
_MOST_THREADS, _MOST_SUM_REGISTERS = 256, 128


def is_direct(solution: Solution) -> bool:
    return MARK in solution.parameters


def solution_of(design: Design, kind: ProblemType) -> Solution:
    return Solution(kind, f"{design.name}_DIRECT", msgspec.to_builtins(design) | {MARK: True})


def real_type(kind: ProblemType) -> ProblemType:
    """The type whose tiles and products the kernel borrows."""
    return ProblemType(kind.input.part, kind.output.part, kind.trans_a, kind.trans_b)


def sum_registers(design: Design, kind: ProblemType) -> int:
    return design.tile_x * design.tile_y * kind.compute.size // 4 // design.threads


def shared_bytes(design: Design, kind: ProblemType) -> int:
    if not kind.input.is_complex:
        return design.stages * design.stage_bytes(kind)
    along_k, across_k = (4, 2) if kind.input == DType.c128 else (2, 0)  # the padding of ComplexTile
    sides = zip((design.tile_x, design.tile_y), design.k_major(kind), strict=True)
    depth = design.tile_k
    elements = sum(side * (depth + along_k) if k_major else depth * (side + across_k) for side, k_major in sides)
    return design.stages * elements * kind.input.size


def objection(design: Design, kind: ProblemType, card: Card) -> str:
    """Why this design cannot run, or nothing."""
    sizes = design.tile_x, design.tile_y, design.tile_k, design.warps_x, design.warps_y
    rules = {
        "a direct kernel is a multistage one with M on x": design.family == Family.multistage and not design.swap,
        "a direct kernel has no clusters": design.cluster == 1,
        "a direct kernel's tile and warps are powers of two": all(size > 0 and not size & size - 1 for size in sizes),
    }
    if broken := next((rule for rule, kept in rules.items() if not kept), ""):
        return broken
    if not kind.input.is_complex:
        return design.objection(real_type(kind), card)
    rules = {
        "a warp's part of the tile is a multiple of 16 on each side": (
            design.tile_x >= 16 * design.warps_x and design.tile_y >= 16 * design.warps_y
        ),
        "a stage is at least 8 deep": design.tile_k >= 8,
        "a block has at most 8 warps": design.threads <= _MOST_THREADS,
        "the tile's sums do not fit in registers": sum_registers(design, kind) <= _MOST_SUM_REGISTERS,
        f"a pipeline has 2 to {MOST_STAGES} stages": 2 <= design.stages <= MOST_STAGES,
        "its stages do not fit in shared memory": shared_bytes(design, kind) <= card.shared_bytes_for(1),
    }
    return next((rule for rule, kept in rules.items() if not kept), "")


def entry_name(design: Design, kind: ProblemType) -> str:
    """The GEMM kernel's name, as profilers show it."""
    types = f"{kind.input}_{kind.output}_{kind.layout.lower()}" + "_pointers" * kind.by_pointer
    tile = f"{design.tile_x}x{design.tile_y}x{design.tile_k}"
    return f"gemm_direct_{types}_{tile}_w{design.warps_x}x{design.warps_y}_s{design.stages}"


def kernel_of(design: Design, kind: ProblemType) -> KernelSource:
    name, (x_k_major, y_k_major) = entry_name(design, kind), design.k_major(kind)
    constants = {
        "TILE_X": design.tile_x,
        "TILE_Y": design.tile_y,
        "TILE_K": design.tile_k,
        "STAGES": design.stages,
        "WARPS_X": design.warps_x,
        "WARPS_Y": design.warps_y,
        "X_K_MAJOR": x_k_major,
        "Y_K_MAJOR": y_k_major,
        "A_K_CONTIGUOUS": kind.trans_a,
        "B_K_CONTIGUOUS": not kind.trans_b,
        "BY_POINTER": kind.by_pointer,
        "CONJ_X": kind.conj_a,
        "CONJ_Y": kind.conj_b,
        "SWAP": False,
        "ROW_GAP": 1 if kind.input.part == DType.f32 and not x_k_major else 8,
    }
    macros = f"#define KERNEL_NAME {name}\n"
    tiles = source.instantiate(name, "multistage_tiles.cuh", real_type(kind), constants, macros).source
    numbers = "complex.cuh" if kind.input.is_complex else "real.cuh"
    files = [source.expanded(file, "direct") for file in ("load.cuh", numbers, "direct.cuh")]
    return KernelSource(name, "\n".join([tiles, "namespace direct {\n", *files, "}  // namespace direct\n"]))
