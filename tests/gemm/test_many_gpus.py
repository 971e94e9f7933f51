"""Several GPUs of one machine, and a real Ray cluster."""

import contextlib
import csv
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from doubles import hip_runtime, ray_cluster
from support import cli

import rooftune
from rooftune.errors import RooftuneError
from rooftune.gemm.tuning.pools import Pool
from rooftune.gemm.tuning.turns import turn_on
from rooftune.gemm.tuning.worker import Gone

SHAPES = "m,n,k,trans_a,trans_b\n" + "".join(f"{m},64,64,T,N\n" for m in (32, 64, 96, 128))
CONFIG = """
BenchmarkProblems:
- - {OperationType: GEMM, DataType: s, TransposeA: True, TransposeB: False, Batched: True}
  - ForkParameters: [MatrixInstruction: [[16, 16, 4, 1, 1, 1, 1, 2, 2]], GlobalSplitU: [1, 2]]
    BenchmarkFinalParameters: [ProblemSizes: [Range: [[20, 7, 97], [39], [1], [70]]]]
"""


@pytest.mark.parametrize(("options", "used"), [((), {"0", "2"}), (("--device", 1), {"1"})])
def test_a_sweep_uses_the_local_gpus_of_one_model(options, used, toy, tmp_path):
    toy(gpus=["Toy", "Other", "Toy"], log=tmp_path / "log", delay=0.05)
    (tmp_path / "shapes.csv").write_text(SHAPES)
    result = cli("tune", tmp_path / "shapes.csv", "--dtype", "f32", "--candidates", 1, "-o", tmp_path / "out", *options)
    assert result.status == 0, result.err
    assert set((tmp_path / "log.gpus").read_text().split()) == used
    assert ("2 x Toy" in result.err) == (len(used) == 2)


def test_a_tune_waits_for_its_turn_on_the_gpu_and_does_not_take_that_for_a_hang(toy, tmp_path, monkeypatch):
    toy(gpus=["Toy"], log=tmp_path / "log")
    monkeypatch.setattr("rooftune.gemm.tuning.tune._HANG_SECONDS", 1.0)
    (tmp_path / "shapes.csv").write_text(SHAPES)
    with ThreadPoolExecutor() as threads:
        with turn_on("toy-0"):
            tuning = threads.submit(rooftune.tune, tmp_path / "shapes.csv", tmp_path / "out", dtype="f32", candidates=1)
            while not (tmp_path / "out").exists():
                time.sleep(0.05)
            time.sleep(1.5)
            assert not (tmp_path / "log").exists()
        assert (tuning.result().failed, (tmp_path / "log").exists()) == (False, True)


@dataclass(eq=False)
class Member:
    is_lost: bool

    def square(self, number):
        if self.is_lost:
            raise Gone("its node was lost")
        return number * number

    def close(self):
        pass


def test_the_work_of_lost_members_is_redone_until_none_is_left():
    losses, members = [], [Member(True), Member(False), Member(True)]
    pool = Pool(members, losses.append)
    squares = pool.threads.map(lambda number: pool.run(lambda member: member.square(number)), range(50))
    assert list(squares) == [number * number for number in range(50)]
    assert 1 <= len(losses) <= 2
    members[1].is_lost = True
    with pytest.raises(RooftuneError, match="No worker is left: its node was lost"):
        pool.run(lambda member: member.square(1))
    pool.close()


def test_an_address_without_a_cluster_is_refused_at_once(tmp_path):
    pytest.importorskip("ray")
    (tmp_path / "config.yaml").write_text(CONFIG)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # It does not listen.
        closed = f"127.0.0.1:{ours.getsockname()[1]}"
        for address, message in ((closed, "Nothing answers"), ("local", "HOST:PORT"), ("", "HOST:PORT")):
            result = cli("tune", tmp_path / "config.yaml", "--cluster", address, "--dry-run")
            assert result.status == 2
            assert message in result.err


def start_tuning(environment, address, *words):
    command = [sys.executable, "-m", "rooftune", "tune", "--cluster", address, *map(str, words)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_a_cluster_survives_a_killed_worker_and_gives_the_results_of_a_local_run(tmp_path):
    psutil = pytest.importorskip("ray") and pytest.importorskip("psutil")  # Ray brings it.
    config, journal = tmp_path / "config.yaml", tmp_path / "cluster/journal.jsonl"
    config.write_text(CONFIG)
    assert cli("tune", config, "--arch", "gfx90a", "-o", tmp_path / "local").status == 0

    with ray_cluster.running({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}) as (environment, address, raylets):
        tuning = start_tuning(environment, address, config, "--arch", "gfx90a", "-o", tmp_path / "cluster")
        while tuning.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 2):
            time.sleep(0.01)
        tuning.send_signal(signal.SIGSTOP)  # It must not finish meanwhile.
        busiest = max(map(psutil.Process, raylets[1:]), key=lambda node: sum(map(cpu_seconds, benches_of(node))))
        for process in (busiest, *busiest.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        tuning.send_signal(signal.SIGCONT)
        _, log = tuning.communicate()

    assert tuning.returncode == 0, log
    assert "Work is being done again" in log
    for name in ("results.csv", "library.json"):
        assert (tmp_path / "cluster" / name).read_text() == (tmp_path / "local" / name).read_text()
    rows = list(csv.DictReader((tmp_path / "cluster/results.csv").read_text().splitlines()))
    assert [row["validation"] for row in rows] == ["PASSED"] * 24


def test_a_cluster_times_on_its_most_common_model_alone(tmp_path):
    pytest.importorskip("ray")
    config = tmp_path / "config.yaml"
    config.write_text(CONFIG.replace("[20, 7, 97]", "[20, 7, 27]"))
    with ray_cluster.running({"num_gpus": 3}, **hip_runtime.install(tmp_path)) as (environment, address, _):
        del environment["ROCM_PATH"]  # rooftune itself sees no GPU.
        tuning = start_tuning(environment, address, config, "-o", tmp_path / "out")
        _, log = tuning.communicate()
    assert tuning.returncode == 0, log
    assert "on 2 x AMD Instinct MI210" in log
    assert "these stay unused: 1 x AMD Instinct MI250" in log
    rows = list(csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines()))
    assert [float(row["time_us"]) / 1000 / hip_runtime.LAUNCH_MS for row in rows] == [1, 2, 1, 2]


def cpu_seconds(process):
    return process.cpu_times().user


def benches_of(node):
    return [each for each in node.children(recursive=True) if each.ppid() != node.pid]
