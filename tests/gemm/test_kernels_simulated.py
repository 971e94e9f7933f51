"""The NVIDIA kernels on seeded random problems, in the simulator. `--sweep` takes every type."""

import re

import pytest
from doubles import simulator
from gemm import cases
from msgspec.structs import replace

from rooftune.errors import RooftuneError
from rooftune.gemm import nvidia
from rooftune.gemm.backend import Binary
from rooftune.gemm.nvidia.cards import card_of
from rooftune.gemm.nvidia.design import Design, Family
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.problem.definition import DType, Problem, ProblemType

pytestmark = pytest.mark.simulated

SOME_TYPES = [ProblemType(DType.bf16, DType.bf16, False, True)]


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        kinds = cases.TYPES if metafunc.config.getoption("sweep") else SOME_TYPES
        metafunc.parametrize("kind", kinds, ids=lambda kind: kind.name)


@pytest.fixture(scope="module")
def device():
    return nvidia.detect(0)


@pytest.fixture(scope="module")
def bench(device):
    return nvidia.bench(device, 0)


def test_random_problems(device, bench, kind, monkeypatch):
    generator = nvidia.generator(device)
    solutions = [design.solution(kind) for design in cases.designs(kind, card_of(device))]
    for seed, problem in enumerate(cases.problems(kind, 6, largest=(400, 700))):
        monkeypatch.setenv("SIMULATOR_SEED", str(seed))
        bench.prepare(problem)
        for solution in solutions:
            cases.assert_valid(bench, solution, list(map(generator.compile, generator.kernels(solution))), problem)


@pytest.mark.parametrize(("tile_x", "tile_y"), [(128, 256), (64, 72)])
def test_a_whole_c_is_fetched_during_the_last_steps(device, bench, tile_x, tile_y):
    kind, generator = SOME_TYPES[0], nvidia.generator(device)
    solution = Design(family=Family.wgmma, tile_x=tile_x, tile_y=tile_y, tile_k=64, stages=3, swap=True).solution(kind)
    for k, batch in ((64, 1), (520, 2)):
        bench.prepare(problem := Problem.of(kind, 552, 331, k, batch, alpha=2.0, beta=-1.25, ldc=560))
        cases.assert_valid(bench, solution, list(map(generator.compile, generator.kernels(solution))), problem)


@pytest.mark.parametrize(("tile_y", "swap"), [(96, True), (96, False)])
def test_only_the_last_wave_is_split_and_y_comes_in_narrow_strips(device, bench, tile_y, swap):
    kind, generator = SOME_TYPES[0], nvidia.generator(device)
    design = Design(family=Family.wgmma, tile_x=64, tile_y=tile_y, tile_k=64, stages=3, swap=swap, cluster_x=2)
    solution = (design := replace(design, slices=3, wave=4, narrow=True)).solution(kind)
    for size, whole_tiles in {(264, 392, 330, 1): 12, (72, 8, 200, 2): 0, (160, 160, 8, 1): 4}.items():
        bench.prepare(problem := Problem.of(kind, *size, alpha=2.0, beta=-1.25))
        assert LaunchPlan(design, problem).whole_tiles == whole_tiles
        cases.assert_valid(bench, solution, list(map(generator.compile, generator.kernels(solution))), problem)


SWIZZLED = 1 << 62 | 64 << 32  # the constant half of a matrix descriptor
PLANTED = {  # what to replace in the PTX, by what, and the words of the fault
    "a stage released early": (r"(wgmma.wait_group\S*) 1;", r"\1 2;", "after the read by a wgmma"),
    "sums used early": (r"wgmma.wait_group\S* 0;", "", "a race|uses an accumulator"),
    "no wait for a stage": (r"mbarrier.try_wait.*?;", "setp.eq.u32 p, 0, 0;", "a race|arrivals"),
    "one parity for ever": (r"(mbarrier.try_wait.*\]), %r\d+;", r"\1, 0;", "a deadlock"),
    "a wrong swizzle": (str(SWIZZLED), str(SWIZZLED ^ 3 << 62), "a race"),
    "no proxy fence": (r"fence.proxy.async\S*;", "", "missing fence.proxy.async"),
    "no wait for a store": (r"cp.async.bulk.wait_group.*?;", "", "a bulk store"),
    "no cluster barrier": (r"barrier.cluster.*", "", "initializ|may not have started"),
    "no barrier in the epilogue": (r"bar.sync %r\d+, 128;", "", "a race"),
}


def validate_changed(device, bench, pattern, replacement):
    kind, generator = SOME_TYPES[0], nvidia.generator(device)
    design = Design(family=Family.wgmma, tile_x=64, tile_y=64, tile_k=64, stages=3, cluster_x=2)
    product, support = map(generator.compile, generator.kernels(design.solution(kind)))
    cubin, ptx = simulator.split_cubin(product.files[".cubin"])
    changed, count = re.subn(pattern, replacement, ptx)
    assert count
    bench.prepare(Problem.of(kind, 128, 128, 320))
    binaries = [Binary({".cubin": cubin + changed.encode()}), support]
    return bench.validate(design.solution(kind), binaries, 1)


@pytest.mark.parametrize(("pattern", "replacement", "words"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_reported(device, bench, pattern, replacement, words):
    with pytest.raises(RooftuneError, match=words):
        validate_changed(device, bench, pattern, replacement)
