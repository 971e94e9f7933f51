"""Follows one thread's Python frames for the length of a window: its modules, its lines and the ends of its steps.

A trace function sees these without any hook on a module, which torch.compile would notice.
"""

import functools
import linecache
import os
import re
import sys
import threading
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic_ns
from types import CodeType, FrameType
from typing import Any, Protocol

import torch

from .names import ModuleNames, is_model, unwrapped

_BUSY_NS = 2000
"""Under the profiler no operator takes less. Shorter lines are dropped, and longer pauses count as work."""
_LONGEST_PAUSE_NS = 10**9
_CHECK_EVERY = 1024
TORCH_FOLDER = torch.__file__.removesuffix("__init__.py")
_STANDARD_LIBRARY = os.__file__.removesuffix("os.py")
_INDUCTOR = "torch._inductor.runtime.compile_tasks."
"""How the name of each module begins that Inductor generates."""
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+)_at_\d+")
"""Dynamo's name for the rest of a function, after a graph break."""
_FRAMEWORKS = {"torch", "functorch", "triton", "rooftune", "sitecustomize", __name__.partition(".")[0]}


class _Role(Enum):
    NONE = auto()
    LINES = auto()
    FORWARD = auto()  # It has lines, and may have been called directly, as in `model.forward(x)`.
    MODULE = auto()
    COMPILED = auto()
    OPTIMIZER = auto()
    BACKWARD = auto()


_IN_TORCH = {
    ("torch.nn.modules.module", "_call_impl"): _Role.MODULE,
    ("torch._dynamo.eval_frame", "compile_wrapper"): _Role.COMPILED,
    ("torch.optim.optimizer", "wrapper"): _Role.OPTIMIZER,
    ("torch.autograd.graph", "_engine_run_backward"): _Role.BACKWARD,
}
_NONE, _LINES = _Role.NONE, _Role.LINES


class Listener(Protocol):
    def call_ended(self, identity: int) -> None:
        """An outermost model or compiled function has returned."""

    def optimizer_ended(self, identity: int) -> None: ...

    def backward_began(self, outputs: Iterable[Any]) -> None: ...

    def check_limits(self) -> None: ...

    def thread_ended(self) -> None: ...

    def fail(self, error: Exception) -> None: ...


@dataclass
class _Call:
    role: _Role
    identity: int
    start_ns: int
    module: int | None = None
    """Its position in `Frames._modules`."""
    counts: bool = True
    """Whether the listener hears of its end."""


