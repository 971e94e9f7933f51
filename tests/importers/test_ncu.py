import pytest
from support import cli, shared

import rooftune

FIRST_FINDINGS = {
    "stream_copy": "memory-bound",
    "strided_read": "uncoalesced-access",
    "fma_chain": "compute-bound",
    "column_sum": "bank-conflicts",
    "few_blocks": "small-grid",
    "lane_branch": "divergence",
}
LEAD = '"ID","Process ID","Kernel Name","Block Size","Grid Size","Device","CC"'
LAUNCH = '"0","77","scale(float *, int)","(128, 2, 1)","(40, 1, 1)","0","9.0"'
RAW = f"""==PROF== Connected to process 77
sum = 4, "quoted"
{LEAD},"gpu__time_duration.sum","dram__bytes_read.sum","lts__t_sectors.sum.per_second","launch__func_cache_config"
"","","","","","","","usecond","Mbyte","sector/ns",""
{LAUNCH},"1,250.50","2.50","0.25","CachePreferNone"
"""
DETAILS = f"""{LEAD},"Section Name","Metric Name","Metric Unit","Metric Value","Rule","Rule Type","Rule Description"
{LAUNCH},"GPU Speed Of Light Throughput","Duration","ms","1.25",
{LAUNCH},"GPU Speed Of Light Throughput","Memory Throughput","%","40.5",
{LAUNCH},"Memory Workload Analysis","Memory Throughput","Gbyte/second","2",
{LAUNCH},"Command line profiler metrics","smsp__inst_executed.sum","inst","46,137,344",
{LAUNCH},"Launch Statistics","Enabled TPC IDs","","all",
{LAUNCH},"SourceCounters","","","","UncoalescedGlobalAccess","OPT","30 excessive sectors (75% of the total 40 sectors)"
"""


def opened(tmp_path, text):
    (tmp_path / "ncu.csv").write_text(text, newline="")
    return rooftune.open(tmp_path / "ncu.csv")


@pytest.mark.parametrize("name", ["details", "raw", "raw_base"])
def test_real_exports_give_the_known_first_findings(name):
    kernels = rooftune.open(shared(f"data/counters/ncu/bottlenecks_{name}.csv")).kernels()
    assert {k["name"].partition("(")[0]: k["findings"][0]["id"] for k in kernels} == FIRST_FINDINGS


def test_the_details_page_agrees_with_the_raw_page_or_lists_the_rule_as_unchecked():
    pages = (rooftune.open(shared(f"data/counters/ncu/bottlenecks_{name}.csv")) for name in ("details", "raw"))
    for short, full in zip(*(sorted(page.kernels(), key=lambda each: each["name"]) for page in pages), strict=True):
        found, all_found = ({finding["id"] for finding in each["findings"]} for each in (short, full))
        assert found <= all_found <= found | set(short["unchecked"])


def test_scaled_units_agree_with_base_units():
    scaled, base = (
        rooftune.open(shared(f"data/counters/ncu/bottlenecks_{name}.csv")).table("counters").to_pylist()[0]
        for name in ("raw", "raw_base")
    )
    # Two decimals of a large unit leave few digits, or none; a wrong scale is off by a thousand.
    assert {name: value for name, value in scaled.items() if value} == pytest.approx(
        {name: base[name] for name, value in scaled.items() if value}, rel=0.5, abs=0.01
    )


def test_occupancy_from_launch_data_equals_ncus():
    run = rooftune.open(shared("data/counters/ncu/bottlenecks_raw_base.csv"))
    ours = run.metrics("Block limit by registers", by="dispatch").to_pylist()
    theirs = run.table("counters")["launch__occupancy_limit_registers"].to_pylist()
    assert [row["value"] for row in ours if row["stat"] == "value"] == theirs


def test_a_log_with_program_output_and_ragged_rows():
    (kernel,) = rooftune.open(shared("data/counters/ncu/superbench_cublaslt_details.log")).kernels()
    assert (kernel["gpu"], kernel["name"][:15]) == ("sm_100", "cutlass3x_sm100")


