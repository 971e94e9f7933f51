"""Runs the compiler pass with no GPU: CPU tensors pass for a GPU's, and plain PyTorch stands in for the kernels."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config
from torch._inductor.fx_passes import post_grad
from torch._inductor.output_code import OutputCode
from torch._inductor.virtualized import V

from rooftune.gemm.backend import Baseline
from rooftune.gemm.fusion import finder, tables
from rooftune.gemm.runtime.verdicts import Measured, Verdict
from rooftune.torch.compiler import fusion_pass, hook, served
from rooftune.torch.compiler.unfused import evaluate
from rooftune.torch.referee.regions import _TYPES

WON = Baseline.of("Inductor", 2, 1)


def fused(epilogue, a, b, *operands, ends=None):
    """As `Library.fused`, with its demands on layouts."""
    assert all(1 in each.stride() for each in (a, *(b if isinstance(b, tuple) else [b])))
    assert all(each.ndim == 0 or each.stride(-1) == 1 for each in operands)
    assert [each.dtype for each in operands] == [_TYPES[each.dtype] for each in epilogue.operands]
    return evaluate(epilogue, a, b if isinstance(b, tuple) else [b], operands, ends)


@contextmanager
def every_fusion_served():
    """And every table. Gives the list of the fusions that the pass finds."""
    fusions, found = served.Fusions(Path(), {}, []), []

    def find(graph):
        own = finder.find_fusions(graph)
        for each in own:
            verdict = fusions.verdicts.setdefault(each.key, Verdict(each.problem.type, []))
            verdict.sizes.append(Measured(*each.sizes, 1, "", WON))
            entry = served.Served(verdict, verdict.type.fused, lambda: SimpleNamespace(fused=fused))
            served.BY_NAME[fusions.name(each.key)] = entry
        found.extend(own)
        return own

    def find_tables(graph):
        own = tables.find_tabulations(graph)
        fusions.tables += [each.key for each in own]
        return own

    def fail(error):
        raise error

    with (
        patch.object(finder, "GPU", "cpu"),
        patch.object(fusion_pass, "find_fusions", find),
        patch.object(fusion_pass, "find_tabulations", find_tables),
        patch.object(hook, "_give_up", fail),
    ):
        hook.serve(fusions)
        try:
            yield found
        finally:
            hook.serve(None)


@contextmanager
def passes_of_a_gpu():
    """Inductor splits a bias from its GEMM and joins a softmax's reductions only there, and uses oneDNN only here."""
    check = post_grad.prepare_softmax_extra_check
    with ExitStack() as stack:
        stack.enter_context(patch.object(post_grad, "is_gpu", lambda device: True))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None))
        stack.callback(setattr, check, "__code__", check.__code__)
        check.__code__ = (lambda match: True).__code__
        yield


class Interpreted(OutputCode):
    _boxed_call = True

    def __init__(self, module):
        self.module = module

    def __call__(self, *inputs):
        return self.module(*(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list) else inputs))


def without_code_generation(graphs):
    """A back end that stops after Inductor's passes, and adds each graph to the list."""

    def inner(module, inputs, is_inference=False, **_):
        post_grad.view_to_reshape(module)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(module, inputs)):
            compile_fx._recursive_post_grad_passes(module, is_inference=is_inference)
        module.graph.lint()
        graphs.append(module)
        return Interpreted(module)

    def backend(module, inputs):
        with config.patch(fx_graph_cache=False):
            return compile_fx.compile_fx(module, inputs, inner_compile=inner)

    return backend
