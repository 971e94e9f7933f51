"""A program for `rooftune run --library`: random calls, each made as a program would and straight to the vendor.

    python -m blas.differential nvidia|amd LIBRARY COUNT

Both must give the same status and leave the same memory. The elements are -1, 0 and 1, so every sum is exact. Most
calls are a tuned one with one or two changes, each of which either still lets it be served, or must not.
"""

import json
import random
import sys
from collections import Counter
from ctypes import c_int8, c_int32, c_int64
from dataclasses import replace
from pathlib import Path

import numpy as np
from blas.calls import LETTERS, NUMPY, Amd, Call, Matrix, Nvidia

from rooftune.gemm.runtime import stored

REGION = 48 << 10  # bytes for each of A, B, C and D. Then come the bias, the scalars and the arrays of pointers.
BIAS, SCALARS, POINTERS, WORKSPACE = (4 * REGION + (place << 12) for place in range(4))
WORKSPACE_BYTES = 256 << 10


class Memory:
    def __init__(self, vendor):
        if vendor == "amd":
            from rooftune.hip.runtime import Buffer

            buffer = Buffer(WORKSPACE + WORKSPACE_BYTES + 256)
            self.write, self.read = buffer.upload, lambda size: buffer.download(0, size)
        else:
            from rooftune.cuda.driver import Buffer, Device

            Device().make_current()
            buffer = Buffer(WORKSPACE + WORKSPACE_BYTES + 256)
            self.write, self.read = buffer.write, lambda size: np.frombuffer(buffer.read(size), np.uint8)
        self.start, self._skipped = buffer.address + -buffer.address % 256, -buffer.address % 256

    def after(self, content, action):
        self.write(np.concatenate([np.zeros(self._skipped, np.uint8), content]))
        return action(), self.read(self._skipped + WORKSPACE)[self._skipped :]


def forms_of(problem, vendor):
    kind, dtype = problem.type, problem.type.input.replace("tf32", "f32")
    if kind.activation != "none" or kind.bias:
        return ["lt"]
    forms = ["ex"] + ["lt"] * (not kind.by_pointer) + ["typed"] * (dtype in LETTERS and dtype == kind.output != "f16")
    if vendor is Nvidia and problem.batch == 1:
        forms += ["single_ex"] * (dtype not in ("f64", "c128")) + ["legacy"] * (
            "typed" in forms and kind.input != "tf32"
        )
    return forms


def tuned_call(problem, vendor, start, pick):
    kind, form = problem.type, pick.choice(forms_of(problem, vendor))
    a, b, _, d = (
        Matrix(start + place * REGION, each.dtype.replace("tf32", "f32"), each.rows, each.columns, each.ld, each.stride)
        for place, each in enumerate(problem.matrices)
    )
    op_a, op_b = ("NTC".index(letter) for letter in kind.layout)
    turn = pick.choice((1, 1j, 1 - 1j)) if kind.input.is_complex else 1
    alpha, beta = pick.choice((1, -1, 2, 0.5)) * turn, pick.choice((0, 0, 1, -0.5)) * turn
    compute = "tf32" if kind.input == "tf32" else str(kind.compute.part)
    call = Call(
        form,
        op_a,
        op_b,
        problem.m,
        problem.n,
        problem.k,
        problem.batch,
        a,
        b,
        replace(d),
        d,
        alpha,
        beta,
        compute,
        str(kind.scalar),
    )
    may_stride = problem.batch > 1 or (form in ("ex", "typed") and pick.random() < 0.3)
    call.batching, call.is_wide = "pointers" if kind.by_pointer else "strided" * may_stride, pick.random() < 0.3
    if compute == "tf32" and (vendor is Amd or form != "ex"):
        call.math_mode = vendor.TF32_MODE
    if form == "lt" and kind.activation == "relu":
        call.epilogue = 2
    if form == "lt" and not kind.input.is_complex and pick.random() < 0.5:
        call.epilogue, call.bias, call.bias_type = call.epilogue & 2 | 4, start + BIAS, str(kind.bias or kind.output)
        call.beta = beta if kind.bias else 0
    if pick.random() < 0.5:
        call.workspace = start + WORKSPACE, pick.choice((256, WORKSPACE_BYTES))
    return call


def transposed(matrix):
    """The same memory, described in the other order."""
    return replace(matrix, rows=matrix.columns, columns=matrix.rows, is_row_major=not matrix.is_row_major)


