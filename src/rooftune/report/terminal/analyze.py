"""The views of `analyze`, in each format."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from rooftune.analysis.metrics import Cell
from rooftune.analysis.results import Analysis
from rooftune.analysis.scope import Group
from rooftune.messages import one_line
from rooftune.metrics.catalog import Catalog
from rooftune.metrics.listing import Definition, definition
from rooftune.names import shorten
from rooftune.report.output import console, paragraph, printable, text_table, write_json, write_records
from rooftune.report.terminal import metrics
from rooftune.units import counted, duration


def show(runs: Sequence[Analysis], output_format: str, top: int | None, decimals: int | None) -> None:
    if output_format == "csv":
        metrics.write_values_csv(_all_cells(runs), decimals)
    elif output_format == "json":
        write_json(_document(runs))
    else:
        for number, run in enumerate(runs):
            if len(runs) > 1:
                console().print("\n" * bool(number) + printable(run.name), style="underline")
            _print_run(run, top, decimals)


def _all_cells(runs: Sequence[Analysis]) -> Iterator[tuple[Group, Iterator[Cell]]]:
    for run in runs:
        for group, cells in run.cells():
            yield replace(group, name=f"{run.name}: {group.name}") if len(runs) > 1 else group, cells


def _document(runs: Sequence[Analysis]) -> dict[str, Any]:
    from rooftune.report.export.records import kernel_record, metric_records

    kernels = []
    for run in runs:
        for part in run.parts():
            records = [kernel_record(kernel) | {"path": run.name} for kernel in run.kernels([part])]
            if run.selectors:
                details = run.cells([part])
                records = [r | {"metrics": metric_records(c)} for r, (_, c) in zip(records, details, strict=True)]
            kernels += records
    infos = [run.recording.info for run in runs]
    return {
        "complete": all(info.complete for info in infos),
        "notes": [note for info in infos for note in info.notes],
        "kernels": kernels,
    }


def _print_run(run: Analysis, top: int | None, decimals: int | None) -> None:
    from rooftune.report.terminal.kernels import print_group_heading, print_kernels, print_run_heading

    recording, parts = run.recording, list(run.parts())
    groups = [group for scope in parts for group in scope.groups]
    print_run_heading(recording.info, groups)
    only_counters = recording.counter_names() and not any(scope.catalog.neutral for scope in parts)
    if not run.selectors and not only_counters:
        print_kernels(shown := list(islice(run.kernels(parts), top)), groups)
        if recording.counter_names():
            console().print()
            paragraph(f"For a kernel's metrics, add: -k {shown[0].group.rank if shown else 0} -b all", 0, "dim")
        return
    for group, cells in islice(run.cells(parts), top):
        console().print()
        print_group_heading(group)
        metrics.print_values(group, cells, 2 if decimals is None else decimals)
    if top and len(groups) > top:
        console().print(f"\n... and {len(groups) - top:,} more; --top 0 shows all.", style="dim")


def show_launches(runs: Sequence[Analysis], output_format: str) -> None:
    """--list-stats: the numbers that -k, -d and --gpu-id take."""
    launches = [group for run in runs for group in run.groups("dispatch")]
    if output_format == "table":
        _print_launches([group for run in runs for group in run.groups("kernel")], launches)
        return
    rows = [(g.dispatch, g.device.id if g.device else None, g.rank, g.name, g.time_ns) for g in launches]
    write_records("dispatches", ("dispatch", "gpu", "rank", "kernel", "time_ns"), rows, output_format)


def _print_launches(kernels: Sequence[Group], launches: Sequence[Group]) -> None:
    out = console()
    width = max(20, out.width - 36)
    rows = [[str(g.rank), shorten(g.name, width), f"{g.dispatches:,}", _time(g)] for g in kernels]
    out.print(text_table(["#", "Kernel", "Calls", "Time"], rows, left=(1,)))
    print(f"\n{counted(len(launches), 'launch', 'launches')}\n{'Dispatch':>8} {'GPU':>6} {'Time':>9} {'#':>4}  Kernel")
    names = {group.name: one_line(shorten(group.name, width)) for group in kernels}
    for g in launches:  # There may be millions, which a laid-out table is too slow for.
        gpu = g.device.id if g.device else ""
        print(f"{'' if g.dispatch is None else g.dispatch:>8} {gpu:>6} {_time(g):>9} {g.rank:>4}  {names[g.name]}")


def _time(group: Group) -> str:
    return duration(group.time_ns) if group.time_ns else ""


def show_definitions(catalogs: Sequence[Catalog], selectors: Sequence[str], in_full: bool, output_format: str) -> None:
    if output_format != "table":
        rows = [definition(catalog, metric) for catalog in catalogs for metric in catalog.select(selectors)]
        write_records("metrics", Definition._fields, rows, output_format)
        return
    for catalog in catalogs:
        chosen = catalog.select(selectors)
        if not in_full:
            console().print(f"Metrics of {printable(catalog.arch)} (--arch chooses another)\n", style="bold")
            metrics.print_definitions(chosen)
        for metric in chosen if in_full else ():
            metrics.print_explanation(catalog, metric)
