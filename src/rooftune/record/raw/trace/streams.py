"""A snapshot of one process's records. A program may still be writing after rooftune was killed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rooftune.record.raw.spool import Spool, rank_in
from rooftune.record.raw.trace import layout

Records = NDArray[np.void]


class Streams:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.ended = (spool.folder / "ended").exists()
        self._sizes = {path.stem: spool.size(path.stem) for path in spool.folder.glob("*.bin")}
        self._notes = spool.notes()

    def has(self, *streams: str) -> bool:
        return any(self._sizes.get(stream) for stream in streams)

    def batches(self, stream: str, record: np.dtype[np.void]) -> Iterator[Records]:
        left = self._sizes.get(stream, 0) // record.itemsize
        for batch in self.spool.record_batches(stream, record):
            if left <= 0:
                return
            yield batch[:left]
            left -= len(batch)

    def whole(self, stream: str, record: np.dtype[np.void]) -> Records:
        return np.concatenate([np.empty(0, record), *self.batches(stream, record)], dtype=record)

    def notes(self, kind: str) -> list[dict[str, str]]:
        return [note for note in self._notes if note["kind"] == kind]

    @cached_property
    def _texts(self) -> list[str]:
        return self.spool.texts()

    def text(self, number: int) -> str:
        return self._texts[number] if number < len(self._texts) else "[name lost]"

    def texts(self, numbers: NDArray[Any]) -> pa.DictionaryArray:
        """A column whose dictionary holds only the texts in it."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        texts = pa.array([self.text(number) for number in distinct.tolist()], pa.string())
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), texts)


class Traced(Streams):
    """A process from its start, or from an exec, to its end or its next exec."""

    def __init__(self, spool: Spool, plan: layout.TracePlan, execs_before: int) -> None:
        super().__init__(spool)
        described = next(iter(self.notes("process")), {})
        self.plan = plan
        self.has_calls = False
        """Whether a file of timed calls lies beside the spool."""
        self.has_journal = False
        """Whether PyTorch's recorder wrote anything for it."""
        self.launches: NDArray[np.uint32] | None = None
        """In a trace with windows, the correlations of the GPU work that belongs to them, in order."""
        self.pid = spool.pid
        self.name = described.get("name", "")
        self.rank = rank_in(described) if plan.rank is None else plan.rank
        self._first_correlation = execs_before << 32  # CUPTI counts from 1 again after an exec.
        self._device_ids = {
            int(note["ordinal"]): plan.device_ids[note["uuid"]]
            for note in self.notes("device")
            if note["uuid"] in plan.device_ids
        }

    def has_data(self) -> bool:
        """Whether the process recorded anything beyond the streams that every process writes."""
        routine = {"texts", "notes", "threads", "alive", "opened", "frames", "windows"}
        has_files = self.has_calls or self.has_journal
        return has_files or self.has(*self._sizes.keys() - routine) or len(self.opened) > 0

    @cached_property
    def opened(self) -> Records:
        """The regions that were open at the end. A few may also have been closed."""
        slots = self.whole("opened", layout.REGION)
        return slots[slots["start_ns"] > 0]

    @cached_property
    def edges(self) -> Records:
        return self.whole("windows", layout.EDGE)

    def closed(self) -> Iterator[Records]:
        return chain(self.batches("regions", layout.REGION), self.batches("waits", layout.REGION))

    @cached_property
    def last_seen_ns(self) -> int:
        timed = chain(self.batches("alive", layout.ALIVE), self.batches("samples", layout.SAMPLE))
        times = chain((batch["time_ns"] for batch in timed), (batch["end_ns"] for batch in self.closed()))
        return max(int(each.max(initial=0)) for each in chain(times, [self.opened["start_ns"]]))

    @cached_property
    def threads(self) -> Records:
        """The last record of each thread."""
        records = self.whole("threads", layout.THREAD)[::-1]
        return records[np.unique(records["start_ns"] + records["thread"], return_index=True)[1]]

    def has_work(self, *streams: str) -> bool:
        return self.has(*streams, *(f"early-{stream}" for stream in streams))

    def work(self, stream: str, record: np.dtype[np.void]) -> Iterator[Records]:
        for batch in self._all_work(stream, record):
            if self.launches is None:
                yield batch
            elif len(self.launches):
                nearest = np.searchsorted(self.launches, batch["correlation"]).clip(max=len(self.launches) - 1)
                if len(kept := batch[self.launches[nearest] == batch["correlation"]]):
                    yield kept

    def _all_work(self, stream: str, record: np.dtype[np.void]) -> Iterator[Records]:
        """GPU work. For a process that died, this includes finished work that CUPTI had not yet delivered."""
        early = np.empty(0, record) if self.ended else self.whole(f"early-{stream}", record)
        identity = ["start_ns", "correlation", "stream"]
        for batch in self.batches(stream, record):
            if len(suspects := np.flatnonzero(np.isin(early["correlation"], batch["correlation"]))):
                delivered = set(batch[identity].tolist())
                early = np.delete(early, suspects[[each in delivered for each in early[identity][suspects].tolist()]])
            yield batch
        if len(early := early[early["end_ns"] > 0]):
            yield early

    def correlations(self, numbers: NDArray[Any]) -> NDArray[np.int64]:
        return numbers.astype(np.int64) + self._first_correlation

    def devices(self, ordinals: NDArray[Any]) -> NDArray[np.int64]:
        """The run's ids for the process's own ordinals."""
        ids = ordinals.astype(np.int64)
        for ordinal, device_id in self._device_ids.items():
            ids[ordinals == ordinal] = device_id
        return ids

    def table(self, columns: Mapping[str, Any]) -> pa.Table:
        """The columns, with the process's rank and pid."""
        table = pa.table(dict(columns))
        table = table.append_column("rank", pa.repeat(pa.scalar(self.rank, pa.int32()), table.num_rows))
        return table.append_column("pid", pa.repeat(pa.scalar(self.pid, pa.int64()), table.num_rows))
