"""A recorded region as a graph that Inductor can compile, with inputs for it."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from rooftune.errors import RooftuneError
from rooftune.gemm.fusion.gemms import ends_of, operands_of
from rooftune.gemm.fusion.graph import INPUT, ITEM, Named, Node, Ref, Tensor
from rooftune.gemm.inputs.fusion_cases import Case, TableCase
from rooftune.torch.referee.calls import group_ends

_TYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "b8": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f8e4m3fn": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
}
_NARROW = torch.bfloat16, torch.float16


def module_of(case: Case | TableCase, inputs: Sequence[Any], device: Any, *, in_f32: bool = False) -> Any:
    graph = torch.fx.Graph()
    values: dict[str, Any] = {}

    def argument(value: Any) -> Any:
        if isinstance(value, Named):
            named = device if value.name == "device" else _constant(value.name)
            return torch.float32 if in_f32 and named in _NARROW else named
        if isinstance(value, tuple):
            return [argument(each) for each in value]
        return values[value.name] if isinstance(value, Ref) else value

    for node in case.nodes:
        if node.operator == INPUT:
            values[node.name] = graph.placeholder(node.name) if node.tensor else node.size
        else:
            args, kwargs = tuple(map(argument, node.args)), {key: argument(each) for key, each in node.kwargs.items()}
            values[node.name] = graph.create_node("call_function", _target(node), args, kwargs, name=node.name)
    region = case.fusion.region if isinstance(case, Case) else case.tabulation.region
    graph.output([values[name] for name in region.results])
    module = torch.fx.GraphModule({}, graph)
    FakeTensorProp(module, FakeTensorMode()).propagate(*inputs)
    return module


def exact_results(case: TableCase, inputs: Sequence[Any], device: Any) -> Any:
    """From PyTorch's eager operators, with f32 in place of each 16-bit type."""
    wide = [each.float() if each.dtype in _NARROW else each for each in inputs]
    return module_of(case, wide, device, in_f32=True)(*wide)


def inputs_of(case: Case | TableCase, device: Any, *, is_filled: bool) -> list[Any]:
    """Products are about 1, as in a model. Indices are 0, which is always valid, and vectors are positive."""
    scales, least_tile = _scales(case)
    given = _ends(case, device) if is_filled and isinstance(case, Case) else {}
    inputs = []
    for node in case.nodes:
        if node.name in given:
            inputs.append(given[node.name])
        elif node.operator == INPUT and (tensor := node.tensor):
            memory = torch.empty(_span(tensor), dtype=_TYPES[tensor.dtype], device=_device_of(tensor, device))
            if is_filled:
                is_tile = math.prod(tensor.shape) >= least_tile
                _fill(memory, scales.get(node.name, 1.0 if is_tile else None))
            inputs.append(memory.as_strided(tensor.shape, tensor.strides))
    return inputs


def _ends(case: Case, device: Any) -> dict[str, Any]:
    """The groups on which the kernel was tuned. They cover all rows, so PyTorch leaves none undefined."""
    names = (ends_of(node) for node in case.nodes if node.name in case.fusion.region.gemms)
    return {name: group_ends(case.fusion.problem, device) for name in names if name}


def _scales(case: Case | TableCase) -> tuple[dict[str, float], int]:
    """The deviations of the GEMMs' operands, and the fewest elements of an input that is no vector."""
    if isinstance(case, TableCase):
        return {}, case.elements // len(case.tabulation.region.results)
    by_name, problem = {node.name: node for node in case.nodes}, case.fusion.problem
    operands = [[_base(by_name, name) for name in operands_of(by_name[gemm])] for gemm in case.fusion.region.gemms]
    return {a: 1.0 for a, _ in operands} | {b: problem.k**-0.5 for _, b in operands}, problem.outputs


def _fill(memory: Any, scale: float | None) -> None:
    if memory.dtype == torch.bool:
        memory.bernoulli_(0.9)
    elif not memory.is_floating_point() or memory.element_size() == 1:
        memory.zero_()
    elif scale is None:
        memory.uniform_(0.5, 1.5)
    else:
        memory.normal_(0, scale)


def _span(tensor: Tensor) -> int:
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))


def _device_of(tensor: Tensor, device: Any) -> Any:
    return "cpu" if tensor.device == "cpu" else device


def _base(nodes: dict[str, Node], name: str) -> str:
    while nodes[name].operator != INPUT:
        name = nodes[name].inputs[0]
    return name


def _target(node: Node) -> Any:
    """A region holds only GEMMs and the operators that `gemm/fusion/operators.py` lists, whatever a run holds."""
    if node.operator == ITEM:
        return operator.getitem
    namespace, name, overload = node.operator.split(".")
    target = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    if not isinstance(target, torch._ops.OpOverload):
        raise RooftuneError(f"{node.operator} is not an operator of PyTorch {torch.__version__}.")
    return target


def _constant(name: str) -> Any:
    if not isinstance(value := vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
        raise RooftuneError(f"torch.{name} is not a constant of PyTorch {torch.__version__}.")
    return value
