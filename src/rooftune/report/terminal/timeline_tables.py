"""The timeline's records as tables for a terminal."""

import copy
from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console

from rooftune.analysis.timeline.activity import DeviceActivity
from rooftune.analysis.timeline.counters import CounterStatistics
from rooftune.analysis.timeline.functions import SAMPLED_KINDS, Function
from rooftune.analysis.timeline.gaps import Gap
from rooftune.analysis.timeline.ranks import Rank, Ranks
from rooftune.analysis.timeline.totals import CopyTotals, Totals
from rooftune.messages import one_line
from rooftune.names import shorten, shorten_apart
from rooftune.report.export.counter_files import SAMPLED
from rooftune.report.output import paragraph, text_table
from rooftune.units import duration, scaled

Cut = Literal["start", "end"] | None
"""Where a name that is too long loses its text. By default it is shortened as a kernel's is."""

_COLUMN_GAP = 3
_WIDE = 110
_DEEPEST_INDENT = 16
_SAMPLE_TITLES = {"native": "CPU time", "python": "Python, wall time"}


def time(nanoseconds: float | None) -> str:
    return "" if nanoseconds is None else duration(nanoseconds)


def percent(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.1%}" if part is not None and whole else ""


def gpu(rank: int | None, device: int | None, has_ranks: bool) -> str:
    name = "host" if device is None else f"GPU {device}"
    return f"rank {rank} {name}" if has_ranks and rank is not None else name


def member(rank: Rank) -> str:
    return f"process {rank.pid}" if rank.rank is None else f"rank {rank.rank}"


