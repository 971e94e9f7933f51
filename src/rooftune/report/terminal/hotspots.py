"""Hotspots in the terminal."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice, repeat
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from rooftune.analysis.hotspots.costs import cost_ranks, notable_not_selected, wasteful_accesses
from rooftune.analysis.hotspots.profile import InstructionProfile
from rooftune.analysis.hotspots.records import Hotspots, Instruction, Line, Listing, Loop, Total, place
from rooftune.analysis.hotspots.totals import has_run
from rooftune.messages import one_line
from rooftune.names import shorten
from rooftune.report.output import console, printable
from rooftune.units import counted, percent, scaled

_TOP, _KERNELS_IN_SUMMARY = 10, 8
_BEFORE, _AFTER = 2, 1
_WORTH_SHOWING = 0.01
_LONGEST_PLACE = 32
_BOLD, _DIM = "bold", "dim"
_Total = TypeVar("_Total", bound=Total)


class _Row(Struct, gc=False):
    cells: Sequence[str]
    """Empty in a blank row."""
    style: str = ""
    remarks: Sequence[str] = ()


def print_view(profile: InstructionProfile, listings: list[Listing], view: str, top: int | None) -> None:
    page = Page()
    ranked, top = (_TOP if top is None else top), top or None
    if view == "kernels":
        page.overview(listings, top)
        return
    if view == "summary" and len(listings) > 1:
        most = _KERNELS_IN_SUMMARY if ranked else None
        page.overview(listings, most)
        listings = listings[:most]
    tables = {"lines": page.lines, "loops": page.loops, "kinds": page.kinds}
    for listing in listings:
        page.heading(listing)
        if view == "summary":
            page.summary(profile.hotspots(listing), ranked or listing.instructions)
        elif view == "instructions":
            page.listing(listing, profile.instructions(listing), ranked or listing.instructions)
        else:
            tables[view](profile.hotspots(listing), top)


class Page:
    """Lines are laid out here, since rich's tables would take a minute over a kernel of 50,000 instructions."""

    def __init__(self) -> None:
        self._console = console()
        self._width = self._console.width

    def overview(self, kernels: Sequence[Listing], most: int | None) -> None:
        rows = [
            _Row([_figure(each.cycles), _figure(each.samples), _figure(each.hits), _title(each, self._width - 32)])
            for each in kernels[:most]
        ]
        self._table(
            f"{counted(len(kernels), 'kernel')}, the costliest first", ("Cycles", "Samples", "Hits"), ("Kernel",), rows
        )
        if left_out := len(kernels) - len(rows):
            self.paragraph(f"{left_out:,} more: choose kernels with -k, or list them all with --view kernels.")

    def heading(self, kernel: Listing) -> None:
        self._print(f"== {_title(kernel, self._width - 3)}", _BOLD)
        self.paragraph(" ".join(filter(None, (describe(kernel), kernel.note))))

    def paragraph(self, text: str) -> None:
        for line in textwrap.wrap(printable(text), self._width):
            self._print(line)
        self._print("")

    def summary(self, hotspots: Hotspots, most: int) -> None:
        if caveat := describe_not_selected(hotspots.instructions):
            self.paragraph(caveat)
        chosen = list(_in_context(hotspots.instructions, most))
        self._instructions("Costliest instructions", hotspots.kernel, hotspots.instructions, chosen)
        self._waste(hotspots, most)
        self.lines(hotspots, most)
        self.loops(hotspots, most)
        self.kinds(hotspots, most)

    def listing(self, kernel: Listing, instructions: Sequence[Instruction], most: int) -> None:
        """Every instruction, in order, with remarks on the costliest."""
        ranks = cost_ranks(instructions, most)
        self._instructions(
            "All instructions", kernel, instructions, [(each, ranks.get(each.row)) for each in instructions]
        )

    def lines(self, hotspots: Hotspots, most: int | None) -> None:
        if not hotspots.lines:
            self.paragraph("No source lines: compile with -lineinfo (nvcc, NVRTC) or -g (hipcc) to get them.")
            return
        rows = [
            _Row([*_total_cells(line), _place(line) or "(no line)", (line.text or "").strip()])
            for line in _worth_showing(hotspots.lines, most)
        ]
        self._table("By source line, with each wait blamed on its cause", _TOTAL_HEADERS, ("Line", "Source"), rows)

    def kinds(self, hotspots: Hotspots, most: int | None) -> None:
        rows = [_Row([*_total_cells(kind), kind.kind]) for kind in _worth_showing(hotspots.kinds, most)]
        self._table("By kind of instruction", _TOTAL_HEADERS, ("Kind",), rows)

    def loops(self, hotspots: Hotspots, most: int | None) -> None:
        address, rows = address_writer(hotspots.instructions), []
        for loop in islice((each for each in hotspots.loops if not most or each.share >= _WORTH_SHOWING), most):
            first, last = (address(hotspots.instructions[row]) for row in (loop.first_row, loop.last_row))
            each = loop.cycles / loop.iterations if loop.cycles is not None and loop.iterations else None
            figures = (percent(loop.share), _figure(loop.cycles), _figure(loop.iterations), _per_hit(each))
            span = "  " * min(loop.depth, 8) + (
                f"{first}-{last}" if first else f"rows {loop.first_row}-{loop.last_row}"
            )
            rows.append(_Row([*figures, f"{loop.instructions:,}", span, _place(loop)]))
        headers = ("Share", "Cycles", "Iterations", "Cycles/iter", "Length")
        self._table("By loop, inner loops included", headers, ("Loop", "Line"), rows)
        if not rows and not most:
            self.paragraph("No loop ran.")

    def _instructions(
        self,
        title: str,
        kernel: Listing,
        instructions: Sequence[Instruction],
        chosen: Sequence[tuple[Instruction, int | None] | None],
    ) -> None:
        """`chosen` has each instruction with its rank, and None for each gap."""
        address, shown = address_writer(instructions), [item[0] for item in chosen if item]
        places = {(each.file, each.line): each for each in shown}
        place_of = {key: _place(each) for key, each in places.items()}
        columns = [
            [str(item[1]) if item[1] else "" for item in chosen if item],
            [percent(each.share) if has_run(each) else "" for each in shown],
            [_figure(each.samples if kernel.cycles is None else each.cycles) for each in shown],
            [_figure(each.hits) for each in shown],
            [_per_hit(each.cycles_per_hit) for each in shown],
            list(map(address, shown)),
            [each.text for each in shown],
            [place_of[each.file, each.line] for each in shown],
        ]
        cells, rows = zip(*columns, strict=True), []
        for item in chosen:
            if item and item[1]:
                rows.append(_Row(next(cells), _BOLD, list(_remarks(item[0], instructions, address))))
            else:
                rows.append(_Row(next(cells) if item else ()))
        headers = ("#", "Share", "Samples" if kernel.cycles is None else "Cycles", "Hits", "Cyc/hit", "Addr")
        self._table(title, headers, ("Instruction", "Line"), rows, shrink=0)

    def _waste(self, hotspots: Hotspots, most: int) -> None:
        address, rows = address_writer(hotspots.instructions), []
        for waste in wasteful_accesses(hotspots.instructions, most):
            figures = (f"{waste.times_ideal:.1f}x", _figure(waste.excess), address(waste.worst))
            rows.append(_Row([*figures, waste.what, _place(waste.worst), waste.worst.text]))
        self._table("Wasteful memory accesses", ("Of ideal", "Excess", "Addr"), ("What", "Line", "Instruction"), rows)

    def _table(
        self, title: str, figures: Sequence[str], words: Sequence[str], rows: Sequence[_Row], shrink: int = -1
    ) -> None:
        """Figures align right and words left. The words column at `shrink` is cut to fit. Empty columns are omitted."""
        if not rows:
            return
        headers = [*figures, *words]
        columns = [_printable(column) for column in zip(*(row.cells for row in rows if row.cells), strict=True)]
        longest = [max(map(len, column)) for column in columns]
        widths = [length and max(length, len(header)) for length, header in zip(longest, headers, strict=True)]
        _fit(widths, self._width, words=range(len(figures), len(headers)), first=len(figures) + shrink % len(words))
        head, *body = _lines(headers, columns, widths, len(figures))
        lines = iter(body)
        self._print(title, _BOLD)
        self._print(head, _DIM)
        for (style, remarks), alike in groupby(rows, attrgetter("style", "remarks")):
            for stretch in [[row] for row in alike] if remarks else [list(alike)]:
                self._print("\n".join(next(lines) if row.cells else "" for row in stretch), style)
                for remark in remarks:
                    self._print(_cut(f"{'':10}{printable(remark)}", self._width))
        self._print("")

    def _print(self, line: str, style: str = "") -> None:
        if style and self._console.is_terminal:
            self._console.print(line, style=style, soft_wrap=True)
        else:
            print(line)


