"""What the names in PyTorch's traces mean: modules, the user's own code, and the nodes of the backward pass."""

import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rooftune.analysis.attribution.scopes import Moments, Positions, Scopes, picked
from rooftune.analysis.timeline.model import NONE, Kind, Mask, Timeline, Times, Track
from rooftune.analysis.timeline.work import Work, gather
from rooftune.hardware.kernel_names import BLAS_CALL
from rooftune.names import BACKWARD_NODE

MODULE_PREFIX = "nn.Module: "
_ACCUMULATION = "torch::autograd::AccumulateGrad"
_BARE_NODE = re.compile(r"\w+Backward\d*")
_AUTOGRAD_THREAD = "pt_autograd_"
_MOSTLY = 0.9
_PYTHON_FUNCTION = re.compile(r"(?P<file>[^<].*\.py)\(\d+\): ")
_FRAMEWORK = re.compile(r"(^|-packages/)(torch|triton|rooftune)/|/torchinductor_|/lib/python\d[\d.]*/(?!\w+-packages/)")


def modules(timeline: Timeline, work: Work) -> Scopes:
    """Those that rooftune recorded, and those in the Python stacks of PyTorch's profiler."""
    return _scopes(timeline, work, Kind.module, lambda name: name.startswith(MODULE_PREFIX))


def lines(timeline: Timeline, work: Work) -> Scopes:
    """PyTorch's profiler records functions and no lines, so there a function's first line stands for all of it."""
    return _scopes(timeline, work, Kind.line, _is_users_function)


def operators(timeline: Timeline, work: Work) -> Scopes:
    """Where PyTorch's operators are known, they own the work, and not the BLAS calls that they make."""
    found = Scopes.of(work.threads, lambda track: track.kind == Kind.operator)
    is_inner_call = timeline.matching(BLAS_CALL)[found.name] & (found.parent != NONE)
    if not is_inner_call.any():
        return found
    kept = found.span[~is_inner_call]
    return Scopes.of(work.threads, lambda track: np.isin(np.arange(len(track)) + track.first, kept))


class Backward(NamedTuple):
    """For each launch."""

    is_inside: Mask
    began: Times
    """When the node around it began."""
    forward: Moments
    """When that node's forward operator began, where known."""

    def origins(self, scopes: Scopes, launches: Moments) -> Positions:
        """The scope of each launch's forward operator. One that was opened inside the node comes first: there
        checkpointed code runs again, or compiled code has been led back to its source."""
        own = scopes.open_at(launches)
        is_own = (self.forward.thread == NONE) | (picked(scopes.start, own) >= self.began)
        return np.where(is_own, own, scopes.open_at(self.forward))


def backward(timeline: Timeline, work: Work, operators: Scopes, launches: Moments) -> Backward:
    """A parameter's gradient is accumulated right after the node that computed it, and so goes with that node."""
    nodes, is_node = _nodes(timeline, work)
    node, forward = nodes.open_at(launches), _forward_operators(work, operators, nodes, is_node)
    is_accumulation = _named(timeline, lambda name: name == _ACCUMULATION)
    accumulations = Scopes.of(work.threads, lambda track: is_accumulation[track.name])
    producer = np.maximum.accumulate(np.where(forward == NONE, NONE, np.arange(len(nodes))))
    source = np.where(accumulations.open_at(launches) == NONE, node, picked(producer, node))
    return Backward(node != NONE, picked(nodes.start, node), operators.beginnings(picked(forward, source)))


def module_callers(timeline: Timeline, work: Work, modules: Scopes) -> Positions:
    """Each call's parent. Checkpointing calls a module again from a node, and that has the forward call's parent."""
    if not len(modules):
        return modules.parent
    is_again = _nodes(timeline, work)[0].open_at(Moments(modules.thread, modules.start)) != NONE
    forward_caller = np.full(len(timeline.names), NONE)
    forward_caller[modules.name[~is_again]] = modules.parent[~is_again]
    caller = forward_caller[modules.name]
    return np.where(is_again & (modules.parent == NONE) & (picked(is_again, caller) == 0), caller, modules.parent)


