"""Records on NVIDIA GPUs, through libraries that the CUDA driver injects into the program."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rooftune.cuda.devices import uuid
from rooftune.errors import RooftuneError
from rooftune.record.counter_lists import Counter
from rooftune.record.host import pytorch
from rooftune.record.nvidia import ceilings, injection, one_warp, planner, tracing, windows
from rooftune.record.nvidia.perfworks import ChipCounters
from rooftune.record.nvidia.selector import selecting
from rooftune.record.ranks import GUEST_ENVIRONMENT
from rooftune.record.raw.profile import counter_spools
from rooftune.record.raw.profile.layout import MOST_LAUNCHES, SMALL_LAUNCHES, PlannedPass, ProfilePlan, run_folder
from rooftune.record.raw.spool import find_spools
from rooftune.record.raw.trace.layout import PYTORCH
from rooftune.record.recorder import GpuTracing, InstructionCollector, Invocation, Prerequisite, Recorder, installed
from rooftune.run import store
from rooftune.run.info import Ceiling, Device
from rooftune.run.recording import Recording
from rooftune.run.schema import COUNTERS

SLOW_START_SECONDS = 5

_WARPS = "sm__warps_launched.sum"
_TRIAL_SECONDS = 120


class NvidiaRecorder(Recorder):
    replays = ("application", "kernel", "none")
    is_injected = True

    def arch(self) -> str:
        return injection.recordable_devices()[0].arch

    def pack(self, arch: str, wanted: Sequence[str], named: Sequence[str]) -> tuple[list[PlannedPass], dict[str, str]]:
        chip = ChipCounters(arch)
        packing = planner.pack(chip, [*wanted, *named])
        for name in named:
            if name in packing.unknown:
                chip.check(name)
        return packing.passes, dict.fromkeys(packing.unknown, f"{chip.arch} has no such counter")

    def prepare(self, plan: ProfilePlan) -> list[Device]:
        if plan.request.instructions:
            injection.find_nvdisasm()
        injection.environment("counters")
        devices = injection.recordable_devices()
        if ChipCounters(plan.arch).arch not in (present := [device.arch for device in devices]):
            raise RooftuneError(f"This machine's GPU is {present[0]}, not {plan.arch}. Leave out --arch.")
        plan.device_uuids = [uuid(device.id) for device in devices]
        return devices

    @contextmanager
    def counting(self, plan: ProfilePlan, run: int, folder: Path) -> Iterator[Invocation]:
        sets = (plan.multiplexed() if plan.may_multiplex and run == 0 else plan).settings(run)
        (folder / "passes.txt").write_text("".join(" ".join(names) + "\n" for names in sets))
        if plan.is_bounded:  # See native/counters/bounds.h. With one set, the choice must be the same in every run.
            outlasts_windows = plan.request.windows.has_end and not plan.request.terminate  # It may run for hours.
            patience = 0 if outlasts_windows and plan.may_multiplex else SLOW_START_SECONDS
            slow_ms = round((time.time() + patience) * 1000) if len(sets) > 1 and not plan.request.replay else 0
            bounds = (SMALL_LAUNCHES, slow_ms, len(plan.settings(run)), MOST_LAUNCHES)
            (folder / "bounds.txt").write_text(" ".join(map(str, bounds)))
        environment = injection.environment("counters") | injection.counter_lock_environment()
        environment["ROOFTUNE_COUNTERS"] = str(folder)
        # XLA updates its graphs in ways that keep them from being taken apart. Without them it runs the same kernels.
        environment["XLA_FLAGS"] = f"--xla_gpu_enable_command_buffer= {os.environ.get('XLA_FLAGS', '')}".strip()
        environment |= pytorch.environment(folder / PYTORCH, marks_only=run > 0)
        request, first_run = plan.request, run_folder(folder.parents[1], 0)
        with selecting(request.kernels, request.dispatches) as selection:
            whole = Invocation(request.command, environment | selection | GUEST_ENVIRONMENT)
            with windows.within(whole, request.windows, folder, first_run, terminate=request.terminate) as invocation:
                yield invocation

    def launches(self, folder: Path) -> int | None:
        return sum(counter_spools.launch_count(spool) for spool in find_spools(folder))

    def launched_nothing(self, folder: Path) -> bool:
        return not any(note["kind"] == "launched" for spool in find_spools(folder) for note in spool.notes())

    def obstacle(self, folder: Path) -> str | None:
        return counter_spools.obstacle(find_spools(folder))

    def instruction_collector(self, plan: ProfilePlan, run: Path, counted: Recording) -> InstructionCollector:
        from rooftune.record.nvidia.instructions.steps import NvidiaCollector

        return NvidiaCollector(plan, run, counted)

    def tracing(self, counters: Sequence[Counter], counter_hz: int, flags: Sequence[str] = ()) -> GpuTracing:
        return tracing.prepare(counters, counter_hz)

    def measure_device(self, ordinal: int) -> Device:
        return ceilings.measure_device(ordinal, anew=True)

    def ceilings(self, device: Device) -> list[Ceiling]:
        return ceilings.measure_device(device.id, anew=False).ceilings

    def describe_gpus(self) -> str:
        return ", ".join(f"{device.name} ({device.arch})" for device in injection.recordable_devices())

    def prerequisites(self, *, has_gpu: bool) -> Iterator[Prerequisite]:
        yield Prerequisite("CUPTI", "profile and trace on NVIDIA", injection.find_cupti)
        with suppress(RooftuneError):  # The row above reports a missing CUPTI.
            if has_gpu and injection.find_cupti():
                yield Prerequisite("counters", "metrics and findings on NVIDIA", _try_counters)
        yield Prerequisite("NVRTC", "roofline and tune on NVIDIA", _nvrtc_version)
        yield Prerequisite("nvdisasm", "profile --instructions on NVIDIA", injection.find_nvdisasm)
        sensors = "power, clocks and temperature on NVIDIA"
        yield Prerequisite("NVML", sensors, lambda: installed("nvidia", pynvml="nvidia-ml-py"))


def _nvrtc_version() -> str:
    from rooftune.cuda.compiler import compiler_version

    return compiler_version()


def _try_counters() -> str:
    """Profile one warp. Permissions, containers and other profilers can all deny counters, so only a trial tells."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        profile = [sys.executable, "-m", "rooftune", "profile", "-o", str(run), "--no-roof", "--counters", _WARPS]
        try:
            done = subprocess.run(
                [*profile, "--", sys.executable, "-m", one_warp.__name__], capture_output=True, timeout=_TRIAL_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise RooftuneError("A trial profile did not end. Another profiler may hold the counters.") from error
        if done.returncode:
            raise RooftuneError(f"A trial profile failed. {done.stderr.decode(errors='replace').strip()[-600:]}")
        recording = store.load(run)
        if _WARPS not in recording.counter_names() or recording.table(COUNTERS)[_WARPS].to_pylist() != [1]:
            raise RooftuneError(" ".join(recording.info.notes) or "A trial profile read a wrong counter value.")
    return "a trial profile read a counter correctly"
