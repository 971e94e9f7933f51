"""What `rooftune.torch.report` gives."""

from typing import NamedTuple


class Calls(NamedTuple):
    """The calls of one operator with the same shapes and types, and at a tuned size the same layout.

    A call that a CUDA graph captured counts once, however often the graph is replayed.
    """

    operator: str
    operands: str  # such as: bfloat16 4096x768 @ 768x50257
    served: int  # by rooftune
    passed: int  # on to PyTorch
    rooftune_us: float | None  # the GPU time of one call, where `tune` compared it with the vendor's library
    torch_us: float | None  # the vendor library's time in that comparison
    note: str  # the solution that serves them, or why none does


class Report(list[Calls]):
    def __str__(self) -> str:
        return self._table(len(self))

    def _table(self, most_rows: int) -> str:
        served, passed = sum(each.served for each in self), sum(each.passed for each in self)
        rows = [[_cell(value) for value in row] for row in (Calls._fields, *self[:most_rows])]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if rest := self[most_rows:]:
            lines.append(f"and {len(rest):,} more: print(rooftune.torch.report()) shows all")
        return "\n".join([f"rooftune served {served:,} of {served + passed:,} calls.", *(lines if self else [])])


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
