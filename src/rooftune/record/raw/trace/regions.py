"""Calls, NVTX ranges and waits on the host's threads."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rooftune.importers.trace_columns import api_kinds
from rooftune.names import shorten
from rooftune.record.raw.trace import layout
from rooftune.record.raw.trace.streams import Records, Traced

CUT = "was open when the process died, and ends at its last record"
UNCLOSED = "was still open when the process ended"

_KINDS = ("api", "range", "wait", "mpi", "operator")  # RegionKind
_API, _WAIT, _MPI, _BLAS = map(_KINDS.index, ("api", "wait", "mpi", "operator"))
_API_DECORATION = re.compile(r"^__(?=cuda)|(_v\d+|_pt[sd][zs])+$")


def region_events(process: Traced, functions: Sequence[str | None]) -> Iterator[pa.Table]:
    """`functions` names the process's sampled frames, by their numbers."""
    opened = process.opened
    unclosed = {_identity(region): row for row, region in enumerate(opened.tolist())}
    for regions in process.closed():
        for region in regions[np.isin(regions["start_ns"], opened["start_ns"])].tolist():
            unclosed.pop(_identity(region), None)
        yield _events(process, regions, functions)
    regions = opened[list(unclosed.values())]
    if process.has_calls and not process.ended:  # The file of timed calls has more exact ends for these.
        regions = regions[regions["kind"] != _MPI]
    if len(regions):
        regions["end_ns"] = np.maximum(regions["start_ns"], process.last_seen_ns)
        # Idle threads are always waiting when a program ends.
        is_ordinary = (regions["kind"] == _WAIT) & process.ended
        notes = pa.array([UNCLOSED if process.ended else CUT] * len(regions), mask=is_ordinary)
        yield _events(process, regions, functions).append_column("note", notes)


def last_mpi_ends(process: Traced) -> dict[int, int]:
    """When each thread's last closed MPI call ended. A thread's calls are recorded in order of time."""
    ends: dict[int, int] = {}
    for regions in process.batches("regions", layout.REGION):
        ends.update(regions[regions["kind"] == _MPI][["thread", "end_ns"]].tolist())
    return ends


def _identity(region: tuple[int, ...]) -> tuple[int, ...]:
    start, _, thread, name, *_ = region
    return start, thread, name


def _events(process: Traced, regions: Records, functions: Sequence[str | None]) -> pa.Table:
    # Each distinct name, kind and waiting caller is formatted once.
    callers = np.where(regions["kind"] == _WAIT, regions["detail"], 0).astype(np.uint64)
    keys = (regions["name"].astype(np.uint64) << 35) | (callers << 3) | (regions["kind"] & 7)
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    distinct = regions[first]
    names = pa.array([_name(process, name, kind, detail, functions) for *_, name, kind, detail in distinct.tolist()])
    plain_kinds = pa.array(_KINDS).take(np.minimum(distinct["kind"], len(_KINDS) - 1))
    kinds = pc.if_else(distinct["kind"] == _API, api_kinds(names).cast(pa.string()), plain_kinds)
    has_detail = regions["detail"] != 0
    return process.table(
        {
            "kind": kinds.dictionary_encode().take(codes),
            "name": names.dictionary_encode().take(codes),
            "thread": regions["thread"],
            "correlation": pa.array(process.correlations(regions["detail"]), mask=regions["kind"] != _API),
            "start_ns": regions["start_ns"],
            "end_ns": regions["end_ns"],
            "args": _arguments(process, regions),
            "sequence": pa.array(regions["detail"], pa.int64(), mask=(regions["kind"] != _MPI) | ~has_detail),
        }
    )


def _arguments(process: Traced, regions: Records) -> pa.Array:
    """The communicator of an MPI call, which follows its name after a tab, and the shape of a BLAS call."""
    names, details = (regions[column].astype(np.int64) for column in ("name", "detail"))
    keys = np.select([regions["kind"] == _MPI, regions["kind"] == _BLAS], [names, -details])
    distinct, codes = np.unique(keys, return_inverse=True)
    texts = (
        process.text(key).partition("\t")[2] if key > 0 else key and process.text(-key) for key in distinct.tolist()
    )
    return pa.array([text or None for text in texts], pa.string()).dictionary_encode().take(codes)


def _name(process: Traced, number: int, kind: int, detail: int, functions: Sequence[str | None]) -> str:
    name = process.text(number)
    if kind == _API:
        return _API_DECORATION.sub("", name)
    if kind == _MPI:
        return name.partition("\t")[0]
    caller = functions[detail] if kind == _WAIT and detail < len(functions) else None
    return f"{name} in {shorten(caller)}" if caller else name
