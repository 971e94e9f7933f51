"""Runs the tuner: searches, and then writes the results and the library."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rooftune.errors import RooftuneError
from rooftune.files import NO_ROOM
from rooftune.gemm.backend import Rejection, Solution, backend
from rooftune.gemm.problem.operators import ACTIVATED, operator_of
from rooftune.gemm.tuning.devices import Target, alike
from rooftune.gemm.tuning.journal import Journal, Trial
from rooftune.gemm.tuning.output import check_folder, write_output
from rooftune.gemm.tuning.plan import Task, TuningPlan, footprint, require_room
from rooftune.gemm.tuning.pools import Compilers, Pool, Process, RemoteBench, Unprepared, cores, make_bench
from rooftune.gemm.tuning.referees import MakeReferee, Referee
from rooftune.gemm.tuning.results import Results
from rooftune.gemm.tuning.search import Limits, Observer, Search
from rooftune.gemm.tuning.worker import Worker

if TYPE_CHECKING:
    from rooftune.gemm.tuning.cluster import Cluster

_HANG_SECONDS = 20.0
_EMULATED_HANG_SECONDS = 900.0
_SEARCH_SHARE = 0.9  # of a budget; the rest is for probing the last winners and writing the library
_EMULATOR_COPIES = 4  # of the operands, in the memory of each worker


@dataclass(frozen=True)
class Options:
    candidates: int
    budget: float | None = None  # seconds
    started: float | None = None  # the time.monotonic at which the budget began, if that was before the call
    hang_seconds: float | None = None
    overwrite: bool = False
    all_gpus: bool = False  # of the target's model, on this machine
    cluster: "Cluster | None" = None
    first_only: frozenset[Task] = frozenset()  # the sizes that get one candidate
    make_referee: MakeReferee | None = None  # for the problems that only PyTorch has a baseline for


def tune(plan: TuningPlan, target: Target, folder: Path, options: Options, observer: Observer) -> Results:
    limits = _limits(options, target)
    check_folder(folder, overwrite=options.overwrite)
    with _telling_of_a_full_disk(), ExitStack() as stack:
        workers = _workers(plan, target, options)
        killed: set[object] = set()
        members = [RemoteBench(worker, plan.most_mismatches, killed, gpu_id) for worker, gpu_id in workers]
        benches = Pool(members, observer.lost)
        stack.callback(benches.close)
        compilers = stack.enter_context(closing(Compilers(target, plan.generator)))
        fallbacks = _fallbacks(plan, target)
        compilers.ask(fallbacks[:1])
        if target.device.present and not options.cluster:
            for solution in fallbacks:
                compilers.ask_for_kernels(backend(target.module).bench_kernels(solution.type))
        compilers.ask(fallbacks)
        benches.run(RemoteBench.start)  # Whatever is missing shows now, before anything is written.
        compilers.binaries(fallbacks[0])
        problems = {task.problem for task in plan.tasks}
        # The journal closes first, so that stopping the workers is not recorded as a failure of their solutions.
        journal = stack.enter_context(closing(Journal(folder, target.device, problems, overwrite=options.overwrite)))
        observer.started(journal.count, len(workers))
        search = Search(plan, target.device, limits, journal, compilers, benches, observer)
        try:
            search.run(fallbacks)
        except Unprepared as error:
            raise RooftuneError(f"Not even a small problem runs on the {target.device.name}: {error}") from error
        # The launch table and the referee need the GPU, which may be full, or admit only one process.
        benches.close()
        write_output(folder, target, search.results, compilers)
        if options.make_referee and (waiting := _without_baseline(search.results)):
            with closing(Referee(options.make_referee, folder, target, math.inf)) as referee:
                _compare_operators(waiting, referee, search.results, journal)
            write_output(folder, target, search.results, compilers)
        return search.results


def _without_baseline(results: Results) -> dict[Task, Trial]:
    """The winners that only an operator of PyTorch's can be compared with.

    One with an activation that lost gets a second trial, since the vendor's library was spared the activation.
    """
    winners = {task: results.winner(task) for task in results.plan.tasks if operator_of(task.problem)}
    return {task: winner for task, winner in winners.items() if winner and not _is_settled(winner)}


def _is_settled(winner: Trial) -> bool:
    return bool(winner.baseline and (winner.baseline.is_beaten or operator_of(winner.problem) != ACTIVATED))


def _compare_operators(winners: dict[Task, Trial], referee: Referee, results: Results, journal: Journal) -> None:
    for task, winner in winners.items():
        if isinstance(outcome := referee.call("compare_operator", task.problem), Rejection):
            results.left_to_pytorch[task] = outcome.reason
        else:
            journal.add(trial := replace(winner, baseline=outcome))
            results.add(task, trial)


@contextmanager
def _telling_of_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM or not error.filename:
            raise
        raise RooftuneError(
            f"{error.filename} could not be written: {error.strerror}. An earlier library there is unharmed. "
            "Make room, and repeat the command, without --overwrite, to go on from the results so far."
        ) from error


def _limits(options: Options, target: Target) -> Limits:
    hang_seconds = options.hang_seconds or (_HANG_SECONDS if target.device.present else _EMULATED_HANG_SECONDS)
    budget = math.inf if options.budget is None else options.budget
    deadline = (options.started or time.monotonic()) + budget * _SEARCH_SHARE
    return Limits(options.candidates, hang_seconds, deadline, options.first_only)


def _workers(plan: TuningPlan, target: Target, options: Options) -> Sequence[tuple[Process, str]]:
    """With their GPUs' ids. Each size is timed on one GPU, so no more GPUs are used than there are sizes."""
    problems = [task.problem for task in plan.tasks]
    largest = max(1, *map(footprint, problems))
    if options.cluster:
        return [(worker, "") for worker in options.cluster.workers(make_bench, _EMULATOR_COPIES * largest)]
    if target.device.present:
        gpus = alike(target)[: len(problems)] if options.all_gpus else [target]
        return [(Worker(make_bench, gpu), gpu.gpu_id) for gpu in gpus]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _EMULATOR_COPIES
    require_room(problems, memory, "this machine's emulator")
    return [(Worker(make_bench, target), "") for _ in range(min(cores(), memory // largest))]


def _fallbacks(plan: TuningPlan, target: Target) -> list[Solution]:
    """The solutions that serve any size. A real GPU gets every op(A) and op(B), since programs use them all."""
    kinds = list(plan.fallbacks)
    if target.device.present:
        kinds += [layout for kind in plan.fallbacks for layout in kind.layouts]
    solutions = map(plan.generator.fallback, dict.fromkeys(kinds))
    return [solution for solution in solutions if not isinstance(solution, Rejection)]