@pytest.mark.parametrize("saved", [RAW, "\ufeff" + RAW.replace("\n", "\r\n\r\n"), RAW.replace('","', '"\t"')])
def test_the_raw_page_comes_in_base_units(tmp_path, saved):
    run = opened(tmp_path, saved)
    assert run.table("counters").to_pylist() == [
        {
            "gpu__time_duration.sum": 1_250_500,
            "dram__bytes_read.sum": 2.5e6,
            "lts__t_sectors.sum.per_second": 0.25 / 1e-9,
        }
    ]
    launch = run.table("dispatches").to_pylist()[0]
    assert [launch[name] for name in ("duration_ns", "grid_x", "block_y", "pid")] == [1_250_500, 40, 2, 77]
    assert "--print-units base" in run.notes[0]


HEADERS = {
    "upper case": str.upper,
    "lower case": str.lower,
    "title case": str.title,
    "blanks around names": lambda header: header.replace('","', ' "," '),
    "blanks within names": lambda header: header.replace(".", " . ").replace("__", "__ "),
    "blanks for underscores": lambda header: header.replace("_", " "),
    "underscores for blanks": lambda header: header.replace(" ", "_"),
}
ODD_NAMES = ("SM_A.TriageAC.l1tex__t_sectors.sum", "TPC.TriageCompute.sm__cycles_active.avg", "derived_tempMetric0")
ODD_NAMES += ("nvlink__dev0Id", "inst_executed")


@pytest.mark.parametrize("change", HEADERS.values(), ids=HEADERS)
def test_a_respelled_header_gives_the_same_run(tmp_path, change):
    names = ",".join(["gpu__time_duration.sum", *ODD_NAMES, "device__attribute_display_name"]).replace(",", '","')
    rows = f'{"," * 7}ns{"," * 6}\n{LAUNCH},"117.344",1,2,3,4,5,NVIDIA H200\n'
    run = opened(tmp_path, change(f'{LEAD},"{names}"\n') + rows)
    expected = {"gpu__time_duration.sum": 117_344} | {name: n for n, name in enumerate(ODD_NAMES, 1)}
    assert run.table("counters").to_pylist() == [expected]
    assert [(kernel["time_ns"], kernel["gpu"]) for kernel in run.kernels()] == [(117_344, "NVIDIA H200")]


@pytest.mark.parametrize("change", HEADERS.values(), ids=HEADERS)
def test_a_real_export_keeps_ncus_names_under_a_respelled_header(tmp_path, change):
    clean = shared("data/counters/ncu/bottlenecks_raw.csv")
    header, rows = clean.read_text().split("\n", 1)
    counters = opened(tmp_path, f"{change(header)}\n{rows}").table("counters")
    assert counters == rooftune.open(clean).table("counters")
    assert set(counters.column_names) <= set(header.strip('"').split('","'))


def test_the_details_page_gives_counters_for_its_labels_and_rules(tmp_path):
    assert opened(tmp_path, DETAILS).table("counters").to_pylist() == [
        {
            "gpu__time_duration.sum": 1.25e6,
            "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": 40.5,
            "dram__bytes.sum.per_second": 2e9,
            "smsp__inst_executed.sum": 46_137_344,
            "memory_l2_theoretical_sectors_global": 40,
            "memory_l2_theoretical_sectors_global_ideal": 10,
        }
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ncu said: ERR_NVGPUCTRPERM"),
        ("NVR\0\1\2", "ncu --import"),
        ("[7] app@host\n  k (1, 1, 1)\n    Section: Occupancy\n    " + "-" * 30, "Nsight Compute's text output"),
        (RAW[: RAW.index(LAUNCH)], "no rows"),
        (RAW[:-30], "cut short"),
        (RAW.replace("__", " ").replace("_", " "), "do not tell one underscore from two"),
        (DETAILS[:-200], "cut short"),
        (DETAILS[: DETAILS.index(',"40.5"')], "cut short"),
        (DETAILS.replace('"ms"', '"ticks"'), "no unit of time"),
        ("sum = 4\n==WARNING== No kernels were profiled.\n", "ncu said: No kernels were profiled."),
    ],
)
def test_a_file_without_usable_data_is_named_as_such(tmp_path, content, message):
    (tmp_path / "ncu.csv").write_text(content)
    result = cli("analyze", tmp_path / "ncu.csv")
    assert result.status == 2
    assert message in result.err
    assert "ncu.csv" in result.err


