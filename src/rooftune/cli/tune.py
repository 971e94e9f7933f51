"""rooftune tune"""

import time
from pathlib import Path
from typing import Annotated

import typer

from rooftune.cli.options import ArchOption, Format, FormatOption, OverwriteOption


def command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Lists of shapes, traces, BLAS logs, Tensile configs or logic files."),
    ],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="The folder for results and the library.")
    ] = None,
    arch: ArchOption = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE", help="The type of A and B in a shape list: bf16, f16, f32, f64, i8, e4m3 or tf32."
        ),
    ] = None,
    out_dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="The type of C and D in a shape list: f32 for narrower floats.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long, with the best found so far.")
    ] = None,
    candidates: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="How many solutions to try at each size: 32 on a GPU; in an emulator, by the work."
        ),
    ] = None,
    device: Annotated[
        int | None,
        typer.Option(
            "--gpu-id", "--device", metavar="N", min=0, help="Use only this GPU, and not all of the first one's model."
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Validate and time on a running Ray cluster: HOST:PORT or auto."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the sizes and solutions, and stop. With --arch it needs no GPU.")
    ] = False,
    overwrite: OverwriteOption = False,
    form: FormatOption = Format.table,
) -> None:
    """Generate, validate and time GEMM kernels, and build a library of the best.

    A run that was stopped goes on when the command is repeated. The exit status is 1 if a kernel gave a wrong result.

    \b
    Examples:
      rooftune tune shapes.csv --dtype bf16 -o library
      rooftune tune trace.json -o library
      rooftune tune sgemm.yaml --arch gfx90a -o library
      rooftune tune sgemm.yaml --arch sm_90 --dry-run
    """
    started = time.monotonic()
    from rooftune.api.tune import tune
    from rooftune.report.terminal import tuning
    from rooftune.report.terminal.fusions import show_fusions, show_tables

    types = {"arch": arch, "dtype": dtype, "out_dtype": out_dtype, "cluster": cluster}
    found = tune(
        files,
        output,
        budget=budget,
        candidates=candidates,
        gpu=device,
        dry_run=dry_run,
        overwrite=overwrite,
        started=started,
        **types,
    )
    if found.results is None or output is None:
        tuning.show_plan(found.plan, found.device, found.effort, form)
        return
    tuning.show_results(found.results, found.device, output, form)
    show_fusions(found.fusions, output, form)
    show_tables(found.tables, form)
    if found.failed:
        raise typer.Exit(1)
    found.results.require_complete()
