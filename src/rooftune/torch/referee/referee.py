"""Runs our kernel and PyTorch's code for the same work, checks that they agree, and times them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch._inductor import inductor_prims  # noqa: F401  # It defines operators that graphs name.

from rooftune.gemm.backend import Baseline, Rejection
from rooftune.gemm.inputs.fusion_cases import Case, TableCase
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.runtime.library import Library
from rooftune.gemm.runtime.verdicts import Verdict
from rooftune.torch.compiler.fused_op import serve_natively
from rooftune.torch.compiler.rewrite import Rewriter
from rooftune.torch.compiler.served import BY_NAME, Fusions
from rooftune.torch.compiler.tabulate import Tabulator
from rooftune.torch.referee import timing
from rooftune.torch.referee.accuracy import disagreement, larger_errors
from rooftune.torch.referee.calls import pairings
from rooftune.torch.referee.regions import exact_results, inputs_of, module_of
from rooftune.torch.router import Router

# The graph has been through these passes already. The operator's name means nothing outside this process.
_SETTINGS = {"pattern_matcher": False, "shape_padding": False, "fx_graph_cache": False}


@contextmanager
def _giving_memory_back() -> Iterator[None]:
    """The bench and the other referees share the GPU."""
    yield
    torch.cuda.empty_cache()


class Referee:
    def __init__(self, library: Path, device: Any) -> None:
        self._folder, self._device = library, device
        self._compiled: dict[object, tuple[str, list[Callable[..., Any]]]] = {}

    @_giving_memory_back()
    def compile(self, case: Case | TableCase) -> None:
        """This runs nothing on the GPU and needs no kernel of ours, so it can go on while those are tuned."""
        if case.identity in self._compiled:
            return
        inputs = inputs_of(case, self._device, is_filled=False)
        modules = [module_of(case, inputs, self._device) for _ in range(2)]
        if isinstance(case, TableCase):
            name, is_rewritten = "", Tabulator(modules[1].graph).tabulate(case.tabulation)
        else:
            fusion = case.fusion
            name = Fusions(self._folder, {fusion.key: Verdict(fusion.problem.type, [])}).name(fusion.key)
            is_rewritten = Rewriter(modules[1].graph).fuse(fusion, name)
        if not is_rewritten:
            raise ValueError("the region cannot be rewritten")
        modules[1].recompile()
        with torch.no_grad():
            sides = [torch._inductor.compile(module, inputs, _SETTINGS) for module in modules]
        self._compiled[case.identity] = name, sides

    @_giving_memory_back()
    def compare_fusion(self, case: Case) -> Baseline | Rejection:
        """Inductor's side gets the library's plain kernels, as it would in the program."""
        self.compile(case)
        name, compiled = self._compiled.pop(case.identity)
        BY_NAME[name].refusal = ""
        torch.manual_seed(0)
        inputs = inputs_of(case, self._device, is_filled=True)
        sides = [partial(each, *inputs) for each in compiled]
        with closing(Router(self._library._index, lambda: self._library)), torch.no_grad():
            serve_natively()  # The host's time counts, so it must be that of the program.
            fault = disagreement(*(side() for side in sides))
            if reason := BY_NAME[name].refusal or fault:
                return Rejection(reason.rstrip("."))
            return _baseline(f"Inductor {torch.__version__}", sides)

    @_giving_memory_back()
    def compare_tables(self, case: TableCase) -> Baseline | Rejection:
        """Both sides are Inductor's code. No bench has checked ours, so each element is compared here."""
        self.compile(case)
        _, compiled = self._compiled.pop(case.identity)
        torch.manual_seed(0)
        inputs = inputs_of(case, self._device, is_filled=True)
        sides = [partial(each, *inputs) for each in compiled]
        with torch.no_grad():
            if fault := larger_errors(exact_results(case, inputs, self._device), *(side() for side in sides)):
                return Rejection(fault)
            return _baseline(f"Inductor {torch.__version__}", sides, case.tabulation.repeats)

    @_giving_memory_back()
    def compare_operator(self, problem: Problem) -> Baseline | Rejection:
        """With the first of PyTorch's kernels that is beaten, or else with the last that takes the problem."""
        outcome: Baseline | Rejection | None = None
        for opponent, theirs, ours in pairings(problem, self._library, self._device):
            try:
                expected = theirs()
            except (RuntimeError, ValueError) as error:
                outcome = outcome or Rejection(f"PyTorch refuses it: {str(error).strip().splitlines()[0].rstrip('.')}")
                continue
            fault = disagreement([expected], [ours()])
            outcome = Rejection(fault) if fault else _baseline(opponent, [theirs, ours])
            if isinstance(outcome, Rejection) or outcome.is_beaten:
                break
        assert outcome
        return outcome

    @cached_property
    def _library(self) -> Library:
        return Library.load(self._folder)


def _baseline(opponent: str, sides: Sequence[Callable[[], object]], layers: int = 1) -> Baseline:
    """Our side is charged for any time that the host needs beyond what the other side takes anyway.

    Where `layers` share one launch of ours, they share that charge.
    """
    theirs, ours = timing.time_sides(sides)
    charge = max(ours.host_us - max(theirs), 0) / layers
    return Baseline.of(opponent, round(theirs.gpu_us, 3), round(ours.gpu_us + charge, 3))
