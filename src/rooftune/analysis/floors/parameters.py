"""A model's trainable parameters, as the backward pass shows them."""

from collections import Counter
from contextlib import suppress

import numpy as np

from rooftune.analysis.attribution import Attribution
from rooftune.analysis.floors.call import MALFORMED, Call, Hints, Tensor
from rooftune.analysis.floors.rows import named, nearest
from rooftune.analysis.timeline.model import NONE, Timeline
from rooftune.analysis.timeline.work import gather
from rooftune.names import BACKWARD_NODE

_GRADIENT = "torch::autograd::AccumulateGrad"


def parameters(timeline: Timeline, attribution: Attribution) -> Counter[Tensor]:
    """Those that got a gradient in the backward pass that had the most. A forward operator parts two passes."""
    scopes, found = attribution.operators.scopes, Counter[Tensor]()
    gradients = np.flatnonzero(named(timeline, scopes, _GRADIENT.__eq__))
    if not len(gradients):
        return found
    numbered = np.flatnonzero(gather(attribution.process.work.threads, "sequence", scopes.span) != NONE)
    is_node = named(timeline, scopes, lambda name: name.startswith(BACKWARD_NODE))
    forward = np.sort(scopes.start[numbered[nearest(scopes, numbered, is_node) == NONE]])
    if not len(forward):
        return found
    passes = np.searchsorted(forward, scopes.start[gradients])
    for detail, count in Counter(scopes.detail[gradients[passes == np.bincount(passes).argmax()]].tolist()).items():
        with suppress(*MALFORMED):
            found[Call.of(_GRADIENT, timeline.details[detail].args or "", Hints())[0]] += count
    return found
