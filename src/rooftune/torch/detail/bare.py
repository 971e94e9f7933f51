"""The calls of `_grouped_mm` and `_scaled_mm` in a program that runs no model, and so gets no window of detail.

They tell cuBLAS nothing or too little, and `tune` needs their shapes.
"""

import warnings
from collections.abc import Callable
from functools import partial
from time import monotonic_ns
from typing import Any

import torch

_OPERATORS = ("_grouped_mm", "_scaled_mm")
_KEY = torch._C.DispatchKey.BackendSelect  # Every call passes it, and rooftune.torch replaces other keys' kernels.
_MOST_SIGNATURES = 1024
# As PyTorch's profiler writes them.
_TYPE_NAMES = {torch.float32: "float", torch.int32: "int", torch.bfloat16: "c10::BFloat16", torch.float16: "c10::Half"}
_TYPE_NUMBERS = {torch.float16: "5", torch.float32: "6", torch.bfloat16: "15"}

Signature = tuple[object, ...]

_KERNELS: list[object] = []
"""These references keep our kernels alive for any call that is still running when they are unregistered."""


class BareCalls:
    def __init__(self, report: Callable[[str, tuple[Any, ...], int], None]) -> None:
        """`report` gets each call's operator, its arguments, and the time of its start."""
        self._report = report
        self._registry = torch.library.Library("aten", "IMPL")
        names = [name for name in _OPERATORS if hasattr(torch.ops.aten, name)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns that a kernel is being replaced.
            for name in names:
                call = partial(self.dispatch, name, getattr(torch.ops.aten, name).default)
                self._registry.impl(name, call, _KEY.name, with_keyset=True)
        _KERNELS[:] = [torch.library.get_kernel(f"aten::{name}", _KEY) for name in names]

    def close(self) -> None:
        self._registry._destroy()

    def dispatch(self, name: str, operator: Any, keys: Any, *args: Any) -> Any:
        start_ns, result = monotonic_ns(), operator.redispatch(keys.remove(_KEY), *args)
        self._report(name, args, start_ns)
        return result


class Signatures:
    """Numbers the distinct calls, and writes each to the journal once."""

    def __init__(self, write: Callable[[str, object], None]) -> None:
        self._write = write
        self._numbers: dict[Signature, int] = {}

    def number(self, name: str, args: tuple[Any, ...]) -> int | None:
        key = name, *((arg.dtype, arg.shape, arg.stride()) if isinstance(arg, torch.Tensor) else arg for arg in args)
        if key not in self._numbers and len(self._numbers) < _MOST_SIGNATURES:
            self._write(f"call-{len(self._numbers)}.json", {"name": f"aten::{name}", "args": _described(name, args)})
            self._numbers[key] = len(self._numbers)
        return self._numbers.get(key)


def _described(name: str, args: tuple[Any, ...]) -> dict[str, object]:
    declared = getattr(torch.ops.aten, name).default._schema.arguments
    rows = map(_argument, (*args, *(each.default_value for each in declared[len(args) :])))
    return dict(
        zip(("Input Dims", "Input type", "Input Strides", "Concrete Inputs"), zip(*rows, strict=True), strict=True)
    )


def _argument(value: Any) -> tuple[object, str, object, str]:
    if isinstance(value, torch.Tensor):
        kind = _TYPE_NAMES.get(value.dtype) or f"c10::{str(value.dtype).removeprefix('torch.').capitalize()}"
        return list(value.shape), kind, value.stride(), ""
    return ([], "", [], "") if value is None else ([], "Scalar", [], _TYPE_NUMBERS.get(value, str(value)))