def describe(kernel: Listing) -> str:
    """Where the figures come from, and how far they can be trusted."""
    launches = f" in {counted(kernel.launches, 'launch', 'launches')}" if kernel.launches else ""
    samples = counted(kernel.samples or 0, "sample")
    if kernel.hits is None:
        return f"{samples}{launches}. Executions were not counted, so cycles are unknown; shares are of the samples."
    hits = f"{counted(kernel.instructions, 'instruction')} with {counted(kernel.hits, 'hit')}{launches}."
    if kernel.basis == "hits":
        return f"{hits} There are no samples, so cycles are unknown; shares are of the hits."
    if kernel.cycles is None:
        return f"{hits} {samples} are too few to estimate cycles; shares are of the samples."
    if kernel.estimated:
        return f"{hits} Hits are exact; cycles ({_figure(kernel.cycles)} over all warps) are estimated from {samples}."
    return f"{hits} {counted(kernel.cycles, 'cycle')} were measured, summed over the traced waves."


def describe_not_selected(instructions: Sequence[Instruction]) -> str:
    if not (share := notable_not_selected(instructions)):
        return ""
    return (
        f"In {percent(share)} of the cycles a ready warp was not selected: the scheduler issued from another warp. "
        "These cycles collect at the instructions where the scheduler switches warps, so they do not show that those "
        "are costly. Executing fewer instructions reduces them."
    )


