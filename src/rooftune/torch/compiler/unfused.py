"""An epilogue in plain PyTorch, for a call that no kernel serves, such as one with a misaligned operand."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from rooftune.gemm.problem.epilogue import Element, Epilogue, Extent, Output, Reduction, Step

TYPES: dict[Element, Any] = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
_SAME_NAME = ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "erf", "add", "sub", "mul", "div")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME},
    "max": torch.maximum,
    "min": torch.minimum,
    "less": torch.lt,
    "less_equal": torch.le,
    "equal": torch.eq,
    "bf16": torch.Tensor.bfloat16,
    "f16": torch.Tensor.half,
    "where": lambda condition, one, other: torch.where(condition != 0, one, other),
}
_REDUCTIONS = {Reduction.sum: torch.sum, Reduction.max: torch.amax, Reduction.logsumexp: torch.logsumexp}


def evaluate(epilogue: Epilogue, a: Any, matrices: Sequence[Any], operands: Sequence[Any], ends: Any) -> list[Any]:
    """`matrices` has b, or the two of a pair. Each value is dropped after its last use."""
    bias_step = epilogue.bias_step("bf16" if a.dtype == torch.bfloat16 else "f16") if ends is None else None
    last_uses = {each: index for index, step in enumerate(epilogue.steps) for each in step.inputs}
    last_uses |= {output.step: len(epilogue.steps) for output in epilogue.outputs}
    values: dict[int, Any] = {}

    def computed(index: int, step: Step) -> Any:
        if index == bias_step:
            return torch.addmm(operands[epilogue.operands_of(index)[0]], a, matrices[0])
        match step.operation:
            case "product":
                return a.new_empty(0) if bias_step is not None else _product(a, matrices[int(step.number)], ends)
            case "operand":
                operand = operands[int(step.number)]
                return operand[:, None] if epilogue.operands[int(step.number)].extent == Extent.per_row else operand
            case "constant":
                return a.new_full((), step.number, dtype=torch.float32)
            case "column":
                return torch.arange(matrices[0].shape[-1], device=a.device)
        return _OPERATIONS[step.operation](*(values[each] for each in step.inputs))

    with torch.autocast(a.device.type, enabled=False):
        for index, step in enumerate(epilogue.steps):
            values[index] = computed(index, step).float()
            values = {each: value for each, value in values.items() if last_uses[each] > index}
        shape = a.shape[0], matrices[0].shape[-1]
        return [_stored(output, values[output.step].expand(shape)) for output in epilogue.outputs]


def _product(a: Any, b: Any, ends: Any) -> Any:
    if ends is None:
        return torch.mm(a, b)
    is_past = torch.arange(len(a), device=a.device) >= ends[-1]
    return torch._grouped_mm(a, b, ends).masked_fill_(is_past[:, None], 0)


def _stored(output: Output, value: Any) -> Any:
    if output.reduction:
        value = _REDUCTIONS[output.reduction](value, dim=int(output.extent == Extent.per_row))
    return value.to(TYPES[output.dtype], memory_format=torch.contiguous_format, copy=True)
