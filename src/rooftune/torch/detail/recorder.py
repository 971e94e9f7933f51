"""Opens and closes the windows of detail, and keeps every failure of ours away from the program."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from . import journal
from .bare import BareCalls, Signatures
from .compiled import CompiledGraphs
from .frames import Frames
from .names import ModuleNames
from .operators import Profiler
from .schedule import Schedule, Work
from .tracer import ALWAYS, BETWEEN, NEVER, OUTSIDE, Flag, StepCounter, Tracer

# A window ends at the first of these limits. `Frames` says what it counts.
_MOST_BUSY = 100_000
_MOST_EVENTS = 4_000_000
_MOST_NS = 120 * 10**9
_MOST_BUSY_IN_ALL = 4 * _MOST_BUSY
_MOST_CAPTURES = 16
_MOST_SETTLED = 256


@dataclass
class _Window:
    frames: Frames
    thread: int
    start_ns: int
    is_for_capture: bool
    backward: dict[int, Frames] = field(default_factory=dict)
    """By the native id of each of autograd's threads."""


class Recorder:
    def __init__(self, folder: str, tracer: Tracer, *, is_late: bool) -> None:
        """With `is_late` the program may have run its model before."""
        self.journal = journal.Journal(folder)
        self.tracer, self._steps = tracer, StepCounter(tracer.reach_step)
        self._recording, self._has_worked = OUTSIDE, is_late
        self.graphs = CompiledGraphs()
        self.has_failed = False
        self.is_needed: Flag = ALWAYS
        """While its value is 0, the probes that run in every step return at once."""
        self.needs_spans: Flag = ALWAYS
        """The same for those of ranges and loaders, which can also rest while only steps are counted."""
        self.counts_quietly = False
        """Far ahead of a window of steps, all probes rest but the one that calls `count_quietly`."""
        self._schedule, self._names, self._profiler = Schedule(), ModuleNames(), Profiler()
        self._window: _Window | None = None
        self._opening = threading.Lock()
        self._windows = self._captures = self._busy = 0
        self._is_capturing = self._is_profiler_taken = False
        self._is_barred = self._marks_only = "ROOFTUNE_MARKS_ONLY" in os.environ
        self._noted: set[str] = set()
        self.bare_calls: BareCalls | None = None
        """It stands until the first window opens, or the program compiles."""
        self._signatures = Signatures(self.journal.write)
        self._settled: dict[object, str] = {}
        """The work that needs nothing but a span of this name, until a window opens or the schedule changes."""

    def repeats(self, key: object, start_ns: int = 0) -> bool:
        """Records settled work. It runs in every step with cold caches, where each call of a function costs 1 us."""
        name = self._settled.get(key)
        if name is None or self.tracer.state() != self._recording:
            return False
        self.journal.span(journal.RANGE, name, start_ns)
        return True

    def settle(self, key: object, name: str, work: Work) -> None:
        is_done = self._is_barred or self._schedule.is_done_with(work)
        is_quiet = self._recording > BETWEEN and not (self._window or self.tracer.counts_steps)
        if is_done and is_quiet and len(self._settled) < _MOST_SETTLED:
            self._settled[key] = name

    @property
    def wants_detail(self) -> bool:
        return not self._marks_only and self.tracer.state() > BETWEEN

    def span(self, kind: int, name: str, start_ns: int) -> None:
        if self._follow_trace() != OUTSIDE:
            self.journal.span(kind, name, start_ns)

    def mark(self, name: str) -> None:
        if self._follow_trace() != OUTSIDE:
            self.journal.mark(name)

    def graph_called(self, compiled: object, inputs: object) -> None:
        if not self._marks_only and self._follow_trace() > BETWEEN:
            self.graphs.called(compiled, inputs, self.journal)

    def bare_call_ended(self, name: str, args: tuple[Any, ...], start_ns: int) -> None:
        is_real = type(args[0]) in (torch.Tensor, torch.nn.Parameter) and not args[0].is_meta
        if is_real and self._follow_trace() > BETWEEN and (number := self._signatures.number(name, args)) is not None:
            self.journal.span(journal.BARE_CALL, str(number), start_ns)

    def module_is_new(self, identity: int) -> None:
        self._schedule.forget(identity)
        self._settled.clear()

    def count_call(self, identity: int) -> None:
        if self.tracer.counts_steps and not self._is_capturing:
            self._steps.called(identity, _has_optimizer)

    def count_update(self, identity: int) -> None:
        if self.tracer.counts_steps:
            self._steps.optimizer_ended(identity, is_captured=self._is_capturing)

    def count_quietly(self, identity: int) -> None:
        if self._is_capturing or not self._steps.skips_update(identity, self.tracer.first_step):
            self.counts_quietly, self.is_needed = False, ALWAYS
            self.count_update(identity)

    def is_wanted(self) -> bool:
        """Whether the trace records now, or may again before an open window of detail has ended."""
        if self._follow_trace() != OUTSIDE:
            return True
        self._has_worked = True
        if self._window and not self._is_capturing:
            self.interrupt()
        if not self._window:
            only_counts = self.tracer.counts_steps and not self.tracer.watches_ranges
            self.counts_quietly = only_counts and self._steps.is_far_from(self.tracer.first_step)
            self.is_needed = NEVER if self.counts_quietly else self.tracer.may_record()
            self.needs_spans = NEVER if only_counts else self.is_needed
        return False

    def _follow_trace(self) -> int:
        """A new recording gets a journal and detail of its own."""
        if (state := self.tracer.state()) != OUTSIDE:
            self.needs_spans = ALWAYS
        if state > BETWEEN and state != self._recording:
            self.interrupt()
            if not self._window:
                self._recording, self.journal = state, journal.Journal(self.journal.parent)
                self._signatures = Signatures(self.journal.write)
                self._schedule, self._noted = Schedule(is_late=self._has_worked), set()
                self._windows = self._captures = self._busy = 0
                self._settled.clear()
        return state

    def work_began(self, work: Work, *, at_step_end: bool = False) -> None:
        """Call it only where `is_wanted`."""
        self._has_worked = True
        if (window := self._own_window()) and not window.frames.is_following():
            self._close()
        elif not self._window and self._schedule.wants(work) and not _is_in_backward() and self._open():
            self._schedule.opened(work, at_step_end=at_step_end)
        if self._window:
            self._schedule.saw(work)

    def call_ended(self, identity: int) -> None:
        if not _is_in_backward() and self._schedule.is_done_after_call(identity, has_optimizer=_has_optimizer()):
            self._close_if_safe()

    def optimizer_ended(self, identity: int) -> None:
        if not _is_in_backward() and self._schedule.is_done_after_optimizer(identity):
            self._close_if_safe()

    def backward_began(self, outputs: Iterable[Any]) -> None:
        """Autograd runs a GPU's nodes on a thread of its own, and with them compiled and checkpointed code."""

        def follow(gradients: object) -> None:
            hook.remove()
            window, thread = self._window, threading.get_native_id()
            if window and thread not in window.backward and sys.gettrace() is None and not self._own_window():
                window.backward[thread] = Frames(self, self._names)
                window.backward[thread].start_beside()

        node = next(filter(None, (getattr(each, "grad_fn", None) for each in outputs)), None)
        if node and self._window and self._window.frames.has_lines and not _has_compiled_autograd():
            hook = node.register_prehook(follow)

    def check_limits(self) -> None:
        if self._share_of_limits() >= 1 and not _is_in_backward():
            self._note("limit")
            self._close()

    def thread_ended(self) -> None:
        self._close()

    def capture_began(self) -> None:
        """The operators of a CUDA graph run only once, while it is captured."""
        is_wanted, self._is_capturing = self._follow_trace() > BETWEEN, True
        if not is_wanted or self._marks_only:
            return
        if not self._window and self._captures < _MOST_CAPTURES:
            self._captures += 1
            self._open(is_for_capture=True)
        if not self._window:
            self._note("captures")

    def capture_ended(self) -> None:
        self._is_capturing = False
        if self._window and self._window.is_for_capture:
            self._close()

    def compilation_began(self) -> None:
        self._end_bare_calls()
        self.interrupt()
        self._schedule.compiled()
        self._settled.clear()

    def interrupt(self) -> None:
        """Ends the window early, for what must not run inside one."""
        if self._own_window() and not _is_in_backward():
            self._close(is_complete=False)

    def profiler_taken(self) -> None:
        """The program starts a profiler of its own. PyTorch has room for one."""
        self.interrupt()
        self._is_profiler_taken = self._profiler.has_kineto_started = True

    def profiler_released(self) -> None:
        self._is_profiler_taken = False

    def forked(self) -> None:
        """In the child. Kineto's threads and locks do not outlive a fork."""
        self.journal = journal.Journal(self.journal.parent)
        self._signatures = Signatures(self.journal.write)
        self._is_barred = self._marks_only or self._profiler.has_kineto_started
        if window := self._own_window():
            window.frames.stop()
            torch.autograd._enable_record_function(False)
        self._window, self._opening = None, threading.Lock()

    def fail(self, error: Exception) -> None:
        self.has_failed = True
        self._note("failed", f"{type(error).__name__}: {error}")
        with contextlib.suppress(Exception):
            self._close()

    def _end_bare_calls(self) -> None:
        bare_calls, self.bare_calls = self.bare_calls, None
        if bare_calls:
            bare_calls.close()

    def _own_window(self) -> _Window | None:
        window = self._window
        return window if window and window.thread == threading.get_ident() else None

    def _share_of_limits(self) -> float:
        if not (window := self._window):
            return 0
        frames = window.frames
        return max(frames.busy / _MOST_BUSY, frames.events / _MOST_EVENTS, frames.active_ns / _MOST_NS)

    def _may_open(self) -> bool:
        if (
            self._is_barred
            or self._busy >= _MOST_BUSY_IN_ALL
            or self.tracer.state() <= BETWEEN
            or _is_beside_the_work()
        ):
            return False
        if self._is_profiler_taken or torch.autograd._profiler_enabled() or not Frames.can_follow():
            self._note("taken")
            return False
        return True

    def _open(self, *, is_for_capture: bool = False) -> bool:
        if not self._may_open() or not self._opening.acquire(blocking=False):
            return False
        self._end_bare_calls()
        self._settled.clear()
        self.is_needed = ALWAYS  # Until the probes have seen this window close.
        start_ns = time.monotonic_ns()
        self.journal.span(journal.DETAIL_BEGUN, "", start_ns)
        frames = Frames(self, self._names)
        try:
            self._profiler.start()
        except BaseException:
            self.journal.span(journal.DETAIL, "", start_ns)
            raise
        self._window = _Window(frames, threading.get_ident(), start_ns, is_for_capture)
        if not frames.has_lines:
            self._note("no-lines")
        frames.start()
        return True

    def _close_if_safe(self) -> None:
        if not self._is_capturing:
            self._close()

    def _close(self, *, is_complete: bool = True) -> None:
        if not (window := self._own_window()):
            return
        self._window = None
        try:
            for frames in (window.frames, *window.backward.values()):
                frames.stop()
            if window.backward and sys.gettrace() is None:
                Frames.free_all_threads()
        finally:
            self._write(window)
        self._busy += window.frames.busy
        if not window.is_for_capture:
            (self._schedule.closed if is_complete else self._schedule.interrupted)()
        self._opening.release()

    def _write(self, window: _Window) -> None:
        self._windows += 1
        try:
            path = None
            try:
                path = self.journal.path(f"operators-{self._windows}.json")
            finally:
                self._profiler.stop(path)
            self.graphs.write_new(self.journal)
            followed = {threading.get_native_id(): window.frames, **window.backward}
            threads = [{"thread": thread, **frames.recorded()} for thread, frames in followed.items()]
            described = {"unix_ahead_ns": self._profiler.unix_ahead_ns, "threads": threads}
            self.journal.write(f"window-{self._windows}.json", described)
        finally:
            self.journal.span(journal.DETAIL, "", window.start_ns)

    def _note(self, kind: str, message: str = "") -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.journal.note(kind, message)


def _is_in_backward() -> bool:
    """Autograd puts the thread's profiler back after each node, so none may start or stop inside one."""
    return bool(torch._C._current_graph_task_id() != -1)


def _has_compiled_autograd() -> bool:
    """It would trace our hook."""
    return bool(getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False))


def _is_beside_the_work() -> bool:
    """In a loader's worker, while a model is traced or exported, or before the program has turned to its GPU."""
    loading = sys.modules.get("torch.utils.data")
    awaits_gpu = (torch.version.cuda or torch.version.hip) and not torch.cuda.is_initialized()
    return bool(awaits_gpu or torch.jit.is_tracing() or (loading and loading.get_worker_info()))


def _has_optimizer() -> bool:
    """An optimizer marks its class's `step` when the first one is made."""
    classes = [torch.optim.Optimizer]
    for each in classes:
        classes += each.__subclasses__()
    return any(getattr(each.step, "hooked", False) for each in classes)
