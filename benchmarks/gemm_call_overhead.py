"""The host's time for one call of a tuned library, as a ratio to torch.matmul's.

rooftune tune benchmarks/gemm_suite.csv --dtype bf16 -o LIBRARY && python benchmarks/gemm_call_overhead.py LIBRARY
"""

import statistics
import sys
import time

import torch

import rooftune

CALLS = 200  # few enough that the launch queue never fills
ROUNDS = 25


def microseconds(multiply, a, b, out):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        multiply(a, b, out=out)
    return (time.perf_counter() - start) / CALLS * 1e6


def show(label, rounds):
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{label:14}  rooftune {ours:5.1f} us  torch.matmul {theirs:5.1f} us  ratio {ours / theirs:.2f}")


def main():
    library = rooftune.gemm.Library.load(sys.argv[1])
    a, b, given = (torch.randn(256, 256, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    print(torch.cuda.get_device_name())
    for label, out in (("out given", given), ("new result", None)):
        rounds = [[microseconds(f, a, b.T, out) for f in (library.matmul, torch.matmul)] for _ in range(ROUNDS)]
        show(label, rounds)
    rounds = []
    for _ in range(ROUNDS):
        rooftune.torch.enable(library)
        a @ b.T
        rounds.append([microseconds(torch.matmul, a, b.T, None)])
        rooftune.torch.disable()
        rounds[-1].append(microseconds(torch.matmul, a, b.T, None))
    show("rooftune.torch", rounds)
    print(rooftune.torch.report())


if __name__ == "__main__":
    main()
