"""The launches that Nsight Compute measured, from whichever of its files, and how they become a recording."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from rooftune.errors import RooftuneError
from rooftune.hardware.nvidia import rated_ceilings
from rooftune.importers.reader import ReadOptions
from rooftune.names import demangle
from rooftune.run.info import FORMAT_VERSION, Device, RunInfo
from rooftune.run.recording import Recording

MAX_SUMMARY_VALUES = 50_000_000
"""The limit for launches times metrics, where a summary is spread over its launches."""

DEVICE_NAME = "device__attribute_display_name"
DURATION = "gpu__time_duration.sum"
CAPABILITY = re.compile(r"(\d+)[.,]?(\d?)0*([eE]\+?0+)?")  # A spreadsheet turns 9.0 into 9, and 8.6 into 8,6.

_PROPERTIES = {  # the device attribute, and what it is divided by
    "sm_count": ("multiprocessor_count", 1),
    "clock_mhz": ("clock_rate", 1000),
    "memory_clock_mhz": ("memory_clock_rate", 1000),
    "memory_bus_bits": ("global_memory_bus_width", 1),
    "l2_bytes": ("l2_cache_size", 1),
    "max_warps_per_sm": ("max_warps_per_multiprocessor", 1),
    "max_blocks_per_sm": ("max_blocks_per_multiprocessor", 1),
    "registers_per_sm": ("max_registers_per_multiprocessor", 1),
    "shared_bytes_per_sm": ("max_shared_memory_per_multiprocessor", 1),
    "reserved_shared_bytes_per_block": ("reserved_shared_memory_per_block", 1),
}
_TIME_PREFIXES = {"n": 1.0, **dict.fromkeys("u\u00b5\u03bc", 1e3), "m": 1e6, "": 1e9}
_NANOSECONDS = {prefix + name: factor for prefix, factor in _TIME_PREFIXES.items() for name in ("s", "second")}
_PREFIXED = re.compile(r"([KMGTP])(i?)(byte|B|[hH]z|cycle|inst|sector|request|thread|warp)")


@dataclass
class Launch:
    """`numbers` and `words` have the names of the CSV pages' columns."""

    numbers: dict[str, int | None]
    words: dict[str, str]
    counters: dict[str, float] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many launches a row of a summary stands for."""
        return max(self.numbers.get("Invocations") or 1, 1)


def recording_of(path: Path, launches: Sequence[Launch], options: ReadOptions, notes: list[str]) -> Recording:
    devices = {launch.words.get("Device", ""): launch for launch in launches}
    numbered = {
        name: int(name) if re.fullmatch("[0-9]{1,9}", name) else position for position, name in enumerate(devices)
    }
    info = RunInfo(format_version=FORMAT_VERSION, source="ncu", complete=True, notes=notes)
    info.devices = [_device(numbered[name], launch, options) for name, launch in devices.items()]
    rows = [_dispatch(launch) | {"device": numbered[launch.words.get("Device", "")]} for launch in launches]
    every = dict.fromkeys(chain.from_iterable(launch.counters for launch in launches))
    names = [name for name in every if not name.startswith("device__")]
    values = {name: pa.array([launch.counters.get(name) for launch in launches], pa.float64()) for name in names}
    dispatches, counters = pa.Table.from_pylist(rows), pa.table(values)
    if "Invocations" in launches[0].numbers:
        spread = _spread(path, launches, len(names) + dispatches.num_columns)
        dispatches = dispatches.take(spread).drop_columns("id").append_column("id", pa.array(np.arange(len(spread))))
        counters = counters.take(spread) if names else counters
    return Recording.of(info, dispatches=dispatches, counters=counters)


def _spread(path: Path, launches: Sequence[Launch], columns: int) -> pa.Array:
    """For each launch of a summary, its row."""
    counts = [launch.count for launch in launches]
    if sum(counts) * columns > MAX_SUMMARY_VALUES:
        raise RooftuneError(
            f"{path} sums up {sum(counts):,} launches, and over {MAX_SUMMARY_VALUES:,} values in all, which is the "
            "limit. Export fewer launches or metrics."
        )
    return pa.array(np.repeat(np.arange(len(counts)), counts))


@cache
def base_unit(unit: str) -> tuple[float, str]:
    """The factor that takes a value to the unit without prefixes, and that unit. Times are in ns, rates per second."""
    top, _, bottom = unit.partition("/")
    if top in _NANOSECONDS and not bottom:
        return _NANOSECONDS[top], "ns"
    factor, names = 1.0, []
    for part in filter(None, (top, bottom)):
        if prefixed := _PREFIXED.fullmatch(part):
            # ncu divides by a prefix on either side of the slash: 2,614 %/byte is printed as 2.614 %/Kbyte.
            factor *= (1024 if prefixed[2] else 1000) ** ("KMGTP".index(prefixed[1]) + 1)
            names.append("byte" if prefixed[3] == "B" else prefixed[3].lower())
        elif part in _NANOSECONDS:
            seconds = _NANOSECONDS[part] / 1e9
            factor = factor / seconds if names else factor * seconds
            names.append("s")
        else:
            names.append(part)
    return factor, "/".join(names)


def _dispatch(launch: Launch) -> dict[str, object]:
    counters = launch.counters
    grid, block = (_dimensions(launch, name) for name in ("Grid", "Block"))
    shared = [counters.get(f"launch__shared_mem_per_block_{kind}") for kind in ("static", "dynamic")]
    duration = counters.get(DURATION, 0)
    return {
        "id": launch.numbers.get("ID"),
        "kernel": demangle(launch.words["Kernel Name"]),
        "pid": launch.numbers.get("Process ID"),
        "stream": launch.numbers.get("Stream"),
        "duration_ns": duration if duration > 0 else None,
        **{f"grid_{axis}": grid and grid[number] for number, axis in enumerate("xyz")},
        **{f"block_{axis}": block and block[number] for number, axis in enumerate("xyz")},
        "registers": _size(counters.get("launch__registers_per_thread")),
        "shared_bytes": None if None in shared else _size(sum(filter(None, shared))),
    }


def _size(value: float | None) -> int | None:
    return round(value) if value is not None and 0 <= value < 2**31 else None


def _dimensions(launch: Launch, name: str) -> tuple[int, ...] | None:
    if match := re.fullmatch(r"\((\d{1,10}), *(\d{1,9}), *(\d{1,9})\)", launch.words.get(f"{name} Size", "")):
        return tuple(map(int, match.groups())) if _size(int(match[1])) else None
    total = _size(launch.counters.get(f"launch__{name.lower()}_size"))
    return (total, 1, 1) if total else None


def _device(number: int, launch: Launch, options: ReadOptions) -> Device:
    counters = launch.counters
    attributes = ((name, counters.get(f"device__attribute_{key}"), by) for name, (key, by) in _PROPERTIES.items())
    properties = {name: value / by for name, value, by in attributes if value is not None}
    if count := counters.get("launch__sm_count"):
        properties.setdefault("sm_count", count)
    warps, share = (counters.get(f"sm__maximum_warps_{n}") for n in ("avg_per_active_cycle", "per_active_cycle_pct"))
    if warps and share:
        properties.setdefault("max_warps_per_sm", round(100 * warps / share))
    capability = CAPABILITY.fullmatch(launch.words.get("CC", ""))
    arch = options.arch or (f"sm_{capability[1]}{capability[2] or 0}" if capability else _arch_of(counters))
    name = launch.words.get(DEVICE_NAME) or launch.words.get("Device", "")
    ceilings = rated_ceilings(arch, name, {**properties, **options.properties})
    name = "" if name.removesuffix(".0").isdecimal() else name
    return Device(id=number, name=name, arch=arch, properties=properties, ceilings=ceilings)


def _arch_of(counters: dict[str, float]) -> str:
    """Older files have no CC column; `sm_` alone then stands for some NVIDIA GPU."""
    parts = (counters.get(f"device__attribute_compute_capability_{part}") for part in ("major", "minor"))
    return "sm_" + "".join(f"{part:.0f}" for part in parts if part is not None)
