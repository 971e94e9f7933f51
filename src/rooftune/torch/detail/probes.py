"""The few places in PyTorch that tell the recorder what the program does. Only these run outside a window.

None of them changes what torch.compile traces or guards, so none causes a graph break or a recompilation.
"""

import atexit
import functools
import itertools
import os
import sys
from collections.abc import Callable
from time import monotonic_ns
from types import FrameType, ModuleType
from typing import Any, Literal
from weakref import WeakKeyDictionary, ref

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import journal
from .bare import BareCalls
from .frames import Frames, called
from .names import is_model, unwrapped
from .recorder import Recorder
from .schedule import Work
from .tracer import NotBefore, Tracer, trial_counter

AfterImport = dict[str, Callable[[ModuleType], object]]

_PROBED_ELSEWHERE = ("Optimizer.step#", "enumerate(DataLoader)#", "ProfilerStep#")
_AUTOTUNERS = {  # By module: each function, and the name of its range.
    # The first times GEMMs, to decide whether to pad them. A backward graph reaches the second at its first call.
    "torch._inductor.compile_fx": {"compile_fx": "Inductor.compile", "_compile_fx_inner": "Inductor.codegen"},
    "torch._inductor.runtime.triton_heuristics": {"CachingAutotuner.bench": "Inductor.autotune"},
    "triton.runtime.autotuner": {"Autotuner._bench": "Triton.autotune"},
}
_CALL, _CALL_BODY = Module._wrapped_call_impl.__code__, Module._call_impl.__code__


_installed: list["Probes"] = []


def install(folder: str, tracer: str | None, after_import: AfterImport) -> None:
    _installed.append(Probes(Recorder(folder, Tracer(tracer), is_late=tracer is not None)))
    _installed[-1].install(after_import)


def end_detail() -> None:
    for probes in _installed:
        probes.end_detail()


