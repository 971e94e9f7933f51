"""The `rocprof-device-N-NAME.txt` files, laid out as rocprofiler-systems does for the scripts that read them."""

import re
from collections.abc import Sequence
from pathlib import Path

from rooftune.analysis.timeline.counters import CounterStatistics, counter_statistics
from rooftune.files import write_atomically
from rooftune.messages import one_line
from rooftune.report.output import printable
from rooftune.run.recording import Recording

SAMPLED = "(sampled over time)"
_HEADERS = ("LABEL", "COUNT", "METRIC", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV")


def write_counter_files(recording: Recording, folder: Path) -> list[Path]:
    """A file for each device and hardware counter. Readings that have a unit, such as power, get none."""
    tables: dict[tuple[int | None, int | None, str], list[CounterStatistics]] = {}
    for row in counter_statistics(recording):
        key = (row.rank, row.device, row.counter)
        if row.kernel is not None or (not row.unit and row.device is not None and key not in tables):
            tables.setdefault(key, []).append(row)
    has_ranks = len({rank for rank, _, _ in tables}) > 1
    paths = []
    for (rank, device, counter), rows in tables.items():
        name = re.sub(r"[^\w.+-]", "_", counter.replace("]", ""))
        stem = f"rocprof-device-{device or 0}-{name}{f'-{rank}' if has_ranks else ''}"
        paths.append(folder / f"{stem}.txt")
        write_atomically(paths[-1], _ruled(stem, [_cells(row) for row in rows]).encode())
    return paths


def _cells(row: CounterStatistics) -> list[str]:
    label = one_line(row.kernel or SAMPLED)
    figures = (row.sum, row.mean, row.min, row.max, row.variance, row.std)
    return [f"|0>>> {label}", str(row.count), printable(row.counter), *(f"{figure:.6f}" for figure in figures)]


def _ruled(title: str, rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) + 2 for column in zip(_HEADERS, *rows, strict=True)]
    inner = sum(widths) + len(widths) - 1
    lines = [
        ["-" * inner],
        [title.center(inner)],
        ["-" * inner],
        [header.center(width) for header, width in zip(_HEADERS, widths, strict=True)],
        ["-" * width for width in widths],
    ]
    for label, *rest in rows:
        cells = (f"{cell} ".rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append([f" {label}".ljust(widths[0]), *cells])
    return "".join(f"|{'|'.join(cells)}|\n" for cells in [*lines, ["-" * inner]])
