"""What rocprofv3 writes: one file, or an output folder with any number of processes, passes and formats."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from rooftune.errors import RooftuneError
from rooftune.importers.passes import join
from rooftune.importers.reader import ReadOptions
from rooftune.importers.rocprof import devices, rocpd, rocprofv3_csv, rocprofv3_json
from rooftune.importers.rocprof.agents import AGENTS
from rooftune.inputs import streams
from rooftune.inputs.delimited import Header
from rooftune.isa.listing import number_apart
from rooftune.names import in_natural_order
from rooftune.run.join import Pass
from rooftune.run.recording import Recording, merge
from rooftune.run.schema import COUNTERS

DESCRIPTION = "rocprofv3's CSV, JSON and rocpd files and output folders"

_DEEPEST = 3  # such as out/pmc_1/<host>/
_MOST_SEARCHED = 2000  # `matches` looks into this many folders. `read` has no such limit.
_SUFFIXES = {"csv": (".csv", ".csv.gz"), "json": (".json", ".json.gz"), "rocpd": (".db", ".db.gz", ".rocpd")}
_RESULTS = "_results."
_UNREADABLE = (
    "is not a whole file of rocprofv3's, and was left out. "
    "If another tool wrote it, open it by itself. Otherwise, copy it again."
)
_OTHER = "was left out, since its folder was read in another format. If it is of another run, open it by itself."


class NoRecords(RooftuneError):
    """Every file could be read, and none holds a record."""


def matches(path: Path) -> bool:
    if path.is_dir():
        return any(_holds_output(folder) for folder in islice(_folders(path), _MOST_SEARCHED))
    return rocprofv3_json.matches(path) or rocpd.matches(path) or rocprofv3_csv.header_of(path) is not None


def read(path: Path, options: ReadOptions) -> Recording:
    processes, notes = _read_processes(path, options)
    return _completed(_combined(processes), notes, path, options)


def read_one_run(folder: Path) -> tuple[Recording, list[int]]:
    """What a single rocprofv3 command wrote, and the ids of all the machine's GPUs, used or not, in their order."""
    processes, notes = _read_processes(folder, ReadOptions())
    recording = merge(processes)
    gpus = sorted(device.id for device in recording.info.devices)
    return _completed(recording, notes, folder, ReadOptions()), gpus


def kernel_ids(folder: Path) -> dict[tuple[int | None, int], int]:
    """rocprofv3's id of each dispatch's kernel, by the process and the dispatch's id."""
    return {
        dispatch: kernel
        for inner in _folders(folder)
        for kind, reader in (("rocpd", rocpd), ("json", rocprofv3_json))
        for path in filter(reader.matches, _files(inner, kind))
        for dispatch, kernel in reader.kernel_ids(path).items()
    }


def _read_processes(path: Path, options: ReadOptions) -> tuple[list[Recording], list[str]]:
    notes = []
    if path.is_dir():
        folders = [_read_folder(folder, options) for folder in _folders(path)]
        processes = [process for own, _ in folders for process in own]
        notes = [f"{file.relative_to(path)} {why}" for _, left_out in folders for file, why in left_out.items()]
    elif rocprofv3_json.matches(path):
        processes = rocprofv3_json.read_processes(path)
    elif rocpd.matches(path):
        processes = rocpd.read_processes(path)
    else:
        header = rocprofv3_csv.header_of(path)
        assert header is not None
        processes = [rocprofv3_csv.read_process(rocprofv3_csv.with_companions(header), options, allow_empty=False)]
    if not any(process.rows(name) for process in processes for name in process.parts):
        raise (NoRecords if processes and not notes else RooftuneError)(
            f"{path} holds no dispatch and no call: its tables have a header and no rows. "
            "Check that the program launches a kernel that rocprofv3's filters select."
        )
    number_apart(processes)
    return processes, notes


def _completed(recording: Recording, notes: list[str], path: Path, options: ReadOptions) -> Recording:
    dispatches = recording.table("dispatches", ["device", "duration_ns", "note"])
    devices.complete(recording.info, dispatches, recording.counter_names(), options, path.absolute().name)
    recording.info.notes += notes
    return recording


def _folders(root: Path) -> Iterator[Path]:
    level = [root]
    for _ in range(_DEEPEST):
        yield from level
        level = [entry for folder in level for entry in _entries(folder) if entry.is_dir()]
    yield from level


