"""What all views print with. Users' text stays text: it drives neither a terminal nor a spreadsheet."""

import codecs
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING

from rooftune.messages import one_line
from rooftune.messages import printable as printable
from rooftune.messages import tell as tell

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile('[",\n]')
_PIPE_WIDTH = 120
_PIECE_BYTES = 1 << 16


def console() -> "Console":
    """The console for results. It reads no markup, and honours NO_COLOR, COLUMNS and pipes."""
    import os

    from rich.console import Console

    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def text_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, left: Sequence[int] = (0,)) -> "Table":
    """A table for the terminal. The columns in `left` hold words and may wrap; the others hold figures."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, header in enumerate(headers):
        is_text = number in left
        table.add_column(Text(header), justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    return table


def csv_text(text: str) -> str:
    """The text as a CSV cell: led by an apostrophe where a spreadsheet would run it as a formula."""
    text = printable(text)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def write_csv(headers: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    write_lines(",".join(map(csv_cell, row)) + "\n" for row in chain([headers], rows))


@lru_cache(maxsize=1 << 14, typed=True)
def csv_cell(value: str | float | None) -> str:
    """The value as CSV text, quoted where necessary."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = csv_text(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_lines(lines: Iterable[str]) -> None:
    """Write to stdout in large pieces, since it may be unbuffered."""
    remaining = iter(lines)
    while piece := "".join(islice(remaining, 1000)):
        sys.stdout.write(piece)


def write_json(value: object) -> None:
    import msgspec

    document = msgspec.json.format(msgspec.json.encode(value))
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    pieces = (document[start : start + _PIECE_BYTES] for start in range(0, len(document), _PIECE_BYTES))
    for text in codecs.iterdecode(pieces, "utf-8"):  # Whole copies of a large document take longer than making it.
        sys.stdout.write(text if is_utf8 or text.isascii() else _escaped(text))
    print()


def write_records(key: str, columns: Sequence[str], rows: Iterable[Sequence[str | float | None]], form: str) -> None:
    """A table as CSV, or as JSON with an object for each row under `key`."""
    if form == "csv":
        write_csv(columns, rows)
    else:
        write_json({key: [dict(zip(columns, row, strict=True)) for row in rows]})


def _escaped(text: str) -> str:
    import json

    return re.sub(r"[^\x00-\x7f]+", lambda match: json.dumps(match[0])[1:-1], text)


def paragraph(text: str, indent: int = 0, style: str | None = None, hanging: int = 0) -> None:
    """Print text that wraps at the terminal's width and keeps its indent. Later lines hang by `hanging` more."""
    import textwrap

    out = console()
    margin = " " * indent
    lines = textwrap.wrap(
        printable(text),
        min(out.width, _PIPE_WIDTH),
        initial_indent=margin,
        subsequent_indent=margin + " " * hanging,
        break_on_hyphens=False,
    )
    out.print("\n".join(lines), style=style, soft_wrap=True)
