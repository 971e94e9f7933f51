"""The private folder of a program that stands by to be recorded. It imports little, so that `run` starts quickly."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rooftune import locks
from rooftune.errors import RooftuneError
from rooftune.files import native_library
from rooftune.record import disk, schedule
from rooftune.record.host import preload, pytorch
from rooftune.record.nvidia import injection

# These mirror record/raw/trace/layout.py.
PROCESSES, PYTORCH = "processes", "pytorch"

_PREFIX = "rooftune-standby-"


def create(use: int) -> Path:
    """Only its user can open the folder, and so only that user can ask for a recording."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-")).resolve()
    (folder / PROCESSES).mkdir()
    disk.watch(folder / PROCESSES)
    schedule.Schedule.create(folder / PROCESSES, use)
    return folder


def is_standby(folder: Path) -> bool:
    return folder.name.startswith(_PREFIX)


def environment(given: Mapping[str, str], *, operators: bool) -> dict[str, str]:
    """The given variables, and those with which a program and its children can be attached to."""
    native_library(preload.TRACER)
    folder = create(schedule.ATTACHABLE)
    variables = preload.variables(folder / PROCESSES, 0, [preload.TRACER], lambda: folder, given)
    variables[schedule.VARIABLE] = str(folder / PROCESSES / schedule.FILE)
    variables["CUDA_INJECTION64_PATH"] = str(native_library(preload.TRACER))
    variables["ROCP_TOOL_ATTACH"] = given.get("ROCP_TOOL_ATTACH", "1")  # Otherwise rocprofv3 cannot attach.
    with suppress(RooftuneError):  # The program may bring its own. If it has none either, a recording says so.
        variables["ROOFTUNE_CUPTI"] = str(injection.find_cupti())
    return {**given, **variables} | (pytorch.environment(folder / PYTORCH, given) if operators else {})


def _remove_abandoned() -> None:
    """No process of rooftune's waits for the program to end, so the next one clears up."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        creator = re.fullmatch(rf"{_PREFIX}([0-9]+)-\w+", folder.name)
        with suppress(OSError):
            if creator and folder.lstat().st_uid == os.getuid() and not Path("/proc", creator[1]).exists():
                with (folder / PROCESSES / schedule.FILE).open("rb") as file:
                    is_abandoned = not locks.is_in_use(file)
                if is_abandoned:
                    shutil.rmtree(folder)
