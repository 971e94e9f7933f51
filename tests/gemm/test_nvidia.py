"""The NVIDIA back end, as far as it goes without a GPU: its kernels compile, and its plans are sound."""

import ctypes
import re
import subprocess

import pytest
from gemm import cases, hopper_cases
from gemm.cases import CARDS
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rooftune.cuda.compiler import Source, run_nvrtc
from rooftune.gemm import nvidia
from rooftune.gemm.backend import Rejection
from rooftune.gemm.nvidia import arguments, source, space
from rooftune.gemm.nvidia.design import Design, Family
from rooftune.gemm.nvidia.fused.arguments import FusedArguments
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.problem.definition import ALIGNMENT, Activation, DType, Problem, ProblemType
from rooftune.record.nvidia.injection import find_nvdisasm


def kind(inputs, output, layout="TN", activation="none"):
    return ProblemType(DType(inputs), DType(output), layout[0] == "T", layout[1] == "T", Activation(activation))


def wgmma(tile_x, tile_y, tile_k=64, **others):
    return Design(family=Family.wgmma, tile_x=tile_x, tile_y=tile_y, tile_k=tile_k, stages=4, **others)


SMALL = Design(family=Family.multistage, tile_x=32, tile_y=32, tile_k=32, stages=3, warps_x=2, warps_y=2)


def compiled(kernel, arch, **sizes):
    """It must neither spill nor warn, and each named structure must have the size that the host gives it."""
    checks = "".join(f"static_assert(sizeof({name}) {size});\n" for name, size in sizes.items())
    _, log = run_nvrtc(Source(kernel.source + checks, CARDS[arch].target, flags=("--ptxas-options=-v",)))
    assert "warning" not in log
    assert "Performance Loss" not in log  # wgmma that the assembler had to serialise
    assert "is injected" not in log  # a wait for wgmma that it had to add
    assert log.count("spill stores") == log.count(" 0 bytes spill stores")
    return log


@pytest.mark.parametrize(
    ("arch", "type", "design"),
    [
        ("sm_90", kind("bf16", "bf16"), wgmma(128, 256, swap=True, cluster_y=2)),
        ("sm_90", kind("bf16", "bf16", "NT"), wgmma(128, 256, swap=True, slices=8, wave=132)),
        ("sm_90", kind("bf16", "f32", "NT"), wgmma(128, 160, narrow=True, slices=2, wave=66, cluster_x=2)),
        ("sm_90", kind("f16", "f16", "NT", "gelu"), wgmma(64, 64)),
        ("sm_90", kind("e4m3", "bf16"), wgmma(64, 16, 128, cluster_k=4)),
        ("sm_90", *hopper_cases.WIDE_PROMOTED["two pieces"]),
        ("sm_90", kind("tf32", "f32", "NN"), wgmma(64, 8, 32)),
        ("sm_90", kind("tf32", "f32", "TT"), wgmma(128, 256, 32, swap=True)),
        ("sm_90", kind("i8", "i32"), wgmma(64, 8, 128)),
        ("sm_80", kind("bf16", "f32", "NN"), SMALL),
        ("sm_80", kind("f64", "f64", "TT"), SMALL),
        ("sm_86", kind("f32", "f32", "NT", "silu"), SMALL),
        ("sm_89", kind("e4m3", "f16"), SMALL),
        ("sm_120", kind("i8", "i32"), SMALL),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_family_compiles(arch, type, design):
    assert not design.objection(type, CARDS[arch])
    if design.family == Family.wgmma:
        size = f"== {ctypes.sizeof(arguments.hopper(type.compute))}"
    else:
        size = f"== {ctypes.sizeof(arguments.multistage(type.compute))}"
    compiled(source.gemm_kernel(design, type), arch, Arguments=size)


@pytest.mark.parametrize(("tile_y", "finishers"), [(256, 1), (192, 2)])
def test_a_fused_kernel_starts_with_the_registers_that_it_shares_out(tile_y, finishers):
    """With fewer, a warpgroup would wait for ever for its own."""
    type = hopper_cases.TYPES["gelu backward"]
    design = replace(wgmma(128, tile_y, swap=True, finishers=finishers), stages=3)
    assert not design.objection(type, CARDS["sm_90"])
    log = compiled(source.gemm_kernel(design, type), "sm_90", FusedArguments=f"== {ctypes.sizeof(FusedArguments)}")
    assert f"Used {design.registers[0]} registers" in log


@pytest.mark.parametrize("name", list(hopper_cases.TYPES)[::3])
def test_each_kind_has_a_fallback_and_candidates_on_hopper_alone(name):
    generator, type = nvidia.generator(nvidia.typical("sm_90")), hopper_cases.TYPES[name]
    for size in [(1, 1, 1), (9000, 20, 700), (40, 9000, 9000)]:
        problem = Problem.of(type, *size, 9 if type.grouped else 1)
        solutions = [generator.fallback(type), *generator.candidates(problem)]
        assert len(solutions) > 1
        for solution in (*solutions, *generator.variants(solutions[0], problem)):
            assert not generator.objection(solution)
            assert generator.serves(solution, problem)
    assert "need sm_90" in nvidia.generator(nvidia.typical("sm_89")).fallback(type).reason


def test_the_kernels_round_the_product_compile():
    type = kind("f16", "f16")
    sizes = {"Copies": arguments.Copies, "Slices": arguments.slices(type.compute)}
    compiled(source.support_kernel(SMALL, type), "sm_90", **{n: f"== {ctypes.sizeof(s)}" for n, s in sizes.items()})
    assert not isinstance(source.compile_kernel(source.check_kernel(type), "sm_80"), Rejection)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 300))
