"""Seeded random problems that are complex, batched by pointer, or contractions."""

import random

from msgspec.structs import replace

from rooftune.gemm.nvidia.dmma.design import Design
from rooftune.gemm.problem.contraction import reading_among
from rooftune.gemm.problem.definition import DType, Problem, ProblemType
from rooftune.gemm.problem.einsum import Einsum


def random_scalars(rng: random.Random):
    return {"alpha": rng.choice((1.0, -2.0)), "beta": rng.choice((0.0, 1.0, 3.0))}


def random_matrices(rng: random.Random, kind, most=70):
    """Ragged sizes, with odd leading dimensions and offsets. A and B may be shared among the batch."""
    m, n = (rng.choice([rng.randint(1, 9), rng.randint(1, most), 32]) for _ in "mn")
    k = rng.choice([0, 1, 16, *(rng.randint(1, most) for _ in range(6))])
    packed = Problem.of(kind, m, n, k)
    given = {f"ld{name}": getattr(packed, f"ld{name}") + rng.choice((0, 0, 0, 1, 8)) for name in "abcd"}
    given |= {f"offset_{name}": rng.choice((0, 0, 0, 1, 3)) for name in "abcd"}
    given |= {f"stride_{name}": 0 for name in "ab" if rng.random() < 0.15}
    return Problem.of(kind, m, n, k, rng.choice((1, 2, 3)), **random_scalars(rng), **given)


def random_equation(rng: random.Random):
    """An equation with up to three indices of each role, in any order, and the extent of each."""
    letters = iter("abcdefghijkl")
    m, n, k, batch = (
        [next(letters) for _ in range(rng.choice(counts))] for counts in [(0, 1, 2, 2, 3)] * 3 + [(0, 1, 2)]
    )
    a, b, out = ("".join(rng.sample(term, len(term))) for term in (m + k + batch, k + n + batch, m + n + batch))
    extents = {letter: rng.choice((1, 2, 3) if letter in batch else (1, 2, 3, 4, 5, 8)) for letter in a + b}
    return f"{a},{b}->{out}", extents


def random_steps(rng: random.Random, shape):
    """The strides of an array whose axes lie in any order, and are sometimes padded."""
    order = list(range(len(shape)))[::-1] if rng.random() < 0.5 else rng.sample(range(len(shape)), len(shape))
    steps, step = [0] * len(shape), rng.choice((1, 1, 1, 1, 2))
    for axis in order:
        steps[axis], step = step, step * (shape[axis] + rng.choice((0, 0, 0, 0, 1)))
    return steps


def random_contraction(rng: random.Random, kind):
    """One of exactly this type."""
    equation, extents = random_equation(rng)
    shapes = [[extents[letter] for letter in term] for term in equation.replace("->", ",").split(",")]
    steps = [random_steps(rng, shape) for shape in (*shapes, shapes[2])]
    contraction = Einsum.of(equation, *shapes[:2]).contraction(*steps)
    offsets = {f"offset_{name}": rng.choice((0, 0, 0, 1)) for name in "abcd"}
    return reading_among([kind], kind, contraction, **random_scalars(rng), **offsets)[0]


def random_problem(rng: random.Random, kind):
    return random_contraction(rng, kind) if kind.contraction else random_matrices(rng, kind)


def nvidia_types():
    """Every layout of each type, and in turn each kind that it has."""
    types = [(dtype, dtype) for dtype in (DType.c64, DType.c128, DType.f32, DType.f64, DType.bf16)]
    types += [(DType.f16, DType.f32), (DType.tf32, DType.f32), (DType.i8, DType.i32)]
    found = []
    for inputs, output in types:
        kinds = [{"by_pointer": True}, {"contraction": True}]
        layouts = ProblemType(inputs, output, False, False).layouts
        kinds += [{}] * (inputs in (DType.f32, DType.f64))  # They have direct kernels too.
        if inputs.is_complex:
            found += [replace(layout, **[{}, *kinds][number % 3]) for number, layout in enumerate(layouts)]
        else:
            found += [replace(layout, **kind) for layout in layouts for kind in kinds]
    return found


def dmma_types():
    """Each layout of the real types, and some of the complex ones."""
    dtypes = DType.f32, DType.f64, DType.c64, DType.c128
    layouts = [ProblemType(dtype, dtype, False, False).layouts for dtype in dtypes]
    return [*layouts[0], *layouts[1], *layouts[2][::5], *layouts[3][::5]]


def assert_dmma_passes(bench, generator, kind, problems, most):
    """A candidate for each random problem, whose sizes are often even, with and without Stream-K."""
    rng, family = random.Random(kind.name), generator.families(kind)[-1]
    for _ in range(problems):
        unit = rng.choice((1, 2, 4))
        sizes = (rng.randint(1, rng.choice((20, each, each)) // unit) * unit for each in (most, most, 3 * most))
        bench.prepare(problem := Problem.of(kind, *sizes, rng.choice((1, 1, 3)), **random_scalars(rng)))
        design = Design.of(rng.choice(family.candidates(problem)))
        for solution in (replace(design, stream_k=shares).solution(kind) for shares in (False, True)):
            assert (generator.serves(solution, problem), generator.objection(solution)) == (True, "")
            validation = bench.validate(solution, list(map(generator.compile, generator.kernels(solution))), 3)
            assert validation.passed, (solution.name, problem, validation)


def random_solutions(rng: random.Random, generator, kind):
    """For each family of kernels, a candidate of some size, with K whole and split."""
    solutions = []
    for family in generator.families(kind):
        sizes = (rng.choice((15, 31, 101, 999)) for _ in "mnk")
        chosen = rng.choice(family.candidates(Problem.of(kind, *sizes, 300)))
        solutions += [chosen, *family.variants(chosen, Problem.of(kind, 16, 16, 4096))[-1:]]
    return solutions
