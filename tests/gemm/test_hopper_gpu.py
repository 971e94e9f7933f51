"""Fused epilogues, groups and block scales on a GPU. Also run under compute-sanitizer."""

from contextlib import closing

import pytest
from gemm import hopper_cases
from gemm.hopper_cases import TYPES, WIDE_PROMOTED

from rooftune.gemm import nvidia
from rooftune.gemm.nvidia.cards import card_of
from rooftune.gemm.tuning.devices import find_target
from rooftune.gemm.tuning.pools import Compilers

pytestmark = pytest.mark.gpu

DESIGNS, PROBLEMS = 3, 8  # for each type


@pytest.fixture(scope="module")
def device():
    if (device := nvidia.detect(0)).arch != "sm_90":
        pytest.skip("these kernels need Hopper")
    return device


@pytest.fixture(scope="module")
def bench(device):
    """The compilers work ahead on all cores, and leave their kernels in the cache."""
    card = card_of(device)
    with closing(Compilers(find_target(None), nvidia.generator(device))) as compilers:
        compilers.ask(
            each.solution(kind) for kind in TYPES.values() for each in hopper_cases.designs(kind, card, DESIGNS)
        )
        yield nvidia.bench(device, 0)


@pytest.mark.parametrize("name", TYPES)
def test_random_problems(device, bench, name):
    kind = TYPES[name]
    designs, problems = (
        hopper_cases.designs(kind, card_of(device), DESIGNS),
        hopper_cases.problems(kind, PROBLEMS, (5000, 3000)),
    )
    hopper_cases.assert_all_pass(bench, nvidia.generator(device), kind, designs, problems)


@pytest.mark.parametrize(("kind", "design"), WIDE_PROMOTED.values(), ids=WIDE_PROMOTED)
def test_wide_tiles_of_promoted_sums(device, bench, kind, design):
    problems = hopper_cases.wide_problems(kind, scale=15)
    hopper_cases.assert_all_pass(bench, nvidia.generator(device), kind, [design], problems)
