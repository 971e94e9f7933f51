"""One process's files. They are made on first use, so a process that only imports torch leaves none."""

import contextlib
import json
import mmap
import os
import struct
import threading
import time
from pathlib import Path

SPANS = "spans.bin"
NOTES = "notes.jsonl"

NAME_BYTES = 104
_SPAN = struct.Struct(f"qqII{NAME_BYTES}s")  # start, end, thread, kind, name
_CHUNK_BYTES = 1 << 16

# The kinds of span. Space that is still unused reads as kind 0.
RANGE, DETAIL_BEGUN, DETAIL, GRAPH_CAPTURE, GRAPH_REPLAY, COMPILED_CALL, BARE_CALL = range(1, 8)


class Journal:
    def __init__(self, parent: str) -> None:
        self.parent = parent
        self._folder = Path(parent, f"{os.getpid()}-{time.monotonic_ns()}")
        self._lock = threading.RLock()
        self._chunk: mmap.mmap | None = None
        self._written = 0

    def path(self, name: str) -> Path:
        self._folder.parent.mkdir(exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        return self._folder / name

    def mark(self, name: str, kind: int = RANGE) -> None:
        self.span(kind, name, 0)

    def span(self, kind: int, name: str, start_ns: int) -> None:
        """Ends now, on this thread. It goes into a mapped file, which takes no write and outlives a kill."""
        end_ns, thread = time.monotonic_ns(), threading.get_native_id()
        with self._lock:
            offset = self._written % _CHUNK_BYTES
            if not offset or not self._chunk:
                self._chunk = self._next_chunk()
            _SPAN.pack_into(
                self._chunk, offset, start_ns or end_ns, end_ns, thread, kind, name.encode("utf-8", "replace")
            )
            self._written += _SPAN.size

    def _next_chunk(self) -> mmap.mmap:
        with self.path(SPANS).open("a+b") as file:
            file.write(bytes(_CHUNK_BYTES))  # A full disk then fails here, and not later with SIGBUS.
            file.flush()
            return mmap.mmap(file.fileno(), _CHUNK_BYTES, offset=self._written)

    def write(self, name: str, content: object) -> None:
        """The file appears whole, or not at all."""
        partial = self.path(f"{name}.partial")
        partial.write_bytes(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
        partial.rename(self.path(name))

    def note(self, kind: str, message: str = "") -> None:
        with contextlib.suppress(OSError), self.path(NOTES).open("a") as file:
            file.write(json.dumps({"kind": kind, "message": message[:300]}) + "\n")
