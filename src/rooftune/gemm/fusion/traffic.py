"""Counts the memory traffic after a GEMM, and chooses the outputs of its epilogue so that the least remains.

What the epilogue leaves to Inductor is taken to run as one kernel, and a second for reductions across rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rooftune.gemm.fusion.graph import ITEM, Node
from rooftune.gemm.fusion.operators import GATHERS, Kind
from rooftune.gemm.fusion.regions import Region, Regions
from rooftune.gemm.fusion.translation import Translation
from rooftune.gemm.problem.epilogue import MOST_OPERANDS, MOST_OUTPUTS

# In sizes of the product:
_LEAST_SAVING = 0.4
_PARTIAL_SUMS = 0.05  # what a reduction in an epilogue writes and reads again
_PER_STEP = 1e-4  # Of two choices with the same traffic, the shorter epilogue is better.

Choice = frozenset[str]


class Cut(NamedTuple):
    outputs: tuple[str, ...]  # the nodes that the kernel stores
    saving: float  # in sizes of the GEMM's result
    is_halved: bool


class Traffic:
    def __init__(self, regions: Regions, region: Region, translation: Translation) -> None:
        self._regions, self._graph, self._region = regions, regions.graph, region
        self._possible = translation.outputs()
        self._needs = {name: translation.needs(stored) for name, stored in self._possible.items()}
        self._is_halved = translation.is_halved
        self._products = 2 if translation.is_halved else len(region.gemms)
        self._unit = self._graph[region.gemms[0]].bytes

    def best(self) -> Cut | None:
        """By local search, from a few starts."""
        gemms, results = frozenset(self._region.gemms), frozenset(self._region.results)
        # A second kernel is only spared once all of its reductions are taken.
        sums = {name for name in self._possible if self._is_across_rows(self._graph[name])}
        starts = (results, results | gemms, results | sums, results | gemms | sums, frozenset[str]())
        chosen = min((self._improved(each.intersection(self._possible)) for each in starts), key=self._cost)
        saving = (self._moved(gemms) - self._cost(chosen)) / self._unit
        outputs = tuple(name for name in self._region.nodes if name in chosen)
        return Cut(outputs, round(saving, 2), self._is_halved) if saving >= _LEAST_SAVING else None

    def _improved(self, chosen: Choice) -> Choice:
        while self._cost(better := min(self._neighbours(chosen), key=self._cost)) < self._cost(chosen):
            chosen = better
        return chosen

    def _neighbours(self, chosen: Choice) -> Iterator[Choice]:
        for fewer in (chosen, *(chosen - {name} for name in self._possible if name in chosen)):
            yield fewer
            yield from (fewer | {name} for name in self._possible if name not in chosen)

    def _cost(self, chosen: Choice) -> float:
        operands = {operand for name in chosen for operand in self._needs[name][0]}
        products = {product for name in chosen for product in self._needs[name][1]}
        outputs = [output for name in chosen for output in self._possible[name]]
        if len(products) < self._products or len(operands) > MOST_OPERANDS or len(outputs) > MOST_OUTPUTS:
            return math.inf
        extras = sum(_PARTIAL_SUMS * bool(each.reduction) + _PER_STEP * each.value.step for each in outputs)
        return self._moved(chosen) + sum(self._graph[name].bytes for name in operands) + extras * self._unit

    def _moved(self, chosen: Choice) -> float:
        """The bytes that the GEMM writes, and all those of the kernels after it."""
        left = [name for name in self._region.results if name not in chosen]
        across: list[str] = []
        along = self._read(left, chosen, across)
        again = self._read(
            [source for name in across for source in self._regions.sources(name)], chosen | {*left}, None
        )
        return sum(self._graph[name].bytes for name in (*chosen, *left)) + along + again

    def _read(self, wanted: list[str], stored: Choice, across: list[str] | None) -> float:
        """What one kernel reads. It adds the reductions that it leaves to the next kernel to `across`."""
        waiting, seen, read = [(name, True) for name in wanted], set(), 0
        while waiting:
            name, is_whole = visit = waiting.pop()
            if visit in seen:
                continue
            seen.add(visit)
            node = self._graph[name]
            if name in stored or name in self._region.inputs:
                read += node.bytes * is_whole
            elif name in self._region.gemms:
                return math.inf
            elif across is not None and self._is_across_rows(node):
                across.append(name)
            else:
                is_whole |= self._regions.kinds[name] == Kind.reduction
                for index, source in enumerate(self._regions.sources(name)):
                    waiting.append((source, is_whole and (index > 0 or node.function not in GATHERS)))
        return read

    def _is_across_rows(self, node: Node) -> bool:
        if self._regions.kinds[node.name] != Kind.reduction or node.operator == ITEM or not node.inputs:
            return False
        dims, last = node.argument(1, "dim"), len(self._graph.tensor(node.inputs[0]).shape) - 1
        return isinstance(dims, tuple) and bool(dims) and not {-1, last} & set(dims)
