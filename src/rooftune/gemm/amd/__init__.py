"""The AMD back end: see `rooftune.gemm.backend` for what each function must do, and docs/amd-gemm.md."""

from collections.abc import Sequence

from rooftune.errors import RooftuneError
from rooftune.gemm.amd.kinds import AmdGenerator
from rooftune.gemm.backend import Bench, Device, Generator, KernelSource, Launcher
from rooftune.gemm.problem.definition import ProblemType
from rooftune.hardware import amd
from rooftune.hardware.amd import MATRIX_CORES
from rooftune.hip import gpu_count

__all__ = ["bench", "bench_kernels", "detect", "generator", "gpu_id", "launcher", "typical"]


def detect(ordinal: int) -> Device | None:
    if ordinal >= gpu_count():
        return None
    from rooftune.hip.runtime import Gpu

    gpu = Gpu(ordinal)
    return Device(gpu.arch, gpu.name, gpu.cu_count, gpu.memory, present=True, ceilings=tuple(gpu.rated_ceilings))


def gpu_id(ordinal: int) -> str:
    return ""


def bench_kernels(type: ProblemType) -> Sequence[KernelSource]:
    return ()


def typical(arch: str) -> Device:
    arch = _supported(amd.plain_arch(arch))
    card = amd.CHIPS[arch].cards[0]
    return Device(arch, card.name, card.cu_per_gpu, card.memory_gib << 30)


def generator(device: Device) -> Generator:
    _supported(device.arch)
    return AmdGenerator(device)


def bench(device: Device, ordinal: int) -> Bench:
    if device.present:
        from rooftune.gemm.amd.on_gpu import HipBench

        return HipBench(ordinal)
    from rooftune.gemm.amd.emulated import EmulatedBench

    return EmulatedBench()


def launcher(device: Device, ordinal: int) -> Launcher:
    from rooftune.gemm.amd.on_gpu import HipLauncher

    return HipLauncher(ordinal)


def _supported(arch: str) -> str:
    if arch not in MATRIX_CORES:
        raise RooftuneError(f"rooftune has no GEMM kernels for {arch}. Give --arch one of {', '.join(MATRIX_CORES)}.")
    return arch
