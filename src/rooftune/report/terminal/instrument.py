"""The listing of `rooftune instrument`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rooftune.messages import one_line
from rooftune.report.output import write_csv, write_json
from rooftune.units import counted

if TYPE_CHECKING:
    from rooftune.instrument.rewrite import Entry

LISTING_FILE = "instrumented.txt"

_COLUMNS = ("name", "kind", "status", "reason", "address", "instructions", "symbol")
_TITLES = {"instrumented": "Instrumented", "skipped": "Skipped as unsafe", "left out": "Left out"}


def summary(entries: Sequence["Entry"]) -> str:
    counts = Counter((entry.kind, entry.status) for entry in entries)

    def both(status: str) -> str:
        loops = f" and {counted(counts['loop', status], 'loop')}" if counts["loop", status] else ""
        return counted(counts["function", status], "function") + loops

    left_out = counts["function", "left out"]
    return f"Instrumented {both('instrumented')}. Skipped {both('skipped')} as unsafe, and left out {left_out:,}."


def write_listing(entries: Sequence["Entry"], format: str, verbosity: int) -> None:
    if format == "json":
        write_json({"sites": entries})
    elif format == "csv":
        write_csv(*listing_rows(entries))
    elif verbosity >= 0:
        print("\n".join(lines(entries, verbosity)))


def listing_rows(entries: Sequence["Entry"]) -> tuple[list[str], list[list[str | int | None]]]:
    has_code = any(entry.code for entry in entries)
    return [*_COLUMNS, *["code"] * has_code], [[*_cells(entry), *_code(entry) * has_code] for entry in entries]


def _cells(entry: "Entry") -> list[str | int | None]:
    return [hex(entry.address) if column == "address" else getattr(entry, column) for column in _COLUMNS]


def _code(entry: "Entry") -> list[str]:
    return ["; ".join(text for _, text in entry.code)]


def lines(entries: Sequence["Entry"], verbosity: int) -> Iterator[str]:
    """Verbosity 1 adds addresses, and 2 adds symbols."""
    groups: dict[str, list[Entry]] = {}
    for status, title in _TITLES.items():
        for entry in entries:
            if entry.status == status:
                groups.setdefault(f"{title}: {entry.reason}" if status == "left out" else title, []).append(entry)
    for number, (title, own) in enumerate(groups.items()):
        yield from [""] * bool(number)
        yield title
        yield f"{'Instructions':>14}  {'Address     ' * (verbosity >= 1)}Name"
        for entry in own:
            yield one_line(_line(entry, verbosity))
            yield from (f"{'':18}{address:#x}  {text}" for address, text in entry.code)


def _line(entry: "Entry", verbosity: int) -> str:
    address = f"{entry.address:<#12x}" if verbosity >= 1 else ""
    symbol = f"  ({entry.symbol})" if verbosity >= 2 and entry.kind == "function" else ""
    reason = f": {entry.reason}" if entry.status == "skipped" else ""
    indent = "  " if entry.kind == "loop" and not reason else ""
    return (
        f"{f'{entry.instructions:,}' if entry.instructions else '':>14}  {address}{indent}{entry.name}{symbol}{reason}"
    )
