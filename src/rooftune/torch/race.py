"""Times rooftune's kernels against PyTorch's on the arguments of a real call."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

_ROUNDS = 9
_NEIGHBOUR_ELEMENTS = 1 << 18
_HEAD_START_CYCLES = 600_000  # for which the GPU idles, so that it does not wait for the host inside a measurement


class Times(NamedTuple):
    gpu_us: float
    host_us: float


class Outcome(NamedTuple):
    ours: Times
    theirs: Times

    @property
    def wins_on_the_gpu(self) -> bool:
        return self.ours.gpu_us < self.theirs.gpu_us

    @property
    def wins_from_python(self) -> bool:
        """The GPU must gain more than the host loses, since the model may be waiting for either."""
        return self.wins_on_the_gpu and sum(self.ours) < sum(self.theirs)


def race(ours: Callable[[], object], theirs: Callable[[], object], device: torch.device) -> Outcome:
    """The two alternate, each with L2 emptied. It waits for the current stream.

    As in a model, a call stands between other kernels, with which it may overlap its start. Their time is taken off.
    """
    with torch.cuda.device(device):
        eviction = torch.zeros(
            torch.cuda.get_device_properties(device).L2_cache_size // 2, dtype=torch.int32, device=device
        )
        rounds = [[_time(each, eviction) for each in (ours, theirs, lambda: None)] for _ in range(1 + _ROUNDS)]
    *sides, empty = (Times(*map(statistics.median, zip(*side, strict=True))) for side in zip(*rounds[1:], strict=True))
    return Outcome(*(Times(side.gpu_us - empty.gpu_us, side.host_us) for side in sides))


def _time(function: Callable[[], object], eviction: torch.Tensor) -> Times:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    neighbour = eviction[:_NEIGHBOUR_ELEMENTS].neg_
    eviction.max()
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    neighbour()
    began = time.perf_counter()
    function()
    host_seconds = time.perf_counter() - began
    neighbour()
    end.record()
    end.synchronize()
    return Times(start.elapsed_time(end) * 1e3, host_seconds * 1e6)
