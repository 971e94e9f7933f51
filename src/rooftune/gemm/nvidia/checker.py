"""Test data for one problem on the GPU, its reference result, and the judging of a solution's output."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import Structure, c_double, c_int64, c_uint64
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from rooftune.cuda.driver import Buffer, Module, call, cu
from rooftune.gemm.backend import Mismatch, Scales, Validation
from rooftune.gemm.nvidia.arguments import Scaling, View
from rooftune.gemm.nvidia.design import ceil_div, round_up
from rooftune.gemm.problem.definition import ALIGNMENT, SCALE_BLOCK, Grouping, Matrix, Problem
from rooftune.gemm.problem.groups import group_sizes
from rooftune.gemm.problem.tolerance import Tolerance, tolerance

GUARD_BYTES = 16 * 1024  # before and after every buffer
_THREADS, _MOST_BLOCKS = 256, 2048
_NOTHING_FOUND = struct.pack("QQ", 0, 2**64 - 1)
_UNSCALED = Scaling()


def guarded_bytes(matrix: Matrix) -> int:
    return round_up((matrix.offset + matrix.span) * matrix.dtype.size, 1024) + 2 * GUARD_BYTES


class Copies(Buffer):
    """Equal copies of a matrix, each between guard bands. Validation uses the first, and timing all in turn."""

    def __init__(self, matrix: Matrix, count: int) -> None:
        self.matrix, self.count, self.pitch = matrix, count, guarded_bytes(matrix)
        super().__init__(count * self.pitch)

    def first(self, copy: int = 0) -> int:
        """The address of the first element."""
        return self.address + copy % self.count * self.pitch + GUARD_BYTES + self.matrix.offset * self.matrix.dtype.size

    def view(self, transposed: bool = False) -> Structure:
        matrix = self.matrix
        if transposed:
            return View(self.first(), matrix.columns, matrix.rows, matrix.batch, matrix.ld, 1, matrix.stride)
        return View(self.first(), matrix.rows, matrix.columns, matrix.batch, 1, matrix.ld, matrix.stride)

    def replicate(self, stream: int) -> None:
        done = 1
        while done < self.count:
            more = min(done, self.count - done)
            call(cu.cuMemcpyDtoDAsync, self.address + done * self.pitch, self.address, more * self.pitch, stream)
            done += more


class BaseChecker(ABC):
    """Every byte outside the matrices holds a poison value. For floats it is NaN, so that a bad read shows."""

    def __init__(self, problem: Problem, kernels: Module, stream: int, copies: int = 1, seed: int = 0) -> None:
        self.problem, self._kernels, self._stream, self._seed = problem, kernels, stream, seed
        self._poison = 0xA5 if problem.type.output.is_integer else 0xFF
        self._poison_word = c_uint64(self._poison * 0x0101010101010101)
        with ExitStack() as memory:
            self._answer = memory.enter_context(Buffer(len(_NOTHING_FOUND)))
            self._expected = memory.enter_context(Buffer(self.reference_bytes(problem)))
            self._prepare(memory, copies)
            self._memory = memory.pop_all()

    @staticmethod
    def reference_bytes(problem: Problem) -> int:
        return 8 * problem.outputs * problem.type.products

    @staticmethod
    @abstractmethod
    def matrices(problem: Problem) -> list[Matrix]:
        """Those of which it keeps copies."""

    @abstractmethod
    def run(self, launch: Any, workspace: Buffer, copy: int = 0) -> None: ...

    @abstractmethod
    def validate(self, launch: Any, workspace: Buffer, most_mismatches: int) -> Validation:
        """`workspace` has room for the launch's, between guard bands."""

    @abstractmethod
    def _prepare(self, memory: ExitStack, copies: int) -> None:
        """Make the inputs and the reference."""

    def close(self) -> None:
        self._memory.close()

    def read_through(self, buffer: Buffer) -> None:
        """Read a buffer of zeros, to evict as many bytes of other data from L2."""
        words = buffer.size // 8
        self._launch(
            "scan", words, c_uint64(buffer.address), c_int64(words), c_uint64(0), c_uint64(self._answer.address)
        )

    def _launch(self, name: str, count: int, *arguments: Any) -> None:
        blocks = max(1, min(ceil_div(count, _THREADS), _MOST_BLOCKS))
        self._kernels.kernel(name).launch(blocks, _THREADS, arguments, self._stream)

    def _find(self, name: str, count: int, *arguments: Any) -> tuple[int, int]:
        """Run a checking kernel, and return its number of hits and the index of the first."""
        self._answer.write(_NOTHING_FOUND)
        self._launch(name, count, *arguments, c_uint64(self._answer.address))
        found, first = struct.unpack("QQ", self._answer.read())
        return found, first

    def _multiply(self, views: Sequence[Structure], scalings: Sequence[Structure] = (_UNSCALED, _UNSCALED)) -> None:
        """Compute the reference from views of op(A), the transpose of op(B), C and the result."""
        a, b = views[:2]
        if blocks := ceil_div(a.rows, 64) * ceil_div(b.rows, 64) * views[3].batches:
            arguments = [*views, c_double(self.problem.alpha), c_double(self.problem.beta), *scalings]
            self._kernels.kernel("reference").launch(blocks, _THREADS, arguments, self._stream)

    def _stray_writes(self, outputs: Mapping[str, Copies], workspace: Buffer, used: int) -> str:
        """Call this after the elements of the outputs have been poisoned again."""
        start = workspace.address + GUARD_BYTES
        regions = [(name, each.first(), each.address, each.pitch) for name, each in outputs.items()]
        regions += [("the workspace", start, address, GUARD_BYTES) for address in (workspace.address, start + used)]
        for name, origin, address, size in regions:
            found, word = self._find("scan", size // 8, c_uint64(address), c_int64(size // 8), self._poison_word)
            if found:
                return f"it wrote outside {name}, first near byte {address + 8 * word - origin:,} from its start"
        return ""


class Checker(BaseChecker):
    @staticmethod
    def matrices(problem: Problem) -> list[Matrix]:
        return [problem.a, problem.b, problem.d, *[problem.c] * bool(problem.beta)]

    def _prepare(self, memory: ExitStack, copies: int) -> None:
        problem = self.problem
        self.a, self.b, self.d, *c = (memory.enter_context(Copies(each, copies)) for each in self.matrices(problem))
        self.c = c[0] if c else self.d  # Where beta is 0, C is the poisoned D.
        self._scalings, self._scales = [_UNSCALED, _UNSCALED], None
        if problem.type.is_scaled:
            self._scalings, self._scales = _scalings(problem, memory)
        self._fill_inputs()
        self._compute_reference()

    def run(self, launch: Any, workspace: Buffer, copy: int = 0) -> None:
        addresses = (self.a.first(copy), self.b.first(copy), self.c.first(copy), self.d.first(copy))
        a, b = self._scalings
        scales = [Scales(a.first, a.step, b.first, b.step, a.k_step, b.k_step)] if self._scales else []
        launch(
            *addresses, self.problem.alpha, self.problem.beta, workspace.address + GUARD_BYTES, self._stream, *scales
        )

    def validate(self, launch: Any, workspace: Buffer, most_mismatches: int) -> Validation:
        call(cu.cuMemsetD8Async, self.d.address, self._poison, self.d.pitch, self._stream)
        workspace.fill(self._poison, self._stream)
        self.run(launch, workspace)
        wrong, mismatches = self._compare(most_mismatches)
        self._launch("erase", self.problem.outputs, self.d.view(), self._poison_word)
        fault = self._stray_writes({"D": self.d}, workspace, launch.workspace)
        validation = Validation(self.problem.outputs, wrong, mismatches, fault)
        if not validation.passed:
            self._fill_inputs()  # A wrong kernel may have overwritten them, which would fail the next one.
        return validation

    def _fill_inputs(self) -> None:
        inputs = [(self.a, "fill_input"), (self.b, "fill_input_b")] + [(self.c, "fill_output")] * (self.c is not self.d)
        for index, (copies, kernel) in enumerate(inputs):
            copies.fill(self._poison, self._stream)
            self._launch(kernel, copies.matrix.span, copies.view(), c_uint64(3 * self._seed + index))
            copies.replicate(self._stream)
        if self._scales:
            count = self._scales.size // 4
            self._launch("fill_scales", count, c_uint64(self._scales.address), c_int64(count))

    def _views(self) -> list[Structure]:
        problem, (m, n) = self.problem, (self.problem.m, self.problem.n)
        expected = View(self._expected.address, m, n, problem.results, 1, m, m * n)
        return [self.a.view(problem.type.trans_a), self.b.view(not problem.type.trans_b), self.c.view(), expected]

    def _compute_reference(self) -> None:
        self._multiply(self._views(), self._scalings)

    def _tolerance(self) -> Tolerance:
        return tolerance(self.problem, short_fp8_sums=True)

    def _compare(self, most_mismatches: int) -> tuple[int, tuple[Mismatch, ...]]:
        bounds = self._tolerance()
        arguments = (
            self.d.view(),
            c_uint64(self._expected.address),
            c_double(bounds.relative),
            c_double(bounds.absolute),
        )
        wrong, index = self._find("compare", self.problem.outputs, *arguments, c_int64(0))
        mismatches = []
        for _ in range(min(wrong, most_mismatches)):
            mismatches.append(self._mismatch(index))
            _, index = self._find("compare", self.problem.outputs, *arguments, c_int64(index + 1))
        return wrong, tuple(mismatches)

    def _mismatch(self, index: int) -> Mismatch:
        self._launch("read_element", 1, self.d.view(), c_int64(index), c_uint64(self._answer.address))
        values = struct.unpack("dd", self._answer.read(8) + self._expected.read(8, 8 * index))
        value, reference = map(int, values) if self.problem.type.output.is_integer else values
        rest, row = divmod(index, self.problem.m)
        batch, column = divmod(rest, self.problem.n)
        return Mismatch(row, column, batch, value, reference)


class GroupChecker(Checker):
    """The groups have the sizes of `group_sizes`, and the reference is made for each on its own."""

    def _prepare(self, memory: ExitStack, copies: int) -> None:
        self._sizes = group_sizes(self.problem, self._seed)
        self._ends = memory.enter_context(ends_on_gpu(self._sizes))
        super()._prepare(memory, copies)

    def run(self, launch: Any, workspace: Buffer, copy: int = 0) -> None:
        addresses = self.a.first(copy), self.b.first(copy), self.d.first(copy), self._ends.address
        launch(*addresses, workspace.address + GUARD_BYTES, self._stream)

    def _compute_reference(self) -> None:
        for views in views_of_groups(self.problem, self._sizes, self._views()):
            self._multiply(views)

    def _tolerance(self) -> Tolerance:
        longest = max(self._sizes) if self.problem.type.grouped == Grouping.k else self.problem.k
        return tolerance(replace(self.problem, k=longest))


def ends_on_gpu(sizes: Sequence[int]) -> Buffer:
    ends = Buffer(4 * len(sizes))
    ends.write(struct.pack(f"{len(sizes)}i", *accumulate(sizes)))
    return ends


def views_of_groups(problem: Problem, sizes: Sequence[int], whole: Sequence[Structure]) -> Iterator[list[Structure]]:
    """Each group's part of the views that `BaseChecker._multiply` takes."""
    for group, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        a, b, _, expected = views = [View.from_buffer_copy(view) for view in whole]
        start, expected.batches = end - size, 1
        if problem.type.grouped == Grouping.n:
            a.first += 2 * group * a.stride
            b.first, b.rows = b.first + 2 * start * b.row_step, size
            expected.first += 8 * start * expected.column_step
        else:
            for view in (a, b):
                view.first, view.columns = view.first + 2 * start * view.column_step, size
            expected.first += 8 * group * expected.stride
        yield views


def _scalings(problem: Problem, memory: ExitStack) -> tuple[list[Structure], Buffer]:
    """The scales of A and of B, and the buffer that holds them. Block scales lie as PyTorch has them."""
    depth = SCALE_BLOCK if problem.type.scale_blocks else max(problem.k, 1)
    blocks, along_k = problem.type.scale_blocks or (1, 1), max(ceil_div(problem.k, depth), 1)
    counts = [ceil_div(extent, block) for extent, block in zip((problem.m, problem.n), blocks, strict=True)]
    second = round_up(4 * along_k * counts[0], ALIGNMENT)
    buffer = memory.enter_context(Buffer(second + 4 * along_k * counts[1]))
    scalings = [
        Scaling(buffer.address + start, block, depth, *((1, count) if block == 1 else (along_k, 1)))
        for start, block, count in zip((0, second), blocks, counts, strict=True)
    ]
    return scalings, buffer
