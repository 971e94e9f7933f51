"""Lets benchmarks start and compile side by side, and then time one after another."""

from rooftune.cuda import devices
from rooftune.gemm.tuning.turns import turn_on


def own_turn():
    """Keeps tunes and the timed parts of other benchmarks off the GPU."""
    return turn_on(devices.uuid(0) if devices.count() else "")
