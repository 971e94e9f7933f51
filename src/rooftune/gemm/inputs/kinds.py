"""The columns of a row that ask for another kind of GEMM: conjugates, pointers, groups, FP8's sums, an epilogue."""

import re
from collections.abc import Mapping
from typing import Any, cast

from msgspec.structs import replace

from rooftune.errors import RooftuneError
from rooftune.gemm.inputs.groups import MAX_SKEW, Unsupported
from rooftune.gemm.inputs.words import CONJUGATED, value_of
from rooftune.gemm.problem.definition import Activation, Grouping, Problem, ProblemType
from rooftune.gemm.problem.epilogue import Element
from rooftune.gemm.problem.epilogue_text import parse

Fields = Mapping[str, Any]
_WORDS = re.compile(r"[\w+ -]*")
_OFF = re.compile(r"-|0|no?|none|false|off|default|identity")


def with_kind(kind: ProblemType, row: Fields) -> ProblemType:
    conj_a, conj_b = (
        kind.input.is_complex and bool(row.get(f"trans_{name}", 0) & CONJUGATED or row.get(f"conj_{name}"))
        for name in "ab"
    )
    kind = replace(
        kind,
        conj_a=conj_a,
        conj_b=conj_b,
        by_pointer=row.get("pointers", False),
        contraction=is_contraction(row),
        fast_sums=kind.input.is_fp8 and row.get("fast_sums", False) and not row.get("scale_blocks"),
        scale_blocks=row.get("scale_blocks") or None,
        grouped=_grouping(row),
    )
    return _with_epilogue(kind, str(row["epilogue"]).strip()) if "epilogue" in row else kind


def is_contraction(row: Fields) -> bool:
    """Beside m, n and k and with no extents, an equation is only a label."""
    return "einsum" in row and ("extents" in row or not row.keys() >= {"m", "n", "k"})


def sized_by_kind(kind: ProblemType, row: Fields) -> dict[str, Any]:
    """The row with its batch, and with alpha and beta as real numbers of the same size."""
    sized = {"batch": 1, **row}
    if kind.grouped:
        if sized["batch"] not in (1, row["groups"]):
            raise Unsupported(
                f"batch is {row['batch']} and groups is {row['groups']}, but rooftune lacks batches of groups."
            )
        sized["batch"] = row["groups"]
    for name in ("alpha", "beta") if kind.input.is_complex else ():
        if imaginary := row.get(f"{name}_imag"):
            sized[name] = abs(complex(row.get(name, name == "alpha"), imaginary))
    return sized


def fitted_to_kind(problem: Problem, row: Fields) -> Problem:
    kind = problem.type
    if (kind.fused or kind.grouped) and (problem.alpha, problem.beta) != (1, 0):
        raise Unsupported(f"rooftune lacks an alpha or a beta with {'groups' if kind.grouped else 'a fused epilogue'}.")
    if kind.fused and not kind.grouped and problem.batch != 1:
        raise Unsupported("rooftune lacks a batch with a fused epilogue.")
    if not kind.grouped or "skew" not in row:
        return problem
    if not (text := str(row["skew"])[:40]).isdecimal() or int(text) > MAX_SKEW:
        raise RooftuneError(f'skew is "{text}", but must be a whole number from 0 to {MAX_SKEW}.')
    return replace(problem, skew=int(text))


def _grouping(row: Fields) -> Grouping | None:
    """The letter n also means no, so it asks for groups only together with their number."""
    grouped, groups = row.get("grouped"), row.get("groups", 0)
    if grouped in ("k", True) and not groups:
        raise RooftuneError("grouped is set, but groups is not. Give the number of groups in a column groups.")
    if grouped is False and groups > 1:
        raise RooftuneError(f"groups is {groups}, but grouped says no. Set grouped to n or k.")
    return None if groups < (1 if grouped else 2) else Grouping.k if grouped == "k" else Grouping.n


def _with_epilogue(kind: ProblemType, text: str) -> ProblemType:
    """A mere word is an activation, and anything else a program."""
    if _OFF.fullmatch(text.lower()):
        return kind
    if _WORDS.fullmatch(text) and not text.startswith("return"):
        activation = value_of("epilogue", "activation", text)
        if kind.activation not in (Activation.none, activation):
            raise RooftuneError(f"epilogue is {text} and activation is {kind.activation}. Give only one of them.")
        return replace(kind, activation=activation)
    if not kind.input.size == kind.output.size == 2:
        raise Unsupported(f"rooftune lacks a fused epilogue for {kind.input} to {kind.output}.")
    return replace(kind, fused=parse(text, cast(Element, kind.output.value)))