def test_division_by_multiplying(number, value):
    divisor = arguments.divisor(value)
    for each in (number, number // value * value, max(number // value * value - 1, 0), 2**31 - 1):
        assert each * divisor.multiplier >> divisor.shift == each // value


@given(st.sampled_from(cases.TYPES), st.integers(0, 1000))
def test_a_plan_covers_the_problem_with_aligned_operands(type, seed):
    (problem,) = cases.problems(type, 1, seed)
    for design in cases.designs(type, CARDS["sm_90"], seed):
        plan = LaunchPlan(design, problem)
        assert plan.tiles_x * design.tile_x * design.cluster_x >= plan.extent_x
        assert plan.tiles_y * design.tile_y * design.cluster_y >= plan.extent_y
        assert plan.slices == 1 or plan.parts <= plan.steps
        for operand in (plan.x, plan.y) if plan.steps else ():  # With no K, neither is read.
            size = operand.source.dtype.size
            assert operand.ld * size % ALIGNMENT == operand.stride * size % ALIGNMENT == 0
            assert operand.copied or operand.source.offset * size % ALIGNMENT == 0
            assert operand.copy_bytes >= operand.copied * operand.length * operand.lines * operand.matrices * size


@pytest.mark.parametrize(("layout", "copies"), [("TN", 0), ("NN", 0), ("TT", 0), ("NT", 1)])
def test_hopper_transposes_one_operand_of_tf32_with_no_copy(layout, copies):
    problem = Problem.of(kind("tf32", "f32", layout), 4096, 4096, 4096)
    best = nvidia.generator(nvidia.typical("sm_90")).candidates(problem)[0]
    plan = LaunchPlan(Design.of(best), problem)
    assert plan.x.copied + plan.y.copied == copies


@pytest.mark.parametrize("arch", CARDS)
def test_every_card_has_candidates_for_every_type_that_it_has(arch):
    generator = nvidia.generator(nvidia.typical(arch))
    for type in cases.TYPES[::7]:
        if isinstance(fallback := generator.fallback(type), Rejection):
            assert (type.input.is_fp8, arch < "sm_89") == (True, True)
            continue
        for size in [(1, 1, 0), (3000, 5, 70000)]:
            problem = Problem.of(type, *size)
            solutions = [fallback, *generator.candidates(problem)]
            assert len(set(solutions)) > 1
            for solution in solutions:
                assert not generator.objection(solution)
                assert generator.serves(solution, problem)
                assert generator.estimate_us(solution, problem) > 0


@given(st.sampled_from(cases.TYPES), st.integers(0, 1000))
def test_a_variant_launches_the_same_kernels(type, seed):
    generator, (problem,) = nvidia.generator(nvidia.typical("sm_90")), cases.problems(type, 1, seed)
    for design in cases.designs(type, CARDS["sm_90"], seed):
        for variant in generator.variants(design.solution(type), problem):
            assert generator.kernels(variant) == generator.kernels(design.solution(type))
            assert not Design.of(variant).objection(type, CARDS["sm_90"])


@pytest.mark.parametrize(
    ("size", "served"),
    [
        ((70_000, 70_000, 70_000), True),
        ((70_001, 70_001, 70_001), True),
        ((2**31, 1, 8), False),
        ((1, 1, 2**31), False),
        ((8, 8, 8, 2**31), False),
        ((2**18, 8, 2**17 + 1), False),  # by the pieces of its aligned copy
    ],
)
def test_sizes_and_counts_have_31_bits_and_distances_have_63(size, served):
    generator, problem = nvidia.generator(nvidia.typical("sm_90")), Problem.of(kind("bf16", "bf16"), *size)
    assert generator.serves(generator.fallback(problem.type), problem) == served
    assert bool(generator.candidates(problem)) == served
    for structure in (arguments.result(DType.f32), arguments.Operand, arguments.Copy):
        distances = [each for name, each in structure._fields_ if re.search("^ld|_ld$|stride|span|step", name)]
        assert set(distances) == {ctypes.c_int64}


def test_designs_that_differ_have_different_names():
    base = space.fallback(kind("bf16", "bf16"), CARDS["sm_90"])
    fields = [name for name in Design.__struct_fields__ if name not in ("family", "warps_x", "warps_y")]
    values = {name: not old if isinstance(old := getattr(base, name), bool) else 2 * old + 2 for name in fields}
    assert len({replace(base, **{name: value}).name for name, value in values.items()} - {base.name}) == len(fields)


def test_a_stage_is_released_only_once_its_block_scales_are_in_registers(tmp_path):
    """On an H200 the arrival overtook the last load of this kernel. The simulator runs PTX, and cannot show that."""
    type = ProblemType(DType.e4m3, DType.bf16, True, False, scale_blocks=(128, 1))
    kernel = source.gemm_kernel(wgmma(192, 64, 128, swap=True, cluster_y=4), type)
    (tmp_path / "cubin").write_bytes(source.compile_kernel(kernel, CARDS["sm_90"].target).files[".cubin"])
    code = subprocess.check_output([find_nvdisasm(), "-c", tmp_path / "cubin"], text=True)
    *steps, _ = code.split("SYNCS.ARRIVE.TRANS64.RED")
    loads = [each for step in steps for each in re.findall(r"LDS (R\d+),(?=(.*))", step.split("QGMMA")[-1], re.DOTALL)]
    assert len(loads) >= 3
    assert [register for register, later in loads if not re.search(rf", {register}\b", later)] == []
