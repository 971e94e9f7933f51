"""Progress and warnings, for every part that has some to give."""

import re
import sys

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, except for line breaks and tabs."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(name: str) -> str:
    """The name as it may reach a terminal, where a line break in it would pass for a row of our own."""
    return printable(name).replace("\n", " ").replace("\t", " ")


def tell(message: str) -> None:
    """Progress or a warning, on stderr."""
    print(f"rooftune: {printable(message)}\n", end="", file=sys.stderr, flush=True)  # In one write: ranks share it.
