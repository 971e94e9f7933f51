"""Adds nodes to a graph that has been through Inductor's passes, and so needs a fake value for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import map_arg

aten = torch.ops.aten

Node = Any
_ORIGIN = ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node", "original_aten", "seq_nr", "custom")


class Impossible(Exception):
    """This one change cannot be written into this graph."""


class Editor:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._nodes: dict[str, Node] = {node.name: node for node in graph.nodes}
        """By their first names, so that a later change finds what replaced its operand."""
        self._sizes: dict[object, tuple[Node, int | None]] = {}
        self._new: list[Node] = []
        self._anchor: Node = None
        """New nodes go before this one."""
        for node in graph.find_nodes(op="placeholder"):
            self._sizes = sizes_in(node) | self._sizes

    @contextmanager
    def _adding(self, anchor: Node) -> Iterator[None]:
        """An error takes the new nodes out again."""
        self._new, self._anchor = [], anchor
        try:
            with anchor.meta["val"].fake_mode:
                yield
        except BaseException:
            for node in reversed(self._new):
                self._graph.erase_node(node)
            raise

    def _shape(self, shape: Sequence[Any], near: dict[object, Any]) -> list[Any]:
        """An argument for reshape. A graph holds a symbolic size as a node, and one size may be left open."""
        sizes = [self._size(size, near) for size in shape]
        if sum(size is None for size in sizes) > 1:
            raise Impossible
        return [-1 if size is None else size for size in sizes]

    def _size(self, size: Any, near: dict[object, Any]) -> Node | int | None:
        if isinstance(expression := expression_of(size), int):
            return expression
        source, dim = self._sizes.get(expression) or near.get(expression) or (None, None)
        return source if dim is None else self._call(aten.sym_size.int, source, dim)

    def _call(self, target: Any, *args: Any, name: str | None = None) -> Node:
        value = target(*map_arg(args, lambda each: each.meta["val"]))
        with self._graph.inserting_before(self._anchor):
            node = self._graph.create_node("call_function", target, args, name=name)
        self._new.append(node)
        node.meta.update({key: self._anchor.meta[key] for key in _ORIGIN if key in self._anchor.meta}, val=value)
        return node


def expression_of(size: Any) -> object:
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if getattr(expression, "is_number", False) else expression


def sizes_in(node: Node) -> dict[object, tuple[Node, int | None]]:
    """Each symbolic size that a node is or has, with the dimension if it is a tensor."""
    value = node.meta.get("val")
    sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
    return {expression_of(size): (node, dim) for dim, size in sizes if isinstance(size, torch.SymInt)}
