"""Each kernel's time, place under the roofline and findings."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rooftune.analysis.authors import author_of
from rooftune.analysis.findings import Evidence, Finding, findings, unchecked
from rooftune.analysis.inputs import LEAST_OPERATIONS, MOST_OPERATIONS
from rooftune.analysis.roofline import Place, place
from rooftune.analysis.scope import Group, LaunchQuery, Scope, scopes
from rooftune.errors import RooftuneError
from rooftune.hardware.ceilings import caches_of
from rooftune.hardware.nvidia import is_unaligned_gemm
from rooftune.metrics.formula import Node
from rooftune.metrics.neutral import AMOUNTS, Words
from rooftune.run.recording import Recording
from rooftune.units import counted

_LEAST_SEEN_TIME = 1 / 3
_LAUNCH = {  # Sizes are weighted by each launch's time, as the ratios that the rules compare them with are.
    "duration_ns": "time",
    "blocks": "first(weighted({0}, time), {0})".format("launch.grid_x * launch.grid_y * launch.grid_z"),
    "block_size": "first(weighted({0}, time), {0})".format("launch.block_x * launch.block_y * launch.block_z"),
    "block_x": "first(weighted(launch.block_x, time), launch.block_x)",
    "registers": "launch.registers",
    "shared_bytes": "launch.shared_bytes",
}


@dataclass(frozen=True)
class KernelAnalysis:
    group: Group
    neutral: dict[str, float]
    """The vendor-neutral metrics that the run has the counters for."""
    place: Place | None
    findings: list[Finding]
    unchecked: list[str]
    """The findings that the run lacks the counters for."""
    utilizations: dict[str, float]
    """The utilization of each hardware unit, from 0 to 1."""
    words: Words

    @property
    def points(self) -> dict[str, tuple[float, float]]:
        """Arithmetic intensity and rate, by memory level. It is empty where no arithmetic was counted."""
        if not self.place or not (rate := self.place.operations_per_second):
            return {}
        return {level: (intensity, rate) for level, intensity in self.place.intensity.items()}


def explain(scope: Scope) -> list[KernelAnalysis]:
    neutral, launches = _per_group(scope, _without_padding(scope)), _per_group(scope, _LAUNCH)
    device = scope.groups[0].device if scope.groups else None
    l2_bytes = caches_of(device).l2_bytes if device else 0
    return [_explain(*arguments, scope, l2_bytes) for arguments in zip(scope.groups, neutral, launches, strict=True)]


def roofline_kernels(recording: Recording, query: LaunchQuery) -> tuple[list[KernelAnalysis], list[str]]:
    """The kernels for one drawing of a roofline, and sentences on what it leaves out."""
    parts = list(scopes(recording, query)) if recording.rows("dispatches") else []
    models = [(device.arch, device.name) if (device := scope.groups[0].device) else None for scope in parts]
    kernels = [
        each for scope, model in zip(parts, models, strict=True) if model == models[0] for each in explain(scope)
    ]
    if not any(kernel.place for kernel in kernels):
        raise RooftuneError(
            "A roofline needs each kernel's time, bytes and operations. `rooftune profile` counts them."
        )
    notes = []
    if models[-1] != models[0]:
        notes.append("The run used several models of GPU, and the roofline is that of the first.")
    if unplaced := sum(not kernel.points for kernel in kernels):
        notes.append(f"{counted(unplaced, 'kernel has', 'kernels have')} no point: no floating-point work was counted.")
    return kernels, notes


def _explain(
    group: Group, neutral: dict[str, float], launch: dict[str, float], scope: Scope, l2_bytes: float
) -> KernelAnalysis:
    position = place(neutral, launch.get("duration_ns"), group.device.ceilings if group.device else [])
    evidence = Evidence(
        neutral,
        duration_ns=launch.get("duration_ns"),
        blocks=launch.get("blocks"),
        block_size=launch.get("block_size"),
        registers=launch.get("registers"),
        shared_bytes=launch.get("shared_bytes"),
        place=position,
        words=scope.catalog.words,
        advice=scope.catalog.advice,
        author=author_of(group.name, launch, scope.inputs.columns),
        is_unaligned_gemm=is_unaligned_gemm(group.name),
        l2_bytes=l2_bytes,
    )
    found, culprits = findings(evidence), scope.inputs.columns.culprits
    if culprits:
        found = [replace(each, source=culprits.of(group.name, each.id)) for each in found]
    lacking = unchecked(evidence, found, scope.catalog.neutral)
    return KernelAnalysis(group, neutral, position, found, lacking, evidence.utilizations, evidence.words)


def _without_padding(scope: Scope) -> dict[str, str]:
    """The tensor cores multiply whole tiles. Where a launch's shapes are known, only their operations count."""
    formulas = scope.catalog.neutral
    padded = [name for name in formulas if name.startswith("tensor_") and name in AMOUNTS]
    if not scope.inputs.columns.knows_shapes():
        return formulas
    bounded = f"min(max({{0}}, {LEAST_OPERATIONS} * min({{0}}, 1)), {MOST_OPERATIONS})"  # A type with none keeps 0.
    return formulas | {name: bounded.format(formulas[name]) for name in padded}


def _are_mostly_unseen(scope: Scope, node: Node, time: Node) -> NDArray[np.bool_]:
    """The groups in which only launches far shorter than the mean have the inputs. They say nothing of the others."""
    if not any(map(scope.inputs.has_gaps, node.inputs)):
        return np.zeros(len(scope.groups), bool)
    seen = scope.evaluator.per_group(time, among=node)
    return seen < _LEAST_SEEN_TIME * scope.evaluator.per_group(time)


def _per_group(scope: Scope, formulas: dict[str, str]) -> list[dict[str, float]]:
    """The formulas that have a value, for each group."""
    parsed = {name: scope.catalog.node(text) for name, text in formulas.items()}
    scope.inputs.columns.read(name for node in parsed.values() for name in node.inputs)
    nodes = {name: scope.evaluator.bind(node) for name, node in parsed.items()}
    columns = {n: scope.evaluator.per_group(node) for n, node in nodes.items() if not scope.evaluator.absent(node)}
    time = scope.evaluator.bind(scope.catalog.node("time"))
    for name in columns.keys() & AMOUNTS:
        if any(map(scope.inputs.has_gaps, nodes[name].inputs)):  # The launches with a value may be of other sizes.
            rate = scope.evaluator.per_group(scope.evaluator.bind(scope.catalog.node(f"({formulas[name]}) / time")))
            scaled = rate * scope.evaluator.per_group(time)
            columns[name] = np.where(np.isnan(scaled), columns[name], scaled)
    if not scope.evaluator.absent(time):
        for name, values in columns.items():
            values[_are_mostly_unseen(scope, nodes[name], time)] = np.nan
    return [
        {name: float(values[position]) for name, values in columns.items() if not math.isnan(values[position])}
        for position in range(len(scope.groups))
    ]
