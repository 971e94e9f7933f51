"""Grouped GEMMs over torch._grouped_mm, and FP8 with promoted sums over torch._scaled_mm, at sizes drawn from a seed.

    python benchmarks/gemm_operators.py FOLDER grouped|fp8 [--seed N]

It traces PyTorch's own calls, tunes the run, and times the library against those calls. The status is 1 if a goal is
missed. PyTorch has block scales only with cuBLAS 12.9 or later.
"""

import argparse
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from gemm_goals import drawn_size, meets_goals, trace_and_tune
from gemm_timing import Stopwatch, rotated
from turns import own_turn

import rooftune

GOALS = {"grouped": (1.10, 1.00), "fp8": (1.03, 0.97)}
BLOCK = 128
MOST_DIFFERENCE = 2**-8  # in the norm, from PyTorch's result


@dataclass
class Case:
    groups: tuple[str, ...]  # the lines of the summary in which it counts
    shape: str
    arrays: Callable[[], tuple]


def normal(*size, dtype=torch.bfloat16):
    return torch.randn(size, device="cuda", dtype=torch.bfloat16).to(dtype)


def group_ends(pick, experts, rows, *, is_skewed):
    """Skewed routing follows Zipf's law, in a random order of experts. Sizes are multiples of 8, as PyTorch needs."""
    weights = [1 / rank if is_skewed else 1 for rank in pick.sample(range(1, experts + 1), experts)]
    return [round(rows // 8 * sum(weights[: index + 1]) / sum(weights)) * 8 for index in range(experts)]


def grouped_arrays(part, ends, inputs, outputs):
    """The three GEMMs of a layer whose weights are experts by outputs by inputs."""
    offsets = torch.tensor(ends, device="cuda", dtype=torch.int32)
    if part == "weight gradient":
        return normal(ends[-1], outputs).T, normal(ends[-1], inputs), offsets
    weights = normal(len(ends), outputs, inputs)
    if part == "forward":
        return normal(ends[-1], inputs), weights.mT, offsets
    return normal(ends[-1], outputs), weights, offsets


def grouped_cases(pick):
    """One layer, with each routing. Its weights have at most 2**30 elements, and it has at most 65,536 rows."""
    experts = pick.choice((8, 16, 32, 64, 128))
    rows = experts * drawn_size(pick, 16, min(2048, 65536 // experts), 8)
    inputs = drawn_size(pick, 1024, 4096, 128)
    outputs = drawn_size(pick, 512, min(14336, 2**30 // experts // inputs), 128)
    for routing in ("even", "skewed"):
        ends = group_ends(pick, experts, rows, is_skewed=routing == "skewed")
        for part in ("forward", "input gradient", "weight gradient"):
            arrays = partial(grouped_arrays, part, ends, inputs, outputs)
            yield Case((routing, part), f"{experts}x{rows // experts}x{outputs}x{inputs}", arrays)


def fp8_arrays(scaling, rows, columns, k):
    def scales(*size):
        return torch.rand(size, device="cuda") + 0.5

    a, b = normal(rows, k, dtype=torch.float8_e4m3fn), normal(columns, k, dtype=torch.float8_e4m3fn).T
    if scaling == "by rows":
        return a, b, scales(rows, 1), scales(1, columns)
    return a, b, scales(k // BLOCK, rows).T, scales(columns // BLOCK, k // BLOCK).T


def fp8_cases(pick):
    for size, tokens in {"large": (2048, 8192, 128), "medium": (128, 1536, 16), "decode": (4, 64, 4)}.items():
        # cuBLAS wants the blocks along K in fours.
        shape = (
            drawn_size(pick, *tokens),
            drawn_size(pick, 1024, 16384, BLOCK),
            drawn_size(pick, 1024, 16384, 4 * BLOCK),
        )
        for scaling in ("by rows", "by blocks"):
            yield Case((scaling, size), "x".join(map(str, shape)), partial(fp8_arrays, scaling, *shape))


KINDS = {  # the cases, PyTorch's call, and the library's
    "grouped": (
        grouped_cases,
        lambda a, b, ends: torch._grouped_mm(a, b, offs=ends),
        lambda library, a, b, ends: library.grouped(a, b, ends),
    ),
    "fp8": (
        fp8_cases,
        lambda a, b, of_a, of_b: torch._scaled_mm(a, b, of_a, of_b, out_dtype=torch.bfloat16),
        lambda library, a, b, of_a, of_b: library.gemm(a, b, scale_a=of_a, scale_b=of_b),
    ),
}


def measure(case, functions, stopwatch, seconds):
    rotation = rotated(case.arrays)
    result, expected = (function(*rotation[0]).float() for function in functions)
    difference = (result - expected).norm() / expected.norm()
    assert difference < MOST_DIFFERENCE, f"{case.groups} at {case.shape} differs from PyTorch by {difference}"
    return stopwatch.microseconds(functions, rotation, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=4, choices=range(1, 6), help="of draws, each of six cases")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing, for each case")
    parser.add_argument("--only-call", action="store_true", help="be the program that is traced")
    options = parser.parse_args()
    (draw, theirs, ours), pick = KINDS[options.kind], random.Random(options.seed)
    cases = [case for _ in range(options.count) for case in draw(pick)]
    if options.only_call:
        with own_turn():
            for case in cases:
                theirs(*case.arrays())
            return torch.cuda.synchronize()

    folder = options.folder / f"{options.kind}-{options.seed}-{options.count}"
    trace_and_tune(folder, __file__, *sys.argv[1:], "--only-call")
    functions = [partial(ours, rooftune.gemm.Library.load(folder / "library")), theirs]
    stopwatch, speed_ups = Stopwatch(), {}
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, seed {options.seed}")
    print(f"{'case':26}{'shape':24}{'rooftune us':>12}{'PyTorch us':>12}{'speed-up':>10}")
    for case in cases:
        with own_turn():
            our_us, their_us = measure(case, functions, stopwatch, options.seconds)
        print(f"{', '.join(case.groups):26}{case.shape:24}{our_us:12.1f}{their_us:12.1f}{their_us / our_us:10.3f}")
        for group in (options.kind, *case.groups):
            speed_ups.setdefault(group, []).append(their_us / our_us)
    return 0 if meets_goals(speed_ups, GOALS) else 1


if __name__ == "__main__":
    sys.exit(main())
