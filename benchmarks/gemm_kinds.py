"""FP8 with fast sums, TF32, and a fused bias and activation, each as a ratio to the fastest of PyTorch's eager routes.

rooftune tune benchmarks/gemm_kinds.csv -o LIBRARY && python benchmarks/gemm_kinds.py LIBRARY
"""

import sys
from functools import partial
from pathlib import Path

import torch
from gemm_timing import Stopwatch, read_shapes
from torch.nn import functional

import rooftune

SECONDS = 0.1  # of timing, for each line


def fp8(library, shape):
    """For each case: its name, its arrays, and the functions, ours first."""
    rotation = shape.rotation(torch.float8_e4m3fn, torch.bfloat16)
    for name, sizes in [("one scale", [(), ()]), ("row scales", [(shape.n, 1), (1, shape.m)])]:
        scales = {f"scale_{side}": torch.rand(size, device="cuda") for side, size in zip("ab", sizes, strict=True)}

        def theirs(a, b, out, *, fast, scales=scales):
            return torch._scaled_mm(a, b, **scales, out_dtype=out.dtype, use_fast_accum=fast, out=out)

        def ours(a, b, out, scales=scales):
            return library.gemm(a, b, **scales, fast_sums=True, out=out)

        yield f"fp8, {name}", rotation, [ours, partial(theirs, fast=True), partial(theirs, fast=False)]


def tf32(library, shape):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    functions = [lambda a, b, out: library.gemm(a, b, out=out, tf32=True), lambda a, b, out: torch.mm(a, b, out=out)]
    yield "tf32", shape.rotation(torch.float32), functions


def fused(library, shape):
    name, bias = shape.group, torch.randn(shape.m, device="cuda", dtype=torch.bfloat16)
    functions = [
        lambda a, b, out: library.gemm(a, b, bias, activation=name, out=out),
        lambda a, b, out: getattr(functional, name)(torch.addmm(bias, a, b, out=out)),
    ]
    if name != "silu":  # cuBLASLt's epilogues. Its GELU is the tanh approximation.
        functions.append(lambda a, b, out: torch._addmm_activation(bias, a, b, use_gelu=name == "gelu", out=out))
    yield f"bias and {name}", shape.rotation(), functions


def main():
    library, stopwatch = rooftune.gemm.Library.load(sys.argv[1]), Stopwatch()
    print(torch.cuda.get_device_name())
    print(f"{'kind':18}{'shape':22}{'rooftune us':>12}{'PyTorch us':>12}{'speed-up':>10}{'difference':>12}")
    for shape in read_shapes(Path(__file__).with_suffix(".csv")):
        for name, rotation, functions in {"fp8": fp8, "tf32": tf32}.get(shape.group, fused)(library, shape):
            result, expected = (function(*rotation[0]).double() for function in functions[:2])
            difference = (result - expected).norm() / expected.norm()
            assert difference < 2**-8, f"{name} at {shape} differs from PyTorch by {difference}"
            ours, *theirs = stopwatch.microseconds(functions, rotation, SECONDS)
            print(f"{name:18}{shape!s:22}{ours:12.1f}{min(theirs):12.1f}{min(theirs) / ours:10.3f}{difference:12.1e}")


if __name__ == "__main__":
    main()
