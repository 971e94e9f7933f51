"""Seeded random designs and problems for the kinds that only Hopper has: fused, grouped and with block scales."""

import itertools
import random

from gemm import cases
from gemm.programs import BLOCKS, random_epilogue
from msgspec.structs import replace

from rooftune.gemm.nvidia.design import Design, Family, sides_along_x
from rooftune.gemm.problem.definition import DType, Grouping, Problem, ProblemType
from rooftune.gemm.problem.epilogue_text import parse


def _half(pick, **kind):
    dtype = pick.choice((DType.bf16, DType.f16))
    return ProblemType(dtype, dtype, pick.random() < 0.6, pick.random() < 0.3, **kind)


def _types():
    pick = random.Random(0)
    for name, text in BLOCKS.items():
        yield name, ProblemType(DType.bf16, DType.bf16, "backward" not in name, False, fused=parse(text, "bf16"))
    for seed in range(24):
        yield f"random program {seed}", _half(pick, fused=random_epilogue(random.Random(seed)))
    for dtype in (DType.bf16, DType.f16):
        yield f"grouped forward {dtype}", ProblemType(dtype, dtype, True, False, grouped=Grouping.n)
        yield f"grouped input gradient {dtype}", ProblemType(dtype, dtype, False, False, grouped=Grouping.n)
        yield f"grouped weight gradient {dtype}", ProblemType(dtype, dtype, False, True, grouped=Grouping.k)
    for blocks, output in itertools.product(itertools.product((128, 1), repeat=2), (DType.bf16, DType.f32)):
        other = DType.e5m2 if output == DType.f32 else None
        kind = ProblemType(DType.e4m3, output, True, False, other_b=other, scale_blocks=blocks)
        yield "blocks {}x{} to {}".format(*blocks, output), kind
    for name in ("swiglu", "swiglu backward", "gelu", "residual", "loss"):
        kind = ProblemType(DType.bf16, DType.bf16, "backward" not in name, False, grouped=Grouping.n)
        yield f"grouped {name}", replace(kind, fused=parse(BLOCKS[name], "bf16"))


TYPES = dict(_types())


def _promoted(blocks, tile_x, tile_y, **others):
    design = Design(family=Family.wgmma, tile_x=tile_x, tile_y=tile_y, tile_k=128, stages=3, swap=True)
    return ProblemType(DType.e4m3, DType.bf16, True, False, scale_blocks=blocks), replace(design, **others)


WIDE_PROMOTED = {  # the designs for large FP8 problems
    "two pieces": _promoted((128, 1), 128, 256, stages=4, cluster_x=2, in_turns=True),
    "three consumers": _promoted(None, 192, 128, cluster_y=2, lean=True),
    "a tile across blocks": _promoted((128, 1), 128, 192, roomy=True, slices=2, wave=4),
    "chunks that overlap": _promoted(None, 128, 208, swap=False, in_turns=True),
}


def wide_problems(kind, scale=1):
    """At a scale of 1, two SMs take several tiles each. One has a single step and a C, and one is unaligned."""
    return [
        Problem.of(kind, 264 * scale, 260 * scale, 768),
        Problem.of(kind, 520 * scale, 204 * scale, 112, alpha=2.0, beta=-1.25),
        Problem.of(kind, 333 * scale, 131 * scale, 272, alpha=-0.37),
    ]


def designs(kind, card, count, seed=0):
    """The first has no cluster, and the others have one."""
    pick = random.Random(f"{kind.name} {seed}")

    def draws(shapes):
        while True:
            cluster_x, cluster_y = pick.choice(shapes)
            design = Design(
                family=Family.wgmma,
                tile_x=pick.choice((64, 128, 128, *sides_along_x(kind)[2:])),
                tile_y=pick.choice((16, 32, 64, 80, 128, 128, 144, 160, 192, 208, 256, 256)),
                tile_k=pick.choice((1, 1, 1, 2)) * 128 // kind.input.size,
                stages=pick.randint(2, 5),
                swap=pick.random() < 0.5,
                slices=pick.choice((1, 1, 3)),
                band=pick.choice((1, 3, 8)),
                cluster_x=cluster_x,
                cluster_y=cluster_y,
                cluster_k=pick.choice((1, 1, 1, 2)),
                prefetch=pick.choice((0, 4)),
                lean=pick.random() < 0.3,
                start_next_early=pick.random() < 0.5,
                finishers=pick.randint(1, 2) if kind.fused else 0,
                narrow=pick.random() < 0.5,
            )
            if kind.scale_blocks:
                design = replace(design, roomy=pick.random() < 0.5, in_turns=pick.random() < 0.5)
            if not design.objection(kind, card):
                yield design

    return [next(draws([(1, 1)])), *itertools.islice(draws([(2, 1), (1, 2), (2, 2), (1, 4)]), count - 1)]


def problems(kind, count, largest):
    pick = random.Random(kind.name)
    found = []
    for problem in cases.problems(replace(kind, grouped=None), count, largest=largest):
        problem = replace(problem, type=kind, batch=1)
        if kind.grouped:
            a, d = problem.a, problem.d
            strides = {"stride_a": -(-a.span // 8) * 8, "stride_d": -(-d.span // 8) * 8}
            groups = pick.choice((1, 3, 8) if a.span + d.span > 40_000 else (3, 8, 40, 70))
            problem = replace(problem, batch=groups, skew=pick.choice((0, 50, 300)), **strides)
        if kind.fused or kind.grouped:
            problem = replace(problem, alpha=1, beta=0)
        found.append(problem)
    return [problem for problem in found if problem.k or not kind.fused]


def assert_all_pass(bench, generator, kind, designs, problems):
    solutions = [design.solution(kind) for design in designs]
    for problem in problems:
        bench.prepare(problem)
        for solution in solutions:
            assert generator.serves(solution, problem)
            validation = bench.validate(solution, list(map(generator.compile, generator.kernels(solution))), 3)
            assert validation.passed, (solution.name, replace(problem, type=None), validation)
            outputs = [each.extent.values(problem.n, problem.m) for each in kind.fused.outputs] if kind.fused else ()
            assert validation.checked == (sum(outputs) or problem.outputs)
