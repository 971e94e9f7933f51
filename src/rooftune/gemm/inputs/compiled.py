"""The fusions in the compiled graphs of a trace, at the sizes that are worth comparing with Inductor's code."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rooftune.formats import read
from rooftune.gemm.fusion.finder import Fusion, excerpt
from rooftune.gemm.fusion.graph import Graph
from rooftune.gemm.fusion.recorded import called_fusions, called_graphs, has_fused_kernels
from rooftune.gemm.fusion.sizes import UnknownSize
from rooftune.gemm.inputs.fusion_cases import VARIES, Candidate, Candidates, Case
from rooftune.gemm.inputs.groups import MAX_DIMENSION
from rooftune.units import counted

MOST_CASES = 32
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
    notes: list[str] = []
    for path in paths:
        for text, calls in called_graphs(read(path)).items():
            if has_fused_kernels(text):
                notes.append(f"{path} ran fused kernels, which hides them from tune. Trace without a library.")
            try:
                _add(families, Graph(text), calls)
            except Exception as error:  # No graph may keep the plain GEMMs from being tuned.
                cause = f"{type(error).__name__}: {error}"
                notes.append(f"A graph of {path} is not as rooftune knows them, and is not fused ({cause[:200]}).")
    chosen = list(_most_valuable(list(families.values())))
    if len(chosen) < len(families):
        share = sum(each.saved_bytes for each in chosen) / sum(each.saved_bytes for each in families.values())
        notes.append(f"Of {counted(len(families), 'fusion')}, {len(chosen)} are tuned, with {share:.0%} of the saving.")
    return Candidates(chosen, list(dict.fromkeys(notes)))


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
    """The middle and the ends of a range. Each also stands for the calls of the sizes that are nearest to it."""

    def distance(one: _Size, other: _Size) -> float:
        return abs(math.log(one.fusion.problem.flops / other.fusion.problem.flops))

    # A small size takes longer than its share of the operations, and must not be overlooked.
    below = list(itertools.accumulate(each.calls * math.sqrt(each.fusion.problem.flops) for each in sizes))
    chosen: list[_Size] = []
    for share in _SHARES_OF_A_RANGE:
        size = next(each for each, work in zip(sizes, below, strict=True) if work >= share * below[-1])
        chosen += [size] * all(distance(size, other) >= math.log(_LEAST_RATIO) for other in chosen)
    flops = [0] * len(chosen)
    for size in sizes:
        flops[chosen.index(min(chosen, key=partial(distance, size)))] += size.calls * size.fusion.problem.flops
    return [
        Case(
            size.fusion,
            excerpt(size.graph, size.fusion.region, partial(size.graph.sizes.actual, size.symbols)),
            round(work / size.fusion.problem.flops, 1),
        )
        for size, work in zip(chosen, flops, strict=True)
    ]
