"""Times calls on a GPU, taking turns."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from rooftune.gemm.samples import median_and_spread

_SECONDS = 0.25  # long enough for the clock to settle under the power limit
_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 400
_HOST_CALLS = 9


class Times(NamedTuple):
    gpu_us: float
    host_us: float


def time_sides(sides: Sequence[Callable[[], object]]) -> list[Times]:
    """Each side is replayed as a CUDA graph, after a kernel that empties L2 and keeps the GPU busy meanwhile."""
    host_us = [_host_us(side) for side in sides]
    graphs = [torch.cuda.CUDAGraph() for _ in sides]
    for graph, side in zip(graphs, sides, strict=True):
        with torch.cuda.graph(graph):
            side()
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    eviction = torch.zeros(cache_bytes, dtype=torch.float32, device="cuda")
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in sides]
    samples: list[list[float]] = [[] for _ in sides]
    deadline = time.monotonic() + _SECONDS
    for turn in range(_MOST_ROUNDS):
        for index in range(len(sides)):
            at = (turn + index) % len(sides)
            eviction.sum()
            events[at][0].record()
            graphs[at].replay()
            events[at][1].record()
        torch.cuda.synchronize()
        for own, (start, end) in zip(samples, events, strict=True):
            own.append(start.elapsed_time(end) * 1000)
        if turn >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
    return [Times(median_and_spread(own)[0], host) for own, host in zip(samples, host_us, strict=True)]


def _host_us(side: Callable[[], object]) -> float:
    """The least of a few calls, of which the first also warms the side up for its capture."""
    times = []
    for _ in range(_HOST_CALLS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        side()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6
