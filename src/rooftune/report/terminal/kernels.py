"""The opening view of `analyze`: kernels by time, each with its place under the roofline and its findings."""

from collections.abc import Sequence

from rooftune.analysis.findings import Finding
from rooftune.analysis.kernels import KernelAnalysis
from rooftune.analysis.roofline import Place, Roof
from rooftune.analysis.scope import Group
from rooftune.messages import one_line
from rooftune.metrics.neutral import Words
from rooftune.names import shorten, shorten_apart
from rooftune.report.output import console, paragraph, printable, text_table
from rooftune.run.info import RunInfo
from rooftune.units import counted, duration, percent, rate_unit, scaled, three_digits

_MOST_NOTES = 3


def print_run_heading(info: RunInfo, groups: Sequence[Group]) -> None:
    devices = dict.fromkeys(
        f"{device.name} ({device.arch})" if device.name and device.arch else device.name or device.arch
        for device in (group.device for group in groups)
        if device
    )
    launches = counted(sum(group.dispatches for group in groups), "launch", "launches")
    total = _total_ns(groups)
    parts = [" and ".join(filter(None, devices)), launches, f"{duration(total)} in kernels" if total else ""]
    console().print(
        printable(", ".join(filter(None, parts)) + ("" if info.complete else " (incomplete run)")), style="bold"
    )


def print_kernels(shown: Sequence[KernelAnalysis], groups: Sequence[Group]) -> None:
    """A table of the kernels of the first groups, and then each of them in words."""
    out = console()
    total = _total_ns(groups)
    rows = [
        [
            _number(kernel.group),
            "",
            f"{kernel.group.dispatches:,}",
            duration(kernel.group.time_ns) if kernel.group.time_ns else "",
            percent(kernel.group.time_ns / total) if kernel.group.time_ns else "",
            kernel.findings[0].id if kernel.findings else "",
            _gain(kernel.findings[0]) if kernel.findings else "",
        ]
        for kernel in shown
    ]
    headers = ["#", "", "Calls", "Time", "Share", "Finding", "Gain"]
    room = out.width - sum(max(map(len, column)) + 3 for column in zip(headers, *rows, strict=True)) + 3
    for row, name in zip(rows, shorten_apart([kernel.group.name for kernel in shown], max(12, room)), strict=True):
        row[1] = name
    is_by_operator = len(groups) > 1 and all(group.rank is None for group in groups)
    out.print()
    out.print(text_table(["#", "Operator" if is_by_operator else "Kernel", *headers[2:]], rows, left=(1, 5)))
    if hidden := len(groups) - len(shown):
        out.print(f"... and {hidden:,} more; --top 0 shows all.", style="dim")
    for kernel in shown:
        out.print()
        print_group_heading(kernel.group)
        _print_explanation(kernel)


def print_group_heading(group: Group) -> None:
    out = console()
    each = f", {duration(group.time_ns / group.timed)}{' each' * (group.dispatches > 1)}" if group.time_ns else ""
    facts = f"  {counted(group.dispatches, 'launch', 'launches')}{each}"
    number = f"{'dispatch ' * (group.dispatch is not None)}{_number(group)} ".lstrip()
    name = shorten(group.name, max(24, out.width - len(facts) - len(number)))
    out.print(f"{number}{one_line(name)}", style="bold", end="")
    out.print(facts)
    for note, count in list(group.notes.items())[:_MOST_NOTES]:
        paragraph(f"{count:,} of {group.dispatches:,} launches: {note}" if group.dispatches > 1 else note, 2, "dim")
    if len(group.notes) > _MOST_NOTES:
        paragraph(f"--format json has all {len(group.notes):,} notes on these launches.", 2, "dim")
    if 0 < group.timed < group.dispatches:
        paragraph(f"The time is that of {group.timed:,} launches; the others have none.", 2, "dim")


def _print_explanation(kernel: KernelAnalysis) -> None:
    if kernel.place and (text := _place(kernel.place, kernel.words)):
        paragraph(f"Roofline: {text}", 2)
    for finding in kernel.findings:
        gain = {"at limit": "at its limit", "none": "no change to advise"}.get(gain := _gain(finding), f"{gain} faster")
        paragraph(f"{finding.id}: {gain}", 2, "green" if finding.at_limit else "yellow")
        for line in filter(None, (finding.evidence, finding.source and f"At {finding.source}", finding.advice)):
            paragraph(line, 4)
    if kernel.unchecked and not any(finding.at_limit for finding in kernel.findings):
        paragraph(f"The run lacks the data to check for: {', '.join(kernel.unchecked)}.", 2, "dim")


def _place(place: Place, words: Words) -> str:
    parts = []
    if place.operations_per_second:
        level = next(iter(place.intensity), None)
        rate = scaled(place.operations_per_second, f"{place.operation}/s")
        if level:
            intensity = f"{_intensity(place.intensity[level])} {place.operation} per {words.label(level)} byte"
            rate += f" at an arithmetic intensity of {intensity}"
        parts.append(rate)
    elif place.operations_per_second is not None:
        parts.append("no floating-point work was counted")
    if nearest := place.nearest() or place.roof("dram"):
        parts.append(_roof(nearest, words))
    return "; ".join(parts) + "." * bool(parts) + (f" {place.note}" if place.note else "")


def _intensity(value: float) -> str:
    return scaled(value, "").replace(" ", "") if value >= 1e4 else three_digits(value)


def _roof(roof: Roof, words: Words) -> str:
    unit, label = rate_unit(roof.name), words.label(roof.name)
    if roof.ceiling is None or roof.share is None:
        return f"{scaled(roof.per_second, unit)} of {label} traffic"
    ceiling = f"{roof.ceiling.origin} {label} ceiling ({scaled(roof.ceiling.per_second, unit)})"
    return f"{percent(roof.share)} of the {ceiling}"


def _number(group: Group) -> str:
    number = group.rank if group.dispatch is None else group.dispatch
    return "" if number is None else str(number)


def _factor(speedup: float) -> str:
    return f"{speedup:.1f}" if speedup < 9.95 else f"{speedup:,.0f}"


def _gain(finding: Finding) -> str:
    low, high = map(_factor, finding.expected_speedup)
    if finding.at_limit or high == "1.0":
        return "at limit" if finding.at_limit else "none"
    return f"up to {high}x" if low in ("1.0", high) else f"{low}-{high}x"


def _total_ns(groups: Sequence[Group]) -> float:
    return sum(group.time_ns or 0 for group in groups)