@pytest.mark.parametrize(("cell", "name"), [("0", ""), ("0.0", ""), ("NVIDIA H100", "NVIDIA H100")])
def test_a_devices_number_is_not_its_name(tmp_path, cell, name):
    (device,) = opened(tmp_path, RAW.replace('"0","9.0"', f'"{cell}","9.0"')).recording.info.devices
    assert device.name == name


def times(run):
    return run.table("dispatches")["duration_ns"].to_pylist()


def test_tables_of_several_runs_keep_their_own_units(tmp_path):
    assert times(opened(tmp_path, RAW + RAW.replace("usecond", "ns"))) == [1_250_500, 1250.5]


def test_launches_of_several_runs_stay_apart_though_their_ids_recur(tmp_path):
    assert times(opened(tmp_path, DETAILS + DETAILS.replace('"ms"', '"us"'))) == [1_250_000, 1250]


@pytest.mark.parametrize("page", [RAW, DETAILS])
def test_the_programs_output_below_the_table_is_passed_over(tmp_path, page):
    assert times(opened(tmp_path, page + "PASSED\n1.5 s, ok\n12\n")) == times(opened(tmp_path, page))


@pytest.mark.parametrize(
    ("unit", "value", "ns"),
    [
        ("ns", "117.344", 117_344),
        ("ns", "117,344", 117_344),
        ("us", "117.344", 117_344),
        ("\u00b5s", "117,5", 117_500),
        ("ns", "-5", None),
        ("ns", "1e999", None),
    ],
)
def test_a_duration_in_any_locale(tmp_path, unit, value, ns):
    rows = DETAILS.splitlines(keepends=True)
    text = rows[0] + rows[1].replace('"ms","1.25"', f'"{unit}","{value}"') + rows[4].replace("46,137,344", "7")
    assert times(opened(tmp_path, text)) == [ns and pytest.approx(ns)]


@pytest.mark.parametrize(("text", "line"), [(RAW, 6), (DETAILS, 8)], ids=["raw", "details"])
def test_a_launch_without_a_name_is_not_passed_over(tmp_path, text, line):
    nameless = text.splitlines()[-1].replace('"0","77","scale(float *, int)"', '"1","77",""')
    with pytest.raises(rooftune.RooftuneError, match=f"line {line}: Kernel Name is empty"):
        opened(tmp_path, f"{text}{nameless}\n")


@pytest.mark.parametrize("capability", ["9", "9.00", "", "n/a"])
@pytest.mark.parametrize("row", [1, 3])
def test_a_row_that_spells_the_capability_otherwise_is_no_other_launch(tmp_path, capability, row):
    expected = opened(tmp_path, DETAILS).table("counters")
    rows = DETAILS.splitlines(keepends=True)
    rows[row] = rows[row].replace('"9.0"', f'"{capability}"')
    run = opened(tmp_path, "".join(rows))
    assert run.table("counters") == expected
    assert cli("analyze", tmp_path / "ncu.csv").out.startswith("sm_90, 1 launch,")


def details(*rows, lead=LEAD, launch=LAUNCH, columns='"Metric Name","Metric Unit","Metric Value","Rule Description"'):
    lines = [row if isinstance(row, str) else ",".join([launch, *(f'"{cell}"' for cell in row)]) for row in rows]
    return "\n".join([f"{lead},{columns}", *lines, ""])


