"""How much of the time of Inductor's kernels the fused GEMMs and the tables of `tune` would save."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rooftune.analysis.steps import ProcessSteps
from rooftune.analysis.steps.launches import autotuning
from rooftune.analysis.timeline.model import Mask, Timeline
from rooftune.hardware.ceilings import ceilings_of
from rooftune.hardware.kernel_names import INDUCTORS
from rooftune.hardware.nvidia import CHIPS

_MOST_SHARE = 0.9  # An epilogue's arithmetic is never free.


def fusable_share(timeline: Timeline, processes: Sequence[ProcessSteps]) -> float:
    """A fusion saves about the time that its spared memory traffic takes at the rated bandwidth."""
    device = next(iter(timeline.recording.info.devices), None)
    chip = CHIPS.get(device.arch or "") if device else None
    if not (device and chip and chip.tensor_instruction == "wgmma" and (dram := ceilings_of(device).get("dram"))):
        return 0
    is_inductors = timeline.matching(INDUCTORS)
    time_ns = sum(_time_ns(timeline, each, is_inductors) for each in processes) if is_inductors.any() else 0
    return min(1e9 * _saved_bytes(timeline) / dram.per_second / time_ns, _MOST_SHARE) if time_ns else 0


def tabulated_functions(timeline: Timeline) -> set[str]:
    """Those whose values `tune` would store as tables. Inductor names a kernel after the functions that it computes."""
    if not timeline.matching(INDUCTORS).any():
        return set()
    from rooftune.gemm.fusion.graph import Graph
    from rooftune.gemm.fusion.recorded import called_graphs, has_fused_kernels
    from rooftune.gemm.fusion.tables import find_tabulations

    functions, graphs = set[str](), called_graphs(timeline.recording)
    for text in () if any(map(has_fused_kernels, graphs)) else graphs:
        with suppress(Exception):  # as in `_saved_bytes`
            graph = Graph(text)
            functions |= {graph[table].function for each in find_tabulations(graph) for table in each.tables}
    return functions


def _time_ns(timeline: Timeline, process: ProcessSteps, is_inductors: Mask) -> float:
    """In all calls of the graphs. A step that compiles also times kernels, so it counts as a steady one would."""
    work, steady = process.work, process.steady()
    times = np.where(is_inductors[work.column("name")], work.column("end") - work.column("start"), 0)
    if not steady:
        return float(times[~autotuning(timeline, work)].sum())
    return float(np.mean([times[step.rows].sum() for step in steady])) * len(process.steps)


def _saved_bytes(timeline: Timeline) -> float:
    from rooftune.gemm.fusion.graph import Graph
    from rooftune.gemm.fusion.recorded import called_fusions, called_graphs, has_fused_kernels

    total, graphs = 0.0, called_graphs(timeline.recording)
    if any(map(has_fused_kernels, graphs)):  # The program is tuned, so the fusions that are left have lost.
        return 0
    for text, calls in graphs.items():
        with suppress(Exception):  # `tune` would leave such a graph alone too, and says why.
            total += sum(each.calls * each.actual.saved_bytes for each in called_fusions(Graph(text), calls))
    return total
