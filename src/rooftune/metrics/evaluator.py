"""Evaluates formulas on whole columns: for each launch, and over groups of launches."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rooftune.metrics.formula import Node, choose
from rooftune.metrics.groups import Floats, Groups

Values = Floats | float
"""A value for each row or group, or one for all."""

_PAIRWISE: dict[str, Callable[[Values, Values], Values]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
_SINGLE: dict[str, Callable[[Values], Values]] = {"floor": np.floor, "ceil": np.ceil, "sqrt": np.sqrt}


class Inputs(Protocol):
    def has(self, name: str) -> bool:
        """Whether any row has a value."""

    def has_gaps(self, name: str) -> bool:
        """Whether some row lacks a value of the input."""

    def values(self, name: str) -> Values:
        """The input's values, with NaN in the rows that lack one."""


class Evaluator:
    """NaN means no value: an input is missing, or a divisor is zero. No result is ever infinite."""

    def __init__(self, inputs: Inputs, groups: Groups) -> None:
        self._inputs = inputs
        self._groups = groups
        self._known: dict[Node, Values] = {}
        """Cached values over the groups, for formulas whose inputs have no gaps."""

    def bind(self, node: Node) -> Node:
        """The formula with each `first` resolved for these inputs. The other methods take a bound formula."""
        return choose(node, self._inputs.has)

    def absent(self, node: Node) -> list[str]:
        return sorted(name for name in node.inputs if not self._inputs.has(name))

    def covered(self, node: Node) -> NDArray[np.bool_] | None:
        """The rows that have all of the formula's inputs, or None where all rows do."""
        gaps = [np.isnan(self._inputs.values(name)) for name in node.inputs if self._inputs.has_gaps(name)]
        return np.broadcast_to(~reduce(np.logical_or, gaps), self._groups.rows) if gaps else None

    def per_group(self, node: Node, among: Node | None = None) -> Floats:
        """The mean over the rows that have all inputs, except that a ratio is the ratio of its two sides' sums.

        With `among`, the rows are those that have all inputs of that formula.
        """
        values = np.empty(len(self._groups))
        with np.errstate(all="ignore"):
            values[:] = self._over_groups(node, self.covered(among or node))
        values[np.isinf(values)] = np.nan
        return values

    def spread(self, nodes: Sequence[Node]) -> dict[str, Floats]:
        """What `Groups.spread` gives of the formulas' values for each launch, with a line for each formula."""
        with np.errstate(all="ignore"):
            return self._groups.spread(self._rows(node, self.covered(node)) for node in nodes)

    def _rows(self, node: Node, covered: NDArray[np.bool_] | None = None) -> Values:
        if node.kind == "number":
            values: Values = node.value
        elif node.kind == "input":
            values = self._inputs.values(node.name)
        elif node.kind == "weighted":
            values = self._rows(node.arguments[0])
        else:
            values = _apply(node.kind, [self._rows(argument) for argument in node.arguments])
        return values if covered is None else np.where(covered, values, np.nan)

    def _over_groups(self, node: Node, covered: NDArray[np.bool_] | None) -> Values:
        if covered is not None:
            return self._compute_over_groups(node, covered)
        if node not in self._known:
            self._known[node] = self._compute_over_groups(node, None)
        return self._known[node]

    def _compute_over_groups(self, node: Node, covered: NDArray[np.bool_] | None) -> Values:
        if node.kind == "weighted":
            values, weights = (self._rows(argument, covered) for argument in node.arguments)
            return _apply("/", [self._means(values * weights), self._means(weights + 0 * values)])
        if not node.is_ratio:
            return self._means(self._rows(node, covered))
        result = _apply(node.kind, [self._over_groups(argument, covered) for argument in node.arguments])
        # `otherwise` must not give a value to a group that has no inputs at all.
        return result if covered is None else np.where(self._groups.counts(covered) > 0, result, np.nan)

    def _means(self, values: Values) -> Values:
        return self._groups.means(values) if isinstance(values, np.ndarray) and values.ndim else values


def _apply(kind: str, arguments: Sequence[Values]) -> Values:
    if kind in _PAIRWISE:
        return reduce(_PAIRWISE[kind], arguments)
    if kind in _SINGLE:
        return _SINGLE[kind](arguments[0])
    left, right = arguments
    if kind == "otherwise":
        return np.where(np.isnan(left), right, left)
    if not isinstance(right, np.ndarray):
        return left / (right or np.nan)
    quotient: Values = left / (right if right.all() else np.where(right == 0, np.nan, right))
    return quotient
