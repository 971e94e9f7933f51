"""The changes that keep the GPU fed: to the loader, the host's code, syncs, launches and copies."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rooftune.analysis.advice.graph import PROMPT_NS, Amounts
from rooftune.analysis.advice.model import Change
from rooftune.analysis.advice.replay import Costs
from rooftune.analysis.advice.scene import LOADER, Proposal, Scene
from rooftune.analysis.timeline.model import NONE, Mask
from rooftune.hardware import kernel_names as names
from rooftune.hardware.links import pinned_bytes_per_ns

_MOST_NAMED = 48  # Naming a place searches the trace, so only so many pauses get one.
_BULK_BYTES = 256 << 10  # A smaller copy costs its wait, and not its bytes.
_UNEXPLAINED_NS = 1_000_000
_READ_EVERY = 10
_MOST_PINNING = 0.5  # Of the mended step. Beyond it, pinning batches may limit that step, or the next gain.
_AS_UINT8 = 0.25
_GRAPH_LAUNCH_NS, _GRAPH_GAP_NS = 20_000, 1000
_LOADERS: dict[str, Change] = {"in-workers": "more-workers", "inline": "use-workers", "unknown": "faster-input"}


def data_loading(scene: Scene) -> Iterator[Proposal]:
    if loader := scene.host.loader:
        where = scene.places.of_call(loader.calls) or scene.places.of_pause(int(loader.waits.argmax()))[0]
        is_named = not where.startswith(("before ", "after ", "enumerate("))
        where = where if is_named or loader.works == "unknown" else "the DataLoader"
        count = int(np.count_nonzero(loader.waits))
        costs, waited = without_loader(scene, scene.costs), loader.waits.sum()
        change = _LOADERS[loader.works]
        mended = scene.replay.length(costs) if loader.pinning_ns > scene.least_ns else np.inf
        if loader.pinning_ns > _MOST_PINNING * mended:
            change = "smaller-batches"
            if mended < scene.length - scene.least_ns:  # Shorter copies alone are no reason to mend a loader.
                costs = costs.with_durations(loader.batches, costs.duration * _AS_UINT8)
        yield Proposal(change, where, costs, count, waited, most_ns=waited)


def without_loader(scene: Scene, costs: Costs) -> Costs:
    loader = scene.host.loader
    if not loader:
        return costs
    return (costs if loader.limits else costs.without_host(loader.waits)).with_limit(LOADER, 0)


def host_code(scene: Scene) -> Iterator[Proposal]:
    code = scene.host.code
    if code.sum() < scene.least_ns:
        return
    places: dict[str, tuple[int, str | None]] = {}
    sites = np.full(len(code), NONE)
    for pauses in _alike(scene, code > 0, code):
        where, call = scene.places.of_pause(int((code * pauses).argmax()))
        sites[pauses] = places.setdefault(where, (len(places), call))[0]
    for chosen in scene.largest(sites, code):
        where, (_, call) = list(places.items())[sites[chosen][0]]
        change: Change = "reuse-memory" if call and names.ALLOCATION_CALL.search(call) else "move-host-code"
        saved = scene.places.time_in(call, chosen) if call and change == "reuse-memory" else code * chosen
        costs = scene.costs.without_host(saved)
        yield Proposal(change, where, costs, chosen.sum(), saved.sum(), None if call == where else call)


def host_syncs(scene: Scene) -> Iterator[Proposal]:
    """Syncs can hide each other, so that only dropping them all gains anything. That is proposed too."""
    waits = removable_waits(scene) & ~_with_their_syncs(scene, _pageable(scene))
    places: dict[str, Mask] = {}
    for chosen in _alike(scene, waits, _waited(scene) + scene.graph.call):
        at = int(chosen.argmax())
        where = scene.places.of_sync(
            at - 1 if _completes_copy(scene)[at] and scene.places.owner[at - 1] != NONE else at
        )
        places[where] = places.get(where, False) | chosen
    # A program without steps needs the results that it waits for once.
    places = {where: chosen for where, chosen in places.items() if scene.window.steps or chosen.sum() > 2}
    ranked = sorted(places, key=lambda where: -_waited(scene)[places[where]].sum() - PROMPT_NS * places[where].sum())
    for where in ranked[:3]:
        yield _without_syncs(scene, where, places[where])
    if len(ranked) > 1:
        others = f"{len(ranked) - 1} more places" if len(ranked) > 2 else ranked[1]
        together = _without_syncs(scene, f"{ranked[0]}, and {others}", np.any(list(places.values()), axis=0))
        yield replace(together, is_wide=True)


def removable_waits(scene: Scene) -> Mask:
    """Not those that went on long after all recorded work had ended. What they waited for is unknown."""
    graph, chosen = scene.graph, scene.graph.blocks
    frees = np.append(scene.words.frees, False)[scene.events.call]
    for at, edges in graph.awaits.items():
        unexplained = max(graph.call[at], *(delay for _, delay in edges), 0)
        chosen[at] = frees[at] or graph.events.row[at] != NONE or unexplained < _UNEXPLAINED_NS
    return chosen


def launch_overhead(scene: Scene) -> Iterator[Proposal]:
    chosen = scene.host.capturable & ~scene.named(names.GRAPH_LAUNCH_CALL, scene.events.call)
    if not chosen.any() or (not scene.window.steps and chosen.sum() < 100):
        return
    costs, host = scene.costs, scene.host
    starts = chosen & ~np.append(False, chosen[:-1])
    saved = host.dispatch * (chosen & ~starts)
    call = np.where(starts, np.minimum(costs.call, _GRAPH_LAUNCH_NS), costs.call * ~chosen)
    gap = np.where(chosen & (costs.gap < PROMPT_NS), np.minimum(costs.gap, _GRAPH_GAP_NS), costs.gap)
    time = saved + (costs.call - call)
    where = scene.places.launcher(chosen, time)
    yield Proposal("graphs", where, replace(costs.without_host(saved), call=call, gap=gap), chosen.sum(), time.sum())


def copies(scene: Scene) -> Iterator[Proposal]:
    pageable, graph = _pageable(scene), scene.graph
    pinned = _transfers(scene) & ~pageable & (scene.bytes >= _BULK_BYTES)
    if pageable.any():
        known = scene.bytes[pinned].sum() / graph.duration[pinned].sum() if graph.duration[pinned].any() else 0
        rate = max(known, pinned_bytes_per_ns(scene.timeline.recording.info.devices))
        # The host needs what it reads back, so only the copies to the GPU stop waiting.
        waits = _with_their_syncs(scene, pageable & scene.named(names.HOST_TO_DEVICE))
        costs = scene.costs.with_durations(pageable, scene.bytes / rate).without_waits(waits)
        yield scene.proposal(
            "pin", pageable, replace(costs, call=np.where(waits, np.minimum(costs.call, PROMPT_NS), costs.call))
        )
    if scene.window.steps and graph.duration[pinned].sum() >= scene.least_ns:
        waits = _with_their_syncs(scene, pinned & scene.named(names.HOST_TO_DEVICE))
        busiest = max(
            graph.duration[pinned & scene.named(way)].sum() for way in (names.HOST_TO_DEVICE, names.DEVICE_TO_HOST)
        )
        costs = scene.costs.with_durations(pinned, 0).without_waits(waits).with_limit("link", busiest)
        yield scene.proposal("overlap-copies", pinned, costs)


def bulk_waits(scene: Scene) -> Mask:
    return _with_their_syncs(scene, _pageable(scene))


def _without_syncs(scene: Scene, where: str, chosen: Mask) -> Proposal:
    events, is_sync = scene.events, scene.events.row == NONE
    copied = (chosen & ~is_sync) | np.append((chosen & _completes_copy(scene))[1:], False)
    copied &= _transfers(scene) & (scene.bytes < _BULK_BYTES)
    costs = scene.costs.without_waits(chosen).without_events((chosen & is_sync) | copied, scene.host.dispatch_ns)
    call = scene.places.heaviest(events.call[chosen], _waited(scene)[chosen])
    change: Change = "keep-memory" if names.FREE_CALL.search(call) else "drop-syncs"
    if names.CALLBACK_CALL.search(call) or names.POLLING_CALL.search(call):
        change = "defer-reads"
    elif copied.any():
        change = (
            "keep-on-gpu" if (copied & scene.named(names.HOST_TO_DEVICE)).sum() * 2 > copied.sum() else "defer-reads"
        )
    # A program has to see its results at some time, so its last sync can only become rarer.
    attained = 1 if costs.blocks.any() or change in ("keep-on-gpu", "keep-memory") else 1 - 1 / _READ_EVERY
    count = (chosen & ~np.append((chosen & _completes_copy(scene))[1:], False)).sum()
    return Proposal(change, where, costs, count, _waited(scene)[chosen].sum(), call, attained)


def _waited(scene: Scene) -> Amounts:
    return (scene.events.returned - scene.events.called).astype(float)


def _transfers(scene: Scene) -> Mask:
    chosen: Mask = np.append(scene.words.to_gpu | scene.words.to_host, False)[scene.events.name]
    chosen &= scene.events.stream != NONE
    return chosen


def _pageable(scene: Scene) -> Mask:
    """Few traces name the memory. But only a pageable copy blocks a call that is meant to return at once."""
    is_bulk = _transfers(scene) & (scene.bytes >= _BULK_BYTES) & ~scene.named(names.PINNED)
    blocks = scene.graph.blocks & (scene.events.thread != NONE)
    is_async = ~np.append(scene.words.blocks, False)[scene.events.call]
    is_slow = scene.bytes < scene.graph.duration * pinned_bytes_per_ns(scene.timeline.recording.info.devices) / 2
    chosen: Mask = is_bulk & (scene.named(names.PAGEABLE) | blocks & (is_async | is_slow))
    return chosen


def _completes_copy(scene: Scene) -> Mask:
    follows: Mask = np.append(False, _transfers(scene)[:-1]) & scene.events.is_sync & (scene.graph.host < 3 * PROMPT_NS)
    return follows


def _with_their_syncs(scene: Scene, copies: Mask) -> Mask:
    chosen: Mask = copies | (np.append(False, copies[:-1]) & _completes_copy(scene))
    return chosen


def _alike(scene: Scene, chosen: Mask, weights: Amounts) -> Iterator[Mask]:
    """Groups of the chosen events that lie between the same two places, the heaviest first."""
    site, at = scene.places.site, np.flatnonzero(chosen)
    known = np.flatnonzero(site != NONE)
    before = site[known[np.searchsorted(known, at) - 1]]
    after = np.where(_completes_copy(scene)[at], before, site[known[np.searchsorted(known, at) % len(known)]])
    _, groups = np.unique(np.stack([before, after, scene.events.call[at]]), axis=1, return_inverse=True)
    for group in np.argsort(-np.bincount(groups, weights[at]), kind="stable")[:_MOST_NAMED]:
        own = np.zeros(len(chosen), bool)
        own[at[groups == group]] = True
        yield own
