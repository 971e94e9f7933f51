"""Test data for a fused problem on the GPU, and the judging of every element of each output."""

import struct
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import Structure, c_float, c_int32, c_int64, c_uint64
from typing import Any

from rooftune.cuda.driver import Buffer, call, cu
from rooftune.gemm.backend import Mismatch, Validation
from rooftune.gemm.nvidia.arguments import View
from rooftune.gemm.nvidia.checker import GUARD_BYTES, BaseChecker, Copies, ends_on_gpu, views_of_groups
from rooftune.gemm.nvidia.fused.arguments import Arrays, Case, fields_of
from rooftune.gemm.problem.definition import DType, Matrix, Problem
from rooftune.gemm.problem.epilogue import Epilogue, Extent, Operand, Output
from rooftune.gemm.problem.groups import group_sizes


class FusionChecker(BaseChecker):
    """A and B are normal while a kernel is timed, and hold exact values during validation: see program_check.cuh."""

    @staticmethod
    def matrices(problem: Problem) -> list[Matrix]:
        """Each A, B, the operands and the outputs. Tiles have the layout of D."""
        epilogue = _epilogue(problem)
        arrays: list[Operand | Output] = [*epilogue.operands, *epilogue.outputs]
        return [*[problem.a] * epilogue.products, problem.b, *(_matrix(problem, each) for each in arrays)]

    def _prepare(self, memory: ExitStack, copies: int) -> None:
        problem, epilogue = self.problem, _epilogue(self.problem)
        buffers = [memory.enter_context(Copies(each, copies)) for each in self.matrices(problem)]
        self.factors, self.arrays = buffers[: epilogue.products + 1], buffers[epilogue.products + 1 :]
        self.outputs = self.arrays[len(epilogue.operands) :]
        arrays = {
            name: (each.first(), each.matrix.ld) for name, each in zip(fields_of(epilogue), self.arrays, strict=True)
        }
        step = epilogue.bias_step(problem.type.output)
        bias = 0 if step is None else self.arrays[epilogue.operands_of(step)[0]].first()
        self._case = Case(Arrays(**arrays), self._expected.address, bias, problem.n, problem.m)
        self._fill_inputs()
        self._fill_factors(exact=True)
        *all_a, b = self.factors
        for index, a in enumerate(all_a):
            sums = View(self._expected.address + 8 * index * problem.outputs, problem.m, problem.n, 1, 1, problem.m, 0)
            self._multiply_product([a.view(problem.type.trans_a), b.view(not problem.type.trans_b), View(), sums])
        self._fill_factors(exact=False)

    def run(self, launch: Any, workspace: Buffer, copy: int = 0) -> None:
        *a, b = (each.first(copy) for each in self.factors)
        launch(a, b, self._arrays(copy), workspace.address + GUARD_BYTES, self._stream)

    def validate(self, launch: Any, workspace: Buffer, most_mismatches: int) -> Validation:
        for output in self.outputs:
            call(cu.cuMemsetD8Async, output.address, self._poison, output.pitch, self._stream)
        workspace.fill(self._poison, self._stream)
        self._fill_factors(exact=True)
        self.run(launch, workspace)
        self._fill_factors(exact=False)
        wrong = 0
        mismatches: list[Mismatch] = []
        for index, output in enumerate(self.outputs):
            wrong += self._compare(index, mismatches, most_mismatches)
            self._launch("erase_output", _count(output), self._case, c_int32(index))
        named = {f"output {index}": output for index, output in enumerate(self.outputs)}
        fault = self._stray_writes(named, workspace, launch.workspace)
        validation = Validation(sum(map(_count, self.outputs)), wrong, tuple(mismatches), fault)
        if not validation.passed:
            self._fill_inputs()  # A wrong kernel may have overwritten them, which would fail the next one.
        return validation

    def _multiply_product(self, views: Sequence[Structure]) -> None:
        self._multiply(views)

    def _arrays(self, copy: int) -> list[tuple[int, int]]:
        return [(each.first(copy), each.matrix.ld) for each in self.arrays]

    def _fill_inputs(self) -> None:
        operands = self.arrays[: len(self.arrays) - len(self.outputs)]
        for each in (*self.factors, *operands):
            each.fill(self._poison, self._stream)
        self._fill_factors(exact=False)
        for index, each in enumerate(operands):
            self._launch(
                "fill_operand", _count(each), self._case, c_int32(index), c_uint64(16 * self._seed + 3 + index)
            )
        for each in (*self.factors, *operands):
            each.replicate(self._stream)

    def _fill_factors(self, *, exact: bool) -> None:
        """Exact values have a variance of 4 squared units. The units bring the sums near 1, where activations bend."""
        shift = (16 * self.problem.k).bit_length() // 2
        for index, each in enumerate(self.factors):
            unit = c_float(2.0 ** -(shift // 2 + shift % 2 * (each is self.factors[-1])))
            arguments: list[Structure | c_uint64 | c_float] = [each.view(), c_uint64(16 * self._seed + index)]
            self._launch("fill_exact" if exact else "fill_input", each.matrix.span, *arguments, *[unit] * exact)

    def _compare(self, output: int, mismatches: list[Mismatch], most: int) -> int:
        """Count the wrong elements of an output. A mismatch names the output in the place of the batch."""
        buffer, arguments = self.outputs[output], (self._case, c_int32(output))
        wrong, index = self._find("compare_output", _count(buffer), *arguments, c_int64(0))
        for _ in range(min(wrong, most - len(mismatches))):
            self._launch("describe_element", 1, *arguments, c_int64(index), c_uint64(self._answer.address))
            column, row = divmod(index, buffer.matrix.rows)
            mismatches.append(Mismatch(row, column, output, *struct.unpack("dd", self._answer.read())))
            _, index = self._find("compare_output", _count(buffer), *arguments, c_int64(index + 1))
        return wrong


class GroupedFusionChecker(FusionChecker):
    """Where some groups are empty, the last is too, and leaves its rows past the last end. Their products are zero."""

    def _prepare(self, memory: ExitStack, copies: int) -> None:
        self._sizes = group_sizes(self.problem, self._seed)
        if 0 in self._sizes:
            self._sizes[-1] = 0
        self._ends = memory.enter_context(ends_on_gpu(self._sizes))
        self._expected.fill(0, self._stream)
        super()._prepare(memory, copies)

    def _multiply_product(self, views: Sequence[Structure]) -> None:
        for of_group in views_of_groups(self.problem, self._sizes, views):
            self._multiply(of_group)

    def _arrays(self, copy: int) -> list[tuple[int, int]]:
        return [*super()._arrays(copy), (self._ends.address, 0)]


def _epilogue(problem: Problem) -> Epilogue:
    assert problem.type.fused
    return problem.type.fused


def _matrix(problem: Problem, array: Operand | Output) -> Matrix:
    dtype = DType(array.dtype)
    if array.extent == Extent.tile:
        return Matrix(dtype, problem.m, problem.n, 1, problem.ldd, 0, problem.offset_d)
    if array.extent == Extent.per_row:
        return Matrix(dtype, 1, problem.n, 1, 1, 0, problem.offset_d)
    return Matrix(dtype, array.extent.values(problem.n, problem.m), 1, 1, problem.m, 0, problem.offset_d)


def _count(buffer: Copies) -> int:
    return buffer.matrix.rows * buffer.matrix.columns
