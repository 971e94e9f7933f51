"""Epilogues for tests: those of transformers, seeded random ones, and their meaning in NumPy."""

import math

import ml_dtypes
import numpy as np

from rooftune.gemm.problem.epilogue import LEAVES, OPERATIONS, Extent, Reduction
from rooftune.gemm.problem.epilogue_builder import Builder, Stored

BLOCKS = {
    "swiglu": "return ab, ab2, silu(ab) * ab2",
    "swiglu backward": "gate: tile; up: tile; return silu_backward(ab * up, gate), ab * silu(gate)",
    "gelu": "bias: per_column; h = ab + bias; return h, gelu(h)",
    "gelu backward": "h: tile; d = gelu_backward(ab, h); return d, column_sum(d)",
    "tanh gelu": "h: tile; return gelu_tanh(ab), gelu_tanh_backward(ab, h)",
    "residual": "x: tile[f32]; w: per_column; y = x + ab; return f32(y), y * w, row_sum(y ** 2)",
    "loss": "label: per_row[i32]; return ab, row_logsumexp(ab), row_sum(where(column == label, ab, 0))",
}
TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "i32": np.int32}
MEANINGS = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh", "add", "less", "less_equal", "equal")},
    **{name: lambda x, name=name: x.astype(np.float32).astype(TYPES[name]) for name in ("bf16", "f16")},
    "neg": np.negative,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}
_REDUCTIONS = {Reduction.sum: np.sum, Reduction.max: np.max, Reduction.logsumexp: np.logaddexp.reduce}


def evaluate(epilogue, products, operands):
    """The outputs in f64, before they are rounded to their types."""
    shape, values = products[0].shape, []
    with np.errstate(all="ignore"):
        for step in epilogue.steps:
            if step.operation == "operand":
                value = np.asarray(operands[int(step.number)])
                value = value.reshape(-1, 1) if epilogue.operands[int(step.number)].extent == Extent.per_row else value
            elif step.operation == "product":
                value = products[int(step.number)]
            elif step.operation in LEAVES:
                value = np.arange(shape[1]) if step.operation == "column" else np.float32(step.number)
            else:
                value = MEANINGS[step.operation](*(values[each] for each in step.inputs))
            values.append(np.broadcast_to(np.asarray(value).astype(np.float64), shape))
        return [
            _REDUCTIONS[each.reduction](values[each.step], axis=int(each.extent == Extent.per_row))
            if each.reduction
            else values[each.step]
            for each in epilogue.outputs
        ]


def random_epilogue(pick, steps=10):
    """Its first output depends on every step, and the arguments of roots and logarithms are positive."""
    builder = Builder()
    leaves = [builder.apply("column") * 0.01, builder.constant(pick.choice((-1.5, 0.25, 3)))]
    leaves += [builder.product(1)] * (pick.random() < 0.3)
    for _ in range(pick.randint(0, 4)):
        leaves.append(builder.operand(pick.choice(list(Extent)), pick.choice(("bf16", "f16", "f32"))))
    chain = [builder.product()]
    for operation in pick.choices([name for name in OPERATIONS if name not in LEAVES], k=steps):
        others = pick.choices(leaves + chain, k=OPERATIONS[operation][0] - 1)
        last = chain[-1]
        if operation in ("log", "sqrt", "rsqrt"):
            last = last.apply("abs") + 0.5
        elif operation == "exp":
            last = last.apply("min", 2)
        elif operation == "div":
            others = [others[0].apply("abs") + 0.5]
        chain.append(last.apply(operation, *others) + pick.choice(leaves + chain[:1]))
    forms = [(Extent.tile, None)] * 2 + [(Extent.per_row, each) for each in Reduction]
    forms += [(Extent.per_column, Reduction.sum), (Extent.per_column, Reduction.max)]
    values = [chain[-1], *pick.choices(chain, k=pick.randint(0, 3))]
    return builder.epilogue([Stored(each, pick.choice(("bf16", "f16", "f32")), *pick.choice(forms)) for each in values])
