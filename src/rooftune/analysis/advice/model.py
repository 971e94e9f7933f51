"""What the advice says. Times and counts are those of one step, or of the whole recording if it has no steps."""

from typing import Literal

from msgspec import Struct

AdviceId = Literal[
    "data-loading",
    "host-code",
    "host-sync",
    "launch-overhead",
    "fusion",
    "precision",
    "memory-layout",
    "copies",
    "page-migration",
    "communication",
    "tune",
    "kernel",
]

Change = Literal[
    "more-workers",
    "use-workers",
    "smaller-batches",
    "faster-input",
    "move-host-code",
    "reuse-memory",
    "defer-reads",
    "drop-syncs",
    "keep-on-gpu",
    "keep-memory",
    "graphs",
    "fuse-chain",
    "fused-attention",
    "fused-optimizer",
    "bf16",
    "channels-last",
    "keep-layout",
    "pin",
    "overlap-copies",
    "prefetch",
    "overlap-communication",
    "balance-ranks",
    "repair-link",
    "tune",
    "align",
    "fuse-gemms",
    "profile",
]

CHANGES: dict[AdviceId, tuple[Change, ...]] = {
    "data-loading": ("more-workers", "use-workers", "smaller-batches", "faster-input"),
    "copies": ("pin", "overlap-copies"),
    "host-code": ("move-host-code", "reuse-memory"),
    "host-sync": ("defer-reads", "drop-syncs", "keep-on-gpu", "keep-memory"),
    "launch-overhead": ("graphs",),
    "precision": ("bf16",),
    "fusion": ("fuse-chain", "fused-attention", "fused-optimizer"),
    "memory-layout": ("channels-last", "keep-layout"),
    "page-migration": ("prefetch",),
    "communication": ("overlap-communication", "balance-ranks", "repair-link"),
    "tune": ("tune", "align", "fuse-gemms"),
    "kernel": ("profile",),
}
"""The changes that each id can name. Of two ids that save the same, the earlier is nearer to the cause."""

Cause = Literal["data-loading", "host-code", "copies", "host-sync", "launch-overhead", "queued", "unknown"]
"""Why a GPU stood idle. Work that is `queued` had been launched, and waited for something outside the trace."""


class Alternative(Struct, frozen=True):
    """Another place where the same kind of advice applies."""

    where: str
    saves_ns: int


class Advice(Struct, frozen=True):
    id: AdviceId
    where: str
    """A line of the program, or else a module, an operator, a range, an API call or a kernel."""
    saves_ns: int
    """The forecast for this change alone."""
    then_saves_ns: int | None
    """The forecast once the first advice has been followed. None in the first."""
    change: Change
    count: float
    """How many waits, copies or kernels the change concerns."""
    time_ns: int
    """How long those take now."""
    subject: str | None
    """The API call or kernel that takes most of that time, where it adds to `where`."""
    alternatives: list[Alternative]
    calls_ns: int = 0
    """The part of `saves_ns` that comes from tuned GEMMs being quicker for the host to call."""


class Outlook(Struct, frozen=True):
    advice: list[Advice] = []
    """At most one for each id, the most valuable first."""
    idle: dict[Cause, int] = {}
    """The time in which the process's GPUs ran nothing, the largest cause first."""
    step_ns: int = 0
    replayed_ns: int = 0
    """What the replay gives for `step_ns` when nothing is changed."""
    per_step: bool = False
    """False if there are no steps, so that the figures are those of the whole recording."""
    process: int | None = None
    """Its position in `Program.processes`. None if the recording cannot show what waits for what."""
    rank: int | None = None
    pid: int | None = None
