"""Which kernels serve each kind of problem.

Complex numbers and batches by pointer have direct kernels, and can also be lowered to the strided ones, whose copies
cost little in a large problem. Both compete in the search. A contraction is always lowered. In f32 and f64 a direct
kernel also competes for a strided batch, where it spares the copy of an unaligned operand. DMMA kernels compete for
all of these in f32 and f64.
"""

from collections.abc import Sequence
from functools import cache

from rooftune.gemm.backend import Device, Generator, KernelSource, Solution
from rooftune.gemm.lowering import copies
from rooftune.gemm.lowering.solutions import Copier, LoweredGenerator
from rooftune.gemm.nvidia import source
from rooftune.gemm.nvidia.cards import card_of
from rooftune.gemm.nvidia.direct.design import is_direct
from rooftune.gemm.nvidia.direct.solutions import DirectGenerator
from rooftune.gemm.nvidia.dmma.design import is_dmma
from rooftune.gemm.nvidia.dmma.solutions import DmmaGenerator, has_dmma
from rooftune.gemm.nvidia.model import COSTS
from rooftune.gemm.nvidia.solutions import CudaGenerator
from rooftune.gemm.problem.definition import DType, ProblemType
from rooftune.gemm.routing import Router


class NvidiaGenerator(Router):
    def __init__(self, device: Device) -> None:
        super().__init__(CudaGenerator(device))
        card = card_of(device)
        copier = Copier(copy_kernel(), COSTS.extra_kernel_us, card.bytes_per_us * COSTS.dram_share)
        self._direct = DirectGenerator(self.strided, card)
        self._lowered = LoweredGenerator(self.strided, copier)
        self._lowered_to_direct = LoweredGenerator(self._direct, copier, to_real=False)
        self._card, self._dmma = card, DmmaGenerator(self.strided, card)
        self._lowered_to_dmma = LoweredGenerator(self._dmma, copier, to_real=False)

    def families(self, type: ProblemType) -> Sequence[Generator]:
        """A lowered fallback serves all 16 layouts of a complex type with the same kernels."""
        dmma = [self._lowered_to_dmma if type.contraction else self._dmma] * has_dmma(type, self._card)
        if type.by_pointer and not type.input.is_complex:
            return [self._direct, self._lowered, *dmma]
        usual = self._lowered if type.beyond_strided else self.strided
        has_direct = type.input.part in (DType.f32, DType.f64) and type.is_plain
        return [usual, *[self._lowered_to_direct if type.contraction else self._direct] * has_direct, *dmma]

    def family_of(self, solution: Solution) -> Generator:
        """A solution whose mark does not suit its type goes to the first family, which objects to it."""
        families = self.families(solution.type)
        own: tuple[Generator, ...] = (self.strided, self._lowered)
        if is_dmma(solution):
            own = self._dmma, self._lowered_to_dmma
        elif is_direct(solution):
            own = self._direct, self._lowered_to_direct
        return next((each for each in families if each in own), families[0])


@cache
def copy_kernel() -> KernelSource:
    files = source.expanded("basics.cuh"), source.expanded("copy_prelude.cuh", "kinds"), copies.source_text()
    return KernelSource("copy", "\n".join(files))
