"""The fusions of a graph. They do not depend on one another, so any subset of them may be used."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import msgspec

from rooftune.gemm.fusion.gemms import ends_of, operands_of
from rooftune.gemm.fusion.graph import INPUT, Graph, Node, Ref, Tensor
from rooftune.gemm.fusion.memory import Memory
from rooftune.gemm.fusion.operators import Kind
from rooftune.gemm.fusion.regions import Region, Regions
from rooftune.gemm.fusion.traffic import Cut, Traffic
from rooftune.gemm.fusion.translation import Placed, Result, Translation
from rooftune.gemm.problem.definition import ALIGNMENT, DType, Grouping, Problem, ProblemType

GPU = "cuda"  # PyTorch calls AMD's GPUs so too.
_LONGEST_UNPADDED = 1024  # Inductor's padding_stride_threshold


@dataclass(frozen=True)
class Fusion:
    key: str
    """The same for fusions that differ only in their sizes, and in the names of their nodes."""
    problem: Problem
    region: Region
    is_halved: bool
    operands: tuple[Placed, ...]
    results: tuple[Result, ...]
    saving: float
    """The memory traffic that it saves, in sizes of a GEMM's result."""

    @property
    def saved_bytes(self) -> float:
        return self.saving * self.problem.outputs * self.problem.type.output.size * (2 if self.is_halved else 1)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.problem.m, self.problem.n, self.problem.k

    def resized(self, actual: Callable[[int], int]) -> "Fusion":
        sizes = {name: actual(getattr(self.problem, name)) for name in ("m", "n", "k", "lda", "ldb")}
        if self.problem.type.grouped:
            sizes |= {"batch": actual(self.problem.batch), "stride_a": actual(self.problem.stride_a)}
        return replace(self, problem=Problem.of(self.problem.type, **sizes))


def find_fusions(graph: Graph) -> list[Fusion]:
    finder = _Finder(graph)
    found = []
    for joined, *singles in finder.regions.choices():
        ways = [[*finder.fusion(joined)], [fusion for gemms in singles for fusion in finder.fusion(gemms)]]
        found += max(ways, key=lambda fusions: sum(each.saving for each in fusions))
    return found


def excerpt(graph: Graph, region: Region, actual: Callable[[int], int]) -> list[Node]:
    """The region at one call's sizes, as a graph of its own: its inputs, which include integers, and then its nodes."""
    own = [graph[name] for name in region.nodes]
    sizes = dict.fromkeys(name for node in own for name in node.inputs if graph[name].is_symbolic)
    inputs = [replace(graph[name], operator=INPUT, args=(), kwargs={}) for name in (*region.inputs, *sizes)]
    return [node.resized(actual) for node in (*inputs, *own)]


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.regions, self._graph = Regions(graph), graph
        self._memory = Memory(self.regions)
        self._cuts: dict[object, tuple[Region, Cut | None]] = {}  # A model repeats its layers.

    def fusion(self, gemms: tuple[str, ...]) -> Iterator[Fusion]:
        """One or none."""
        a, b = map(self._graph.tensor, operands_of(self._graph[gemms[0]]))
        # A row-major product is the column-major product of the operands in reverse order.
        (trans_a, lda), (trans_b, ldb) = _layout(b), _layout(a)
        if not (lda and ldb and a.device.startswith(GPU) and (region := self.regions.region(gemms))):
            return
        if any(self._is_padded(operand) for name in gemms for operand in operands_of(self._graph[name])):
            return
        if not ((cut := self._cut(region)) and self._memory.has_room(gemms, cut.outputs)):
            return
        translation = Translation(self.regions, region, halves=cut.is_halved, rounded=cut.outputs)
        epilogue, operands, results = translation.translated(cut.outputs)
        grouped = Grouping.n if ends_of(self._graph[gemms[0]]) else None
        kind = ProblemType(DType(a.dtype), DType(a.dtype), trans_a, trans_b, grouped=grouped, fused=epilogue)
        # An addmm rounds only once, after its sum. A kernel does so for a bias alone.
        is_addmm = any(self._graph[name].function == "addmm" for name in gemms)
        if not (kind.contradiction or (is_addmm and epilogue.bias_step(a.dtype) is None)):
            groups = {"batch": b.shape[0], "stride_a": b.strides[0]} if grouped else {}
            problem = Problem.of(kind, translation.product.columns, *a.shape, lda=lda, ldb=ldb, **groups)
            yield Fusion(self._key(problem, region), problem, region, cut.is_halved, operands, results, cut.saving)

    def _is_padded(self, operand: str) -> bool:
        """Whether Inductor aligns its rows, unknown to the graph, as it computes them. A fused kernel would copy it."""
        matrix, is_generated = self._graph.tensor(operand), self.regions.kinds[self.regions.base(operand)].is_fusible
        step = _layout(matrix)[1]
        is_unaligned = not self._graph.sizes.varies(step) and step * DType(matrix.dtype).size % ALIGNMENT > 0
        return is_generated and is_unaligned and step > _LONGEST_UNPADDED

    def _cut(self, region: Region) -> Cut | None:
        numbers = {name: number for number, name in enumerate((*region.inputs, *region.nodes))}
        inputs = [self._graph[name].tensor for name in region.inputs]
        nodes = [self._graph[name] for name in region.nodes]
        described = [(each.operator, each.tensor, self._numbered(each.args, numbers), each.kwargs) for each in nodes]
        tests = self.regions.is_kept_exact, self.regions.is_read_unrounded, self.regions.is_only_scattered
        exact = [test(name) for name in numbers for test in tests]
        signature = repr((inputs, described, exact, [numbers[name] for name in (*region.results, *region.gemms)]))
        if signature not in self._cuts:
            self._cuts[signature] = region, self._best_cut(region)
        first, cut = self._cuts[signature]
        return cut and cut._replace(outputs=tuple(region.nodes[first.nodes.index(name)] for name in cut.outputs))

    def _best_cut(self, region: Region) -> Cut | None:
        """A kernel for the halves of a product cannot store a value that has the columns of both."""
        translations = [Translation(self.regions, region, halves=True)]
        if translations[0].is_halved:
            translations.append(Translation(self.regions, region, halves=False))
        cuts = (Traffic(self.regions, region, each).best() for each in translations)
        return max(filter(None, cuts), key=lambda cut: cut.saving, default=None)

    def _numbered(self, value: object, numbers: dict[str, int]) -> object:
        if isinstance(value, Ref):
            return [numbers[value.name]] if value.name in numbers else self._graph[value.name].size
        return tuple(self._numbered(each, numbers) for each in value) if isinstance(value, tuple) else value

    def _key(self, problem: Problem, region: Region) -> str:
        """What Inductor does with the rest of the region is part of what is measured, as is the number of groups."""
        nodes = (self._graph[name] for name in region.nodes if self.regions.kinds[name] != Kind.view)
        work = sorted(
            (node.function, node.tensor.dtype if node.tensor else "", node.name in region.results) for node in nodes
        )
        groups = [problem.batch] if problem.type.grouped else []
        return hashlib.sha256(msgspec.json.encode((problem.type, work, *groups))).hexdigest()[:16]


def _layout(matrix: Tensor) -> tuple[bool, int]:
    """Whether it is transposed, and its leading dimension. That is 0 where a kernel cannot read it without a copy."""
    (rows, columns), (row_step, column_step) = matrix.shape[-2:], matrix.strides[-2:]
    if column_step == 1 and row_step >= columns:
        return False, row_step
    return True, column_step if row_step == 1 and column_step >= rows else 0
