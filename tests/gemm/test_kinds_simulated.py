"""Complex numbers, batches by pointer and contractions on NVIDIA, in the simulator. `--sweep` takes every type."""

import ctypes
import random
import re

import numpy as np
import pytest
from kind_cases import assert_dmma_passes, dmma_types, nvidia_types, random_problem, random_solutions

from rooftune.gemm import nvidia
from rooftune.gemm.nvidia import cublas
from rooftune.gemm.problem.contraction import probe
from rooftune.gemm.problem.definition import DType, Problem, ProblemType
from rooftune.gemm.reference import Operands

pytestmark = pytest.mark.simulated

SOME_TYPES = [
    ProblemType(DType.c64, DType.c64, True, True, conj_a=True),
    ProblemType(DType.c128, DType.c128, False, False, conj_b=True, by_pointer=True),
    ProblemType(DType.bf16, DType.bf16, False, False, by_pointer=True),
    ProblemType(DType.f32, DType.f32, False, False, contraction=True),
]


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        kinds = nvidia_types() if metafunc.config.getoption("sweep") else SOME_TYPES
        metafunc.parametrize("kind", kinds, ids=lambda kind: kind.name)
    if "dmma_kind" in metafunc.fixturenames:
        kinds = dmma_types()[:: 1 if metafunc.config.getoption("sweep") else 5]
        metafunc.parametrize("dmma_kind", kinds, ids=lambda kind: kind.name)


@pytest.fixture(scope="module")
def device():
    return nvidia.detect(0)


@pytest.fixture(scope="module")
def bench(device):
    return nvidia.bench(device, 0)


def test_random_problems(device, bench, kind):
    rng, generator = random.Random(kind.name), nvidia.generator(device)
    solutions = random_solutions(rng, generator, kind)
    for _ in range(8):
        bench.prepare(problem := random_problem(rng, kind))
        for solution in solutions:
            assert generator.serves(solution, problem)
            assert not generator.objection(solution)
            binaries = list(map(generator.compile, generator.kernels(solution)))
            assert all(hasattr(each, "files") for each in binaries), binaries
            validation = bench.validate(solution, binaries, 3)
            assert validation.passed, (solution.name, problem, validation)
            assert validation.checked == problem.outputs


def test_dmma_kernels(device, bench, dmma_kind, request):
    assert_dmma_passes(bench, nvidia.generator(device), dmma_kind, 6 if request.config.getoption("sweep") else 2, 200)


def test_an_unaligned_f32_gemm_needs_no_copy_and_launches_from_native_code(device, monkeypatch):
    monkeypatch.setenv("SIMULATOR_HOST_MEMORY", "1")
    problem = Problem.of(ProblemType(DType.f32, DType.f32, True, False), 19, 13, 1001, ldc=0, beta=2.0, offset_b=1)
    generator, operands = nvidia.generator(device), Operands(problem)
    solution = min(generator.candidates(problem), key=lambda each: generator.estimate_us(each, problem))
    assert re.search("SK_DMMA", solution.name)
    launch = nvidia.launcher(device, 0).bind(solution, [generator.compile(*generator.kernels(solution))], problem)
    assert launch.workspace % 16 == 0  # The bench reads the guard band after it in whole words.
    d, workspace = operands.d.copy(), np.empty(launch.workspace, np.uint8)
    at = [each.ctypes.data + operands.first(name) for name, each in (operands.buffers | {"d": d}).items()]
    packed = launch.packed(*(address + 4096 for address in at), *problem.scalars)
    assert not packed.enqueue(packed.content, (ctypes.c_uint64 * 5)(*at, workspace.ctypes.data), None)
    assert operands.check(d, 3).passed


def validated(device, bench, problem, change=lambda launch: launch):
    generator = nvidia.generator(device)
    solution = generator.fallback(problem.type)
    bench.prepare(problem)
    bind = bench._launcher.bind
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            bench._launcher, "bind", lambda *given: change(bind(*given)) if given[2] is problem else bind(*given)
        )
        return solution, bench.validate(solution, list(map(generator.compile, generator.kernels(solution))), 3)


@pytest.mark.parametrize(
    ("mistake", "wrong", "fault"),
    [
        (lambda a, b, c, d, alpha, beta: (a, b, c, d, alpha.conjugate(), beta), 35, ""),
        (lambda a, b, c, d, alpha, beta: (a, b, c, d, alpha, beta.real), 35, ""),
        (lambda a, b, c, d, alpha, beta: (a, b, c, d + 16, alpha, beta), 35, "wrote outside D"),
    ],
)
def test_the_checker_finds_planted_mistakes(device, bench, mistake, wrong, fault):
    def change(launch):
        def changed(*arguments):
            launch(*mistake(*arguments[:6]), *arguments[6:])

        changed.workspace = launch.workspace
        return changed

    _, validation = validated(device, bench, Problem.of(SOME_TYPES[0], 7, 5, 9, alpha=2.0, beta=3.0), change)
    assert (validation.wrong, len(validation.mismatches)) == (wrong, 3)
    assert fault in validation.fault


class Recorder:
    """In the place of cuBLAS. It keeps the numbers among the arguments of the last GEMM."""

    def __getattr__(self, name):
        def function(*arguments):
            if "Gemm" in name:
                numbers = [each for each in arguments if isinstance(each, int)]
                alpha = complex(*arguments[6]._obj)
                self.last = name, numbers, alpha, sum(isinstance(each, ctypes.c_int64) for each in arguments)

        return function


def test_each_kind_is_compared_with_cublas(device, monkeypatch):
    monkeypatch.setenv("SIMULATOR_QUICK_TIMING", "1")
    monkeypatch.setattr(cublas, "_load", lambda recorder=Recorder(): recorder)  # noqa: B008
    bench, (conjugated, by_pointer, _, contraction) = nvidia.bench(device, 0), SOME_TYPES
    for problem, name, numbers, alpha, strides in [
        (Problem.of(conjugated, 7, 5, 9), "cublasGemmEx", [2, 1, 7, 5, 9, 4, 9, 4, 5, 4, 7, 68, -1], 1, 0),
        (
            Problem.of(by_pointer, 7, 5, 9, 3, alpha=5.0),
            "cublasGemmBatchedEx",
            [0, 0, 7, 5, 9, 5, 7, 5, 9, 5, 7, 3, 70, -1],
            3 + 4j,
            0,
        ),
        (probe(contraction), "cublasGemmStridedBatchedEx", [0, 0, 65, 35, 75, 0, 96, 0, 96, 0, 96, 2, 68, -1], 1, 3),
    ]:
        solution, validation = validated(device, bench, problem)
        assert validation.passed
        assert bench.compare(solution, 0).library.startswith("cuBLAS")
        assert cublas._load().last == (name, numbers, alpha, strides)
