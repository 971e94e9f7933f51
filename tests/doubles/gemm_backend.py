"""A GEMM back end on NumPy, whose kernels misbehave on request. The architecture is toy1.

Workers import it afresh, so it is steered by the environment. TOY holds JSON:
  faults   {solution name: wrong | stray | hang | crash | raise | crash_timed | wrong_with_beta | wrong_if_tiny |
           uncompilable}
  wrong_if_fused  true for fused kernels that all give wrong results
  absent   true for an emulated device
  gpus     the names of several devices. The file LOG.gpus then gets the number of each that is used.
  native   true for launches that can be packed
  vendor   the time of the vendor's library as a multiple of ours (2), or {m: multiple}, or missing, or crash
  delay    seconds that a validation takes
  log      a file that gets a line for each call of the bench
"""

import ctypes
import json
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline, Binary, Device, Enqueue, KernelSource, Packed, Rejection, Solution, Timing
from rooftune.gemm.problem.definition import Activation, DType, Matrix

TILES = (8, 16, 32, 64, 128)
TYPICAL = Device("toy1", "Toy", 4, 1 << 30)
PACKS = []


def setting(name, default=None):
    return json.loads(os.environ.get("TOY", "{}")).get(name, default)


def fault(name):
    return setting("faults", {}).get(name)


def solution(kind, tile, split=1):
    return Solution(kind, f"MT{tile}_GSU{split}", {"tile": tile, "split": split})


def true_us(tile, split, problem):
    """What the device takes. Unlike the model, it knows that tiles of 32 are twice as fast as they look."""
    return modelled_us(tile, split, problem) * (0.5 if tile == 32 else 1)


def modelled_us(tile, split, problem):
    tiles = math.ceil(problem.m / tile) * math.ceil(problem.n / tile) * problem.batch * split
    return 1 + split + math.ceil(tiles / TYPICAL.multiprocessors) * (tile + 16) ** 2 * problem.k / split / 1e4


class Generator:
    tensile_parameters = frozenset({"DepthU", "GlobalSplitU"})
    machine_code = ".bin"

    def from_tensile(self, kind, parameters):
        tile = parameters.get("DepthU", 16)
        if tile not in TILES:
            return Rejection(f"no tile has a side of {tile}")
        return [solution(kind, tile, parameters.get("GlobalSplitU", 1))]

    def candidates(self, problem):
        return [solution(problem.type, tile, split) for tile in TILES for split in (1, 2)]

    def variants(self, solution, problem):
        return ()

    def fallback(self, kind):
        return solution(kind, 8)

    def objection(self, solution):
        return ""

    def serves(self, solution, problem):
        return solution.parameters["tile"] < 64 or problem.a.alignment == problem.b.alignment == 16

    def estimate_us(self, solution, problem):
        return modelled_us(**solution.parameters, problem=problem)

    def kernels(self, solution):
        return [KernelSource(f"{solution.type.name}_{solution.name}", solution.name + setting("revision", ""))]

    def compile(self, kernel):
        if fault(kernel.source) == "uncompilable":
            return Rejection("it needs too many registers")
        return Binary({".bin": kernel.source.encode()}, {"registers": 32})


def unrounded(problem):
    """The toy multiplies TF32 as f32."""
    return (
        replace(problem, type=replace(problem.type, input=DType.f32)) if problem.type.input == DType.tf32 else problem
    )


def compute(problem, a, b, c, d, alpha, beta, scales=None):
    """On addresses of host memory."""
    import numpy as np

    from rooftune.gemm.reference import NUMPY_TYPES

    def view(address, matrix):
        size = matrix.dtype.size
        memory = (ctypes.c_char * (matrix.span * size)).from_address(address)
        shape, strides = (matrix.batch, matrix.rows, matrix.columns), (matrix.stride * size, size, matrix.ld * size)
        return np.ndarray(shape, NUMPY_TYPES[matrix.dtype], *((memory, 0, strides) if matrix.span else ()))

    if problem.type.beyond_strided:
        return compute_placed(problem, (a, b, c, d), alpha, beta)
    problem = unrounded(problem)
    wide = NUMPY_TYPES[problem.type.compute]
    a, b = view(a, problem.a).astype(wide), view(b, problem.b).astype(wide)
    result = wide(alpha) * ((a.mT if problem.type.trans_a else a) @ (b.mT if problem.type.trans_b else b))
    if scales and scales.a:
        result *= view(scales.a, Matrix(DType.f32, 1, problem.m, 1, scales.a_step, 0, 0)).mT
    if scales and scales.b:
        result *= view(scales.b, Matrix(DType.f32, 1, problem.n, 1, scales.b_step, 0, 0))
    if beta:
        result += wide(beta) * view(c, problem.c).astype(wide)
    output = view(d, problem.d)
    output[...] = np.maximum(result, 0) if problem.type.activation == Activation.relu else result
    return output


