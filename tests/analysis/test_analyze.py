import contextlib
import io
import json
import os

import amd_workloads
import pytest
from builders import counter_run
from support import cli

import rooftune
from rooftune.analysis import kernels
from rooftune.cli import main

READ, WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
BUSY = "dram__cycles_active.avg.pct_of_peak_sustained_elapsed"


def cells(path, *options):
    rows = cli("analyze", path, "--format", "csv", *options).rows()
    return {(row["kernel"], row["id"], row["stat"]): row for row in rows}


@pytest.fixture
def run(tmp_path):
    return counter_run(
        tmp_path,
        {READ: [100, 900, 300], WRITTEN: [0, None, 100], BUSY: [10, 104.8, 30], "sm__warps_launched.sum": [2, 3, 6]},
        kernel=["short(int)", "long<float>(int *)", "short(int)"],
        duration_ns=[10, 90, 30],
    )


def test_statistics_of_a_kernel(run):
    got = cells(run, "-k", "short")
    stats = {stat: row["value"] for (_, metric, stat), row in got.items() if metric == "9.0"}
    assert float(stats.pop("std")) == pytest.approx(212.132, abs=1e-3)
    assert stats == {
        "value": "250",
        "mean": "250",
        "min": "100",
        "q1": "175",
        "median": "250",
        "q3": "325",
        "max": "400",
    }
    assert got["short(int)", READ, "value"]["value"] == "400"
    assert got["short(int)", READ, "value"]["section"] == "Counters"
    assert got["short(int)", "1.4", "value"]["value"] == "25"
    assert got["short(int)", BUSY, "value"]["value"] == ""


@pytest.mark.parametrize(("option", "value", "unit"), [("per_wave", 50, "wave"), ("per_second", 1e10, "second")])
def test_normalisations(run, option, value, unit):
    row = cells(run, "-n", option)["short(int)", "9.1", "value"]
    assert (float(row["value"]), row["unit"]) == (pytest.approx(value), f"bytes per {unit}")


def test_every_empty_or_doubtful_value_has_its_reason(run):
    got = cells(run, "--by", "all")
    assert all(row["note"] for row in got.values() if not row["value"])
    assert not any(row["value"].lower() in ("nan", "inf", "-inf") for row in got.values())
    assert "from 2 of 3 launches" in got["all", "9.0", "value"]["note"]
    assert got["all", "1.4", "max"]["value"] == "104.8"
    assert "above 100%" in got["all", "1.4", "max"]["note"]
    assert "not collected: smsp__inst_executed.sum" in got["all", "3.0", "value"]["note"]
    assert "--set memory_bus_bits=" in got["all", "9.3", "peak"]["note"]


def test_set_supplies_missing_figures(tmp_path):
    run = counter_run(tmp_path, {READ: [4000]}, duration_ns=[None])
    assert "--set duration_ns=" in cells(run)["work", "9.3", "value"]["note"]
    got = cells(run, "--set", "duration_ns=100", "--set", "memory_clock_mhz:1000,memory_bus_bits:640")
    assert [got["work", "9.3", stat]["value"] for stat in ("value", "peak", "pct_of_peak")] == ["40", "160", "25"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [("long<float>(int *)", 1, 90), ("short(int)", 2, 40)]),
        (["-k", "1"], [("short(int)", 2, 40)]),
        (["-k", "long<float>(int *)"], [("long<float>(int *)", 1, 90)]),
        (["-d", "0", "2"], [("short(int)", 2, 40)]),
        (["-d", "> 0", "--by", "dispatch"], [("long<float>(int *)", 1, 90), ("short(int)", 1, 30)]),
        (["--by", "all"], [("all", 3, 130)]),
    ],
)
def test_selecting_and_grouping(run, options, expected):
    kernels = cli("analyze", *options, run, "--format", "json").json()["kernels"]
    assert [(kernel["name"], kernel["dispatches"], kernel["time_ns"]) for kernel in kernels] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-k", "shrot"], "Did you mean short"),
        (["-k", "("], "not a regular expression"),
        (["-k", "2"], "has 2 kernels"),
        (["-d", "7"], "from 0 to 2"),
        (["-d", "x"], "not a range"),
        (["--gpu-id", "4"], "these GPUs: 0"),
        (["-b", "77"], "--list-metrics"),
        (["--set", "clock"], "a name and a number"),
    ],
)
def test_a_wrong_option_gets_one_message(run, options, message):
    result = cli("analyze", run, *options)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err