@pytest.mark.parametrize(
    ("dram", "sm"),
    [
        ("SOL FB", "SM [%]"),
        ("SOL DRAM", "SOL SM"),
        ("DRAM Throughput (gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed)", "Compute (SM) Throughput"),
        ("DRAM: Cycles Active", "Compute (SM) [%]"),
    ],
)
@pytest.mark.parametrize(("shares", "finding"), [((90, 20), "memory-bound"), ((5, 90), "compute-bound")])
def test_labels_of_all_versions_give_the_bound(tmp_path, dram, sm, shares, finding):
    page = details(("Duration", "ms", 1), (dram, "%", shares[0]), (sm, "%", shares[1]))
    assert opened(tmp_path, page).kernels()[0]["findings"][0]["id"] == finding


def test_a_sections_own_table_is_passed_over(tmp_path):
    numa = ['"GPU ID","GPU Name","NUMA ID by CPU Affinity","CPU Affinity"', '"0","NVIDIA H100","0","0-15"']
    run = opened(tmp_path, details(("Duration", "ms", 1), *numa, "  No NVLink.", ("SOL DRAM", "%", 90)))
    assert [list(row.values()) for row in run.table("counters").to_pylist()] == [[1e6, 90]]


def test_a_summary_stands_for_each_of_its_launches(tmp_path):
    columns = '"Invocations","Metric Name","Metric Unit","Minimum","Maximum","Average"'
    rows = [(3, "Duration", "us", 400, 600, 500), (3, "DRAM Throughput", "%", 90, 90, 90)]
    page = details(*rows, lead=LEAD.removeprefix('"ID",'), launch=LAUNCH.removeprefix('"0",'), columns=columns)
    run = opened(tmp_path, page)
    assert run.table("dispatches")["duration_ns"].to_pylist() == [500_000] * 3
    assert run.kernels()[0]["findings"][0]["id"] == "memory-bound"
    with pytest.raises(rooftune.RooftuneError, match="which is the limit"):
        opened(tmp_path, page.replace('"3"', '"3000000000"'))


@pytest.mark.parametrize("busy", [40, 20], ids=["of active cycles", "of elapsed cycles"])
def test_issue_slots_are_a_share_of_the_elapsed_cycles_in_every_version(tmp_path, busy):
    rows = [("Elapsed Cycles", "cycle", 1000), ("SM Active Cycles", "cycle", 500), ("Issued Ipc Active", "", 1.6)]
    (counters,) = opened(tmp_path, details(*rows, ("Issue Slots Busy", "%", busy))).table("counters").to_pylist()
    assert counters["sm__inst_issued.avg.pct_of_peak_sustained_elapsed"] == 20


def speed_of_light(memory, dram, l1, sm):
    shares = {"Memory": memory, "DRAM": dram, "L1/TEX Cache": l1, "L2 Cache": 10, "Compute (SM)": sm}
    times = [("Duration", "ms", 1), ("Elapsed Cycles", "cycle", 10**6), ("SM Active Cycles", "cycle", 10**6)]
    return times + [(f"{name} Throughput", "%", share) for name, share in shares.items()]


@pytest.mark.parametrize("more", [[], [("SM Busy", "%", 31), ("Mem Pipes Busy", "%", 65)]], ids=["basic", "full"])
def test_the_load_and_store_pipe_is_not_taken_for_compute(tmp_path, more):
    (kernel,) = opened(tmp_path, details(*speed_of_light(65, 8, 55, 65), *more)).kernels()
    assert [(each["id"], each["evidence"]) for each in kernel["findings"]] == [
        ("memory-bound", "The utilization of the load and store pipe is 65%.")
    ]
    assert {"bank-conflicts", "atomic-contention", "low-reuse"} <= set(kernel["unchecked"])


@pytest.mark.parametrize(
    "more", [[], [("Executed Instructions", "inst", 4800), ("Avg. Executed Instructions Per Scheduler", "inst", 100)]]
)
def test_bank_conflicts_are_found_without_a_label_for_the_number_of_sms(tmp_path, more):
    rule = ("", "", "", "9400000 excessive wavefronts (94% of the total 10000000 wavefronts).")
    (kernel,) = opened(tmp_path, details(*speed_of_light(90, 60, 90, 20), *more, rule)).kernels()
    assert kernel["findings"][0]["id"] == "bank-conflicts"
