"""Records a block of Python code in this very process, into which it loads the tracer."""

import atexit
import ctypes
import functools
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rooftune.errors import RooftuneError
from rooftune.files import native_library
from rooftune.record import schedule
from rooftune.record.host import preload, pytorch
from rooftune.record.ranks import GUEST_ENVIRONMENT, current_rank
from rooftune.record.trace import living, session, standby
from rooftune.record.trace.visit import visiting


@contextmanager
def recording(request: session.TraceRequest, destination: session.Destination) -> Iterator[None]:
    """The run is also written where the block raises an exception."""
    folder, tracer = _tracer()
    run = session.visited(request, destination, current_rank(), is_own_process=True)
    with visiting(folder, is_leased=False) as visit, run as begun:
        if request.operators:
            pytorch.watch_this_process(folder / standby.PYTORCH, tracer._name)
        with _setting({name: value for name, value in begun.found.environment.items() if name == "ROOFTUNE_CUPTI"}):
            visit.open(0, None, tracer.InitializeInjection if begun.plan.vendor == "nvidia" else lambda: None)
        pid = os.getpid()
        try:
            yield
        except BaseException as error:
            begun.info.notes.append(f"The block was ended by {type(error).__name__}.")
            raise
        finally:
            if os.getpid() == pid:  # A forked child may leave the block too.
                begun.plan.windows = visit.close()
                pytorch.end_detail()
                visit.take(begun.raw)
                begun.finish()


def _tracer() -> tuple[Path, ctypes.CDLL]:
    """This process's private folder and its tracer. Under `rooftune run` it has both already."""
    if other := preload.other_tracer():
        raise RooftuneError(
            f"Another install of rooftune started this program, with {other}, so this one cannot trace a block in it. "
            "Start the program with `python -m rooftune run`, or without rooftune."
        )
    tracer = ctypes.CDLL(str(native_library(preload.TRACER)))
    folders = (path.parent.parent for path in living.mapped_schedules(os.getpid()))
    if folder := next(filter(standby.is_standby, folders), None):
        return folder, tracer
    if os.environ.get("ROOFTUNE_TRACE") or os.environ.get("ROOFTUNE_COUNTERS"):
        raise RooftuneError(
            "rooftune is recording this program already, so a block cannot be traced in it. Start the program "
            "without rooftune, or mark the block with an NVTX range and name that in --range."
        )
    folder = standby.create(schedule.IN_PROCESS)
    atexit.register(functools.partial(_remove, folder, os.getpid()))
    spools = folder / standby.PROCESSES
    with _setting({"ROOFTUNE_TRACE": str(spools), schedule.VARIABLE: str(spools / schedule.FILE), **GUEST_ENVIRONMENT}):
        tracer.rooftune_start()
    # A library looks for this at its first NVTX call only, which may come between two blocks.
    os.environ.setdefault("NVTX_INJECTION64_PATH", tracer._name)
    return folder, tracer


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _setting(variables: Mapping[str, str]) -> Iterator[None]:
    """The tracer reads its settings from the environment. Children must not inherit them."""
    added = {name: value for name, value in variables.items() if not os.environ.get(name)}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