class Frames:
    def __init__(self, listener: Listener, names: ModuleNames) -> None:
        self.events = 0
        self.busy = 0
        """How often the time between two events was long enough for an operator."""
        self.active_ns = 0
        """Their time. A wait for data, a checkpoint or a notebook's next cell counts as a short one."""
        self._listener, self._names = listener, names
        self._last_ns = 0
        self._roles: dict[int, _Role] = {}
        self._codes: dict[int, CodeType] = {}  # Keeps their ids in use. Hashing a code object is slow.
        self._open_lines: dict[FrameType, tuple[int, int]] = {}
        self._calls: dict[FrameType, _Call] = {}
        self._lines = array("q")  # start, end, the code's id, line number
        self._modules: list[tuple[str, str]] = []
        self._module_spans = array("q")  # start, end, position in `_modules`
        self._outermost: FrameType | None = None
        self._is_on = False
        self.has_lines = sys.gettrace() is None
        """A debugger or a coverage tool keeps its trace function. A profile function then sees all but the lines."""
        self._hook: Callable[..., Any] = self._on_call if self.has_lines else self._on_profile
        self._local: Callable[..., Any] = self._on_local

    @staticmethod
    def can_follow() -> bool:
        return sys.gettrace() is None or sys.getprofile() is None

    def start(self) -> None:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame:
            frames.append(frame)
            frame = frame.f_back
        self._outermost, self._is_on, now = frames[-1], True, monotonic_ns()
        for frame in reversed(frames):
            role = self._role_of(frame)
            if role is not _NONE:
                self._enter(frame, role, now)
            if self.has_lines and (role is not _NONE or frame is self._outermost):
                frame.f_trace = self._local
                if role in (_LINES, _Role.FORWARD):
                    self._open_lines[frame] = now, frame.f_lineno or 0
        for call in self._calls.values():
            call.counts &= call.role is not _Role.OPTIMIZER  # A window opens as an optimizer's step ends.
        (sys.settrace if self.has_lines else sys.setprofile)(self._hook)

    def start_beside(self) -> None:
        """On one of autograd's threads, which has no frames between nodes."""
        self._is_on = True
        sys.settrace(self._hook)

    def is_following(self) -> bool:
        """False once a debugger has taken over, or an interrupt has made Python drop the trace function."""
        return (sys.gettrace() if self.has_lines else sys.getprofile()) is self._hook

    def stop(self) -> None:
        self._is_on = False
        if self.is_following():
            (sys.settrace if self.has_lines else sys.setprofile)(None)
        now = monotonic_ns()
        for frame in {*self._open_lines, *self._calls, *filter(None, [self._outermost])}:
            self._end_line(frame, now)
            self._end_call(frame, now)
            if frame.f_trace is self._local:
                frame.f_trace = None
        self._outermost = None

    @staticmethod
    def free_all_threads() -> None:
        """From Python 3.12 on, a trace function on any thread slows all of them. Before, it leaves at its next call."""
        if sys.version_info >= (3, 12):
            threading.settrace_all_threads(None)

    def recorded(self) -> dict[str, object]:
        lines, places = self._lines, dict[tuple[int, int], int]()
        chosen = [places.setdefault(each, len(places)) for each in zip(lines[2::4], lines[3::4], strict=True)]
        spans, codes = self._module_spans, self._codes
        return {
            "places": [place(codes[code].co_filename, number, codes[code].co_name) for code, number in places],
            "lines": [lines[0::4].tolist(), lines[1::4].tolist(), chosen],
            "paths": self._modules,
            "modules": [spans[column::3].tolist() for column in range(3)],
        }

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
        try:
            now = self._count()
            role = self._roles.get(id(frame.f_code)) or self._role_of(frame)
            if not self._is_on:
                sys.settrace(None)
            if role is _NONE or not self._is_on:
                return None
            if role is not _LINES:
                self._enter(frame, role, now)
                frame.f_trace_lines = role is _Role.FORWARD
            return self._local
        except Exception as error:
            self._listener.fail(error)
            return None

    def _on_local(self, frame: FrameType, event: str, argument: object) -> None:
        """Returning None leaves the frame's trace function as it is."""
        try:
            now = self._count()
            if not self._is_on:
                return
            if event == "line":
                self._end_line(frame, now)
                if self._roles[id(frame.f_code)] in (_LINES, _Role.FORWARD):
                    self._open_lines[frame] = now, frame.f_lineno or 0
            elif event == "return":
                self._end_line(frame, now)
                if frame in self._calls or frame is self._outermost:
                    self._leave(frame, now)
        except Exception as error:
            self._listener.fail(error)

    def _on_profile(self, frame: FrameType, event: str, argument: object) -> None:
        try:
            now = self._count()
            if event == "call" and self._is_on and (role := self._role_of(frame)) is not _NONE:
                self._enter(frame, role, now)
            elif event == "return":
                self._leave(frame, now)
        except Exception as error:
            self._listener.fail(error)

    def _count(self) -> int:
        now = monotonic_ns()
        if (gap_ns := now - self._last_ns) > _BUSY_NS:
            self.busy += 1
            self.active_ns += min(gap_ns, _LONGEST_PAUSE_NS)
        self._last_ns = now
        self.events += 1
        if not self.events % _CHECK_EVERY and self._outermost:
            self._listener.check_limits()
        return now

    def _role_of(self, frame: FrameType) -> _Role:
        code = frame.f_code
        if id(code) not in self._roles:
            self._codes[id(code)], self._roles[id(code)] = code, _classified(code, str(frame.f_globals.get("__name__")))
        return self._roles[id(code)]

    def _enter(self, frame: FrameType, role: _Role, now: int) -> None:
        if role is _Role.BACKWARD:
            self._listener.backward_began(frame.f_locals["t_outputs"])
        if role in (_LINES, _Role.BACKWARD):
            return
        subject = called(frame)
        if role is _Role.OPTIMIZER or not isinstance(subject, torch.nn.Module):
            if role is not _Role.FORWARD:
                self._calls[frame] = _Call(role, id(subject), now)
            return
        module = unwrapped(subject)
        around = next((call for call in reversed(self._calls.values()) if call.module is not None), None)
        if self._is_generated(module) or (around and around.identity == id(module)):
            self._calls[frame] = _Call(role, id(module), now, counts=False)
        else:
            parent = self._modules[around.module or 0][0] if around else None
            self._calls[frame] = _Call(role, id(module), now, len(self._modules))
            self._modules.append((self._names.path(module, parent), type(module).__name__))
            # A loss or a transform may run any number of times in a step.
            self._calls[frame].counts = not around and is_model(module)

    def _is_generated(self, module: object) -> bool:
        """Back ends other than Inductor run a compiled graph as a module."""
        is_graph = isinstance(module, torch.fx.GraphModule)
        return is_graph and any(call.role is _Role.COMPILED for call in self._calls.values())

    def _leave(self, frame: FrameType, now: int) -> None:
        call = self._end_call(frame, now)
        if frame is self._outermost:
            self._listener.thread_ended()
        elif call and call.role is _Role.OPTIMIZER:
            if call.counts and all(other.role is not call.role for other in self._calls.values()):
                self._listener.optimizer_ended(call.identity)
        elif call and call.counts and not self._calls:
            self._listener.call_ended(call.identity)

    def _end_line(self, frame: FrameType, now: int) -> None:
        if (line := self._open_lines.pop(frame, None)) and now - line[0] > _BUSY_NS:
            self._lines.extend((line[0], now, id(frame.f_code), line[1]))

    def _end_call(self, frame: FrameType, now: int) -> _Call | None:
        if (call := self._calls.pop(frame, None)) and call.module is not None:
            self._module_spans.extend((call.start_ns, now, call.module))
        return call


