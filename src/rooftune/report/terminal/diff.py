"""`rooftune diff` in the terminal, and as Markdown, CSV and JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rooftune.analysis.diff.model import Diff, KernelChange, MovedWork, Part
from rooftune.messages import one_line
from rooftune.names import shorten, shorten_apart
from rooftune.report import diff_words as words
from rooftune.report.export import diff_records
from rooftune.report.output import console, paragraph, printable, text_table, write_csv, write_json
from rooftune.units import counted

_HEADERS = ("Launches", "Base", "New", "Change", "Adds", "Verdict")
_KIND_HEADERS = ("Steps", "Base", "New", "Change", "Noise", "Verdict")
_MOVE_HEADERS = ("Metric", "Base", "New", "Change")
_MOST_MOVES = 6
_MOST_EXPLAINED = 5
_MOST_APART = 100
_MOST_MOVED = 3  # Of the kernels that gave work away in one move, and of those that took it.


class _Table(NamedTuple):
    headers: Sequence[str]
    rows: list["_Row"]


class _Row(NamedTuple):
    subject: Part | str
    cells: Sequence[str]
    indent: str = ""


@dataclass(frozen=True)
class Views:
    """Each format is the method of its name."""

    diff: Diff
    base: str
    new: str
    top: int
    chosen_metrics: bool
    by: str | None = None
    """The one split to show: by kernel, operator or module."""

    def table(self) -> None:
        out = console()
        paragraph(f"Base: {self.base}", style="bold")
        paragraph(f"New:  {self.new}", style="bold")
        for sentence in words.summary(self.diff):
            paragraph(sentence)
        for headers, rows in self._tables():
            figures = zip(headers[1:], *(row.cells for row in rows), strict=True)
            names = _names(
                rows, max(out.width - sum(max(map(len, column)) + 3 for column in figures), 12), self.diff.kernels
            )
            out.print()
            out.print(text_table(headers, ([r.indent + name, *r.cells] for name, r in zip(names, rows, strict=True))))
        for kernel in self._explained():
            out.print()
            self._print_causes(kernel, out.width)
        if self.diff.fail_above is not None:
            out.print()
            for sentence in words.reasons(self.diff):
                paragraph(sentence)
            paragraph(words.outcome(self.diff), style="red" if self.diff.failed else "green")

    def markdown(self) -> None:
        print("\n".join(self._markdown_lines()))

    def csv(self) -> None:
        write_csv(*diff_records.table(self.diff, self.by or "kernel"))

    def json(self) -> None:
        write_json(diff_records.document(self.diff))

    def _tables(self) -> Iterator[_Table]:
        diff, unit = self.diff, "In a step" if self.diff.has_steps else "In the run"
        if diff.kinds:
            yield _Table(("Kind of step", *_KIND_HEADERS), list(self._kind_rows()))
        if self.by in (None, "kernel"):
            yield _Table((unit, *_HEADERS), self._rows([*diff.work, *diff.gaps], with_same=True))
            outside = [k for k in diff.kernels if not k.in_steps and (k.fails or not self.top or not diff.has_steps)]
            if outside:
                yield _Table(("Outside the steps" if diff.has_steps else "Not compared", *_HEADERS), _plain(outside))
        for name, parts in (("operator", diff.operators), ("module", diff.modules)):
            if self.by == name:
                yield _Table((name.capitalize(), *_HEADERS), self._rows([*parts, *diff.gaps], with_same=True))
            elif self.by is None and any(part.verdict != "same" for part in parts):
                yield _Table((name.capitalize(), *_HEADERS), self._rows(parts, with_same=False))

    def _kind_rows(self) -> Iterator[_Row]:
        limit = (self.diff.fail_above or 0) / 100
        for kind in self.diff.kinds:
            for clock, time in (("wall clock", kind.wall), ("GPU", kind.gpu)):
                if time:
                    verdict = "FAILS" if kind.fails and time.loses(limit * time.base_ns) else time.verdict
                    yield _Row(f"{kind.name}, {clock}", [f"{kind.count:,}", *words.step_cells(time), verdict])

    def _rows(self, parts: Sequence[Part], *, with_same: bool) -> list[_Row]:
        """The greatest changes first, and then one row for the rest, so that the table adds up."""
        shown, rows = self._shown([part for part in parts if with_same or part.verdict != "same"]), []
        for part in shown:
            rows += [_Row(part, _cells(part)), *(self._members(part) if isinstance(part, MovedWork) else ())]
        if hidden := len(parts) - len(shown):
            rest = sum(part.change_ns for part in parts) - sum(part.change_ns for part in shown)
            rows.append(_Row(f"{hidden:,} more{' (--top 0)' * with_same}", [*[""] * 4, words.signed_time(rest), ""]))
        return rows

    def _shown(self, parts: Sequence[Part]) -> list[Part]:
        """Up to `top` of each verdict, and all that fail."""
        shown, taken = [], Counter[str]()
        for part in sorted(parts, key=lambda part: (part.verdict == "same", -abs(part.change_ns))):
            taken[part.verdict] += 1
            if taken[part.verdict] <= self.top or not self.top or part.fails:
                shown.append(part)
        return shown

    def _members(self, move: MovedWork) -> Iterator[_Row]:
        for names, mark in ((set(move.sources), "  from "), (set(move.targets), "  to ")):
            own = sorted((k for k in self.diff.kernels if k.name in names), key=lambda k: -abs(k.change_ns))
            most = min(self.top, _MOST_MOVED)
            shown = own[:most] if most and len(own) > most + 1 else own
            yield from (_Row(kernel, [*_cells(kernel)[:3], "", "", ""], mark) for kernel in shown)
            if len(own) > len(shown):
                yield _Row(counted(len(own) - len(shown), "other"), [""] * len(_HEADERS), mark)

    def _explained(self) -> list[KernelChange]:
        has_causes = [k for k in self.diff.kernels if k.metrics or k.findings_added or k.findings_removed or k.matched]
        if self.chosen_metrics or not self.top:
            return has_causes
        kernels = (kernel for kernel in has_causes if kernel.in_steps or kernel.fails)
        return sorted(kernels, key=lambda kernel: (not kernel.fails, -abs(kernel.change_ns)))[:_MOST_EXPLAINED]

    def _moves(self, kernel: KernelChange) -> list[list[str]]:
        return [words.move_cells(move) for move in kernel.metrics[: None if self.chosen_metrics else _MOST_MOVES]]

    def _print_causes(self, kernel: KernelChange, width: int) -> None:
        from rich.padding import Padding

        paragraph(f"{shorten(kernel.name, width - 24)} {words.headline(kernel)}", style="bold")
        for remark in words.remarks(kernel):
            paragraph(remark, 2, "dim")
        for finding in kernel.findings_added:
            paragraph(f"Now {finding.id}: {finding.evidence}", 2, "green" if finding.at_limit else "yellow")
            paragraph(finding.advice, 4)
        if kernel.findings_removed:
            paragraph(f"No longer: {', '.join(finding.id for finding in kernel.findings_removed)}.", 2)
        if kernel.metrics:
            console().print(Padding(text_table(_MOVE_HEADERS, self._moves(kernel)), (0, 0, 0, 2), expand=False))

    def _markdown_lines(self) -> Iterator[str]:
        diff = self.diff
        yield f"### {'Changes' if diff.fail_above is None else words.outcome(diff)}\n"
        yield f"Base: {_code(self.base)}<br>New: {_code(self.new)}\n\n{'<br>'.join(words.summary(diff))}\n"
        yield from (f"{sentence}\n" for sentence in words.reasons(diff, _code) if diff.fail_above is not None)
        yield from (f"> {_escaped(note)}\n" for note in diff.notes)
        for headers, rows in self._tables():
            names = (
                r.indent + _code(name).replace("|", "\\|")
                for name, r in zip(_names(rows, 70, diff.kernels), rows, strict=True)
            )
            figures = ([cell.replace("FAILS", "**FAILS**") for cell in row.cells] for row in rows)
            yield from _markdown_table(headers, [[name, *own] for name, own in zip(names, figures, strict=True)])
        for kernel in self._explained():
            yield f"\n#### {_code(shorten(kernel.name, 70))} {words.headline(kernel)}\n"
            yield from (f"- {_escaped(remark)}" for remark in words.remarks(kernel))
            yield from (f"- Now **{f.id}**: {_escaped(f'{f.evidence} {f.advice}')}" for f in kernel.findings_added)
            yield from (f"- No longer {finding.id}." for finding in kernel.findings_removed)
            if kernel.metrics:
                yield ""
                yield from _markdown_table(_MOVE_HEADERS, [[_escaped(name), *r] for name, *r in self._moves(kernel)])


def _cells(part: Part) -> list[str]:
    added = words.signed_time(part.change_ns) if part.time else ""
    return [*words.cells(part)[:4], added, "FAILS" if part.fails else part.verdict]


def _plain(parts: Sequence[Part]) -> list[_Row]:
    return [_Row(part, _cells(part)) for part in parts]


def _names(rows: Sequence[_Row], width: int, kernels: Sequence[KernelChange]) -> list[str]:
    """Kernels whose short names would equal another of `kernels` show where they differ."""
    names = {}
    for indent in {row.indent for row in rows}:
        own = [one_line(r.subject.name) for r in rows if r.indent == indent and isinstance(r.subject, KernelChange)]
        own = list(dict.fromkeys([*own, *(one_line(kernel.name) for kernel in kernels[:_MOST_APART])])) if own else []
        names[indent] = dict(zip(own, shorten_apart(own, max(width - len(indent), 8)), strict=True))

    def name(row: _Row) -> str:
        if isinstance(row.subject, KernelChange):
            return names[row.indent][one_line(row.subject.name)]
        if isinstance(row.subject, MovedWork):
            return words.part_name(row.subject, max(width, 24))
        return row.subject if isinstance(row.subject, str) else row.subject.name

    return list(map(name, rows))


def _markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for row in (headers, ["---", *["---:"] * (len(headers) - 1)], *rows):
        yield f"| {' | '.join(row)} |"
    yield ""


def _code(text: str) -> str:
    """A code span, in which no markup is read."""
    text = " ".join(printable(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#@$!])", r"\\\1", " ".join(printable(text).split()))
