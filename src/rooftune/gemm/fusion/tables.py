"""Finds the small, costly values that Inductor computes anew for each element of a much larger tensor.

The cosines and sines of rotary positions are such values: Inductor computes them for every head and every sequence,
which makes its kernel several times slower than its memory traffic. They can be stored as tables in f32, which is the
type that the kernel holds them in, so that every value stays as it is.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rooftune.gemm.fusion import finder, frames
from rooftune.gemm.fusion.graph import Graph, Ref
from rooftune.gemm.fusion.memory import Memory
from rooftune.gemm.fusion.operators import COSTLY, REDUCTIONS, Kind
from rooftune.gemm.fusion.regions import Region, Regions

NODE_NAME = "rooftune_table"
"""The pass gives it to each stored table, so it shows in a rewritten graph."""

_LEAST_REUSE = 4  # elements of a reader for each element of a table
_LEAST_JOINED = 5 << 20  # elements, from which Inductor joins a sum of columns with a sum of rows
_REPEATS = (1, 4)  # Only so many layers of a stretch count, so that long and longer ones are compared as one.


@dataclass(frozen=True)
class Tabulation:
    """Tables that are stored once for a stretch of the graph. Any subset of a graph's tabulations may be used."""

    key: str
    """The same for stretches with the same kinds of reader at the same sizes, or with the same sizes varying."""
    tables: tuple[str, ...]
    inlined: tuple[str, ...]
    """In order, the tables and the nodes that lead from them to the readers."""
    readers: dict[str, str | None]
    """In order, the stored nodes that would compute the tables, each with the last call whose result it needs."""
    region: Region
    """One reader of each kind, which is what gets timed."""
    repeats: int
    """The stretch has at least so many readers of each kind."""

    @property
    def touched(self) -> set[str]:
        return {*self.inlined, *self.readers, *filter(None, self.readers.values())}


def find_tabulations(graph: Graph) -> list[Tabulation]:
    if not any(node.function in COSTLY for node in graph.nodes.values()):
        return []
    found = _Finder(graph)
    return [each for stretch in found.stretches() for each in found.tabulation(stretch)]


