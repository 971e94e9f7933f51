"""Makes Inductor store a tabulation's tables, and gives its readers those in place of the nodes that compute them."""

from collections.abc import Collection

import torch
from torch._inductor import inductor_prims

from rooftune.gemm.fusion.tables import NODE_NAME, Tabulation
from rooftune.torch.compiler.editor import Editor, Impossible, Node, sizes_in

aten = torch.ops.aten


class Tabulator(Editor):
    """The graph is whole and in order after each tabulation, even after an error."""

    def tabulate(self, tabulation: Tabulation) -> bool:
        """The graph may be the tabulation's region alone, and so lack some of its readers."""
        calls = {self._nodes[name]: call for name, call in tabulation.readers.items() if name in self._nodes}
        readers = sorted(calls)  # A fusion may have moved one.
        inlined = [self._nodes[name] for name in tabulation.inlined if name in self._nodes]
        if any(each.meta.get("custom") != readers[0].meta.get("custom") for each in readers):  # such as a stream
            return False
        # The readers of other stretches keep the old nodes.
        copies: dict[Node, Node] = {}
        try:
            with self._adding(readers[0]):
                for reader in readers:
                    self._anchor = reader
                    for node in _needed(reader, set(inlined) - set(copies)):
                        copies[node] = self._copy(node, copies)
                        if node.name in tabulation.tables:
                            copies[node] = self._stored(copies[node], self._nodes.get(calls[reader] or ""))
        except Impossible:
            return False
        for reader in readers:
            for node in copies.keys() & reader.all_input_nodes:
                reader.replace_input_with(node, copies[node])
        for node in reversed(inlined):
            if not node.users:
                self._graph.erase_node(node)
        return True

    def _copy(self, node: Node, copies: dict[Node, Node]) -> Node:
        with self._graph.inserting_before(self._anchor):
            self._new.append(self._graph.node_copy(node, lambda each: copies.get(each, each)))
        return self._new[-1]

    def _stored(self, table: Node, call: Node | None) -> Node:
        """In row-major order. Left to itself, Inductor would follow the table's input, which is often transposed."""
        flat = self._call(aten.reshape.default, table, [-1])
        flat = self._after(call, flat) if call else self._call(aten.clone.default, flat)
        stored = self._call(inductor_prims.force_stride_order, flat, [1], name=NODE_NAME)
        return self._call(aten.reshape.default, stored, self._shape(table.meta["val"].shape, sizes_in(table)))

    def _after(self, call: Node, value: Node) -> Node:
        """The same value, which seems to need the call. Otherwise Inductor would make all stretches' tables at once."""
        element = call
        for _ in call.meta["val"].shape:
            element = self._call(aten.select.int, element, 0, 0)
        return self._call(aten.where.self, self._call(aten.eq.Scalar, element, 0), value, value)


def _needed(reader: Node, among: Collection[Node]) -> list[Node]:
    """In the graph's order."""
    found, waiting = set(), [reader]
    while waiting:
        for node in waiting.pop().all_input_nodes:
            if node in among and node not in found:
                found.add(node)
                waiting.append(node)
    return sorted(found)
