"""The tables of a run and their columns. A null means unknown.

Times are nanoseconds on one clock for the whole run.
"""

import pyarrow as pa

TEXT = pa.dictionary(pa.int32(), pa.string())

COUNTERS = "counters"
"""A float64 column for each counter; row i belongs to row i of `dispatches`. Its columns differ from run to run."""

TIMES = ("start_ns", "end_ns", "time_ns")
"""The columns that hold a moment on the run's clock."""

_PROCESS = [("rank", pa.int32()), ("pid", pa.int64())]
_LISTING = [("rank", pa.int32()), ("listing", pa.int32())]

SCHEMAS: dict[str, pa.Schema] = {
    # One row for each launch of a kernel.
    "dispatches": pa.schema(
        [
            ("id", pa.int64()),  # what -d selects
            ("kernel", TEXT),  # demangled
            *_PROCESS,
            ("device", pa.int64()),
            ("stream", pa.int64()),
            ("correlation", pa.int64()),  # equals that of the launching call in `events`, within a process
            ("start_ns", pa.int64()),
            ("end_ns", pa.int64()),
            # What totals and rates use: end - start, or a mean over passes; null where it is not credible.
            ("duration_ns", pa.float64()),
            *[(f"grid_{axis}", pa.int64()) for axis in "xyz"],  # in blocks
            *[(f"block_{axis}", pa.int32()) for axis in "xyz"],  # in threads
            ("threads", pa.int64()),  # in the whole grid
            ("registers", pa.int32()),  # vector registers a thread
            ("accumulator_registers", pa.int32()),
            ("scalar_registers", pa.int32()),
            ("shared_bytes", pa.int64()),  # a block, static and dynamic
            ("local_bytes", pa.int64()),  # a thread
            ("note", TEXT),  # what is missing or doubtful in this row
        ]
    ),
    # Every other stretch of time, on the host (`device` is null) or on a GPU.
    "events": pa.schema(
        [
            # Host: api, sync (a call that waits for the GPU), wait (blocked in libc), range, operator, function, loop,
            # mpi, and untraced (the recorder was off). GPU work: copy, memset, graph (one traced as a whole).
            # From inside PyTorch: module, line (of the user's code), and detail (while these were recorded).
            # Also on a GPU, without making it busy: range, sync.
            ("kind", TEXT),
            ("name", TEXT),
            *_PROCESS,
            ("thread", pa.int64()),
            ("device", pa.int64()),
            ("stream", pa.int64()),
            ("correlation", pa.int64()),
            ("start_ns", pa.int64()),
            ("end_ns", pa.int64()),  # equals start_ns in a mark; null, or before start_ns, keeps the row out of totals
            ("bytes", pa.int64()),
            ("args", TEXT),  # a JSON object, such as an operator's shapes
            ("note", TEXT),
            # Autograd's number, which an operator shares with the node of its gradients. Of an MPI collective, its
            # number in its communicator.
            ("sequence", pa.int64()),
        ]
    ),
    # What a framework's allocator handed out and took back on a GPU.
    "allocations": pa.schema(
        [
            *_PROCESS,
            ("thread", pa.int64()),
            ("device", pa.int64()),
            ("time_ns", pa.int64()),
            ("address", pa.int64()),
            ("bytes", pa.int64()),  # negative where the block was freed
            ("allocated_bytes", pa.int64()),  # in all of the device's blocks, after this one
        ]
    ),
    # The graphs of torch.compile that hold a GEMM, a row for each set of sizes with which a process called one.
    "graphs": pa.schema(
        [
            *_PROCESS,
            ("graph", pa.int32()),  # unique within a process
            ("text", pa.string()),  # as Inductor prints it after its passes; only in the graph's first row
            ("symbols", pa.string()),  # the values of its symbolic sizes, such as s72=4 s70=512
            ("calls", pa.int64()),
        ]
    ),
    # Values sampled over time: hardware counters, power, clocks, temperature, memory in use.
    "readings": pa.schema(
        [
            ("name", TEXT),
            ("unit", TEXT),
            ("rank", pa.int32()),
            ("device", pa.int64()),
            ("time_ns", pa.int64()),
            ("value", pa.float64()),
        ]
    ),
    # Sampled call stacks of the host.
    "samples": pa.schema(
        [
            ("kind", TEXT),  # native or python
            *_PROCESS,
            ("thread", pa.int64()),
            ("time_ns", pa.int64()),
            ("weight_ns", pa.int64()),  # the time that the sample stands for
            ("frame", pa.int64()),  # the `id` in `frames` of the innermost frame
        ]
    ),
    # The tree of all sampled stacks. Ids are unique within a rank.
    "frames": pa.schema(
        [
            ("rank", pa.int32()),
            ("id", pa.int64()),
            ("parent", pa.int64()),  # null in the outermost frame
            ("function", TEXT),
            ("module", TEXT),
            ("file", TEXT),
            ("line", pa.int32()),
        ]
    ),
    # Exact totals of timed functions and loops, a row for each call path of a thread. Where a process has rows here,
    # views count these in place of its function, loop and mpi events, of which only some may have been kept.
    "calls": pa.schema(
        [
            *_PROCESS,
            ("thread", pa.int64()),
            ("id", pa.int64()),  # unique within a thread
            ("parent", pa.int64()),  # null in the outermost call; `id` in the row for calls whose path was not kept
            ("kind", TEXT),  # function, loop or mpi
            ("name", TEXT),
            ("count", pa.int64()),  # calls, or entries of a loop
            ("total_ns", pa.int64()),  # with the time of the paths below it
            # These two also hold the time of calls that a forked process was born in, which are not counted.
            ("self_ns", pa.int64()),
            ("outermost_ns", pa.int64()),  # of the calls that lie in no other call of the same function
            ("min_ns", pa.int64()),
            ("max_ns", pa.int64()),
            ("squares", pa.float64()),  # the sum of the squared durations, in ns^2
            ("trips", pa.int64()),  # of a loop, over all entries
        ]
    ),
    # Stretches of machine code whose instructions were measured: as a rule, one kernel each.
    "listings": pa.schema(
        [
            ("rank", pa.int32()),
            ("listing", pa.int32()),  # unique within a rank
            ("kernel", TEXT),  # demangled
            ("method", TEXT),  # traced: cycles were measured. sampled: they are estimated from `samples`, or unknown
            ("dispatch", pa.int64()),  # its id, where the figures are those of one dispatch
            ("launches", pa.int64()),  # how many the figures add up
            ("note", TEXT),
        ]
    ),
    # The instructions of each listing, together and in order. Other tables name one by its `row`, counted from 0.
    "instructions": pa.schema(
        [
            *_LISTING,
            ("address", pa.int64()),
            ("text", TEXT),
            ("kind", TEXT),  # such as global load, matrix or branch
            ("target", pa.int32()),  # the row that it may branch to; -1 in a jump through a table
            ("falls_through", pa.bool_()),  # whether the next row may follow it
            ("hits", pa.int64()),  # executions by a warp or wave
            ("thread_hits", pa.int64()),  # executions by a thread that was not masked or predicated off
            ("cycles", pa.int64()),  # spent at this instruction, stalls included, summed over warps
            ("idle_cycles", pa.int64()),  # between the instruction before and this one; not part of `cycles`
            ("samples", pa.int64()),
            ("sectors", pa.int64()),  # of global memory
            ("ideal_sectors", pa.int64()),  # that the same bytes would take if they lay side by side
            ("wavefronts", pa.int64()),  # passes through shared memory
            ("ideal_wavefronts", pa.int64()),  # that it would take without bank conflicts
            ("source", TEXT),  # file:line; where it was inlined, those of all frames, joined by " -> "
            ("file", TEXT),  # with `line`: the innermost frame that lies outside the toolchain's headers
            ("line", pa.int32()),
        ]
    ),
    # Why instructions stalled. `amount` is in samples in a sampled listing, and in cycles in a traced one.
    "stalls": pa.schema([*_LISTING, ("row", pa.int32()), ("reason", TEXT), ("amount", pa.int64())]),
    # How much of a row's stalls, in the same unit, it spent waiting for the result of another row.
    "waits": pa.schema([*_LISTING, ("row", pa.int32()), ("awaited", pa.int32()), ("amount", pa.float64())]),
    # Every instruction that a traced wave ran, wave after wave. Times are in cycles of the shader clock.
    "wave_steps": pa.schema(
        [
            *_LISTING,
            ("row", pa.int32()),
            ("trace", TEXT),  # waves of one trace share a clock
            *[(place, pa.int32()) for place in ("engine", "unit", "simd", "slot", "wave")],
            ("start_cycle", pa.int64()),
            ("cycles", pa.int64()),
            ("stall_cycles", pa.int64()),
        ]
    ),
    # The source files that `instructions` names, as they were when the run was recorded. A line may be missing.
    "source_lines": pa.schema([("file", TEXT), ("line", pa.int32()), ("text", pa.string())]),
}

