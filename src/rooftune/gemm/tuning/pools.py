"""The worker processes of a run: compilers that work ahead of need, and benches that validate and time."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import (
    Baseline,
    Bench,
    Binary,
    Generator,
    KernelSource,
    Rejection,
    Solution,
    Timing,
    Validation,
    backend,
)
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.tuning.devices import Target
from rooftune.gemm.tuning.turns import turn_on
from rooftune.gemm.tuning.worker import Gone, Interrupted, Killed, Lost, Worker

COMPILE_SECONDS = 600.0
_MOST_CORES = 32
_MOST_LOSSES = 3


class Closable(Protocol):
    def close(self) -> None: ...


class Process(Closable, Protocol):
    """A `Worker`, here or in a cluster."""

    def start(self) -> None: ...

    def call(self, seconds: float, method: str, *arguments: object) -> Any: ...

    def stop(self) -> None: ...


Member = TypeVar("Member", bound=Closable)
Outcome = TypeVar("Outcome")


def cores() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, _MOST_CORES)


class Pool(Generic[Member]):
    """A thread pool with one worker for each thread. Workers are reused last in, first out, so few processes start."""

    def __init__(self, members: Sequence[Member], on_loss: Callable[[str], None] = lambda _: None) -> None:
        self.threads = ThreadPoolExecutor(len(members))
        self._members, self._on_loss = members, on_loss
        self._losses = dict.fromkeys(members, 0)  # in a row
        self._idle = list(reversed(members))
        self._failure = ""  # why no more work can be done
        self._changed = threading.Condition()

    def run(self, work: Callable[[Member], Outcome]) -> Outcome:
        """Run `work` on a free worker, and again if that worker is lost. One that keeps failing is dropped."""
        while True:
            member = self._take()
            try:
                outcome = work(member)
            except Gone as error:
                self._give_back(member, error)
            except BaseException:
                self._give_back(member)
                raise
            else:
                self._give_back(member)
                return outcome

    def close(self) -> None:
        with self._changed:
            self._failure = "The run was stopped."
            self._changed.notify_all()
        self.threads.shutdown(wait=False, cancel_futures=True)
        for member in self._members:
            member.close()

    def _take(self) -> Member:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._failure)
            if self._failure:
                raise RooftuneError(self._failure)
            return self._idle.pop()

    def _give_back(self, member: Member, loss: Gone | None = None) -> None:
        with self._changed:
            is_down = loss and not isinstance(loss, Interrupted)
            self._losses[member] = self._losses[member] + 1 if is_down else 0
            if self._losses[member] < _MOST_LOSSES:
                self._idle.insert(0 if loss else len(self._idle), member)
            elif min(self._losses.values()) == _MOST_LOSSES:
                self._failure = f"No worker is left: {loss}. The same command goes on from the results so far."
            if loss and self._losses[member] <= 1 and not self._failure:
                self._on_loss(str(loss))
            self._changed.notify_all()


class Compilers:
    """Compiles each kernel once, in the order of the requests."""

    def __init__(self, target: Target, generator: Generator) -> None:
        self._generator = generator
        self._pool = Pool([Worker(_generator, target) for _ in range(cores())])
        self._kernels: dict[KernelSource, Future[Binary | Rejection]] = {}
        self._solutions: dict[Solution, list[Future[Binary | Rejection]]] = {}
        self._lock = threading.Lock()

    def ask(self, solutions: Iterable[Solution]) -> None:
        with self._lock:
            for solution in solutions:
                if solution not in self._solutions:
                    self._solutions[solution] = [self._future(kernel) for kernel in self._generator.kernels(solution)]

    def ask_for_kernels(self, kernels: Iterable[KernelSource]) -> None:
        """They go into the cache."""
        with self._lock:
            for kernel in kernels:
                self._future(kernel)

    def binaries(self, solution: Solution, seconds: float | None = None) -> Sequence[Binary] | Rejection:
        """Wait for the solution's kernels to compile. Raises TimeoutError after `seconds`."""
        self.ask([solution])
        binaries = []
        for future in self._solutions[solution]:
            if isinstance(result := future.result(seconds), Rejection):
                return result
            binaries.append(result)
        return binaries

    def close(self) -> None:
        self._pool.close()

    def _future(self, kernel: KernelSource) -> Future[Binary | Rejection]:
        if kernel not in self._kernels:
            self._kernels[kernel] = self._pool.threads.submit(self._compile, kernel)
        return self._kernels[kernel]

    def _compile(self, kernel: KernelSource) -> Binary | Rejection:
        try:
            result: Binary | Rejection = self._pool.run(lambda worker: worker.call(COMPILE_SECONDS, "compile", kernel))
        except Lost as error:
            return Rejection(f"the compiler failed: {error}")
        return result


