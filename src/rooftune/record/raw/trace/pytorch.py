"""What `torch/detail` recorded inside a PyTorch program: operators, modules, lines, allocations and a few ranges."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rooftune.credentials import mask
from rooftune.importers.kineto import trace as kineto
from rooftune.importers.reader import ReadOptions
from rooftune.inputs.documents import load_json
from rooftune.record.raw.trace import frames
from rooftune.record.raw.trace.inductor import CompiledCode, Graph
from rooftune.record.raw.trace.streams import Traced
from rooftune.run.parts import damaged
from rooftune.run.recording import Recording
from rooftune.run.schema import TIMES

# These mirror torch/detail/journal.py.
_SPAN = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("thread", "u4"), ("kind", "u4"), ("name", "S104")])
_RANGE, _DETAIL_BEGUN, _DETAIL, _GRAPH_CAPTURE, _GRAPH_REPLAY, _COMPILED_CALL, _BARE_CALL = range(1, 8)
_PREFIXES = {
    _RANGE: "",
    _DETAIL: "Recording operators",
    _GRAPH_CAPTURE: "CUDAGraph.capture#",
    _GRAPH_REPLAY: "CUDAGraph.replay#",
}
_NOTES = {
    "failed": "Operators, modules and lines are missing from some steps or all, since this PyTorch differs from those "
    "that rooftune knows ({}). To trace without them, add --no-operators.",
    "taken": "Operators were not recorded while the program ran a profiler of its own. To get them, turn that off.",
    "no-lines": "Lines were not recorded, since a debugger or a coverage tool follows them. To get them, turn it off.",
    "limit": "A step was too long to record all of its operators, so its later kernels have none.",
    "captures": "The program captured many CUDA graphs. The kernels of the later ones have no operators.",
}
_CUT = "The program ended while its operators were recorded, so those of its last step are missing."


class _Window(msgspec.Struct):
    unix_ahead_ns: int
    """How far the clock of the operators is ahead of CLOCK_MONOTONIC."""
    threads: list[frames.Followed]


class _Signature(msgspec.Struct):
    name: str
    args: msgspec.Raw


class _Note(msgspec.Struct):
    kind: str
    message: str


class Journal:
    """One process's files. The program may still be adding to them."""

    def __init__(self, folder: Path, pid: int, rank: int | None, last_seen_ns: int = 0) -> None:
        self.pid, self._folder, self._rank, self._last_seen_ns = pid, folder, rank, last_seen_ns
        self.windows = sorted(folder.glob("window-*.json"))
        content = path.read_bytes() if (path := folder / "spans.bin").exists() else b""
        spans = np.frombuffer(content, _SPAN, len(content) // _SPAN.itemsize)
        ended = spans["start_ns"][spans["kind"] == _DETAIL]
        self._unended = spans[(spans["kind"] == _DETAIL_BEGUN) & ~np.isin(spans["start_ns"], ended)]
        self._spans = spans[np.isin(spans["kind"], list(_PREFIXES))]
        self._bare_calls = spans[spans["kind"] == _BARE_CALL]
        self._calls = Counter(spans["name"][spans["kind"] == _COMPILED_CALL].tolist())

    @property
    def is_in_detail(self) -> bool:
        return len(self._unended) > 0

    @property
    def has_graph_calls(self) -> bool:
        return bool(self._calls)

    def events(self) -> Iterator[pa.Table]:
        yield self.placed(ranges := self._ranges())
        if len(self._bare_calls):
            yield self.placed(self._bare_operators())
        in_every_step = set(ranges["name"].unique().to_pylist())
        compiled = CompiledCode([load_json(path, Graph) for path in sorted(self._folder.glob("graph-*.json"))])
        for window, operators in self._recorded:
            spans = [span for followed in window.threads for span in followed.spans()]
            yield self.placed(frames.events(compiled.with_sources(spans)))
            for table in operators.batches("events"):
                names = [name for name in table["name"].unique().to_pylist() if _as_kept(name) in in_every_step]
                is_known = pc.and_(
                    pc.is_in(table["name"], pa.array(names, pa.string())), pc.equal(table["kind"], "range")
                )
                yield self.placed(table.filter(pc.invert(is_known)), window.unix_ahead_ns)

    def allocations(self) -> Iterator[pa.Table]:
        for window, operators in self._recorded:
            yield from (self.placed(table, window.unix_ahead_ns) for table in operators.batches("allocations"))

    def graphs(self) -> Iterator[pa.Table]:
        """The comments of a printed graph are left out, since they quote the program's source.

        An operator's strings, which are printed in single quotes, may hold credentials.
        """
        by_graph: dict[str, dict[str, int]] = {}
        for name, count in self._calls.items():
            number, _, symbols = name.decode(errors="replace").partition(" ")
            by_graph.setdefault(number, {})[symbols] = count
        for number, calls in by_graph.items():
            if number.isdecimal() and (path := self._folder / f"graph-{number}.json").exists():
                lines = load_json(path, Graph).graph.split("\n")
                code = (line for line in lines if line.strip()[:1] not in ("", "#"))
                text = "\n".join(mask(line) if "'" in line else line for line in code)
                texts = pa.array([text] + [None] * (len(calls) - 1))
                columns = {"graph": [int(number)] * len(calls), "symbols": [*calls], "calls": [*calls.values()]}
                yield self.placed(pa.table({**columns, "text": texts}))

    def notes(self) -> list[str]:
        path = self._folder / "notes.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            notes = [msgspec.json.decode(line, type=_Note) for line in lines]
        except ValueError as error:
            raise damaged(path, error) from error
        return [_NOTES.get(note.kind, "{}").format(note.message) for note in notes] + [_CUT] * bool(len(self._unended))

    @cached_property
    def _recorded(self) -> list[tuple[_Window, Recording]]:
        operators = (path.with_name(path.name.replace("window", "operators")) for path in self.windows)
        recordings = (kineto.read(path, ReadOptions()) for path in operators)
        return [(load_json(path, _Window), each) for path, each in zip(self.windows, recordings, strict=True)]

    def _ranges(self) -> pa.Table:
        unended = self._unended.copy()
        unended["kind"], unended["end_ns"] = _DETAIL, np.maximum(unended["end_ns"], self._last_seen_ns)
        spans = np.concatenate([self._spans, unended])
        names = [_PREFIXES[kind] + name.decode(errors="replace") for kind, name in spans[["kind", "name"]].tolist()]
        columns = {name: spans[name] for name in ("start_ns", "end_ns", "thread")}
        return pa.table({**columns, "name": names, "kind": pc.if_else(spans["kind"] == _DETAIL, "detail", "range")})

    def _bare_operators(self) -> pa.Table:
        spans = self._bare_calls
        numbers, chosen = np.unique(spans["name"].astype(int), return_inverse=True)
        found = [load_json(self._folder / f"call-{number}.json", _Signature) for number in numbers]
        texts = {"name": [each.name for each in found], "args": [bytes(each.args).decode() for each in found]}
        columns = {name: spans[name] for name in ("start_ns", "end_ns", "thread")}
        columns |= {name: pa.array(values).take(chosen) for name, values in texts.items()}
        return pa.table({**columns, "kind": pa.repeat("operator", len(spans))})

    def placed(self, table: pa.Table, ahead_ns: int = 0) -> pa.Table:
        times = {name: pc.subtract(table[name], ahead_ns) for name in TIMES if ahead_ns and name in table.column_names}
        process = {"pid": pa.scalar(self.pid, pa.int64()), "rank": pa.scalar(self._rank, pa.int32())}
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return pa.table(columns | times | {name: pa.repeat(value, table.num_rows) for name, value in process.items()})


def _as_kept(name: str) -> str:
    return name.encode()[: _SPAN["name"].itemsize].decode(errors="replace")


def folders(parent: Path) -> Iterator[tuple[int, Path]]:
    """Each journal's folder, after its process's id."""
    named = ((folder.name.partition("-")[0], folder) for folder in sorted(parent.glob("*-*")))
    return ((int(pid), folder) for pid, folder in named if pid.isdecimal())


def find_journals(parent: Path, processes: Sequence[Traced], rank: int | None) -> list[Journal]:
    traced = {process.pid: process for process in processes}
    return [
        Journal(folder, pid, own.rank, own.last_seen_ns) if (own := traced.get(pid)) else Journal(folder, pid, rank)
        for pid, folder in folders(parent)
    ]
