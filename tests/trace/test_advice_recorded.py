"""Forecasts against what mending really saved on an H200.

The recordings are five cases of benchmarks/advice_forecasts.py, cut short and without the calls that only ask for
attributes. The rules were fitted with them, so they guard against regressions and say nothing of new programs.
"""

import json
import tarfile
from itertools import pairwise

import pytest
from support import ROOT, cli

from rooftune.analysis.advice import advise
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.formats import read

PLANTED = {
    "decoder-1024-loader-syncs-activation": {
        "loader": ("data-loading", "train.py(83): step"),
        "activation": ("fusion", "models.py(13): forward"),
        "syncs": ("host-sync", "train.py(76): update"),
    },
    "decoder-1024-attention": {"attention": ("fusion", "models.py(39): forward")},
    "decoder-1024-transposes-unaligned": {
        "unaligned": ("tune", "models.py(74): forward"),
        "transposes": ("memory-layout", "models.py(58): forward"),
    },
    "decoder-1024-tf32": {"tf32": ("precision", "models.py(41): forward")},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("planted")
    with tarfile.open(ROOT / "tests/recordings/planted_faults.tar.xz") as archive:
        archive.extractall(unpacked, filter="data")
    return unpacked


@pytest.mark.parametrize("case", PLANTED)
def test_planted_faults_are_ranked_placed_and_forecast(folder, case):
    times = {mended: 1e6 * time for mended, time in json.loads((folder / "times.json").read_text())[case].items()}
    advice = cli("timeline", folder / case, "--format", "json").json()["advice"][: len(PLANTED[case])]
    assert [(each["id"], each["where"]) for each in advice] == list(PLANTED[case].values())
    first = next(iter(PLANTED[case]))
    for fault, each in zip(PLANTED[case], advice, strict=True):
        assert each["saves_ns"] == pytest.approx(times[""] - times[fault], rel=0.2, abs=0.03 * times[""])
        if fault != first:
            later = times[first] - times["+".join(sorted((first, fault)))]
            assert each["then_saves_ns"] == pytest.approx(later, rel=0.2, abs=0.03 * times[""])


def test_a_fused_attention_also_saves_the_copies_of_its_queries_and_keys(folder):
    advice = cli("timeline", folder / "decoder-1024-attention", "--format", "json").json()["advice"]
    assert advice[0]["saves_ns"] == pytest.approx(1e6 * (39.95 - 17.94), rel=0.015)  # They are 3% of it.


def test_a_clean_model_gets_no_advice_worth_a_twentieth(folder):
    summary = cli("timeline", folder / "decoder-1024-clean", "--format", "json").json()
    assert max((each["saves_ns"] for each in summary["advice"]), default=0) < 0.05 * summary["steps"]["steady_ns"]


@pytest.mark.parametrize("loop", ["experts", "graph", "reduce-overhead", "reentrant", "varying"])
def test_the_replay_reproduces_recorded_loops(loop):
    program = Program(load(read(ROOT / "tests/recordings/loops" / loop)))
    outlook = advise(program)
    assert outlook.replayed_ns == pytest.approx(outlook.step_ns, rel=0.01)
    steps = program.processes[0].steps
    # The recorder writes out its operators before this step, which is no part of it.
    for step in [step for before, step in pairwise(steps) if before.excluded == "detail" != step.excluded][-1:]:
        assert advise(program, 0, [step]).replayed_ns == pytest.approx(step.wall_ns, rel=0.1)
