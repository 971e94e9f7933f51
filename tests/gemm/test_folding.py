"""The kernel's folded program means what the epilogue does. Its statements are run here as Python, in f64."""

import math
import random
import re

import numpy as np
import pytest
from gemm.programs import MEANINGS, evaluate

from rooftune.gemm.nvidia.fused.program import program_macros
from rooftune.gemm.problem.definition import DType
from rooftune.gemm.problem.epilogue_builder import Builder, Stored
from rooftune.gemm.problem.epilogue_text import parse

FUNCTIONS = {f"step_{name}": meaning for name, meaning in MEANINGS.items()} | {
    "f32": float,
    "power_of_two": np.exp2,
    "reciprocal": np.reciprocal,
    "normal_cdf": lambda x: (1 + MEANINGS["erf"](x / math.sqrt(2))) / 2,
}
PRODUCT = np.linspace(-3, 3, 37).reshape(1, -1)


def statements(epilogue):
    program = program_macros(epilogue, DType.bf16, is_reference=False).partition("#define PROGRAM")[2]
    return re.findall(r"(\S+ = .*);", program)


def folded_outputs(epilogue):
    names = FUNCTIONS | {"ab": [PRODUCT], "out": {}}
    with np.errstate(all="ignore"):
        exec("\n".join(statements(epilogue)), names)
    return [np.broadcast_to(each, PRODUCT.shape) for each in names["out"].values()]


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_of_constants_and_activations(seed):
    pick = random.Random(seed)
    for _ in range(50):
        builder = Builder()
        values = [builder.product()]
        for operation in pick.choices(["neg", "erf", "tanh", "sigmoid", "exp", *["mul", "add", "sub", "div"] * 2], k=9):
            constant = builder.constant(pick.choice((0.5, -1, 1, 2, 0.70710678, -3, 1e-3, 300)))
            inputs = [values[-1].apply("tanh") if operation == "exp" else values[-1]]
            if operation in ("mul", "add", "sub"):
                inputs = pick.sample([*inputs, pick.choice([constant, constant, *values])], 2)
            elif operation == "div":
                inputs = pick.choice([[*inputs, constant], [constant, inputs[0].apply("abs") + 1]])
            values.append(inputs[0].apply(operation, *inputs[1:]))
        epilogue = builder.epilogue([Stored(each, "f32") for each in (values[-1], pick.choice(values))])
        for found, expected in zip(folded_outputs(epilogue), evaluate(epilogue, [PRODUCT], []), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * max(1, abs(expected).max()))


@pytest.mark.parametrize(
    "text", ["(ab * 0.5) * (erf(ab * 0.7071067811865476) + 1)", "gelu(ab)", "(ab * 0.5) * (tanh(ab / 3) + 1)"]
)
def test_the_halves_and_ones_of_gelu_cancel(text):
    constants = re.findall(r"f32\((.*?)\)", " ".join(statements(parse(text, "bf16"))))
    assert list(map(float, constants)) == pytest.approx([-2 / 3 / math.log(2)] * ("tanh" in text))
