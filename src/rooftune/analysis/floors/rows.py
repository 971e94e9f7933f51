"""What the scopes around each row of the work say about it: its category, and whether it is recomputation."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.attribution import Attribution, pytorch
from rooftune.analysis.attribution.owners import launch_moments
from rooftune.analysis.attribution.scopes import Positions, Scopes, picked
from rooftune.analysis.floors.categories import Category, kernel_category, operator_category
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline
from rooftune.analysis.timeline.work import gather
from rooftune.names import BACKWARD_NODE

Categories = NDArray[np.int8]

_GRADIENT_OF_GEMM = re.compile(r"(Mm|Addmm|Bmm|Baddbmm|GroupedMm)Backward\d$")
_MATH_ATTENTION = "aten::_scaled_dot_product_attention_math"
OPTIMIZER_STEP = "Optimizer.step#"
_PARTS = (Category.pointwise, Category.reduction)
_WHOLES = (Category.norm, Category.softmax, Category.pooling, Category.indexing, Category.optimizer)


def by_name(timeline: Timeline, names: NDArray[np.int32], value: Callable[[str], int | None]) -> Categories:
    """A small number or NONE for each of `names`, computed once for each distinct one."""
    values = np.full(len(timeline.names), NONE, np.int8)
    for name in np.flatnonzero(np.bincount(names)).tolist():
        if (own := value(timeline.names[name])) is not None:
            values[name] = own
    return values[names]


def own_categories(timeline: Timeline, attribution: Attribution) -> Categories:
    """That of each row's innermost operator, or else that of its kernel's name."""
    work, operators = attribution.process.work, attribution.operators
    found, kind = by_name(timeline, work.column("name"), kernel_category), work.column("kind")
    found[kind == Kind.copy], found[kind == Kind.memset] = Category.copy, Category.pointwise
    found[timeline.communicates[work.column("name")]] = Category.collective
    known = picked(by_name(timeline, operators.scopes.name, operator_category), operators.innermost)
    return np.where((known == NONE) | (found == Category.collective), found, known).astype(np.int8)


def in_context(timeline: Timeline, attribution: Attribution, own: Categories) -> Categories:
    """The categories, where the parts of a composite operator and of an optimizer's step belong to the whole."""
    scopes, found = attribution.operators.scopes, own.copy()
    known = by_name(timeline, scopes.name, operator_category)
    whole = picked(known, nearest(scopes, attribution.operators.innermost, np.isin(known, _WHOLES)))
    is_part = np.isin(own, _PARTS) & (whole != NONE)
    found[is_part] = whole[is_part]
    if _MATH_ATTENTION in timeline.names:
        found[_in_math_attention(timeline, attribution)] = Category.attention
    found[_in_optimizer(timeline, attribution) & (own != Category.collective)] = Category.optimizer
    return found


def recomputed(timeline: Timeline, attribution: Attribution) -> Mask:
    """The rows that repeat the forward pass during the backward pass, as checkpointing does.

    An operator has a sequence number only while autograd records it. In a node of the backward pass, that is so for
    recomputation, and for the node's own GEMMs where the gradient is to be differentiated again.
    """
    scopes, work = attribution.operators.scopes, attribution.process.work
    is_node = named(timeline, scopes, lambda name: name.startswith(BACKWARD_NODE))
    is_forward = named(timeline, scopes, lambda name: "backward" not in name.lower() and "Compiled" not in name)
    is_product = named(timeline, scopes, lambda name: name in ("aten::mm", "aten::bmm", "aten::_grouped_mm"))
    is_gradient = is_product & (picked(named(timeline, scopes, _GRADIENT_OF_GEMM.match), scopes.parent) == 1)
    is_recorded = (gather(work.threads, "sequence", scopes.span) != NONE) & is_forward & ~is_gradient
    around = nearest(scopes, attribution.operators.innermost, is_node | is_recorded)
    found: Mask = (picked(is_recorded, around) == 1) & (nearest(scopes, around, is_node) != NONE)
    return found


def _in_math_attention(timeline: Timeline, attribution: Attribution) -> Mask:
    scopes, work = attribution.operators.scopes, attribution.process.work
    forward = pytorch.backward(timeline, work, scopes, launch_moments(work)).forward
    origin = scopes.open_at(forward)[attribution.stand_in]
    origin = np.where(origin == NONE, attribution.operators.innermost, origin)
    found: Mask = nearest(scopes, origin, named(timeline, scopes, _MATH_ATTENTION.__eq__)) != NONE
    return found


def _in_optimizer(timeline: Timeline, attribution: Attribution) -> Mask:
    """A step's closure may run the whole model, so only what follows the step's last backward work counts."""
    work, found = attribution.process.work, np.zeros(len(attribution.process.work), bool)
    backward = np.append(NONE, np.flatnonzero(attribution.is_backward))
    for scopes in (attribution.ranges.scopes, attribution.operators.scopes):
        chosen = named(timeline, scopes, lambda name: name.startswith(OPTIMIZER_STEP))
        first, last = (np.searchsorted(work.launched, times[chosen]) for times in (scopes.start, scopes.end))
        first = np.maximum(first, backward[np.searchsorted(backward, last) - 1] + 1)
        for begin, end in zip(first.tolist(), last.tolist(), strict=True):
            found[begin:end] = True
    return found | found[attribution.stand_in]


def named(timeline: Timeline, scopes: Scopes, test: Callable[[str], object]) -> Mask:
    return by_name(timeline, scopes.name, lambda name: bool(test(name))).astype(bool)


def nearest(scopes: Scopes, inner: Positions, chosen: Mask) -> Positions:
    """For each of `inner`, itself or the innermost scope around it that is chosen, or NONE."""
    found = np.full(len(inner), NONE)
    for rows, around in scopes.enclosing(inner) if chosen.any() else ():
        is_first = chosen[around] & (found[rows] == NONE)
        found[rows[is_first]] = around[is_first]
    return found
