"""Which GPU to tune for, and whose back end serves it."""

import itertools
from dataclasses import dataclass, replace

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import VENDORS, Device, backend
from rooftune.hardware.vendor import chosen_vendor, is_arch, plain_arch, vendor_of


@dataclass(frozen=True)
class Target:
    module: str  # the back end's
    device: Device
    ordinal: int = 0

    @property
    def gpu_id(self) -> str:
        """Only for a GPU of this machine."""
        return backend(self.module).gpu_id(self.ordinal) if self.device.present else ""


def module_of(arch: str) -> str:
    if is_arch(arch):
        return VENDORS[vendor_of(arch)]
    raise RooftuneError(f"{arch} is not a GPU architecture. Use a name such as sm_90, sm_80, gfx90a or gfx942.")


def typical_target(arch: str) -> Target:
    module = module_of(arch.lower())
    return Target(module, backend(module).typical(arch.lower()))


def find_target(arch: str | None, ordinal: int = 0) -> Target:
    """The machine's GPU if it is of this architecture, or else a typical card of it."""
    if arch is not None:
        module = module_of(arch.lower())
        if (present := backend(module).detect(ordinal)) and present.arch == plain_arch(arch):
            return Target(module, present, ordinal)
        return replace(typical_target(arch), ordinal=ordinal)
    chosen = chosen_vendor()
    for vendor, module in VENDORS.items():
        if chosen in (None, vendor) and (present := backend(module).detect(ordinal)):
            return Target(module, present, ordinal)
    raise RooftuneError(
        f"No GPU{f' with the number {ordinal}' if ordinal else ''} was found. Without one, name the architecture: "
        "--arch sm_90 --dry-run lists the work, and --arch gfx942 validates AMD kernels in an emulator."
    )


def present_devices(module: str) -> list[Device]:
    """The GPUs that a back end finds on this machine, in the order of their ordinals."""
    detected = map(backend(module).detect, itertools.count())
    return [device for device in itertools.takewhile(bool, detected) if device]


def alike(target: Target) -> list[Target]:
    """This machine's GPUs of the target's model."""
    devices = enumerate(present_devices(target.module))
    return [Target(target.module, each, ordinal) for ordinal, each in devices if each.model == target.device.model]
