"""Groups each GEMM with the nodes that Inductor would fuse into the kernels after it.

A node's level is the position of the last call that it has to wait for. A region holds the nodes of one level, and
reads only lower ones. So regions never share a result, and no set of fusions can close a cycle.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from rooftune.gemm.fusion.gemms import ends_of, is_gemm, operands_of
from rooftune.gemm.fusion.graph import OUTPUT, Graph, Node
from rooftune.gemm.fusion.operators import GATHERS, SCATTERS, Kind, kinds_of

_RECOMPUTED_BELOW = 1.25  # times its own size: what a value may read, and still be computed anew for each reader
_MOST_NODES = 200  # of a region
_NO_CALL = -1


@dataclass(frozen=True)
class Region:
    gemms: tuple[str, ...]  # one, a pair that follow each other and share their left operand, or none
    inputs: tuple[str, ...]  # the values in memory that it reads
    nodes: tuple[str, ...]  # in order, with the GEMMs and the views of their operands
    results: tuple[str, ...]  # those that something outside reads from memory


class Regions:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.kinds = graph, kinds_of(graph)
        self.positions = {name: position for position, name in enumerate(graph.nodes)}
        self.levels: dict[str, int] = {}
        self._barriers: dict[str, int] = {}
        self._set_levels()
        self._readers: dict[str, list[str]] = defaultdict(list)
        """The nodes that read a value or a view of it."""
        for name in graph.nodes:
            if self.kinds[name] not in (Kind.view, Kind.size):
                for source in self.sources(name):
                    self._readers[source].append(name)
        self.stored: set[str] = set()
        """The values that are in memory at some time."""
        self.reads: dict[str, frozenset[str]] = {}
        """The stored values from which each node is computed."""
        self._set_stored()
        self._by_level: dict[int, list[str]] = defaultdict(list)
        for name in graph.nodes:
            if name in self.stored:
                self._by_level[self.levels[name]].append(name)

    def sources(self, name: str) -> Iterator[str]:
        """A node's inputs, with each view replaced by the value that it shows."""
        return (self.base(each) for each in self.graph[name].inputs if self.kinds[each] != Kind.size)

    def base(self, name: str) -> str:
        while self.kinds[name] == Kind.view:
            name = self.graph[name].inputs[0]
        return name

    def choices(self) -> Iterator[list[tuple[str, ...]]]:
        """The GEMMs in order: each alone, or two that can be a pair, as the pair and then each alone."""
        calls = [name for name, kind in self.kinds.items() if kind in (Kind.call, Kind.barrier)]
        taken = None
        for name, following in itertools.pairwise(calls):
            if name != taken and is_gemm(self.graph, self.graph[name]):
                is_pair = is_gemm(self.graph, self.graph[following]) and self._are_pair(name, following)
                taken = following if is_pair else None
                yield [(name, following), (name,), (following,)] if is_pair else [(name,)]

    def region(self, gemms: tuple[str, ...]) -> Region | None:
        levels = {self.positions[name] for name in gemms}
        own = {name for level in levels for name in self._by_level[level]}
        ends = ends_of(self.graph[gemms[0]])  # Even a view is an input, so that a referee can fill it with valid ends.
        if own == set(gemms) or not (found := self.gather(own, lambda name: name in self.stored or name == ends)):
            return None
        inputs, nodes = found
        results = [name for name in own if not nodes.issuperset(self._readers[name]) or self._is_read_later(name, own)]
        if not all(self.graph[name].tensor for name in results):
            return None
        return Region(gemms, *map(self.in_order, (inputs, nodes, results)))

    def gather(self, last: Collection[str], is_input: Callable[[str], bool]) -> tuple[set[str], set[str]] | None:
        """The inputs and the nodes that give `last`. None if the nodes are too many, or an input is no tensor."""
        inputs, nodes, waiting = set(), set(last), list(last)
        while waiting and len(nodes) <= _MOST_NODES:
            for name in self.graph[waiting.pop()].inputs:
                if name in nodes or self.kinds[name] == Kind.size:
                    continue
                if is_input(name):
                    inputs.add(name)
                else:
                    nodes.add(name)
                    waiting.append(name)
        return None if waiting or not all(self.graph[name].tensor for name in inputs) else (inputs, nodes)

    def in_order(self, names: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(names, key=self.positions.__getitem__))

    def _is_read_later(self, name: str, own: set[str]) -> bool:
        """Whether a later kernel reads it in order to compute one of the region's nodes anew."""
        waiting, seen = [name], {name}
        while waiting:
            for reader in self._readers[waiting.pop()]:
                if reader in self.stored and reader not in own:
                    return True
                if reader not in self.stored and reader not in seen:
                    seen.add(reader)
                    waiting.append(reader)
        return False

    def _set_levels(self) -> None:
        barrier = _NO_CALL
        for position, (name, node) in enumerate(self.graph.nodes.items()):
            kind = self.kinds[name]
            barrier = self._barriers[name] = position if kind == Kind.barrier else barrier
            if kind in (Kind.call, Kind.barrier):
                self.levels[name] = position
            elif kind.is_fusible:
                self.levels[name] = max([barrier, *(self.levels[each] for each in node.inputs)])
            else:
                self.levels[name] = _NO_CALL

    def _set_stored(self) -> None:
        for name, kind in self.kinds.items():
            if kind not in (Kind.view, Kind.size):
                parts = ({each} if each in self.stored else self.reads[each] for each in self.sources(name))
                self.reads[name] = frozenset().union(*parts)
                if kind != Kind.pointwise or self._is_stored(self.graph[name]):
                    self.stored.add(name)

    def _is_stored(self, node: Node) -> bool:
        """Unless a call reads it, Inductor decides by heuristics. This guess only has to be the same in every run."""
        if not self.may_be_recomputed(node.name):
            return True
        if node.function == "full" and not self.graph.tensor(node.name).shape:  # It is a constant in each kernel.
            return False
        read = [self.graph[each].bytes for each in self.reads[node.name]]
        is_shared = len({self.levels[each] for each in self._readers[node.name]}) > 1
        is_costly = node.function in GATHERS or sum(read) > _RECOMPUTED_BELOW * node.bytes
        return len(read) > _MOST_NODES or (is_shared and is_costly) or self.is_cut_off(node.name)

    def may_be_recomputed(self, name: str) -> bool:
        """Whether each of its readers could compute it anew."""
        return self.kinds[name] == Kind.pointwise and all(self.kinds[each].is_fusible for each in self._readers[name])

    def is_cut_off(self, name: str) -> bool:
        """Whether a barrier stands between it and a reader."""
        return any(self._barriers[each] != self._barriers[name] for each in self._readers[name])

    def never_changes(self, name: str) -> bool:
        """Whether no barrier can reach its memory. Any call but a GEMM may give a view of its input."""

        def is_harmless(each: str) -> bool:
            node = self.graph[each]
            is_product = self.kinds[each] == Kind.call and node.function in ("mm", "addmm", "bmm")
            return (
                self.kinds[each].is_fusible or self.kinds[each] == Kind.given or node.operator == OUTPUT or is_product
            )

        return all(map(is_harmless, (name, *self._readers[name])))

    def is_kept_exact(self, name: str) -> bool:
        """Whether Inductor may hand this 16-bit value on to later kernels in f32, by computing it anew in each.

        It does so with a residual stream. If a fusion stored that, the error would grow with every layer.
        """
        is_gather = self.graph[name].function in GATHERS
        return self._is_stored_in_16_bits(name) and self.may_be_recomputed(name) and not is_gather

    def is_read_unrounded(self, name: str) -> bool:
        """Whether it is stored in 16 bits and holds a residual, while the rest of its kernel sees it in f32.

        An epilogue would round it first. That errs more than rounding the product, which is the smaller term.
        """
        node, level = self.graph[name], self.levels[name]
        if not (self._is_stored_in_16_bits(name) and any(self.levels[each] == level for each in self._readers[name])):
            return False
        _, steps = self.gather([name], lambda each: each in self.stored or self.levels[each] < level) or ((), ())
        terms = (term for each in steps if self.graph[each].function == "add" for term in self.sources(each))
        return any(self.levels[term] < level and self.graph[term].bytes >= node.bytes for term in terms)

    def _is_stored_in_16_bits(self, name: str) -> bool:
        """Whether a pointwise step's result is."""
        tensor = self.graph[name].tensor
        is_narrow = bool(tensor and tensor.dtype in ("bf16", "f16"))
        return is_narrow and self.kinds[name] == Kind.pointwise and name in self.stored

    def is_only_scattered(self, name: str) -> bool:
        """Whether a scatter's kernel may compute it. The region lacks that kernel, so storing it only seems to gain."""
        calls = [self.graph[each] for each in self._readers[name] if not self.kinds[each].is_fusible]
        are_scatters = all(each.function in SCATTERS and self.base(each.inputs[0]) != name for each in calls)
        return self.kinds[name] == Kind.pointwise and bool(calls) and are_scatters

    def _are_pair(self, first: str, second: str) -> bool:
        (a, b), (other_a, other_b) = operands_of(self.graph[first]), operands_of(self.graph[second])
        is_independent = all(self.levels[each] < self.positions[first] for each in self.graph[second].inputs)
        meet = any(self._comes_from(name, first) for name in self._by_level[self.positions[second]])
        alike = self.graph[b].tensor == self.graph[other_b].tensor and self._are_same(a, other_a)
        return is_independent and meet and alike and ends_of(self.graph[first]) == ends_of(self.graph[second])

    def _comes_from(self, name: str, gemm: str) -> bool:
        return any(self.levels[each] == self.positions[gemm] for each in self.reads[name])

    def _are_same(self, one: str, other: str) -> bool:
        """Each linear layer has its own view of its input, and under autocast its own cast."""
        while one != other:
            mine, theirs = self.graph[one], self.graph[other]
            if mine.function not in ("reshape", "convert_element_type") or not (mine.inputs and theirs.inputs):
                return False
            if (mine.operator, mine.tensor, self._barriers[one]) != (
                theirs.operator,
                theirs.tensor,
                self._barriers[other],
            ):
                return False
            one, other = mine.inputs[0], theirs.inputs[0]
        return True
