"""The records that pass from a trace to `tune`, to its referees, and to its report."""

from typing import NamedTuple

from rooftune.gemm.backend import Baseline, Rejection
from rooftune.gemm.fusion.finder import Fusion
from rooftune.gemm.fusion.graph import Node

VARIES = -1


class Case(NamedTuple):
    """A fusion at one size, with its region as a graph of its own."""

    fusion: Fusion
    nodes: list[Node]
    calls: float


class Candidate(NamedTuple):
    """The fusions that have one key and one size, or one range of sizes."""

    cases: list[Case]
    saved_bytes: float  # in all calls of the trace
    fixed: tuple[int, ...]  # m, n and k, with VARIES for those that do


class Candidates(NamedTuple):
    chosen: list[Candidate]  # the most valuable first
    notes: list[str]


class Compared(NamedTuple):
    fusion: Fusion
    calls: float
    outcome: Baseline | Rejection
    is_served: bool
