"""The nodes that a fused kernel can replace: mm, addmm, and _grouped_mm with groups of rows."""

from collections.abc import Sequence
from typing import Any

from rooftune.gemm.fusion.graph import Graph, Node, Ref
from rooftune.gemm.problem.operators import GROUPED

FUNCTIONS = ("mm", "addmm", GROUPED)


def is_gemm(graph: Graph, node: Node) -> bool:
    if not (node.tensor and node.tensor.dtype in ("bf16", "f16")):
        return False
    if node.operator == f"aten.{GROUPED}.default":
        arguments, ranks = node.args[:2], [2, 3]
        is_plain = _has_plain_groups(graph, node)
    else:
        arguments, ranks = node.args, [2, 2]
        arity = {"aten.mm.default": 2, "aten.addmm.default": 3}.get(node.operator)
        is_plain = len(arguments) == arity and all(value == 1 for value in node.kwargs.values())
    tensors = [graph[each.name].tensor if isinstance(each, Ref) else None for each in arguments]
    if not (is_plain and all(each and each.dtype == node.tensor.dtype for each in tensors)):
        return False
    shapes = [each.shape for each in (node.tensor, *tensors[-2:]) if each]
    return list(map(len, shapes)) == [2, *ranks] and min(map(min, shapes)) > 1


def _has_plain_groups(graph: Graph, node: Node) -> bool:
    """PyTorch pads the rows of a result that are not a multiple of 16 bytes, and a fused kernel does not."""
    match node.args:
        case (_, _, Ref(name), *_) if (ends := graph[name].tensor) and node.argument(3, "bias") is None:
            result = graph.tensor(node.name)
            is_plain = (ends.dtype, ends.strides, result.strides) == ("i32", (1,), (*result.shape[1:], 1))
            return is_plain and not graph.sizes.varies(ends.shape[0])  # Only one number of groups is compared.
    return False


def split_arguments(args: Sequence[Any], *, is_grouped: bool) -> tuple[Any, Any, Any]:
    """a, b, and the ends of the groups or None. The arguments may be those of a printed node or of a live one."""
    return (args[0], args[1], args[2]) if is_grouped else (args[-2], args[-1], None)


def operands_of(gemm: Node) -> Sequence[str]:
    """The names of a and b."""
    return [each.name for each in split_arguments(gemm.args, is_grouped=gemm.function == GROUPED)[:2]]


def ends_of(gemm: Node) -> str | None:
    """The name of the node that says where each group's rows end."""
    ends = split_arguments(gemm.args, is_grouped=gemm.function == GROUPED)[2]
    return ends.name if ends else None
