"""Tunes contractions whose equations and extents are drawn from a seed, and times them as a ratio to torch.einsum.

    python benchmarks/gemm_contractions.py FOLDER [--dtype bf16|f32|f64|c64|c128] [--seed N]

Each side chooses the strides of its result. The status is 1 if the goal is missed.
"""

import argparse
import random
import sys
from functools import partial
from pathlib import Path

import torch
from gemm_drawn import DTYPES, assert_right, widened
from gemm_goals import drawn_size, meets_goals, tune_list
from gemm_timing import Stopwatch, rotated
from turns import own_turn

import rooftune

GOALS = {"all": (1.1, 0)}
SIDE = (128, 4096)  # the least and the most of M, N and K, each of which is the product of up to three extents


def draw(pick):
    """An equation whose indices lie in any order, and their extents."""
    extents, roles = {}, []
    for letters in ("abc", "def", "ijk"):
        roles.append(letters[: pick.choice((1, 2, 2, 3))])
        bounds = [bound ** (1 / len(roles[-1])) for bound in SIDE]
        extents |= {letter: drawn_size(pick, *bounds, pick.choice((1, 4, 8))) for letter in roles[-1]}
    free_a, free_b, summed = roles
    if batch := pick.choice(("", "", "z")):
        extents["z"] = drawn_size(pick, 2, 8, 1)
    terms = (free_a + summed + batch, free_b + summed + batch, free_a + free_b + batch)
    return "{},{}->{}".format(*("".join(pick.sample(term, len(term))) for term in terms)), extents


def tensors(equation, extents, dtype):
    terms = equation.partition("->")[0].split(",")
    return [torch.randn([extents[letter] for letter in term], device="cuda", dtype=dtype) for term in terms]


def spelled(extents):
    return " ".join(f"{letter}={extent}" for letter, extent in extents.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dtype", choices=DTYPES, default="f32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing, for each contraction")
    options = parser.parse_args()
    pick = random.Random(options.seed)
    cases = [draw(pick) for _ in range(options.count)]
    folder = options.folder / f"contractions-{options.dtype}-{options.seed}-{options.count}"
    rows = [{"einsum": equation, "extents": spelled(extents), "dtype": options.dtype} for equation, extents in cases]
    library = rooftune.gemm.Library.load(tune_list(folder, rows))

    stopwatch, speed_ups = Stopwatch(), []
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.dtype}, seed {options.seed}")
    print(f"{'equation':26}{'rooftune us':>12}{'PyTorch us':>12}{'speed-up':>10}  extents")
    for equation, extents in cases:
        functions = [partial(einsum, equation) for einsum in (library.einsum, torch.einsum)]
        k = extents["i"] * extents.get("j", 1) * extents.get("k", 1)
        with own_turn():
            rotation = rotated(partial(tensors, equation, extents, DTYPES[options.dtype]))
            assert_right(functions[0](*rotation[0]), functions[1](*map(widened, rotation[0])), k)
            ours, theirs = stopwatch.microseconds(functions, rotation, options.seconds)
        print(f"{equation:26}{ours:12.1f}{theirs:12.1f}{theirs / ours:10.3f}  {spelled(extents)}", flush=True)
        speed_ups.append(theirs / ours)
    return 0 if meets_goals({"all": speed_ups}, GOALS) else 1


if __name__ == "__main__":
    sys.exit(main())
