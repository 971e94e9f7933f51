import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from amd_workloads import V3_NAMES, launch, long_form, only, renamed, values, write
from support import cli, shared

import rooftune

# Counters have their plain names, and a value for each of two instances.
ROWS = [
    launch(1, ns=4000, GPU_ID="Agent 2", TCC_HIT=300, TCC_MISS=100, TCC_REQ=400),
    launch(2, "scale", ns=12_000, GPU_ID="Agent 2", TCC_HIT=500, TCC_MISS=100, TCC_REQ=600),
]
COUNTERS = ("TCC_HIT", "TCC_MISS", "TCC_REQ")
AGENT = {"cu_count": 304, "num_xcc": 8, "num_shader_banks": 32, "max_engine_clk_fcompute": 2100}


def as_csv(folder, rows=ROWS, pid=41):
    halves = [row | {"Counter_Value": row["Counter_Value"] / 2} for row in long_form(rows) for _ in range(2)]
    write(folder / f"{pid}_counter_collection.csv", renamed([row | {"Process_Id": pid} for row in halves], V3_NAMES))
    cpu = {"Node_Id": 0, "Logical_Node_Id": 0, "Agent_Type": "CPU", "Name": "EPYC", "Product_Name": "EPYC"}
    gpu = {"Node_Id": 2, "Logical_Node_Id": 2, "Agent_Type": "GPU", "Name": "gfx942", "Product_Name": "MI300X"}
    figures = {name.title(): value for name, value in AGENT.items()}
    write(folder / f"{pid}_agent_info.csv", [cpu | dict.fromkeys(figures, 0), gpu | figures])
    return folder / f"{pid}_counter_collection.csv"


def as_json(folder):
    def dispatch(row):
        sizes = {"grid_size": {"x": 1 << 20, "y": 1, "z": 1}, "workgroup_size": {"x": 256, "y": 1, "z": 1}}
        ids = {"agent_id": {"handle": 77}, "kernel_id": row["Dispatch_ID"], "dispatch_id": row["Dispatch_ID"]}
        return {"dispatch_info": ids | sizes, "correlation_id": {"internal": row["Dispatch_ID"]}}

    def records(row):
        return [{"counter_id": {"handle": n}, "value": row[name] / 2} for n, name in enumerate(COUNTERS)] * 2

    times = [{"start_timestamp": row["Start_Timestamp"], "end_timestamp": row["End_Timestamp"]} for row in ROWS]
    process = {
        "metadata": {"pid": 41},
        "agents": [
            {"id": {"handle": 77}, "type": 2, "name": "gfx942", "product_name": "MI300X", "logical_node_id": 2} | AGENT
        ],
        "counters": [{"id": {"handle": n}, "agent_id": {"handle": 77}, "name": c} for n, c in enumerate(COUNTERS)],
        "kernel_symbols": [{"kernel_id": r["Dispatch_ID"], "formatted_kernel_name": r["Kernel_Name"]} for r in ROWS],
        "callback_records": {
            "counter_collection": [{"dispatch_data": dispatch(r), "records": records(r)} for r in ROWS]
        },
        "buffer_records": {"kernel_dispatch": [dispatch(row) | own for row, own in zip(ROWS, times, strict=True)]},
    }
    (folder / "41_results.json").write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))
    return folder / "41_results.json"


def as_rocpd(folder):
    sizes = {f"{size}_size_{axis}": 1 for size in ("grid", "workgroup") for axis in "xyz"}
    sizes |= {"grid_size_x": 1 << 20, "workgroup_size_x": 256, "group_segment_size": 0, "private_segment_size": 0}
    agent = {
        "id": 7,
        "type": "GPU",
        "logical_index": 2,
        "absolute_index": 2,
        "name": "gfx942",
        "product_name": "MI300X",
    }
    registers = dict.fromkeys(("arch_vgpr_count", "accum_vgpr_count", "sgpr_count"), 8)
    tables = {
        "info_agent": [agent | {"extdata": json.dumps(AGENT)}],
        "info_pmc": [{"id": n, "name": name} for n, name in enumerate(COUNTERS)],
        "info_kernel_symbol": [
            {"id": row["Dispatch_ID"], "kernel_name": "", "display_name": row["Kernel_Name"]} | registers
            for row in ROWS
        ],
        "kernel_dispatch": [
            dict.fromkeys(("id", "dispatch_id", "kernel_id", "event_id"), row["Dispatch_ID"])
            | {"pid": 41, "agent_id": 7, "queue_id": 1, "stream_id": 0}
            | {"start": row["Start_Timestamp"], "end": row["End_Timestamp"], **sizes}
            for row in ROWS
        ],
        "pmc_event": [
            {"event_id": row["Dispatch_ID"], "pmc_id": n, "value": row[name] / 2}
            for row in ROWS * 2
            for n, name in enumerate(COUNTERS)
        ],
    }
    with closing(sqlite3.connect(folder / "41_results.db")) as database, database:
        for name, rows in tables.items():
            database.execute(f"CREATE TABLE rocpd_{name}_0a (guid, {', '.join(f'`{column}`' for column in rows[0])})")
            marks = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO rocpd_{name}_0a VALUES ('g', {marks})", [[*r.values()] for r in rows])
    return folder / "41_results.db"


def check(path):
    got = values(path, "-b", "17.1", "17.3.0", "7.1.0", "TCC_HIT")
    assert [got[name] for name in ("17.1.2", "17.3.0", "17.1.5", "7.1.0", "TCC_HIT")] == [80, 8, 5324.8, 1 << 20, 800]
    launches = rooftune.open(path).table("dispatches").select(["id", "kernel", "device", "grid_x"])
    assert [list(row.values()) for row in launches.to_pylist()] == [
        [1, "copy(double*, int)", 2, 4096],
        [2, "scale", 2, 4096],
    ]


