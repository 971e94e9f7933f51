"""Starts a program that can be attached to, and whose GEMMs a tuned library serves."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from rooftune.api.arguments import PathLike, command_words
from rooftune.errors import RooftuneError
from rooftune.messages import tell
from rooftune.record import process
from rooftune.record.trace import standby


def start(
    command: Sequence[PathLike], *, library: PathLike | None = None, operators: bool = True, **options: Any
) -> "subprocess.Popen[Any]":
    """Start `command` as `rooftune run` does, ready for `trace(attach=PID)`. The `options` are those of Popen."""
    words = command_words(command)
    environment = _environment(words, library, operators, options.pop("env", None))
    try:
        return subprocess.Popen(words, env=environment, **options)
    except OSError as error:
        raise process.cannot_start(words, error) from error


def become(command: Sequence[PathLike], *, library: PathLike | None = None, operators: bool = True) -> NoReturn:
    """The program takes this process's place, so it has its id, its signals and its exit status."""
    words = command_words(command)
    environment = _environment(words, library, operators, None)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise process.cannot_start(words, error) from error


def _environment(
    words: Sequence[str], library: PathLike | None, operators: bool, given: dict[str, str] | None
) -> dict[str, str]:
    process.resolve(words)
    if library is not None and not Path(library).is_dir():
        raise RooftuneError(f"--library {library} is not a folder. Give the one that `rooftune tune -o` wrote.")
    variables = standby.environment(process.given_environment() if given is None else given, operators=operators)
    if library is not None:
        folder = Path(library).absolute()
        launches = _launch_table(folder, scratch=Path(variables["ROOFTUNE_TRACE"]).parent)
        variables |= {"ROOFTUNE_LIBRARY": str(folder), "ROOFTUNE_LAUNCHES": str(launches or "")}
    return variables


def _launch_table(folder: Path, scratch: Path) -> Path | None:
    """A program can run without one, and PyTorch does not need it."""
    from rooftune.gemm.native.export import other_table, own_table

    if path := own_table(folder):
        return path
    from rooftune.gemm.runtime.stored import read_index

    read_index(folder)
    try:
        return other_table(folder, scratch)
    except RooftuneError as error:
        tell(f"No call to BLAS will be served. {error}")
        return None
