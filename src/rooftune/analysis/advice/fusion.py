"""Finds chains of kernels that pass one tensor through memory again and again, and what one kernel would take."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rooftune.analysis.advice.events import Positions
from rooftune.analysis.advice.gpu_rules import layout_copies
from rooftune.analysis.advice.host_time import OPTIMIZER_STEP
from rooftune.analysis.advice.model import Change
from rooftune.analysis.advice.scene import Proposal, Scene
from rooftune.analysis.attribution.scopes import picked
from rooftune.analysis.floors import Category
from rooftune.analysis.timeline.model import NONE, Mask
from rooftune.hardware import kernel_names as names
from rooftune.names import without_ids

_FUSIBLE = (Category.pointwise, Category.copy, Category.reduction, Category.softmax)
_BATCHED = re.compile(r"^aten::(badd)?bmm$|StridedBatched")
_CAN_BE_FUSED = re.compile(r"^Optimizer\.step#(AdamW?|SGD|Adagrad)\.")
_LEAST_KERNELS = 3
_FULL_SIZE = 0.25  # A kernel that takes this share of the chain's longest passes over its whole tensor.
_MOST_SPEEDUP, _SPEEDUP_A_KERNEL = 16, 2.5
_FUSED_OPTIMIZER = 0.4  # Adam's separate passes move 18 tensors for each parameter, and the fused kernel 7.
_FUSED_ATTENTION = 0.45  # Of the time of the GEMMs, which no longer write and read the scores.


@dataclass(frozen=True)
class _Chain:
    events: Positions
    change: Change
    gemms: Positions
    """Those around the softmax of an attention."""


def fusion(scene: Scene) -> Iterator[Proposal]:
    chains, graph = list(_chains(scene)), scene.graph
    sites, fused = np.full(len(graph), NONE), graph.duration.copy()
    is_dropped, is_reduction = np.zeros(len(graph), bool), scene.of_categories(Category.reduction)
    changes: dict[int, Change] = {}
    for chain, site in zip(chains, _sites(scene, chains), strict=True):
        sites[chain.events] = sites[chain.gemms] = site
        is_dropped[chain.events[1:]] = True
        fused[chain.events[0]] = _fused_time(scene, chain, is_reduction)
        fused[chain.gemms] = graph.duration[chain.gemms] * _FUSED_ATTENTION
        changes[site] = chain.change
    for chosen in scene.largest(sites, graph.duration + is_dropped * (scene.host.dispatch_ns + graph.call)):
        change = changes[sites[chosen][0]]
        costs = scene.costs.without_events(chosen & is_dropped, scene.host.dispatch)
        yield scene.proposal(
            change, chosen, replace(costs, duration=np.where(chosen & ~is_dropped, fused, costs.duration))
        )


def _chains(scene: Scene) -> Iterator[_Chain]:
    """A softmax or a loss is one call of a library already, and joins a chain only in an attention."""
    is_update = _unfused_updates(scene)
    is_fusible = scene.of_categories(*_FUSIBLE)
    for pattern in (names.CONVOLUTION_LAYOUT, names.FUSED_OPTIMIZER, names.ORDERING):
        is_fusible &= ~scene.named(pattern)
    is_softmax, is_gemm = scene.of_categories(Category.softmax), scene.of_categories(Category.gemm)
    is_backward, counts = scene.of_rows(scene.attribution.is_backward) > 0, ~layout_copies(scene)
    module = np.where(is_update, NONE - 1, scene.of_rows(scene.attribution.modules.innermost))
    for stream, first, last in _runs(scene, is_fusible | is_update, 2 * module + is_backward):
        run = stream[first:last]
        if is_softmax[run].any() and len(gemms := _attention_gemms(scene, stream, first, last, is_gemm, is_backward)):
            # matmul copies the queries and keys to merge their batch indices, and a fused kernel reads them in place.
            before = stream[max(first - 3, 0) : max(first - 1, 0)] if not is_backward[run[0]] else run[:0]
            yield _Chain(np.append(run, before[~counts[before]]), "fused-attention", gemms)
        elif len(run) >= _LEAST_KERNELS:
            for piece in np.split(run, np.flatnonzero(is_softmax[run])):
                chain = piece[~is_softmax[piece]]
                if _steps_in(scene, chain[counts[chain]]) >= _LEAST_KERNELS:
                    yield _Chain(chain, "fused-optimizer" if is_update[chain[0]] else "fuse-chain", chain[:0])


def _unfused_updates(scene: Scene) -> Mask:
    """The kernels of an optimizer that has a fused form. Where no range marks optimizers, their kernels' names tell."""
    ranges, in_passes = _range_names(scene), scene.of_categories(Category.optimizer)
    if scene.named(OPTIMIZER_STEP, ranges).any():
        in_passes = scene.named(_CAN_BE_FUSED, ranges) & (in_passes | scene.of_categories(*_FUSIBLE))
    chosen: Mask = in_passes & ~scene.named(names.FUSED_OPTIMIZER)
    return chosen


