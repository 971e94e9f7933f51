"""Validates and times the most promising candidates of each size, within a budget."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from rooftune.gemm.backend import Binary, Device, Rejection, Solution, Validation, digest_of
from rooftune.gemm.problem import contraction
from rooftune.gemm.problem.definition import Problem, ProblemType
from rooftune.gemm.tuning.journal import Journal, Trial
from rooftune.gemm.tuning.plan import SPARES, Task, TuningPlan
from rooftune.gemm.tuning.pools import Compilers, Pool, RemoteBench, Unprepared
from rooftune.gemm.tuning.results import Results
from rooftune.gemm.tuning.worker import Lost, TimedOut

_SECONDS_PER_SIZE, _SECONDS_PER_TIMING = 0.15, 0.012
_SECONDS_PER_COMPARISON = 0.1
_VENDOR_START_SECONDS = 60.0  # The vendor's library is large, and may load from a slow disk.
_PREPARE_SECONDS = 900.0
_HANG_FACTOR = 1000  # A kernel counts as hung after the least wait plus this many times its modelled time.
_EMULATED_HANG_FACTOR = 30_000  # One workgroup alone takes some 6,000 times as long there.
_LOOKAHEAD = 64  # sizes whose kernels are compiled ahead
_FIRST_WIDTHS = (1, 4)  # With a budget, every size gets a few candidates before any gets many.


@dataclass(frozen=True)
class Limits:
    candidates: int  # for each size
    hang_seconds: float  # the least wait before a solution counts as hung
    deadline: float = math.inf  # by time.monotonic
    first_only: frozenset[Task] = frozenset()  # the sizes that get one candidate


class Observer(Protocol):
    def started(self, earlier_results: int, workers: int) -> None: ...

    def lost(self, reason: str) -> None:
        """A worker is gone, and its work will be done again."""

    def visited(self, task: Task, results: Results) -> None:
        """New results for a size are in."""

    def failed(self, trial: Trial) -> None: ...


class Search:
    def __init__(
        self,
        plan: TuningPlan,
        device: Device,
        limits: Limits,
        journal: Journal,
        compilers: Compilers,
        benches: Pool[RemoteBench],
        observer: Observer,
    ) -> None:
        self.results = Results(plan)
        self._plan, self._limits, self._journal, self._observer = plan, limits, journal, observer
        self._compilers, self._benches = compilers, benches
        self._timed = device.present
        self._ranked: dict[Task, list[Solution]] = {}
        self._digests: dict[Solution, str] = {}
        self._probed: set[Solution] = set()
        self._costly: set[Solution] = set()  # These hung or crashed, and are not tried again at other sizes.

    def run(self, fallbacks: Sequence[Solution]) -> None:
        """Fill `results`. A library needs its probes and comparisons, so those run even past the deadline."""
        self._compilers.ask(fallbacks)
        probing = [self._benches.threads.submit(self._probe, solution) for solution in fallbacks]
        most = self._limits.candidates
        first = [width for width in _FIRST_WIDTHS if width < most and self._limits.deadline < math.inf]
        for width in (*first, most):
            self._sweep(width)
            _wait(probing)
            self._recall_failures()
            while checks := self._checks_of_winners():
                _wait([self._benches.threads.submit(check) for check in checks])
        usable = [each for each in fallbacks if each in self.results.probes and each not in self.results.failed]
        self.results.fallbacks = {solution.type: solution for solution in usable}

    def _sweep(self, width: int) -> None:
        """Bring every size to `width` candidates."""
        tasks = self._plan.tasks
        pending: list[list[Future[None]]] = []
        for position, task in enumerate(tasks):
            if position >= _LOOKAHEAD:
                self._finish(tasks[position - _LOOKAHEAD], pending[position - _LOOKAHEAD])
            pending.append(self._begin(task, 1 if task in self._limits.first_only else width))
        for task, futures in list(zip(tasks, pending, strict=True))[-_LOOKAHEAD:]:
            self._finish(task, futures)

    def _begin(self, task: Task, width: int) -> list[Future[None]]:
        if not task.problem.outputs:
            self.results.add(task, Trial(task.problem, self._plan.fallbacks[task.problem.type], "", Validation()))
            return []
        if task not in self._ranked:
            if self._left() <= 0 and not self._journal.has(task.problem):
                self.results.out_of_time = True
                return []
            self._ranked[task] = self._plan.ranked(task, self._limits.candidates * SPARES)
            self._recall(task)
        wanted = self._ranked[task][:width]
        if self._left() > 0:
            self._compilers.ask(wanted)
        # Timings must be interleaved on one bench. Emulated candidates can run on separate ones.
        shares = [slice(None)] if self._timed else [slice(place, place + 1) for place in range(len(wanted))]
        return [self._benches.threads.submit(self._visit, task, width, share) for share in shares]

    def _finish(self, task: Task, futures: Sequence[Future[None]]) -> None:
        _wait(futures)
        self._observer.visited(task, self.results)

    def _recall(self, task: Task) -> None:
        for solution in self._ranked[task]:
            trial = self._journal.find(task.problem, solution, self._digest(solution))
            if trial and (trial.timing or not self._timed or not trial.validation.passed):
                self._accept(task, replace(trial, solution=solution))

    def _recall_failures(self) -> None:
        """An earlier run may have seen a solution fail at a size for which it is no candidate now."""
        results = self.results
        for solution in dict.fromkeys(itertools.chain(results.probes, *results.trials.values())):
            if solution not in results.failed and (trial := self._journal.failure(solution, self._digest(solution))):
                self._accept(None, replace(trial, solution=solution))

    def _visit(self, task: Task, width: int, share: slice) -> None:
        known = self.results.trials.get(task, {})
        if task in self.results.skipped or all(each in known for each in self._ranked[task][:width]):
            return
        try:
            shortlist = self._shortlist(task, width)[share]
            if any(solution not in known for solution in shortlist):
                self._benches.run(lambda bench: self._measure(bench, task, shortlist))
        except TimeoutError:
            self.results.out_of_time = True
        except Unprepared as error:
            self.results.skipped[task] = str(error)

    def _shortlist(self, task: Task, width: int) -> list[Solution]:
        """The best `width` candidates that compile."""
        ranked = self._ranked[task]
        shortlist: list[Solution] = []
        for position, solution in enumerate(ranked):
            self._require_time()
            self._compilers.ask(ranked[position : position + width - len(shortlist)])
            if self._binaries(solution, self._left()):
                shortlist.append(solution)
            if len(shortlist) == width:
                break
        fallback = self._plan.fallbacks[task.problem.type]
        return shortlist or ([fallback] if self._binaries(fallback, self._left()) else [])

    def _measure(self, bench: RemoteBench, task: Task, solutions: Sequence[Solution]) -> None:
        known = self.results.trials.get(task, {})
        live = [solution for solution in solutions if solution not in known or known[solution].validation.passed]
        live = [solution for solution in live if solution not in self._costly]
        trials: dict[Solution, Trial] = {}
        # A failure resets the bench, and then those that passed before it must be loaded again.
        while waiting := [solution for solution in live if solution not in trials or solution not in bench.passed]:
            solution = next((each for each in waiting if each not in trials), waiting[0])
            trial = trials[solution] = self._validate(bench, task.problem, solution, budgeted=True)
            if not trial.validation.passed:
                live.remove(solution)
            if not trial.validation.passed or not self._timed:
                self._record(task, trial)
        if self._timed and live:
            self._time(bench, task, [trials[solution] for solution in live])

    def _time(self, bench: RemoteBench, task: Task, trials: Sequence[Trial]) -> None:
        solutions = [trial.solution for trial in trials]
        duration = _SECONDS_PER_SIZE + _SECONDS_PER_TIMING * len(trials)
        try:
            timings = bench.time(solutions, duration, duration + self._timeout(solutions, task.problem))
        except Lost as error:
            if len(trials) == 1:
                self._record(task, replace(trials[0], validation=Validation(fault=f"while it was timed, {error}")))
            else:
                for solution in solutions:  # One by one, to find the culprit.
                    self._measure(bench, task, [solution])
            return
        for trial, timing in zip(trials, timings, strict=True):
            self._record(task, replace(trial, timing=timing))
        self._compare(bench, task)

    def _uncompared_winner(self, task: Task) -> Trial | None:
        winner = self.results.winner(task)
        if not (winner and winner.timing and task.problem.type.has_baseline and task.problem.flops):
            return None
        is_settled = winner.baseline or task in self.results.uncompared
        return None if is_settled or not self._binaries(winner.solution) else winner

    def _compare(self, bench: RemoteBench, task: Task) -> None:
        """Time the winner anew beside the vendor's library. Its time so far is the least of many, and so is biased."""
        if not (winner := self._uncompared_winner(task)):
            return
        solution, problem = winner.solution, task.problem
        try:
            bench.prepare(problem, _PREPARE_SECONDS)
        except Unprepared as error:
            self.results.uncompared[task] = str(error)
            return
        if solution not in bench.passed:
            trial = self._validate(bench, problem, solution, budgeted=False)
            if not trial.validation.passed:
                self._record(task, trial)
                return
        result = bench.compare(
            solution, _SECONDS_PER_COMPARISON, _VENDOR_START_SECONDS + self._timeout([solution], problem)
        )
        if isinstance(result, Rejection):
            self.results.uncompared[task] = result.reason
        else:
            self._record(task, replace(winner, baseline=result))

    def _validate(self, bench: RemoteBench, problem: Problem, solution: Solution, *, budgeted: bool) -> Trial:
        """Where `budgeted`, raises TimeoutError at the deadline. Only an emulator is slow enough to be cut short."""
        if budgeted:
            self._require_time()
        binaries = self._binaries(solution)
        bench.prepare(problem, _PREPARE_SECONDS)
        timeout = self._timeout([solution], problem)
        wait = min(timeout, self._left()) if budgeted and not self._timed else timeout
        try:
            validation = bench.validate(solution, binaries, wait)
        except TimedOut as error:
            if wait < timeout:
                raise TimeoutError from error
            validation = Validation(fault=f"it hung: {error}")
        except Lost as error:
            validation = Validation(fault=str(error))
        return Trial(problem, solution, self._digest(solution), validation, resources=binaries[0].resources)

    def _checks_of_winners(self) -> list[Callable[[], None]]:
        """The probes that are due, or else the comparisons. Either can fail a winner, and its successor needs both."""
        if unprobed := self._unprobed_winners():
            return [partial(self._probe, solution) for solution in unprobed]
        uncompared = filter(self._uncompared_winner, self._plan.tasks)
        return [partial(self._benches.run, partial(self._compare, task=task)) for task in uncompared]

    def _unprobed_winners(self) -> list[Solution]:
        winners = (self.results.winner(task) for task in self._plan.tasks if task.problem.outputs)
        return list(dict.fromkeys(each.solution for each in winners if each and each.solution not in self._probed))

    def _probe(self, solution: Solution) -> None:
        """A library uses a solution at sizes that were not tuned, so check it on ragged edges with alpha and beta."""
        self._probed.add(solution)
        problem = next((each for each in probes(solution.type) if self._plan.generator.serves(solution, each)), None)
        if not self._binaries(solution) or problem is None:
            return
        if known := self._journal.find(problem, solution, self._digest(solution)):
            self._accept(None, replace(known, solution=solution))
            return
        trial = self._benches.run(lambda bench: self._validate(bench, problem, solution, budgeted=False))
        self._record(None, replace(trial, is_probe=True))

    def _record(self, task: Task | None, trial: Trial) -> None:
        self._journal.add(trial)
        self._accept(task, trial)

    def _accept(self, task: Task | None, trial: Trial) -> None:
        self.results.add(task, trial)
        if trial.validation.fault:
            self._costly.add(trial.solution)
        if not trial.validation.passed:
            self._observer.failed(trial)

    def _binaries(self, solution: Solution, seconds: float = math.inf) -> Sequence[Binary]:
        """The solution's compiled kernels, or none if the compiler rejects it."""
        result = self._compilers.binaries(solution, None if seconds == math.inf else seconds)
        if isinstance(result, Rejection):
            self.results.uncompiled[solution] = result.reason
            return []
        return result

    def _digest(self, solution: Solution) -> str:
        if solution not in self._digests:
            self._digests[solution] = digest_of(self._plan.generator.kernels(solution))
        return self._digests[solution]

    def _timeout(self, solutions: Iterable[Solution], problem: Problem) -> float:
        modelled = sum(self._plan.generator.estimate_us(solution, problem) for solution in solutions) / 1e6
        return self._limits.hang_seconds + (_HANG_FACTOR if self._timed else _EMULATED_HANG_FACTOR) * modelled

    def _left(self) -> float:
        return self._limits.deadline - time.monotonic()

    def _require_time(self) -> None:
        if self._left() <= 0:
            raise TimeoutError


def probes(kind: ProblemType) -> list[Problem]:
    """Small problems with partial tiles, from the least aligned to the most."""
    sizes = [(67, 35, 75), (80, 48, 208), (256, 256, 1024)]
    if kind.contraction:
        return [contraction.probe(kind, alpha=2.0, beta=-3.0)]
    if kind.grouped:
        return [Problem.of(kind, 72, 200, 328, 7, skew=200)]
    if kind.fused:
        return [Problem.of(kind, m, n, k) for m, n, k in sizes]
    batch = 1 if kind.scale_blocks else 2
    return [Problem.of(kind, m, n, k, batch, alpha=2.0, beta=-3.0) for m, n, k in sizes]


def _wait(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        future.result()
