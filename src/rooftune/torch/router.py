"""Replaces PyTorch's GPU kernels for mm, addmm and bmm, and sends each call to the library or back to PyTorch.

These kernels are the bottom of PyTorch's dispatcher, so autograd, autocast and compiled code all reach them. The route
of a call depends only on its arguments, PyTorch's precision switches and what the library stores. It is therefore the
same in every run. The native fast path caches the routes, and changes none.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from rooftune.errors import RooftuneError
from rooftune.gemm.problem.layout import result_shape
from rooftune.gemm.runtime.library import Library
from rooftune.gemm.runtime.stored import Index
from rooftune.torch import fast_path
from rooftune.torch.operators import OperatorRouter
from rooftune.torch.precision import Precision, has_plain_scalars, precision_of
from rooftune.torch.records import Calls
from rooftune.torch.replacement import Replacement, Route, kernels, layout_of

DISPATCH_KEY = "CUDA"
_OPERATORS = [f"{name}{overload}" for name in ("mm", "addmm", "bmm") for overload in ("", ".out")]


class Router:
    def __init__(self, index: Index, load: Callable[[], Library]) -> None:
        if not hasattr(torch.library, "get_kernel"):
            raise RooftuneError(
                f"rooftune.torch needs PyTorch 2.9 or later, and this is {torch.__version__}. Upgrade it."
            )
        self._library = cache(load)
        try:
            kernels(_OPERATORS, DISPATCH_KEY)
        except RuntimeError as error:
            raise RooftuneError(
                f"PyTorch {torch.__version__} has no GPU kernels. Install a build for your GPU."
            ) from error
        self._replacement = Replacement(DISPATCH_KEY, fast_path.load())
        self._replacement.install(_OPERATORS, self._dispatch)
        self._operators = OperatorRouter(index, self._library, DISPATCH_KEY)

    def close(self) -> None:
        self._replacement.close()
        self._operators.close()

    def calls(self) -> list[Calls]:
        return [*self._replacement.calls(), *self._operators.calls()]

    def _dispatch(self, operator: str, original: Callable[..., Any], keys: Any, *tensors: Any, **options: Any) -> Any:
        *addend, a, b = tensors
        sizes = operator, a.shape, b.shape, a.dtype
        precision, routes, native = Precision.DEFAULT, self._replacement.routes, self._replacement.fast_path
        if not (route := routes.get(sizes)):  # Most calls are not tuned, and their sizes alone show that.
            precision, out = precision_of(a.dtype), options.get("out")
            layout = operator, precision, *map(layout_of, tensors if out is None else (*tensors, out))
            route = routes.get(layout) or self._add_route(operator, sizes, layout, tensors, out, precision)
        if route.is_served and has_plain_scalars(options):
            library, tf32 = self._library(), precision == Precision.TF32
            result = library.gemm(a, b, *addend, **options, tf32=tf32)
            route.served += 1
            pack = partial(library._native_call, a, b, *addend, **options | {"out": result}, tf32=tf32)
            self._replacement.serve_natively(route, precision, pack)
            return result
        if native and not route.is_served:
            native.pass_on(id(route), None if sizes in routes else precision)
        route.passed += 1
        return original(keys, *tensors, **options)

    def _add_route(
        self, operator: str, sizes: object, layout: object, tensors: tuple[Any, ...], out: Any, precision: Precision
    ) -> Route:
        a, b = tensors[-2:]
        route = Route.of(operator, a, b)
        if may_be_tuned := _is_gemm(operator, a, b) and self._library()._may_be_tuned(a, b):
            self._decide(route, tensors, out, precision)
        return self._replacement.keep(layout if may_be_tuned else sizes, route)

    def _decide(self, route: Route, tensors: tuple[Any, ...], out: Any, precision: Precision) -> None:
        """Serve a tuned size, unless `tune` found the vendor's library about as fast there."""
        *addend, a, b = tensors
        if precision == Precision.CUSTOM:
            route.note = "left to PyTorch by its precision settings"
            return
        out = a.new_empty(result_shape(a.shape, b.shape)) if out is None else out
        if any(each.dtype != a.dtype or not each.data_ptr() for each in (*tensors, out)):
            return  # PyTorch has its own errors for mixed types and for tensors without memory.
        choice = self._library()._chosen(a, b, *addend, out=out, tf32=precision == Precision.TF32)
        if choice and choice.tuned:
            baseline = route.baseline = choice.baseline
            route.is_served = baseline is None or baseline.is_beaten
            if baseline is None:
                route.note = f"{choice.solution.name}, not compared with the vendor's library"
            else:
                route.note = choice.solution.name if baseline.is_beaten else f"not faster than {baseline.library}"


def _is_gemm(operator: str, a: Any, b: Any) -> bool:
    """Whether the operands' shapes fit one another, and their type is one that can be served."""
    ranks = (3, 3) if operator.startswith("bmm") else (2, 2)
    fit = (a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    return bool(fit and a.is_floating_point() and a.element_size() > 1)