def harmless_changes(call, vendor):
    """Other ways to ask for the same."""
    has_own_c, is_real = call.form == "lt" or (vendor is Amd and call.form == "ex"), not call.a.dtype.startswith("c")
    yield "later in memory", {"a": replace(call.a, address=call.a.address + 16)}
    if has_own_c:
        yield "C apart from D", {"c": replace(call.c, address=call.d.address - REGION)}
    if is_real and call.op_a == 1:
        yield "the conjugate of a real A", {"op_a": 2}
    if vendor is Nvidia and call.form == "ex":
        yield "the default algorithm with Tensor Cores", {"algorithm": 99}
    if vendor is Nvidia and call.form in ("ex", "typed"):
        yield "reductions in full precision", {"math_mode": call.math_mode | 16}
    if vendor is Nvidia and call.form == "lt" and not call.beta:
        unused = dict.fromkeys(range(17, 22), c_int64(0)) | {25: c_int8(0)}  # The scales, and fast sums of FP8.
        yield "as XLA calls it", {"c": replace(call.c, address=0), "attributes": unused}
    if vendor is Nvidia and call.form == "lt" and is_real:
        yield "a row-major A", {"a": transposed(call.a), "op_a": int(not call.op_a)}
        if call.epilogue == 1:
            swapped = {"a": transposed(call.b), "b": transposed(call.a), "op_a": call.op_b, "op_b": call.op_a}
            yield "all row-major", swapped | {"c": transposed(call.c), "d": transposed(call.d)}


def decisive_changes(call, vendor, is_real):
    """Each must send the call to the vendor. A real GPU gets none that would fault, or give no definite result."""
    size, by_pointer = np.dtype(NUMPY[call.a.dtype]).itemsize, call.batching == "pointers"
    yield "alpha is 0", {"alpha": 0}
    yield "another lda", {"a": replace(call.a, ld=call.a.ld + 8)}
    yield "ldb is too small", {"b": replace(call.b, ld=1)}
    yield "ldd is too small", {"c": replace(call.c, ld=2), "d": replace(call.d, ld=2)}
    yield "an unknown operation", {"op_b": 7}
    if call.a.ld * size % 16 == 0 and size < 16 and not by_pointer:
        yield "A is not aligned", {"a": replace(call.a, address=call.a.address + size)}
    if call.batch > 1 and not by_pointer:
        yield "another stride", {"a": replace(call.a, stride=call.a.stride + 8)}
    if call.batching or call.form == "lt":
        yield "another batch", {"batch": call.batch - 1}
    if call.form != "legacy":
        yield "no handle", {"has_handle": False}
        yield "scalars on the GPU", {"scalars_on_gpu": True}
    if not is_real and not by_pointer:
        yield "A is null", {"a": replace(call.a, address=0)}
        yield "D is A", {"c": replace(call.c, address=call.a.address), "d": replace(call.d, address=call.a.address)}
    if call.form in ("ex", "lt"):
        yield "B of another type", {"b": replace(call.b, dtype="f16" if call.b.dtype != "f16" else "bf16")}
        yield "sums in f16", {"compute": "f16", "scale_type": "f16"}
    if call.form == "lt":
        yield from changes_of_descriptors(call, vendor, is_real)
    else:
        yield from changes_of_handles(call, vendor)


def changes_of_handles(call, vendor):
    yield "another m", {"m": call.m - 1}
    yield "k is 0", {"k": 0}
    yield "n is negative", {"n": -call.n}
    if vendor is Amd:
        yield "a query of the workspace", {"is_size_query": True}
    if vendor is Amd and call.form == "ex":
        yield "a solution's index", {"algorithm": 1}
        yield "the other f16", {"flags": 4}
        yield "ldc is 0", {"c": replace(call.c, address=call.d.address - REGION, ld=0)}
    if vendor is Nvidia and call.form == "ex":
        yield "a named algorithm", {"algorithm": 3}
        yield "an unknown algorithm", {"algorithm": 1234}
        yield "pedantic sums", {"compute": "pedantic"}
    if vendor is Nvidia and call.form != "legacy":
        yield "the pedantic mode", {"math_mode": 2}
        yield "some of the SMs", {"sm_count": 4}
    if call.a.dtype == "f32" and call.compute == "f32" and call.form != "legacy":
        yield "TF32 where f32 was tuned", {"math_mode": vendor.TF32_MODE}