class Unprepared(Exception):
    """A problem's inputs or reference could not be made, which is no solution's fault."""


class RemoteBench:
    """A back end's bench in a worker, which is replaced and set up again whenever a solution may have spoilt it."""

    def __init__(self, worker: Process, most_mismatches: int, killed: set[object], gpu_id: str) -> None:
        """`killed` is shared among benches. It holds the calls during which a process was killed."""
        self._worker, self._killed, self._gpu_id = worker, killed, gpu_id
        self._most_mismatches = most_mismatches
        self._problem: Problem | None = None
        self.passed: set[Solution] = set()  # since the problem was prepared

    def start(self) -> None:
        try:
            self._worker.start()
        except Killed as error:
            raise Gone(f"a worker was killed: {error}") from error

    def prepare(self, problem: Problem, seconds: float) -> None:
        if problem != self._problem:
            self._forget()
            self.start()
            try:
                self._call(problem, seconds, "prepare", problem)
            except (Lost, RooftuneError) as error:
                raise Unprepared(str(error)) from error
            self._problem = problem

    def validate(self, solution: Solution, binaries: Sequence[Binary], seconds: float) -> Validation:
        with self._guarded():
            result: Validation = self._call(solution, seconds, "validate", solution, binaries, self._most_mismatches)
        if result.passed:
            self.passed.add(solution)
        else:
            self._forget()  # It may have written over the inputs.
        return result

    def time(self, solutions: Sequence[Solution], duration: float, seconds: float) -> Sequence[Timing]:
        with self._guarded():
            timings: Sequence[Timing] = self._call(tuple(solutions), seconds, "time", solutions, duration)
        return timings

    def compare(self, solution: Solution, duration: float, seconds: float) -> Baseline | Rejection:
        """A crash or a hang here may be the vendor library's, so it does not count against the solution."""
        try:
            with self._guarded():
                result: Baseline | Rejection = self._call((solution, "compare"), seconds, "compare", solution, duration)
        except Lost as error:
            return Rejection(f"The comparison failed: {str(error).rstrip('.')}.")
        return result

    def close(self) -> None:
        self._worker.close()

    def _call(self, subject: object, seconds: float, method: str, *arguments: object) -> Any:
        """A kill may come from outside, so only a second one during the same call counts against the solution."""
        key = self._problem, subject
        try:
            with turn_on(self._gpu_id):
                return self._worker.call(seconds, method, *arguments)
        except (Gone, Killed) as error:
            self._forget()
            if isinstance(error, Gone) or key in self._killed:
                raise
            self._killed.add(key)
            raise Interrupted(f"a worker was killed: {error}") from error

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except RooftuneError as error:  # such as a driver's error, after which a context is of no use
            self._forget()
            self._worker.stop()
            raise Lost(str(error)) from error
        except Lost:
            self._forget()
            raise

    def _forget(self) -> None:
        self._problem = None
        self.passed = set()


def _generator(target: Target) -> Generator:
    os.nice(5)  # Compiling must not delay the process that times kernels.
    return backend(target.module).generator(target.device)


def make_bench(target: Target) -> Bench:
    return backend(target.module).bench(target.device, target.ordinal)
