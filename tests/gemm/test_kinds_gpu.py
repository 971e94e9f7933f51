"""Complex numbers, batches by pointer and contractions on a GPU. Also run under compute-sanitizer."""

import random
from contextlib import closing

import pytest
from kind_cases import (
    assert_dmma_passes,
    dmma_types,
    nvidia_types,
    random_contraction,
    random_matrices,
    random_solutions,
)
from support import cli

import rooftune
from rooftune.gemm import nvidia
from rooftune.gemm.tuning.devices import find_target
from rooftune.gemm.tuning.pools import Compilers

pytestmark = pytest.mark.gpu

SHAPES = """
72x40x136 c128 NC
24x20x33 f32 batch 5 pointers
abcd,dcef->abef a=5 b=9 c=6 d=7 e=4 f=11 f32
"""


@pytest.fixture(scope="module")
def device():
    return nvidia.detect(0)


@pytest.fixture(scope="module")
def bench(device):
    """The compilers work ahead on all cores, and leave their kernels in the cache."""
    generator = nvidia.generator(device)
    with closing(Compilers(find_target(None), generator)) as compilers:
        compilers.ask(
            each for kind in nvidia_types() for each in random_solutions(random.Random(kind.name), generator, kind)
        )
        yield nvidia.bench(device, 0)


@pytest.mark.parametrize("kind", nvidia_types(), ids=lambda kind: kind.name)
def test_random_problems(device, bench, kind):
    rng, generator = random.Random(kind.name), nvidia.generator(device)
    solutions = random_solutions(rng, generator, kind)
    for _ in range(8):
        bench.prepare(problem := random_contraction(rng, kind) if kind.contraction else random_matrices(rng, kind, 700))
        for solution in solutions:
            validation = bench.validate(solution, list(map(generator.compile, generator.kernels(solution))), 3)
            assert validation.passed, (solution.name, problem, validation)


@pytest.mark.parametrize("kind", dmma_types(), ids=lambda kind: kind.name)
def test_dmma_kernels(device, bench, kind):
    assert_dmma_passes(bench, nvidia.generator(device), kind, 3, 2000)


def test_a_tuned_library_agrees_with_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    (tmp_path / "shapes.txt").write_text(SHAPES)
    result = cli("tune", tmp_path / "shapes.txt", "-o", tmp_path / "out", "--candidates", 2)
    assert result.status == 0, result.err
    library, close = rooftune.gemm.Library.load(tmp_path / "out"), {"rtol": 1e-4, "atol": 1e-4}
    a, b, c = (torch.randn(shape, dtype=torch.complex128, device="cuda") for shape in ((136, 40), (136, 72), (40, 72)))
    torch.testing.assert_close(library.gemm(a.mH, b, c, alpha=2j, beta=1 - 1j), 2j * a.mH @ b + (1 - 1j) * c)
    xs, ys = ([torch.randn(shape, device="cuda") for _ in range(5)] for shape in ((20, 33), (33, 24)))
    torch.testing.assert_close(library.gemm_batched(xs, ys), list(map(torch.mm, xs, ys)), **close)
    s, t = torch.randn(5, 9, 6, 7, device="cuda"), torch.randn(7, 6, 4, 11, device="cuda")
    for equation in ("abcd,dcef->abef", "abcd,dcef->faeb", "abcd,dcef->cabef"):
        expected = torch.einsum(equation, s, t)
        torch.testing.assert_close(library.einsum(equation, s, t), expected, **close)
        out = torch.empty(expected.shape, device="cuda")
        torch.testing.assert_close(library.einsum(equation, s, t, out=out), expected, **close)
