"""The passes that `profile` has on disk, finished or not, as one recording."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from rooftune.names import shorten
from rooftune.record.raw import unwritten
from rooftune.record.raw.profile import layout
from rooftune.record.raw.profile.layout import DURATION, Ending, ProfilePlan
from rooftune.record.raw.profile.operators import add_operators
from rooftune.record.raw.profile.program_run import ProgramRun
from rooftune.record.raw.profile.runs import current_plan, read_program_run
from rooftune.run import join, store
from rooftune.run.combine import placed
from rooftune.run.info import RunInfo
from rooftune.run.lending import UNLENT, UNTIMED, Launches, lend
from rooftune.run.multiplexing import TOO_FEW, join_multiplexed
from rooftune.run.recording import Recording
from rooftune.run.schema import COUNTERS
from rooftune.units import counted, percent

_RESUME = "Run the same command with --resume."
_UNSELECTED = "-d selected it in only some passes"
_MOST_NAMED = 12
_MOST_GAPS = 4
_NOTABLE_SHARE = 0.01


def read_raw(folder: Path, info: RunInfo) -> Recording:
    plan = current_plan(folder)
    recording = _read_passes(folder, info, plan)
    add_operators(recording, layout.run_folder(folder, 0))
    if plan and plan.request.instructions:
        _add_instructions(recording, layout.instructions_folder(folder), plan)
    return recording


def _add_instructions(recording: Recording, folder: Path, plan: ProfilePlan) -> None:
    own = store.load(folder) if store.is_run(folder) else None
    if own:
        recording.info.notes += own.info.notes
        recording.parts |= placed(own, plan.rank).parts
    if recording.info.complete and not (own and own.info.complete):
        recording.info.complete = False
        loss = unwritten.loss(*folder.glob("steps/*"))
        remedy = unwritten.note(loss, _RESUME.lower()) if loss else _RESUME
        recording.info.notes.append(f"The instructions are not all measured. {remedy}")


def _read_passes(folder: Path, info: RunInfo, plan: ProfilePlan | None) -> Recording:
    info = replace(info, notes=list(info.notes), missing=dict(info.missing))
    if plan is None:
        info.notes.append("The recording was stopped before the program started. Record it anew, with --overwrite.")
        return Recording(info)
    done = [layout.is_done(folder, run) for run in range(len(plan.runs))]
    found = _program_runs(folder, plan)
    runs = {run: each for run, each in found.items() if each.dispatches.num_rows}
    info.complete = all(done)
    info.missing |= plan.missing
    info.notes += _unfinished(folder, plan, done)
    info.notes += [note for each in found.values() for note in each.notes]
    if not runs:
        return Recording(info)
    dispatches, counters = _multiplexed(runs[0], plan, info) if _multiplexes(plan) else _joined(runs, done, info)
    counters = _with_skipped_passes(folder, plan, counters)
    # The duration is dropped only now: it may be the only column, and a table without any loses its rows.
    asked = (name for name in counters.column_names if name != DURATION or name in plan.request.counters)
    counters = counters.select([name for name in asked if counters[name].null_count < len(counters)])
    _describe(info, plan, first := next(iter(runs.values())), dispatches)
    _explain_missing(info, plan, done, counters.column_names)
    info.notes = list(dict.fromkeys(info.notes))
    if first.timed:
        return _with_timed(info, Launches(dispatches, first.site, first.shape), counters, first.timed)
    return Recording.of(info, dispatches=dispatches, counters=counters)


def _program_runs(folder: Path, plan: ProfilePlan) -> dict[int, ProgramRun]:
    """Only the first with any launches keeps those that were merely timed."""
    found: dict[int, ProgramRun] = {}
    for run in range(len(plan.runs)):
        own = read_program_run(folder, plan, run)
        found[run] = dataclasses.replace(own, timed=None) if any(len(each.turn) for each in found.values()) else own
    return found


def _with_timed(info: RunInfo, counted_ones: Launches, counters: pa.Table, timed: Launches) -> Recording:
    """A launch that only a later run counted is dropped, since the first run may have it among the timed ones."""
    rows = len(counted_ones.site)
    own = dataclasses.replace(counted_ones, dispatches=counted_ones.dispatches.slice(0, rows))
    dispatches, lent = lend(own, counters.slice(0, rows), timed)
    if not counters.num_columns:
        return Recording.of(info, dispatches=dispatches.drop_columns("note"))
    if (share := noted_share(dispatches, UNLENT)) >= _NOTABLE_SHARE:
        info.notes.append(
            f"{counted(_noted(dispatches, UNLENT), 'launch', 'launches')} with {percent(share)} of the time had a "
            "grid, sizes or a duration unlike those of any counted launch, and were only timed. Their kernels' figures "
            "come from the other launches. To count every launch, use --replay application."
        )
    if (share := noted_share(dispatches, UNTIMED)) >= _NOTABLE_SHARE:
        info.notes.append(
            f"The times of {counted(_noted(dispatches, UNTIMED), 'launch', 'launches')} were lost, so {percent(share)} "
            "of the time is an estimate from counted launches. To count every launch, use --replay application."
        )
    return Recording(info, {**Recording.of(info, dispatches=dispatches).parts, COUNTERS: [lent]})


def noted_share(dispatches: pa.Table, words: str) -> float:
    """The share of the time that is in launches with these words in their note."""
    notes = [note for note in dispatches["note"].drop_null().unique().to_pylist() if words in note]
    time = np.nan_to_num(join.floats(dispatches["duration_ns"]))
    is_noted = np.asarray(pc.is_in(dispatches["note"], pa.array(notes, pa.string())).to_numpy(), bool)
    return float(time[is_noted].sum() / (time.sum() or 1))


def _with_skipped_passes(folder: Path, plan: ProfilePlan, counters: pa.Table) -> pa.Table:
    for run, each in enumerate(plan.passes):
        if each.guard in counters.column_names and layout.read_ending(folder, run) == Ending(skipped=True):
            zeros = pa.array(np.zeros(len(counters)), mask=join.floats(counters[each.guard]) != 0)
            for name in (name for name in each.counters if name != DURATION):
                counters = counters.append_column(name, zeros)
    return counters


def _multiplexes(plan: ProfilePlan) -> bool:
    return plan.replay == "none" and len(plan.passes) > 1


def _joined(runs: dict[int, ProgramRun], done: list[bool], info: RunInfo) -> tuple[pa.Table, pa.Table]:
    """-d applies after the join: an extra launch shifts the ids, and would otherwise pair the wrong launches."""
    passes = []
    for run, each in runs.items():
        counters = each.counters.append_column(" selected", pa.array(np.ones(len(each.selected)), mask=~each.selected))
        noted = join.with_notes(each.dispatches, [(_UNSELECTED, ~each.selected)])
        passes.append(join.Pass(run + 1, noted, counters, whole=done[run]))
    dispatches, counters = join.join_passes(passes)
    keep = counters[" selected"].is_valid()
    dispatches, counters = dispatches.filter(keep), counters.filter(keep).drop_columns(" selected")
    if all(done) and (gaps := _noted(dispatches, join.NOT_LAUNCHED)):
        info.notes.append(
            f"The program did not launch the same kernels in every run, so {counted(gaps, 'launch', 'launches')} "
            "lack the counters of some passes. Fix its seeds and autotuning, or use --replay kernel."
        )
    return dispatches, counters


def _noted(dispatches: pa.Table, words: str) -> int:
    counts = dispatches["note"].drop_null().value_counts().to_pylist()
    return sum(each["counts"] for each in counts if words in each["values"])


def _multiplexed(run: ProgramRun, plan: ProfilePlan, info: RunInfo) -> tuple[pa.Table, pa.Table]:
    keep = run.selected
    joined = join_multiplexed(
        run.dispatches.filter(keep),
        run.counters.filter(keep),
        run.turn[keep],
        run.site[keep],
        len(plan.passes),
        run.shape[keep],
    )
    by_gap: dict[tuple[int, ...], list[str]] = {}
    for kernel, gap in joined.lacking.items():
        by_gap.setdefault(tuple(gap), []).append(shorten(kernel, 48))
    if len(by_gap) > _MOST_GAPS:  # Each launch's own note still names its passes.
        by_gap = {tuple(sorted(set().union(*by_gap))): [name for names in by_gap.values() for name in names]}
    for numbers, kernels in sorted(by_gap.items()):
        lacked = [plan.passes[number - 1] for number in numbers]
        metrics = [name for each in lacked for name in each.metrics]
        counters = [name for each in lacked for name in each.counters if name != DURATION]
        info.notes.append(
            f"These kernels did not repeat often enough with one grid and duration: {_some(kernels)}. "
            f"Those launches lack all or some of: {_some(metrics or counters)}."
        )
    if by_gap:
        short, which = _noted(joined.dispatches, TOO_FEW), "counted " * bool(run.timed)
        info.notes.append(
            f"With --replay none, a launch must repeat its work {len(plan.passes)} times, and {short:,} of "
            f"{counted(int(keep.sum()), f'{which}launch', f'{which}launches')} fell short. Run more steps, or use "
            "--replay application."
        )
    return joined.dispatches, joined.counters


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")


def _unfinished(folder: Path, plan: ProfilePlan, done: list[bool]) -> list[str]:
    if all(done):
        return []
    endings = (layout.read_ending(folder, run) for run in range(len(done)))
    failures = [ending.failure for ending in endings if ending and ending.failure]
    progress = f"{sum(done)} of {len(done)} passes are done" if len(done) > 1 else "the program did not run to its end"
    if loss := unwritten.loss(*(layout.run_folder(folder, run) for run in range(len(done)) if not done[run])):
        return [*failures, unwritten.note(loss, _RESUME.lower()), *[f"{progress}."] * (len(done) > 1)]
    if len(done) == 1 and failures:
        return [*failures, f"The run is incomplete. {_RESUME}"]
    return [*failures, f"The run is incomplete: {progress}. {_RESUME}"]


def _describe(info: RunInfo, plan: ProfilePlan, first: ProgramRun, dispatches: pa.Table) -> None:
    used = set(dispatches["device"].unique().to_pylist())
    devices = first.devices or info.devices
    info.devices = [replace(device, rank=plan.rank) for device in devices if device.id in used]
    info.processes = first.processes
    info.missing |= first.missing


def _explain_missing(info: RunInfo, plan: ProfilePlan, done: list[bool], present: list[str]) -> None:
    for run, indexes in enumerate(plan.runs):
        for index in indexes:
            if not done[run]:
                reason = "its pass is not done: `rooftune profile --resume` collects it"
            elif _multiplexes(plan):
                reason = "no kernel repeated often enough for its pass: use --replay application"
            else:
                reason = f"the GPU gave no value for it in pass {index + 1}"
            for name in set(plan.passes[index].counters).difference(present, [DURATION]):
                info.missing.setdefault(name, reason)
