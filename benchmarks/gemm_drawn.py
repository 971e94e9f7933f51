"""Tunes shapes that are drawn from a seed, in TN, NN and NT alike, and times them as a ratio to torch.matmul (cuBLAS).

    python benchmarks/gemm_drawn.py FOLDER [--dtype bf16|f32|f64|c64|c128] [--seed N]

Report a seed that nothing was fitted to. The status is 1 if a goal is missed.
"""

import argparse
import random
import sys
from pathlib import Path

import torch
from gemm_goals import drawn_size, meets_goals, tune_list
from gemm_timing import Shape, Stopwatch
from turns import own_turn

import rooftune

CLASSES = {  # the least, the most and the unit of M, N and K
    "large": [(2048, 16384, 128), (2048, 8192, 128), (2048, 8192, 128)],
    "medium": [(768, 8192, 64), (128, 1536, 16), (768, 8192, 64)],
    "decode": [(1024, 32768, 64), (1, 64, 1), (1024, 16384, 64)],
    "deep K": [(64, 1024, 32), (64, 1024, 32), (8192, 65536, 256)],
}
WIDE_CLASSES = {  # for the types of scientific programs, whose sizes are seldom round
    "large": [(1500, 4096, 1)] * 3,
    "medium": [(200, 1500, 1)] * 3,
    "thin": [(1000, 16384, 1), (4, 128, 1), (200, 4096, 1)],
    "update": [(1000, 8192, 1), (1000, 8192, 1), (32, 256, 32)],
    "deep K": [(16, 256, 1), (16, 256, 1), (8192, 65536, 1)],
}
LAYOUTS = {"TN": (True, False), "NN": (False, False), "NT": (False, True)}
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
DTYPES |= {"c64": torch.complex64, "c128": torch.complex128}
GOALS = {"large": (1.03, 0.99), "medium": (1.08, 0.99), "decode": (1.20, 0.99), "deep K": (1.15, 0.99)}
WIDE_GOALS = {"all": (1.0, 0)}


def draw(classes, seed, count):
    """`count` shapes of each class in each layout. A larger count draws the same ones first."""
    for group, ranges in classes.items():
        for layout, transposes in LAYOUTS.items():
            pick = random.Random(f"{group} {layout} {seed}")
            for _ in range(count):
                yield Shape(group, *(drawn_size(pick, *each) for each in ranges), 1, *transposes)


def row_of(shape, dtype):
    return {"m": shape.m, "n": shape.n, "k": shape.k, "layout": str(shape)[-2:], "dtype": dtype}


def widened(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def assert_right(result, expected, k):
    """It allows one rounding of each result, and the errors of K sums that are each about the square root of K."""
    unit = torch.finfo(result.dtype).eps
    slack = k**1.5 * 2**-23 if result.dtype.itemsize == 2 else 16 * k * unit  # Truncation errs to one side.
    torch.testing.assert_close(widened(result), expected, rtol=unit, atol=slack)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3, help="of shapes, for each class and layout")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing, for each shape")
    options = parser.parse_args()
    classes, goals = (CLASSES, GOALS) if options.dtype == "bf16" else (WIDE_CLASSES, WIDE_GOALS)
    shapes = list(draw(classes, options.seed, options.count))
    folder = options.folder / f"{options.dtype}-{options.seed}-{options.count}"
    library = rooftune.gemm.Library.load(tune_list(folder, [row_of(shape, options.dtype) for shape in shapes]))

    stopwatch, speed_ups = Stopwatch(), {group: [] for group in (*classes, *LAYOUTS, "all")}
    functions = [library.matmul, lambda left, right, out: torch.matmul(left, right, out=out)]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.dtype}, seed {options.seed}")
    print(f"{'class':10}{'shape':24}{'rooftune us':>12}{'cuBLAS us':>12}{'speed-up':>10}")
    for shape in shapes:
        with own_turn():
            rotation = shape.rotation(DTYPES[options.dtype])
            left, right, out = rotation[0]
            assert_right(library.matmul(left, right, out.fill_(torch.nan)), widened(left) @ widened(right), shape.k)
            ours, theirs = stopwatch.microseconds(functions, rotation, options.seconds)
        print(f"{shape.group:10}{shape!s:24}{ours:12.2f}{theirs:12.2f}{theirs / ours:10.3f}", flush=True)
        for group in (shape.group, str(shape)[-2:], "all"):
            speed_ups[group].append(theirs / ours)
    return 0 if meets_goals(speed_ups, goals) else 1


if __name__ == "__main__":
    sys.exit(main())
