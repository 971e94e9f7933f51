"""A problem as a call of PyTorch's operator, and as the same call of a library."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from rooftune.gemm.problem.definition import SCALE_BLOCK, Activation, DType, Grouping, Matrix, Problem
from rooftune.gemm.problem.groups import group_sizes
from rooftune.gemm.problem.operators import BY_ROWS, GROUPED, SCALED, operator_of
from rooftune.gemm.runtime.arrays import NAMES
from rooftune.gemm.runtime.library import Library


class Pairing(NamedTuple):
    opponent: str
    theirs: Callable[[], Any]
    ours: Callable[[], Any]


def pairings(problem: Problem, library: Library, device: Any) -> Iterator[Pairing]:
    """The fastest of PyTorch's kernels for the problem comes first."""
    kind, operator = problem.type, operator_of(problem)
    name = f"{operator} of PyTorch {torch.__version__}"
    # A row-major product is the column-major product of the operands in reverse order.
    a, b = _array(problem.b, kind.trans_b, device)[0], _array(problem.a, kind.trans_a, device)
    b = b if kind.grouped == Grouping.n else b[0]
    output = _torch_type(kind.output)
    bias = torch.randn(problem.m, device=device).to(output) if problem.beta else None
    if operator == GROUPED:
        ends = group_ends(problem, device)
        yield Pairing(name, partial(torch._grouped_mm, a, b, ends), partial(library.grouped, a, b, ends))
        return

    def ours(**options: Any) -> Any:
        return library.gemm(a, b, bias, out=a.new_empty((problem.n, problem.m), dtype=output), **options)

    if operator == SCALED:
        for suffix, scale_a, scale_b in _scales(problem, device):
            theirs = partial(torch._scaled_mm, a, b, scale_a, scale_b, bias, None, output, kind.fast_sums)
            yield Pairing(
                name + suffix, theirs, partial(ours, scale_a=scale_a, scale_b=scale_b, fast_sums=kind.fast_sums)
            )
        return
    is_tf32 = kind.input == DType.tf32
    torch.backends.cuda.matmul.fp32_precision = "tf32" if is_tf32 else "ieee"
    theirs = partial(torch._addmm_activation, bias, a, b, use_gelu=kind.activation == Activation.gelu_tanh)
    yield Pairing(name, theirs, partial(ours, activation=kind.activation, tf32=is_tf32))


def group_ends(problem: Problem, device: Any) -> Any:
    return torch.tensor(list(itertools.accumulate(group_sizes(problem))), dtype=torch.int32, device=device)


def _torch_type(dtype: DType) -> Any:
    return getattr(torch, NAMES[DType.f32 if dtype == DType.tf32 else dtype])


def _array(matrix: Matrix, is_transposed: bool, device: Any) -> Any:
    """A batch of the transposes of op(matrix)."""
    memory = torch.randn(matrix.offset + matrix.span, device=device, dtype=torch.bfloat16).to(_torch_type(matrix.dtype))
    array = memory.as_strided((matrix.batch, matrix.columns, matrix.rows), (matrix.stride, matrix.ld, 1), matrix.offset)
    return array.mT if is_transposed else array


def _scales(problem: Problem, device: Any) -> Iterator[tuple[str, Any, Any]]:
    def scales(*shape: int) -> Any:
        return torch.rand(shape, device=device) + 0.5

    def blocks(size: int, block: int) -> Any:
        """In the layout that PyTorch demands."""
        depth = math.ceil(problem.k / SCALE_BLOCK)
        return scales(depth, size).T if block == 1 else scales(math.ceil(size / block), depth)

    if sizes := problem.type.scale_blocks:
        yield "", blocks(problem.n, sizes[1]), blocks(problem.m, sizes[0]).T
    else:
        yield "", scales(), scales()
        yield BY_ROWS, scales(problem.n, 1), scales(1, problem.m)
