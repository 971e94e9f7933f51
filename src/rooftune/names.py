"""Kernel and function names as people read them."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_letters, digits

TRIAL_RANGE = "rooftune.torch trial"
"""The NVTX range in which `rooftune.torch` 0.1 timed its kernels against PyTorch's. Stored traces hold it."""
BACKWARD_NODE = "autograd::engine::evaluate_function: "
"""What PyTorch puts before the name of a node of the backward pass."""

_NUMBA_TAGS = re.compile(r"\[abi:[^]]*\]|^(?:cudapy::)?__main__::|^cudapy::")
"""Numba puts its module before a kernel's name, and a version and a long checksum after it."""
_DESCRIPTOR = re.compile(r"(\[clone \.kd\]|\(\.kd\)|\.kd)$")


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """The source-level name, without the suffix that marks a kernel descriptor. Any other text stays as it is."""
    name = _DESCRIPTOR.sub("", name.rstrip()).rstrip().replace("\u00a0", " ")
    if not name.startswith("_Z"):
        return name
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name


def shorten(name: str, width: int = 60) -> str:
    """The name without return type and parameters; then, while too long, without namespaces and template depth."""
    name = _NUMBA_TAGS.sub("", name.removeprefix("void ").replace("(anonymous namespace)::", ""))
    short = fold(name, "()", 0).removesuffix("(…)").removesuffix("()").rstrip() or name
    if len(short) > width:
        short = re.sub(r"\b\w+::", "", short)
    for depth in (3, 2, 1, 0):
        # In a name such as Kernel<a_long_one> only the template arguments are informative, so they stay.
        if len(short) > width and (depth or short.find("<") > width // 2):
            short = fold(short, "<>", depth)
    return _cut(short, width)


def shorten_apart(names: Sequence[str], width: int = 60) -> list[str]:
    """Shorten the names. Those that would become equal show their start and then the part where they differ."""
    shown = {name: shorten(name, width) for name in names}
    for _ in range(3):  # After one round, some names may still be equal to each other.
        alike: dict[str, list[str]] = {}
        for name, short in shown.items():
            alike.setdefault(short, []).append(name)
        for own in (own for own in alike.values() if len(own) > 1):
            shown |= zip(own, _from_difference(own, width), strict=True)
    return [shown[name] for name in names]


def _from_difference(names: Sequence[str], width: int) -> list[str]:
    compact = [re.sub(r"^void |\(anonymous namespace\)::|\b\w+::|(?<=[,>]) ", "", name) for name in names]
    bare = [fold(name, "()", 0).removesuffix("(…)") for name in compact]
    texts = next(texts for texts in (bare, compact, names) if len(set(texts)) == len(names))
    common = os.path.commonprefix(list(texts))  # noqa: RUF071 (these are no paths)
    if len(word := common.rstrip(ascii_letters + digits)) > len(common) - width // 3:
        common = word
    start = common if len(common) <= width // 3 else f"{common[: width // 3]}…"
    return [start + _cut(text[len(common) :], width - len(start)) for text in texts]


def in_natural_order(name: object) -> str:
    """A key that sorts pmc_2 before pmc_10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(name))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width * 2 // 3]}…{text[width * 2 // 3 + 1 - width :]}"


def fold(name: str, brackets: str, deepest: int) -> str:
    """Replace what is nested more than `deepest` brackets deep with an ellipsis."""
    kept, depth = [], 0
    for character in name:
        depth -= character == brackets[1] and depth > 0
        if depth <= deepest:
            kept.append(character)
        elif kept[-1] != "…":
            kept.append("…")
        depth += character == brackets[0]
    return "".join(kept)


def without_ids(name: str) -> str:
    """The name of a range or an operator with `#` for each number that counts its calls, as in `step 17`."""
    return _ID.sub("#", name)


# A number that is joined to a word belongs to it, as in conv1 or fp16, unless the word names what a loop counts.
_COUNTED = "(?<=step)|(?<=iter)|(?<=iteration)|(?<=batch)|(?<=epoch)|(?<=frame)|(?<=request)|(?<=token)"
_HEXADECIMAL = r"0x[\da-f]+|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{32}"  # An address, or a UUID.
_ID = re.compile(rf"#?(?:(?<![a-z\d])(?:{_HEXADECIMAL}|\d+)|(?:{_COUNTED})\d+)(?![a-z\d])", re.IGNORECASE)
