"""What the repeated timings of one piece of work say."""

import statistics
from collections.abc import Sequence

# The power limit slows a kernel by up to a third, and events are a few microseconds off. A time slice adds more.
_INTERRUPTED_FACTOR, _INTERRUPTED_US = 1.5, 100.0


def median_and_spread(samples_us: Sequence[float]) -> tuple[float, float]:
    """Without the first sample, which is a warm-up, and without those during which the GPU ran another process.

    Time slices can fall in step with the turns. Most samples of one side are then long, and a median does not help.
    """
    shortest = min(samples_us[1:])
    longest = max(_INTERRUPTED_FACTOR * shortest, shortest + _INTERRUPTED_US)
    kept = [sample for sample in samples_us[1:] if sample <= longest]
    low, median, high = statistics.quantiles(kept, method="inclusive") if len(kept) > 1 else kept * 3
    return median, (high - low) / median if median else 0.0
