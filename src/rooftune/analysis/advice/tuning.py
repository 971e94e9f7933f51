"""What `rooftune tune` would gain. The speed-ups are typical of those that it measured on the GEMMs of stock models."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rooftune.analysis.advice.gpu_rules import SHORTEST_KERNEL_NS
from rooftune.analysis.advice.graph import Amounts, usual
from rooftune.analysis.advice.scene import Proposal, Scene
from rooftune.analysis.floors import Category
from rooftune.analysis.fusable import hopper_bandwidth
from rooftune.analysis.timeline.model import Kind, Mask
from rooftune.hardware import kernel_names as names

_TUNED_SHARE, _TUNED_SPEEDUP = 0.5, 1.1  # On any GPU, for the GEMMs that reach less than this share of their roofline.
_ALIGNED_SHARE, _ALIGNED_SPEEDUP = 0.7, 5.0
_GROUPED_SPEEDUP, _TABLE_SPEEDUP = 1.15, 2.0  # as they show in a whole step, where the power limit takes some back
_WIDE_SPEEDUP, _NARROW_SPEEDUP, _F32_SPEEDUP = 1.02, 1.08, 1.2  # on Hopper
_NARROW_FLOPS_PER_BYTE = 768  # A GEMM of 16-bit types has fewer if one of its sides is about 1,000 or less.
_LEAST_NS = 20_000  # Shorter GEMMs lose more often than they win, unless they are thin.
_THIN_FLOPS_PER_BYTE, _THIN_BYTES = 32, 2e6  # as in decoding up to 32 tokens with weights 1,000 wide or more
_SPARED_LAUNCHES, _MOST_SPARED = 3, 2 / 3  # A served call spares so many launches' time, up to that share of dispatch.
_PYTORCHS_OPERATOR = re.compile(r"^aten::")


def tune(scene: Scene) -> Iterator[Proposal]:
    duration = scene.graph.duration
    gemms = scene.of_categories(Category.gemm) & scene.is_a_librarys & ~scene.named(names.OWN_GEMM)
    unaligned, tuned = gemms & scene.named(names.UNALIGNED_GEMM), _tuned_durations(scene, gemms)
    chosen, compiled = tuned < duration, scene.named(names.INDUCTORS)
    costs = scene.costs.with_durations(chosen, tuned)
    of_gemms = duration - costs.duration
    costs = costs.with_durations(compiled, duration * (1 - scene.fusable.share))
    for function in scene.fusable.tabulated:
        costs = costs.with_durations(compiled & scene.named(re.compile(f"_{function}_")), duration / _TABLE_SPEEDUP)
    saved, spared = (duration - costs.duration).sum(), _spared_dispatch(scene, chosen & _usually_wins(scene))
    if saved + spared.sum() < scene.least_ns:
        return
    if 2 * of_gemms.sum() < saved:
        made = scene.proposal("fuse-gemms", _right_after(scene, gemms, compiled), costs)
        made = replace(made, time_ns=saved - of_gemms.sum())
    elif 2 * of_gemms[unaligned].sum() > saved:
        made = scene.proposal("align", unaligned, costs)
    else:
        made = scene.proposal("tune", chosen, costs)
    served = costs.without_host(spared)
    calls_ns = scene.replay.length(costs) - scene.replay.length(served) if spared.any() else 0
    yield replace(made, costs=served, calls_ns=calls_ns)


def _tuned_durations(scene: Scene, gemms: Mask) -> Amounts:
    """Of every event."""
    duration, floor, (flops, moved) = scene.graph.duration, scene.floor, scene.flops_and_bytes
    reachable = np.where(floor > 0, SHORTEST_KERNEL_NS + floor / _TUNED_SHARE, duration)
    tuned = np.maximum(duration / _TUNED_SPEEDUP, reachable)
    aligned = SHORTEST_KERNEL_NS + floor / _ALIGNED_SHARE
    if (bandwidth := hopper_bandwidth(scene.timeline)) and not scene.named(names.OWN_GEMM).any():
        is_f32 = scene.multiplies("f32") & ~scene.named(names.TF32)
        is_16_bit = _is_16_bit(scene)
        is_narrow = is_16_bit & (flops < _NARROW_FLOPS_PER_BYTE * moved)
        speedup = np.select([is_f32, is_narrow, is_16_bit], [_F32_SPEEDUP, _NARROW_SPEEDUP, _WIDE_SPEEDUP], 1)
        tuned = np.minimum(tuned, np.where(_usually_wins(scene), np.maximum(duration / speedup, floor), duration))
        aligned += 2e9 * moved / bandwidth  # Its operands are first read and written by a copy.
    tuned = np.where(scene.named(names.UNALIGNED_GEMM), np.maximum(duration / _ALIGNED_SPEEDUP, aligned), tuned)
    tuned = np.where(gemms, np.minimum(tuned, duration), duration)
    return np.where(scene.named(names.HOPPER_GROUPED_GEMM), duration / _GROUPED_SPEEDUP, tuned)


def _is_16_bit(scene: Scene) -> Mask:
    return scene.multiplies("bf16") | scene.multiplies("f16")


def _usually_wins(scene: Scene) -> Mask:
    """Against cuBLAS on Hopper."""
    flops, moved = scene.flops_and_bytes
    is_thin = _is_16_bit(scene) & (flops < _THIN_FLOPS_PER_BYTE * moved) & (moved >= _THIN_BYTES)
    return is_thin | (scene.graph.duration >= _LEAST_NS)


def _spared_dispatch(scene: Scene, served: Mask) -> Amounts:
    """The host's time in PyTorch's calls of cuBLAS, which a served call skips. A slow host spares more."""
    is_measured = hopper_bandwidth(scene.timeline) and scene.timeline.matching(_PYTORCHS_OPERATOR).any()
    if scene.host.is_incomplete or not is_measured or scene.named(names.OWN_GEMM).any():
        return np.zeros(len(served))
    # cuBLAS launches a memset ahead of some kernels, and the call's dispatch then comes before that.
    clears = (scene.column("kind") == Kind.memset) & np.append(served[1:], False)
    begins = clears | (served & ~np.append(False, clears[:-1]))
    launch_ns = usual(scene.graph.call[served], 0)
    return np.where(begins, np.minimum(_SPARED_LAUNCHES * launch_ns, _MOST_SPARED * scene.host.dispatch), 0)


def _right_after(scene: Scene, earlier: Mask, chosen: Mask) -> Mask:
    """Those of the chosen kernels that follow one of the earlier ones, or all of them if none does."""
    kernels, follows = np.flatnonzero(scene.is_kernel), np.zeros(len(chosen), bool)
    follows[kernels[1:]] = earlier[kernels[:-1]] & chosen[kernels[1:]]
    return follows if follows.any() else chosen
