"""Rewrites one graph with the fusions and the tables that a library serves."""

from collections.abc import Iterable
from typing import Any

import torch

from rooftune.gemm.fusion.finder import find_fusions
from rooftune.gemm.fusion.graph import Graph, Unreadable
from rooftune.gemm.fusion.tables import find_tabulations
from rooftune.torch.compiler.rewrite import Rewriter
from rooftune.torch.compiler.served import Fusions
from rooftune.torch.compiler.tabulate import Tabulator


def fuse(module: Any, fusions: Fusions) -> None:
    """Reads the graph as `tune` did, from the text that Inductor prints."""
    gemms = torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten._grouped_mm.default
    if not any(node.target in gemms for node in module.graph.nodes):
        return
    graph = Graph(printed(module))
    chosen = [
        fusion
        for fusion in find_fusions(graph)
        if fusion.key in fusions.verdicts and fusions.verdicts[fusion.key].serves(fusion.sizes, graph.sizes.varies)
    ]
    # Each was compared without the other, so a tabulation yields to a fusion of the same nodes.
    fused = {name for fusion in chosen for name in fusion.region.nodes}
    tabulations = [each for each in find_tabulations(graph) if each.key in fusions.tables and not fused & each.touched]
    if not (chosen or tabulations):
        return
    _require_same(graph, module.graph, fused.union(*({*each.inlined, *each.readers} for each in tabulations)))
    rewriter, tabulator = Rewriter(module.graph), Tabulator(module.graph)
    try:
        for fusion in chosen:
            rewriter.fuse(fusion, fusions.name(fusion.key))
        for tabulation in tabulations:
            tabulator.tabulate(tabulation)
    finally:
        module.recompile()


def printed(module: Any) -> str:
    options = {"include_stride": True, "include_device": True, "fast_sympy_print": True}
    return str(module.print_readable(print_output=False, **options))


def _require_same(graph: Graph, live: Any, names: Iterable[str]) -> None:
    """A node that was misread, or a reader that was missed, could change the model's results."""
    nodes = list(live.nodes)
    by_name = {node.name: node for node in nodes}
    if len(nodes) != len(graph.nodes):
        raise Unreadable(f"{len(graph.nodes)} of a graph's {len(nodes)} nodes are printed")
    for name in names:
        node, read = by_name[name], graph[name]
        operator = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__
        if (operator, {each.name for each in node.all_input_nodes}) != (read.operator, set(read.inputs)):
            raise Unreadable(f"the node {name} is not as it is printed")
