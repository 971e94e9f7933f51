"""The NVIDIA back end with no GPU: its cost model ranks what a real run measured, and the bench replays that run."""

import lzma
from functools import cache
from pathlib import Path

import msgspec

from rooftune.gemm.backend import Binary, Device, Rejection, Timing, Validation
from rooftune.gemm.nvidia.solutions import CudaGenerator
from rooftune.gemm.tuning.journal import Trial

JOURNAL = Path(__file__).parents[1] / "recordings" / "gemm" / "journal.jsonl.xz"


@cache
def recorded():
    """The device, and for each problem the microseconds of each solution."""
    header, *lines = lzma.decompress(JOURNAL.read_bytes()).splitlines()
    times = {}
    for trial in (msgspec.json.decode(line, type=Trial, strict=False) for line in lines):
        if trial.timing:
            times.setdefault(trial.problem, {})[trial.solution] = trial.timing.time_us
    return msgspec.convert(msgspec.json.decode(header)["device"], Device), times


class Generator(CudaGenerator):
    def candidates(self, problem):
        return sorted(recorded()[1][problem], key=lambda solution: solution.name)

    def kernels(self, solution):
        return [msgspec.structs.replace(kernel, source="") for kernel in super().kernels(solution)]

    def compile(self, kernel):
        return Binary({".bin": b""})


class Bench:
    def prepare(self, problem):
        self.problem = problem

    def validate(self, solution, binaries, most_mismatches):
        return Validation(self.problem.outputs)

    def time(self, solutions, seconds):
        return [Timing(recorded()[1][self.problem][solution]) for solution in solutions]

    def compare(self, solution, seconds):
        return Rejection("The recording has no baselines.")


def gpu_id(ordinal):
    return f"toy-{ordinal}"


def bench_kernels(kind):
    return ()


def detect(ordinal):
    return None if ordinal else recorded()[0]


def typical(arch):
    return recorded()[0]


def generator(device):
    return Generator(device)


def bench(device, ordinal):
    return Bench()
