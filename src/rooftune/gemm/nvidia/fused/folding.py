"""Writes an epilogue's steps for the kernel, with their constants folded. The reference follows the steps as given.

A fused kernel runs at the power limit, where each instruction adds to its time, and the compiler may not reorder
floating-point arithmetic. Folding turns (x * 0.5) * (erf(x * 0.707) + 1) into x * normal_cdf(x).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LOG2_E = math.log2(math.e)
_WIDEST = 256.0  # No folded factor is further from 1, so a result overflows about where the unfolded one does.


class Term(NamedTuple):
    """factor * value + offset, where only erf and tanh bring in an offset. A constant has no value."""

    value: str = ""
    factor: float = 1.0
    offset: float = 0.0

    @property
    def text(self) -> str:
        if not self.value:
            return literal(self.offset)
        scaled = self.value if np.float32(self.factor) == 1 else f"{literal(self.factor)} * {self.value}"
        return f"({scaled} + {literal(self.offset)})" if self.offset else f"({scaled})"

    def times(self, factor: float) -> "Term":
        own = self if self.value and _is_moderate(self.factor * factor) else Term(self.text)
        return Term(own.value, own.factor * factor, own.offset * factor)


def folded(operation: str, inputs: Sequence[Term]) -> Term:
    """The result of one step. Its value is an expression in f32."""
    first, last = inputs[0], inputs[-1]
    variable, constant = (last, first) if last.value else (first, last)
    has_constant = len(inputs) == 2 and bool(variable.value) and not constant.value
    match operation:
        case "neg":
            return first.times(-1)
        case "mul" if has_constant and _is_moderate(constant.offset):
            return variable.times(constant.offset)
        case "div" if has_constant and constant is last and _is_moderate(constant.offset):
            return variable.times(1 / constant.offset)
        case "mul" if first.value and last.value:
            a, b = (Term(each.text) if each.offset else each for each in inputs)
            if _is_moderate(a.factor * b.factor):
                return Term(f"{a.value} * {b.value}", a.factor * b.factor)
        case "add" if has_constant and variable.offset and _is_moderate(constant.offset):
            return variable._replace(offset=variable.offset + constant.offset)
        case "exp":
            return Term(f"power_of_two({first.times(_LOG2_E).text})")
        case "sigmoid":
            return Term(f"reciprocal(1 + power_of_two({first.times(-_LOG2_E).text}))")
        case "tanh":
            return Term(f"reciprocal(1 + power_of_two({first.times(-2 * _LOG2_E).text}))", 2, -1)
        case "erf":
            return Term(f"normal_cdf({first.times(math.sqrt(2)).text})", 2, -1)
    return Term(f"step_{operation}({', '.join(each.text for each in inputs)})")


def _is_moderate(factor: float) -> bool:
    return 1 / _WIDEST <= abs(factor) <= _WIDEST


def literal(number: float) -> str:
    return f"f32({float(number)!r})"
