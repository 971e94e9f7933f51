"""Enqueues a fused solution: aligned copies if operands need them, the GEMM, and the end of its reductions."""

from collections.abc import Iterator, Sequence
from typing import Any

from rooftune.cuda import driver
from rooftune.gemm.backend import Packed
from rooftune.gemm.nvidia.cards import Card
from rooftune.gemm.nvidia.design import ceil_div
from rooftune.gemm.nvidia.fused.arguments import OUTPUTS, FusedArguments, Reductions, fields_of
from rooftune.gemm.nvidia.launch import Binding, tensor_maps
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.nvidia.steps import Place, Step, pack
from rooftune.gemm.problem.definition import ALIGNMENT
from rooftune.gemm.problem.epilogue import Epilogue, Extent

_SECOND_A, _WORKSPACE, _ARRAYS = 2, 4, 5  # among a call's addresses, which begin with A and B
_WAYS = 16  # the warps in a block of finish_reductions


class BoundFusion(Binding):
    def __init__(
        self, gpu: driver.Device, card: Card, plan: LaunchPlan, gemm: driver.Module, support: driver.Module
    ) -> None:
        super().__init__(gpu, card, plan)
        epilogue = plan.problem.type.fused
        assert epilogue
        extents = [each.extent for each in epilogue.operands] + [each.extent for each in epilogue.outputs]
        self._tiles = [(index, name) for index, name in enumerate(fields_of(epilogue)) if extents[index] == Extent.tile]
        copy, x, y = self._operands(support)
        self._before = [copy] if copy else []
        second = Place(_SECOND_A)
        if epilogue.products == 2 and plan.y.copied:
            second = Place(_WORKSPACE, y.offset + plan.y.copy_bytes)
            self._before.append(self._copy_step(support, [plan.y], [Place(_SECOND_A)], [second]))
        self._gemm = self._fused_step(self._kernel(gemm), epilogue, x, y, second if epilogue.products == 2 else y)
        self._after = [self._reducing_step(support, epilogue)] if epilogue.reductions else []

    def __call__(
        self, a: Sequence[int], b: int, arrays: Sequence[tuple[int, int]], workspace: int, stream: int
    ) -> None:
        addresses = [a[0], b, a[-1], 0, workspace, *(address for address, _ in arrays)]
        self._enqueue(self._filled(addresses, [row_step for _, row_step in arrays]), stream)

    def packed(self, a: Sequence[int], b: int, row_steps: Sequence[int]) -> Packed:
        anywhere = b - b % ALIGNMENT  # A tensor map needs some address, which each call then replaces.
        addresses = [a[0], b, a[-1], 0, *[anywhere] * (1 + len(row_steps))]
        with self._gpu.current():
            steps = [step.packed(filled) for step, filled in self._filled(addresses, row_steps)]
        return pack(int(self._context), steps)

    def _filled(self, addresses: Sequence[int], row_steps: Sequence[int]) -> Iterator[tuple[Step, Any]]:
        """Encoding a tensor map needs the context."""
        for step in (*self._before, self._gemm, *self._after):
            filled = step.arguments(addresses)
            if step is self._gemm:
                for index, name in self._tiles:
                    getattr(filled.arrays, name).ld = row_steps[index]
            yield step, filled

    def _fused_step(self, kernel: driver.Function, epilogue: Epilogue, x: Place, y: Place, second: Place) -> Step:
        plan, (gemm, grid) = self._plan, self._hopper_arguments(kernel)
        template, maps = FusedArguments(gemm), tensor_maps(plan, x, y)
        maps["map_d"] = second._replace(encode=maps["map_y"].encode)
        places = {f"gemm.{name}": place for name, place in maps.items()}
        places |= {f"arrays.{name}.first": Place(_ARRAYS + index) for index, name in enumerate(fields_of(epilogue))}
        if plan.problem.type.grouped:
            places["gemm.groups.ends"] = Place(_ARRAYS + len(fields_of(epilogue)))
        for index, partials in self._partials().items():
            places[f"arrays.{OUTPUTS[index]}.first"] = partials
            getattr(template.arrays, OUTPUTS[index]).ld = plan.reductions[index][0]
        if (step := epilogue.bias_step(plan.problem.type.output)) is not None:
            places["gemm.result.c"] = Place(_ARRAYS + epilogue.operands_of(step)[0])
            template.gemm.result.ldc, template.gemm.result.stride_c, template.gemm.result.beta = 0, 0, 1
        return Step(kernel, template, places, grid, (plan.design.threads, 1, 1), plan.design.cluster, self._early)

    def _reducing_step(self, support: driver.Module, epilogue: Epilogue) -> Step:
        reductions, places = self._plan.reductions, {}
        template = Reductions(**{OUTPUTS[index]: (0, 0, *shape) for index, shape in reductions.items()})
        for index, partials in self._partials().items():
            places[f"{OUTPUTS[index]}.first"] = partials
            places[f"{OUTPUTS[index]}.output"] = Place(_ARRAYS + len(epilogue.operands) + index)
        grid = sum(ceil_div(length, 32) for length, _ in reductions.values())
        return self._spread_step(support, "finish_reductions", template, places, grid, (32, _WAYS, 1))

    def _partials(self) -> dict[int, Place]:
        """Where the workspace holds the partial results of each output that is a reduction."""
        places, offset = {}, self._plan.copy_bytes
        for index, (length, parts) in self._plan.reductions.items():
            places[index] = Place(_WORKSPACE, offset)
            offset += 4 * length * parts
        return places