def _nodes(timeline: Timeline, work: Work) -> tuple[Scopes, Mask]:
    """The nodes of the backward pass, and which names are theirs."""
    is_node = _named(timeline, lambda name: name.startswith(BACKWARD_NODE))
    if not is_node.any():  # Up to PyTorch 1.9, nothing is recorded around a node.
        is_node = _named(timeline, lambda name: name == _ACCUMULATION or bool(_BARE_NODE.fullmatch(name)))
    return Scopes.of(work.threads, lambda track: (track.kind == Kind.operator) & is_node[track.name]), is_node


def _forward_operators(work: Work, operators: Scopes, nodes: Scopes, is_node: Mask) -> Positions:
    """Autograd gives an operator's sequence number to the node that computes its gradients. Operators that make no
    node repeat the next number, so the last forward operator with the number before the node is the node's own.

    Each thread counts by itself. Reentrant checkpointing runs operators, and then their nodes, inside another node.
    """
    sequence, wanted = (gather(work.threads, "sequence", each.span) for each in (operators, nodes))
    around = nodes.open_at(Moments(operators.thread, operators.start))
    is_inner = (picked(is_node[operators.name], operators.parent) == 1) & (sequence != NONE)
    inner = np.flatnonzero(is_inner & (picked(wanted, around) == NONE))[::-1]
    wanted[around[inner]] = sequence[inner]  # A wrapper without a number has that of its node.
    is_nodes_own = is_node[operators.name] | ((around != NONE) & (sequence == picked(wanted, around)))
    is_nodes_own &= is_node[operators.name] | (picked(is_node[operators.name], operators.parent) == 1)
    keys, wanted_keys = 2 * sequence + (around != NONE), 2 * wanted + (nodes.parent != NONE)
    forward = np.flatnonzero((sequence != NONE) & ~is_nodes_own)
    forward = forward[np.lexsort((operators.start[forward], keys[forward]))]
    found, ordered = np.full(len(nodes), NONE), np.rec.fromarrays([keys[forward], operators.start[forward]])
    for each in (wanted_keys ^ 1, wanted_keys):
        last = picked(forward, np.searchsorted(ordered, np.rec.fromarrays([each, nodes.start]), "right") - 1)
        found = np.where((wanted != NONE) & (picked(keys, last) == each), last, found)
    return found


def backward_callers(timeline: Timeline, work: Work, launches: Moments, is_backward: Mask) -> Positions:
    """For each of autograd's own threads, the thread that calls `backward`: the other one that launches most."""
    names = {(p.pid, thread): name for p in timeline.recording.info.processes for thread, name in p.threads.items()}
    is_autograd = np.array(
        [_AUTOGRAD_THREAD in names.get((t.place.pid or 0, t.place.thread or 0), "") for t in work.threads]
    )
    known = launches.thread != NONE
    counts = np.bincount(launches.thread[known], minlength=len(work.threads))
    # Only steps in detail show the backward pass, so threads are judged from its first launch to its last.
    between = np.logical_or.accumulate(is_backward) & np.logical_or.accumulate(is_backward[::-1])[::-1]
    backward, seen = (
        np.bincount(launches.thread[known & own], minlength=len(counts)) for own in (is_backward, between)
    )
    only_backward = backward > _MOSTLY * seen
    is_helper = is_autograd.astype(bool) | only_backward
    return np.where(is_helper, np.argmax(counts * ~is_helper) if counts[~is_helper].any() else NONE, NONE)


def _scopes(timeline: Timeline, work: Work, kind: Kind, is_such_a_function: Callable[[str], bool]) -> Scopes:
    chosen = _named(timeline, is_such_a_function)

    def choose(track: Track) -> Mask:
        found: Mask = (track.kind == kind) | ((track.kind == Kind.function) & chosen[track.name])
        return found

    return Scopes.of(work.threads, choose)


def _named(timeline: Timeline, test: Callable[[str], bool]) -> Mask:
    return np.array([test(name) for name in timeline.names], bool)


def _is_users_function(name: str) -> bool:
    """The profiler cuts a path down to what follows the entry of sys.path, so libraries are known by their names."""
    found = _PYTHON_FUNCTION.match(name)
    if not found or _FRAMEWORK.search(found["file"]):
        return False
    return found["file"].split("/")[0].removesuffix(".py") not in sys.stdlib_module_names