class Tables:
    """Each method prints one section, of at most `most` rows, or nothing where there are none."""

    def __init__(self, console: Console, most: int | None) -> None:
        self._console = console
        self.most = most
        self.is_wide = console.width >= _WIDE
        self._printed: list[bool] = []

    def limited(self, most: int | None) -> "Tables":
        """Tables for the same output, with another limit on their rows."""
        other = copy.copy(self)
        other.most = most
        return other

    def paragraph(self, text: str, style: str = "") -> None:
        self._part()
        self.lines(text, style)

    def lines(self, text: str, style: str = "", indent: int = 0, hanging: int = 0) -> None:
        """Text that goes on with the section before it."""
        for line in text.splitlines():
            paragraph(line, indent, style, hanging)

    def devices(self, devices: Sequence[DeviceActivity]) -> None:
        has_ranks = len({device.rank for device in devices}) > 1
        rows = [
            [
                f"{gpu(d.rank, d.device, has_ranks)} {d.name}".strip(),
                *(time(d.busy_ns + d.idle_ns), time(d.busy_ns), percent(d.busy_ns, d.busy_ns + d.idle_ns)),
                time(d.idle_ns),
            ]
            for d in devices
        ]
        self.table(["Device", "In use", "Busy", "Share", "Idle"], rows, "--view summary --format csv")
        overlaps = [
            [
                f"{gpu(d.rank, d.device, has_ranks)} {what}",
                time(whole),
                time(both),
                percent(both, whole),
                time(whole - both),
            ]
            for d in devices
            for what, whole, both in (
                ("copies", d.copy_ns, d.copy_overlap_ns),
                ("communication", d.communication_ns, d.communication_overlap_ns),
            )
            if whole
        ]
        self.table(
            ["Overlap with compute", "Time", "Hidden", "Share", "Exposed"], overlaps, "--view summary --format csv"
        )

    def gaps(self, gaps: Sequence[Gap], origin: int, several: bool, has_ranks: bool) -> None:
        headers = ["Longest gaps", "At", "Device", "The host was in"]
        rows = [
            [
                time(gap.duration_ns),
                f"{(gap.start_ns - origin) / 1e6:,.3f} ms",
                gpu(gap.rank, gap.device, has_ranks),
                doing(gap),
            ]
            for gap in gaps[: self.most]
        ]
        if not several:
            headers, rows = [*headers[:2], headers[3]], [[*row[:2], row[3]] for row in rows]
        if rows:
            self._part()
            self._console.print(text_table(headers, rows, left=range(2, len(headers))))

    def totals(self, title: str, totals: Sequence[Totals], view: str) -> None:
        whole = sum(row.total_ns or 0 for row in totals)
        columns = 6 if self.is_wide else 4
        rows = [
            [row.name, f"{row.count:,}", time(row.total_ns), percent(row.total_ns, whole), *map(time, _spread(row))]
            for row in totals[: self.most]
        ]
        headers = [title, "Count", "Total", "Share", "Mean", "Min", "Max"]
        self.table(headers[: columns + 1], [row[: columns + 1] for row in rows], view, len(totals))

    def copies(self, copies: Sequence[CopyTotals]) -> None:
        rows = [
            [
                *(row.name, f"{row.count:,}", time(row.total_ns)),
                "" if row.bytes is None else scaled(row.bytes, "B"),
                scaled(row.bytes * 1e9 / row.total_ns, "B/s") if row.bytes is not None and row.total_ns else "",
            ]
            for row in copies
        ]
        self.table(["Copies and other GPU work", "Count", "Total", "Size", "Rate"], rows, "--view copies")

    def functions(self, functions: Sequence[Function], *, brief: bool = False) -> None:
        """Flat or, where the rows have a depth, as a tree."""
        self._timed([row for row in functions if row.kind not in SAMPLED_KINDS], brief)
        for kind in SAMPLED_KINDS:
            self._sampled([row for row in functions if row.kind == kind], kind)

    def _timed(self, functions: Sequence[Function], brief: bool) -> None:
        shown = self._chosen(functions)
        headers = ["Call tree" if _is_tree(shown) else "Host functions", "Calls", "Total", "Self", "Mean"]
        # Ranges cover the same time as instrumented functions, often under the same names, so they are marked.
        marked = ("range",) if any(row.kind == "function" for row in functions) else ()
        rows = [
            [r.name + " [range]" * (r.kind in marked), f"{r.count:,}", *map(time, (r.total_ns, r.self_ns, r.mean_ns))]
            for r in shown
        ]
        more = {} if brief else {"Min": [time(r.min_ns) for r in shown], "Max": [time(r.max_ns) for r in shown]}
        if not brief and self.is_wide:
            more["Deviation"] = [time(row.std_ns) for row in shown]
        elif not brief:  # A narrow terminal has room for the spread or for the tree's indents.
            more = {} if _is_tree(shown) else {"Deviation": [time(row.std_ns) for row in shown]}
        if any(row.trips is not None for row in shown):
            more["Trips"] = ["" if row.trips is None else f"{row.trips:,}" for row in shown]
        rows = [[*row, *(column[number] for column in more.values())] for number, row in enumerate(rows)]
        self.table([*headers, *more], rows, "--view functions", len(functions), [row.depth or 0 for row in shown])

    def _sampled(self, functions: Sequence[Function], kind: str) -> None:
        shown, whole = self._chosen(functions), sum(row.self_ns for row in functions)
        is_tree = _is_tree(shown)
        headers = [f"{'Sampled tree' if is_tree else 'Sampled'} ({_SAMPLE_TITLES[kind]})", "Samples", "Total", "Self"]
        rows = [
            [
                *(row.name, f"{row.count:,}", time(row.total_ns), time(row.self_ns)),
                percent(row.total_ns if is_tree else row.self_ns, whole),
                (row.source or "").rpartition("/")[2][-24:],
            ]
            for row in shown
        ]
        headers += ["Share", "Where"]
        columns = len(headers) - (not self.is_wide)
        depths = [row.depth or 0 for row in shown]
        self.table(headers[:columns], [row[:columns] for row in rows], "--view samples", len(functions), depths)

    def _chosen(self, functions: Sequence[Function]) -> list[Function]:
        """The first rows or, of a tree, the longest paths. No path is longer than its parent, so they form a tree."""
        if not _is_tree(functions):
            return list(functions[: self.most])
        longest = sorted(range(len(functions)), key=lambda row: -(functions[row].total_ns or 0))[: self.most]
        return [functions[row] for row in sorted(longest)]

    def counters(self, statistics: Sequence[CounterStatistics]) -> None:
        has_ranks = len({row.rank for row in statistics}) > 1
        sections: dict[str, list[list[str]]] = {}
        for row in statistics:
            where = gpu(row.rank, row.device, has_ranks)
            named = f"{row.counter} ({row.unit})" if row.unit else row.counter
            title, label = (f"{where} {SAMPLED}", named) if row.kernel is None else (f"{where}: {named}", row.kernel)
            values = (row.sum, row.mean, row.min, row.max, row.variance, row.std)
            sections.setdefault(title, []).append([label, f"{row.count:,}", *map(_figure, values)])
        headers = ["Count", "Sum", "Mean", "Min", "Max", "Variance", "Std dev"]
        for title, rows in sections.items():
            self.paragraph(title, "bold")
            self._printed.clear()
            self.table(["Counter" if title.endswith(SAMPLED) else "Kernel", *headers], rows, "--view counters")

    def ranks(self, ranks: Ranks) -> None:
        members = sorted(ranks.members, key=lambda rank: -(rank.waited_for_ns or 0))
        rows = [
            [
                member(r),
                *map(time, (r.span_ns, r.compute_ns or None, r.communication_ns, r.waiting_ns, r.waited_for_ns)),
            ]
            for r in members
        ]
        self.table(["Ranks", "Span", "Compute", "Communication", "Waiting", "Waited for"], rows, "--view ranks")

    def table(
        self,
        headers: Sequence[str],
        rows: Sequence[Sequence[str]],
        view: str,
        count: int | None = None,
        depths: Sequence[int] = (),
        *,
        cut: Cut = None,
    ) -> None:
        """Names get the width that the figures leave, or are cut. Columns with nothing in them are left out."""
        count, rows = count or len(rows), rows[: self.most]
        if not rows:
            return
        kept = [number for number in range(1, len(headers)) if any(row[number] for row in rows)]
        used = sum(max(len(row[number]) for row in (headers, *rows)) + _COLUMN_GAP for number in kept)
        width = max(self._console.width - used, 12)
        indents = [_indent(depth, width) for depth in depths] or [""] * len(rows)
        names = [indent + _fitted(row[0], width - len(indent), cut) for indent, row in zip(indents, rows, strict=True)]
        if not (cut or any(depths)) and len(set(names)) < len({row[0] for row in rows}):
            names = shorten_apart([one_line(row[0]) for row in rows], width)
        cells = [[name, *(row[number] for number in kept)] for name, row in zip(names, rows, strict=True)]
        self._part()
        self._console.print(text_table([headers[0], *(headers[number] for number in kept)], cells))
        if count > len(rows):
            self._console.print(f"and {count - len(rows):,} more: {view} --top 0", style="dim")

    def _part(self) -> None:
        if self._printed:
            self._console.print()
        self._printed[:] = [True]


