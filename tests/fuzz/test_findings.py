"""Damaged and extreme inputs of the kinds that fuzzing finds: each gives its right result, or a message."""

import json
import shutil
import sqlite3
from contextlib import closing

import kineto_traces
import pytest
from amd_workloads import V3_NAMES, launch, long_form, renamed, write
from support import RECORDINGS, cli

import rooftune
from rooftune import RooftuneError
from rooftune.inputs import sqlite
from rooftune.names import demangle
from rooftune.record.raw.spool import Spool
from rooftune.selection import kernel_pattern


def test_a_launch_without_a_name_is_kept(tmp_path):
    path = write(tmp_path / "pmc_perf.csv", [launch(0, SQ_WAVES=4), launch(1, SQ_WAVES=4, Kernel_Name="")])
    assert rooftune.open(path).table("dispatches")["kernel"].to_pylist() == ["copy(double*, int)", "(unnamed)"]


def test_a_word_for_a_time_is_named_by_its_line_in_a_long_file(tmp_path):
    rows = long_form([launch(0, A=1, B=2), launch(1, A=1, B=2, End_Timestamp="soon")])
    with pytest.raises(RooftuneError, match='line 4: "soon"'):
        rooftune.open(write(tmp_path / "pmc_perf.csv", rows))


@pytest.mark.parametrize("column", ["Dispatch_ID", "Grid_Size"])
def test_a_number_too_large_for_its_column_names_the_file(tmp_path, column):
    path = write(tmp_path / "pmc_perf.csv", [launch(0, SQ_WAVES=4, **{column: 2**64})])
    with pytest.raises(RooftuneError, match="pmc_perf"):
        rooftune.open(path)


def test_a_start_of_minus_one_without_its_sign_gives_no_duration(tmp_path):
    path = write(tmp_path / "pmc_perf.csv", [launch(0, SQ_WAVES=4, Start_Timestamp=2**64 - 1)])
    (row,) = rooftune.open(path).table("dispatches").to_pylist()
    assert (row["duration_ns"], row["note"]) == (None, "ends before it starts")


def test_a_correlation_too_large_is_unknown_and_its_kernel_stays(tmp_path):
    event = kineto_traces.kernel("k", 10, 5, correlation=2**64)
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": [event]}))
    (row,) = rooftune.open(tmp_path / "trace.json").table("dispatches").to_pylist()
    assert (row["correlation"], row["duration_ns"]) == (None, 5000)


def test_a_damaged_file_in_a_folder_of_rocprofv3_is_not_passed_over_in_silence(tmp_path):
    write(tmp_path / "1_counter_collection.csv", renamed(long_form([launch(1, SQ_WAVES=4)]), V3_NAMES))
    (tmp_path / "2_counter_collection.csv").write_bytes(bytes(100))
    assert "2_counter_collection.csv is not a whole file" in cli("analyze", tmp_path, "--list-stats").err


@pytest.mark.timeout(30)
def test_a_view_that_never_ends_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as made:
        made.execute("CREATE VIEW v AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n")
    with pytest.raises(RooftuneError, match=r"a\.db"), sqlite.opened(tmp_path / "a.db") as connection:
        connection.execute("SELECT i FROM v").fetchone()


def test_a_changed_bit_among_stored_counters_gives_no_number(tmp_path):
    assert cli("import", RECORDINGS / "vcopy", "-o", tmp_path / "run").status == 0
    part = tmp_path / "run/counters/part-00000.parquet"
    content, whole = part.read_bytes(), rooftune.open(tmp_path / "run").table("counters")
    refused = 0
    for at in range(4, 200, 3):
        part.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            assert rooftune.open(tmp_path / "run").table("counters").equals(whole)
        except RooftuneError:
            refused += 1
    assert refused


def test_a_run_that_is_replaced_while_open_is_not_mixed_with_the_new_one(tmp_path):
    run = rooftune.open(shutil.copytree(RECORDINGS / "vcopy", tmp_path / "run"))
    assert cli("import", RECORDINGS / "limits", "-o", tmp_path / "run", "--overwrite").status == 0
    with pytest.raises(RooftuneError, match="has changed"):
        run.table("dispatches")


@pytest.mark.parametrize("name", ["run-12:30", "s3:", "é x"])
def test_any_name_serves_for_a_run(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert cli("import", RECORDINGS / "vcopy", "-o", name).status == 0
    assert rooftune.open(name).table("dispatches").equals(rooftune.open(RECORDINGS / "vcopy").table("dispatches"))


@pytest.mark.parametrize("note", ["[]", "{}", '{"kind": "failed"}', '{"kind": "dropped", "count": "many"}'])
def test_a_damaged_note_of_a_recorder_names_its_file(tmp_path, note):
    (tmp_path / "notes.bin").write_text(f"{note}\n")
    with pytest.raises(RooftuneError, match=r"notes\.bin is damaged"):
        Spool(0, 1, tmp_path).notes()


@pytest.mark.timeout(30)
def test_a_name_with_a_long_run_of_blanks():
    name = f"a{' ' * 1_000_000}b"
    assert demangle(f"{name} [clone .kd] ") == name


@pytest.mark.parametrize("patterns", [["a{99999999999999999999}"], ["(" * 2000 + ")" * 2000], ["(?P<n>a)", "(?P<n>b)"]])
def test_patterns_that_cannot_be_compiled_get_a_message(patterns):
    with pytest.raises(RooftuneError, match="not a regular expression"):
        kernel_pattern(patterns)


def test_a_flag_holds_for_its_own_pattern():
    pattern = kernel_pattern(["copy", "(?i)gemm"])
    assert [bool(pattern.search(name)) for name in ("copy", "COPY", "GEMM")] == [True, False, True]
