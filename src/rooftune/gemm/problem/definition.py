"""What a GEMM computes: D = activation(alpha op(A) op(B) + beta C).

Matrices are column-major, as in BLAS and Tensile: the first index has stride 1. op(A) is m x k and op(B) is k x n.
With all of hipBLASLt's epilogue, of which a problem type may have any parts:

    E = alpha alpha_vector scale_a scale_b op(A) op(B) + beta scale_c C + bias
    D = scale_d activation(E)
"""

from enum import StrEnum
from itertools import product
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from rooftune.gemm.problem.epilogue import Epilogue, Extent
from rooftune.gemm.problem.indices import Axis, Indices, Tensor

SCALE_BLOCK = 128  # the values of K, and the most rows or columns, that share one of FP8's block scales
ALIGNMENT = 16  # bytes: no solution may ask more of an address, a leading dimension or a stride


class DType(StrEnum):
    bf16 = "bf16"
    f16 = "f16"
    f32 = "f32"
    f64 = "f64"
    i8 = "i8"
    i32 = "i32"
    e4m3 = "e4m3"  # FP8, as the Open Compute Project defines it
    tf32 = "tf32"  # f32 in memory, rounded to 11 significant bits before it is multiplied
    e5m2 = "e5m2"
    e4m3fnuz = "e4m3fnuz"  # FP8 as gfx942 has it, with another exponent bias and no negative zero
    e5m2fnuz = "e5m2fnuz"
    c64 = "c64"  # complex: a real and then an imaginary part, in f32
    c128 = "c128"

    @property
    def size(self) -> int:
        """In bytes."""
        return _SIZES[self]

    @property
    def code(self) -> str:
        """Tensile's letter."""
        return _CODES[self]

    @property
    def is_integer(self) -> bool:
        return self in (DType.i8, DType.i32)

    @property
    def is_fp8(self) -> bool:
        return self in FNUZ or self in FNUZ.values()

    @property
    def is_complex(self) -> bool:
        return self in _PARTS

    @property
    def part(self) -> "DType":
        """The type of a complex number's parts. A real type is its own."""
        return _PARTS.get(self, self)

    @property
    def flops_per_product(self) -> int:
        return 8 if self.is_complex else 2


class Activation(StrEnum):
    none = "none"
    relu = "relu"
    gelu = "gelu"  # the exact one, with erf
    silu = "silu"
    gelu_tanh = "gelu_tanh"  # the approximation that hipBLASLt and cuBLASLt call GELU
    sigmoid = "sigmoid"


class Grouping(StrEnum):
    """The index that a grouped GEMM divides among its groups, at places that only the GPU knows."""

    n = "n"  # Each group has its own A, and a range of the columns of B and D: the tokens of one expert.
    k = "k"  # Each group has its own D, and sums over a range of K: the gradient of one expert's weights.


_SIZES = dict(zip(DType, (2, 2, 4, 8, 1, 4, 1, 4, 1, 1, 1, 8, 16), strict=True))
_CODES = dict(zip(DType, ("B", "H", "S", "D", "I8", "I", "F8", "X", "B8", "F8N", "B8N", "C", "Z"), strict=True))
_PARTS = {DType.c64: DType.f32, DType.c128: DType.f64}
_TURNS = 0.6 + 0.8j, 0.8 - 0.6j  # of a complex problem's alpha and beta

FNUZ = {DType.e4m3: DType.e4m3fnuz, DType.e5m2: DType.e5m2fnuz}  # gfx942's counterpart of each standard FP8 type
_WIDER = (DType.bf16, DType.f16, DType.f32)
OUTPUTS = {  # the types of C and D that go with each type of A and B, the usual one first
    DType.bf16: (DType.bf16, DType.f32),
    DType.f16: (DType.f16, DType.f32),
    DType.f32: (DType.f32,),
    DType.f64: (DType.f64,),
    DType.i8: (DType.i32, DType.i8, DType.f16, DType.bf16),
    DType.tf32: (DType.f32,),
    **dict.fromkeys(FNUZ, (*_WIDER, *FNUZ)),
    **dict.fromkeys(FNUZ.values(), (*_WIDER, *FNUZ.values())),
    **{dtype: (dtype,) for dtype in _PARTS},
}


