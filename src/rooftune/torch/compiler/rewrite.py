"""Replaces a GEMM, and the nodes that its epilogue computes, by one call of the fused operator."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from rooftune.gemm.fusion.finder import Fusion
from rooftune.gemm.fusion.frames import Product, inverse, permuted
from rooftune.gemm.fusion.gemms import split_arguments
from rooftune.gemm.fusion.translation import Placed, Result
from rooftune.torch.compiler.editor import Editor, Impossible, Node, expression_of, sizes_in
from rooftune.torch.compiler.fused_op import FUSED_GEMM

aten = torch.ops.aten


class Rewriter(Editor):
    """Takes the fusions of a graph in their order. The graph is whole and in order after each, even after an error."""

    def __init__(self, graph: Any) -> None:
        super().__init__(graph)
        self._hoisted: list[tuple[Node, Node]] = []
        """Each with the node that followed it."""

    def fuse(self, fusion: Fusion, name: str) -> bool:
        self._hoisted = []
        try:
            # The call takes the place of a pair's first GEMM, whose readers may stand before the second.
            with self._adding(self._nodes[fusion.region.gemms[0]]):
                replacements = self._add(fusion, name)
        except BaseException as error:
            for node, following in reversed(self._hoisted):
                following.prepend(node)
            if isinstance(error, Impossible):
                return False
            raise
        old = [self._nodes[each] for each in reversed(fusion.region.nodes)]
        for replaced, node in replacements.items():
            self._nodes[replaced].replace_all_uses_with(node)
            self._nodes[replaced] = node
        self._erase_unused(old)
        return True

    def _add(self, fusion: Fusion, name: str) -> dict[str, Node]:
        gemms = [self._nodes[each] for each in fusion.region.gemms]
        given = [self._nodes[each.name] for each in fusion.operands]
        annotations = [self._nodes[each.placed.name].meta.get("custom") for each in fusion.results]
        if any(each != gemm.meta.get("custom") for each in annotations for gemm in gemms):  # such as a stream
            raise Impossible
        arguments = [split_arguments(gemm.args, is_grouped=bool(fusion.problem.type.grouped)) for gemm in gemms]
        (a, _, ends), matrices = arguments[0], [b for _, b, _ in arguments]
        self._hoist([*matrices, *given], gemms)
        if fusion.is_halved:
            half = fusion.problem.m
            matrices = [self._call(aten.slice.Tensor, matrices[0], -1, start, start + half) for start in (0, half)]
        epilogue, near = fusion.problem.type.fused, sizes_in(a) | sizes_in(matrices[0])
        assert epilogue
        product = Product(a.meta["val"].shape[0], matrices[0].meta["val"].shape[-1])
        operands = [
            self._operand(placed, product.shape_of(operand.extent), near)
            for placed, operand in zip(fusion.operands, epilogue.operands, strict=True)
        ]
        call = self._call(FUSED_GEMM, name, a, *[*matrices, None][:2], operands, ends)
        outputs = [self._call(operator.getitem, call, index) for index in range(len(epilogue.outputs))]
        return {result.placed.name: self._result(result, outputs, near) for result in fusion.results}

    def _hoist(self, operands: Sequence[Node], gemms: Sequence[Node]) -> None:
        """An operand may stand after the GEMM, as a view of a saved value does in a backward graph."""
        late, waiting = set(), list(operands)
        while waiting:
            if (node := waiting.pop()) in gemms:  # One of its sizes is read off a product.
                raise Impossible
            if node > self._anchor and node not in late:
                late.add(node)
                waiting += node.all_input_nodes
        for node in sorted(late):
            self._hoisted.append((node, node.next))
            self._anchor.prepend(node)

    def _operand(self, placed: Placed, shape: Sequence[Any], near: dict[object, Any]) -> Node:
        node = self._permuted(self._nodes[placed.name], placed.order)
        if node.meta["val"].dtype == torch.bool:
            node = self._call(torch.ops.prims.convert_element_type.default, node, torch.int32)
        return self._call(aten.reshape.default, node, self._shape(shape, near))

    def _result(self, result: Result, outputs: Sequence[Node], near: dict[object, Any]) -> Node:
        node, (name, order) = outputs[result.output], result.placed
        if result.maximum is not None:
            node = self._call(aten.exp.default, self._call(aten.sub.Tensor, node, outputs[result.maximum]))
        shape = self._shape(permuted(self._nodes[name].meta["val"].shape, order), near)
        return self._permuted(self._call(aten.reshape.default, node, shape), inverse(order))

    def _permuted(self, node: Node, order: Sequence[int]) -> Node:
        return node if list(order) == sorted(order) else self._call(aten.permute.default, node, list(order))

    def _erase_unused(self, nodes: Sequence[Node]) -> None:
        """A node that is only asked for its size would keep the unfused GEMM alive."""
        for node in nodes:
            for user in list(node.users):
                if user.target is aten.sym_size.int and (known := self._sizes.get(expression_of(user.meta["val"]))):
                    if known[1] is None:
                        user.replace_all_uses_with(known[0])
                        self._graph.erase_node(user)
                    else:
                        user.args = known
            if not node.users and not node._erased:
                self._graph.erase_node(node)
