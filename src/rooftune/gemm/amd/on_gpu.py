"""Launches, validates and times solutions through HIP."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial

from msgspec.structs import replace

from rooftune.errors import RooftuneError
from rooftune.gemm.amd.calls import NO_EXTRAS, NO_SCALES, Call
from rooftune.gemm.amd.design import Design
from rooftune.gemm.amd.kinds import lowering_for
from rooftune.gemm.amd.rocblas import Rocblas
from rooftune.gemm.amd.source import kernel_names
from rooftune.gemm.backend import (
    Baseline,
    Binary,
    Extras,
    GemmLaunch,
    Packed,
    Rejection,
    Scales,
    Solution,
    Timing,
    Validation,
)
from rooftune.gemm.lowering.copies import THREADS, Arguments, Copy
from rooftune.gemm.lowering.launch import CopyLaunch, LoweredLaunch
from rooftune.gemm.native.packing import Geometry, Vendor, pack, packed_step
from rooftune.gemm.native.templates import Capture, Dispatch, Kernel, templates
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.reference import GUARD_BYTES, epilogue_arguments
from rooftune.gemm.samples import median_and_spread
from rooftune.gemm.scattered import operands_of
from rooftune.hip.runtime import Buffer, Event, Gpu, HipError, HipFunction, Module

_EVICTION_BYTES = 512 << 20  # twice the largest cache, which is the MI300's
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 200
_LEAST_US = 0.001
_POISON = 0xFF


class HipLaunch:
    def __init__(self, gpu: Gpu, call: Call, kernels: Sequence[HipFunction]) -> None:
        self._gpu, self._call, self._kernels = gpu, call, kernels
        self.workspace = call.workspace

    def __call__(
        self,
        a: int,
        b: int,
        c: int,
        d: int,
        alpha: float,
        beta: float,
        workspace: int,
        stream: int,
        scales: Scales = NO_SCALES,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        launches = self._call.launches(a, b, c, d, alpha, beta, workspace, scales, extras)
        with self._gpu.current():
            for kernel, launch in zip(self._kernels, launches, strict=False):  # Stream-K may need no reduction.
                kernel.launch(launch.workgroups, launch.threads, launch.arguments, stream)

    def packed(self, a: int, b: int, c: int, d: int, alpha: float, beta: float) -> Packed:
        def capture(addresses: Sequence[int], _alpha: float, _beta: float, stream: Capture) -> None:
            a, b, c, d, workspace, _ = addresses
            for launch in self._call.launches(a, b, c, d, alpha, beta, workspace):
                geometry = Geometry(launch.workgroups, launch.threads)
                stream.dispatches.append(Dispatch(Kernel(b"", ""), geometry, launch.arguments))

        if not (found := templates(capture, None)):
            raise RooftuneError("Its launch cannot be packed.")
        steps = [
            packed_step(int(kernel.handle), each.geometry, slots, each.arguments)
            for kernel, (each, slots) in zip(self._kernels, found, strict=False)
        ]
        return pack(self._gpu.ordinal, steps, Vendor.amd)


class HipLauncher:
    def __init__(self, ordinal: int) -> None:
        self.gpu = Gpu(ordinal)
        self._modules: dict[bytes, Module] = {}

    def bind(self, solution: Solution, binaries: Sequence[Binary], problem: Problem) -> GemmLaunch:
        lowering = lowering_for(problem)
        call = Call(Design.of(solution), lowering.gemm if lowering else problem)
        kernels = [self._kernel(binaries[0], name) for name in kernel_names(call.design, call.problem.type)]
        gemm = HipLaunch(self.gpu, call, kernels)
        return LoweredLaunch(lowering, gemm, partial(self._bind_copy, binaries[-1])) if lowering else gemm

    def _bind_copy(self, binary: Binary, copy: Copy) -> CopyLaunch:
        kernel, blocks = self._kernel(binary, copy.kernel), copy.blocks

        def launch(arguments: Arguments, stream: int) -> None:
            with self.gpu.current():
                kernel.launch(blocks, THREADS, bytes(arguments), stream)

        return launch

    def _kernel(self, binary: Binary, name: str) -> HipFunction:
        image = binary.files[".hsaco"]
        with self.gpu.current():
            if image not in self._modules:
                self._modules[image] = Module(image)
            return self._modules[image].kernel(name)


class HipBench:
    def __init__(self, ordinal: int) -> None:
        self._launcher = HipLauncher(ordinal)
        self._launcher.gpu.make_current()
        self._eviction = Buffer(_EVICTION_BYTES)
        self._workspace = Buffer(2 * GUARD_BYTES)
        self._owned = ExitStack()
        self._launches: dict[Solution, GemmLaunch] = {}

    def prepare(self, problem: Problem) -> None:
        self._owned.close()
        self._launches = {}
        self._resize_workspace(0)
        self._operands = operands_of(problem, remembers=True)
        self._buffers: dict[str, Buffer] = {}
        for name, array in self._operands.buffers.items():
            try:
                self._buffers[name] = self._owned.enter_context(Buffer(array.nbytes))
            except HipError as error:
                raise RooftuneError(f"The GPU has no room for {problem.label}: {error} Free its memory.") from error
            self._buffers[name].upload(array)
        self._at = {name: buffer.address + self._operands.first(name) for name, buffer in self._buffers.items()}
        for name, table in self._operands.tables(self._at).items():
            buffer = self._owned.enter_context(Buffer(table.nbytes))
            buffer.upload(table)
            self._at[name] = buffer.address
        self._operands.check(self._operands.buffers["d"], 0)  # The reference is computed now, for all solutions.

    def validate(self, solution: Solution, binaries: Sequence[Binary], most_mismatches: int) -> Validation:
        launch = self._launches[solution] = self._launcher.bind(solution, binaries, self._operands.problem)
        if launch.workspace + 2 * GUARD_BYTES > self._workspace.size:
            self._resize_workspace(launch.workspace)
        outputs = {name: self._buffers[name] for name in ("d", "aux") if name in self._buffers}
        for name, buffer in outputs.items():
            buffer.upload(self._operands.buffers[name])
        self._workspace.fill(_POISON)
        self._run(launch)
        written = {name: buffer.download(0, buffer.size) for name, buffer in outputs.items()}
        validation = self._operands.check(written["d"], most_mismatches, aux=written.get("aux"))
        guards = (self._workspace.download(start, GUARD_BYTES) for start in (0, GUARD_BYTES + launch.workspace))
        if any((guard != _POISON).any() for guard in guards):
            return replace(validation, fault="wrote outside its workspace")
        return validation

    def time(self, solutions: Sequence[Solution], seconds: float) -> Sequence[Timing]:
        return self._time([partial(self._run, self._launches[solution]) for solution in solutions], seconds)

    def compare(self, solution: Solution, seconds: float) -> Baseline | Rejection:
        problem, at = self._operands.problem, self._at
        if problem.type.contraction:
            return Rejection("rocBLAS has no contractions.")
        try:
            vendor = partial(self._rocblas.gemm, problem, at["a"], at["b"], at["d"])
            vendor()
        except RooftuneError as error:
            return Rejection(str(error))
        timings = self._time([vendor, partial(self._run, self._launches[solution])], seconds)
        vendor_us, our_us = (round(max(each.time_us, _LEAST_US), 3) for each in timings)
        return Baseline.of(self._rocblas.name, vendor_us, our_us)

    @cached_property
    def _rocblas(self) -> Rocblas:
        return Rocblas()

    def _time(self, callers: Sequence[Callable[[], None]], seconds: float) -> Sequence[Timing]:
        """Each sample is one call on cold caches."""
        deadline = time.monotonic() + seconds
        samples: list[list[float]] = [[] for _ in callers]
        with Event() as start, Event() as end:
            for turn in range(_MOST_ROUNDS + 1):
                for enqueue, times in zip(callers, samples, strict=True):
                    self._eviction.fill(0)  # It also keeps the GPU busy while the host queues the call.
                    start.record()
                    enqueue()
                    end.record()
                    times.append(end.seconds_since(start) * 1e6)
                if turn >= _FEWEST_ROUNDS and time.monotonic() >= deadline:
                    break
        return [Timing(*median_and_spread(times)) for times in samples]

    def _run(self, launch: GemmLaunch) -> None:
        at, problem, workspace = self._at, self._operands.problem, self._workspace.address + GUARD_BYTES
        extras = epilogue_arguments(at) if problem.type.has_extras else ()
        launch(at["a"], at["b"], at["c"], at["d"], *problem.scalars, workspace, 0, *extras)

    def _resize_workspace(self, size: int) -> None:
        self._workspace.close()
        self._workspace = Buffer(size + 2 * GUARD_BYTES)
