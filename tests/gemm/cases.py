"""Seeded random designs and problems, which between them reach every path of the NVIDIA kernels."""

import ctypes
import itertools
import random

from msgspec.structs import replace

from rooftune.gemm.nvidia.cards import card_of, typical
from rooftune.gemm.nvidia.design import LINE_BYTES, Design, Family, can_use_wgmma, promotes, sides_along_x
from rooftune.gemm.nvidia.solutions import lacking
from rooftune.gemm.nvidia.space import multistage_design
from rooftune.gemm.problem.definition import OUTPUTS, Activation, DType, Problem, ProblemType
from rooftune.hardware.nvidia import CHIPS

CARDS = {arch: card_of(typical(arch)) for arch, chip in CHIPS.items() if chip.cards}
TYPES = [
    ProblemType(inputs, output, *layout)
    for inputs, outputs in OUTPUTS.items()
    for output in outputs
    for layout in itertools.product((False, True), repeat=2)
    if not lacking(ProblemType(inputs, output, *layout))
] + [
    ProblemType(inputs, OUTPUTS[inputs][0], True, False, activation)
    for inputs in (DType.bf16, DType.f16, DType.f32, DType.f64, DType.e4m3)
    for activation in (Activation.relu, Activation.gelu, Activation.silu)
]


def designs(kind, card, seed=0):
    """One of each sort that the card has for this type."""
    pick = random.Random(f"{kind.name} {seed}")
    sorts = [_multistage] * 2
    if can_use_wgmma(kind, card):
        sorts = [_multistage, _wgmma, _multicast, _cluster_sum, _split_tail]
    drawn = ((sort(pick, kind, card) for _ in itertools.count()) for sort in sorts)
    return [next(design for design in draws if not design.objection(kind, card)) for draws in drawn]


def problems(kind, count, seed=0, largest=(2500, 3000)):
    """`largest` bounds M and N, and then K."""
    pick = random.Random(f"{kind.name} {seed}")
    return [_problem(pick, kind, *largest) for _ in range(count)]


class Natively:
    """A launch that is packed for other addresses than those that it runs on."""

    def __init__(self, launch):
        self.launch, self.workspace = launch, launch.workspace

    def __call__(self, a, b, c, d, alpha, beta, workspace, stream):
        enqueue, content = self.launch.packed(a + 16, b + 4096, c + 32, d + (1 << 32), alpha, beta)
        assert enqueue(content, (ctypes.c_uint64 * 5)(a, b, c, d, workspace), stream) is None


def assert_valid(bench, solution, binaries, problem):
    """For the problem that the bench has prepared, launched from Python and then from native code."""
    validation = bench.validate(solution, binaries, 3)
    assert validation.passed, (solution.name, problem, validation)
    assert validation.checked == problem.outputs
    if not problem.type.is_scaled:
        validation = bench.checker.validate(Natively(bench._launches[solution]), bench._workspace, 3)
        assert validation.passed, ("packed", solution.name, problem, validation)


def _multistage(pick, kind, card):
    tile = [pick.choice((16, 32, 64, 128)) for _ in "mn"]
    depth = max(pick.choice((32, 64, 128)) // kind.input.size, 4)
    design = multistage_design(*tile, depth, pick.randint(2, 4), kind, card)
    return replace(design, slices=pick.choice((1, 1, 3, 20)), band=pick.choice((1, 3, 8)))


def _wgmma(pick, kind, card):
    design = Design(
        family=Family.wgmma,
        tile_x=pick.choice(sides_along_x(kind)),
        tile_y=pick.choice((8, 16, 24, 48, 64, 72, 80, 96, 128, 144, 160, 176, 208, 256)),
        tile_k=pick.choice((1, 1, 2)) * LINE_BYTES // kind.input.size,
        stages=pick.randint(2, 7),
        swap=pick.random() < 0.5,
        slices=pick.choice((1, 1, 1, 3)),
        band=pick.choice((1, 3, 8)),
        prefetch=pick.choice((0, 4)),
        lean=pick.random() < 0.5,
        start_next_early=pick.random() < 0.5,
        narrow=pick.random() < 0.5,
    )
    return replace(design, roomy=pick.random() < 0.5, in_turns=pick.random() < 0.5) if promotes(kind) else design


def _multicast(pick, kind, card):
    cluster_x, cluster_y = pick.choice(((2, 1), (1, 2), (2, 2), (1, 4), (4, 1), (4, 2)))
    return replace(_wgmma(pick, kind, card), cluster_x=cluster_x, cluster_y=cluster_y)


def _cluster_sum(pick, kind, card):
    return replace(pick.choice((_wgmma, _wgmma, _multicast))(pick, kind, card), cluster_k=pick.randint(2, 8))


def _split_tail(pick, kind, card):
    design = pick.choice((_wgmma, _multicast))(pick, kind, card)
    return replace(design, slices=pick.choice((2, 3, 7)), wave=pick.choice((2, 3, 5, 8)))


def _problem(pick, kind, widest, deepest):
    """Half are aligned, since unaligned operands reach the kernels only as copies."""
    unit = 16 if pick.random() < 0.5 else 1

    def size(largest):
        return unit * pick.randint(1, max(1, pick.choice((4, 70, min(300, largest), largest)) // unit))

    m, n, batch = size(widest), size(widest), pick.choice((1, 1, 2, 5))
    k = 0 if pick.random() < 0.04 else size(deepest)
    whole = kind.output.is_integer
    given = {
        "alpha": pick.choice((1, 1, 1, 2, -3, 0) if whole else (1, 1, 1, 2, -0.37, 0)),
        "beta": pick.choice((0, 0, 1, -2) if whole else (0, 0, 1, -1.25)),
    }
    for name, matrix in zip("abcd", Problem.of(kind, m, n, k, batch).matrices, strict=True):
        ld = -(-matrix.ld // unit) * unit + unit * pick.choice((0, 0, 1, 5))
        stride = ld * matrix.columns + unit * pick.choice((0, 0, 3))
        if pick.random() < 0.15:  # the matrices of the batch interleaved, as attention's heads are
            ld, stride = ld * batch, ld
        elif name != "d" and pick.random() < 0.15:
            stride = 0
        if name == "c" and pick.random() < 0.3:  # a bias
            ld = stride = 0
        given |= {f"ld{name}": ld, f"stride_{name}": stride, f"offset_{name}": unit * pick.choice((0, 0, 1, 3))}
    return Problem.of(kind, m, n, k, batch, **given)
