"""A run at a glance, in a notebook or at Python's prompt."""

from collections.abc import Iterable, Sequence
from html import escape

from rooftune.analysis.diff.model import Diff
from rooftune.analysis.hotspots.records import Listing
from rooftune.analysis.kernels import KernelAnalysis
from rooftune.names import shorten
from rooftune.report import diff_words
from rooftune.report.output import printable
from rooftune.run.recording import Recording
from rooftune.units import counted, duration, percent

_MOST_KERNELS, _MOST_ROWS = 10, 40


def one_line(recording: Recording) -> str:
    launches = counted(recording.rows("dispatches"), "launch", "launches")
    parts = (recording.gpu_names(), launches, "" if recording.info.complete else "incomplete")
    return printable(", ".join(filter(None, parts)))


def summary_html(
    name: str, recording: Recording, kernels: Sequence[KernelAnalysis], listings: Sequence[Listing]
) -> str:
    """Plain markup, which takes the notebook's own styles."""
    tables = [f"<code>{table}</code> ({rows:,})" for table in recording.parts if (rows := recording.rows(table))]
    return "\n".join(
        [
            f"<div><p><b>{_text(name)}</b>: {_text(one_line(recording))}</p>",
            kernels_html(kernels) if kernels else _listings(listings),
            *(f"<p><i>{_text(note)}</i></p>" for note in recording.info.notes),
            f"<p>As Arrow, with <code>.table(name)</code>: {', '.join(tables) or 'nothing'}.</p></div>",
        ]
    )


def diff_html(diff: Diff, base: str, new: str) -> str:
    parts = sorted([*diff.work, *diff.gaps], key=lambda part: -abs(part.change_ns))
    shown = [part for n, part in enumerate(parts) if n < _MOST_KERNELS or part.fails]
    rows = [[diff_words.part_name(p, 60), *diff_words.cells(p), "FAILS" if p.fails else p.verdict] for p in shown]
    table = _table(("Name", "Launches", "Base", "New", "Change", "Noise", "Verdict"), rows, len(parts))
    outcome = [] if diff.fail_above is None else [diff_words.outcome(diff), *diff_words.reasons(diff)]
    lines = [f"Base: {base}", f"New: {new}", *diff_words.summary(diff), *outcome, *diff.notes]
    return f"<div><p>{'<br>'.join(map(_text, lines))}</p>{table}</div>"


def rows_html(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The first rows, without the columns that are empty in all of them."""
    shown = rows[:_MOST_ROWS]
    used = [n for n in range(len(columns)) if not shown or any(row[n] not in (None, "") for row in shown)]
    words = [columns[n] for n in used if any(isinstance(row[n], str) for row in shown)]
    cells = [[_cell(columns[n], row[n]) for n in used] for row in shown]
    return _table([columns[n] for n in used], cells, len(rows), words)


def _cell(column: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else shorten(str(value)) if column.lower() in ("kernel", "name") else str(value)


def kernels_html(kernels: Sequence[KernelAnalysis]) -> str:
    total = sum(kernel.group.time_ns or 0 for kernel in kernels)
    rows = [
        [
            shorten(kernel.group.name),
            f"{kernel.group.dispatches:,}",
            *((duration(time), percent(time / total)) if (time := kernel.group.time_ns) else ("", "")),
            "".join(f"{finding.id}: {finding.evidence}" for finding in kernel.findings[:1]),
        ]
        for kernel in kernels[:_MOST_KERNELS]
    ]
    return _table(("Kernel", "Calls", "Time", "Share", "Finding"), rows, len(kernels))


def _listings(listings: Sequence[Listing]) -> str:
    rows = [
        [shorten(each.name), *("" if n is None else f"{n:,}" for n in (each.instructions, each.cycles, each.samples))]
        for each in listings[:_MOST_KERNELS]
    ]
    return _table(("Kernel", "Instructions", "Cycles", "Samples"), rows, len(listings)) if rows else ""


def _table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], count: int, left: Sequence[str] = ("Kernel", "Finding")
) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        sides = ("left" if header in left else "right" for header in headers)
        pairs = zip(sides, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{s}">{_text(cell)}</{tag}>' for s, cell in pairs) + "</tr>"

    more = f"<p>and {count - len(rows):,} more</p>" * (count > len(rows))
    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>{more}"


def _text(text: str) -> str:
    return escape(printable(text))
