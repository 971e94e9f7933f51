"""Asks the native tracer whether a window of the trace is open, and tells it of steps and ranges.

See `native/trace/python.cpp`. These are the windows of `--steps` and the like, within which detail gets its own.
"""

import ctypes
import os
from collections.abc import Callable
from time import monotonic_ns
from typing import Protocol

OUTSIDE, BETWEEN, FIRST_RECORDING = range(3)
NEVER, ALWAYS = ctypes.c_uint64(0), ctypes.c_uint64(1)


class Flag(Protocol):
    @property
    def value(self) -> int: ...


class NotBefore:
    def __init__(self, time_ns: int) -> None:
        self._time_ns = time_ns

    @property
    def value(self) -> int:
        return monotonic_ns() >= self._time_ns


class Tracer:
    """Where the process has no tracer, as under `rooftune profile`, a window is always open."""

    def __init__(self, library: str | None) -> None:
        self._library = ctypes.PyDLL(library)  # It keeps the GIL, which another thread might hold for milliseconds.
        self.state: Callable[[], int] = lambda: FIRST_RECORDING
        """OUTSIDE, BETWEEN two windows, or a higher number that changes with each new recording."""
        self.counts_steps = self.watches_ranges = False
        self.first_step = 0
        self._ready_from, self._ready_until = NEVER, ALWAYS
        if hasattr(self._library, "rooftune_window"):
            self.state = self._library.rooftune_window
            self.counts_steps = bool(self._library.rooftune_counts_steps())
            self.watches_ranges = bool(self._library.rooftune_watches_ranges())
            self._library.rooftune_first_step.restype = ctypes.c_uint64
            self.first_step = self._library.rooftune_first_step()
            self._library.rooftune_readiness.restype = ctypes.c_void_p
            if address := self._library.rooftune_readiness():
                self._ready_from, self._ready_until = (ctypes.c_uint64.from_address(address + at) for at in (0, 8))

    def may_record(self) -> Flag:
        """Its value is 0 while rooftune asks for nothing, or not yet. It is far cheaper to read than `state`."""
        return NotBefore(self._ready_from.value) if self._ready_from.value > monotonic_ns() else self._ready_until

    def reach_step(self, step: int) -> None:
        self.counts_steps = bool(self._library.rooftune_reach_step(ctypes.c_uint64(step)))
        self.watches_ranges = self.watches_ranges and bool(self._library.rooftune_watches_ranges())

    def range_began(self, name: str) -> bool:
        """If this is true, `range_ended` must follow."""
        return self.watches_ranges and bool(self._library.rooftune_range_began(name.encode(errors="replace")))

    def range_ended(self) -> None:
        self._library.rooftune_range_ended()


def trial_counter() -> Callable[[int], object]:
    """The function that takes 1 as an autotuner starts, and -1 as it ends. Only `rooftune profile` listens."""
    library = "ROOFTUNE_COUNTERS" in os.environ and os.environ.get("CUDA_INJECTION64_PATH")
    return getattr(library and ctypes.PyDLL(library), "rooftune_count_trials", lambda _: None)


class StepCounter:
    """In training, a step ends with the optimizer's. Otherwise one begins when a model is called again."""

    def __init__(self, reach: Callable[[int], None]) -> None:
        self._reach = reach
        self._step = -1
        self._called: set[int] = set()
        self._optimizers: list[int] = []
        self._has_repeated = self._is_in_graph = False

    def is_far_from(self, step: int) -> bool:
        """Whether only optimizers end steps, and that one is several steps away."""
        return self._has_repeated and not self._is_in_graph and self._step + 2 < step

    def called(self, identity: int, has_optimizer: Callable[[], bool]) -> None:
        """For an outermost model, a compiled function or a CUDA graph."""
        if self._step < 0:
            self._go_to(0)
        elif identity in self._called and (self._is_in_graph or not (self._optimizers or has_optimizer())):
            self._go_to(self._step + 1)
        if len(self._called) < 4096:
            self._called.add(identity)

    def skips_update(self, identity: int, step: int) -> bool:
        """Counts a known optimizer's update and tells nobody, as long as `step` is far. That costs next to nothing."""
        if self._step + 2 >= step or identity not in self._optimizers:
            return False
        self._step += identity == self._optimizers[-1]
        return True

    def optimizer_ended(self, identity: int, *, is_captured: bool) -> None:
        """Of several optimizers that take turns, the last counts. An update in a graph shows only as its replay."""
        if is_captured:
            self._is_in_graph = True
            return
        if identity in self._optimizers:
            self._has_repeated = True
        else:
            self._optimizers = [*self._optimizers[-15:], identity]
        is_still_first_step = len(self._optimizers) > 1 and not self._has_repeated
        if identity == self._optimizers[-1] and not is_still_first_step:
            self._go_to(max(self._step, 0) + 1)

    def _go_to(self, step: int) -> None:
        self._step = step
        self._called.clear()
        self._reach(step)
