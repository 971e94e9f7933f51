"""Where a library's launch table is kept, and when it is made. It imports little, so that `run` starts quickly."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

from rooftune.cache import cache_folder, read_cached, write_cached
from rooftune.errors import RooftuneError
from rooftune.files import has_signature, native_library, write_atomically
from rooftune.gemm.native import table
from rooftune.gemm.native.packing import RUNTIME

_INDEX = "library.json"
_MOST_SECONDS = 3600.0  # The kernels of an earlier release are compiled again.


def write_launch_table(folder: str | os.PathLike[str], *, gpu: int = 0) -> Path:
    """Write the launch table into a library's folder, as `tune` does, and give its path. C programs read it.

    On NVIDIA it uses the GPU with the number `gpu`, or else the first that is like the tuned one.
    """
    path = Path(folder, table.FILE)
    if os.path.lexists(path) and not has_signature(path, table.MAGIC):
        raise RooftuneError(f"{path} exists and is not a launch table, so it will not be replaced. Move it away.")
    content = _made(Path(folder).absolute(), gpu)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise RooftuneError(f"{path} could not be written: {error.strerror}.") from error
    return path


def cmake_folder() -> Path:
    """The folder of rooftune-config.cmake, for CMake's rooftune_DIR."""
    return native_library(RUNTIME).parent / "cmake"


def own_table(folder: Path) -> Path | None:
    """The table in a library's folder, unless it is missing, damaged or out of date."""
    index = folder / _INDEX
    is_readable = index.is_file() and os.access(index, os.R_OK)
    return folder / table.FILE if is_readable and table.is_current(folder / table.FILE, index.read_bytes()) else None


def other_table(folder: Path, scratch: Path) -> Path:
    """A table that is kept in the cache, or else in `scratch`. The library's folder may be read-only, or shared."""
    index = (folder / _INDEX).read_bytes()
    path = cache_folder("launches") / hashlib.sha256(index).hexdigest()
    if read_cached(path) and table.is_current(path, index):
        return path
    content = _made(folder)
    write_cached(path, content)
    if read_cached(path) != content:
        write_atomically(path := scratch / table.FILE, content)
    return path


def _made(folder: Path, ordinal: int = 0) -> bytes:
    """Where that takes a GPU, in a process of its own, so that this one never holds a context."""
    from rooftune.gemm.native.entries import Exporter
    from rooftune.gemm.runtime.stored import read_index
    from rooftune.gemm.tuning.worker import Lost, Worker
    from rooftune.hardware.vendor import vendor_of

    if vendor_of(read_index(folder).device.arch) == "amd":
        return Exporter(folder).table()
    with closing(Worker(Exporter, folder, ordinal)) as worker:
        try:
            content: bytes = worker.call(_MOST_SECONDS, "table")
        except Lost as error:
            raise RooftuneError(f"The launch table of {folder} could not be made: {error}.") from error
    return content
