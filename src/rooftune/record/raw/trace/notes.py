"""The notes of a trace: which records are missing or inexact, why, and what the user can do."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rooftune.record.raw.profile.counter_spools import remedy
from rooftune.record.raw.trace.gpu import Census
from rooftune.record.raw.trace.layout import SAMPLE, TracePlan
from rooftune.record.raw.trace.streams import Streams, Traced
from rooftune.units import counted, duration, percent

_FAILURES = {
    "gpu": "GPU work was not traced",
    "devices": "GPUs are numbered as the process saw them",
    "counters": "Counters are missing",
    "launches": "Counters are missing",
    "sampler": "Some threads were not sampled",
    "python": "Python frames are missing",
    "sensors": "Power, clocks, temperature and memory were not read",
}
_DROPPED = {
    "polls": "After {}, consecutive calls of MPI_Test, MPI_Iprobe and the like were merged into MPI polling.",
    "gpu": "{} of GPU work were dropped, since CUPTI ran out of memory. Totals are too low.",
    # Only raw files of earlier versions have this note.
    "samples": "{} of stacks and waits were dropped, since they came faster than they were written. Lower --sample.",
    "counters": "{} of sampled counters were dropped, since decoding fell behind. Lower --counter-rate.",
}
_ADD_SAMPLING = " To see its host time, add --sample 300."
_SLOWEST_TICK_HZ = 100
_LATE_SHARE_TO_REPORT = 0.02


def recorders_notes(sources: Sequence[Streams]) -> Iterator[str]:
    dropped: Counter[str] = Counter()
    for source in sources:
        for note in (*source.notes("failed"), *source.notes("refused"), *source.notes("unread")):
            what = note.get("what", "counters")
            yield f"{_FAILURES.get(what, what)}: {note['message'].rstrip('.')}. {remedy(note['message'])}".rstrip()
        for note in source.notes("dropped"):
            dropped[note.get("what", "")] += int(note.get("count", 0))
    for what, count in dropped.items():
        yield _DROPPED.get(what, "{} were dropped.").format(counted(count, "record"))


def absence_notes(plan: TracePlan, processes: Sequence[Traced]) -> Iterator[str]:
    """Why records are missing, when no write failed."""
    if not processes and plan.vendor != "amd":
        yield "Nothing was recorded in the program. If it is linked statically or setuid, it cannot load the tracer."
    elif plan.vendor == "nvidia" and not any(process.notes("cuda") for process in processes):
        yield f"The program did not use CUDA.{'' if plan.sample_hz else _ADD_SAMPLING}"
    elif not plan.vendor and not plan.sample_hz and not any(process.has_data() for process in processes):
        yield f"No GPU was traced, and the program marks no ranges.{_ADD_SAMPLING}"
    if cut := _name_cut(processes):
        yield (
            f"{cut} did not end normally while recorded. "
            "Up to the last second may be missing, and regions that were open are closed there and marked."
        )
    missed = Counter((note["name"], note["message"]) for process in processes for note in process.notes("missed"))
    for (name, cause), count in missed.items():
        if not name.startswith("ldconfig"):  # Python and Triton run it to find libraries.
            yield f"{name} was not recorded ({counted(count, 'start')}), since {cause}."


def unwritten_notes(processes: Sequence[Traced]) -> Iterator[str]:
    """Where writing failed, the records do not show what the program did or how it ended."""
    if cut := _name_cut(processes):
        yield f"The records of {cut} stop early. Regions that were open are closed there and marked."


def _name_cut(processes: Sequence[Traced]) -> str:
    cut = [f"{process.name} (pid {process.pid})" for process in processes if was_cut(process)]
    return ", ".join(cut[:3]) + (f" and {len(cut) - 3} more" if len(cut) > 3 else "")


def processes_notes(plan: TracePlan, processes: Sequence[Traced], censuses: Sequence[Census]) -> Iterator[str]:
    if unfinished := sum(census.unfinished for census in censuses):
        yield f"Left out of all times, since no end was recorded: {counted(unfinished, 'piece')} of GPU work."
    if replayed := sum(census.replayed for census in censuses):
        yield f"Drawn at the end of their launch calls, as long as they ran: {counted(replayed, 'replayed kernel')}."
    for cause, count in sum((census.uncounted for census in censuses), Counter[str]()).items():
        yield f"Counters are missing for {counted(count, 'kernel')}: {cause}."
    if plan.sample_hz and (on_tick := [process for process in processes if process.notes("tick")]):
        yield from _tick_notes(plan.sample_hz, on_tick)


def _tick_notes(hertz: int, processes: Sequence[Traced]) -> Iterator[str]:
    if hertz > _SLOWEST_TICK_HZ:
        yield (
            "Perf events are not allowed here, so stacks were sampled on the kernel's tick, which may be slower than "
            f"{hertz} Hz. Each sample is weighted by the time that it stands for."
        )
    # A sample falls due after a period and comes with the next tick, unless the thread is off its core at each one.
    on_time_ns = round(1e9 / hertz + 1e9 / _SLOWEST_TICK_HZ)
    total_ns = late_ns = longest_ns = 0
    for weights in (batch["weight_ns"] for process in processes for batch in process.batches("samples", SAMPLE)):
        total_ns += int(weights.sum())
        late_ns += int((weights - on_time_ns).clip(min=0).sum())
        longest_ns = max(longest_ns, int(weights.max(initial=0)))
    if late_ns > _LATE_SHARE_TO_REPORT * total_ns:
        yield (
            f"{percent(late_ns / total_ns)} of the sampled CPU time may be given to the wrong functions: threads ran "
            f"between the kernel's ticks, for up to {duration(longest_ns)} with no sample. Allow perf events "
            "(kernel.perf_event_paranoid at most 2, and CAP_PERFMON in a container), or give each thread its own core."
        )


def was_cut(process: Traced) -> bool:
    """Whether the process died while it was recording GPU work, regions or samples."""
    return not process.ended and bool(process.notes("cuda") or process.has("alive", "opened"))
