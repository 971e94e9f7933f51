"""Writes the few lines that instantiate the kernels of kernels/*.cuh for a design, and compiles them."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources

from rooftune.gemm.backend import Binary, KernelSource, Rejection
from rooftune.gemm.nvidia.design import LINE_BYTES, Design, Family, needs_k_major, promotes
from rooftune.gemm.nvidia.fused.program import program_macros
from rooftune.gemm.problem.definition import Activation, DType, ProblemType

_WGMMA_OVERHEAD = 26  # the registers that the assembler wants beside an instruction's sums
_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


@cache
def expanded(file: str, folder: str = "kernels") -> str:
    """A file with its includes from kernels/ in place, so that the source in a library stands alone."""
    text = (resources.files(__package__) / folder / file).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: expanded(include[1]) + "\n", text)


def instantiate(
    name: str, file: str, type: ProblemType, constants: Mapping[str, int], macros: str = ""
) -> KernelSource:
    x, y = _inputs(type, swap=bool(constants.get("SWAP")))
    types = {"Input": type.input, "InputB": type.input_b, "InputX": x, "InputY": y}
    types |= {"Output": type.output, "Sum": type.compute}
    lines = [f"using {alias} = {dtype};" for alias, dtype in types.items()]
    lines.append(f"[[maybe_unused]] constexpr auto ACTIVATION = Activation::{type.activation};")
    lines.append(f"[[maybe_unused]] constexpr auto GROUPING = Grouping::{type.grouped or 'none'};")
    constants = {"PROMOTE": promotes(type), "PRODUCTS": type.products, **constants}
    macros += program_macros(type.fused, type.output, is_reference=file == "program_check.cuh") if type.fused else ""
    lines += [
        f"[[maybe_unused]] constexpr {'bool' if isinstance(value, bool) else 'int'} {key} = {str(value).lower()};"
        for key, value in constants.items()
    ]
    return KernelSource(name, "\n".join([expanded("basics.cuh"), *lines, macros, expanded(file)]))


def _inputs(type: ProblemType, *, swap: bool) -> tuple[DType, DType]:
    """The types of x and y."""
    return (type.input_b, type.input) if swap else (type.input, type.input_b)


def _result_constants(design: Design, type: ProblemType) -> dict[str, int]:
    # Without Tensor Cores a lane may own any rows. Adjacent rows take only one load where x is contiguous.
    neighbours = type.input == DType.f32 and not design.k_major(type)[0]
    return {"SWAP": design.swap, "ROW_GAP": 1 if neighbours else 8}


def _wgmma_macros(design: Design, type: ProblemType) -> str:
    width = design.tile_y // design.pieces(type)
    count = width // 2
    if type.input == DType.i8:
        shape, constraint, modifiers = "k32.s32.s8.s8", "+r", ""
    elif needs_k_major(type.input):
        inputs = ".".join(_inputs(type, swap=design.swap))
        shape, constraint, modifiers = f"k{32 // type.input.size}.f32.{inputs}", "+f", ", 1, 1"
    else:
        transposes = ", ".join(str(int(not k_major)) for k_major in design.k_major(type))
        shape, constraint, modifiers = f"k16.f32.{type.input}.{type.input}", "+f", f", 1, 1, {transposes}"
    y, keep, *x = (f"%{count + i}" for i in range(6))
    operand_x = f"{{{', '.join(x)}}}" if design.x_in_registers(type) else x[0]

    def mma(start: int, end: int, operand_y: str) -> str:
        registers = ", ".join(f"%{i}" for i in range(start // 2, end // 2))
        operands = f"{{{registers}}}, {operand_x}, {operand_y}, keep{modifiers}"
        return f"wgmma.mma_async.sync.aligned.m64n{end - start}{shape} {operands};"

    mmas = mma(0, width, y)
    if type.fused and count + _WGMMA_OVERHEAD > design.registers[0]:
        # The assembler refuses an instruction that would not fit in a thread's registers at the launch. In either
        # layout, the rest of y starts 128 lines later, and a descriptor counts in units of 16 bytes.
        rest = f".reg .b64 rest; add.s64 rest, {y}, {128 * LINE_BYTES // 16};"
        mmas = f"{rest} {mma(0, 128, y)} {mma(128, design.tile_y, 'rest')}"
    instruction = f"{{ .reg .pred keep; setp.ne.b32 keep, {keep}, 0; {mmas} }}"
    sums = ", ".join(f'"{constraint}"(sums[{i // 4}].at[{i % 4}])' for i in range(count))
    return f'#define WGMMA "{instruction}"\n#define WGMMA_SUMS {sums}\n'


def _spelled(type: ProblemType) -> str:
    parts = (
        type.input,
        type.other_b,
        type.output,
        type.activation != Activation.none and type.activation,
        type.fast_sums and "fast",
        type.scale_blocks and "blocks{}x{}".format(*type.scale_blocks),
        type.grouped and f"grouped_{type.grouped}",
        type.fused and type.fused.name.lower(),
    )
    return "_".join(part for part in parts if part)


def entry_name(design: Design, type: ProblemType) -> str:
    """The GEMM kernel's name, as profilers show it. It lists the parameters fixed at compile time."""
    layout = "".join("k" if k_major else side for k_major, side in zip(design.k_major(type), "xy", strict=True))
    name = f"gemm_{design.family}_{_spelled(type)}_{layout}_{design.tile_x}x{design.tile_y}x{design.tile_k}"
    if design.family == Family.multistage:
        name += f"_w{design.warps_x}x{design.warps_y}_s{design.stages}"
    name += f"_f{design.finishers}" * bool(design.finishers)
    name += "_swap" * design.swap + "_clustersum" * (design.cluster_k > 1) + "_tail" * bool(design.wave)
    return name + "_lean" * design.lean + "_roomy" * design.roomy + "_narrow" * design.narrow