def called(frame: FrameType) -> object:
    """The module, optimizer or compiled function that one of PyTorch's frames runs."""
    local = frame.f_locals
    if frame.f_code.co_name == "compile_wrapper":
        function = local["fn"]
        return getattr(function, "__self__", function)
    return local["args"][0] if frame.f_code.co_name == "wrapper" else local.get("self")


def _classified(code: CodeType, module: str) -> _Role:
    file = code.co_filename
    if module.startswith(_INDUCTOR):
        return _LINES if code.co_name == "call" or code.co_name.startswith("partition_") else _NONE
    if module.partition(".")[0] in _FRAMEWORKS:
        return _IN_TORCH.get((module, code.co_name), _NONE)
    is_generated = (file.startswith("<") and module != "__main__") or file.startswith(TORCH_FOLDER)
    is_standard = file.startswith(_STANDARD_LIBRARY) and not is_installed(file)
    if is_generated or is_standard or code.co_name == "<genexpr>":
        return _NONE
    return _Role.FORWARD if code.co_name == "forward" and code.co_varnames[:1] == ("self",) else _LINES


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def place(file: str, number: int, function: str) -> tuple[str, int, str, str, bool]:
    """As in PyTorch's own traces, a file goes by its path below the entry of sys.path that holds it."""
    text = linecache.getline(file, number).strip()[:200]
    return _shortened(file), number, _RESUMED.sub(r"\1", function), text, is_installed(file)


@functools.cache
def _shortened(file: str) -> str:
    folders = (os.path.join(os.path.abspath(entry), "") for entry in (*sys.path, ""))  # noqa: PTH100, PTH118
    return min((file.removeprefix(folder) for folder in folders), key=len)
