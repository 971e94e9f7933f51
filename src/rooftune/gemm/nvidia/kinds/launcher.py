"""Binds a solution of any kind to a problem."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rooftune.gemm.backend import Binary, GemmLaunch, Solution
from rooftune.gemm.lowering.copies import THREADS, Arguments, Copy
from rooftune.gemm.lowering.launch import CopyLaunch, LoweredLaunch
from rooftune.gemm.lowering.plan import Lowering, lowering_of, strided_type
from rooftune.gemm.nvidia.design import Design
from rooftune.gemm.nvidia.direct.design import is_direct
from rooftune.gemm.nvidia.direct.launch import DirectLaunch
from rooftune.gemm.nvidia.dmma.design import Design as DmmaDesign
from rooftune.gemm.nvidia.dmma.design import is_dmma
from rooftune.gemm.nvidia.dmma.launch import DmmaLaunch
from rooftune.gemm.nvidia.dmma.plan import Plan
from rooftune.gemm.nvidia.launchers import CudaLauncher, despite_capture
from rooftune.gemm.nvidia.plan import LaunchPlan
from rooftune.gemm.nvidia.steps import Step
from rooftune.gemm.problem.definition import Problem


class NvidiaLauncher(CudaLauncher):
    def bind(self, solution: Solution, binaries: Sequence[Binary], problem: Problem) -> Any:
        is_lowered = not (is_direct(solution) or is_dmma(solution))
        if not (is_lowered or problem.type.contraction):
            with self.gpu.current(), despite_capture():
                if is_dmma(solution):
                    shares = Plan(DmmaDesign.of(solution), problem, self.card)
                    return DmmaLaunch(self.gpu, self.card, shares, self.module(binaries[0]))
                plan = LaunchPlan(Design.of(solution), problem)
                return DirectLaunch(self.gpu, self.card, plan, self.module(binaries[0]))
        if not problem.type.beyond_strided:
            return super().bind(solution, binaries, problem)
        lowering = lowering_of(problem, strided_type(problem.type, to_real=is_lowered))
        own = Solution(lowering.gemm.type, solution.name, solution.parameters)
        return self.with_copies(lowering, self.bind(own, binaries[:-1], lowering.gemm), binaries[-1])

    def with_copies(self, lowering: Lowering, gemm: GemmLaunch, copier: Binary) -> LoweredLaunch:
        with self.gpu.current(), despite_capture():
            return LoweredLaunch(lowering, gemm, partial(self._bind_copy, copier))

    def _bind_copy(self, binary: Binary, copy: Copy) -> CopyLaunch:
        kernel, early = self.module(binary).kernel(copy.kernel), self.card.capability >= 90
        step = Step(kernel, Arguments(), {}, copy.blocks, (THREADS, 1, 1), 1, early)

        def launch(arguments: Arguments, stream: int) -> None:
            with self.gpu.current():
                step.enqueue(arguments, stream)

        return launch
