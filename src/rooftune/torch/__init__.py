"""Sends an unchanged PyTorch model's GEMMs to a tuned library.

Every `import torch` imports this module to look for ROOFTUNE_LIBRARY, so it must import nothing heavy itself.
"""

import atexit
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from rooftune.gemm.runtime.library import Library
    from rooftune.gemm.runtime.stored import Index
    from rooftune.torch.compiler.served import Fusions
    from rooftune.torch.router import Router

from rooftune.torch.records import Calls, Report

__all__ = ["Calls", "Report", "disable", "enable", "report"]

_ROWS_AT_EXIT = 40  # A program whose sizes keep changing has thousands.

_router: "Router | None" = None
_fusions: "Fusions | None" = None


def enable(library: "Library | str | os.PathLike[str]") -> None:
    """Serve PyTorch's GEMMs from a library or its folder, in every thread, until `disable`.

    Its fused kernels go into the graphs that torch.compile compiles from now on.
    """
    import torch  # noqa: F401  # With ROOFTUNE_LIBRARY set, this import starts a router, so it must come first.

    from rooftune.gemm.runtime.library import Library

    loaded = library if isinstance(library, Library) else Library.load(library)
    _route(loaded._folder, loaded._index, lambda: loaded)


def disable() -> None:
    """Give all calls back to PyTorch. Graphs that were captured or compiled keep the kernels that they have."""
    if _router:
        _router.close()
    if _fusions:
        from rooftune.torch.compiler import hook

        hook.serve(None)


def report() -> Report:
    """Who served the calls since the last `enable`, and why. Print it for a table."""
    found = [calls for each in (_fusions, _router) if each for calls in each.calls()]
    return Report(sorted(found, key=lambda calls: (-calls.served, calls.torch_us is None, -calls.passed)))


def _route(folder: "Path", index: "Index", load: "Callable[[], Library]") -> None:
    global _router, _fusions
    from rooftune.torch.compiler import hook
    from rooftune.torch.compiler.served import Fusions
    from rooftune.torch.router import Router

    fusions = Fusions.read(folder)
    disable()
    _router, _fusions = Router(index, load), fusions
    hook.serve(fusions)


def _enable_from_environment() -> None:
    """The entry point that `import torch` calls. CUDA must not start yet: the script may still choose GPUs, or fork."""
    if not (folder := os.environ.get("ROOFTUNE_LIBRARY")):
        return
    from rooftune.gemm.runtime.library import Library
    from rooftune.gemm.runtime.stored import find_library, read_index

    path = find_library(folder)
    index = read_index(path)
    os.environ["ROOFTUNE_LIBRARY"] = str(path)  # Child processes may start in another directory.
    _route(path, index, lambda: Library.load(path))
    atexit.register(lambda: (calls := report()) and print(calls._table(_ROWS_AT_EXIT), file=sys.stderr))
