"""The fusions that a library serves. This module needs no PyTorch, since `import torch` may be importing it."""

import hashlib
import itertools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import msgspec

from rooftune.gemm import fusion
from rooftune.gemm.backend import Baseline
from rooftune.gemm.problem import epilogue_builder
from rooftune.gemm.problem.epilogue import Epilogue
from rooftune.gemm.problem.epilogue_text import spelled
from rooftune.gemm.runtime import verdicts as stored
from rooftune.gemm.runtime.library import Library
from rooftune.gemm.runtime.verdicts import FOLDER, Verdict, read_verdicts
from rooftune.torch.records import Calls

_LONGEST_NOTE = 100
_ROUTES = itertools.count()


@dataclass
class Route:
    """The calls at one size."""

    number: int = field(default_factory=lambda: next(_ROUTES))
    served: int = 0
    passed: int = 0
    served_natively: Callable[[], int] = int


@dataclass
class Served:
    """One fusion of one library."""

    verdict: Verdict
    epilogue: Epilogue
    library: Callable[[], Library]
    routes: dict[tuple[int, int, int] | None, Route] = field(default_factory=dict)
    """By m, n and k, where those were measured."""
    refusal: str = ""
    is_packable: bool = True
    """False once its launch could not be handed to native code."""

    @cached_property
    def _baselines(self) -> dict[tuple[int, int, int], Baseline]:
        return {size.sizes: size.baseline for size in self.verdict.sizes}

    def route(self, sizes: tuple[int, int, int]) -> Route:
        key = sizes if sizes in self._baselines else None
        return self.routes.get(key) or self.routes.setdefault(key, Route())

    def calls(self) -> list[Calls]:
        found = []
        for sizes, route in list(self.routes.items()):
            served, passed = route.served + route.served_natively(), route.passed
            shapes = "{1}x{2} @ {2}x{0}".format(*sizes) if sizes else "at other sizes"
            shapes += " in groups" if self.verdict.type.grouped else ""
            baseline = self._baselines[sizes] if sizes else None
            ours, theirs = (baseline.rooftune_us, baseline.vendor_us) if baseline else (None, None)
            operands = f"{'bfloat16' if self.verdict.type.input == 'bf16' else 'float16'} {shapes}"
            note = self.refusal if passed else textwrap.shorten(spelled(self.epilogue), _LONGEST_NOTE)
            found.append(Calls("fused", operands, served, passed, ours, theirs, note))
        return found


BY_NAME: dict[str, Served] = {}
"""What compiled code names. Nothing is removed, since that code outlives `rooftune.torch.disable`."""


class Fusions:
    def __init__(self, folder: Path, verdicts: dict[str, Verdict], tables: Sequence[str] = ()) -> None:
        """`tables` has the keys of the tabulations that are served."""
        self.verdicts, self.tables = verdicts, tables
        self.digest = _digest((verdicts, tables))
        """It stands for all that decides how a graph is rewritten, and so is part of the keys of PyTorch's caches."""
        load = cache(lambda: Library.load(folder / FOLDER))
        for key, verdict in verdicts.items():
            assert verdict.type.fused
            BY_NAME[self.name(key)] = Served(verdict, verdict.type.fused, load)

    @classmethod
    def read(cls, folder: Path) -> "Fusions | None":
        verdicts = read_verdicts(folder)
        if not (verdicts and (verdicts.winners or verdicts.winning_tables)):
            return None
        return cls(folder, verdicts.winners, verdicts.winning_tables)

    def name(self, key: str) -> str:
        return f"{self.digest}_{key}"

    def calls(self) -> list[Calls]:
        return [calls for key in self.verdicts for calls in BY_NAME[self.name(key)].calls()]


def _digest(verdicts: object) -> str:
    """The library's path is left out, so that machines can share a cache."""
    sources = [*Path(fusion.__file__).parent.glob("*.py"), *Path(__file__).parent.glob("*.py")]
    contents = [
        path.read_bytes() for path in (*sorted(sources), Path(epilogue_builder.__file__), Path(stored.__file__))
    ]
    return hashlib.sha256(b"".join([msgspec.json.encode(verdicts), *contents])).hexdigest()[:12]