@pytest.mark.parametrize("make", [as_csv, as_json, as_rocpd])
def test_each_format_as_a_file_and_in_its_folder(tmp_path, make):
    check(make(tmp_path))
    check(tmp_path)


def test_a_folder_with_all_formats_counts_each_launch_once(tmp_path):
    as_csv(tmp_path), as_json(tmp_path), as_rocpd(tmp_path)
    check(tmp_path)
    assert rooftune.open(tmp_path).notes == []


def test_files_that_are_left_out_are_named(tmp_path):
    as_csv(tmp_path, pid=42), as_rocpd(tmp_path), (tmp_path / "43_kernel_trace.csv").touch()
    damaged, other = rooftune.open(tmp_path).notes
    assert damaged.startswith("43_kernel_trace.csv is not a whole file")
    assert other.startswith("41_results.db was left out")


def test_another_tools_file_with_a_name_like_rocprofv3s_is_not_called_damaged(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "add", "ts": 1, "dur": 2, "args": {"device": 0, "stream": 7}}
    other = tmp_path / "torch_results.json"
    as_csv(tmp_path), other.write_text(json.dumps({"traceEvents": [kernel]}))
    [note] = rooftune.open(tmp_path).notes
    assert note.startswith(other.name)
    assert ("open it by itself" in note, "damaged" in note) == (True, False)
    assert cli("timeline", other).out.startswith("Limited by the GPU")


def test_a_file_of_agents_that_stops_within_a_value_is_noted(tmp_path):
    as_csv(tmp_path)
    agents = tmp_path / "41_agent_info.csv"
    agents.write_bytes(agents.read_bytes().rstrip()[:-2])
    assert any(note.startswith("41_agent_info.csv stops without a line end") for note in rooftune.open(tmp_path).notes)


def test_a_cut_database_does_not_keep_the_csv_files_from_opening(tmp_path):
    as_csv(tmp_path)
    database = as_rocpd(tmp_path)
    database.write_bytes(database.read_bytes()[:5000])
    check(tmp_path)
    assert rooftune.open(tmp_path).notes[0].startswith("41_results.db is not a whole file")


@pytest.mark.parametrize("make", [as_csv, as_json, as_rocpd])
def test_a_file_beside_its_gzipped_copy_counts_once(tmp_path, make):
    path = make(tmp_path)
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    check(tmp_path)


def test_a_job_with_thousands_of_folders_is_read_to_the_last(tmp_path):
    for node in range(1, 2500):
        (tmp_path / f"node{node}").mkdir()
    as_csv(tmp_path / "node0"), as_csv(tmp_path / "node2500", pid=42)
    assert values(tmp_path, "-b", "TCC_HIT") == {"TCC_HIT": 1600}


def test_passes_are_joined(tmp_path):
    as_csv(tmp_path / "pmc_1" / "node", only(ROWS, "TCC_HIT"))
    as_csv(tmp_path / "pmc_2" / "node", only(ROWS, "TCC_MISS", "TCC_REQ"), pid=42)
    check(tmp_path)


def test_processes_of_one_pass_are_not_joined(tmp_path):
    as_csv(tmp_path), as_csv(tmp_path, pid=42)
    assert values(tmp_path, "-b", "TCC_HIT") == {"TCC_HIT": 1600}


def test_counters_of_an_unknown_chip_are_shown_and_shares_are_not_added_up(tmp_path):
    rows = [launch(n, GPU_ID="Agent 1", FETCH_SIZE=1.5, L2CacheHit=share) for n, share in enumerate((60, 70))]
    path = write(tmp_path / "1_counter_collection.csv", renamed(long_form(rows), V3_NAMES))
    assert values(path, "--arch", "gfx1030") == {"FETCH_SIZE": 3, "L2CacheHit": None}


def test_derived_sizes_stand_in_for_fabric_counters(tmp_path):
    path = as_csv(tmp_path, [launch(1, ns=1024, GPU_ID="Agent 2", FETCH_SIZE=300, WRITE_SIZE=200)])
    assert values(path, "-b", "4.1.0") == {"4.1.0": 500}


@pytest.mark.parametrize(
    ("make", "keep", "message"),
    [(as_csv, 0.97, "cut short"), (as_json, 0.9, "cut short"), (as_rocpd, 0.4, "cut short")],
)
def test_a_file_that_was_cut_is_named_as_such(tmp_path, make, keep, message):
    path = make(tmp_path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    result = cli("analyze", path)
    assert result.status == 2
    assert message in result.err


def test_a_header_with_no_rows_is_named_as_such(tmp_path):
    path = as_csv(tmp_path)
    path.write_text(path.read_text().splitlines()[0] + "\n")
    assert "a header and no rows" in cli("analyze", path).err
    assert "a header and no rows" in cli("analyze", tmp_path).err


@pytest.mark.parametrize(
    ("name", "counter", "total"),
    [
        ("docs_counter_collection.csv", "SQ_WAVES", 65_536),
        ("docs_2024_counter_collection.csv", "SQ_WAVES", 114_688),
        ("rocprof_compute_3.6_results_pmc_perf_5.csv", "SQ_WAVE_CYCLES", 56_579_020),
    ],
)
def test_recorded_files(name, counter, total):
    assert values(shared(f"data/counters/rocprofv3/{name}"))[counter] == total


def test_a_file_that_may_be_cut_within_its_last_value_gets_a_note(tmp_path):
    path = write(tmp_path / "1_counter_collection.csv", renamed(long_form(ROWS), V3_NAMES))
    path.write_text(path.read_text()[:-2])
    assert "cut short" in cli("analyze", path).err