class Probes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._graphs: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._graph_numbers = itertools.count()
        self._capture_start_ns = 0
        self._step_starts_ns: dict[int, int] = {}
        self._models: dict[int, ref[Any]] = {}
        self._others: dict[int, ref[Any]] = {}
        """The modules that are no model, or that another module calls. A module's id is here only while it lives."""

    def install(self, after_import: AfterImport) -> None:
        _hide_from_dynamo(self._safely(print), Frames._on_call, Frames._on_local, Frames._on_profile)
        _hide_from_dynamo(vars(NotBefore)["value"].fget)
        self._watch_profilers()
        self._watch_optimizers()
        self._watch_loaders()
        self._watch_ranges()
        self._watch_cuda_graphs()
        self._watch_modules()
        if self._recorder.wants_detail and hasattr(torch.library, "get_kernel"):
            _hide_from_dynamo(BareCalls.dispatch)
            self._recorder.bare_calls = BareCalls(self._safely(self._recorder.bare_call_ended))
        later: AfterImport = {
            "torch._dynamo.eval_frame": self._watch_compiled_calls,
            "torch._dynamo.output_graph": self._watch_dynamo,
            "torch._inductor.output_code": self._watch_inductor,
        }
        later |= {name: functools.partial(self._watch_trials, own) for name, own in _AUTOTUNERS.items()}
        for name, watch in later.items():
            if name in sys.modules:
                watch(sys.modules[name])
            else:
                after_import[name] = self._safely(watch)
        # A loader's worker that was forked inside a window would go on recording for ever.
        os.register_at_fork(before=self._safely(self._recorder.interrupt), after_in_child=self._recorder.forked)
        atexit.register(self.end_detail)

    def end_detail(self) -> None:
        self._safely(self._recorder.thread_ended)()

    def _safely(self, function: Callable[..., object]) -> Callable[..., None]:
        recorder = self._recorder

        def safely(*args: Any) -> None:
            if not recorder.has_failed:
                try:
                    function(*args)
                except Exception as error:
                    recorder.fail(error)

        return safely

    def _wrap(
        self,
        owner: object,
        name: str,
        before: Callable[..., object] | None = None,
        after: Callable[..., object] | None = None,
        *,
        flag: Literal["is_needed", "needs_spans"] | None = None,
        outlives_failure: bool = False,
    ) -> None:
        """`before` gets the call's positional arguments, and `after` gets the time of its start and then those.

        The probe is left out while the recorder's `flag` is 0. It ends once the recorder has failed, unless it
        `outlives_failure`, and then it must raise nothing itself.
        """
        original, recorder = getattr(owner, name), self._recorder
        first, last = (each if outlives_failure else each and self._safely(each) for each in (before, after))

        @functools.wraps(original)
        def probed(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or (flag and not getattr(recorder, flag).value):
                return original(*args, **kwargs)
            if first:
                first(*args)
            start_ns = monotonic_ns()
            try:
                return original(*args, **kwargs)
            finally:
                if last:
                    last(start_ns, *args)

        _hide_from_dynamo(probed, with_callees=False)
        setattr(owner, name, probed)

    def _watch_modules(self) -> None:
        """Each call of a module reads `_compiled_call_impl`, which is None in the class. A descriptor takes its place.

        A global hook would put every module on its slow path, and makes torch.compile warn.
        """
        others, models, recorder = self._others, self._models, self._recorder
        report = self._safely(self._module_called)

        class Probe:
            def __get__(self, module: object, kind: object = None) -> None:
                if id(module) not in others and (recorder.is_needed.value or id(module) not in models):
                    report(module, sys._getframe(1))

        _hide_from_dynamo(Probe.__get__)
        Module._compiled_call_impl = Probe()

    def _module_called(self, module: Any, frame: FrameType) -> None:
        if frame.f_code is not _CALL or is_compiling():
            return
        self._called(module, frame, is_compiled=False)

    def _called(self, subject: Any, frame: FrameType, *, is_compiled: bool) -> None:
        recorder, has_gradients = self._recorder, torch.is_grad_enabled()
        trains = has_gradients and getattr(subject, "training", True) is not False
        is_known = id(subject) in self._models  # Anything else may have the id of a settled model that is gone.
        size = 0 if trains or not is_known else _input_size(frame.f_locals)
        key = id(subject), has_gradients, trains, size, is_compiled
        if is_known and recorder.repeats(key):
            return
        is_module = isinstance(subject, Module)
        is_outermost = (
            is_module and (is_compiled or unwrapped(subject) is subject) and self._mark_if_model(subject, frame)
        )
        if not is_module:
            recorder.count_call(id(subject))
        if (is_outermost or is_compiled) and recorder.is_wanted():
            kind = getattr(subject, "__code__", None) or type(subject)
            size = size if trains or is_known else _input_size(frame.f_locals)
            work = Work((id(kind), has_gradients, trains), id(subject), size, trains, trains or is_compiled)
            recorder.work_began(work)
            if is_outermost and is_known:
                recorder.settle(key, _mark_of(subject), work)

    def _mark_if_model(self, module: Any, frame: FrameType) -> bool:
        """The start of each call of an outermost model tells the analysis where steps may begin."""
        if id(module) not in self._models and id(module) not in self._others:
            known = self._models if is_model(module) and not _is_inside_another(module, frame) else self._others
            known[id(module)] = ref(module, functools.partial(known.pop, id(module)))  # No frame for Dynamo to see.
            self._recorder.module_is_new(id(module))
            if known is self._others:
                # Its own attribute hides the probe, so its calls cost nothing more. Copies and pickles leave it out.
                vars(module).setdefault("_compiled_call_impl", None)
        if is_outermost := id(module) in self._models:
            self._recorder.count_call(id(module))
            self._recorder.mark(_mark_of(module))
        return is_outermost

    def _watch_compiled_calls(self, eval_frame: Any) -> None:
        """Each call of a compiled function asks `_callback_from_stance` for Dynamo's callback."""
        original, report = eval_frame._callback_from_stance, self._safely(self._compiled_called)
        recorder = self._recorder

        def probed(callback: object) -> object:
            if callback:
                Module._compiled_call_impl = None  # For good, even after a failure: Dynamo must never see the probe.
                if recorder.is_needed.value:
                    report(sys._getframe(1))
            return original(callback)

        _hide_from_dynamo(probed)
        eval_frame._callback_from_stance = probed

    def _compiled_called(self, frame: FrameType) -> None:
        if frame.f_code.co_name == "compile_wrapper" and not is_compiling():
            self._called(called(frame), frame, is_compiled=True)

    def _watch_dynamo(self, output_graph: Any) -> None:
        original, report = output_graph.OutputGraph.__init__, self._safely(self._recorder.compilation_began)

        @functools.wraps(original)
        def probed(*args: Any, **kwargs: Any) -> None:
            Module._compiled_call_impl = None
            report()
            original(*args, **kwargs)

        output_graph.OutputGraph.__init__ = probed
        graphs = self._recorder.graphs
        self._wrap(output_graph.OutputGraph, "call_user_compiler", before=lambda _, graph, *rest: graphs.traced(graph))

    def _watch_inductor(self, output_code: Any) -> None:
        graphs = self._recorder.graphs
        self._wrap(output_code.CompiledFxGraph, "post_compile", before=lambda graph, *rest: graphs.loaded(graph))
        self._wrap(output_code.CompiledFxGraph, "__call__", before=self._recorder.graph_called, flag="is_needed")

    def _watch_trials(self, labels: dict[str, str], module: ModuleType) -> None:
        """The count goes on after a failure of the recorder: a trial left open would hide all later launches."""
        count, span = trial_counter(), self._safely(self._recorder.span)

        def ended(label: str, start_ns: int, *_: object) -> None:
            count(-1)
            span(journal.RANGE, label, start_ns)

        for path, label in labels.items():
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, module)
            self._wrap(owner, name, lambda *_: count(1), functools.partial(ended, label), outlives_failure=True)

    def _watch_optimizers(self) -> None:
        ended, recorder, starts_ns = self._safely(self._step_ended), self._recorder, self._step_starts_ns

        def before(optimizer: object, args: object, kwargs: object) -> None:
            if not is_dynamo_compiling() and recorder.is_needed.value and not is_compiling():
                starts_ns[id(optimizer)] = monotonic_ns()

        def after(optimizer: object, args: object, kwargs: object) -> None:
            if is_dynamo_compiling():
                return
            if recorder.counts_quietly and not is_compiling():
                recorder.count_quietly(id(optimizer))
            elif recorder.is_needed.value and not is_compiling():
                ended(optimizer)

        _hide_from_dynamo(before, after)
        register_optimizer_step_pre_hook(before)
        register_optimizer_step_post_hook(after)

    def _step_ended(self, optimizer: object) -> None:
        recorder, kind, start_ns = self._recorder, type(optimizer), self._step_starts_ns.pop(id(optimizer), 0)
        if start_ns and recorder.repeats(kind, start_ns):
            return
        name = f"Optimizer.step#{kind.__name__}.step"
        if start_ns:
            recorder.span(journal.RANGE, name, start_ns)
        recorder.count_update(id(optimizer))
        if recorder.is_wanted():
            recorder.work_began(work := Work(id(kind), id(optimizer), trains=True), at_step_end=True)
            recorder.settle(kind, name, work)

    def _watch_loaders(self) -> None:
        def fetched(start_ns: int, loader: object) -> None:
            name = f"enumerate(DataLoader)#{type(loader).__name__}.__next__"
            self._recorder.span(journal.RANGE, name, start_ns)

        def made(start_ns: int, *_: object) -> None:
            if torch.utils.data.get_worker_info():
                self._recorder.span(journal.RANGE, "DataLoader.fetch", start_ns)

        self._wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", after=fetched, flag="needs_spans")
        fetchers = torch.utils.data._utils.fetch
        for fetcher in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
            self._wrap(fetcher, "fetch", after=made, flag="needs_spans")

    def _watch_ranges(self) -> None:
        """The program's own `record_function` ranges may mark its steps, so they are kept in all of them."""
        kind, recorder, tracer = torch.autograd.profiler.record_function, self._recorder, self._recorder.tracer
        enter, leave = kind.__enter__, kind.__exit__
        entered: dict[int, tuple[int, bool]] = {}  # Each open range's start, and whether it holds a window open.

        # An optimizer opens two ranges in each step, so these do without the generality of `_wrap`.
        @functools.wraps(enter)
        def probed_enter(scope: Any) -> Any:
            if is_dynamo_compiling() or not recorder.needs_spans.value or recorder.has_failed:
                return enter(scope)
            start_ns, result = monotonic_ns(), enter(scope)
            try:
                if tracer.watches_ranges and tracer.range_began(scope.name):
                    entered[id(scope)] = monotonic_ns(), True  # Inside the window that it may have opened.
                elif not scope.name.startswith(_PROBED_ELSEWHERE):
                    entered[id(scope)] = start_ns, False
                elif entered:
                    entered.pop(id(scope), None)  # A range that was never left may have had this id.
            except Exception as error:
                recorder.fail(error)
            return result

        @functools.wraps(leave)
        def probed_exit(scope: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
            result = leave(scope, exc_type, exc_value, traceback)
            if not is_dynamo_compiling() and entered and (found := entered.pop(id(scope), None)):
                try:
                    if not (found[1] and scope.name.startswith(_PROBED_ELSEWHERE)):
                        recorder.span(journal.RANGE, scope.name, found[0])
                    if found[1]:
                        tracer.range_ended()
                except Exception as error:
                    recorder.fail(error)
            return result

        _hide_from_dynamo(probed_enter, probed_exit, with_callees=False)
        _hide_from_dynamo(Recorder.span, Recorder.fail, Tracer.range_began, Tracer.range_ended)
        kind.__enter__, kind.__exit__ = probed_enter, probed_exit

    def _watch_cuda_graphs(self) -> None:
        def replaying(graph: object) -> None:
            self._recorder.count_call(id(graph))

        def replayed(start_ns: int, graph: object) -> None:
            self._recorder.span(journal.GRAPH_REPLAY, self._graphs.get(graph, ""), start_ns)

        self._wrap(torch.cuda.CUDAGraph, "capture_begin", before=self._capture_began)
        self._wrap(torch.cuda.CUDAGraph, "capture_end", after=self._capture_ended)
        self._wrap(torch.cuda.CUDAGraph, "replay", replaying, replayed, flag="is_needed")

    def _capture_began(self, graph: object, *options: object) -> None:
        self._graphs[graph] = str(next(self._graph_numbers))
        self._recorder.capture_began()
        self._capture_start_ns = monotonic_ns()

    def _capture_ended(self, start_ns: int, graph: object) -> None:
        self._recorder.span(journal.GRAPH_CAPTURE, self._graphs.get(graph, ""), self._capture_start_ns)
        self._recorder.capture_ended()

    def _watch_profilers(self) -> None:
        recorder, profiler = self._recorder, torch.autograd.profiler
        for name in ("_prepare_profiler", "_enable_profiler"):
            self._wrap(profiler, name, before=lambda *_: recorder.profiler_taken())
        self._wrap(profiler, "_disable_profiler", after=lambda *_: recorder.profiler_released())


def _mark_of(model: object) -> str:
    return f"forward#{type(model).__name__}"


def _input_size(variables: Any) -> int:
    for each in (*variables["args"], variables["kwargs"].get("input_ids"), *variables["kwargs"].values()):
        if type(each) is torch.Tensor:
            with torch._C.DisableTorchFunction():
                return int(each.numel())
    return 0


def _is_inside_another(module: object, frame: FrameType | None) -> bool:
    while frame and (frame.f_code is not _CALL_BODY or unwrapped(called(frame)) is module):
        frame = frame.f_back
    return frame is not None


def _hide_from_dynamo(*functions: Any, with_callees: bool = True) -> None:
    """Inside a compiled function, Dynamo compiles every frame that starts, even that of a trace function."""
    frames = torch._C._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if with_callees else action.DEFAULT)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, strategy)