def elements(graph: Graph, name: str, actual: Callable[[int], int] = int) -> int:
    """Of a node, or of its input if it is a reduction."""
    node = graph[name]
    tensor = graph[node.inputs[0]].tensor if node.function in REDUCTIONS and node.inputs else node.tensor
    return math.prod(map(actual, tensor.shape)) if tensor else 0


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._regions = graph, Regions(graph)
        self._memory = Memory(self._regions)
        self._inlined: dict[str, set[str]] = defaultdict(set)
        """Each node that is not stored, with the tables that go into it."""
        self._movable: set[str] = set()
        """Those of them that have the same value wherever they are computed."""
        self._readers: dict[str, set[str]] = {}
        for name in graph.nodes:
            self._follow(name)
        self._digests: dict[str, str] = {}
        for name in graph.nodes:
            self._digests[name] = self._digest(name)

    def stretches(self) -> Iterator[list[str]]:
        """The readers, split wherever keeping their tables might raise the peak of memory."""
        stretch: list[str] = []
        for name in sorted(self._readers, key=self._memory.birth):
            if stretch and not self._memory.can_keep(self._bytes([*stretch, name]), stretch[-1], name):
                yield stretch
                stretch = []
            stretch.append(name)
        if stretch:
            yield stretch

    def tabulation(self, stretch: Sequence[str]) -> Iterator[Tabulation]:
        """One or none."""
        readers, size = self._regions.in_order(stretch), self._bytes(stretch)
        samples = {self._digests[name]: name for name in reversed(readers)}
        region = self._region(samples.values())
        alone = [self._region([name]) for name in readers]
        if not (region and all(alone) and all(self._memory.has_room_beside(name, size) for name in readers)):
            return
        if any(self._regions.reads[name] & self._summed for name in readers):
            return
        tables = {table for name in readers for table in self._readers[name]}
        inlined = {name for each in alone if each for name in each.nodes if tables & self._inlined[name]}
        fewest = min(Counter(self._digests[name] for name in readers).values())
        repeats = max(each for each in _REPEATS if each <= fewest)
        key = hashlib.sha256(repr((sorted(samples), repeats)).encode()).hexdigest()[:16]
        calls = {name: self._last_call(each) for name, each in zip(readers, alone, strict=True) if each}
        yield Tabulation(key, self._regions.in_order(tables), self._regions.in_order(inlined), calls, region, repeats)

    def _follow(self, name: str) -> None:
        node, regions = self._graph[name], self._regions
        if not (regions.kinds[name].is_fusible and (node.tensor or regions.kinds[name] == Kind.view)):
            return
        tables = {table for each in node.inputs for table in self._inlined[each]}
        reused = {each for each in tables if elements(self._graph, name) >= _LEAST_REUSE * elements(self._graph, each)}
        is_movable = all(
            each in self._movable if self._inlined[each] else regions.never_changes(each)
            for each in (regions.sources(name) if tables or node.function in COSTLY else ())
        )
        # Inductor does not store a small value for being shared, nor for a barrier that cannot change its inputs.
        is_recomputed = regions.may_be_recomputed(name) and (is_movable or not regions.is_cut_off(name))
        if name in regions.stored and reused:
            self._readers[name] = reused
        elif name not in regions.stored or is_recomputed:
            self._inlined[name] = tables | {name} if self._is_table(name) else tables
            self._movable |= {name} if is_movable else set()

    @cached_property
    def _summed(self) -> set[str]:
        """What goes into the sums of columns that keep several dimensions and go to a call or the caller.

        A table can let Inductor join such a sum with a sum of rows, and PyTorch 2.11 then gives it one dimension.
        """
        graph, regions = self._graph, self._regions
        calls = (node for node in graph.nodes.values() if not regions.kinds[node.name].is_fusible)
        found: set[str] = set()
        for node in (graph[each] for call in calls for each in call.inputs):
            shape = node.tensor.shape if node.tensor else ()
            is_wide = node.function in ("sum", "prod") and len(shape) > 1 and shape[-1] > 1
            if is_wide and elements(graph, node.name) >= _LEAST_JOINED:
                found |= regions.reads.get(node.name, set())
        return found

    def _is_table(self, name: str) -> bool:
        node = self._graph[name]
        is_exact = bool(node.tensor and node.tensor.dtype == "f32" and node.tensor.device.startswith(finder.GPU))
        return node.function in COSTLY and is_exact and node.bytes > 0

    def _is_computed(self, name: str) -> bool:
        """Whether a reader's kernel computes it too. Inductor joins a reduction with what follows it."""
        regions = self._regions
        if name not in regions.stored or regions.kinds[name] == Kind.reduction or self._inlined[name]:
            return True
        return not regions.reads[name] and regions.may_be_recomputed(name)  # such as a tensor of zeros

    def _region(self, readers: Collection[str]) -> Region | None:
        found = self._regions.gather(readers, lambda name: not self._is_computed(name))
        return Region((), *map(self._regions.in_order, (*found, readers))) if found else None

    def _last_call(self, region: Region) -> str | None:
        def suits(name: str) -> bool:
            tensor = self._graph.tensor(name)
            is_plain = tensor.dtype in ("bf16", "f16", "f32") and tensor.device.startswith(finder.GPU)
            return self._regions.kinds[name] in (Kind.call, Kind.barrier) and is_plain and tensor.bytes > 0

        return next(filter(suits, reversed(region.inputs)), None)

    def _digest(self, name: str) -> str:
        """Of all that goes into a node's kernel. Neither names nor the order of nodes change it."""
        node = self._graph[name]
        described = self._described((node.operator, node.args, tuple(node.kwargs.items())))
        return hashlib.sha256(repr((described, self._layout(name))).encode()).hexdigest()

    def _described(self, value: object) -> object:
        if not isinstance(value, Ref):
            return tuple(map(self._described, value)) if isinstance(value, tuple) else value
        if self._regions.kinds[value.name] == Kind.size:
            return None
        return self._digests[value.name] if self._is_computed(value.name) else self._layout(value.name)

    def _layout(self, name: str) -> object:
        """Without the strides of dimensions of size 1, which may change with the forward graph's code."""
        if not (tensor := self._graph[name].tensor):
            return None
        sizes = (*tensor.shape, *frames.trimmed(tensor.shape, tensor.strides))
        return tensor.dtype, [None if self._graph.sizes.varies(each) else each for each in sizes]

    def _bytes(self, readers: Collection[str]) -> int:
        return sum(self._graph[table].bytes for table in set().union(*map(self._readers.__getitem__, readers)))
