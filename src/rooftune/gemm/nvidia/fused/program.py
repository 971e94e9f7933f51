"""Writes an epilogue as the macros that kernels/program.cuh takes."""

from collections.abc import Iterator, Sequence

import numpy as np

from rooftune.gemm.nvidia.fused.folding import Term, folded, literal
from rooftune.gemm.problem.definition import DType
from rooftune.gemm.problem.epilogue import Epilogue, Output, Step


def program_macros(epilogue: Epilogue, dtype: DType, *, is_reference: bool) -> str:
    """`dtype` is the type to which the GEMM rounds its products."""
    bias_step = epilogue.bias_step(dtype)
    steps = [Step("product") if index == bias_step else step for index, step in enumerate(epilogue.steps)]
    statements = list(_as_written(steps, epilogue.outputs) if is_reference else _folded(steps, epilogue.outputs))
    operands = (f"{{Extent::{each.extent}, Element::{each.dtype}}}" for each in epilogue.operands)
    outputs = (
        f"{{Extent::{each.extent}, Element::{each.dtype}, Reduction::{each.reduction or 'none'}}}"
        for each in epilogue.outputs
    )
    lines = [
        f"constexpr int OPERANDS = {len(epilogue.operands)}, OUTPUTS = {len(epilogue.outputs)};",
        f"[[maybe_unused]] constexpr bool HAS_BIAS = {str(bias_step is not None).lower()};",
        f"#define OPERAND_ROLES {', '.join(operands)}",
        f"#define OUTPUT_ROLES {', '.join(outputs)}",
        " \\\n  ".join(["#define PROGRAM", *statements]),
    ]
    return "\n".join(lines) + "\n"


def _as_written(steps: Sequence[Step], outputs: Sequence[Output]) -> Iterator[str]:
    for index, step in enumerate(steps):
        if step.operation == "constant":
            value = f"Interval::constant({literal(step.number)})"
        else:
            value = _leaf(step) or f"step_{step.operation}({', '.join(f'v{each}' for each in step.inputs)})"
        yield f"[[maybe_unused]] const Interval v{index} = {value};"
    yield from (f"out[{index}] = v{output.step};" for index, output in enumerate(outputs))


def _folded(steps: Sequence[Step], outputs: Sequence[Output]) -> Iterator[str]:
    terms: list[Term] = []
    for index, step in enumerate(steps):
        if step.operation == "constant":
            terms.append(Term(offset=float(np.float32(step.number))))
            continue
        term = folded(step.operation, [terms[each] for each in step.inputs]) if step.inputs else Term(_leaf(step))
        yield f"[[maybe_unused]] const f32 v{index} = {term.value};"
        terms.append(term._replace(value=f"v{index}"))
    yield from (f"out[{index}] = {terms[output.step].text};" for index, output in enumerate(outputs))


def _leaf(step: Step) -> str:
    names = {"product": f"ab[{step.number:.0f}]", "operand": f"operands[{step.number:.0f}]", "column": "column"}
    return names.get(step.operation, "")
