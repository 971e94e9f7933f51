"""The operator torch.ops.rooftune.fused_gemm, which compiled code calls. Importing this module defines it."""

from functools import partial
from typing import Any

import torch

from rooftune.errors import RooftuneError
from rooftune.gemm.fusion.frames import Product
from rooftune.messages import tell
from rooftune.torch import fast_path, router
from rooftune.torch.compiler.served import BY_NAME
from rooftune.torch.compiler.unfused import TYPES, evaluate

_native: fast_path.FusedPath | None = None


def serve_natively() -> None:
    """From now on, only the first call of each kind runs Python. Call it again when another library is served."""
    global _native
    if _native:
        _native.forget()
    elif loaded := fast_path.load():
        _native = fast_path.FusedPath(loaded, router.DISPATCH_KEY)


def _run(name: str, a: Any, b: Any, b2: Any, operands: list[Any], ends: Any) -> list[Any]:
    served = BY_NAME[name]
    library, route = served.library(), served.route((b.shape[-1], *a.shape))
    matrices = (b,) if b2 is None else (b, b2)
    try:
        outputs = list(library.fused(served.epilogue, a, matrices, *operands, ends=ends))
    except RooftuneError as error:  # Inductor may have laid an operand out in a way that no kernel reads.
        if not served.refusal:
            tell(f"A fused GEMM runs unfused, which is slow: {error}")
        served.refusal = str(error)
        route.passed += 1
        return evaluate(served.epilogue, a, matrices, operands, ends)
    route.served += 1
    if _native and served.is_packable and _native.wants_rule():
        route.served_natively = partial(_native.count, route.number)
        try:
            _native.serve(route.number, *library._packed_fusion(served.epilogue, a, matrices, operands, ends))
        except (RooftuneError, OSError) as error:  # The call itself has succeeded.
            served.is_packable = False
            tell(f"A fused GEMM is launched from Python, which slows a host-bound program: {error}")
    return outputs


def _shapes(name: str, a: Any, b: Any, b2: Any, operands: list[Any], ends: Any) -> list[Any]:
    product, outputs = Product(a.shape[0], b.shape[-1]), BY_NAME[name].epilogue.outputs
    return [a.new_empty(product.shape_of(each.extent), dtype=TYPES[each.dtype]) for each in outputs]


# torch.library.custom_op would add its checks and its autograd kernel to the host's time for every call.
_registry = torch.library.Library("rooftune", "DEF")
_registry.define(
    "fused_gemm(str name, Tensor a, Tensor b, Tensor? b2, Tensor[] operands, Tensor? ends) -> Tensor[]",
    tags=(torch.Tag.needs_fixed_stride_order,),
)
_registry.impl("fused_gemm", _run, "CompositeExplicitAutograd")
torch.library.register_fake("rooftune::fused_gemm", _shapes, lib=_registry)

FUSED_GEMM = torch.ops.rooftune.fused_gemm.default
