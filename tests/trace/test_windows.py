"""Windows and attaching, on programs with NVTX ranges and no GPU."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from support import cli

import rooftune
from rooftune.record.host import pytorch
from rooftune.torch.detail.tracer import StepCounter

ROOFTUNE = [sys.executable, "-m", "rooftune"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def trace(*words, status=7):
    result = cli("trace", "-o", "run", *words)
    assert result.status == status, result.err
    return rooftune.open("run")


def events(run, kind="range"):
    return [row for row in run.table("events").to_pylist() if row["kind"] == kind]


def numbers(run, name):
    return sorted(int(row["name"].split()[1]) for row in events(run) if row["name"].startswith(f"{name} "))


def sample_times(run):
    return run.table("samples")["time_ns"].to_pylist()


def test_steps_are_chosen_by_their_range_and_the_run_is_finished_while_the_program_goes_on(window_cases):
    run = trace("--steps", "5-9", "--sample", 1000, "--", window_cases, 20, "train_step", "run/perfetto-trace.proto")
    assert numbers(run, "train_step") == numbers(run, "forward") == numbers(run, "backward") == [5, 6, 7, 8, 9]
    first, last = min(row["start_ns"] for row in events(run)), max(row["end_ns"] for row in events(run))
    assert first - 1e6 < min(sample_times(run)) < max(sample_times(run)) < last + 1e6
    assert (len(events(run, "wait")), run.recording.info.complete) == (5, True)
    assert sorted(path.name for path in Path("run").glob("r*")) == ["run.json"]


def test_each_range_is_a_window_and_the_time_between_is_marked(window_cases):
    run = trace("--range", "forward", "--sample", 1000, "--", window_cases, 10, "step")
    ranges = events(run)
    assert [row["name"] for row in ranges] == [f"forward {step}" for step in range(10)]
    assert not any(row["note"] for row in ranges)
    pauses = events(run, "untraced")
    assert (len(pauses), events(run, "wait")) == (9, [])
    assert sample_times(run)
    assert not any(row["start_ns"] <= time < row["end_ns"] for row in pauses for time in sample_times(run))


def test_steps_count_the_named_range(window_cases):
    run = trace("--range", "backward", "--steps", "2-3", "--", window_cases, 6, "turn")
    assert [row["name"] for row in events(run)] == ["backward 2", "backward 3"]


def test_a_window_by_time_can_end_the_program(window_cases):
    run = trace("--delay", 0.3, "--duration", 0.2, "--terminate", "--", window_cases, 3000, "step", status=0)
    steps = numbers(run, "step")
    assert (steps[0] > 0, steps, run.recording.info.complete) == (True, list(range(steps[0], steps[-1] + 1)), True)
    assert 0.1e9 < max(row["end_ns"] for row in events(run)) - min(row["start_ns"] for row in events(run)) <= 0.2e9


def test_all_ranks_record_the_same_steps_although_one_starts_late(window_cases):
    rank = "WORLD_SIZE=2 RANK={} sh -c 'sleep {}; exec " + f"{window_cases} 9 step run/perfetto-trace.proto'"
    run = trace("--steps", "3-4", "--", "sh", "-c", f"{rank.format(0, 0)} & {rank.format(1, 0.7)}")
    steps = sorted((row["rank"], row["name"]) for row in events(run) if row["name"].startswith("step"))
    assert steps == [(0, "step 3"), (0, "step 4"), (1, "step 3"), (1, "step 4")]


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        (["--steps", 1], "turn", "showed no steps"),
        (["--steps", "5-6"], "step", "ended before its step 5"),
        (["--range", "froward"], "step", "no range named froward"),
        (["--delay", 60], "step", "ended before the window opened"),
    ],
)
def test_a_window_that_never_opens_is_explained_and_replaces_no_run(window_cases, options, name, message):
    trace("--", window_cases, 2, "step")
    result = cli("trace", "-o", "run", "--overwrite", *options, "--", window_cases, 3, name)
    assert message in result.err
    assert numbers(rooftune.open("run"), "step") == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--steps 9-5 -- true", "Write it as 5-9"),
        ("--steps steady -- true", "no range of steps"),
        ("--steps 1 --delay 1 -- true", "cannot be combined"),
        ("--duration 0 -- true", "out of range"),
        ("--delay nan -- true", "out of range"),
        ("--range x --terminate -- true", "which window is the last"),
        ("--duration 1 --instrument -- true", "--instrument cannot be combined"),
        ("--attach 1 -- true", "A program cannot be combined with --attach"),
        ("--attach 1 --steps 3", "--steps cannot be combined with --attach"),
        ("--attach 999999999", "There is no process"),
        (f"--attach {os.getpid()} --duration 1", "Start it with: rooftune run -- PROGRAM"),
    ],
    ids=lambda text: text[:16] if "--duration 1" not in text else "duration",
)
def test_bad_options_are_refused(options, message):
    result = cli("trace", "-o", "run", *options.split())
    assert (result.status, message in result.err, Path("run").exists()) == (2, True, False), result.err


def test_steps_of_pytorch_follow_the_last_optimizer_or_else_the_calls_of_models():
    def reached(script, has_optimizer):
        counter, found = StepCounter(lambda step: found.append((step, at))), []
        for at, letter in enumerate(script):  # noqa: B007
            if letter.isupper():
                counter.optimizer_ended(ord(letter), is_captured=False)
            else:
                counter.called(ord(letter), lambda: has_optimizer)
        return found

    assert reached("mmAmmAmmA", True) == [(0, 0), (1, 2), (2, 5), (3, 8)]  # Gradients are accumulated.
    assert reached("dAgBdAgBdAgB", True)[2:] == [(2, 7), (3, 11)]
    assert reached("edededv", False) == [(0, 0), (1, 2), (2, 4)]


class Server:
    """It answers requests all the time, and checks each answer."""

    def __init__(self, program):
        self.process = rooftune.start([program, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.answered, self.wrong, self.stop = 0, 0, threading.Event()
        self.client = threading.Thread(target=self.ask)
        self.client.start()
        wait_until(lambda: self.answered)

    def ask(self):
        while not self.stop.wait(0.002):
            print(self.answered, file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
            self.wrong += answer != f"{2 * self.answered}\n"
            self.answered += 1

    def status(self, name):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def descriptors(self):
        return sorted(path.name for path in Path(f"/proc/{self.process.pid}/fd").iterdir())


def wait_until(is_true):
    deadline = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def server(window_cases):
    server = Server(window_cases)
    yield server
    server.stop.set()
    server.client.join()
    server.process.communicate()
    assert (server.wrong, server.process.returncode) == (0, 0)


def test_a_server_is_attached_to_again_and_again_and_each_run_holds_its_own_window(server):
    descriptors, seen, sizes = server.descriptors(), -1, []
    for visit in range(4):
        before = server.answered
        run = rooftune.trace(f"run-{visit}", attach=server.process.pid, duration=0.15, sample=1000 * (visit % 2)).run
        requests = numbers(run, "request")
        assert requests == list(range(requests[0], requests[-1] + 1))
        assert seen < before <= requests[0]
        assert len({row["pid"] for row in events(run)}) == 2
        assert ("spin" in run.table("frames")["function"].to_pylist() and bool(sample_times(run))) == visit % 2
        assert run.recording.info.complete
        assert not any("did not end" in note for note in run.notes)
        seen = requests[-1]
        sizes.append(server.status("VmSize"))
    assert abs(sizes[3] - sizes[1]) < 200
    assert (server.descriptors(), len(run.recording.info.processes[0].threads)) == (descriptors, 2)


def test_a_killed_visit_leaves_the_program_unharmed_and_ready(server):
    words = [*ROOFTUNE, "trace", "-o", "killed", "--attach", str(server.process.pid), "--sample", "1000"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as visitor:
        assert "until Ctrl-C" in visitor.stderr.readline()
        assert "already" in cli("trace", "-o", "second", "--attach", server.process.pid, "--duration", 1).err
        visitor.kill()
    before = server.answered
    assert numbers(rooftune.trace("run", attach=server.process.pid, duration=0.2).run, "request")[0] >= before


@pytest.mark.parametrize("victim", ["visitor", "program"])
def test_a_window_that_is_cut_short_is_kept(window_cases, victim):
    with subprocess.Popen([*ROOFTUNE, "run", "--", window_cases, "3000", "step"]) as program:
        wait_until(lambda: "standby" in Path(f"/proc/{program.pid}/maps").read_text())
        wait_until(lambda: Path(f"/proc/{program.pid}/comm").read_text() == "window_cases\n")
        words = [*ROOFTUNE, "trace", "-o", "run", "--attach", str(program.pid), "--duration", "60"]
        with subprocess.Popen(words, stderr=subprocess.PIPE) as visitor:
            visitor.stderr.readline()
            time.sleep(0.2)
            program.kill() if victim == "program" else visitor.send_signal(signal.SIGINT)
            assert b"Wrote" in visitor.stderr.read()
        program.kill()
    assert (visitor.returncode, len(numbers(rooftune.open("run"), "step")) > 2) == (0, True)


def test_a_program_that_stands_by_runs_as_alone_and_leaves_nothing_behind(guest_cases):
    script = f"{guest_cases} one-thread && {guest_cases} descriptors && echo $$; exit 3"
    with subprocess.Popen([*ROOFTUNE, "run", "--", "sh", "-c", script], stdout=subprocess.PIPE) as own:
        assert own.stdout.read().decode().split() == [str(own.pid)]
    (folder,) = Path().glob("rooftune-standby-*")
    assert (own.returncode, folder.stat().st_mode & 0o777, list(folder.glob("*/*-*"))) == (3, 0o700, [])
    assert rooftune.start(["true"]).wait() == 0
    assert not folder.exists()


def test_a_started_program_keeps_the_lists_of_the_environment_that_it_is_given(monkeypatch):
    own = {"PYTHONPATH": "mine", "LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    monkeypatch.setenv("PYTHONPATH", "the-parents")
    with rooftune.start(["/usr/bin/env"], env=own, stdout=subprocess.PIPE, text=True) as program:
        seen = dict(line.split("=", 1) for line in program.stdout.read().splitlines())
    assert {name: seen[name].split(":")[1:] for name in own} == {name: [value] for name, value in own.items()}


def test_a_block_is_refused_beside_the_tracer_of_another_install(monkeypatch):
    monkeypatch.setenv("ROOFTUNE_PRELOAD", "/opt/other/libtrace.so")
    with pytest.raises(rooftune.RooftuneError, match=r"Another install.*/opt/other"), rooftune.trace("run"):
        pass
    assert not Path("run").exists()


def test_pytorch_is_watched_once_under_two_installs(tmp_path):
    outer = shutil.copytree(pytorch.environment(tmp_path, {})["PYTHONPATH"], tmp_path / "outer")
    count = "import sys; print(sum(getattr(each, 'is_rooftunes', 0) for each in sys.meta_path))"
    variables = os.environ | {"PYTHONPATH": str(outer)}
    with rooftune.start([sys.executable, "-c", count], env=variables, stdout=subprocess.PIPE) as program:
        assert program.stdout.read() == b"1\n"
