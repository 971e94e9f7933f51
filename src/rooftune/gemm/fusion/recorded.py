"""The fusions in the compiled graphs of a recording, at the sizes at which those were called."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from rooftune.gemm.fusion.finder import Fusion, find_fusions
from rooftune.gemm.fusion.graph import Graph
from rooftune.gemm.fusion.sizes import UnknownSize
from rooftune.run.recording import Recording

_SYMBOL = re.compile(r"(\w+)=(\d{1,18})")


class Called(NamedTuple):
    symbolic: Fusion
    actual: Fusion
    symbols: Mapping[str, int]
    calls: int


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
    """Whether a graph was compiled with a library's fusions."""
    return "torch.ops.rooftune." in text


def called_fusions(graph: Graph, calls: Counter[str]) -> Iterator[Called]:
    """The equal fusions of a model's layers come once, with the calls of all."""
    fusions = find_fusions(graph)
    repeats = Counter((each.key, each.sizes) for each in fusions)
    for identity, fusion in {(each.key, each.sizes): each for each in fusions}.items():
        for spelled, count in calls.items():
            symbols = {symbol: int(value) for symbol, value in _SYMBOL.findall(spelled)}
            try:
                actual = fusion.resized(partial(graph.sizes.actual, symbols))
            except UnknownSize:
                continue
            if count and min(actual.sizes) > 0:
                yield Called(fusion, actual, symbols, count * repeats[identity])