def gemm_kernel(design: Design, type: ProblemType) -> KernelSource:
    name, (x_k_major, y_k_major) = entry_name(design, type), design.k_major(type)
    constants = _result_constants(design, type)
    constants |= {"TILE_Y": design.tile_y, "TILE_K": design.tile_k, "X_K_MAJOR": x_k_major, "Y_K_MAJOR": y_k_major}
    macros = f"#define KERNEL_NAME {name}\n"
    if design.family == Family.multistage:
        constants |= {"TILE_X": design.tile_x, "STAGES": design.stages}
        constants |= {"WARPS_X": design.warps_x, "WARPS_Y": design.warps_y}
        return instantiate(name, "multistage.cuh", type, constants, macros)
    constants |= {
        "FUSED": bool(type.fused),
        "CONSUMERS": design.consumers,
        "RESIDENT_BLOCKS": design.register_blocks(type),
    }
    constants |= dict(zip(("X_BLOCK", "Y_BLOCK"), design.scale_blocks(type), strict=True))
    constants |= {"CLUSTER_SUM": design.cluster_k > 1, "STAGED_EPILOGUE": design.has_staged_epilogue(type)}
    constants |= {"STAGING_BYTES": design.staging_bytes(type), "X_IN_REGISTERS": design.x_in_registers(type)}
    constants |= {"SPLIT_TAIL": design.wave > 0, "Y_LINE_BYTES": design.y_line_bytes, "PIECES": design.pieces(type)}
    if type.fused:
        constants |= {"FINISHERS": design.finishers}
        constants |= dict(
            zip(("START_REGISTERS", "CONSUMER_REGISTERS", "FINISHER_REGISTERS"), design.registers, strict=True)
        )
    file = "fused.cuh" if type.fused else "hopper.cuh"
    return instantiate(name, file, type, constants, macros + _wgmma_macros(design, type))


def support_kernel(design: Design, type: ProblemType) -> KernelSource:
    constants = _result_constants(design, type)
    name = f"support_{_spelled(type)}_gap{constants['ROW_GAP']}" + "_swap" * design.swap
    return instantiate(name, "fused_support.cuh" if type.fused else "support.cuh", type, constants)


def check_kernel(type: ProblemType) -> KernelSource:
    return instantiate(f"check_{_spelled(type)}", "program_check.cuh" if type.fused else "check.cuh", type, {})


def compile_kernel(kernel: KernelSource, target: str) -> Binary | Rejection:
    from rooftune.cuda.compiler import CompileError, Source, compile_cubin

    try:
        cubin = compile_cubin(Source(kernel.source, target, flags=kernel.options, name=f"{kernel.name}.cu"))
    except CompileError as error:
        return Rejection(str(error))
    return Binary({".cu": kernel.source.encode(), ".cubin": cubin})
