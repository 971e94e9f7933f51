import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest
from support import cli

from rooftune import formats
from rooftune.run.lending import LENT, UNTIMED

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
WARPS = "sm__warps_launched.sum"
GLOBAL_ACCESSES = "smsp__sass_inst_executed_op_global.sum"
TENSOR_BUSY = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    program = tmp_path_factory.mktemp("cases") / "cases"
    subprocess.run(["nvcc", "-arch=native", "-o", program, PROGRAMS / "cases.cu"], check=True)
    return program


def launches(folder, *words):
    """Each with its counters. The program checks its own results."""
    result = cli("profile", "-o", folder / "run", "--no-roof", *words)
    assert result.status == 0, result.err
    run = formats.read(folder / "run")
    return [a | b for a, b in zip(run.table("dispatches").to_pylist(), run.table("counters").to_pylist(), strict=True)]


@pytest.mark.parametrize("replay", ["application", "kernel", "none"])
def test_every_way_to_launch_gets_its_own_counters(cases, tmp_path, replay):
    names = ["worker", "plain", "threads", "graph", "branches", "mixed-graph", "failed-launch", "child", "reset"]
    found = launches(tmp_path, "--replay", replay, "--counters", f"{WARPS},{GLOBAL_ACCESSES}", "--", cases, *names)
    assert len(found) == 1 + 5 + 12 + 18 + 18 + 3 + 1 + 3 + 2
    for launch in found:
        seldom = replay == "none" and "too few repeats" in (launch["note"] or "")
        assert (launch[WARPS], launch["duration_ns"] > 0) == (2 * launch["grid_x"], True), launch
        assert launch[GLOBAL_ACCESSES] or seldom


def test_a_long_loop_is_counted_in_part_and_every_launch_has_its_own_time_and_the_right_counters(cases, tmp_path):
    found = launches(tmp_path, "--counters", f"{WARPS},{GLOBAL_ACCESSES}", "--", cases, "long")
    timed = [launch for launch in found if LENT in launch["note"]]
    assert (len(found), len(timed) > 55_000) == (300 * 206 + 20, True)
    assert sum(
        launch[WARPS] == 2 * launch["grid_x"] and bool(launch[GLOBAL_ACCESSES]) for launch in found
    ) > 0.99 * len(found)
    assert all(launch[WARPS] in (None, 2 * launch["grid_x"]) for launch in found)
    assert not any(UNTIMED in launch["note"] for launch in found)
    counted = [launch for launch in found if "only timed" not in launch["note"]]
    for name in ("plain()", "node()"):
        times = [median(each["duration_ns"] for each in side if each["kernel"] == name) for side in (counted, timed)]
        assert times[1] == pytest.approx(times[0], rel=0.25)


def test_each_size_of_a_long_sweep_has_its_own_counters(cases, tmp_path):
    found = launches(tmp_path, "--counters", f"{WARPS},{GLOBAL_ACCESSES}", "--", cases, "sweep")
    sizes = [{launch[GLOBAL_ACCESSES] for launch in found[at : at + 2500]} - {None} for at in range(0, 10_000, 2500)]
    assert sizes == [{2048}, {4096}, {8192}, {16384}]


def test_what_cannot_be_counted_is_timed_and_says_why(cases, tmp_path):
    found = launches(tmp_path, "--counters", WARPS, "--", cases, "allocating-graph", "collective")
    assert [launch[WARPS] for launch in found] == [None, None, 44, None, 26]
    assert all(launch["duration_ns"] and bool(launch[WARPS]) != bool(launch["note"]) for launch in found)


def test_a_kernel_that_faults_leaves_the_programs_own_status(cases, tmp_path):
    result = cli("profile", "-o", tmp_path / "run", "--no-roof", "--counters", WARPS, "--", cases, "plain", "fault")
    assert result.status == 1, result.err
    assert formats.read(tmp_path / "run").rows("dispatches") >= 5


def test_pytorch_and_triton(tmp_path):
    pytest.importorskip("triton")
    found = launches(tmp_path, "--counters", f"{WARPS},{TENSOR_BUSY}", "--", sys.executable, PROGRAMS / "frameworks.py")
    assert all(launch[WARPS] == launch["threads"] / 32 for launch in found)
    assert sum(launch[TENSOR_BUSY] > 0 for launch in found) == 6
    assert sum(launch["kernel"] == "double_it" for launch in found) == 3


def test_the_trials_of_inductor_and_triton_are_left_out(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    found = launches(tmp_path, "--counters", WARPS, "--", sys.executable, PROGRAMS / "autotuned.py")
    names = [launch["kernel"].partition("_fused")[0] for launch in found if "at::native" not in launch["kernel"]]
    assert (names, len(found) < 10) == (["fill", "triton_poi"] * 3, True)
    assert all(launch[WARPS] == launch["threads"] / 32 for launch in found)
