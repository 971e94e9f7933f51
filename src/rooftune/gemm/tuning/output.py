"""The output folder of `tune`. A file there is replaced only if its content proves that rooftune wrote it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rooftune import locks
from rooftune.errors import RooftuneError
from rooftune.files import has_signature
from rooftune.gemm.backend import Binary, Rejection, Solution, digest_of
from rooftune.gemm.native.export import write_launch_table
from rooftune.gemm.problem.definition import ProblemType
from rooftune.gemm.runtime import stored
from rooftune.gemm.tuning.devices import Target
from rooftune.gemm.tuning.journal import JOURNAL
from rooftune.gemm.tuning.pools import Compilers
from rooftune.gemm.tuning.results import REJECTED, RESULTS, Results
from rooftune.hardware.vendor import is_arch
from rooftune.messages import tell

_LOCK = ".rooftune-tune.lock"
_SIGNATURES = {  # These must also match what earlier releases wrote.
    JOURNAL: rb'\{"version":\d+,"device":\{"arch":"[^"]*","name":"[^\n]*","multiprocessors":',
    stored.INDEX: rb'\{.*?"format":\s*"' + stored.FORMAT.encode() + b'"',
    RESULTS: rb"problem,m,n,k,batch,solution,validation,time_us,gflops,selected,[\w,]*,(note|vendor_speedup)\n",
    REJECTED: rb"problem,parameters,reason\n",
}


def holds_tuning(folder: Path) -> bool:
    """Whether `tune` has written a library to the folder, or has begun to."""
    return bool(stored.version_of(folder)) or has_signature(folder / JOURNAL, _SIGNATURES[JOURNAL])


def check_folder(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that `tune` may not write to, before any work is done."""
    if folder.exists() and not folder.is_dir():
        raise RooftuneError(f"{folder} is a file. Give -o a folder.")
    ours = _our_files(folder)
    if overwrite:
        return
    if stored.version_of(folder) > stored.VERSION:
        raise RooftuneError(
            f"{folder / stored.INDEX} is of a newer rooftune. Upgrade, or add --overwrite to replace it."
        )
    if ours and JOURNAL not in ours:
        raise RooftuneError(f"{folder / ours[0]} exists. Add --overwrite to replace it, or choose another folder.")


def write_output(folder: Path, target: Target, results: Results, compilers: Compilers) -> None:
    if stored.version_of(folder) and not any(map(results.winner, results.plan.tasks)):
        reason = next(iter(results.skipped.values()), "The budget ran out, or no kernel passed.")
        raise RooftuneError(f"No size was tuned, so the earlier library in {folder} is kept. {reason}")
    tables, binaries = _library(results, compilers)
    # The journal's lock may not reach other machines, and two writers would remove each other's kernels.
    with locks.holding(folder / _LOCK):
        _our_files(folder)  # Another program may have written here during the search.
        stored.write_library(folder, target.device, tables, binaries)
        results.write(folder)
        if is_arch(target.device.arch) and sys.platform == "linux":
            _write_launch_table(folder, target.ordinal)


def _write_launch_table(folder: Path, ordinal: int) -> None:
    """The library is whole without it."""
    try:
        write_launch_table(folder, gpu=ordinal)
    except RooftuneError as error:
        tell(f"{folder} has no launch table yet, which C programs need and `rooftune run` can make. {error}")


def _our_files(folder: Path) -> list[str]:
    """The names of the files that an earlier run wrote. Raises if anything else has one of our names."""
    ours = [name for name, signature in _SIGNATURES.items() if has_signature(folder / name, signature)]
    foreign = [name for name in _SIGNATURES if name not in ours and not _is_unused(folder / name)]
    kernels = folder / stored.KERNELS
    if kernels.is_symlink() or (kernels.exists() and not kernels.is_dir()):
        foreign.append(stored.KERNELS)
    if foreign:
        raise RooftuneError(
            f"{folder / foreign[0]} exists and is not as rooftune tune writes it, so it will not be replaced. "
            "Move it away, or choose another folder."
        )
    return ours


def _is_unused(path: Path) -> bool:
    """Whether the file is absent or empty. A run that is killed as it starts leaves an empty file."""
    return not os.path.lexists(path) or (path.is_file() and not path.is_symlink() and not path.stat().st_size)


def _library(results: Results, compilers: Compilers) -> tuple[list[stored.Table], dict[str, Binary]]:
    generator = results.plan.generator
    tasks = [task for task in results.plan.tasks if task.problem.outputs]
    winners = {task: trial for task in tasks if (trial := results.winner(task))}
    carried = dict.fromkeys([*(trial.solution for trial in winners.values()), *results.fallbacks.values()])
    tables: dict[ProblemType, stored.Table] = {}
    binaries: dict[str, Binary] = {}
    for solution in carried:
        fallback = results.fallbacks[solution.type].name if solution.type in results.fallbacks else None
        table = tables.setdefault(solution.type, stored.Table(solution.type, fallback, [], {}))
        kernels = generator.kernels(solution)
        names = [kernel.name for kernel in kernels]
        table.solutions[solution.name] = stored.StoredSolution(solution.parameters, names, digest_of(kernels))
        binaries |= zip(names, _compiled(solution, compilers), strict=True)
    for table in tables.values():
        table.failed = sorted(solution.name for solution in results.failed if solution.type == table.type)
    for task, winner in winners.items():
        problem = task.problem
        trials = [trial for trial in results.usable(task) if trial.solution in carried]
        times = {trial.solution.name: round(trial.timing.time_us, 3) for trial in trials if trial.timing}
        sizes = problem.m, problem.n, problem.k, problem.batch
        given = stored.given_fields(problem)
        size = stored.TunedSize(*sizes, winner.solution.name, times, given, winner.baseline, problem.indices)
        tables[problem.type].sizes.append(size)
    return list(tables.values()), binaries


def _compiled(solution: Solution, compilers: Compilers) -> Sequence[Binary]:
    binaries = compilers.binaries(solution)
    if isinstance(binaries, Rejection):  # It was validated in an earlier run, with another compiler.
        raise RooftuneError(f"{solution.name} no longer compiles: {binaries.reason}. Tune again with --overwrite.")
    return binaries
