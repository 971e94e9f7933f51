"""MPI jobs of four ranks, on loopback."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import perfetto_sql
import pytest
from instrumenting import build, build_text, functions, instrument, trace
from support import cli

import rooftune
from rooftune.formats import read

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="instruments its program")

TRACE = [sys.executable, "-m", "rooftune", "trace", "-o", "run"]
MPICH = Path(sysconfig.get_path("scripts"))
OPEN_MPI = (
    "--allow-run-as-root --oversubscribe -H localhost:4 --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo"
)
TOOLS = {
    "MPICH": (
        str(MPICH / "mpicc"),
        [MPICH / "mpiexec", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-launcher", "fork"],
    ),
    "Open MPI": ("mpicc.openmpi", ["mpirun.openmpi", *OPEN_MPI.split()]),
}
STANDARD_ABI = {"MPI 5's ABI": (str(MPICH / "mpicc_abi"), TOOLS["MPICH"][1])}
FORTRAN = {"Open MPI, Fortran": ("mpifort.openmpi", TOOLS["Open MPI"][1])}
LOOPBACK = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
SLOW_NS = 5 * 118_000_000


def launch(implementation, *words, inside=(), source="ranks.c"):
    """`words` go before the program, and `inside` before the launcher."""
    compiler, launcher = (TOOLS | STANDARD_ABI | FORTRAN)[implementation]
    program = build(compiler, source, "ranks", "-O1")
    if "./ranks.inst" in words:
        instrument(program, "-i", "1")
    command = [*inside, *launcher, "-n", "4", *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | LOOPBACK, timeout=120)


def mpi_calls():
    events = rooftune.open("run").table("events").to_pylist()
    return Counter((event["rank"], event["name"]) for event in events if event["kind"] == "mpi")


def ranks():
    return cli("timeline", "run", "--view", "ranks", "--format", "json").json()


@pytest.mark.parametrize("implementation", TOOLS)
def test_the_slow_rank_is_named(implementation):
    job = launch(implementation, *TRACE, "--", "./ranks.inst", "collectives", "2")
    assert (job.returncode, job.stdout) == (0, "total 280\n"), job.stderr
    once = ("MPI_Init", "MPI_Reduce", "MPI_Barrier", "MPI_Finalize")
    assert mpi_calls() == {(r, name): 1 for r in range(4) for name in once} | {
        (r, "MPI_Allreduce"): 5 for r in range(4)
    }
    assert {path.name for path in Path("run").glob("rank-*")} == {f"rank-{rank}" for rank in range(4)}

    found = ranks()
    assert found["slowest"]["rank"] == 2
    assert found["slowest"]["waited_for_ns"] > SLOW_NS / 2
    assert [row["waiting_ns"] > SLOW_NS * 0.7 for row in found["ranks"]] == [True, True, False, True]
    assert [row["clock_shift_ns"] for row in found["ranks"]] == [0] * 4
    assert "Rank 2 is the slowest" in cli("timeline", "run").out
    row = cli("timeline", "run", "--view", "collectives", "-k", "all_reduce", "--format", "csv").rows()[0]
    assert (row["ranks"], row["count"], row["compared"], row["late_rank"]) == ("0-3", "5", "5", "2")

    flat, tree = functions()
    assert (tree["main", "exchange", "MPI_Allreduce"]["count"], flat["MPI_Allreduce"]["count"]) == (20, 20)
    assert flat["exchange"]["self_ns"] < flat["MPI_Allreduce"]["total_ns"] / 2

    (barriers,) = perfetto_sql.query(
        "run/perfetto-trace.proto", "SELECT ts, dur, track_id FROM slice WHERE name = 'MPI_Barrier'"
    )
    assert len({row["track_id"] for row in barriers}) == 4
    assert max(row["ts"] for row in barriers) <= min(row["ts"] + row["dur"] for row in barriers)


def counted():
    """The calls of each collective and group, all of which must have been found on all its ranks."""
    rows = rooftune.open("run").timeline("collectives").to_pylist()
    assert [(row["compared"], row["ranks_seen"]) for row in rows] == [(row["count"], row["group_size"]) for row in rows]
    return sorted((row["collective"], row["ranks"], row["count"]) for row in rows)


@pytest.mark.parametrize("implementation", TOOLS | STANDARD_ABI)
def test_collectives_are_counted_in_their_communicators(implementation):
    job = launch(implementation, *TRACE, "--", "./ranks", "10", "0", source="solver.c")
    assert (job.returncode, job.stdout) == (0, "total 60, across 5\n"), job.stderr
    of_all = {"all_gather": 2, "all_reduce": 20, "all_to_all": 3, "barrier": 1, "broadcast": 1, "gather": 2}
    of_all |= {"reduce": 1, "reduce_scatter": 2, "scatter": 2}
    parts = [("broadcast", ranks, 5) for ranks in ("0, 1", "2, 3", "0, 2", "1, 3")]
    parts += [("all_reduce", side, 1) for side in ("0, 1", "2, 3")]
    assert counted() == sorted([(name, "0-3", count) for name, count in of_all.items()] + parts)


def test_forms_for_large_counts_that_the_library_lacks():
    job = launch("Open MPI", *TRACE, "--", "./ranks", source="weak_counts.c")
    assert job.returncode == 0, job.stderr
    assert mpi_calls()[0, "MPI_Alltoallv"] == 1


@pytest.mark.parametrize("implementation", TOOLS)
def test_a_null_communicator_calls_the_error_handler_once(implementation):
    source = """#include <mpi.h>
        int calls;
        void count(MPI_Comm *ranks, int *error, ...) { ++calls; }
        int main(void) { MPI_Errhandler handler; MPI_Init(0, 0); MPI_Comm_create_errhandler(count, &handler);
          MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler); MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
          MPI_Barrier(MPI_COMM_NULL); MPI_Finalize(); return calls != 1; }"""
    Path("null.c").write_text(source)
    job = launch(implementation, *TRACE, "--", "./ranks", source=Path("null.c").absolute())
    assert job.returncode == 0, job.stderr


def test_communicators_in_fortran():
    job = launch("Open MPI, Fortran", *TRACE, "--", "./ranks", source="solver.f90")
    assert job.returncode == 0, job.stderr
    assert counted() == [("all_reduce", "0-3", 10), ("broadcast", "0, 1", 10), ("broadcast", "2, 3", 10)]


def test_collectives_outside_a_window_are_counted_too():
    opens_late = 'exec "$@" --delay "$((PMI_RANK))" -- ./ranks 20 200000'
    job = launch("MPICH", "sh", "-c", opens_late, "sh", *TRACE, source="solver.c")
    assert job.returncode == 0, job.stderr
    events = rooftune.open("run").table("events").sort_by("start_ns").to_pylist()
    calls = [[e for e in events if e["rank"] == rank and "world" in (e["args"] or "")] for rank in range(4)]
    assert [own[-1]["sequence"] for own in calls] == [14 + 2 * 20] * 4
    assert calls[0][0]["sequence"] == 1 < calls[3][0]["sequence"]
    assert [row["clock_shift_ns"] for row in ranks()["ranks"]] == [0] * 4


@pytest.mark.parametrize(("way", "slow"), [("ring", 1), ("halves", 3)])
def test_with_the_launcher_inside_the_trace(way, slow):
    job = launch("MPICH", "./ranks", way, str(slow), inside=[*TRACE, "--"])
    assert job.returncode == 0, job.stderr
    found = ranks()
    assert (found["slowest"]["rank"], [row["clock_shift_ns"] for row in found["ranks"]]) == (slow, [0] * 4)


def test_a_rank_that_polls_past_the_limit_still_waits():
    polls = """int MPI_Test(void) { return 0; } int MPI_Barrier(int ranks) { return 0; }"""
    library = build_text(polls, "-shared", "-fPIC", name="libpolls.so")
    source = """#include <unistd.h>
        int MPI_Test(void), MPI_Barrier(int);
        void polls(void) { for (int i = 0; i < 100000; ++i) MPI_Test(); }
        int main(void) { polls(); polls(); usleep(20000); polls(); return MPI_Barrier(0); }"""
    trace("--", build_text(source, "-Wl,--no-as-needed", library))
    events = rooftune.open("run").table("events").sort_by("start_ns").to_pydict()
    runs = [row for row, name in enumerate(events["name"]) if name == "MPI polling"]
    assert sum(events["end_ns"][row] - events["start_ns"][row] for row in runs) > 200_000 * 20
    assert max(events["start_ns"][row + 1] - events["end_ns"][row] for row in runs[:-1]) >= 20_000_000


def test_a_rank_that_dies_leaves_the_others_data():
    """The launcher kills them at once, and rooftune with them."""
    job = launch("MPICH", *TRACE, "--", "./ranks", "dies", "1")
    assert job.returncode
    assert [mpi_calls()[rank, "MPI_Allreduce"] for rank in range(4)] == [4, 3, 4, 4]
    assert ranks()["slowest"]["rank"] == 1
    assert sum(row["compared"] for row in rooftune.open("run").timeline("collectives").to_pylist()) <= 3
    assert cli("timeline", "run", "--perfetto", "all.pftrace").status == 0


def test_a_library_that_is_loaded_privately_and_the_fortran_binding(capfd):
    stand_in = """int MPI_Barrier(int ranks) { return 0; }
        int PMPI_Comm_size(int ranks, int *size) { return *size = 3, 0; }
        void mpi_barrier_(int *ranks, int *error) { *error = MPI_Barrier(*ranks) + 40; }
        int MPI_Test(void) { return 0; }
        int run(void) { int ranks = 1, error; mpi_barrier_(&ranks, &error);
          for (int i = 0; i < 100005; ++i) MPI_Test();
          return error + MPI_Barrier(1); }"""
    library = build_text(stand_in, "-shared", "-fPIC", name="libown.so")
    result = trace("--", sys.executable, "-c", f"import ctypes; print(ctypes.CDLL('{library}').run())")
    assert capfd.readouterr().out == "40\n"
    assert [mpi_calls()[None, name] for name in ("MPI_Barrier", "MPI_Test")] == [2, 100_000]
    assert "MPI_Test" in result.err


@pytest.mark.parametrize(
    "variables", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")], ids=["torchrun", "Slurm"]
)
def test_ranks_of_other_launchers(variables, monkeypatch):
    for rank in (1, 0):
        for name, value in zip(variables, (rank, 2), strict=True):
            monkeypatch.setenv(name, str(value))
        assert cli("trace", "-o", "run", "--", shutil.which("true")).status == 0
    assert sorted(process.rank for process in read(Path("run")).info.processes) == [0, 1]