def _fitted(name: str, width: int, cut: Cut = None) -> str:
    name = one_line(name)
    if len(name) <= width:
        return name
    if cut == "end":
        return f"{name[: width - 1]}…"
    if cut == "start" or ".py(" in name:  # PyTorch's `path/file.py(line): function` is most informative at its end.
        return f"…{name[1 - width :]}"
    return shorten(name, width)


def _indent(depth: int, width: int) -> str:
    deepest = min(_DEEPEST_INDENT, width // 3)
    return " " * depth if depth <= deepest else f"{depth} ".rjust(deepest)


def _is_tree(functions: Sequence[Function]) -> bool:
    return bool(functions) and functions[0].depth is not None


def _spread(row: Totals) -> Iterable[float | None]:
    return row.mean_ns, row.min_ns, row.max_ns


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return scaled(value, "").replace(" ", "") if abs(value) < 1e18 else f"{value:.2g}"


def doing(gap: Gap) -> str:
    if gap.queued:
        return "(not the host: the next work was already queued)"
    times = [(own.time_ns, _fitted(own.name, 40)) for own in gap.host] + [(gap.unrecorded_ns, "unrecorded code")]
    first, *others = sorted(times, reverse=True)
    shown = [first, *(other for other in others[:2] if other[0] >= gap.duration_ns / 10)]
    text = ", ".join(f"{name} {min(time / gap.duration_ns, 1):.0%}" for time, name in shown)
    return f"{text}, in {_fitted(gap.within, 48)}" if gap.within else text
