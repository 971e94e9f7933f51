"""The fusions and tabulations in the compiled graphs of a recording, at the sizes at which those were called."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from rooftune.gemm.fusion.finder import Fusion, find_fusions
from rooftune.gemm.fusion.graph import Graph
from rooftune.gemm.fusion.sizes import UnknownSize
from rooftune.gemm.fusion.tables import NODE_NAME, Tabulation, elements, find_tabulations
from rooftune.run.recording import Recording

_SYMBOL = re.compile(r"(\w+)=(\d{1,18})")


class Called(NamedTuple):
    symbolic: Fusion
    actual: Fusion
    symbols: Mapping[str, int]
    calls: int


class CalledTables(NamedTuple):
    tabulation: Tabulation
    elements: int  # that the readers in its region compute
    symbols: Mapping[str, int]
    calls: int  # of that region, or of others like it


def called_graphs(recording: Recording) -> dict[str, Counter[str]]:
    """The calls of each distinct graph, by the values of its symbols."""
    found: dict[str, Counter[str]] = {}
    texts: dict[object, str] = {}
    for batch in recording.batches("graphs"):
        for row in batch.to_pylist():
            text = texts.setdefault((row["rank"], row["pid"], row["graph"]), row["text"] or "")
            found.setdefault(text, Counter())[row["symbols"] or ""] += max(row["calls"] or 0, 0)
    return found


def has_fused_kernels(text: str) -> bool:
    """Whether a graph was compiled with a library's fusions or tables."""
    return "torch.ops.rooftune." in text or f" {NODE_NAME}: " in text


def called_fusions(graph: Graph, calls: Counter[str]) -> Iterator[Called]:
    """The equal fusions of a model's layers come once, with the calls of all."""
    fusions = find_fusions(graph)
    repeats = Counter((each.key, each.sizes) for each in fusions)
    for identity, fusion in {(each.key, each.sizes): each for each in fusions}.items():
        for spelled, count in calls.items():
            symbols = _symbols(spelled)
            try:
                actual = fusion.resized(partial(graph.sizes.actual, symbols))
            except UnknownSize:
                continue
            if count and min(actual.sizes) > 0:
                yield Called(fusion, actual, symbols, count * repeats[identity])


def called_tabulations(graph: Graph, calls: Counter[str]) -> Iterator[CalledTables]:
    for tabulation in find_tabulations(graph):
        readers = tabulation.region.results
        for spelled, count in calls.items():
            symbols = _symbols(spelled)
            try:
                size = sum(elements(graph, name, partial(graph.sizes.actual, symbols)) for name in readers)
            except UnknownSize:
                continue
            if count and size > 0:
                yield CalledTables(tabulation, size, symbols, count * len(tabulation.readers) // len(readers))


def _symbols(spelled: str) -> dict[str, int]:
    return {symbol: int(value) for symbol, value in _SYMBOL.findall(spelled)}
