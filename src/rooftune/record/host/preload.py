"""The variables that put the tracer into a program and its children."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rooftune.files import native_library
from rooftune.record import schedule
from rooftune.record.ranks import GUEST_ENVIRONMENT

TRACER = "trace"
WHOLE = "ROOFTUNE_TRACE_WHOLE"
"""Makes the tracer ignore cudaProfilerStart and cudaProfilerStop."""

_SEPARATOR = re.compile(r"[\s:]")  # The loader splits LD_PRELOAD at these, and has no way to quote them.


@contextmanager
def environment(spools: Path, sample_hz: int, libraries: Sequence[str] = (TRACER,)) -> Iterator[dict[str, str]]:
    """The variables are valid inside the block. `libraries` are preloaded before the user's own."""
    with ExitStack() as stack:
        parent = "/tmp" if _SEPARATOR.search(tempfile.gettempdir()) else None
        scratch = partial(tempfile.TemporaryDirectory, prefix="rooftune-", dir=parent)
        yield variables(spools, sample_hz, libraries, lambda: Path(stack.enter_context(scratch())), os.environ)


def variables(
    spools: Path, sample_hz: int, libraries: Sequence[str], scratch: Callable[[], Path], given: Mapping[str, str]
) -> dict[str, str]:
    """Those to add to `given`. `scratch` gives a folder for a link to a library whose path the loader would split."""
    paths = [_without_separators(native_library(name), scratch) for name in libraries]
    ours = ":".join(map(str, paths))
    # An outer rooftune may be another install. Two tracers would pass each call to each other without end.
    replaced = {each for each in _of_outer_rooftune(given) if Path(each).name in {path.name for path in paths}}
    others = [each for each in _SEPARATOR.split(given.get("LD_PRELOAD", "")) if each and each not in replaced]
    return {
        "LD_PRELOAD": ":".join([ours, *others]),
        "ROOFTUNE_PRELOAD": ours,  # The tracer gives these back to a child that has its own LD_PRELOAD.
        "NVTX_INJECTION64_PATH": str(native_library(TRACER)),
        # AddressSanitizer would end a program in which it is not the first library.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:{given.get('ASAN_OPTIONS', '')}",
        "ROOFTUNE_TRACE": str(spools.absolute()),
        "ROOFTUNE_SAMPLE_HZ": str(sample_hz),
        "ROOFTUNE_TRACER_PID": str(os.getpid()),
        **{name: "" for name in (schedule.VARIABLE, WHOLE) if name in given},  # Those of an outer rooftune.
        **GUEST_ENVIRONMENT,
    }


def other_tracer() -> Path | None:
    """The tracer that this process was started with, unless that is this install's."""
    if not (libraries := _of_outer_rooftune(os.environ)):
        return None
    tracer = Path(libraries[0]).resolve()
    return tracer if tracer != native_library(TRACER).resolve() else None


def _of_outer_rooftune(given: Mapping[str, str]) -> list[str]:
    return [each for each in given.get("ROOFTUNE_PRELOAD", "").split(":") if each]


def _without_separators(library: Path, scratch: Callable[[], Path]) -> Path:
    if not _SEPARATOR.search(str(library)):
        return library
    (link := scratch() / library.name).symlink_to(library)
    return link
