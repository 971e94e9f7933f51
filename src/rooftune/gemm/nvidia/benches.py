"""Validates and times solutions on the GPU."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial

from rooftune.cuda import nvml
from rooftune.cuda.driver import Buffer, CudaError, Event, Graph, Module, Stream, free_bytes
from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline, Binary, Device, GemmLaunch, Rejection, Solution, Timing, Validation
from rooftune.gemm.nvidia.checker import GUARD_BYTES, BaseChecker, Checker, GroupChecker, guarded_bytes
from rooftune.gemm.nvidia.cublas import Cublas
from rooftune.gemm.nvidia.design import ceil_div
from rooftune.gemm.nvidia.fused.checker import FusionChecker, GroupedFusionChecker
from rooftune.gemm.nvidia.launchers import CudaLauncher
from rooftune.gemm.nvidia.source import check_kernel, compile_kernel
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.samples import median_and_spread

_CACHES_BETWEEN_USES = 2  # the traffic between two uses of one copy of the inputs, in sizes of L2
_MOST_CALLS = 64  # in one graph
_GRAPH_SECONDS = 1e-3  # enough to hide the cost of starting a graph
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 200
_SECONDS_BETWEEN_READINGS = 0.05
_SPACER_BYTES = 1 << 18  # read by the kernel that separates the calls of a comparison
_LEAST_US = 0.1  # Subtracting one noisy time from another must not give zero.
_SENSORS = {"temperature": 1, "sm_clock": 1e6, "memory_clock": 1e6, "power": 1}  # with the divisors for Timing's units

_Enqueue = Callable[[int], None]  # It enqueues one GEMM on the copy of the inputs that has the given number.


class CudaBench:
    def __init__(self, device: Device, ordinal: int) -> None:
        self._launcher = CudaLauncher(device, ordinal)
        gpu = self._launcher.gpu
        gpu.make_current()
        self._stream = Stream().handle
        self._sensors: dict[str, Callable[[], float | None]] = {}
        with suppress(RooftuneError):  # A container may not offer NVML.
            self._sensors = {name: read for (name, _), read in nvml.sensors(gpu.uuid).items() if name in _SENSORS}
        self._eviction = Buffer(_CACHES_BETWEEN_USES * gpu.l2_bytes)
        self._eviction.fill(0, self._stream)
        self._spacer = Buffer(_SPACER_BYTES)
        self._spacer.fill(0, self._stream)
        self._workspace = Buffer(2 * GUARD_BYTES)
        self._checker: BaseChecker | None = None
        self._launches: dict[Solution, GemmLaunch] = {}

    @property
    def checker(self) -> BaseChecker:
        assert self._checker, "prepare comes first"
        return self._checker

    def prepare(self, problem: Problem) -> None:
        if self._checker:
            self._checker.close()
        self._checker, self._launches = None, {}
        self._resize_workspace(0)
        copies = min(1 + ceil_div(self._eviction.size, max(problem.bytes, 1)), _MOST_CALLS)
        checker = self._checker_of(problem)
        size, reference = sum(map(guarded_bytes, checker.matrices(problem))), checker.reference_bytes(problem)
        room = free_bytes() - reference
        if size > room:
            raise RooftuneError(
                f"{problem.label} needs {(size + reference) / 1e9:,.1f} GB with its reference, and the GPU "
                f"has {free_bytes() / 1e9:,.1f} GB free. Tune a smaller size of the same kind."
            )
        if problem.bytes > self._eviction.size:
            copies = 1 + (2 * size < room // 2)
        try:
            self._checker = checker(problem, self._check_kernels(problem), self._stream, min(copies, room // size))
        except CudaError as error:
            raise RooftuneError(f"The inputs of {problem.label} could not be made: {error}") from error

    def validate(self, solution: Solution, binaries: Sequence[Binary], most_mismatches: int) -> Validation:
        launch = self._launcher.bind(solution, binaries, self.checker.problem)
        if launch.workspace + 2 * GUARD_BYTES > self._workspace.size:
            self._resize_workspace(launch.workspace)
        validation = self.checker.validate(launch, self._workspace, most_mismatches)
        if validation.passed:
            self._launches[solution] = launch
        return validation

    def time(self, solutions: Sequence[Solution], seconds: float) -> Sequence[Timing]:
        return self._time([self._caller(solution) for solution in solutions], seconds)

    def compare(self, solution: Solution, seconds: float) -> Baseline | Rejection:
        """Each call follows a small unrelated kernel, as in a model, and that kernel's own time is subtracted.

        Back to back, our kernels overlap their start with the previous one, which would flatter them.
        """
        checker, vendor = self.checker, self._call_vendor

        def after_spacer(enqueue: _Enqueue, copy: int) -> None:
            checker.read_through(self._spacer)
            enqueue(copy)

        try:
            vendor(0)  # cuBLAS loads its kernels at the first call, which should not happen during a capture.
        except RooftuneError as error:
            return Rejection(str(error))
        sides = vendor, self._caller(solution), lambda copy: None
        *timings, spacer = self._time([partial(after_spacer, side) for side in sides], seconds)
        vendor_us, our_us = (round(max(each.time_us - spacer.time_us, _LEAST_US), 3) for each in timings)
        return Baseline.of(self._cublas.name, vendor_us, our_us)

    @cached_property
    def _cublas(self) -> Cublas:
        return Cublas(self._stream)

    def _checker_of(self, problem: Problem) -> type[BaseChecker]:
        if problem.type.fused:
            return GroupedFusionChecker if problem.type.grouped else FusionChecker
        return GroupChecker if problem.type.grouped else Checker

    def _call_vendor(self, copy: int) -> None:
        checker = self.checker
        if type(checker) is not Checker:
            raise RooftuneError("cuBLAS has no such GEMM.")
        self._cublas.gemm(checker.problem, checker.a.first(copy), checker.b.first(copy), checker.d.first(copy))

    def _caller(self, solution: Solution) -> _Enqueue:
        return partial(self.checker.run, self._launches[solution], self._workspace)

    def _time(self, callers: Sequence[_Enqueue], seconds: float) -> Sequence[Timing]:
        deadline = time.monotonic() + seconds
        with ExitStack() as stack:
            replays = [self._capture(caller, stack) for caller in callers]
            readings: dict[str, list[float]] = {name: [] for name in _SENSORS}
            next_reading = 0.0
            for turn in range(_MOST_ROUNDS + 1):
                # Each round starts with another solution, so that none always follows the pause between rounds.
                for index in range(len(replays)):
                    replays[(turn + index) % len(replays)].enqueue(self.checker, self._eviction, self._stream)
                if time.monotonic() >= next_reading:
                    for name, read in self._sensors.items():  # The GPU is still working at this point.
                        if (value := read()) is not None:
                            readings[name].append(value / _SENSORS[name])
                    next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS
                for replay in replays:
                    replay.collect()
                if turn >= _FEWEST_ROUNDS and time.monotonic() >= deadline:
                    break
            medians = [statistics.median(values) if values else None for values in readings.values()]
            return [Timing(*replay.call_us_and_spread(), *medians) for replay in replays]

    def _check_kernels(self, problem: Problem) -> Module:
        binary = compile_kernel(check_kernel(problem.type), self._launcher.card.target)
        if isinstance(binary, Rejection):
            raise RooftuneError(binary.reason)
        return self._launcher.module(binary)

    def _resize_workspace(self, size: int) -> None:
        self._workspace.close()
        self._workspace = Buffer(size + 2 * GUARD_BYTES)

    def _capture(self, caller: _Enqueue, stack: ExitStack) -> "_Replay":
        def enqueue() -> None:
            for copy in range(calls):
                caller(copy)

        # All solutions get the same number of calls, so that the cost of starting a graph favours none.
        problem, card = self.checker.problem, self._launcher.card
        rate = 2 * card.multiply_adds(problem.type.input.part) * card.sm_count * card.clock_mhz
        least_us = max(problem.flops / rate, problem.bytes / card.bytes_per_us, 1)
        calls = min(ceil_div(round(_GRAPH_SECONDS * 1e6), round(least_us)), _MOST_CALLS)
        graph = stack.enter_context(Graph(self._stream, enqueue))
        return _Replay(graph, calls, stack.enter_context(Event()), stack.enter_context(Event()))


class _Replay:
    """A graph of calls to one solution, each on another copy of the inputs, and the times of its replays."""

    def __init__(self, graph: Graph, calls: int, start: Event, end: Event) -> None:
        self._graph, self._calls, self._start, self._end = graph, calls, start, end
        self._samples_us: list[float] = []

    def enqueue(self, checker: BaseChecker, eviction: Buffer, stream: int) -> None:
        checker.read_through(eviction)  # this also keeps the GPU busy while the host submits the graph
        self._start.record(stream)
        self._graph.replay(stream)
        self._end.record(stream)

    def collect(self) -> None:
        self._samples_us.append(self._end.seconds_since(self._start) * 1e6)

    def call_us_and_spread(self) -> tuple[float, float]:
        median, spread = median_and_spread(self._samples_us)
        return median / self._calls, spread
