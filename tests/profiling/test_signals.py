"""Each signal reaches the program once, however it is sent."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
import tty
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(60)

# The wake-up descriptor gets a byte for every delivery, even where Python would run the handler once for two.
COUNTER = """
import os, signal, sys
if sys.argv[1] == "own-group": os.setpgid(0, 0)
source, sink = os.pipe(); os.set_blocking(sink, False); signal.set_wakeup_fd(sink)
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM: signal.signal(number, lambda *_: None)
print("pid", os.getpid(), flush=True)
while (number := os.read(source, 1)[0]) != signal.SIGALRM: print("got", number, flush=True)
"""
RUNNER = """
import sys
from rooftune.record import process
outcome = process.run([sys.executable, "-Sc", *sys.argv[1:]], {})
print("end", outcome.status, outcome.was_cut_short)
"""


def command(group="same-group"):
    return [sys.executable, "-c", RUNNER, COUNTER, group]


def next_line(output, start):
    return next(line.partition(start)[2].split() for line in output if start in line)


def children(parent):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_bytes().rpartition(b") ")[2].split()[1]) == parent:
                found.append(int(path.parent.name))
    return found


@contextmanager
def started(group="same-group"):
    """A test that fails would otherwise wait for ever for its runner."""
    with subprocess.Popen(command(group), stdout=subprocess.PIPE, text=True, process_group=0) as runner:
        try:
            yield runner
        except BaseException:
            for pid in [*children(runner.pid), runner.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            raise


def like_timeout(pid, number):
    os.kill(pid, number)
    time.sleep(0.01)  # On a busy machine, the first is handled before the second is sent.
    os.killpg(pid, number)


def like_systemd(pid, number):
    for each in [pid, *children(pid)]:
        os.kill(each, number)


@pytest.mark.parametrize("group", ["same-group", "own-group"])
@pytest.mark.parametrize("send", [os.kill, os.killpg, like_timeout, like_systemd])
def test_a_signal_arrives_once(send, group):
    with started(group) as runner:
        next_line(runner.stdout, "pid")
        for number in signal.SIGINT, signal.SIGUSR1, signal.SIGTERM:
            send(runner.pid, number)
            assert runner.stdout.readline() == f"got {number}\n"
        runner.send_signal(signal.SIGALRM)
        assert runner.stdout.read() == "end 0 True\n"


def test_a_witness_that_gets_no_processor_in_time_causes_no_second_signal():
    with started() as runner:
        (program,) = next_line(runner.stdout, "pid")
        witnesses = set(children(runner.pid)) - {int(program)}
        for pid in witnesses:
            os.kill(pid, signal.SIGSTOP)
        os.killpg(runner.pid, signal.SIGUSR1)
        time.sleep(0.4)
        for pid in witnesses:
            os.kill(pid, signal.SIGCONT)
        runner.send_signal(signal.SIGALRM)
        assert runner.stdout.read() == f"got {signal.SIGUSR1}\nend 0 False\n"


def test_typed_interrupts_never_kill_a_program_that_handles_them():
    pid, terminal = pty.fork()
    if not pid:
        os.execv(sys.executable, command())
    with os.fdopen(terminal) as output:
        next_line(output, "pid")
        settings = termios.tcgetattr(terminal)
        settings[tty.LFLAG] &= ~termios.ECHO  # The echo of Ctrl-C may land in the middle of the program's line.
        termios.tcsetattr(terminal, termios.TCSANOW, settings)
        for _ in range(4):
            os.write(terminal, b"\x03")
            assert next_line(output, "got") == ["2"]
        os.kill(pid, signal.SIGALRM)
        assert next(output).split() == ["end", "0", "False"]
        assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_job_stops_and_continues_as_a_whole(send):
    with started() as runner:
        (program,) = next_line(runner.stdout, "pid")
        send(runner.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(runner.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        assert ") T " in Path(f"/proc/{program}/stat").read_text()
        send(runner.pid, signal.SIGCONT)
        runner.send_signal(signal.SIGALRM)
        assert runner.stdout.read() == "end 0 False\n"


@pytest.mark.parametrize(("handler", "is_complete"), [("true", True), ("exit 130", False)])
def test_a_trace_is_complete_if_the_program_outlives_ctrl_c(tmp_path, handler, is_complete):
    script = f"trap '{handler}' INT; kill -INT 0; sleep 0.1"
    words = [sys.executable, "-m", "rooftune", "trace", "-o", tmp_path / "run", "--", "sh", "-c", script]
    subprocess.run(words, process_group=0, capture_output=True)
    assert json.loads((tmp_path / "run/run.json").read_text())["complete"] == is_complete
