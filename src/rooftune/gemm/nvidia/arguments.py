"""The kernels' argument structures, field for field as in kernels/*.cuh.

They may change with the kernels: a library whose kernels are of other sources has them compiled again on loading.
"""

import ctypes
from ctypes import Structure, c_int32, c_int64, c_uint32, c_uint64
from functools import cache
from typing import Any

from rooftune.gemm.problem.definition import DType

TENSOR_MAP_BYTES = 128
_SCALARS = {DType.f32: ctypes.c_float, DType.f64: ctypes.c_double, DType.i32: c_int32}


def structure(name: str, *groups: tuple[Any, str]) -> type[Structure]:
    """Each group is a type and the names of the fields that have it."""
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    return type(name, (Structure,), {"_fields_": fields})


def padded(name: str, *groups: tuple[Any, str]) -> type[Structure]:
    """A structure that holds a tensor map, and so is rounded up to the alignment of one."""
    return structure(name, *groups, (ctypes.c_uint8 * (-ctypes.sizeof(structure(name, *groups)) % 64), "padding"))


Divisor = structure("Divisor", (c_uint32, "value multiplier shift"))
Schedule = structure(
    "Schedule",
    (c_int32, "items"),
    (Divisor, "tiles slices band_size band last_band"),
    (c_int32, "whole_bands tiles_x steps longer_parts step_gap"),
)
Tail = structure("Tail", (c_int32, "first"), (Divisor, "tiles"), (c_int32, "steps longer_parts extent_x extent_y"))
Operand = structure("Operand", (c_uint64, "first"), (c_int64, "ld stride"))
Source = structure("Source", (Divisor, "users"), (c_int32, "batched read_once"))
Factors = structure("Factors", (c_uint64, "first"), (c_int64, "step"))
Groups = structure(
    "Groups", (c_uint64, "ends tickets"), (c_int32, "count total"), (Divisor, "tile_x"), (c_int32, "tiles_y")
)
Counter = structure("Counter", (c_uint64, "value"))
BlockScales = structure("BlockScales", (c_uint64, "first"), (c_int64, "step k_step"))
Scaling = structure("Scaling", (c_uint64, "first"), (c_int64, "rows depth step k_step"))
Copy = structure(
    "Copy",
    (c_uint64, "source target"),
    (c_int64, "ld stride span target_ld step"),
    (Divisor, "rows columns"),
    (c_int32, "length lines pieces blocks transposes"),
)
Copies = structure("Copies", (Copy, "first second"))
View = structure("View", (c_uint64, "first"), (c_int64, "rows columns batches row_step column_step stride"))


def divisor(value: int) -> Structure:
    """Constants for which number * multiplier >> shift is number // value, for every number under 2**31."""
    value = max(value, 1)
    shift = 31 + (value - 1).bit_length()
    return Divisor(value, -(-(1 << shift) // value), shift)


def schedule(
    items: int, tiles_x: int, tiles_y: int, band: int, steps: int, slices: int = 1, parts: int = 1, step_gap: int = 1
) -> Structure:
    """By default, K is not split."""
    whole_bands, last_band = divmod(tiles_y, band)
    divisors = map(divisor, (tiles_x * tiles_y, slices, band * tiles_x, band, last_band))
    return Schedule(items, *divisors, whole_bands, tiles_x, *divmod(steps, parts), step_gap)


@cache
def result(compute: DType) -> type[Structure]:
    return structure(
        "Result",
        (c_uint64, "d c partials"),
        (c_int64, "ldd ldc stride_d stride_c"),
        (c_int32, "extent_x extent_y batches patches_x patches_y"),
        (_SCALARS[compute], "alpha beta"),
        (Factors, "factors_x factors_y"),
    )


@cache
def hopper(compute: DType) -> type[Structure]:
    fields = (
        (ctypes.c_uint8 * TENSOR_MAP_BYTES, "map_x map_y map_d"),
        (result(compute), "result"),
        (Schedule, "schedule"),
        (Divisor, "cluster_x cluster_y cluster_k"),
        (Source, "x y"),
        (c_int32, "stages aligned_d prefetch_steps start_next_early in_turns"),
        (Groups, "groups"),
        (BlockScales, "scales_x scales_y"),
        (Tail, "tail"),
    )
    return padded("HopperArguments", *fields)


@cache
def multistage(compute: DType) -> type[Structure]:
    return structure(
        "MultistageArguments", (Operand, "x y"), (result(compute), "result"), (Schedule, "schedule"), (c_int32, "k")
    )


@cache
def slices(compute: DType) -> type[Structure]:
    patches = (Divisor, "patches_x patches_y"), (c_int32, "patches count")
    return structure("Slices", (result(compute), "result"), *patches, (Schedule, "schedule"), (Tail, "tail"))