def changes_of_descriptors(call, vendor, is_real):
    yield "B does not fit", {"b": replace(call.b, rows=call.b.rows - 1)}
    yield "C does not fit", {"c": replace(call.c, columns=call.c.columns - 1)}
    yield "C is D with another ld", {"c": replace(call.d, ld=call.d.ld + 8)}
    yield "another epilogue", {"epilogue": 32 | call.epilogue & 4}
    yield "no epilogue at all", {"epilogue": 0}
    if vendor is Nvidia:
        yield "some of the SMs", {"attributes": {15: c_int32(4)}}
    if is_real:
        return
    yield "C is null", {"c": replace(call.c, address=0), "beta": 1 if vendor is Nvidia else call.beta}
    yield "a null bias", {"epilogue": call.epilogue & 2 | 4, "bias": 0}
    yield "a bias of another type", {"epilogue": call.epilogue & 2 | 4, "bias": call.b.address, "bias_type": "c128"}
    if vendor is Nvidia:
        yield "an attribute of a later version", {"attributes": {55: c_int32(1)}}
        yield "a scale", {"attributes": {17: c_int64(call.a.address)}}
        yield "an algorithm that does not fit", {"algorithm": -1}
        yield "an algorithm with too little workspace", {"algorithm": WORKSPACE_BYTES + 1}
    else:
        yield "a scale that cannot be read back", {"attributes": {8: c_int64(call.a.address)}}
        yield "a row-major D", {"d": replace(call.d, is_row_major=True)}


def content_for(call, start, numbers):
    """What the GPU's memory holds before the call. It also gives the call its scalars and its arrays of pointers."""

    def values(dtype, size):
        kind = np.dtype(NUMPY[dtype])
        part = np.zeros(1, kind).real.dtype if kind.kind == "c" else kind
        return np.array([-1, 0, 1], part)[numbers.integers(0, 3, size // part.itemsize)].view(np.uint8)

    content = np.zeros(WORKSPACE, np.uint8)
    content[:BIAS] = np.concatenate([values(each, REGION) for each in (call.a.dtype,) * 2 + (call.d.dtype,) * 2])
    content[BIAS:SCALARS] = values(call.bias_type or call.d.dtype, SCALARS - BIAS)
    scale = np.dtype(NUMPY[call.scale_type])
    scalars = [each if scale.kind == "c" else each.real for each in (call.alpha, call.beta)]
    content[SCALARS : SCALARS + 2 * scale.itemsize] = np.array(scalars, scale).view(np.uint8)
    first = start + SCALARS if call.scalars_on_gpu else content.ctypes.data + SCALARS
    call.scalars = first, first + scale.itemsize
    for place, name in enumerate("abcd" if call.batching == "pointers" else ""):
        matrix, at = getattr(call, name), POINTERS + 256 * place
        steps = numbers.permutation(3) if name in "ab" else np.arange(3)
        content[at : at + 24] = (matrix.address + steps * 1028).view(np.uint8)
        setattr(call, name, replace(matrix, address=start + at))
    return content


def main(name, folder, count):
    vendor, memory = {"nvidia": Nvidia, "amd": Amd}[name], Memory(name)
    library, pick, numbers = vendor(), random.Random(0), np.random.default_rng(0)
    index = stored.read_index(Path(folder))
    sizes = [(size.problem(table.type), size.baseline) for table in index.problems.values() for size in table.sizes]
    seen, served = Counter(), 0
    for number in range(int(count)):
        problem, baseline = sizes[number % len(sizes)]
        call, words = tuned_call(problem, vendor, memory.start, pick), []
        is_served = baseline.is_beaten if baseline else not index.device.present or index.version == 1
        for chance, changes in ((0.5, harmless_changes), (0.75, decisive_changes)):
            if pick.random() < chance:
                options = changes(call, vendor, *[library.own_calls() is None] * (changes is decisive_changes))
                word, change = min(options, key=lambda option: (seen[option[0]], pick.random()))
                call, is_served = replace(call, **change), is_served and changes is harmless_changes
                words.append(word)
        content, before = content_for(call, memory.start, numbers), library.own_calls()
        status, ours = memory.after(content, lambda call=call: library.make(call, directly=False))
        place = f"call {number}, {problem.type.name} {problem.label}, {words}: {call}"
        assert before is None or (library.own_calls() == before) == is_served, f"Served: {not is_served}; {place}"
        their_status, theirs = memory.after(content, lambda call=call: library.make(call, directly=True))
        assert status == their_status, f"Status {status}, and not {their_status}; {place}"
        as_results = (each.view(NUMPY[call.d.dtype]) for each in (ours, theirs))
        assert np.array_equal(ours, theirs) or np.array_equal(*as_results), f"Other results; {place}"
        assert not (is_served and np.array_equal(ours, content)), f"Nothing was written; {place}"
        seen.update([*words, *[f"served {call.form}", f"served {problem.type.name}"] * is_served, f"status {status}"])
        served += is_served
    print(json.dumps({"served": served, "seen": seen}))


if __name__ == "__main__":
    main(*sys.argv[1:])
