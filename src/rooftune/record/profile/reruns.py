"""Decides, once the first run of a profile with no --replay has ended, how often the program is run again."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rooftune.record.raw.profile.layout import SMALL_LAUNCHES, ProfilePlan
from rooftune.record.raw.profile.passes import noted_share, read_raw
from rooftune.record.raw.profile.runs import multiplexing_cause, read_program_run
from rooftune.record.recorder import Recorder
from rooftune.run import join
from rooftune.run.info import RunInfo
from rooftune.run.lending import UNLENT, UNTIMED
from rooftune.run.multiplexing import TOO_FEW
from rooftune.units import counted, percent

SLOW_RUN_SECONDS = 15

_MOST_SHORT = 0.02  # The share of the time that may be in launches with too few repeats for their passes.
_MOST_UNLENT = 0.2  # The share that may be in timed launches that no counted one is known to stand for.
_MOST_IN_FULL = 10_000  # Launches. Counting them takes 10 s in each pass.
_LEAST_REPEATING = 0.5


class Decision(NamedTuple):
    plan: ProfilePlan
    words: str = ""
    starts_over: bool = False
    """The first run is made again, by the new plan."""
    stops: bool = False
    """The other passes are left to --resume."""


class FirstRun(NamedTuple):
    folder: Path
    info: RunInfo
    seconds: float
    can_be_repeated: bool


def decide(plan: ProfilePlan, recorder: Recorder, first: FirstRun) -> Decision:
    settled = replace(plan, may_multiplex=False)
    if recorder.is_injected:
        return _after_multiplexing(settled, first) if multiplexing_cause(first.folder) else Decision(settled)
    if first.seconds <= SLOW_RUN_SECONDS or len(plan.runs) <= 2:
        return Decision(settled)
    slow = f"The program took {first.seconds:.0f} s, so it is not run {len(plan.runs) - 1} more times"
    if first.can_be_repeated and recorder.can_multiplex(plan) and _repeats_enough(plan, first.folder):
        return Decision(plan.multiplexed(), f"{slow}, but once, with --replay none.", starts_over=True)
    return Decision(settled, f"{slow} unasked.", stops=True)


def _after_multiplexing(plan: ProfilePlan, first: FirstRun) -> Decision:
    is_slow_to_start = multiplexing_cause(first.folder) == "time"
    if first.seconds <= SLOW_RUN_SECONDS and first.can_be_repeated:
        dispatches = read_raw(first.folder, first.info).table("dispatches", ["duration_ns", "note"])
        is_cheap = not is_slow_to_start or len(dispatches) < SMALL_LAUNCHES
        unlent = max(noted_share(dispatches, words) for words in (UNLENT, UNTIMED))
        if is_cheap and unlent > _MOST_UNLENT and len(dispatches) <= _MOST_IN_FULL:
            words = f"No counted launch stands for {percent(unlent)} of the time, so each pass counts every launch."
            return Decision(replace(plan, is_bounded=False), words, starts_over=True)
        if is_cheap and (share := noted_share(dispatches, TOO_FEW)) > _MOST_SHORT:
            short = f"Launches with {percent(share)} of the time did not repeat often enough for one run"
            return Decision(plan, f"{short}, so the program runs once for each pass.", starts_over=True)
    why = "is slow to start, or long" if is_slow_to_start else "launches many kernels"
    return Decision(
        plan.multiplexed(),
        f"The program {why}, so one run has served for {counted(len(plan.multiplexed().passes), 'pass', 'passes')}, "
        "as with --replay none.",
    )


def _repeats_enough(plan: ProfilePlan, folder: Path) -> bool:
    run = read_program_run(folder, plan, 0)
    dispatches = join.stack([run.dispatches])
    kind, time = join.kinds(dispatches), np.nan_to_num(join.floats(dispatches["duration_ns"]))
    return bool(time[np.bincount(kind)[kind] >= len(plan.passes)].sum() > _LEAST_REPEATING * time.sum())
