"""Test data on the GPU for a complex problem, a batch by pointer or a contraction, and the judging of an output."""

import struct
from contextlib import ExitStack
from ctypes import Structure, c_double, c_int64, c_uint64
from typing import Any

import numpy as np

from rooftune.cuda.driver import Buffer, call, cu
from rooftune.gemm.backend import KernelSource, Mismatch, Validation
from rooftune.gemm.nvidia import source
from rooftune.gemm.nvidia.arguments import View, structure
from rooftune.gemm.nvidia.checker import GUARD_BYTES, BaseChecker, Copies
from rooftune.gemm.nvidia.design import ceil_div
from rooftune.gemm.problem.definition import Matrix, Problem, ProblemType
from rooftune.gemm.problem.tolerance import tolerance
from rooftune.gemm.scattered import Placement, whole_of

_Placed = structure(
    "Placed", (c_uint64, "first row_offsets column_offsets batch_offsets"), (c_int64, "rows columns batches")
)
_Scalar = structure("Scalar", (c_double, "re im"))
_THREADS, _TILE = 256, 64  # of multiply_placed


def check_kernel(kind: ProblemType) -> KernelSource:
    real = ProblemType(kind.input.part, kind.output.part, trans_a=False, trans_b=False)
    constants = {"PARTS": 1 + kind.input.is_complex, "CONJ_A": kind.conj_a, "CONJ_B": kind.conj_b}
    name = f"check_placed_{kind.input}_{kind.output}"
    strided = source.instantiate(name, "check.cuh", real, constants).source
    return KernelSource(name, strided + source.expanded("check.cuh", "kinds"))


class PlacedChecker(BaseChecker):
    """It finds each element by tables of offsets, and so shares no arithmetic with the kernels that it judges."""

    @staticmethod
    def reference_bytes(problem: Problem) -> int:
        """The same memory first holds the random values for each input's whole span."""
        inputs = (whole.span * whole.dtype.size for whole in PlacedChecker.matrices(problem))
        return max(8 * problem.outputs * (1 + problem.type.input.is_complex), *inputs)

    @staticmethod
    def matrices(problem: Problem) -> list[Matrix]:
        return [whole_of(problem, name) for name in _names(problem)]

    def addresses(self, copy: int) -> tuple[int, int, int, int]:
        """What a launch takes for A, B, C and D. Where beta is 0, C is the poisoned D."""
        if self.problem.type.by_pointer:
            place = 8 * self.problem.batch * (copy % self._copies["d"].count)
            at = {name: table.address + place for name, table in self._tables.items()}
        else:
            at = {name: copies.first(copy) for name, copies in self._copies.items()}
        return at["a"], at["b"], at.get("c", at["d"]), at["d"]

    def run(self, launch: Any, workspace: Buffer, copy: int = 0) -> None:
        launch(*self.addresses(copy), *self.problem.scalars, workspace.address + GUARD_BYTES, self._stream)

    def validate(self, launch: Any, workspace: Buffer, most_mismatches: int) -> Validation:
        d, outputs = self._copies["d"], self.problem.outputs
        call(cu.cuMemsetD8Async, d.address, self._poison, d.pitch, self._stream)
        workspace.fill(self._poison, self._stream)
        self.run(launch, workspace)
        wrong, mismatches = self._compare(most_mismatches)
        self._launch("erase_placed", outputs, self._placed["d"], self._poison_word)
        validation = Validation(outputs, wrong, mismatches, self._stray_writes({"D": d}, workspace, launch.workspace))
        if not validation.passed:
            self._make_data()  # A wrong kernel may have overwritten the inputs, which would fail the next one.
        return validation

    def _prepare(self, memory: ExitStack, copies: int) -> None:
        def uploaded(array: np.ndarray[Any, Any]) -> Buffer:
            buffer = memory.enter_context(Buffer(array.nbytes))
            if array.size:
                buffer.write(array.tobytes())
            return buffer

        self._parts = 1 + self.problem.type.input.is_complex
        self._copies: dict[str, Copies] = {}
        self._placed: dict[str, Structure] = {}
        self._tables: dict[str, Buffer] = {}
        for name in _names(self.problem):
            placement = Placement.of(self.problem, name)
            own = self._copies[name] = memory.enter_context(Copies(placement.whole, copies))
            offsets = placement[:3]
            self._placed[name] = _Placed(own.first(), *(uploaded(each).address for each in offsets), *map(len, offsets))
            if self.problem.type.by_pointer:
                self._tables[name] = uploaded(np.concatenate([placement.table(own.first(at)) for at in range(copies)]))
        self._make_data()

    def _make_data(self) -> None:
        problem, expected = self.problem, c_uint64(self._expected.address)
        for index, name in enumerate(_names(problem)[1:]):
            copies, role = self._copies[name], "output" if name == "c" else "input"
            count = copies.matrix.span * self._parts
            values = View(expected.value, count, 1, 1, 1, 0, 0)
            self._launch(f"fill_{role}", count, values, c_uint64(3 * self._seed + index))
            copies.fill(self._poison, self._stream)
            self._launch(f"place_{role}", count, self._placed[name], expected)
            copies.replicate(self._stream)
        blocks = ceil_div(problem.m * self._parts, _TILE) * ceil_div(problem.n, _TILE) * problem.batch
        arguments = self._placed["a"], self._placed["b"], expected
        self._kernels.kernel("multiply_placed").launch(blocks, _THREADS, arguments, self._stream)
        scalars = (_Scalar(each.real, each.imag) for each in problem.scalars)
        c = self._placed.get("c", _Placed())
        self._launch("finish_placed", problem.outputs, expected, c, c_int64(problem.outputs), *scalars)

    def _compare(self, most_mismatches: int) -> tuple[int, tuple[Mismatch, ...]]:
        bounds, outputs = tolerance(self.problem), self.problem.outputs
        limits = c_double(bounds.relative), c_double(bounds.absolute)
        arguments = self._placed["d"], c_uint64(self._expected.address), *limits
        wrong, part = self._find("compare_placed", outputs, *arguments, c_int64(0))
        mismatches = []
        for _ in range(min(wrong, most_mismatches)):
            mismatches.append(self._mismatch(part))
            _, part = self._find("compare_placed", outputs, *arguments, c_int64(part // self._parts + 1))
        return wrong, tuple(mismatches)

    def _mismatch(self, part: int) -> Mismatch:
        self._launch("read_placed", 1, self._placed["d"], c_int64(part), c_uint64(self._answer.address))
        values = struct.unpack("dd", self._answer.read(8) + self._expected.read(8, 8 * part))
        value, reference = map(int, values) if self.problem.type.output.is_integer else values
        rest, row = divmod(part // self._parts, self.problem.m)
        batch, column = divmod(rest, self.problem.n)
        return Mismatch(row, column, batch, value, reference)


def _names(problem: Problem) -> str:
    return "dabc" if problem.beta else "dab"
