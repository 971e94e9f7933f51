"""The GEMMs of a trace, as problems to tune."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import msgspec

from rooftune.analysis.floors.captured import captured_gemms
from rooftune.analysis.floors.gemms import Gemm, find_gemms
from rooftune.analysis.timeline.load import load
from rooftune.errors import RooftuneError
from rooftune.formats import read
from rooftune.gemm.inputs.groups import Group, TuningInput
from rooftune.gemm.inputs.operators import operator_problems
from rooftune.gemm.inputs.rows import problem_of
from rooftune.gemm.problem.definition import Problem
from rooftune.units import counted, duration

MOST_GEMMS, MOST_OF_OPERATORS = 100, 32
_LISTED = 8


def read_trace(path: Path) -> TuningInput:
    """The GEMM that loses the most time against its roofline comes first, and so is tuned first."""
    found: dict[Problem, Gemm] = {}
    refused: list[tuple[Gemm, str]] = []
    timeline = load(recording := read(path))
    special = operator_problems(recording)[:MOST_OF_OPERATORS]
    for gemm in [*find_gemms(timeline), *captured_gemms(timeline)]:
        try:
            found.setdefault(problem_of(msgspec.to_builtins(gemm.shape)), gemm)
        except RooftuneError as error:  # rooftune has no kernels for its types, its epilogue or its layout.
            refused.append((gemm, str(error).partition(". ")[0].rstrip(".")))
    if refused and not (found or special):
        raise RooftuneError(f"{_left_out(path, refused)} Give a list of shapes in its place.")
    if not (found or special):
        raise RooftuneError(
            f"{path} holds no GEMM with a shape that ran on a GPU. Record it with rooftune trace, or with "
            "torch.profiler.profile(record_shapes=True), and with CUDA graphs off. For JAX, see docs/blas.md, and "
            "for _grouped_mm or _scaled_mm outside a model, docs/trace.md."
        )
    problems = list(dict.fromkeys([*special, *list(found)[:MOST_GEMMS]]))
    groups = [
        Group(kind.name, kind, list(alike)) for kind, alike in itertools.groupby(problems, lambda each: each.type)
    ]
    notes = _ranking(path, list(found.items())) if found else []
    if special:
        notes.append(f"{path} has {counted(len(special), 'size')} of _grouped_mm or _scaled_mm, which are tuned first.")
    if refused:
        notes.append(_left_out(path, refused))
    if unknown := sum(gemm.shape.lda is None and gemm.shape.ldb is None for gemm in found.values()):
        notes.append(
            f"The trace gives no usable strides for {counted(unknown, 'GEMM')}, so NN is assumed, though a linear "
            "layer is TN. Record with rooftune trace, or with a newer PyTorch, to tune the layouts that really ran."
        )
    return TuningInput(groups, notes)


def _left_out(path: Path, refused: Sequence[tuple[Gemm, str]]) -> str:
    total = duration(sum(gemm.time_ns for gemm, _ in refused))
    causes = "; ".join(list(dict.fromkeys(cause for _, cause in refused))[:_LISTED])
    return f"{counted(len(refused), 'distinct GEMM')} of {path}, taking {total}, cannot be tuned: {causes}."


def _ranking(path: Path, found: Sequence[tuple[Problem, Gemm]]) -> list[str]:
    total = duration(sum(gemm.time_ns for _, gemm in found))
    chosen = f" The first {MOST_GEMMS} are tuned." if len(found) > MOST_GEMMS else ""
    lines = [f"{path} has {counted(len(found), 'distinct GEMM')}, which take {total}.{chosen} By the possible saving:"]
    for problem, gemm in found[:_LISTED]:
        floor = f", {duration(gemm.floor_ns)} at the roofline" if gemm.floor_ns else ""
        calls = f"{counted(gemm.calls, 'call')} in {duration(gemm.time_ns) if gemm.time_ns else 'a graph'}{floor}"
        lines.append(f"  {problem.type.input} {problem.type.layout} {problem.label}: {calls}")
    return lines