def _runs(scene: Scene, chosen: Mask, owner: Positions) -> Iterator[tuple[Positions, int, int]]:
    """Chosen kernels that follow each other with one owner and no sync, as bounds in their stream's kernels."""
    streams, syncs = scene.events.stream, scene.graph.blocks.cumsum()
    for stream in np.unique(streams[scene.is_kernel]):
        own = np.flatnonzero((streams == stream) & scene.is_kernel)
        continues = chosen[own[1:]] & chosen[own[:-1]] & (np.diff(owner[own]) == 0) & (np.diff(syncs[own]) == 0)
        firsts = np.flatnonzero(chosen[own] & ~np.append(False, continues))
        lasts = np.flatnonzero(chosen[own] & ~np.append(continues, False)) + 1
        yield from ((own, first, last) for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True))


def _attention_gemms(
    scene: Scene, stream: Positions, first: int, last: int, is_gemm: Mask, is_backward: Mask
) -> Positions:
    """The batched GEMMs on both sides of a softmax: one on each in the forward pass, and two in the backward pass."""
    reach = 2 if is_backward[stream[first]] else 1
    sides = [side[is_gemm[side]] for side in (stream[max(first - reach, 0) : first], stream[last : last + reach])]
    operators = picked(scene.attribution.operators.scopes.name, scene.operator[np.concatenate(sides)])
    is_attention = all(map(len, sides)) and scene.named(_BATCHED, operators).all()
    return np.concatenate(sides) if is_attention else stream[:0]


def _fused_time(scene: Scene, chain: _Chain, is_reduction: Mask) -> float:
    """A fused kernel reads the chain's input and writes its result, which is one pass over the tensor.

    It takes another to use the result of a reduction, as a norm does. A norm's gradient also sums along the columns.
    """
    times = scene.graph.duration[chain.events]
    if chain.change == "fused-attention":
        return 0
    if chain.change == "fused-optimizer":
        return float(times.sum() * _FUSED_OPTIMIZER)
    most_speedup = min(_SPEEDUP_A_KERNEL * (_steps_in(scene, chain.events) - 1), _MOST_SPEEDUP)
    reduces, is_full = is_reduction[chain.events], times >= _FULL_SIZE * times.max()
    has_reduced = np.logical_or.accumulate(reduces & (times >= _FULL_SIZE / 2 * times.max()))  # It only reads.
    is_norm = (has_reduced & is_full & ~reduces).any()
    passes = 1 if not is_norm else 3 if scene.attribution.is_backward[scene.events.row[chain.events[0]]] else 2
    return float(np.clip(passes * np.median(times[is_full]), times.sum() / most_speedup, times.sum()))


def _steps_in(scene: Scene, chain: Positions) -> int:
    """Different kernels. A run of one kernel, such as a cast of each weight, goes over different tensors."""
    return len(set(scene.events.name[chain].tolist()))


def _sites(scene: Scene, chains: list[_Chain]) -> list[int]:
    """One number for the chains that one edit fuses: those of every layer, forward and backward.

    They share lines. Where lines are unknown, their longest kernels have the same grid.
    """
    lines = scene.attribution.lines
    line, detail = picked(lines.scopes.name, scene.of_rows(lines.innermost)), scene.column("detail")
    module = picked(scene.attribution.modules.scopes.name, scene.of_rows(scene.attribution.modules.innermost))
    sites: dict[Hashable, int] = {}
    found: list[int] = []
    for chain in chains:
        times = scene.graph.duration[chain.events]
        large = chain.events[times >= _FULL_SIZE * times.max()]
        keys: list[Hashable] = [chain.change] if chain.change != "fuse-chain" else []
        keys = keys or [("line", own) for own, _ in Counter(line[large].tolist()).most_common() if own != NONE]
        if not keys:
            grids = Counter(scene.timeline.details[own].grid for own in detail[large].tolist())
            kind = without_ids(scene.timeline.names[module[large[0]]]) if module[large[0]] != NONE else None
            keys = [(kind, grids.most_common(1)[0][0] or scene.events.name[chain.events].tobytes())]
        found.append(next((sites[key] for key in keys if key in sites), len(found)))
        sites = dict.fromkeys(keys, found[-1]) | sites
    return found


def _range_names(scene: Scene) -> Positions:
    ranges = scene.attribution.ranges
    return picked(ranges.scopes.name, scene.of_rows(ranges.innermost))
