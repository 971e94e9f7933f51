"""The records that pass from a trace to `tune`, to its referees, and to its report."""

from collections.abc import Sequence
from typing import NamedTuple

from rooftune.gemm.backend import Baseline, Rejection
from rooftune.gemm.fusion.finder import Fusion
from rooftune.gemm.fusion.graph import Node
from rooftune.gemm.fusion.tables import Tabulation
from rooftune.gemm.problem.definition import Problem

VARIES = -1


class Case(NamedTuple):
    """A fusion at one size, with its region as a graph of its own."""

    fusion: Fusion
    nodes: list[Node]
    calls: float

    @property
    def identity(self) -> tuple[str, Problem]:
        return self.fusion.key, self.fusion.problem


class Candidate(NamedTuple):
    """The fusions that have one key and one size, or one range of sizes."""

    cases: list[Case]
    saved_bytes: float  # in all calls of the trace
    fixed: tuple[int, ...]  # m, n and k, with VARIES for those that do


class TableCase(NamedTuple):
    """A tabulation at one size, with its region as a graph of its own."""

    tabulation: Tabulation
    nodes: list[Node]
    elements: int  # that its readers compute
    calls: float

    @property
    def identity(self) -> tuple[str, int]:
        return self.tabulation.key, self.elements

    @property
    def functions(self) -> list[str]:
        return sorted({node.function for node in self.nodes if node.name in self.tabulation.tables})


class Candidates(NamedTuple):
    chosen: list[Candidate]  # the most valuable first
    notes: list[str]
    tables: Sequence[list[TableCase]] = ()  # the cases of each key, likewise


class Compared(NamedTuple):
    fusion: Fusion
    calls: float
    outcome: Baseline | Rejection
    is_served: bool


class ComparedTables(NamedTuple):
    functions: list[str]
    elements: int
    calls: float
    outcome: Baseline | Rejection
    is_served: bool
