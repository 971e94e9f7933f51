"""Runs the pass after Inductor's last one, and makes the library a part of the keys of PyTorch's caches.

It leaves Inductor's settings for custom passes to the program, which may set them at any time, or for one compilation.
Inductor takes seconds to import, so nothing happens before the program imports it.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rooftune.messages import tell
from rooftune.torch.compiler.served import Fusions
from rooftune.torch.detail.startup.sitecustomize import AfterImport

_COMPILER = "torch._inductor.compile_fx"
_OTHER_CODE = {  # Under these settings, the code that was compared is not the code that would be replaced.
    "max_autotune": "lets Inductor fuse into GEMMs of its own",
    "max_autotune_gemm": "lets Inductor fuse into GEMMs of its own",
    "emulate_precision_casts": "asks for the rounding of eager mode",
    "cpp_wrapper": "asks for code that runs without Python",
}

_active: Fusions | None = None


def serve(fusions: Fusions | None) -> None:
    """For the graphs that are compiled from now on."""
    global _active
    _active = fusions
    if fusions:
        _install_when_imported()
        if operator := sys.modules.get("rooftune.torch.compiler.fused_op"):
            operator.serve_natively()


@functools.cache
def _install_when_imported() -> None:
    if _COMPILER in sys.modules:
        _install(sys.modules[_COMPILER])
    else:
        finder = AfterImport()
        finder.actions[_COMPILER] = _install
        sys.meta_path.insert(0, finder)


def _install(compiler: ModuleType) -> None:
    try:
        from torch._inductor.codecache import FxGraphHashDetails

        from rooftune.torch.compiler.fused_op import serve_natively
        from rooftune.torch.compiler.fusion_pass import fuse

        serve_natively()
        passes, describe = compiler._recursive_post_grad_passes, FxGraphHashDetails.__init__
    except Exception as error:
        _give_up(error)
        return

    @functools.wraps(describe)
    def describe_with_library(details: Any, *args: Any, **kwargs: Any) -> None:
        """AOTAutograd's key is a subclass of Inductor's, and both hash all their attributes."""
        describe(details, *args, **kwargs)
        if _active:
            details.rooftune = _active.digest

    @functools.wraps(passes)
    def passes_and_ours(module: Any, *args: Any, **kwargs: Any) -> None:
        passes(module, *args, **kwargs)
        if _active:
            _safely(fuse, module, _active, compiler)

    FxGraphHashDetails.__init__ = describe_with_library
    vars(compiler)["_recursive_post_grad_passes"] = passes_and_ours


def _safely(fuse: Callable[[Any, Fusions], None], module: Any, fusions: Fusions, compiler: ModuleType) -> None:
    try:
        if setting := next((name for name in _OTHER_CODE if getattr(compiler.config, name, False)), None):
            _tell_once(f"Nothing is fused in graphs that are compiled with {setting}, which {_OTHER_CODE[setting]}.")
        elif not compiler.V.aot_compilation:
            fuse(module, fusions)
    except Exception as error:
        _give_up(error)


_has_given_up = False


def _give_up(error: Exception) -> None:
    global _has_given_up
    if not _has_given_up:
        _has_given_up = True
        tell(
            f"Compiled graphs are left without fused kernels where PyTorch {sys.modules['torch'].__version__} differs "
            f"from those that rooftune knows ({type(error).__name__}: {str(error)[:200]})."
        )


_tell_once = functools.cache(tell)
