"""What `rooftune tune` prints about the fusions and tables of a compiled model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rooftune.gemm.backend import Baseline, Rejection
from rooftune.gemm.fusion.finder import Fusion
from rooftune.gemm.inputs.fusion_cases import Candidates, Compared, ComparedTables
from rooftune.gemm.problem.epilogue_text import spelled
from rooftune.gemm.runtime.verdicts import FILE, FOLDER
from rooftune.report.output import console, tell, text_table
from rooftune.units import counted, duration, scaled

_LISTED = 8
_LONGEST_EPILOGUE = 120


def tell_candidates(candidates: Candidates) -> None:
    for note in candidates.notes:
        tell(note)
    if candidates.chosen:
        tell(f"The compiled graphs have {counted(len(candidates.chosen), 'fusion')}. By the memory traffic saved:")
    for each in candidates.chosen[:_LISTED]:
        sizes = ", ".join(case.fusion.problem.label for case in each.cases)
        tell(f"  {sizes}: {scaled(each.saved_bytes, 'B')} by {_epilogue(each.cases[0].fusion)}")
    if functions := sorted({name for cases in candidates.tables for name in cases[0].functions}):
        sizes = counted(sum(map(len, candidates.tables)), "size")
        tell(f"The compiled graphs repeat {' and '.join(functions)} where a table may be faster, at {sizes}.")


def show_fusions(compared: Sequence[Compared], folder: Path, form: str) -> None:
    if not compared:
        return
    if form == "table":
        print("\nFused under torch.compile, with the kernels that follow")
        headers = ("M x N x K", "Epilogue", "Calls", "Inductor", "rooftune", "Speed-up", "Served")
        console().print(text_table(headers, list(map(_row, compared)), left=(0, 1)))
    served = sum(each.is_served for each in compared)
    times = f" {folder / FOLDER / FILE} has the times." * any(isinstance(each.outcome, Baseline) for each in compared)
    tell(f"A fused kernel takes the place of Inductor's code at {served} of {counted(len(compared), 'size')}.{times}")
    _tell_reasons(compared)


def show_tables(compared: Sequence[ComparedTables], form: str) -> None:
    if not compared:
        return
    if form == "table":
        print("\nStored as tables under torch.compile, with the kernels that read them")
        headers = ("Functions", "Elements", "Calls", "Inductor", "rooftune", "Speed-up", "Served")
        rows = [[", ".join(each.functions), f"{each.elements:,}", *_outcome(each)] for each in compared]
        console().print(text_table(headers, rows, left=(0,)))
    tell(f"Tables are stored at {sum(each.is_served for each in compared)} of {counted(len(compared), 'size')}.")
    _tell_reasons(compared)


def _tell_reasons(compared: Sequence[Compared | ComparedTables]) -> None:
    for reason, count in Counter(
        each.outcome.reason for each in compared if isinstance(each.outcome, Rejection)
    ).items():
        tell(f"Inductor's code stays at {counted(count, 'size')} with no comparison: {reason}.")


def _row(compared: Compared) -> list[str]:
    return [compared.fusion.problem.label, _summary(compared.fusion), *_outcome(compared)]


def _outcome(compared: Compared | ComparedTables) -> list[str]:
    outcome, times = compared.outcome, ["", "", ""]
    if isinstance(outcome, Baseline):
        theirs, ours = outcome.vendor_us, outcome.rooftune_us
        times = [duration(theirs * 1000), duration(ours * 1000), f"{theirs / ours:.2f}"]
    return [f"{compared.calls:,.0f}", *times, "yes" if compared.is_served else "no"]


def _epilogue(fusion: Fusion) -> str:
    assert fusion.problem.type.fused
    text = spelled(fusion.problem.type.fused)
    return text if len(text) <= _LONGEST_EPILOGUE else f"{text[: _LONGEST_EPILOGUE - 3]}..."


def _summary(fusion: Fusion) -> str:
    """Such as: pair, exp, 3 outputs."""
    epilogue = fusion.problem.type.fused
    assert epilogue
    functions = [
        name for name in ("erf", "tanh", "sigmoid", "exp") if any(each.operation == name for each in epilogue.steps)
    ]
    parts = [*["pair"] * (epilogue.products == 2), *functions[:1]]
    parts += [counted(len(epilogue.operands), "operand")] * bool(epilogue.operands)
    parts += dict.fromkeys(f"{each.extent.removeprefix('per_')} {each.reduction}" for each in epilogue.reductions)
    return ", ".join(parts) or "cast"
