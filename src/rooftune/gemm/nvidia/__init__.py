"""The NVIDIA back end: see `rooftune.gemm.backend` for what each function must do, and docs/gemm-kernels.md."""

from collections.abc import Sequence

from rooftune.cuda import devices
from rooftune.cuda.devices import uuid as gpu_id
from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Bench, Device, KernelSource, Launcher
from rooftune.gemm.nvidia.cards import typical
from rooftune.gemm.nvidia.kinds.solutions import NvidiaGenerator as generator
from rooftune.gemm.problem.definition import ProblemType
from rooftune.hardware.nvidia import rated_ceilings

__all__ = ["bench", "bench_kernels", "detect", "generator", "gpu_id", "launcher", "typical"]


def detect(ordinal: int) -> Device | None:
    if ordinal >= devices.count():
        return None
    gpu = devices.describe(ordinal)
    sm_count, memory = int(gpu.properties["sm_count"]), devices.memory_bytes(ordinal)
    ceilings = tuple(rated_ceilings(gpu.arch, gpu.name, gpu.properties))
    return Device(gpu.arch, gpu.name, sm_count, memory, present=True, ceilings=ceilings)


def bench(device: Device, ordinal: int) -> Bench:
    if not device.present:
        raise RooftuneError(
            f"Tuning for {device.arch} needs such a GPU, and this machine has none. "
            "Run it on one, or see what would be tuned with --dry-run."
        )
    from rooftune.gemm.nvidia.kinds.bench import NvidiaBench

    return NvidiaBench(device, ordinal)


def bench_kernels(type: ProblemType) -> Sequence[KernelSource]:
    from rooftune.gemm.nvidia import source
    from rooftune.gemm.nvidia.kinds import checker

    return [(checker if type.beyond_strided else source).check_kernel(type)]


def launcher(device: Device, ordinal: int) -> Launcher:
    from rooftune.gemm.nvidia.kinds.launcher import NvidiaLauncher

    return NvidiaLauncher(device, ordinal)