def _entries(folder: Path) -> list[Path]:
    """The folder's entries, without hidden files such as the copies that macOS adds to an archive."""
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(visible, key=in_natural_order)


def _files(folder: Path, kind: str) -> list[Path]:
    files = [entry for entry in _entries(folder) if entry.name.lower().endswith(_SUFFIXES[kind]) and entry.is_file()]
    return streams.without_zipped_copies(files)


def _holds_output(folder: Path) -> bool:
    return (
        any(map(rocprofv3_csv.header_of, _files(folder, "csv")))
        or any(map(rocprofv3_json.matches, _files(folder, "json")))
        or any(map(rocpd.matches, _files(folder, "rocpd")))
    )


def _read_folder(folder: Path, options: ReadOptions) -> tuple[list[Recording], dict[Path, str]]:
    """The folder's processes, and the reason for each file that was left out.

    rocprofv3 writes the same records in each format that it was asked for, so one format is read.
    """
    files = {kind: _files(folder, kind) for kind in _SUFFIXES}
    headers = list(filter(None, map(rocprofv3_csv.header_of, files["csv"])))
    documents = list(filter(rocprofv3_json.matches, files["json"]))
    tables = [header.path for header in headers if not header.has(*AGENTS)]
    databases = list(filter(_is_whole_database if documents or tables else rocpd.matches, files["rocpd"]))
    if documents:
        processes = [process for path in documents for process in rocprofv3_json.read_processes(path)]
    elif tables:
        by_process: dict[Path, list[Header]] = {}
        for header in headers:
            by_process.setdefault(rocprofv3_csv.prefix_of(header.path), []).append(header)
        processes = [rocprofv3_csv.read_process(own, options, allow_empty=True) for own in by_process.values()]
    else:
        processes = [process for path in databases for process in rocpd.read_processes(path)]

    known = {*documents, *databases, *(header.path for header in headers)}
    named = [file for file in (*files["json"], *files["rocpd"]) if _RESULTS in file.name]
    named += filter(rocprofv3_csv.has_name, files["csv"])
    prefixes = set(map(_prefix_of, documents or tables or databases))
    left_out = {file: _UNREADABLE for file in named if file not in known}
    return processes, left_out | {file: _OTHER for file in (*tables, *databases) if _prefix_of(file) not in prefixes}


def _is_whole_database(file: Path) -> bool:
    with suppress(RooftuneError):
        return rocpd.matches(file)
    return False


def _prefix_of(file: Path) -> str:
    """The start of the name that one process's files share in all formats."""
    prefix, ending, _ = file.name.rpartition(_RESULTS)
    return prefix if ending else rocprofv3_csv.prefix_of(file).name.rstrip("_*")


def _combined(processes: list[Recording]) -> Recording:
    """Processes with the same counters belong to one pass. Each other set of counters is another pass."""
    by_counters: dict[frozenset[str], list[Recording]] = {}
    idle = [process for process in processes if not process.rows("dispatches")]
    for process in processes:
        if process.rows("dispatches"):
            by_counters.setdefault(frozenset(process.counter_names()), []).append(process)
    # Collecting counters slows and serializes kernels, so the times come from a pass without counters, if any.
    traced = by_counters.pop(frozenset(), None)
    groups = [*filter(None, [traced]), *by_counters.values()] or [[]]
    runs = [merge(groups[0] + idle), *map(merge, groups[1:])]
    if len(runs) == 1:
        return runs[0]
    passes = [
        Pass(_label(run), run.table("dispatches"), _counters(run), weight=int(not traced or run is runs[0]))
        for run in runs
    ]
    dispatches, counters, notes = join(passes, "mean")
    info = runs[0].info
    info.devices = list({device.id: device for run in reversed(runs) for device in run.info.devices}.values())
    info.notes = [note for run in runs for note in run.info.notes] + notes
    tables = Recording.of(info, dispatches=dispatches, counters=counters).parts
    return Recording(info, {name: parts for run in reversed(runs) for name, parts in run.parts.items()} | tables)


def _counters(run: Recording) -> pa.Table:
    return run.table(COUNTERS) if run.counter_names() else pa.table({})


def _label(run: Recording) -> str:
    return f"the pass of {names[0]}" if (names := run.counter_names()) else "the trace"