ADDED_IN: dict[str, dict[str, int]] = {"events": {"sequence": 2}}
"""By table and column: the format version that added it, if later than 1. It is null in the runs of earlier ones."""

NEVER_NULL = {
    "dispatches": ("kernel",),
    "frames": ("id",),
    "listings": ("listing", "kernel"),
    "instructions": ("listing", "text", "kind"),
    "stalls": ("listing", "row", "reason", "amount"),
    "waits": ("listing", "row", "awaited", "amount"),
}
"""By table. Views rely on these."""


def stored_types(name: str, version: int) -> dict[str, pa.DataType]:
    """The columns that a table has in a run of that format version."""
    later = {column for column, since in ADDED_IN.get(name, {}).items() if since > version}
    return {field.name: field.type for field in SCHEMAS[name] if field.name not in later}


def conform(name: str, table: pa.Table) -> pa.Table:
    """Give `table` the columns of the table called `name`, with their types; those that it lacks are null."""
    if name == COUNTERS:
        wanted = pa.schema([(column, pa.float64()) for column in table.column_names])
        return table if table.schema == wanted else table.cast(wanted)
    schema = SCHEMAS[name]
    if unknown := set(table.column_names) - set(schema.names):
        raise ValueError(f"{name} has no column {', '.join(sorted(unknown))}")
    columns = [
        _as_type(table[field.name], field.type)
        if field.name in table.column_names
        else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _as_type(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    return column if column.type == wanted else column.cast(wanted)
