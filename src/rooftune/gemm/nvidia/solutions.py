"""The NVIDIA back end's `Generator`: solutions for one card, from a config or from a problem alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from rooftune.gemm.backend import Binary, Device, KernelSource, Rejection, Solution
from rooftune.gemm.nvidia import model, source, space, tensile
from rooftune.gemm.nvidia.cards import card_of
from rooftune.gemm.nvidia.design import Design
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.problem.definition import FNUZ, Activation, DType, Grouping, Problem, ProblemType

_LARGEST_PARAMETER = 1 << 16


def lacking(type: ProblemType) -> list[str]:
    """The parts of a problem type that these kernels do not have."""
    parts = {
        f"{type.input} inputs": type.input in FNUZ.values(),
        f"{type.input} to {type.output}": type.output.size == 1 or (type.input == DType.i8 and type.output.size == 2),
        "alpha and beta in f32 for integers": type.float_scalars,
        f"a bias in {type.bias} beside a C in {type.output}": type.bias,
        "an auxiliary output": type.aux,
        f"scales of {type.input} inputs": type.scale_ab,
        "scales of C and D": type.scale_cd,
        "an alpha vector": type.alpha_vector,
        **dict.fromkeys(type.beyond_strided, True),
        # TMA starts a load only at a multiple of 16 bytes, and a group may start anywhere.
        "groups along an index that is contiguous": (type.grouped == Grouping.n and type.trans_b)
        or (type.grouped == Grouping.k and type.layout != "NT"),
        type.activation.value: type.activation in (Activation.gelu_tanh, Activation.sigmoid),
        "an activation of integers": type.output.is_integer and type.activation != Activation.none,
    }
    return [words for words, is_asked in parts.items() if is_asked]


class CudaGenerator:
    tensile_parameters = tensile.PARAMETERS
    machine_code = ".cubin"

    def __init__(self, device: Device) -> None:
        self._card = card_of(device)

    def from_tensile(self, type: ProblemType, parameters: Mapping[str, Any]) -> Sequence[Solution] | Rejection:
        designs = tensile.designs_for(type, parameters, self._card)
        return designs if isinstance(designs, Rejection) else [design.solution(type) for design in designs]

    def candidates(self, problem: Problem) -> Sequence[Solution]:
        return [design.solution(problem.type) for design in space.shortlist(problem, self._card)]

    def variants(self, solution: Solution, problem: Problem) -> Sequence[Solution]:
        return [design.solution(problem.type) for design in space.variants(Design.of(solution), problem, self._card)]

    def fallback(self, type: ProblemType) -> Solution | Rejection:
        if missing := lacking(type):
            return Rejection(f"the NVIDIA kernels lack {', '.join(missing)}")
        if type.input.is_fp8 and self._card.capability < 89:
            return Rejection("FP8 needs sm_89 or later")
        if (type.fused or type.grouped or type.scale_blocks) and not self._card.has_wgmma:
            return Rejection("fused epilogues, groups and block scales need sm_90")
        return space.fallback(type, self._card).solution(type)

    def objection(self, solution: Solution) -> str:
        try:
            design = Design.of(solution)
        except msgspec.ValidationError as error:
            return str(error)
        for name, value in solution.parameters.items():
            if name not in Design.__struct_fields__:
                return f"this version of rooftune has no parameter {name}"
            if (
                type(value) is int
                and not (0 if name in ("prefetch", "finishers", "wave") else 1) <= value <= _LARGEST_PARAMETER
            ):
                return f"{name} is {value}"
        misnamed = "" if design.name == solution.name else f"they are those of {design.name}"
        return design.objection(solution.type, self._card) or misnamed

    def serves(self, solution: Solution, problem: Problem) -> bool:
        kind = problem.type
        if (kind.fused or kind.grouped) and (problem.alpha != 1 or problem.beta):
            return False
        if kind.fused and not ((problem.batch == 1 or kind.grouped) and problem.k):
            return False
        if kind.scale_blocks and problem.batch > 1:
            return False
        # Edges are clipped and unaligned operands are copied, so nothing but size limits a design.
        return solution.type == kind and LaunchPlan(Design.of(solution), problem).is_countable

    def estimate_us(self, solution: Solution, problem: Problem) -> float:
        return model.estimate_us(LaunchPlan(Design.of(solution), problem), self._card)

    def kernels(self, solution: Solution) -> Sequence[KernelSource]:
        design = Design.of(solution)
        return [source.gemm_kernel(design, solution.type), source.support_kernel(design, solution.type)]

    def compile(self, kernel: KernelSource) -> Binary | Rejection:
        return source.compile_kernel(kernel, self._card.target)
