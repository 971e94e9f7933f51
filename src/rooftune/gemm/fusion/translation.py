"""Says which nodes of a region an epilogue can compute, and writes the epilogue for a choice of them."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from rooftune.gemm.fusion import frames
from rooftune.gemm.fusion.formulas import formula
from rooftune.gemm.fusion.frames import Frame, Product
from rooftune.gemm.fusion.gemms import ends_of
from rooftune.gemm.fusion.graph import ITEM, Node, Ref
from rooftune.gemm.fusion.operators import RESHAPES, Kind
from rooftune.gemm.fusion.regions import Region, Regions
from rooftune.gemm.problem.epilogue import LARGEST_F32, Element, Epilogue, Extent, Reduction
from rooftune.gemm.problem.epilogue_builder import Builder, Stored, Value

_FLOATS = ("bf16", "f16", "f32")
_SOFTMAX = "prepare_softmax_online"  # It gives each row's maximum, and the sum of exp(x - maximum).


class Placed(NamedTuple):
    """A node that is an operand or an output. Permuted by `order`, it can be viewed in the shape of its extent."""

    name: str
    order: tuple[int, ...]


class Result(NamedTuple):
    """A node that an output replaces."""

    placed: Placed
    output: int
    maximum: int | None = None  # Where given, the node is exp(its output - this output).


class Translated(NamedTuple):
    epilogue: Epilogue
    operands: tuple[Placed, ...]
    results: tuple[Result, ...]


class Translation:
    def __init__(self, regions: Regions, region: Region, *, halves: bool, rounded: Collection[str] = ()) -> None:
        """With `halves`, the products are the two halves of one GEMM's columns if the region splits it so.

        Later steps see the nodes in `rounded` as they are stored, so that a reduction agrees with its tile.
        """
        self._regions, self._graph, self._region, self._rounded = regions, regions.graph, region, rounded
        self._builder = Builder()
        self._operands: list[Placed] = []
        self._values: dict[tuple[str, Frame], Value | None] = {}
        self._declared: dict[tuple[Placed, Extent], Value] = {}
        self._half: int | None = None
        self._set_frames(Product(*self._graph.tensor(region.gemms[0]).shape), region.gemms)
        slices = self._halves() if halves else []
        self._sliced = {name: self._before_split(name, half) for half, name in enumerate(slices)}
        if slices:
            self._set_frames(Product(self.product.rows, self.product.columns // 2), slices)
        self.is_halved = bool(slices)
        """Whether the two halves of one GEMM's columns are the products, as in a joined gate and up projection."""

    def outputs(self) -> dict[str, list[Stored]]:
        """Each node that the kernel could store, with the outputs that it takes."""
        found = {}
        for name in self._region.nodes:
            node, kind = self._graph[name], self._regions.kinds[name]
            if stored := self._reduced(node) if kind == Kind.reduction else kind != Kind.view and self._tile(node):
                found[name] = stored
        return found

    def translated(self, names: Sequence[str]) -> Translated:
        possible, stored, results = self.outputs(), list[Stored](), list[Result]()
        for name in names:
            results += self._results(self._graph[name], len(stored))
            stored += possible[name]
        epilogue = self._builder.epilogue(stored)
        used = [int(step.number) for step in epilogue.steps if step.operation == "operand"]
        steps = [
            replace(step, number=float(used.index(int(step.number)))) if step.operation == "operand" else step
            for step in epilogue.steps
        ]
        compact = Epilogue(tuple(epilogue.operands[each] for each in used), tuple(steps), epilogue.outputs)
        return Translated(compact, tuple(self._operands[each] for each in used), tuple(results))

    def needs(self, stored: Sequence[Stored]) -> tuple[set[str], set[int]]:
        """The operands that these outputs read, and the products."""
        steps = self._builder.epilogue(stored).steps
        operands = {self._operands[int(step.number)].name for step in steps if step.operation == "operand"}
        return operands, {int(step.number) for step in steps if step.operation == "product"}

    def _set_frames(self, product: Product, sources: Sequence[str]) -> None:
        """Follows the products through the region."""
        self.product, self._sources = product, sources
        self._frames: dict[str, Frame] = {}
        for name in self._region.nodes:
            node = self._graph[name]
            if name in sources:
                frame = frames.reshaped(product, product.frame, self._graph.tensor(name).shape)
            else:
                frame = self._followed(node) if node.tensor else None
            if frame is not None:
                self._frames[name] = frame

    def _followed(self, node: Node) -> Frame | None:
        shape = self._graph.tensor(node.name).shape
        for source in filter(self._frames.__contains__, node.inputs):
            before, frame = self._graph.tensor(source).shape, self._frames[source]
            if node.function == "permute":
                return frames.permuted(frame, node.args[1])
            if node.function in RESHAPES:
                return frames.reshaped(before, frame, shape)
            if before == shape and (node.function == "expand" or self._regions.kinds[node.name] == Kind.pointwise):
                return frame
        return None

    def _halves(self) -> list[str]:
        gemm, *others = self._region.gemms
        if others or self._graph[gemm].function == "addmm" or self._graph.sizes.varies(self.product.columns):
            return []
        starts = {self._start_of_half(self._graph[name]): name for name in self._region.nodes}
        half = self.product.columns // 2
        return [starts[0], starts[half]] if 0 in starts and half in starts else []

    def _start_of_half(self, node: Node) -> int | None:
        cut = self._cut_of(node)
        if cut.function not in ("slice", "split", "split_with_sizes") or not node.tensor:
            return None
        whole, shape = self._graph.tensor(source := cut.inputs[0]).shape, node.tensor.shape
        if source not in self._frames or whole[-1:] != self.product[1:]:
            return None
        if self._frames[source] != frames.reshaped(self.product, self.product.frame, whole):
            return None
        if (*shape[:-1], 2 * shape[-1]) != whole:
            return None
        if cut is node:
            return (node.argument(2, "start") or 0) if node.argument(4, "step", 1) == 1 else None
        return node.args[1] * shape[-1] if cut.args[1] in (shape[-1], (shape[-1], shape[-1])) else None

    def _cut_of(self, part: Node) -> Node:
        return self._graph[part.inputs[0]] if part.operator == ITEM else part

    def _before_split(self, name: str, half: int) -> Value | None:
        """The value of a half. Steps that come before the split, such as a mask of rows, are done to each product."""
        whole = copy.copy(self)  # It adds to the same steps and operands.
        whole._half, whole._values, whole._sliced = half, {}, {}
        source = self._cut_of(self._graph[name]).inputs[0]
        return whole._value(source, self._frames[source])

    def _tile(self, node: Node) -> list[Stored]:
        frame, tensor = self._frames.get(node.name), node.tensor
        if frame is None or not tensor or tensor.dtype not in _FLOATS or self._regions.is_kept_exact(node.name):
            return []
        if self._regions.is_only_scattered(node.name) or self._regions.is_read_unrounded(node.name):
            return []
        # With other strides, Inductor would copy the output.
        value = frames.trimmed(tensor.shape, tensor.strides) == frame and self._computed(node, frame)
        return [Stored(value, cast(Element, tensor.dtype))] if value else []

    def _reduced(self, node: Node) -> list[Stored]:
        if node.function not in ("sum", "mean", "amax", _SOFTMAX) or node.inputs[0] not in self._frames:
            return []
        source = node.inputs[0]
        extent, value = self.product.extent_of(*self._kept(node)), self._value(source, self._frames[source])
        if not value or extent not in (Extent.per_row, Extent.per_column):
            return []
        if extent == Extent.per_column and ends_of(self._graph[self._region.gemms[0]]):
            return []
        if node.function == _SOFTMAX:
            fits = extent == Extent.per_row and all(
                self._graph.tensor(each).dtype == "f32" for each in self._items(node)
            )
            return [Stored(value, "f32", extent, each) for each in (Reduction.max, Reduction.logsumexp)] * fits
        count = self.product.columns if extent == Extent.per_row else self.product.rows
        if not node.tensor or node.tensor.dtype not in _FLOATS:
            return []
        if node.function == "mean" and self._graph.sizes.varies(count):
            return []
        reduction = Reduction.max if node.function == "amax" else Reduction.sum
        value = value * (1 / count) if node.function == "mean" else value
        return [Stored(value, cast(Element, node.tensor.dtype), extent, reduction)]

    def _kept(self, reduction: Node) -> tuple[Frame, Frame]:
        """The shape and the frame of a reduction's result."""
        shape, frame = self._graph.tensor(reduction.inputs[0]).shape, self._frames[reduction.inputs[0]]
        given = reduction.argument(1, "dim")
        dims = {dim % len(shape) for dim in ((given,) if isinstance(given, int) else given or range(len(shape)))}
        keeps = reduction.function == _SOFTMAX or reduction.argument(2, "keepdim")
        pairs = [
            (1, 0) if dim in dims else (shape[dim], frame[dim]) for dim in range(len(shape)) if keeps or dim not in dims
        ]
        return tuple(size for size, _ in pairs), tuple(step for _, step in pairs)

    def _items(self, node: Node) -> list[str]:
        nodes = (self._graph[name] for name in self._region.nodes)
        return [each.name for each in nodes if each.operator == ITEM and each.inputs == (node.name,)]

    def _results(self, node: Node, first: int) -> Iterator[Result]:
        is_reduction = self._regions.kinds[node.name] == Kind.reduction
        order = frames.order_of(self._kept(node)[1] if is_reduction else self._frames[node.name])
        if node.function != _SOFTMAX:
            yield Result(Placed(node.name, order), first)
        for item in self._items(node):
            is_sum = self._graph[item].args[1] == 1
            yield Result(Placed(item, order), first + is_sum, first if is_sum else None)

    def _value(self, name: str, frame: Frame) -> Value | None:
        if (name, frame) not in self._values:
            node = self._graph[name]
            value = self._computed(node, frame) or self._operand(node, frame)
            dtype = self._graph.tensor(name).dtype
            if value and name in self._rounded and dtype != "f32" and name not in self._region.gemms:
                value = value.apply(dtype)
            self._values[name, frame] = value
        return self._values[name, frame]

    def _computed(self, node: Node, frame: Frame) -> Value | None:
        if node.name in self._sources:
            return self._product(node) if frame == self._frames.get(node.name) else None
        kind = self._regions.kinds[node.name]
        if node.name in self._region.inputs or kind not in (Kind.view, Kind.pointwise):
            return None
        if kind == Kind.pointwise:
            return formula(node, partial(self._argument, frame=frame))
        if node.function in RESHAPES:
            shapes = self._graph.tensor(node.name).shape, self._graph.tensor(node.inputs[0]).shape
            before = frames.reshaped(shapes[0], frame, shapes[1])
            return None if before is None else self._value(node.inputs[0], before)
        if node.function == "permute":
            return self._value(node.inputs[0], frames.permuted(frame, frames.inverse(node.args[1])))
        return self._argument(node.args[0], frame) if node.function == "expand" else None

    def _product(self, node: Node) -> Value | None:
        if node.name in self._sliced:
            return self._sliced[node.name]
        product = self._builder.product(self._sources.index(node.name) if self._half is None else self._half)
        if node.function != "addmm":
            return product
        return (addend := self._argument(node.args[0], self.product.frame)) and product + addend

    def _argument(self, argument: Any, frame: Frame) -> Value | None:
        if isinstance(argument, int | float):
            return self._builder.constant(argument) if abs(argument) <= LARGEST_F32 else None
        tensor = self._graph[argument.name].tensor if isinstance(argument, Ref) else None
        return self._value(argument.name, frames.trimmed(tensor.shape, frame)) if tensor else None

    def _operand(self, node: Node, frame: Frame) -> Value | None:
        """A value that is there before the GEMM runs. A tile must be in memory anyway, with contiguous rows."""
        regions, tensor = self._regions, self._graph.tensor(node.name)
        first = self._graph[self._region.gemms[0]]
        extent = self.product.extent_of(tensor.shape, frame)
        if not extent or regions.levels[node.name] >= regions.positions[first.name]:
            return None
        if self._half is not None and extent in (Extent.tile, Extent.per_column):  # Each half would need its own.
            return None
        # Kernels read no truth values, so the rewrite converts them. That costs little for all but a tile.
        # A scalar would be validated with only one of its two values.
        is_mask = tensor.dtype == "b8" and extent in (Extent.per_row, Extent.per_column)
        dtype = "i32" if is_mask else tensor.dtype in _FLOATS and tensor.dtype
        if not dtype or tensor.device != self._graph.tensor(first.name).device:
            return None
        if regions.is_kept_exact(regions.base(node.name)):
            return None
        order = frames.order_of(frame)
        shape, strides = frames.permuted(tensor.shape, order), frames.permuted(tensor.strides, order)
        if extent == Extent.tile:
            steps = frames.reshaped(shape, strides, self.product)
            is_usable = steps and steps[1] == 1 and steps[0] >= self.product.columns
            if not is_usable or regions.base(node.name) not in self._region.inputs:
                return None
        elif math.prod(shape) > 1 and frames.reshaped(shape, strides, (math.prod(shape),)) != (1,):
            return None
        return self._declare(Placed(node.name, order), extent, cast(Element, dtype))

    def _declare(self, placed: Placed, extent: Extent, dtype: Element) -> Value:
        if (placed, extent) not in self._declared:
            self._operands.append(placed)
            self._declared[placed, extent] = self._builder.operand(extent, dtype)
        return self._declared[placed, extent]
