"""A traced program's steps and the owners of its work, each computed once for all the analyses that need them."""

from dataclasses import dataclass
from functools import cached_property

from rooftune.analysis.attribution import Attribution, attribute
from rooftune.analysis.floors import OperatorFloors, operator_floors
from rooftune.analysis.fusable import Fusable, fusable
from rooftune.analysis.memory import PeakMemory, peak_memory
from rooftune.analysis.steps import ProcessSteps, find_steps
from rooftune.analysis.timeline.model import Timeline


@dataclass
class Program:
    """Each list has an entry for each process that launched GPU work, in the same order."""

    timeline: Timeline

    @cached_property
    def processes(self) -> list[ProcessSteps]:
        return find_steps(self.timeline)

    @cached_property
    def attributions(self) -> list[Attribution]:
        return [attribute(self.timeline, process) for process in self.processes]

    @cached_property
    def floors(self) -> list[OperatorFloors]:
        return [operator_floors(self.timeline, attribution) for attribution in self.attributions]

    @cached_property
    def fusable(self) -> Fusable:
        return fusable(self.timeline, self.processes)

    @cached_property
    def memory(self) -> list[PeakMemory]:
        """Unlike the other lists, it has an entry for each process and GPU whose allocations were recorded."""
        return [peak for attribution in self.attributions for peak in peak_memory(self.timeline, attribution)]
