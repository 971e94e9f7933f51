"""Which fusions and tables measured faster than Inductor's code. A library keeps them in a subfolder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from rooftune.errors import RooftuneError
from rooftune.files import has_signature, write_atomically
from rooftune.gemm.backend import LEAST_SPEEDUP, Baseline
from rooftune.gemm.problem.definition import ProblemType
from rooftune.gemm.problem.operators import is_between_winners
from rooftune.inputs.documents import decode_json, read_bytes

FOLDER, FILE = "fused", "fusions.json"
_FORMAT, _VERSION = "rooftune fusions", 1
_SIGNATURE = rb'\{\s*"format":\s*"' + _FORMAT.encode() + b'"'
_MAX_BYTES = 16 << 20


class Measured(Struct, frozen=True):
    """Both times are of a whole region: the GEMM, and all the generated kernels that follow it."""

    m: int
    n: int
    k: int
    calls: Annotated[float, Meta(ge=0)]  # of this size in the trace, or their equivalent in a range of sizes
    solution: str
    baseline: Baseline
    is_of_range: bool = False  # whether it ran in code that was compiled for sizes that vary

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k


class Timed(Struct, frozen=True):
    """Both times are of the kernels that read a tabulation's tables. Ours includes the one that makes those."""

    elements: int  # that the readers compute
    calls: Annotated[float, Meta(ge=0)]
    baseline: Baseline


def gains(sizes: Sequence[Measured | Timed]) -> bool:
    """Whether one code that serves all these sizes is faster over all their calls."""
    if len(outcomes := {each.baseline.is_beaten for each in sizes}) < 2:
        return True in outcomes
    theirs = sum(each.calls * each.baseline.vendor_us for each in sizes)
    return theirs > LEAST_SPEEDUP * sum(each.calls * each.baseline.rooftune_us for each in sizes)


class Verdict(Struct):
    type: ProblemType
    sizes: list[Measured]

    def serves(self, sizes: Sequence[int], varies: Callable[[int], bool]) -> bool:
        """Code whose sizes vary is compiled once for all of them, so its measurements are weighed together."""
        alike = [
            each for each in self.sizes if all(varies(a) or a == b for a, b in zip(sizes, each.sizes, strict=True))
        ]
        # Calls of fixed sizes have code of their own, which says little about a range where that was measured too.
        alike = [each for each in alike if each.is_of_range == any(map(varies, sizes))] or alike
        if alike or any(map(varies, sizes)):
            return gains(alike)
        return is_between_winners(sizes, ((each.sizes, each.baseline.is_beaten) for each in self.sizes))


class _Label(Struct):
    format: str
    version: int


class Verdicts(_Label):
    request: str
    """A digest of all that `tune` was asked to compare, by which a later run knows whether it may resume."""
    fusions: dict[str, Verdict]
    """By `Fusion.key`."""
    tables: dict[str, list[Timed]] = {}
    """By `Tabulation.key`."""

    @classmethod
    def of(cls, request: str, fusions: dict[str, Verdict], tables: dict[str, list[Timed]] | None = None) -> "Verdicts":
        return cls(_FORMAT, _VERSION, request, fusions, tables or {})

    @property
    def winning_tables(self) -> list[str]:
        return sorted(key for key, sizes in self.tables.items() if gains(sizes))

    @property
    def winners(self) -> dict[str, Verdict]:
        return {key: each for key, each in self.fusions.items() if any(size.baseline.is_beaten for size in each.sizes)}


def read_verdicts(library: Path) -> Verdicts | None:
    path = library / FOLDER / FILE
    if not path.is_file():
        return None
    content = read_bytes(path, _MAX_BYTES)
    if decode_json(path, content, _Label) != _Label(_FORMAT, _VERSION):
        raise RooftuneError(f"{path} is not a list of fusions that this rooftune reads. Upgrade it, or tune again.")
    verdicts: Verdicts = decode_json(path, content, Verdicts)
    if any(not each.type.fused or each.type.contradiction for each in verdicts.fusions.values()):
        raise RooftuneError(f"{path} has an epilogue that no kernel can compute. Restore the file, or tune again.")
    return verdicts


def write_verdicts(library: Path, verdicts: Verdicts) -> None:
    write_atomically(library / FOLDER / FILE, msgspec.json.format(msgspec.json.encode(verdicts)) + b"\n")


def remove_verdicts(library: Path) -> None:
    """Without them, no fused kernel is used. A file of that name that is not ours stays, and is an error."""
    path = library / FOLDER / FILE
    if has_signature(path, _SIGNATURE):
        path.unlink()
    elif path.exists():
        raise RooftuneError(f"{path} is not as rooftune tune writes it, so it will not be replaced. Move it away.")
