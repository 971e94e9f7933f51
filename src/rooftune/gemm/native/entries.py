"""The entries of a launch table: for each tuned size, the calls that it serves, as `Selector` chooses among them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec.structs import asdict, replace

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline, Device, ExtendedLaunch, Extras, GemmLaunch, Launcher, Scales, backend
from rooftune.gemm.native import table
from rooftune.gemm.native.packing import Vendor
from rooftune.gemm.native.table import NO_BIAS, Entry, Key, Speed
from rooftune.gemm.native.templates import Capture, templates
from rooftune.gemm.problem.definition import DType, Problem, ProblemType
from rooftune.gemm.runtime import stored
from rooftune.gemm.runtime.loaded import Binaries, read_kernels
from rooftune.gemm.runtime.selection import Choice, Selector
from rooftune.gemm.tuning.devices import module_of, present_devices
from rooftune.hardware.vendor import vendor_of

# The numbers of native/launch/rooftune.h.
_TYPES = {"f32": 0, "tf32": 0, "f64": 1, "f16": 2, "i8": 3, "c64": 4, "c128": 5, "i32": 10, "bf16": 14}
_ACTIVATIONS = {"none": 0, "relu": 1, "gelu": 2, "silu": 3, "gelu_tanh": 4, "sigmoid": 5}
_OPERATIONS = {"N": 0, "T": 1, "C": 2}
_TF32, _BY_POINTER = 1, 2

_SCALARS = {DType.f32: "<f", DType.f64: "<d", DType.i32: "<i", DType.c64: "<2f", DType.c128: "<2d"}
_POINTER_BYTES = 8
_KNOWN_FIELDS = {"input", "output", "trans_a", "trans_b", "conj_a", "conj_b", "activation", "by_pointer", "bias"}
_SKIPPED_FIELDS = {"aux", "scale_ab", "scale_cd", "alpha_vector"}  # A kernel skips these where it gets no array.


class _Call(NamedTuple):
    """A kind of call that a tuned size may serve."""

    problem: Problem
    has_bias: bool = False

    @property
    def bias_is_c(self) -> bool:
        return self.has_bias and not self.problem.type.bias


class Exporter:
    """Makes the launch table of a library. On NVIDIA that takes the GPU, whose driver says how many blocks fit."""

    def __init__(self, folder: Path, ordinal: int = 0) -> None:
        """It uses the GPU with that number, or else the first that is like the tuned one."""
        self._folder = folder
        self._index = index = stored.read_index(folder)
        self._content = (folder / stored.INDEX).read_bytes()
        self._vendor = Vendor[vendor_of(index.device.arch)]
        self._device, self._launcher = self._gpu(ordinal)
        self._generator = backend(module_of(index.device.arch)).generator(self._device)

    def table(self) -> bytes:
        entries: dict[object, Entry] = {}
        for each in sorted(self._index.problems.values(), key=lambda each: len(each.type.epilogue)):
            for entry in self._entries(each) if _is_known(each.type) else ():
                entries.setdefault((entry.key, entry.alignments), entry)
        device = self._index.device
        processors = device.multiprocessors if device.present else 0
        return table.encode(list(entries.values()), self._vendor, device.arch, processors, self._content)

    @cached_property
    def _binaries(self) -> Binaries:
        return read_kernels(self._folder, self._index, self._device)

    def _gpu(self, preferred: int) -> tuple[Device, Launcher]:
        tuned = self._index.device
        if self._vendor == Vendor.amd:
            from rooftune.gemm.amd.export import CapturingLauncher

            return tuned, CapturingLauncher()
        module = module_of(tuned.arch)
        for ordinal, device in sorted(enumerate(present_devices(module)), key=lambda each: each[0] != preferred):
            if (device.arch, device.multiprocessors) == (tuned.arch, tuned.multiprocessors):
                return device, backend(module).launcher(device, ordinal)
        raise RooftuneError(
            f"The launch table can be made only on a GPU like the {tuned.model}, and there is none here."
        )

    def _entries(self, tuned: stored.Table) -> Iterator[Entry]:
        selector = Selector(tuned, self._generator)
        calls = (call for size in tuned.sizes for call in _calls(size.problem(tuned.type)))
        for call in dict.fromkeys(calls):
            choice = selector.choose(call.problem)
            if choice and choice.tuned and (entry := self._entry(call, choice)):
                yield entry

    def _entry(self, call: _Call, choice: Choice) -> Entry | None:
        launch = self._launcher.bind(choice.solution, self._binaries[choice.stored], call.problem)
        steps = templates(lambda *arguments: _make(call, launch, *arguments), _SCALARS[call.problem.type.scalar])
        if not steps:
            return None
        ours, theirs = (choice.baseline.rooftune_us, choice.baseline.vendor_us) if choice.baseline else (0.0, 0.0)
        speed = self._speed(choice.baseline)
        return Entry(_key(call), _alignments(call), launch.workspace, speed, ours, theirs, choice.solution.name, steps)

    def _speed(self, baseline: Baseline | None) -> Speed:
        if baseline:
            return Speed.faster if baseline.is_beaten else Speed.not_faster
        could_compare = self._index.version > 1 and self._index.device.present
        return Speed.not_compared if could_compare else Speed.never_comparable


def _is_known(kind: ProblemType) -> bool:
    """Whether rooftune.h can describe its calls. A field that is added to `ProblemType` later makes a type unknown."""
    plain = asdict(ProblemType(kind.input, kind.output, kind.trans_a, kind.trans_b))
    unusual = {name for name, value in asdict(kind).items() if value != plain[name]}
    return (
        unusual <= _KNOWN_FIELDS | _SKIPPED_FIELDS
        and {kind.input, kind.output, kind.bias or kind.output} <= _TYPES.keys()
        and kind.scalar.is_integer == kind.input.is_integer
        and kind.activation in _ACTIVATIONS
        and set(kind.layout) <= _OPERATIONS.keys()
    )


def _calls(tuned: Problem) -> Iterator[_Call]:
    """With no C, with a C that lies as D does, and with the C that was tuned; and with a bias."""
    if not tuned.flops:
        return
    like_d = replace(tuned, alpha=1.0, beta=1.0, ldc=tuned.ldd, stride_c=tuned.stride_d, offset_c=tuned.offset_d)
    problems = [replace(like_d, beta=0.0), like_d, *[replace(tuned, alpha=1.0, beta=1.0)] * bool(tuned.beta)]
    yield from map(_Call, problems)
    if tuned.type.bias:
        yield from (_Call(problem, has_bias=True) for problem in problems)
    elif not tuned.type.beyond_strided:
        has_own = tuned.beta and not tuned.ldc
        yield _Call(problems[-1] if has_own else replace(like_d.with_bias(), offset_c=0), has_bias=True)


def _make(call: _Call, launch: GemmLaunch, addresses: Sequence[int], alpha: Any, beta: Any, capture: Capture) -> None:
    stream = cast(int, capture)
    a, b, c, d, workspace, bias = addresses
    c, beta = (bias, 1.0) if call.bias_is_c else (c, beta if call.problem.beta else 0.0)
    if call.has_bias and not call.bias_is_c:
        cast(ExtendedLaunch, launch)(a, b, c, d, alpha, beta, workspace, stream, Scales(), Extras(bias=bias))
    else:
        launch(a, b, c, d, alpha, beta, workspace, stream)


def _key(call: _Call) -> Key:
    problem, kind = call.problem, call.problem.type
    has_strides = problem.batch > 1 and not kind.by_pointer
    a, b, c, d = ((matrix.ld, matrix.stride * has_strides) for matrix in problem.matrices)
    reads_c = bool(problem.beta) and not call.bias_is_c
    bias_type = _TYPES[kind.bias or kind.output] if call.has_bias else NO_BIAS
    stride_bias = c[1] if call.bias_is_c else problem.stride_bias * has_strides * call.has_bias
    flags = _TF32 * (kind.input == DType.tf32) | _BY_POINTER * kind.by_pointer
    return Key(
        *(_TYPES[kind.input], problem.m, problem.n, problem.k, problem.batch, _TYPES[kind.output]),
        *(_OPERATIONS[kind.layout[0]], _OPERATIONS[kind.layout[1]], flags, _ACTIVATIONS[kind.activation]),
        *(reads_c, bias_type, *a, *b, *(c if reads_c else (0, 0)), *d, stride_bias),
    )


def _alignments(call: _Call) -> tuple[int, ...]:
    """Of A, B, C, D, the workspace and the bias."""
    problem, kind = call.problem, call.problem.type
    if kind.by_pointer:
        return *[_POINTER_BYTES] * 4, 1, 1
    a, b, c, d = (matrix.alignment for matrix in problem.matrices)
    if call.bias_is_c:
        return a, b, 1, d, 1, c
    return a, b, c if problem.beta else 1, d, 1, kind.bias.size if kind.bias else 1
