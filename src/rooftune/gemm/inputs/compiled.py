"""The fusions and tabulations in a trace's graphs, at the sizes that are worth comparing with Inductor's code."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rooftune.formats import read
from rooftune.gemm.fusion.finder import Fusion, excerpt
from rooftune.gemm.fusion.graph import Graph
from rooftune.gemm.fusion.recorded import (
    CalledTables,
    called_fusions,
    called_graphs,
    called_tabulations,
    has_fused_kernels,
)
from rooftune.gemm.fusion.sizes import UnknownSize
from rooftune.gemm.inputs.fusion_cases import VARIES, Candidate, Candidates, Case, TableCase
from rooftune.gemm.inputs.groups import MAX_DIMENSION
from rooftune.units import counted

MOST_CASES = 32
_MOST_TABLE_CASES = 8
_LEAST_SHARE = 0.005  # of all the traffic that fusions could save
_SHARES_OF_A_RANGE = (0.5, 0.02, 0.98)  # The sizes that are compared have these shares of the work below them.
_LEAST_RATIO = 1.5  # between two sizes that are both compared


@dataclass
class _Size:
    fusion: Fusion
    graph: Graph
    symbols: Mapping[str, int]
    calls: int = 0

    @property
    def saved_bytes(self) -> float:
        return self.calls * self.fusion.saved_bytes


@dataclass
class _Family:
    fixed: tuple[int, ...]
    sizes: dict[tuple[int, int, int], _Size] = field(default_factory=dict)

    @property
    def saved_bytes(self) -> float:
        return sum(each.saved_bytes for each in self.sizes.values())


def read_candidates(paths: Sequence[Path]) -> Candidates:
    families: dict[object, _Family] = {}
    tables: dict[str, list[tuple[Graph, CalledTables]]] = {}
    notes: list[str] = []
    for path in paths:
        for text, calls in called_graphs(read(path)).items():
            if has_fused_kernels(text):
                notes.append(f"{path} ran fused kernels, which hides them from tune. Trace without a library.")
            try:
                _add(families, graph := Graph(text), calls)
                for called in called_tabulations(graph, calls):
                    tables.setdefault(called.tabulation.key, []).append((graph, called))
            except Exception as error:  # No graph may keep the plain GEMMs from being tuned.
                cause = f"{type(error).__name__}: {error}"
                notes.append(f"A graph of {path} is not as rooftune knows them, and is not fused ({cause[:200]}).")
    chosen = list(_most_valuable(list(families.values())))
    if len(chosen) < len(families):
        share = sum(each.saved_bytes for each in chosen) / sum(each.saved_bytes for each in families.values())
        notes.append(f"Of {counted(len(families), 'fusion')}, {len(chosen)} are tuned, with {share:.0%} of the saving.")
    return Candidates(chosen, list(dict.fromkeys(notes)), list(_most_used(list(tables.values()))))


def _add(families: dict[object, _Family], graph: Graph, calls: Counter[str]) -> None:
    for fusion, actual, symbols, count in called_fusions(graph, calls):
        if max(actual.sizes) <= MAX_DIMENSION:
            fixed = tuple(VARIES if graph.sizes.varies(size) else size for size in fusion.sizes)
            seen = families.setdefault((fusion.key, fixed), _Family(fixed)).sizes
            seen.setdefault(actual.sizes, _Size(actual, graph, symbols)).calls += count


def _most_valuable(families: Sequence[_Family]) -> Iterator[Candidate]:
    total, room = sum(each.saved_bytes for each in families), MOST_CASES
    for family in sorted(families, key=lambda each: -each.saved_bytes):
        if room <= 0 or family.saved_bytes < _LEAST_SHARE * total:
            return
        try:
            cases = _cases(sorted(family.sizes.values(), key=lambda each: each.fusion.problem.flops))
        except UnknownSize:
            continue
        room -= len(cases)
        yield Candidate(cases, family.saved_bytes, family.fixed)


def _cases(sizes: Sequence[_Size]) -> list[Case]:
    cases = []
    for index, calls in _samples([(each.fusion.problem.flops, each.calls) for each in sizes]).items():
        size = sizes[index]
        actual = partial(size.graph.sizes.actual, size.symbols)
        cases.append(Case(size.fusion, excerpt(size.graph, size.fusion.region, actual), calls))
    return cases


def _most_used(families: Sequence[list[tuple[Graph, CalledTables]]]) -> Iterator[list[TableCase]]:
    room = _MOST_TABLE_CASES
    for family in sorted(families, key=lambda own: -sum(each.calls * each.elements for _, each in own)):
        if room <= 0:
            return
        with suppress(UnknownSize):
            cases = list(_table_cases(sorted(family, key=lambda entry: entry[1].elements)))
            room -= len(cases)
            yield cases


def _table_cases(sizes: Sequence[tuple[Graph, CalledTables]]) -> Iterator[TableCase]:
    for index, calls in _samples([(each.elements, each.calls) for _, each in sizes]).items():
        graph, (tabulation, elements, symbols, _) = sizes[index]
        nodes = excerpt(graph, tabulation.region, partial(graph.sizes.actual, symbols))
        yield TableCase(tabulation, nodes, elements, calls)


def _samples(sizes: Sequence[tuple[int, int]]) -> dict[int, float]:
    """The places of the middle and the ends of a range, which has the work and the calls of each size in order.

    Each also stands for the calls of the sizes that are nearest to it.
    """

    def distance(one: int, other: int) -> float:
        return abs(math.log(sizes[one][0] / sizes[other][0]))

    # A small size takes longer than its share of the operations, and must not be overlooked.
    below = list(itertools.accumulate(calls * math.sqrt(work) for work, calls in sizes))
    chosen: dict[int, int] = {}
    for share in _SHARES_OF_A_RANGE:
        index = next(each for each, work in enumerate(below) if work >= share * below[-1])
        if all(distance(index, other) >= math.log(_LEAST_RATIO) for other in chosen):
            chosen[index] = 0
    for index, (work, calls) in enumerate(sizes):
        chosen[min(chosen, key=partial(distance, index))] += calls * work
    return {index: round(work / sizes[index][0], 1) for index, work in chosen.items()}
