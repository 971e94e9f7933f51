"""What a program marks on the host that shows its steps: the profiler's steps, ranges, the optimizer and modules."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rooftune.analysis.steps.model import Source
from rooftune.analysis.steps.period import SPREAD
from rooftune.analysis.timeline.intervals import outermost
from rooftune.analysis.timeline.model import Kind, Mask, Timeline, Times
from rooftune.analysis.timeline.work import Work
from rooftune.names import BACKWARD_NODE, without_ids

_PROFILER_STEP = "ProfilerStep#"
_OPTIMIZER_STEP = "Optimizer.step#"
_MODEL_CALL = "forward#"
_MODULE_PREFIX = "nn.Module: "
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STEP_WORDS = {"step", "timestep", "iter", "iteration", "batch", "minibatch", "frame", "prefill", "decode"}
_PART_WORDS = {"norm", "layer", "block", "attention", "attn", "optimizer", "optim", "scheduler", "micro", "aten"}
_COMPILER_WORDS = {"compile", "xla"}  # XLA names its ranges after the function that it compiles or runs.
_MOST = 0.5


class Marks(NamedTuple):
    """Stretches of host time, in order and apart. The work launched in each is one step."""

    source: Source
    start: Times
    end: Times
    labels: list[str]
    """The name of each one's range, without its ids."""


def profiler_marks(timeline: Timeline, work: Work) -> Marks:
    start, end, _ = _spans(work, Kind.range, _starting_with(timeline, _PROFILER_STEP))
    return Marks("profiler", start, end, [""] * len(start))


def optimizer_ends(timeline: Timeline, work: Work) -> Times:
    """When each update of the weights ended. Of several optimizers that take turns, the last counts."""
    start, end, names = _spans(work, Kind.range, _starting_with(timeline, _OPTIMIZER_STEP))
    if len(end) < 2:
        return end
    launched_between = np.searchsorted(work.launched, start[1:]) - np.searchsorted(work.launched, end[:-1])
    is_last = np.append(launched_between > launched_between.max() // 50, True)
    end, names = end[is_last], names[is_last]
    ends: Times = end[names == names[-1]]
    return ends


def range_marks(timeline: Timeline, work: Work) -> Iterator[Marks]:
    """Repeated ranges whose names say that they are steps, and that launch most of the work."""
    used = {name for track in work.threads for name in np.unique(track.name[track.kind == Kind.range]).tolist()}
    families: dict[str, list[int]] = {}
    for number in sorted(used):
        families.setdefault(without_ids(timeline.names[number]), []).append(number)
    named = list(filter(_names_a_step, families))
    for chosen in (named, *([name] for name in named[:16])):
        numbers = [number for name in chosen for number in families[name]]
        start, end, names = _spans(work, Kind.range, np.isin(np.arange(len(timeline.names)), numbers))
        first, last = np.searchsorted(work.launched, start), np.searchsorted(work.launched, end)
        if len(start) > 1 and (last - first).sum() >= _MOST * (len(work) - first[0]):
            yield Marks("ranges", start, end, [without_ids(timeline.names[name]) for name in names])


def model_calls(timeline: Timeline, work: Work) -> Times:
    """When an outermost model was called. rooftune's recorder marks that in every step."""
    is_mark = _starting_with(timeline, _MODEL_CALL)
    times = [own.start[(own.kind == Kind.range) & is_mark[own.name]] for own in work.threads]
    return np.sort(np.concatenate([np.empty(0, np.int64), *times]))


class ModelCalls(NamedTuple):
    first: Times
    """The row at which each call begins."""
    launches: float
    """In one call and the backward pass that follows it."""


def main_model(timeline: Timeline, work: Work) -> ModelCalls | None:
    """The calls of the outermost module that launches the most, where modules were recorded."""
    is_module = _starting_with(timeline, _MODULE_PREFIX)
    start, end, names = outermost((own, (own.kind == Kind.module) | is_module[own.name]) for own in work.threads)
    launches = np.searchsorted(work.launched, end) - np.searchsorted(work.launched, start)
    if not launches.any():
        return None
    is_main = names == (main := np.bincount(names, launches).argmax())
    is_mark = np.array([name == _MODEL_CALL + timeline.names[main] for name in timeline.names], bool)
    marked = _spans(work, Kind.range, is_mark)[0]  # rooftune records modules in a few steps, and this mark in all.
    first = np.unique(np.searchsorted(work.launched, marked if len(marked) else start[is_main]))
    counts = launches[is_main] + _backward_launches(timeline, work, start[is_main])
    is_cut = len(counts) > 1 and counts[-1] * SPREAD < counts[:-1].min()  # The recording of modules ended inside it.
    return ModelCalls(first[first < len(work)], float(np.median(counts[:-1] if is_cut else counts)))


def _backward_launches(timeline: Timeline, work: Work, calls: Times) -> Times:
    """How many launches the backward pass makes between each of these times and the next."""
    start, end, _ = _spans(work, Kind.operator, _starting_with(timeline, BACKWARD_NODE))
    launches = np.searchsorted(work.launched, end) - np.searchsorted(work.launched, start)
    return np.bincount(np.searchsorted(calls, start), launches, len(calls) + 1)[1:].astype(np.int64)


def _names_a_step(name: str) -> bool:
    words = set(map(str.lower, _WORD.findall(name)))
    return (
        bool(words & _STEP_WORDS)
        and not words & (_PART_WORDS | _COMPILER_WORDS)
        and not name.startswith(_PROFILER_STEP)
    )


def _starting_with(timeline: Timeline, prefix: str) -> Mask:
    return np.array([name.startswith(prefix) for name in timeline.names], bool)


def _spans(work: Work, kind: Kind, chosen: Mask) -> tuple[Times, Times, Times]:
    return outermost((track, (track.kind == kind) & chosen[track.name]) for track in work.threads)
