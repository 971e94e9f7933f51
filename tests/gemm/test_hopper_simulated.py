"""Fused epilogues, groups and block scales in the simulator. `--sweep` takes every type, and more of each."""

import pytest
from gemm import hopper_cases
from gemm.hopper_cases import TYPES, WIDE_PROMOTED
from msgspec.structs import replace

from rooftune.gemm import nvidia
from rooftune.gemm.nvidia.cards import card_of
from rooftune.gemm.nvidia.design import Design, Family
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.problem.epilogue_text import parse

pytestmark = pytest.mark.simulated

SOME_TYPES = [
    "swiglu",
    "loss",
    "gelu backward",
    "grouped forward bf16",
    "grouped weight gradient bf16",
    "blocks 128x1 to bf16",
]


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", TYPES if metafunc.config.getoption("sweep") else SOME_TYPES)
    if "wide" in metafunc.fixturenames:
        metafunc.parametrize("wide", list(WIDE_PROMOTED)[0 if metafunc.config.getoption("sweep") else -2 :])


@pytest.fixture(scope="module")
def device():
    return nvidia.detect(0)


@pytest.fixture(scope="module")
def bench(device):
    return nvidia.bench(device, 0)


def test_random_problems(device, bench, name, request):
    kind, sweeps = TYPES[name], request.config.getoption("sweep")
    designs = hopper_cases.designs(kind, card_of(device), 3 if sweeps else 2)[not sweeps :]
    problems = hopper_cases.problems(kind, 8 if sweeps else 4, largest=(700, 700) if sweeps else (400, 500))
    hopper_cases.assert_all_pass(bench, nvidia.generator(device), kind, designs, problems)


def test_a_cluster_takes_more_tiles_of_a_grouped_k_than_it_has_slots_for_their_tickets(device, bench):
    kind = TYPES["grouped weight gradient bf16"]
    design = Design(family=Family.wgmma, tile_x=64, tile_y=64, tile_k=64, stages=12, swap=True, cluster_x=2)
    problem = Problem.of(kind, 8, 72, 600, 200, skew=300)
    hopper_cases.assert_all_pass(bench, nvidia.generator(device), kind, [design], [problem])


def test_wide_tiles_of_promoted_sums(wide, monkeypatch):
    kind, design = WIDE_PROMOTED[wide]
    monkeypatch.setenv("SIMULATOR_SMS", "2")
    device, problems = nvidia.detect(0), hopper_cases.wide_problems(kind)
    assert device.multiprocessors == 2
    hopper_cases.assert_all_pass(nvidia.bench(device, 0), nvidia.generator(device), kind, [design], problems)


PLANTED = {  # the block, what to replace in the fused kernel and by what, and the output that is then wrong
    "one element off by 2%": (
        "gelu",
        "= out[i];",
        "= out[i] * (row + 4 * own.turn == 9 && first == 8 && i ? 1.02f : 1);",
        1,
    ),
    "one row left out of a sum": (
        "gelu backward",
        "if (role.extent == Extent::per_column) {",
        "if (role.extent == Extent::per_column) { if (top + row + 4 * own.turn == 77) return;",
        1,
    ),
    "columns past the edge in a sum": (
        "loss",
        "is_inside ? total : identity(reduction)",
        "total",
        1,
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_validation_finds_a_planted_fault(device, bench, fault):
    name, old, new, output = PLANTED[fault]
    generator, kind = nvidia.generator(device), TYPES[name]
    solution = hopper_cases.designs(kind, card_of(device), 2)[1].solution(kind)
    fused, support = generator.kernels(solution)
    assert old in fused.source
    bench.prepare(Problem.of(kind, 72, 600, 64))
    kernels = [replace(fused, source=fused.source.replace(old, new)), support]
    validation = bench.validate(solution, list(map(generator.compile, kernels)), 3)
    assert validation.wrong
    assert {mismatch.batch for mismatch in validation.mismatches} == {output}


def test_validation_sees_the_products_behind_a_mask_of_rows(device, bench):
    kind = replace(TYPES["grouped gelu"], fused=parse("mask: per_row[i32]; return where(mask, 0, ab)", "bf16"))
    generator, solution = nvidia.generator(device), hopper_cases.designs(kind, card_of(device), 2)[1].solution(kind)
    fused, support = generator.kernels(solution)
    bench.prepare(Problem.of(kind, 1536, 64, 64, 4))
    assert bench.validate(solution, list(map(generator.compile, [fused, support])), 3).passed
    doubled = replace(fused, source=fused.source.replace("= out[i];", "= 2 * out[i];"))
    assert bench.validate(solution, list(map(generator.compile, [doubled, support])), 3).wrong > 1536 * 64 / 4
