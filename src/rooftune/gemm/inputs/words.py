"""What the cells of a list or a log mean: the words that people, PyTorch and the BLAS libraries have for each value."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from rooftune.errors import RooftuneError
from rooftune.gemm.inputs.groups import Unsupported
from rooftune.gemm.problem.definition import SCALE_BLOCK, Activation, DType

WHOLE_NUMBERS = (
    "m",
    "n",
    "k",
    "batch",
    "lda",
    "ldb",
    "ldc",
    "ldd",
    "groups",
    *(f"stride_{name}" for name in (*"abcd", "bias")),
)
REAL_NUMBERS = ("alpha", "beta", "alpha_imag", "beta_imag")
TRANSPOSED, CONJUGATED = 1, 2  # the bits of trans_a and trans_b
TYPE_FIELDS = ("dtype", "a_type", "b_type", "c_type", "out_dtype", "compute_type")

_FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0", "none"), False)
_ANY_FP8 = {"fp8": DType.e4m3, "f8": DType.e4m3, "float8": DType.e4m3, "bf8": DType.e5m2}
_OTHER_NAMES = {
    DType.bf16: "bfloat16 16bf",
    DType.f16: "fp16 float16 half h 16f",
    DType.f32: "fp32 float32 float single s 32f",
    DType.f64: "fp64 float64 double d 64f",
    DType.tf32: "xf32 x 32f_fast_tf32 32f_fast_xf32 32xf",
    DType.i8: "int8 8i",
    DType.i32: "int32 32i",
    DType.e4m3: "float8_e4m3fn float8_e4m3 fp8_e4m3 e4m3fn 8f_e4m3",
    DType.e5m2: "float8_e5m2 fp8_e5m2 8f_e5m2",
    DType.e4m3fnuz: "float8_e4m3fnuz f8_fnuz 8f_e4m3_fnuz",
    DType.e5m2fnuz: "float8_e5m2fnuz bf8_fnuz 8f_e5m2_fnuz",
    DType.c64: "complex64 cfloat c f32_c c_32f complexfloat c10::complex<float> complex<float> cf32",
    DType.c128: "complex128 cdouble z f64_c c_64f complexdouble c10::complex<double> complex<double> cf64",
}
_DTYPES = _ANY_FP8 | {name: dtype for dtype, names in _OTHER_NAMES.items() for name in (dtype.value, *names.split())}
_AFFIXES = re.compile(
    r"^((torch|np|numpy|jnp|tl)\.|(cuda_|hip_)?r_|(cuda_|hip_)(?=c_)|(cublas_)?compute_|c_(?=[fxi]))|_r$|_pedantic$"
)
_LACKING_TYPES = {
    "a complex type other than c64 and c128": re.compile(r".*complex.*|\w+_c|c_\d+\w+|c32|chalf"),
    "a type": re.compile(r"(mx|nv)\w+|b?fp?[46]\w*|float[468]_\w+|u?int\d+|[iu]\d+|e\dm\d\w*|\d+[fiu]\w*|f32_\w+"),
}
_ACTIVATIONS = {each.value: each for each in Activation} | {"swish": Activation.silu, "gelu_new": Activation.gelu_tanh}
_LACKING_ACTIVATIONS = re.compile(
    r"clamp|tanh|abs|exp|epilogue.*|.*(bias|residual).*|\w+(relu|gelu|glu)|(relu|gelu)\w+|elu|mish"
)
_SCALES = _FLAGS | dict.fromkeys(("2", "s", "v", "scalar", "vector", "tensorwise", "rowwise", "f32"), True)
_OPERATIONS = {"n": 0, "t": TRANSPOSED, "c": TRANSPOSED | CONJUGATED}
_BLOCKS = {f"{m}x{n}": (m, n) for m in (1, SCALE_BLOCK) for n in (1, SCALE_BLOCK)}
_CHOICES: dict[str, tuple[Mapping[str, Any], str]] = {  # The meanings of a field's words, and the words to suggest.
    **dict.fromkeys(
        ("trans_a", "trans_b"), (_FLAGS | _OPERATIONS | {"r": CONJUGATED}, "N or T, or C for complex types")
    ),
    "layout": ({a + b: (_OPERATIONS[a], _OPERATIONS[b]) for a in "ntc" for b in "ntc"}, "NN, NT, TN or TT"),
    **dict.fromkeys(("bias", "aux", "alpha_vector", "conj_a", "conj_b", "fast_sums"), (_FLAGS, "yes or no")),
    "pointers": (_FLAGS | {"strided": False, "pointer_array": True}, "yes or no"),
    "grouped": (_FLAGS | {"n": "n", "k": "k"}, "n or k"),
    "scale_blocks": (_BLOCKS | dict.fromkeys(("no", "none", "0"), False), f"one of {', '.join(_BLOCKS)}"),
    **{f"scale_{matrix}": (_SCALES, "no, scalar or vector") for matrix in "abcd"},
    "activation": (_ACTIVATIONS, f"one of {', '.join(Activation)}"),
    **dict.fromkeys(TYPE_FIELDS, (_DTYPES, f"one of {', '.join(DType)}")),
}


def value_of(column: str, field: str, cell: Any) -> Any:
    if field in _CHOICES:
        return _meaning(column, field, str(cell))
    if not isinstance(cell, str) or field not in (*WHOLE_NUMBERS, *REAL_NUMBERS):
        return cell
    is_whole = field in WHOLE_NUMBERS
    try:
        return int(re.sub(r",(?=\d{3}(,|$))|\.00?$", "", cell[:40])) if is_whole else float(cell.replace(".nan", "nan"))
    except ValueError:
        raise RooftuneError(f'{column} is "{cell[:40]}", but must be a {"whole " * is_whole}number.') from None


def dtype_of(column: str, cell: str) -> DType:
    found: DType = _meaning(column, "dtype", cell)
    return found


def is_any_fp8(cell: object) -> bool:
    """Whether the word leaves open which kind of FP8 it is. hipBLASLt's f8_r is the one that the GPU has."""
    return _plain(str(cell)) in _ANY_FP8