def compute_placed(problem, addresses, alpha, beta):
    import numpy as np

    from rooftune.gemm.reference import NUMPY_TYPES
    from rooftune.gemm.scattered import Placement

    def matrices(name):
        """Each as its memory, and the places of its elements there."""
        (rows, columns, batch, whole), first = Placement.of(problem, name), addresses["abcd".index(name)]
        places, size = rows[:, None] + columns, whole.dtype.size
        starts = (ctypes.c_uint64 * len(batch)).from_address(first) if problem.type.by_pointer else first + batch * size
        memory = ctypes.c_char * (int(places.max(initial=-1) + 1) * size)
        return [(np.frombuffer(memory.from_address(int(at)), NUMPY_TYPES[whole.dtype]), places) for at in starts]

    def values(name, conjugate=False):
        gathered = np.array([memory[places] for memory, places in matrices(name)])
        return gathered.conj() if conjugate else gathered

    result = alpha * (values("a", problem.type.conj_a) @ values("b", problem.type.conj_b))
    for (memory, places), matrix in zip(matrices("d"), result + beta * values("c") if beta else result, strict=True):
        memory[places] = matrix


def scales_of(operands):
    from rooftune.gemm.reference import epilogue_arguments

    return epilogue_arguments(
        {name: each.ctypes.data + operands.first(name) for name, each in operands.buffers.items()}
    )[0]


class Bench:
    def prepare(self, problem):
        from rooftune.gemm.scattered import operands_of

        if problem.m == setting("unpreparable"):
            raise RooftuneError("out of memory")
        self.operands, self.loaded = operands_of(unrounded(problem)), set()

    def validate(self, solution, binaries, most_mismatches):
        operands, problem, planted = self.operands, self.operands.problem, fault(solution.name)
        self.log("validate", solution)
        time.sleep(1000 if planted == "hang" else setting("delay", 0))
        if planted == "crash":
            os.kill(os.getpid(), 9)
        if planted == "raise":
            raise RooftuneError("illegal address")
        d = operands.buffers["d"].copy()
        at = {name: buffer.ctypes.data + operands.first(name) for name, buffer in (operands.buffers | {"d": d}).items()}
        tables = operands.tables(at)
        at |= {name: table.ctypes.data for name, table in tables.items()}
        output = compute(problem, *map(at.get, "abcd"), *problem.scalars, scales_of(operands))
        if {"wrong": True, "wrong_with_beta": problem.beta, "wrong_if_tiny": problem.m <= 8}.get(planted):
            output[0, -1, 0] += 7
        if problem.type.fused and setting("wrong_if_fused"):
            output[0, -1, 0] += 7
        if planted == "stray":
            d[-1] = 0
            operands.a[...] = 0
        self.loaded.add(solution)
        return operands.check(d, most_mismatches)

    def time(self, solutions, seconds):
        assert self.loaded.issuperset(solutions)
        for each in solutions:
            self.log("time", each)
            if fault(each.name) == "crash_timed":
                os.kill(os.getpid(), 9)
        return [Timing(true_us(**each.parameters, problem=self.operands.problem), 0.01, 40, 1500) for each in solutions]

    def compare(self, solution, seconds):
        assert solution in self.loaded
        self.log("compare", solution)
        problem, vendor = self.operands.problem, setting("vendor", 2)
        if vendor == "crash":
            raise RooftuneError("illegal address")
        if vendor == "missing":
            return Rejection("Install it.")
        ours = true_us(**solution.parameters, problem=problem)
        return Baseline.of("toyBLAS", ours * (vendor[str(problem.m)] if isinstance(vendor, dict) else vendor), ours)

    def log(self, action, solution):
        if path := setting("log"):
            with Path(path).open("a") as file:
                print(action, self.operands.problem.label.replace(" ", "_"), solution.name, os.getpid(), file=file)


@dataclass
class Launch:
    problem: object
    workspace: int

    def __call__(self, a, b, c, d, alpha, beta, workspace, stream, scales=None):
        assert workspace or not self.workspace
        assert bool(beta) == bool(self.problem.beta)
        for address, matrix in zip((a, b, c, d), self.problem.matrices, strict=True):
            assert address % 16 == matrix.offset * matrix.dtype.size or self.problem.type.by_pointer
        compute(self.problem, a, b, c, d, alpha, beta, scales)


class NativeLaunch(Launch):
    """Its packed form is a number in PACKS."""

    def packed(self, a, b, c, d, alpha, beta):
        PACKS.append((self, alpha, beta))
        return Packed(enqueue, bytes(ctypes.c_int(len(PACKS) - 1)))


@Enqueue
def enqueue(content, addresses, stream):
    launch, alpha, beta = PACKS[ctypes.c_int.from_address(content).value]
    launch(*addresses[:4], alpha, beta, addresses[4] if launch.workspace else 0, stream)


class Launcher:
    def bind(self, solution, binaries, problem):
        assert Generator().serves(solution, problem)
        assert not problem.d.overlaps_itself
        assert binaries[0].files[".bin"].decode() == Generator().kernels(solution)[0].source
        return (NativeLaunch if setting("native") else Launch)(problem, 256 * (solution.parameters["split"] - 1))


def gpu_id(ordinal):
    return f"toy-{ordinal}"


def bench_kernels(kind):
    return ()


def detect(ordinal):
    names = setting("gpus", [setting("name", "Toy")])
    if ordinal >= len(names) or setting("absent"):
        return None
    return Device(setting("arch", "toy1"), names[ordinal], 4, TYPICAL.memory, present=True)


def typical(arch):
    return TYPICAL


def generator(device):
    return Generator()


def bench(device, ordinal):
    if setting("gpus"):
        with Path(f"{setting('log')}.gpus").open("a") as file:
            print(ordinal, file=file)
    return Bench()


def launcher(device, ordinal):
    return Launcher()
