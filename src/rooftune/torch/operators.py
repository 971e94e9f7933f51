"""Serves baddbmm, _addmm_activation, _scaled_mm and _grouped_mm, where `tune` measured a kernel to be faster.

These calls pass through Python, but for repeated ones of _grouped_mm. So an operator is replaced only if the library
has a winner for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from rooftune.gemm.backend import Baseline
from rooftune.gemm.problem.definition import ALIGNMENT, Problem
from rooftune.gemm.problem.operators import ACTIVATED, BY_ROWS, GROUPED, SCALED, is_between_winners, operator_of
from rooftune.gemm.runtime.library import Library
from rooftune.gemm.runtime.selection import Choice
from rooftune.gemm.runtime.stored import Index
from rooftune.torch import fast_path
from rooftune.torch.precision import Precision, has_plain_scalars, precision_of
from rooftune.torch.records import Calls
from rooftune.torch.replacement import Replacement, Route, layout_of

_BATCHED = "baddbmm"
LEAST_US = 30  # About the host's time for a call through Python. Serving a shorter call would hold the GPU up.


class _Gemm(NamedTuple):
    """A call in the terms of `Library.gemm`."""

    arrays: tuple[Any, ...]
    options: dict[str, Any]
    out: Any
    dtype: Any

    def result(self) -> Any:
        a, b = self.arrays[:2]
        return a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=self.dtype) if self.out is None else self.out

    def choose(self, library: Library) -> Choice | None:
        return library._chosen(*self.arrays, out=self.result(), **self.options)

    def run(self, library: Library) -> Any:
        return library.gemm(*self.arrays, out=self.result(), **self.options)

    def suits(self, problem: Problem, baseline: Baseline) -> bool:
        """Sums are never less exact than the call allows, and a gain is never that over another kernel of PyTorch's."""
        has_one_scale = "scale_a" in self.options and self.options["scale_a"].numel() == 1
        is_other_kernel = has_one_scale and baseline.library.endswith(BY_ROWS)
        return not is_other_kernel and problem.type.fast_sums <= self.options.get("fast_sums", False)


class _Grouped(NamedTuple):
    arrays: tuple[Any, ...]

    def choose(self, library: Library) -> Choice | None:
        return library._chosen_group(*self.arrays)

    def run(self, library: Library) -> Any:
        return library.grouped(*self.arrays)

    def suits(self, problem: Problem, baseline: Baseline) -> bool:
        return True


def _batched(c: Any, a: Any, b: Any, *, out: Any = None, **scalars: Any) -> _Gemm | None:
    return _with_addend(c, a, b, out, scalars) if a.ndim == b.ndim == 3 and len(a) == len(b) else None


def _activated(c: Any, a: Any, b: Any, *, use_gelu: bool = False, out: Any = None, **scalars: Any) -> _Gemm | None:
    """On a GPU, PyTorch's GELU here is the approximation with tanh."""
    options = scalars | {"activation": "gelu_tanh" if use_gelu else "relu"}
    return _with_addend(c, a, b, out, options) if a.ndim == b.ndim == 2 and c.ndim == 1 else None


def _with_addend(c: Any, a: Any, b: Any, out: Any, options: dict[str, Any]) -> _Gemm | None:
    precision = precision_of(a.dtype)
    if precision == Precision.CUSTOM or not has_plain_scalars(options) or not a.is_floating_point():
        return None
    is_uniform = all(each.dtype == a.dtype for each in (b, c, a if out is None else out)) and a.element_size() > 1
    return _Gemm((a, b, c), options | {"tf32": precision == Precision.TF32}, out, a.dtype) if is_uniform else None