def field_named_by(word: str) -> str | None:
    """The field that a word gives in a line without columns, such as bf16 or TN."""
    plain = _plain(word)
    if len(plain) < 2 or plain.isdecimal() or plain == "none":
        return None
    if plain in _DTYPES or any(pattern.fullmatch(plain) for pattern in _LACKING_TYPES.values()):
        return "dtype"
    return next((field for field in ("layout", "activation") if plain in _CHOICES[field][0]), None)


@lru_cache(maxsize=1024)
def _meaning(column: str, field: str, cell: str) -> Any:
    (meanings, allowed), plain = _CHOICES[field], _plain(cell).removesuffix(".0")  # pandas saves a flag as 1.0.
    if (meaning := meanings.get(plain)) is not None:
        # What hipBLASLt calls gelu, in a column of this name, is the approximation.
        return Activation.gelu_tanh if (column, meaning) == ("activation_type", Activation.gelu) else meaning
    if what := _lacking(field, plain):
        raise Unsupported(f"{column} is {cell[:40]}, {what} that rooftune lacks.")
    raise RooftuneError(f'{column} is "{cell[:40]}", but must be {allowed}.')


def _lacking(field: str, plain: str) -> str:
    if field in TYPE_FIELDS:
        return next((what for what, pattern in _LACKING_TYPES.items() if pattern.fullmatch(plain)), "")
    if field == "pointers" and plain in ("2", "grouped"):
        return "a grouped GEMM with free sizes for each group"
    if field.startswith("scale_") and re.fullmatch(r"\d+(x\d+)?|(b|vec|mx).*", plain):
        return "a kind of block scaling"
    return "an epilogue" if field == "activation" and _LACKING_ACTIVATIONS.fullmatch(plain) else ""


def _plain(word: str) -> str:
    """A word without the affixes in torch.float32, rocBLAS's f32_r and CUDA_R_32F."""
    return _AFFIXES.sub("", word[:60].lower())
