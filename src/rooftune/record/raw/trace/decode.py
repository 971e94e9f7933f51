"""Decodes what `rooftune trace` recorded: at its end, or on opening a run in which rooftune itself was killed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rooftune.importers.reader import within_bounds
from rooftune.record.raw import unwritten
from rooftune.record.raw.spool import find_spools
from rooftune.record.raw.trace import gpu, layout, notes, python_stacks, pytorch, stacks
from rooftune.record.raw.trace.calls import calls_notes, find_calls
from rooftune.record.raw.trace.launch_calls import LaunchCalls
from rooftune.record.raw.trace.regions import region_events
from rooftune.record.raw.trace.streams import Streams, Traced
from rooftune.record.raw.trace.windows import Windows
from rooftune.run.info import Process, RunInfo
from rooftune.run.join import replace_columns
from rooftune.run.parts import InMemory, Streamed
from rooftune.run.recording import Recording
from rooftune.run.schema import COUNTERS, SCHEMAS, TIMES, conform

AGAIN = "trace again with --overwrite."


def read_raw(folder: Path, info: RunInfo) -> Recording:
    """Decode the records of a trace that is still running, or was killed."""
    if (folder / layout.RAW).is_dir() and not unwritten.loss(folder / layout.RAW / layout.PROCESSES):
        info.notes.append("rooftune was stopped before the recording ended, or is still at work. This is what it has.")
    return decode(folder, info)


def decode(folder: Path, info: RunInfo) -> Recording:
    """Return tables that are decoded lazily, a batch at a time, and add the processes and notes to `info`."""
    raw = folder / layout.RAW
    if loss := unwritten.loss(raw / layout.PROCESSES):
        info.complete = False
        info.notes.append(unwritten.note(loss, AGAIN))
    plan = layout.read_plan(raw)
    if plan is None:
        return Recording(info)
    tables = _Tables(Recording(info), plan, raw)
    processes = _processes(raw, plan)
    if plan.vendor != "amd":
        _add_windows(tables, processes)
    pythons = {spool.folder.name: Streams(spool) for spool in find_spools(raw / layout.PYTHON)}
    sensors = [Streams(spool) for spool in find_spools(raw / layout.SENSORS)]
    censuses = [gpu.census(process) for process in processes]
    sources = stacks.Sources(processes)

    for process in processes:
        _add_process(tables, process, sources, pythons.get(process.spool.folder.name))
    timed = find_calls(raw / layout.PROCESSES, processes)
    for calls in timed:
        calls.process.has_calls = True
        tables.add("events", calls.events)
        if calls.census:
            tables.add("calls", calls.totals)
    journals = pytorch.find_journals(raw / layout.PYTORCH, processes, plan.rank)
    for process in processes:
        process.has_journal = any(journal.pid == process.pid for journal in journals)
    for journal in journals:
        tables.add("events", journal.events)
        if journal.windows:
            tables.add("allocations", journal.allocations)
        if journal.has_graph_calls:
            tables.add("graphs", journal.graphs)
    info.processes = _listed(processes, pythons.keys())
    used = {device for census in censuses for device in census.devices}
    if plan.vendor == "amd":
        used = _add_rocprofv3(tables, raw / layout.ROCPROFV3)
        _add_windows(tables, processes)
    for source in sensors:
        tables.add("readings", partial(_readings_of, used, source, plan.rank))

    info.complete &= not any(notes.was_cut(process) and process.notes("cuda") for process in processes)
    found = [*notes.unwritten_notes(processes)] if loss else [*notes.absence_notes(plan, processes)]
    if windows := tables.windows:
        found = [*windows.notes(), *found * (not (windows.is_empty() and processes) or bool(loss))]
    found += [*notes.processes_notes(plan, processes, censuses), *sources.notes, *calls_notes(timed)]
    found += notes.recorders_notes([*processes, *pythons.values(), *sensors])
    found += [note for journal in journals for note in journal.notes()]
    told = dict.fromkeys([*info.notes, *found])
    info.notes = [note if plan.rank is None else f"Rank {plan.rank}: {note}" for note in told]
    return tables.recording


class _Tables:
    """Gathers a recording's parts, and puts their times on the run's clock."""

    def __init__(self, recording: Recording, plan: layout.TracePlan, raw: Path) -> None:
        self.recording = recording
        self.windows: Windows | None = None
        self._raw = raw
        self.plan = plan
        self.next_frame_id = 0

    def add(self, name: str, produce: Callable[[], Iterable[pa.Table]], *, ahead_ns: int = 0) -> None:
        def decoded() -> Iterator[pa.Table]:
            with within_bounds(self._raw):
                for table in produce():
                    table = _shifted(conform(name, table), -ahead_ns)
                    table = conform(name, self.windows.keep(name, table)) if self.windows else table
                    yield _shifted(table, self.plan.clock_shift_ns)

        self.recording.parts.setdefault(name, []).append(Streamed(SCHEMAS[name], decoded))

    def add_frames(self, tree: stacks.Tree) -> None:
        if tree.table.num_rows:
            self.add("frames", lambda: [tree.table])
            self.next_frame_id += tree.table.num_rows


def _shifted(table: pa.Table, nanoseconds: int) -> pa.Table:
    names = [name for name in TIMES if nanoseconds and name in table.column_names]
    return replace_columns(table, **{name: pc.add(table[name], nanoseconds) for name in names})


def _processes(raw: Path, plan: layout.TracePlan) -> list[Traced]:
    seen: Counter[int] = Counter()
    processes = []
    for spool in find_spools(raw / layout.PROCESSES):
        processes.append(Traced(spool, plan, seen[spool.pid]))
        seen[spool.pid] += 1
    return processes


def _add_windows(tables: _Tables, processes: Sequence[Traced]) -> None:
    if not (windows := Windows.of(tables.plan, processes)):
        return
    tables.windows = windows
    for process in processes:
        process.launches = windows.launches(process)
    for process in {process.pid: process for process in processes if process.has_data()}.values():
        if (pauses := windows.pauses(process)).num_rows:
            tables.add("events", partial(list, [pauses]))


def _add_process(tables: _Tables, process: Traced, sources: stacks.Sources, python: Streams | None) -> None:
    functions: list[str | None] = []
    if process.has("frames") and process.has_data():
        tree = stacks.native_tree(process, sources, tables.next_frame_id)
        functions = tree.functions
        tables.add_frames(tree)
        tables.add("samples", partial(stacks.native_samples, process, tree))
    if python and python.has("stretches"):
        tree = python_stacks.python_tree(process, python, tables.next_frame_id)
        tables.add_frames(tree)
        tables.add("samples", partial(python_stacks.python_samples, process, python, tree, tables.plan.sample_hz))
    if process.has("regions", "waits") or len(process.opened):
        tables.add("events", partial(region_events, process, functions))
    if process.has_work("copies", "memsets"):
        tables.add("events", partial(gpu.transfers, process))
    if process.has("readings"):
        tables.add("readings", partial(gpu.readings, process, process.rank))
    if process.has_work("kernels"):
        tables.add("dispatches", partial(gpu.dispatches, process))
        if names := tables.plan.counters:
            part = Streamed(pa.schema([(name, pa.float64()) for name in names]), partial(gpu.counters, process))
            tables.recording.parts.setdefault(COUNTERS, []).append(part)


def _listed(processes: Sequence[Traced], with_python: Iterable[str]) -> list[Process]:
    """The program itself, and the children that left records. After an exec a process goes by its new name."""
    listed: dict[int, Process] = {}
    with_python = set(with_python)
    for process in processes:
        if process.pid == processes[0].pid or process.has_data() or process.spool.folder.name in with_python:
            threads = listed[process.pid].threads if process.pid in listed else {}
            threads |= {int(each["thread"]): process.text(int(each["name"])) for each in process.threads}
            listed[process.pid] = Process(pid=process.pid, rank=process.rank, name=process.name, threads=threads)
    return list(listed.values())


def _readings_of(used: set[int], source: Streams, rank: int | None) -> Iterator[pa.Table]:
    """Sensors are read on every GPU, since nobody knows beforehand which the program will use."""
    for table in gpu.readings(source, rank):
        yield table.filter(pc.is_in(table["device"], pa.array(used, table["device"].type))) if used else table


def _add_rocprofv3(tables: _Tables, folder: Path) -> set[int]:
    """Adds what rocprofv3 wrote, and returns the devices that ran kernels."""
    from rooftune.record.raw.trace import amd

    is_attach = bool(tables.plan.windows and tables.plan.windows.from_ns and not tables.plan.windows.is_by_marks)
    theirs = amd.read(folder, tables.recording.info, tables.plan, is_attach=is_attach)
    asked, ahead_ns = tables.plan.windows, tables.plan.suspended_ns
    # In a window by time, the host's records are kept for as long as rocprofv3's last. An attach has them in any case.
    if asked and not asked.is_by_marks and (theirs or not is_attach):
        first, last = (time - ahead_ns for time in theirs.extent()) if theirs else (1, 0)
        tables.plan.windows = layout.AskedWindows(max(first, asked.from_ns), min(last + 1, asked.until_ns))
    if theirs is None:
        return set()
    calls = LaunchCalls(theirs.recording, ahead_ns)

    def in_windows(name: str) -> Iterator[pa.Table]:
        for table in theirs.batches(name):
            if tables.windows and name in ("dispatches", "events"):
                table = table.filter(calls.inside(tables.windows, table) | np.asarray(table["device"].is_null()))
            yield table

    for name in theirs.recording.parts:
        if name == COUNTERS:
            tables.recording.parts[name] = [InMemory(theirs.counters())]
        else:
            tables.add(name, partial(in_windows, name), ahead_ns=ahead_ns)
    return set(theirs.devices().drop_null().unique().to_pylist())