class ProblemType(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All that is fixed when a kernel is compiled. A new field needs a default, so that stored libraries open."""

    input: DType  # of A and B
    output: DType  # of C and D
    trans_a: bool
    trans_b: bool
    activation: Activation = Activation.none
    other_b: DType | None = None  # B's type where it is the other FP8 type than A's
    float_scalars: bool = False  # whether integer sums are scaled in f32 on their way to an integer D
    bias: DType | None = None  # a value for each row, beside C. A bias that can take the place of C is a C.
    aux: DType | None = None  # E, the activation's argument, which is stored with the strides of D
    scale_ab: bool = False  # FP8 inputs have these scales without it.
    scale_cd: bool = False
    alpha_vector: bool = False  # a factor for each row
    fast_sums: bool = False  # whether FP8 products are summed in the matrix units alone, which keep about 14 bits
    scale_blocks: tuple[int, int] | None = None  # the rows of op(A) and the columns of op(B) that share a block scale
    grouped: Grouping | None = None
    fused: Epilogue | None = None  # Its outputs take the place of D.
    conj_a: bool = False  # whether op(A) is conjugated, with or without a transposition
    conj_b: bool = False
    by_pointer: bool = False  # whether a launch takes, for each of A, B, C and D, a table of its matrices' addresses
    contraction: bool = False  # whether the operands are tensors, which `Problem.indices` describes

    @property
    def beyond_strided(self) -> list[str]:
        """In words, what sets it apart from a strided batch of real matrices."""
        kinds = {
            "complex numbers": self.input.is_complex,
            "batches by pointer": self.by_pointer,
            "contractions": self.contraction,
        }
        return [words for words, is_present in kinds.items() if is_present]

    @property
    def layouts(self) -> list["ProblemType"]:
        """The type with every op(A) and op(B) that a program may go on to use. A fused kernel has one place in it."""
        if self.fused:
            return [self]
        conjugates = (False, True) if self.input.is_complex else (False,)
        return [
            replace(self, trans_a=trans_a, trans_b=trans_b, conj_a=conj_a, conj_b=conj_b)
            for conj_a, conj_b, trans_a, trans_b in product(conjugates, conjugates, (False, True), (False, True))
        ]

    @property
    def products(self) -> int:
        """2 for a gated pair, which has a second A."""
        return self.fused.products if self.fused else 1

    @property
    def input_b(self) -> DType:
        return self.other_b or self.input

    @property
    def is_scaled(self) -> bool:
        """Whether each row of op(A) and each column of op(B) has a factor."""
        return self.input.is_fp8 or self.scale_ab

    @property
    def has_extras(self) -> bool:
        """Whether a call has more arrays than A, B, C and D."""
        return bool(self.is_scaled or self.bias or self.aux or self.scale_cd or self.alpha_vector)

    @property
    def is_plain(self) -> bool:
        """Whether PyTorch's mm computes it: one floating-point type throughout, with no scales or activation."""
        return self.input.size == self.output.size > 1 and not (self.epilogue or self.grouped)

    @property
    def has_baseline(self) -> bool:
        """Whether `tune` compares it with the vendor's library, which is spared a bias and an activation."""
        rest = replace(self, bias=None, activation=Activation.none)
        return self.input.size > 1 and not (rest.epilogue or self.grouped)

    @property
    def compute(self) -> DType:
        """The type of the sums, across split K too."""
        if self.input.is_complex or self.input == DType.f64:
            return self.input
        return DType.i32 if self.input.is_integer else DType.f32

    @property
    def scalar(self) -> DType:
        """The type of alpha, beta and the scales, in which the epilogue computes."""
        is_float = self.input.is_integer and (self.float_scalars or not self.output.is_integer)
        return DType.f32 if is_float else self.compute

    @property
    def epilogue(self) -> list[str]:
        """Its parts, in words."""
        parts = {
            "block scales" if self.scale_blocks else "scales of A and B": self.is_scaled,
            "scales of C and D": self.scale_cd,
            "an alpha vector": self.alpha_vector,
            "alpha and beta in f32": self.float_scalars,
            f"a bias in {self.bias}": self.bias,
            f"an auxiliary output in {self.aux}": self.aux,
            self.activation.value: self.activation != Activation.none,
            "a fused epilogue": self.fused,
        }
        return [words for words, is_present in parts.items() if is_present]

    @property
    def contradiction(self) -> str:
        """Why no kernel of any vendor has this type, or nothing."""
        if self.input not in OUTPUTS:
            return f"{self.input} is not an input type that rooftune tunes"
        if self.output not in OUTPUTS[self.input]:
            return f"{self.output} is not an output type for {self.input}, which has {', '.join(OUTPUTS[self.input])}"
        if self.other_b and {self.input, self.other_b} not in (set(FNUZ), set(FNUZ.values())):
            return f"rooftune lacks operands of two types, {self.input} and {self.other_b}"
        if (self.conj_a or self.conj_b) and not self.input.is_complex:
            return f"{self.input} has no conjugate"
        if self.by_pointer and self.contraction:
            return "rooftune lacks contractions with batches by pointer"
        if self.beyond_strided and (others := self.epilogue + ["groups"] * bool(self.grouped)):
            return f"rooftune lacks {self.beyond_strided[0]} with {others[0]}"
        if self.scalar != DType.f32 and (self.is_scaled or self.scale_cd or self.alpha_vector):
            return f"rooftune lacks scales in {self.scalar}"
        if self.scalar.is_integer and self.activation not in (Activation.none, Activation.relu):
            return f"the activation {self.activation} is not one for integers"
        for role, dtype in (("a bias", self.bias), ("an auxiliary output", self.aux)):
            if dtype and dtype not in (self.scalar, self.output, *(_WIDER if self.scalar == DType.f32 else ())):
                return f"rooftune lacks {role} in {dtype} for {self.input} to {self.output}"
        return self._contradiction_of_kind

    @property
    def _contradiction_of_kind(self) -> str:
        if (self.fast_sums or self.scale_blocks) and not self.input.is_fp8:
            return f"fast sums and block scales are for FP8, and not for {self.input}"
        if self.scale_blocks and (self.fast_sums or not set(self.scale_blocks) <= {1, SCALE_BLOCK}):
            return f"a block scale covers 1 or {SCALE_BLOCK} rows or columns, and needs sums that are not fast"
        if (self.fused or self.grouped) and not self.input.size == self.output.size == 2:
            return f"rooftune lacks {'a fused epilogue' if self.fused else 'groups'} for {self.input} to {self.output}"
        if (self.fused or self.grouped) and len(self.epilogue) > bool(self.fused):
            return f"rooftune lacks {' with '.join(['groups'] * bool(self.grouped) + self.epilogue[::-1])}"
        if self.fused and self.grouped == Grouping.k:
            return "rooftune lacks a fused epilogue with groups along K"
        if self.fused and self.grouped and any(each.extent == Extent.per_column for each in self.fused.outputs):
            return "rooftune lacks reductions of columns with groups"
        return self.fused.contradiction if self.fused else ""

    @property
    def layout(self) -> str:
        """BLAS's letters, where C is the conjugate transpose. R is the conjugate alone, as in OpenBLAS."""
        return "NTRC"[self.trans_a + 2 * self.conj_a] + "NTRC"[self.trans_b + 2 * self.conj_b]

    @property
    def name(self) -> str:
        return self.tensile_name(batched=True, use_beta=True)

    def tensile_name(self, *, batched: bool, use_beta: bool) -> str:
        """Such as Cijk_Alik_Bljk_SB, or Cijk_Ailk_Bjlk_BBS_BH."""
        summed, batch = ("l", "k") if batched else ("k", "")
        a = f"{summed}i" if self.trans_a else f"i{summed}"
        b = f"j{summed}" if self.trans_b else f"{summed}j"
        return self.named(f"ij{batch}", a + batch, b + batch, use_beta=use_beta) + "_TC" * self.contraction

    def named(self, c: str, a: str, b: str, *, use_beta: bool) -> str:
        """Tensile's name, with these letters for the indices of each tensor."""
        beta = "B" if use_beta else ""
        inputs = self.input.code.removesuffix("N") + self.other_b.code if self.other_b else self.input.code
        if self.input == self.output == self.compute:
            types = f"{self.input.code}{beta}"
        else:
            types = f"{inputs}{self.output.code}{self.scalar.code}_{beta}H"
        parts = [
            self.bias and f"Bias{self.bias.code}",
            self.aux and f"Aux{self.aux.code}",
            self.activation != Activation.none and self.activation.upper(),
            self.scale_ab and "SAB",
            self.scale_cd and "SCD",
            self.alpha_vector and "SAV",
            self.fast_sums and "Fast",
            self.scale_blocks and "Blocks{}x{}".format(*self.scale_blocks),
            self.grouped and f"Grouped{self.grouped.upper()}",
            self.fused and self.fused.name,
            self.by_pointer and "GB",  # Tensile calls such a batch general.
        ]
        tensors = f"C{c}_A{a}{'C' * self.conj_a}_B{b}{'C' * self.conj_b}"
        return "_".join([tensors, types, *(part for part in parts if part)])


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether elements may share an address. No slice, transpose or reversal of a packed array does."""
    reach = 0
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False


class Matrix(Struct, frozen=True):
    """Where a batch of matrices lies in memory. All figures count elements."""

    dtype: DType
    rows: int
    columns: int
    batch: int
    ld: int
    stride: int
    offset: int

    @property
    def span(self) -> int:
        """The number of elements from the first to the last, inclusive."""
        if not (self.rows and self.columns and self.batch):
            return 0
        return self.rows + (self.columns - 1) * self.ld + (self.batch - 1) * self.stride

    @property
    def bytes(self) -> int:
        """The size of its distinct elements: a column or a matrix that is repeated by a stride of 0 counts once."""
        columns = self.columns if self.ld else min(self.columns, 1)
        batch = self.batch if self.stride else min(self.batch, 1)
        return self.rows * columns * batch * self.dtype.size

    @property
    def overlaps_itself(self) -> bool:
        return self.span > 0 and overlaps_itself((self.rows, self.columns, self.batch), (1, self.ld, self.stride))

    @property
    def alignment(self) -> int:
        """The largest power of two, in bytes and up to ALIGNMENT, that divides the address of every column."""
        steps = self.offset | (self.ld if self.columns > 1 else 0) | (self.stride if self.batch > 1 else 0)
        bits = steps * self.dtype.size | ALIGNMENT
        return bits & -bits


class Problem(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One call. `Problem.of` fills in the usual leading dimensions and strides.

    Any size may be 0. Inputs may overlap themselves: a stride of 0 shares one matrix among the batch, and ldc = 0
    repeats one column, as a bias does. C may be the very memory of D, with the same ld and stride. Where beta is 0, C
    is never read.

    A fused or grouped problem has alpha 1 and beta 0. A grouped one's batch is the number of groups, and its grouped
    index counts all groups together. Without groups, a fused one has one matrix.

    In a batch by pointer, the strides and offsets only say where tuning puts the matrices. In a contraction, `indices`
    takes the place of the leading dimensions and strides.
    """

    type: ProblemType
    m: int
    n: int
    k: int
    batch: int
    lda: int
    ldb: int
    ldc: int
    ldd: int
    stride_a: int  # elements from one matrix of the batch to the next
    stride_b: int
    stride_c: int
    stride_d: int
    offset_a: int = 0  # elements from an aligned address to the first element
    offset_b: int = 0
    offset_c: int = 0
    offset_d: int = 0
    alpha: float = 1.0  # whole numbers for integer types
    beta: float = 0.0
    stride_bias: int = 0
    skew: int = 50  # how the sizes of groups vary while they are tuned: their standard deviation, in % of their mean
    indices: Indices | None = None

    @classmethod
    def of(cls, type: ProblemType, m: int, n: int, k: int, batch: int = 1, **given: float) -> Self:
        """A problem with packed matrices, but for the fields that are given."""
        shapes = {"a": (k, m) if type.trans_a else (m, k), "b": (n, k) if type.trans_b else (k, n)}
        for name, (rows, columns) in (shapes | {"c": (m, n), "d": (m, n)}).items():
            ld = given.setdefault(f"ld{name}", max(rows, 1))
            given.setdefault(f"stride_{name}", ld * columns)
        return cls(type=type, m=m, n=n, k=k, batch=batch, **given)  # type: ignore[arg-type]

    def with_bias(self) -> Self:
        """The same problem, with one column of C that is added to every column of the result."""
        return replace(self, ldc=0, stride_c=0, beta=self.beta or 1.0)

    @property
    def epilogue(self) -> list[str]:
        """Its parts in words, with a bias that takes the place of C."""
        return ["a bias"] * bool(self.beta and not self.ldc) + self.type.epilogue

    @property
    def a(self) -> Matrix:
        """A as it is stored, before op."""
        rows, columns = (self.k, self.m) if self.type.trans_a else (self.m, self.k)
        batch = 1 if self.type.grouped == Grouping.k else self.batch
        return Matrix(self.type.input, rows, columns, batch, self.lda, self.stride_a, self.offset_a)

    @property
    def b(self) -> Matrix:
        rows, columns = (self.n, self.k) if self.type.trans_b else (self.k, self.n)
        batch = 1 if self.type.grouped else self.batch
        return Matrix(self.type.input_b, rows, columns, batch, self.ldb, self.stride_b, self.offset_b)

    @property
    def c(self) -> Matrix:
        return Matrix(self.type.output, self.m, self.n, self.results, self.ldc, self.stride_c, self.offset_c)

    @property
    def d(self) -> Matrix:
        return Matrix(self.type.output, self.m, self.n, self.results, self.ldd, self.stride_d, self.offset_d)

    @property
    def matrices(self) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        return self.a, self.b, self.c, self.d

    def tensor(self, name: str) -> Tensor:
        """Where the elements of op(A), op(B), C or D lie, for the names a, b, c and d."""
        if self.indices:
            return self.indices.tensor(name)
        matrix: Matrix = getattr(self, name)
        sides = [(Axis(matrix.rows, 1),), (Axis(matrix.columns, matrix.ld),)]
        rows, columns = reversed(sides) if name in "ab" and getattr(self.type, f"trans_{name}") else sides
        return Tensor(rows, columns, (Axis(matrix.batch, matrix.stride),))

    @property
    def scalars(self) -> tuple[Any, Any]:
        """The alpha and beta of validation. Complex ones, but for 1, are turned so that both of their parts count."""
        if not self.type.input.is_complex:
            return self.alpha, self.beta
        alpha, beta = (
            1 if size == 1 else size * turn for size, turn in zip((self.alpha, self.beta), _TURNS, strict=True)
        )
        return complex(alpha), complex(beta)

    @property
    def results(self) -> int:
        """The number of matrices in D."""
        return min(self.batch, 1) if self.type.grouped == Grouping.n else self.batch

    @property
    def outputs(self) -> int:
        return self.m * self.n * self.results

    @property
    def flops(self) -> int:
        products = self.m * self.n * self.k * (1 if self.type.grouped else self.batch) * self.type.products
        return self.type.input.flops_per_product * products

    @property
    def bytes(self) -> int:
        """The least memory traffic: A and B are read once, C is read unless beta is 0, and D is written once."""
        if fused := self.type.fused:
            return self.a.bytes * fused.products + self.b.bytes + fused.bytes(self.n, self.m)
        aux = self.outputs * self.type.aux.size if self.type.aux else 0
        return self.a.bytes + self.b.bytes + (self.c.bytes if self.beta else 0) + self.d.bytes + aux

    @property
    def label(self) -> str:
        """The size as messages show it: M x N x K."""
        if self.type.grouped:
            return f"{self.m}x{self.n}x{self.k} in {self.batch} groups"
        equation = f" ({self.indices.equation})" if self.indices and self.indices.equation else ""
        return f"{self.m}x{self.n}x{self.k}" + (f" batch {self.batch}" if self.batch != 1 else "") + equation
