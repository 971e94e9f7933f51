"""Replays every rule's proposals, and ranks them by what they save."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rooftune.analysis.advice import gpu_rules, host_rules
from rooftune.analysis.advice.events import Vocabulary
from rooftune.analysis.advice.fusion import fusion
from rooftune.analysis.advice.idle import idle_by_cause
from rooftune.analysis.advice.model import CHANGES, Advice, AdviceId, Alternative, Cause, Change, Outlook
from rooftune.analysis.advice.replay import Costs
from rooftune.analysis.advice.scene import LEAST_SHARE, Proposal, Scene
from rooftune.analysis.advice.tuning import tune
from rooftune.analysis.advice.windows import Window, replayable, step_windows, whole_windows
from rooftune.analysis.floors import Category
from rooftune.analysis.program import Program
from rooftune.analysis.steps import ProcessSteps, Step
from rooftune.analysis.steps.measuring import window_numbers
from rooftune.analysis.timeline.model import is_profile

_HOST_RULES = (
    host_rules.data_loading,
    host_rules.copies,
    host_rules.host_code,
    host_rules.host_syncs,
    host_rules.launch_overhead,
)
_GPU_RULES = (
    gpu_rules.precision,
    fusion,
    gpu_rules.memory_layout,
    gpu_rules.page_migration,
    gpu_rules.communication,
    tune,
    gpu_rules.kernels,
)
_IDS = {change: id for id, changes in CHANGES.items() for change in changes}
_EVERYWHERE = (*CHANGES["data-loading"], *CHANGES["copies"], "graphs", "bf16", "channels-last", *CHANGES["tune"])
_LEAST_LATER_SHARE = 0.03
_CAUSES, _COVERS, _TIE = ("data-loading", "copies", "host-code"), ("host-sync", "launch-overhead"), 0.1
_WIDER_MUST_GAIN = 1.25


@dataclass
class _Option:
    """The same proposal in each window that has it."""

    parts: dict[Scene, Proposal] = field(default_factory=dict)
    saves_ns: float = 0
    then_saves_ns: float | None = None

    @property
    def main(self) -> Proposal:
        return max(self.parts.items(), key=lambda part: part[0].scale * part[1].time_ns)[1]

    @property
    def id(self) -> AdviceId:
        return _IDS[next(iter(self.parts.values())).change]

    def is_worthwhile(self, step_ns: float) -> bool:
        return self.saves_ns >= LEAST_SHARE * step_ns or (self.then_saves_ns or 0) >= _LEAST_LATER_SHARE * step_ns

    @property
    def worth(self) -> float:
        """Of the options under one id, this chooses. An edit in many places has to gain clearly more."""
        return max(self.saves_ns, self.then_saves_ns or 0) / (_WIDER_MUST_GAIN if self.main.is_wide else 1)


def advise(program: Program, process: int | None = None, steps: Sequence[Step] | None = None) -> Outlook:
    """For the process at that position, or else the one that sets the pace; and for `steps`, or else its steady ones.

    Without any steps, the advice is about the whole recording.
    """
    timeline = program.timeline
    # Collecting counters runs the kernels one at a time, so such a recording says nothing of what waits for what.
    recording = timeline.recording
    if (
        not program.processes
        or is_profile(recording)
        or (recording.info.source == "trace" and recording.counter_names())
    ):
        return Outlook()
    process = _pacemaker(program) if process is None else process
    own = program.processes[process]
    windows, words = (
        _windows(recording.info.source, own, own.steady() if steps is None else steps),
        Vocabulary.of(timeline),
    )
    if not windows:
        return Outlook()
    scenes = [Scene(program, process, window, words) for window in windows if window.wall_ns]
    step_ns = sum(window.stands_for_ns for window in windows)
    replayed_ns = sum(scene.recorded_length * scene.window.stands_for_ns / scene.window.wall_ns for scene in scenes)
    idle = Counter[Cause]()
    for scene in scenes:
        idle.update({cause: round(time * scene.scale) for cause, time in idle_by_cause(scene).items()})
    times = (round(step_ns), round(replayed_ns))
    place = (process, own.work.rank, own.work.pid)
    return Outlook(_ranked(scenes, step_ns), dict((+idle).most_common()), *times, bool(windows[0].steps), *place)


def _pacemaker(program: Program) -> int:
    """Of ranks that communicate, the one that waits least for the others. Otherwise the process with the most work."""
    if len(program.processes) == 1:
        return 0
    busy, communicating = np.zeros((2, len(program.processes)))
    for position, (process, floors) in enumerate(zip(program.processes, program.floors, strict=True)):
        times = process.work.column("end") - process.work.column("start")
        busy[position], communicating[position] = times.sum(), times[floors.row_category == Category.collective].sum()
    return int(np.where(communicating > 0, communicating, np.inf).argmin() if communicating.any() else busy.argmax())


def _windows(source: str, process: ProcessSteps, steps: Sequence[Step]) -> list[Window]:
    if any(step.wall_ns for step in replayable(process, steps)):
        return step_windows(process, replayable(process, steps))
    if window_numbers(process.work).any():  # The whole would hold the pauses of the recording.
        return []
    return whole_windows(process.work, may_begin_mid_run=source != "trace")


def _ranked(scenes: Sequence[Scene], step_ns: float) -> list[Advice]:
    options = _options(scenes)
    for option in options:
        option.saves_ns = sum(_saving(scene, scene.length, part.costs, part) for scene, part in option.parts.items())
    _favour_causes(options, step_ns)
    candidates = [own[0] for own in _by_id(options).values()]
    first = max(candidates, key=lambda option: option.saves_ns, default=None)
    if first is None:
        return []
    _forecast_after(first, options)
    options = [each for each in options if each is not first and each.saves_ns <= first.saves_ns]
    worthwhile = [each for each in options if each.is_worthwhile(step_ns)]
    # Where the host and the GPU take equally long, the first change gains nothing but to let a second one gain.
    if not worthwhile and not first.is_worthwhile(step_ns):
        return []
    others = _by_id(worthwhile)
    leading = _advice([first, *others.pop(first.id, [])])
    rest = sorted(map(_advice, others.values()), key=lambda each: (-each.saves_ns, -(each.then_saves_ns or 0)))
    return [leading, *rest]


def _by_id(options: Sequence[_Option]) -> dict[AdviceId, list[_Option]]:
    """In the order of the ids, and under each id the best first."""
    ranked = sorted(options, key=lambda option: -option.worth)
    return {id: own for id in CHANGES if (own := [option for option in ranked if option.id == id])}


def _favour_causes(options: Sequence[_Option], step_ns: float) -> None:
    """A host that runs further ahead only hides its slow work. If that gains about the same, the cause comes first."""
    cause_ns = max((option.saves_ns for option in options if option.id in _CAUSES), default=0)
    for option in options if cause_ns >= _LEAST_LATER_SHARE * step_ns else ():
        if option.id in _COVERS and option.saves_ns - cause_ns <= max(_TIE * cause_ns, LEAST_SHARE * step_ns):
            option.saves_ns = min(option.saves_ns, cause_ns)


def _options(scenes: Sequence[Scene]) -> list[_Option]:
    """A change to the whole program is one option, wherever each window places it."""
    options: dict[tuple[Change | AdviceId, str], _Option] = {}
    for scene in scenes:
        for rule in _GPU_RULES if scene.host.is_incomplete else (*_HOST_RULES, *_GPU_RULES):
            for part in rule(scene):
                # There is one loader to mend and one library to tune, though each kind of step asks its own of them.
                kind = own if (own := _IDS[part.change]) in ("data-loading", "tune") else part.change
                option = options.setdefault((kind, "" if part.change in _EVERYWHERE else part.where), _Option())
                option.parts.setdefault(scene, part)
    return list(options.values())


def _saving(scene: Scene, before: float, costs: Costs, part: Proposal) -> float:
    return min(max(before - scene.replay.length(costs), 0), part.most_ns) * part.attained * scene.scale


def _forecast_after(first: _Option, options: Sequence[_Option]) -> None:
    lengths = {scene: scene.replay.length(part.costs) for scene, part in first.parts.items()}
    for option in options:
        if option.id != first.id:
            option.then_saves_ns = 0
            for scene, part in option.parts.items():
                costs = first.parts[scene].costs.joined(part.costs, scene.costs) if scene in lengths else part.costs
                option.then_saves_ns += _saving(scene, lengths.get(scene, scene.length), costs, part)


def _advice(options: Sequence[_Option]) -> Advice:
    best, main = options[0], options[0].main
    count = sum(part.count * scene.window.stands_for_ns / scene.window.wall_ns for scene, part in best.parts.items())
    time_ns = sum(min(part.time_ns, scene.window.wall_ns) * scene.scale for scene, part in best.parts.items())
    then = None if best.then_saves_ns is None else round(best.then_saves_ns)
    others = [each for each in options[1:] if each.main.where != main.where and each.saves_ns and not main.is_wide]
    others = [each for each in others if not each.main.is_wide or each.saves_ns > best.saves_ns]
    alternatives = [Alternative(each.main.where, round(each.saves_ns)) for each in others[:2]]
    evidence = (round(float(count)) if count > 3 else round(float(count), 1), round(time_ns), main.subject)
    calls_ns = round(sum(part.calls_ns * scene.scale for scene, part in best.parts.items()))
    return Advice(best.id, main.where, round(best.saves_ns), then, main.change, *evidence, alternatives, calls_ns)