_TOTAL_HEADERS = ("Blamed", "Own", "Cycles", "Hits")


def _place(item: Instruction | Line | Loop) -> str:
    return _cut(place(item), _LONGEST_PLACE)


def _total_cells(total: Total) -> list[str]:
    return [percent(total.blamed_share), percent(total.share), _figure(total.blamed_cycles), _figure(total.hits)]


def _worth_showing(totals: Sequence[_Total], most: int | None) -> list[_Total]:
    return [each for each in totals if not most or max(each.share, each.blamed_share) >= _WORTH_SHOWING / 10][:most]


def _in_context(instructions: Sequence[Instruction], most: int) -> Iterator[tuple[Instruction, int | None] | None]:
    """The stretches around the costliest instructions, the costliest stretch first, with None between them."""
    ranks = cost_ranks(instructions, most)
    if not any(each.hits for each in instructions):  # PC samples omit the unsampled neighbours.
        yield from ((instructions[row], rank) for row, rank in ranks.items())
        return
    stretches: list[list[int]] = []
    for row in sorted({near for ranked in ranks for near in range(ranked - _BEFORE, ranked + _AFTER + 1)}):
        if 0 <= row < len(instructions):
            if not stretches or stretches[-1][-1] != row - 1:
                stretches.append([])
            stretches[-1].append(row)
    stretches.sort(key=lambda rows: min(ranks.get(row, most + 1) for row in rows))
    for number, rows in enumerate(stretches):
        yield from [None] if number else []
        yield from ((instructions[row], ranks.get(row)) for row in rows)


def _remarks(
    instruction: Instruction, instructions: Sequence[Instruction], address: Callable[[Instruction], str]
) -> Iterator[str]:
    stalls = [f"{reason} {percent(part)}" for reason, part in instruction.stalls.items() if part >= 0.05]
    if stalls:
        yield f"stalls: {', '.join(stalls[:3])}"
    waits = [wait for wait in instruction.waits_for if wait.share >= instruction.share * _WORTH_SHOWING]
    shown = 3 if len(waits) == 3 else 2
    for wait in waits[:shown]:
        awaited = instructions[wait.row]
        yield "waits for " + "  ".join(filter(None, (address(awaited), _place(awaited), awaited.text)))
    if len(waits) > shown:
        yield f"and for {len(waits) - shown} more"


def _title(kernel: Listing, width: int) -> str:
    origins = [
        f"{name} {value}" for name, value in (("rank", kernel.rank), ("dispatch", kernel.dispatch)) if value is not None
    ]
    origin = f" ({', '.join(origins)})" if origins else ""
    return one_line(shorten(kernel.name, max(width - len(origin), 20))) + origin


def address_writer(instructions: Sequence[Instruction]) -> Callable[[Instruction], str]:
    """Addresses in device memory are 12 digits long, and only the last few tell instructions apart."""
    addresses = [each.address for each in instructions if each.address is not None] or [0]
    digits = max(len(f"{min(addresses) ^ max(addresses):x}"), 4)
    if max(addresses) < 1 << 32:
        return lambda each: "" if each.address is None else hex(each.address)
    return lambda each: "" if each.address is None else "…" + f"{each.address:x}"[-digits:]


def _printable(column: Sequence[str]) -> Sequence[str]:
    if "".join(column).isprintable():
        return column
    return [one_line(cell) for cell in column]


def _lines(headers: Sequence[str], columns: Sequence[Sequence[str]], widths: Sequence[int], figures: int) -> list[str]:
    """The table's lines, the headers first. The first `figures` columns align right."""
    padded = []
    for at, (header, column, width) in enumerate(zip(headers, columns, widths, strict=True)):
        if width:
            cut = column if max(map(len, column)) <= width else [_cut(text, width) for text in column]
            padded.append(map(str.rjust if at < figures else str.ljust, [header, *cut], repeat(width)))
    return list(map(str.rstrip, map("  ".join, zip(*padded, strict=True))))


def _fit(widths: list[int], room: int, words: range, first: int) -> None:
    """Narrow the column at `first`, and then the other columns of words, until a line fits."""
    for column, least in [(first, 24), *((each, 10) for each in reversed(words))]:
        over = sum(width + 2 for width in widths if width) - 2 - room
        widths[column] = min(widths[column], max(widths[column] - max(over, 0), least))


def _cut(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    is_place = text.rpartition(":")[2].isdigit()  # Its line number matters most.
    return f"…{text[1 - width :]}" if is_place else f"{text[: width - 1]}…"


@lru_cache(maxsize=1 << 12)
def _figure(value: int | None) -> str:
    return "" if value is None else f"{value:,}" if value < 100_000 else scaled(value, "")


@lru_cache(maxsize=1 << 12)
def _per_hit(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}" if value < 99.95 else _figure(round(value))
