"""What both routers need to stand in for PyTorch's kernels: the registration, the routes and their counts."""

import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline
from rooftune.gemm.problem.definition import ALIGNMENT
from rooftune.gemm.runtime.library import NativeCall
from rooftune.torch.fast_path import FastPath
from rooftune.torch.precision import Precision
from rooftune.torch.records import Calls

_MOST_LAYOUTS = 4096  # This bounds the report of a program whose sizes keep changing.
_MOST_NATIVE_RULES = 1024  # This bounds the work for one route whose alpha or beta keeps changing.


@dataclass(slots=True)
class Route:
    """Who serves the calls of one operator that share their sizes and type and, at a tuned size, their layout."""

    operator: str
    operands: str
    note: str = "not tuned"
    is_served: bool = False
    baseline: Baseline | None = None
    native_rules_left: int = _MOST_NATIVE_RULES
    served: int = 0  # The fast path keeps its own counts, which the report adds to these two.
    passed: int = 0

    @classmethod
    def of(cls, operator: str, a: Any, b: Any) -> "Route":
        shapes = " @ ".join("x".join(map(str, each.shape)) for each in (a, b))
        return cls(operator, f"{str(a.dtype).removeprefix('torch.')} {shapes}")


class Replacement:
    def __init__(self, dispatch_key: str, native: ctypes.CDLL | None, *, for_groups: bool = False) -> None:
        self.routes: dict[object, Route] = {}
        self.fast_path = native and FastPath(native, dispatch_key, for_groups=for_groups)
        self._dispatch_key = dispatch_key
        self._others = Route("any", f"beyond the first {_MOST_LAYOUTS:,} layouts")
        self._registry = torch.library.Library("aten", "IMPL")
        self._kernels: list[Any] = []

    def install(self, operators: list[str], dispatch: Callable[..., Any]) -> None:
        """`dispatch` gets the operator's name and PyTorch's own kernel, before each call's arguments."""
        originals = kernels(operators, self._dispatch_key)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns that a kernel is being replaced.
            for name, original in zip(operators, originals, strict=True):
                kernel = partial(dispatch, name, original.call_boxed)
                self._registry.impl(name, kernel, self._dispatch_key, with_keyset=True)
        # These references keep our kernels alive for any call that is still running when they are unregistered.
        self._kernels = kernels(operators, self._dispatch_key)
        if self.fast_path:
            self.fast_path.install()

    def close(self) -> None:
        if self.fast_path:
            self.fast_path.uninstall()
        self._registry._destroy()

    def keep(self, key: object, route: Route) -> Route:
        """The route that counts such calls from now on."""
        if not route.is_served and len(self.routes) >= _MOST_LAYOUTS:
            return self._others
        return self.routes.setdefault(key, route)

    def serve_natively(self, route: Route, precision: Precision, pack: Callable[[], NativeCall | None]) -> None:
        """Let the fast path launch the same kernels for later calls like this one, where it can."""
        if not (self.fast_path and route.native_rules_left and self.fast_path.wants_rule(precision)):
            return
        route.native_rules_left -= 1
        try:
            call = pack()
        except (RooftuneError, OSError) as error:  # The call itself has succeeded.
            route.native_rules_left, route.note = 0, f"{route.note}, from Python: {error}"
            return
        if call:
            self.fast_path.serve(id(route), call)

    def calls(self) -> list[Calls]:
        found = []
        for route in (*self.routes.values(), *[self._others] * bool(self._others.passed)):
            ours, theirs = (route.baseline.rooftune_us, route.baseline.vendor_us) if route.baseline else (None, None)
            served, passed = self.fast_path.counts(id(route)) if self.fast_path else (0, 0)
            counts = route.served + served, route.passed + passed
            found.append(Calls(route.operator, route.operands, *counts, ours, theirs, route.note))
        return found


def kernels(operators: list[str], dispatch_key: str) -> list[Any]:
    return [torch.library.get_kernel(f"aten::{name}", dispatch_key) for name in operators]


def layout_of(value: Any) -> object:
    """All that the choice of a kernel can depend on in one argument."""
    if not isinstance(value, torch.Tensor):
        return value
    address = value.data_ptr()
    return value.shape, value.stride(), value.dtype, value.device, address % ALIGNMENT if address else None
