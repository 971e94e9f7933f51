"""What Inductor does with each kind of node."""

from enum import Enum, auto

from rooftune.gemm.fusion.graph import CONSTANT, INPUT, ITEM, OUTPUT, Graph, Node


class Kind(Enum):
    given = auto()  # an input or a constant, which is in memory from the start
    size = auto()
    view = auto()
    pointwise = auto()  # computed inside each kernel that needs it, unless it is stored
    reduction = auto()  # computed in a generated kernel too, and always stored
    call = auto()  # a kernel of its own, which reads its inputs from memory and stores its result
    barrier = auto()  # a call that may change its inputs or have other effects, so that nothing may move across it

    @property
    def is_fusible(self) -> bool:
        return self in (Kind.view, Kind.pointwise, Kind.reduction)


RESHAPES = frozenset({"reshape", "view", "_unsafe_view", "squeeze", "unsqueeze", "alias"})
SLICES = frozenset({"slice", "select", "split", "split_with_sizes"})
GATHERS = frozenset({"gather", "index", "_unsafe_index", "embedding"})  # They read few elements of their first input.
SCATTERS = frozenset({"index_put", "index_put_", "_unsafe_index_put", "scatter", "scatter_add", "scatter_reduce"})
COSTLY = frozenset(  # Each takes tens of instructions, and no epilogue computes it.
    {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"}
    | {"erfc", "erfinv", "lgamma"}
)
_VIEWS = RESHAPES | SLICES | {"permute", "expand"}
REDUCTIONS = frozenset(
    {"sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "any", "prod", "var", "var_mean"}
    | {"prepare_softmax_online"}
)
_ELEMENTWISE = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clamp_max
    clamp_min clone convert_element_type copy copysign cos cosh div eq erf erfc erfinv exp exp2 expm1 floor fma fmod ge
    gt hypot isinf isnan le lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor lt maximum
    minimum mul ne neg pow reciprocal relu remainder round rsqrt sigmoid sign signbit sin sinh sqrt square sub tan tanh
    trunc where
"""
_REARRANGING = "cat constant_pad_nd full iota repeat rev scalar_tensor select_scatter slice_scatter"
_POINTWISE = GATHERS | {*_ELEMENTWISE.split(), *_REARRANGING.split()}


def kinds_of(graph: Graph) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name, node in graph.nodes.items():
        kinds[name] = _kind(node, graph, kinds)
    return kinds


def _kind(node: Node, graph: Graph, earlier: dict[str, Kind]) -> Kind:
    function = node.function
    if node.is_symbolic and function != "_local_scalar_dense":
        return Kind.size
    if node.operator in (INPUT, CONSTANT):
        return Kind.given
    if node.operator == ITEM:
        return source if (source := earlier[node.inputs[0]]).is_fusible and node.tensor else Kind.call
    if node.operator == OUTPUT:
        return Kind.call
    if function == node.operator or function.endswith("_") or "out" in node.kwargs or "out" in node.operator.split("."):
        return Kind.barrier
    # Unknown sizes keep a node out of every region. One with several results has no annotation of its own.
    if not all(graph[each].tensor or graph[each].size is not None for each in node.inputs):
        return Kind.call
    if function in REDUCTIONS:
        return Kind.reduction
    if function in _VIEWS and node.inputs and (node.tensor or function.startswith("split")):
        return Kind.call if node.operator == "aten.view.dtype" else Kind.view
    return Kind.pointwise if function in _POINTWISE and node.tensor else Kind.call