def test_more_groups_than_are_evaluated_at_once(tmp_path):
    run = counter_run(tmp_path, {READ: list(range(600))}, kernel=[f"k{n % 300}" for n in range(600)])
    got = cells(run, "-b", READ)
    assert all(got[f"k{n}", READ, "value"]["value"] == str(2 * n + 300) for n in range(300))


def test_names_stay_text(tmp_path):
    run = counter_run(tmp_path, {READ: [1, 1]}, kernel=["=cmd|' /C calc'!A0", "[bold]\x1b[2J:smile:"])
    assert {kernel for kernel, _, _ in cells(run)} == {"'=cmd|' /C calc'!A0", "[bold]\\x1b[2J:smile:"}
    assert "[bold]\\x1b[2J:smile:" in cli("analyze", run).out


def test_a_line_break_in_a_name_starts_no_row(tmp_path):
    run = counter_run(tmp_path, {READ: [1]}, kernel=["first\nsecond"])
    for text in (cli("analyze", run).out, cli("diff", run, run).out):
        assert text.count("second") == text.count("first second") > 0


def test_a_chip_without_metrics_still_shows_its_counters(tmp_path):
    result = cli("analyze", counter_run(tmp_path, {"WAVES": [1234]}, arch="gfx1030"))
    assert "no metrics for gfx1030" in result.err
    assert "1,234" in result.out


def test_explain_gives_meaning_formula_and_inputs():
    text = " ".join(cli("analyze", "--explain", "DRAM bandwidth").out.split())
    assert "Formula: dram_bytes / time" in text
    assert f"Inputs: {READ}, {WRITTEN}, launch.duration_ns" in text


def test_python_gives_what_the_command_does(run):
    opened = rooftune.open(run)
    document = cli("analyze", run, "--format", "json").json()
    assert [kernel | {"path": str(run)} for kernel in opened.kernels()] == document["kernels"]
    row = opened.metrics("9.1", kernel="short", normalisation="per_wave").to_pylist()[0]
    assert (row["kernel"], row["stat"], row["value"]) == ("short(int)", "value", 50)
    assert opened.table("dispatches").num_rows == 3


def test_a_table_explains_only_the_launches_near_its_top(tmp_path, monkeypatch):
    explained = []
    monkeypatch.setattr(kernels, "findings", lambda evidence: explained.append(evidence) or [])
    path = amd_workloads.workload(tmp_path, [amd_workloads.launch(number, SQ_WAVES=1) for number in range(600)])
    assert "and 590 more" in cli("analyze", path, "--by", "dispatch").out
    assert len(explained) < 300


def test_json_stays_valid_where_the_locale_lacks_a_names_letters(tmp_path):
    path = amd_workloads.workload(tmp_path, [amd_workloads.launch(0, "gr\u00f6\u00dfe", SQ_WAVES=1)])
    out = io.TextIOWrapper(io.BytesIO(), "ascii")
    with contextlib.redirect_stdout(out), pytest.raises(SystemExit):
        main(["analyze", str(path), "--format", "json"])
    out.seek(0)
    assert json.load(out)["kernels"][0]["name"] == "gr\u00f6\u00dfe"


def test_a_path_that_is_no_text_gets_one_message(tmp_path):
    path = amd_workloads.workload(tmp_path / os.fsdecode(b"gr\xf6\xdfe"), [amd_workloads.launch(0, SQ_WAVES=1)])
    result = cli("analyze", path, "--format", "json")
    assert result.status == 2
    assert "Rename it" in result.err


def test_a_name_takes_one_line_in_the_list_of_launches(tmp_path):
    path = amd_workloads.workload(tmp_path, [amd_workloads.launch(0, "two\nlines", SQ_WAVES=1)])
    assert cli("analyze", path, "--list-stats").out.endswith("two lines\n")
