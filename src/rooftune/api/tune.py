"""Generates, validates and times GEMM kernels."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rooftune.api.arguments import PathLike
from rooftune.errors import RooftuneError, inside
from rooftune.gemm.backend import Device, backend
from rooftune.gemm.inputs.fusion_cases import Candidates, Compared, ComparedTables
from rooftune.gemm.inputs.sources import read_inputs
from rooftune.gemm.tuning.devices import find_target
from rooftune.gemm.tuning.effort import Effort, usual_effort
from rooftune.gemm.tuning.plan import TuningPlan, make_plan
from rooftune.gemm.tuning.results import COLUMNS, Results
from rooftune.messages import tell
from rooftune.report.export.tables import Table
from rooftune.report.terminal import tuning
from rooftune.report.terminal.fusions import tell_candidates


@dataclass(frozen=True, repr=False)
class Tuning(Table):
    """A row for each kernel that was tried, or in a dry run for each size."""

    plan: TuningPlan
    device: Device
    effort: Effort
    results: Results | None
    fusions: Sequence[Compared] = ()
    """Each fusion of a compiled model at each size, with its time against Inductor's code, or why it has none."""
    tables: Sequence[ComparedTables] = ()
    """The same for the tables that a compiled model could store."""

    @property
    def skipped(self) -> dict[str, str]:
        """Each size that has no kernel, with the reason."""
        tasks = [task for task in self.plan.tasks if self.results and not self.results.winner(task)]
        reasons = self.results.skipped if self.results else {}
        return {f"{task.name} {task.problem.label}": reasons.get(task, "no kernel passed in time") for task in tasks}

    @property
    def failed(self) -> bool:
        """Whether a kernel gave a wrong result. The library holds none of those."""
        return bool(self.results and self.results.failed)


def tune(
    files: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    arch: str | None = None,
    dtype: str | None = None,
    out_dtype: str | None = None,
    budget: float | None = None,
    candidates: int | None = None,
    gpu: int | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    started: float | None = None,
) -> Tuning:
    """Build a library of the best kernels in `output`. The budget counts from `started`, a time.monotonic()."""
    started = started or time.monotonic()
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    if candidates is not None and candidates < 1:
        raise RooftuneError(f"--candidates is {candidates}. Give a number from 1 up.")
    if budget is not None and not budget > 0:
        raise RooftuneError(f"--budget is {budget:g}. Give a number of seconds above 0.")
    if cluster is not None and gpu is not None:
        raise RooftuneError("--gpu-id names a GPU of this machine, and --cluster uses the cluster's. Give only one.")
    request, compiled = read_inputs(paths, dtype, out_dtype), _candidates(paths)
    if output is None and not dry_run:
        raise RooftuneError("Give -o DIR, the folder for the results and the library, or --dry-run.")
    with ExitStack() as stack:
        joined = None
        if cluster is not None:
            from rooftune.gemm.tuning.cluster import connected

            joined = stack.enter_context(connected(cluster, arch))
        target = joined.target if joined else find_target(arch, gpu or 0)
        generator = backend(target.module).generator(target.device)
        with inside(", ".join(map(str, paths))):
            plan = make_plan(request, generator, target.device)
        effort = Effort(candidates) if candidates else usual_effort(plan, target.device)
        for note in joined.notes if joined else ():
            tell(note)
        tuning.tell_notes(plan, target.device, effort)
        tell_candidates(compiled)
        if dry_run or output is None:
            return Tuning(*tuning.plan_rows(plan), plan, target.device, effort, None)

        from rooftune.gemm.tuning import fusions
        from rooftune.gemm.tuning.tables import TableTuning
        from rooftune.gemm.tuning.tune import Options
        from rooftune.gemm.tuning.tune import tune as search
        from rooftune.torch import referee

        is_local = target.device.present and not joined
        if (compiled.chosen or compiled.tables) and not is_local:
            tell("Fusions are left out, since they are compared with Inductor's code on a GPU of this machine.")
        options = Options(
            effort.candidates,
            budget,
            started,
            overwrite=overwrite,
            all_gpus=gpu is None,
            cluster=joined,
            first_only=effort.first_only,
            make_referee=referee.make_referee if is_local else None,
        )
        chosen, tables = (compiled.chosen, compiled.tables) if is_local else ([], [])
        fused = fusions.FusionTuning(
            chosen, TableTuning(tables), generator, target, Path(output), referee.make_referee, referee.obstacle()
        )
        progress = partial(tuning.Progress, device=target.device)
        results = search(plan, target, Path(output), fused.plain_options(options), progress(plan))
        compared = fused.run(replace(options, candidates=candidates or fusions.CANDIDATES), progress)
    return Tuning(COLUMNS, list(results.rows()), plan, target.device, effort, results, *compared)


def _candidates(paths: Sequence[Path]) -> Candidates:
    """Reading a run takes pyarrow, which configs can do without."""
    if not (runs := [path for path in paths if path.is_dir()]):
        return Candidates([], [])
    from rooftune.gemm.inputs.compiled import read_candidates

    return read_candidates(runs)