def _scaled(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> _Gemm | None:
    dtype = out_dtype if out is None else out.dtype
    if scale_result is not None or dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return None
    if not (a.ndim == b.ndim == 2 and a.element_size() == 1 and out_dtype in (None, dtype)):
        return None
    is_one_kind = scale_a.numel() == scale_b.numel() == 1 or scale_a.ndim == scale_b.ndim == 2
    if not (is_one_kind and scale_a.dtype == scale_b.dtype == torch.float32 and (bias is None or bias.ndim == 1)):
        return None
    options = {"scale_a": scale_a, "scale_b": scale_b, "fast_sums": use_fast_accum}
    return _Gemm((a, b, bias), options, out, dtype)


def _grouped(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> _Grouped | None:
    """PyTorch pads the rows of a result that are not a multiple of 16 bytes."""
    is_plain = offs is not None and bias is None and out_dtype in (None, a.dtype)
    return (
        _Grouped((a, b, offs)) if is_plain and b.ndim > 1 and not b.shape[-1] * b.element_size() % ALIGNMENT else None
    )


_Reader = Callable[..., _Gemm | _Grouped | None]
_READERS: dict[str, _Reader] = {_BATCHED: _batched, ACTIVATED: _activated, SCALED: _scaled, GROUPED: _grouped}


class OperatorRouter:
    def __init__(self, index: Index, library: Callable[[], Library], dispatch_key: str) -> None:
        self._library = library
        self._measured = [
            (problem, size.baseline)
            for table in index.problems.values()
            for size in table.sizes
            if size.baseline and (size.batch > 1 or not table.type.is_plain)
            if _operator(problem := size.problem(table.type))
        ]
        winners = {_operator(problem) for problem, baseline in self._measured if _gains(baseline)}
        names = [name + overload for name in _READERS if name in winners for overload in ("", ".out")]
        names = [name for name in names if name != f"{GROUPED}.out"]
        self._replacement = Replacement(dispatch_key, fast_path.load() if GROUPED in names else None, for_groups=True)
        self._replacement.install(names, self._dispatch)

    def close(self) -> None:
        self._replacement.close()

    def calls(self) -> list[Calls]:
        return self._replacement.calls()

    def _dispatch(self, name: str, original: Callable[..., Any], keys: Any, *args: Any, **named: Any) -> Any:
        call = _READERS[name.removesuffix(".out")](*args, **named)
        if call is None:
            return original(keys, *args, **named)
        # Of alpha and beta, only whether beta is 0 has a bearing on the kernel.
        options = {key: bool(value) if key in ("alpha", "beta") else value for key, value in named.items()}
        key = name, precision_of(args[0].dtype), *options, *map(layout_of, (*args, *options.values()))
        route = self._replacement.routes.get(key) or self._add_route(name, key, call, (*args, *named.values()))
        if not route.is_served:
            if name == GROUPED and (native := self._replacement.fast_path):
                native.pass_on(id(route), Precision.DEFAULT)
            route.passed += 1
            return original(keys, *args, **named)
        route.served += 1
        result = call.run(self._library())
        if name == GROUPED:
            pack = partial(self._library()._native_grouped_call, *call.arrays, out=result)
            self._replacement.serve_natively(route, Precision.DEFAULT, pack)
        return result

    def _add_route(self, name: str, key: object, call: _Gemm | _Grouped, arguments: tuple[Any, ...]) -> Route:
        a, b = call.arrays[:2]
        route = Route.of(name, a, b)
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        is_sound = all(each.data_ptr() and each.device == a.device for each in tensors)  # Or else PyTorch has an error.
        if is_sound and self._may_be_tuned(a, b) and (choice := call.choose(self._library())):
            self._decide(route, call, choice)
        return self._replacement.keep(key, route)

    def _may_be_tuned(self, a: Any, b: Any) -> bool:
        """A quick test, since choosing a kernel takes milliseconds: at most one size may differ from a tuned one."""
        own = b.shape[-1], a.shape[-2], a.shape[-1]
        return any(
            sum(mine != theirs for mine, theirs in zip(own, _sizes(problem), strict=False))
            <= (not problem.type.is_plain)
            for problem, _ in self._measured
        )

    def _decide(self, route: Route, call: _Gemm | _Grouped, choice: Choice) -> None:
        problem, baseline = choice.problem, choice.baseline

        def has_won(baseline: Baseline) -> bool:
            return _gains(baseline) and call.suits(problem, baseline)

        if not choice.tuned:
            alike = [(_sizes(each), has_won(own)) for each, own in self._measured if each.type == problem.type]
            route.is_served = not problem.type.is_plain and is_between_winners(_sizes(problem), alike)
            route.note = f"{choice.solution.name}, between two tuned sizes" if route.is_served else route.note
        elif baseline is None:
            route.note = "not compared with PyTorch"
        elif not call.suits(problem, baseline):
            route.note = "tuned for other scales, or for fast accumulation"
        elif baseline.is_beaten and not _gains(baseline):
            route.baseline, route.note = baseline, "too short for a call through Python"
        else:
            route.is_served, route.baseline = baseline.is_beaten, baseline
            route.note = choice.solution.name if baseline.is_beaten else f"not faster than {baseline.library}"


def _gains(baseline: Baseline) -> bool:
    return baseline.is_beaten and baseline.vendor_us >= LEAST_US


def _operator(problem: Problem) -> str | None:
    is_batched = problem.type.is_plain and problem.batch > 1 and problem.beta
    return _BATCHED if is_batched else operator_of(problem)


def _sizes(problem: Problem) -> tuple[int, ...]:
    return problem.m, problem.n, problem.k, problem.batch
