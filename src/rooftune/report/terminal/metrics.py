"""Metric values and definitions, for the terminal and as CSV."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import chain, groupby

from rooftune.analysis.metrics import ONLY_ONE_LAUNCH, VALUE_COLUMNS, Cell
from rooftune.analysis.scope import Group
from rooftune.messages import one_line
from rooftune.metrics.catalog import Catalog, Metric
from rooftune.metrics.listing import definition
from rooftune.report.output import console, csv_cell, paragraph, printable, text_table, write_lines

_LARGEST_EXACT = 2**53


def write_values_csv(groups: Iterable[tuple[Group, Iterable[Cell]]], decimals: int | None) -> None:
    """The rows of `value_rows`. There are millions, so what a metric's rows share is put in CSV form once."""
    lines = (_csv_lines(group, cell, decimals) for group, cells in groups for cell in cells)
    write_lines(chain([",".join(VALUE_COLUMNS) + "\n"], lines))


def _csv_lines(group: Group, cell: Cell, decimals: int | None) -> str:
    start = ",".join(map(csv_cell, (group.name, cell.metric.id, cell.metric.section, cell.metric.name)))
    unit, note, dispatch = csv_cell(cell.metric.unit), csv_cell(cell.note), csv_cell(group.dispatch)
    lines = []
    for stat, value in cell.stats.items():
        figure = "" if value is None else _plain(value if decimals is None else round(value, decimals))
        reason = note or ONLY_ONE_LAUNCH * (value is None)
        lines.append(f"{start},{stat},{'%' if stat == 'pct_of_peak' else unit},{figure},{reason},{dispatch}\n")
    return "".join(lines)


def _plain(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < _LARGEST_EXACT else value


def print_values(group: Group, cells: Iterable[Cell], decimals: int) -> None:
    out = console()
    for (section, number), members in groupby(cells, lambda cell: (cell.metric.section, cell.metric.section_id)):
        own = list(members)
        out.print()
        out.print(printable(section), style="bold")
        if all(set(cell.stats.values()) == {None} and cell.note.startswith("not collected") for cell in own):
            paragraph(f"Not collected. Profile again with: -b {number}", 2, "dim")
        elif own[0].metric.channel is not None and len({cell.metric.channel for cell in own}) < len(own):
            _print_channels(own, decimals)
        else:
            _print_section(own, _columns(own, group.dispatches, out.width), decimals)


def _columns(cells: Sequence[Cell], launches: int, width: int) -> list[str]:
    """The statistics to show: those that are informative here, as far as the terminal has room for them."""
    has_peaks = any(cell.stats.get("pct_of_peak") is not None for cell in cells)
    extremes = ["min", "max"] if launches > 1 and (width >= 100 or not has_peaks) else []
    peaks = ["peak", "pct_of_peak"] if width >= 120 or not extremes else ["pct_of_peak"]
    return ["value", *extremes, *(peaks if has_peaks else [])]


def _print_channels(cells: Sequence[Cell], decimals: int) -> None:
    """A row for each channel, and a column for each of its metrics."""
    channels = [list(members) for _, members in groupby(cells, lambda cell: cell.metric.channel)]
    marks = _marks(cells)
    rows = [
        [str(own[0].metric.channel)]
        + [f"{_figure(cell.stats['value'], decimals)} {marks.get(cell.note, '')}".strip() for cell in own]
        for own in channels
    ]
    names = [cell.metric.name.rpartition(": ")[2] for cell in channels[0]]
    _print_table(["Channel", *names], rows, (0,))
    paragraph(f"Unit: {', '.join(dict.fromkeys(cell.metric.unit for cell in cells))}", 0, "dim")
    _print_notes(marks)


def _print_table(headers: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int]) -> None:
    """rich is slow over thousands of metrics, so it lays out only the tables that must wrap."""
    out, cells = console(), [headers, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if (width := sum(widths) + 3 * (len(widths) - 1)) > out.width:
        out.print(text_table([textwrap.fill(header, 18) for header in headers], rows, left=left))
        return
    layout = "   ".join(f"{{:{'<' if number in left else '>'}{own}}}" for number, own in enumerate(widths))
    out.print(layout.format(*headers).rstrip(), style="bold")
    write_lines(f"{line.rstrip()}\n" for line in ("─" * width, *(layout.format(*row) for row in cells[1:])))


def _marks(cells: Sequence[Cell]) -> dict[str, str]:
    return {note: f"[{n}]" for n, note in enumerate(dict.fromkeys(cell.note for cell in cells if cell.note), 1)}


def _print_notes(marks: dict[str, str]) -> None:
    for note, mark in marks.items():
        paragraph(f"{mark} {note}", 0, "dim")


def _print_section(cells: Sequence[Cell], stats: list[str], decimals: int) -> None:
    marks = _marks(cells)
    has_ids = any(cell.metric.id != cell.metric.name for cell in cells)
    rows = [
        [
            *[metric.id] * has_ids,
            f"{metric.name} {marks.get(note, '')}".rstrip(),
            *(_figure(values.get(stat), decimals) for stat in stats),
            metric.unit,
        ]
        for metric, values, note in cells
    ]
    headers = [*["Id"] * has_ids, "Metric", *("% of peak" if s == "pct_of_peak" else s.title() for s in stats), "Unit"]
    _print_table(headers, rows, (0, int(has_ids), len(headers) - 1))
    _print_notes(marks)


def _figure(value: float | None, decimals: int) -> str:
    if value is None:
        return ""
    if value and abs(value) < 0.5 * 10**-decimals:  # A value that is not 0 must not be shown as 0.
        return f"{value:.1e}"
    return f"{value:,.0f}" if value.is_integer() or (abs(value) >= 1e6 and decimals <= 2) else f"{value:,.{decimals}f}"


def print_definitions(metrics: Sequence[Metric]) -> None:
    out = console()
    for (section, number), members in groupby(metrics, lambda metric: (metric.section, metric.section_id)):
        own = list(members)
        rows = [[m.id, m.name, m.stable_name, m.unit] for m in own if m.channel == own[0].channel]
        if len(rows) < len(own):
            rows.append(["", f"and the same up to channel {own[-1].channel}", "", ""])
        out.print(text_table([number, printable(section), "Name", "Unit"], rows, left=range(4)))
        out.print()


def print_explanation(catalog: Catalog, metric: Metric) -> None:
    facts = definition(catalog, metric)
    paragraph(f"{metric.id} {metric.section}: {metric.name}", 0, "bold")
    paragraph(metric.description, 2)
    for label, text in (("Name", facts.name), ("Unit", facts.unit), ("Formula", facts.formula), ("Peak", facts.peak)):
        if text:
            paragraph(f"{label}: {text}", 2)
    for term, text in (catalog.terms_in(metric.formula) | catalog.terms_in(metric.peak or "0")).items():
        paragraph(f"{term} = {' '.join(text.split())}", 4)
    paragraph(f"Inputs: {facts.inputs.replace(' ', ', ')}", 2)
    console().print()
