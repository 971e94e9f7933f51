"""All that the rules know of one window."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.advice.events import Positions, Vocabulary
from rooftune.analysis.advice.graph import Amounts, build_graph
from rooftune.analysis.advice.host_time import host_time
from rooftune.analysis.advice.model import Change
from rooftune.analysis.advice.places import Places
from rooftune.analysis.advice.replay import Costs, Replay
from rooftune.analysis.advice.windows import Window
from rooftune.analysis.attribution.scopes import picked
from rooftune.analysis.floors import Category
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.model import NONE, Kind, Mask
from rooftune.analysis.timeline.work import gather
from rooftune.hardware.kernel_names import is_a_librarys

LOADER = "loader"
LEAST_SHARE = 0.01
"""Of the step. A smaller saving is lost in the noise between runs."""
_MOST_SITES = 3
_LIBRARYS_OPERATOR = re.compile(r"^aten::|^(?:cu|roc|hip)blas")
# Of a call, and of the dispatch before it, which makes further traced calls.
_TRACERS_SHARE, _TRACERS_SHARE_BETWEEN, _TRACERS_MOST_NS = 0.6, 0.1, 6000


@dataclass(frozen=True)
class Proposal:
    """One change at one place. Its count and time are those of the whole window."""

    change: Change
    where: str
    costs: Costs
    count: float
    time_ns: float
    subject: str | None = None
    attained: float = 1
    """The share of the replay's saving that the change gains in practice."""
    most_ns: float = np.inf
    is_wide: bool = False
    """Whether it joins several of the other proposals."""
    calls_ns: float = 0
    """The part of the replay's saving that comes from GEMMs being quicker to call."""


class Scene:
    def __init__(self, program: Program, process: int, window: Window, words: Vocabulary) -> None:
        self.timeline, self.words, self.window = program.timeline, words, window
        self.attribution, self._floors = program.attributions[process], program.floors[process]
        self.fusable = program.fusable
        self.work = self.attribution.process.work
        self.graph = build_graph(self.work, window, words)
        self.events = self.graph.events
        inputs = self.bytes * (self.of_rows(self.attribution.modules.innermost) == NONE)  # Modules fetch weights.
        self.host = host_time(self.timeline, self.work, self.graph, words, inputs)
        self.places = Places(self.timeline, self.attribution, self.graph)
        self.replay = Replay(self.graph, self._work_by_gpu())
        self.recorded = self._recorded_costs()
        self.recorded_length = self.replay.length(self.recorded)
        self.costs = self._untraced_costs()
        """What the forecasts start from."""
        self.length = self.recorded_length if self.costs is self.recorded else self.replay.length(self.costs)
        self.least_ns = max(LEAST_SHARE * self.length, 1)
        self.scale = window.stands_for_ns / max(window.wall_ns, self.recorded_length, 1)
        """Turns a time in the window into its part of the mean step."""

    def _work_by_gpu(self) -> list[Mask]:
        """Without transfers, which have engines of their own."""
        is_own = ~np.append(self.words.to_gpu | self.words.to_host, False)[self.events.name]
        gpus = np.array([*(track.place.device for track in self.work.streams), NONE])[self.events.stream]
        return [is_own & (gpus == gpu) for gpu in np.unique(gpus[gpus != NONE])]

    def _recorded_costs(self) -> Costs:
        costs, loader = Costs.of(self.graph), self.host.loader
        if loader and loader.limits:
            costs = costs.without_host(loader.waits)
        return costs.with_limit(LOADER, min(loader.needs_ns, self.window.wall_ns)) if loader else costs

    def _untraced_costs(self) -> Costs:
        """Without the time that rooftune's tracer adds to each call, since the mended program will run without it."""
        if self.timeline.recording.info.source != "trace":
            return self.recorded
        added = np.minimum(self.recorded.call * _TRACERS_SHARE, _TRACERS_MOST_NS)
        between = np.minimum(self.host.dispatch * _TRACERS_SHARE_BETWEEN, _TRACERS_MOST_NS)
        return replace(self.recorded.without_host(between), call=self.recorded.call - added)

    def of_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each event the value of its row, or NONE."""
        return np.where(self.events.row == NONE, NONE, values[self.events.row])

    def column(self, name: str) -> Positions:
        spans = self.of_rows(self.work.span)
        return gather(self.work.streams, name, spans).astype(np.int64)

    def named(self, pattern: re.Pattern[str], names: Positions | None = None) -> Mask:
        """The events whose work has such a name, or whose entry in `names` is one."""
        own = self.events.name if names is None else names
        found = [name for name in np.unique(own[own != NONE]).tolist() if pattern.search(self.timeline.names[name])]
        return np.isin(own, found)

    def of_categories(self, *categories: Category) -> Mask:
        return self.is_kernel & np.isin(self.of_rows(self._floors.row_category), categories)

    def multiplies(self, dtype: str) -> Mask:
        """The events of the GEMMs, convolutions and attention whose recorded operands have that type."""
        model = self._floors.model
        return np.isin(self.of_rows(model.kind), [at for at, (own, _) in enumerate(model.peaks) if own == dtype])

    @cached_property
    def is_a_librarys(self) -> Mask:
        """By the kernel's name, or by the operator that launched it, since libraries have more names than we know."""
        names = self.events.name
        found = [name for name in np.unique(names[names != NONE]).tolist() if is_a_librarys(self.timeline.names[name])]
        operators = picked(self.attribution.operators.scopes.name, self.operator)
        return np.isin(names, found) | self.named(_LIBRARYS_OPERATOR, operators)

    @cached_property
    def is_kernel(self) -> Mask:
        chosen: Mask = self.column("kind") == Kind.kernel
        return chosen

    @cached_property
    def operator(self) -> Positions:
        """Each event's innermost operator scope, or NONE."""
        return self.of_rows(self.attribution.operators.innermost)

    @cached_property
    def floor(self) -> Amounts:
        """Each event's least time, or NONE."""
        return self.of_rows(self._floors.row_floor_ns)

    @cached_property
    def flops_and_bytes(self) -> tuple[Amounts, Amounts]:
        """Each event's share of those of its operator's call. They are not above 0 where that is unknown."""
        floors = self._floors
        share = np.maximum(self.of_rows(floors.row_share), 0)
        return share * np.append(floors.flops, 0)[self.operator], share * np.append(floors.bytes, 0)[self.operator]

    @cached_property
    def bytes(self) -> Amounts:
        """What each copy moves. It is 0 where the trace does not say."""
        details, codes = np.unique(self.column("detail"), return_inverse=True)
        return np.array([0 if own == NONE else self.timeline.details[own].bytes or 0 for own in details], float)[codes]

    def largest(self, sites: Positions, weights: Amounts) -> Iterator[Mask]:
        """The events of each of the few sites with the greatest weight, if that could matter."""
        known = sites != NONE
        totals = np.bincount(sites[known], weights[known])
        for site in np.argsort(-totals, kind="stable")[:_MOST_SITES]:
            if totals[site] >= self.least_ns:
                yield sites == site

    def proposal(self, change: Change, chosen: Mask, costs: Costs, *, by_kernel: bool = False) -> Proposal:
        """For a change to the chosen GPU work, placed where most of its time is."""
        time = self.graph.duration[chosen]
        name = self.places.heaviest(self.events.name[chosen], time)
        where = self.places.heaviest(self.places.site[chosen], time)
        made = Proposal(change, where, costs, len(time), time.sum(), None if name == where else name)
        return replace(made, where=name, subject=made.subject and where) if by_kernel else made
