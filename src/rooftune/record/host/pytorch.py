"""The variables that make a PyTorch program record its operators, modules and lines. See `torch/detail`."""

import os
import sys
from collections.abc import Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_STARTUP = Path(__file__).parents[2] / "torch/detail/startup"


def environment(journals: Path, given: Mapping[str, str] = os.environ, *, marks_only: bool = False) -> dict[str, str]:
    """With `marks_only` it records no detail, and serves to count steps and to see ranges and autotuners."""
    path = os.pathsep.join(filter(None, [str(_STARTUP), given.get("PYTHONPATH")]))
    marks = {"ROOFTUNE_MARKS_ONLY": "1"} if marks_only else {}
    return {"PYTHONPATH": path, "ROOFTUNE_DETAIL": str(journals.absolute()), **marks}


def watch_this_process(journals: Path, tracer: str) -> None:
    """Does what the start-up module would have done, unless it has."""
    spec = spec_from_file_location("_rooftune_startup", _STARTUP / "sitecustomize.py")
    assert spec
    assert spec.loader
    spec.loader.exec_module(startup := module_from_spec(spec))
    startup.watch(str(journals), tracer)


def end_detail() -> None:
    """Writes the operators that this thread is recording."""
    if probes := sys.modules.get("_rooftune_detail.probes"):
        probes.end_detail()
