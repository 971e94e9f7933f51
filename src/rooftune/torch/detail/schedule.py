"""Decides when a window of detail opens and closes. It needs no PyTorch.

Each kind of work gets one window, as early as it is typical: training, evaluation, prefill, decoding. A window spans
one whole turn of the program's loop and no more, so that a short program still has steady steps.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

MOST_WINDOWS = 8
MOST_INTERRUPTIONS = 8
_CALLS = 2
_MOST_ACCUMULATED = 256
_MOST_SIZES = 3
_SIZE_RATIO = 3


class Work(NamedTuple):
    """A call of an outermost model or compiled function, or the end of an optimizer's step."""

    kind: Hashable
    identity: int
    size: int = 0
    """The elements of its input, where they tell kinds apart, as they do prefill and decoding."""
    trains: bool = False
    starts_cold: bool = False
    """Its first call is unlike the others: it compiles, or there is no optimizer state yet."""


class Schedule:
    def __init__(self, *, is_late: bool = False) -> None:
        """With `is_late` the program has run unrecorded before, so its first calls are not cold."""
        self._is_late = is_late
        self._covered: dict[Hashable, list[int]] = {}
        self._called: set[int] = set()
        self._windows = self._interruptions = 0
        self._inside: set[tuple[Hashable, int]] = set()
        self._ends: Counter[int] = Counter()
        self._optimizer_ends: Counter[int] = Counter()
        self._sizes: dict[int, int] = {}
        self._trains = False

    def wants(self, work: Work) -> bool:
        """Whether a window should open at this work."""
        if self.is_done_with(work):
            return False
        is_warm = work.identity in self._called or not work.starts_cold or self._is_late
        if not is_warm and len(self._called) < 4096:
            self._called.add(work.identity)
        return is_warm

    def is_done_with(self, work: Work) -> bool:
        return self._windows >= MOST_WINDOWS or self._interruptions >= MOST_INTERRUPTIONS or self._is_covered(work)

    def forget(self, identity: int) -> None:
        """Another object now has this id, and has not been called."""
        self._called.discard(identity)

    def _is_covered(self, work: Work) -> bool:
        sizes = self._covered.get(work.kind, ())
        return len(sizes) >= _MOST_SIZES or any(_are_alike(work.size, size) for size in sizes)

    def opened(self, work: Work, *, at_step_end: bool) -> None:
        self._inside, self._sizes, self._ends = set(), {}, Counter()
        self._optimizer_ends = Counter([work.identity] * at_step_end)
        self._trains = False

    def saw(self, work: Work) -> None:
        """For the work inside a window."""
        self._inside.add((work.kind, work.size))
        self._trains |= work.trains
        if not _are_alike(self._sizes.setdefault(work.identity, work.size), work.size):  # Decoding follows prefill.
            self._sizes[work.identity], self._ends[work.identity] = work.size, 0

    def is_done_after_call(self, identity: int, *, has_optimizer: bool) -> bool:
        """With gradient accumulation a step has many calls, so in training only the optimizer tells its end."""
        self._ends[identity] += 1
        return self._ends[identity] >= (_MOST_ACCUMULATED if self._trains and has_optimizer else _CALLS)

    def is_done_after_optimizer(self, identity: int) -> bool:
        """A whole step lies between two ends of the same optimizer's step."""
        self._trains = True
        self._optimizer_ends[identity] += 1
        self._ends.clear()
        return self._optimizer_ends[identity] > 1

    def closed(self) -> None:
        self._windows += 1
        for kind, size in self._inside:
            if not self._is_covered(Work(kind, 0, size)):
                self._covered.setdefault(kind, []).append(size)

    def interrupted(self) -> None:
        """The window is tried again, once the work has run undisturbed."""
        self._interruptions += 1
        self._is_late = False
        self._called.clear()

    def compiled(self) -> None:
        """From here on the same work may launch other kernels."""
        self._covered.clear()


def _are_alike(one: int, other: int) -> bool:
    return one == other or max(one, other) < _SIZE_RATIO * min(one, other)
