"""Works out which GPUs a sweep may use, and how to pin a worker to some of them.

A mask is the value of CUDA_VISIBLE_DEVICES, or of one of its ROCm counterparts. A sweep must stay
inside the mask that it inherited, but NVML lists every GPU whatever the mask says. So this module
reads the mask by CUDA's own rules, under which an invalid entry ends the list, and matches each
entry to one of NVML's GPUs. Where that match is uncertain, the device is used without its memory
being watched.

AMD's GPUs are found from the kernel's list of them. Neither CUDA nor HIP is started.
"""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model.errors import ResourceError
from . import nvml

ROCM_DEVICE_FILE = Path("/dev/kfd")
ROCM_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
ROCM_RENDERERS = Path("/dev/dri")
ROCM_INSTALLATION = Path("/opt/rocm")
_MOST_UNEQUAL = 4
"""An AMD GPU that is over this many times smaller than the largest is left out."""

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
_NVML_SECONDS = 30.0


def _is_rocm_in_use(env: Mapping[str, str]) -> bool:
    """Return whether trials are likely to use ROCm.

    Any Radeon desktop has the driver, so there must also be an installation of ROCm or a wheel.
    """
    if not os.access(ROCM_DEVICE_FILE, os.R_OK | os.W_OK):
        return False
    wheels = (found for entry in sys.path for found in Path(entry).glob("*rocm*.dist-info"))
    return "ROCM_PATH" in env or ROCM_INSTALLATION.exists() or any(wheels)


def _rocm_indices() -> list[str]:
    """Return ROCm's indices of the AMD GPUs, without a CPU's own small GPU beside a real card."""
    sizes = []
    for node in sorted(ROCM_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        # In a container, the nodes of other containers' GPUs cannot be read.
        with contextlib.suppress(OSError):
            words = (node / "properties").read_text().split()
            facts = dict(zip(words[::2], words[1::2], strict=False))
            renderer = ROCM_RENDERERS / f"renderD{facts.get('drm_render_minor')}"
            if (size := int(facts.get("simd_count", 0))) and os.access(renderer, os.W_OK):
                sizes.append(size)
    return [str(index) for index, size in enumerate(sizes) if size * _MOST_UNEQUAL >= max(sizes)]


class Device(NamedTuple):
    """A GPU or a MIG instance that a worker can be pinned to."""

    entry: str
    """The device's name in a mask: an index or a UUID."""
    gpu: nvml.Gpu | None = None
    """NVML's facts about the GPU, or None if the entry cannot be tied to one whole GPU."""

    @property
    def is_mig(self) -> bool:
        return self.entry.startswith("MIG-")


class Inventory(NamedTuple):
    """The devices that a sweep may use, and how they were found."""

    listing: nvml.NvmlDevices
    devices: tuple[Device, ...]
    variable: str
    """The name of the environment variable that holds the mask."""
    mask: str | None
    named: bool
    """Whether the mask names any device."""
    ignored: tuple[str, ...] = ()
    """Why each device that is on the machine, or in the mask, is not on offer."""
    outer_mask: tuple[str, ...] = ()
    """ROCR's entries, where HIP's mask indexes them."""

    @property
    def is_rocm(self) -> bool:
        return self.variable != CUDA

    def identity(self, device: Device) -> str:
        """Return the name that every sweep on this machine has for a device, as far as is known."""
        if device.gpu and device.gpu.uuid:
            return device.gpu.uuid
        entry = device.entry
        if entry.isdigit() and int(entry) < len(self.outer_mask):
            entry = self.outer_mask[int(entry)]
        return f"index-{entry}" if entry.isdigit() else entry

    def describe(self) -> str:
        """Describe what was looked for and what was found, for an error or for `doctor`."""
        if self.listing.problem:
            found = f"it failed: {self.listing.problem}"
        else:
            found = f"it lists {len(self.listing.gpus)} GPU(s)"
        mask = "is not set" if self.mask is None else f"is {self.mask!r}"
        lines = [
            f"Looked for GPUs through NVML (libnvidia-ml.so.1, also in /usr/lib/wsl/lib); {found}.",
            f"{self.variable} {mask}. {len(self.devices)} can be used.",
        ]
        return "\n".join([*lines, *self.ignored])

    def pin(self, group: Sequence[Device]) -> dict[str, str]:
        """Return the environment variables that show a process these devices and no others."""
        entries = [device.entry for device in group]
        # MIG makes CUDA's indices shift. Elsewhere they are safer: some libraries call int().
        # In the mask "1,2", a trial's "1" could mean its first GPU or its second.
        is_ambiguous = any(
            entry.isdigit() and position != int(entry) < len(entries)
            for position, entry in enumerate(entries)
        )
        if is_ambiguous or any(gpu.mig for gpu in self.listing.gpus):
            entries = [(device.gpu and device.gpu.uuid) or device.entry for device in group]
        env = {self.variable: ",".join(entries)}
        if self.variable == ROCR:
            # HIP's mask indexes what ROCR's leaves.
            env[HIP] = ",".join(map(str, range(len(entries))))
        if self.variable != CUDA:
            env[CUDA] = env[HIP]
        elif self.mask is None and self.listing.gpus:
            # The indices are NVML's, and CUDA would otherwise count the fastest first.
            env[ORDER] = "PCI_BUS_ID"
        return env


def take_inventory(env: Mapping[str, str]) -> Inventory:
    """Find the devices that a process with this environment may use."""
    listing = _list_with_deadline()
    variable = CUDA
    if not listing.has_driver and (HIP in env or ROCR in env):
        variable = HIP if HIP in env or CUDA in env else ROCR
    elif not listing.has_driver and _is_rocm_in_use(env):
        variable = HIP
    mask = env.get(variable, env.get(CUDA))
    entries, ignored = _parse_mask(mask or "")
    named = bool(entries)
    if listing.problem:
        if variable == HIP and mask is None:
            entries = _rocm_indices()
        return Inventory(
            listing=listing,
            devices=tuple(map(Device, entries)),
            variable=variable,
            mask=mask,
            named=named,
            ignored=tuple(ignored),
            outer_mask=tuple(_parse_mask(env.get(ROCR, ""))[0]) if variable == HIP else (),
        )
    # CUDA counts the fastest GPU first unless it is told otherwise, and NVML counts in PCI order.
    # Where the two may differ, an index in the mask cannot be tied to one of NVML's GPUs.
    has_mig = any(gpu.mig for gpu in listing.gpus)
    in_pci_order = mask is None or env.get(ORDER) == "PCI_BUS_ID" or has_mig
    indices_agree = in_pci_order or len({gpu.name for gpu in listing.gpus}) == 1
    if mask is None:
        entries = [str(gpu.position) for gpu in listing.gpus]
    devices: list[Device] = []
    for entry in entries:
        gpu = _find_gpu(entry, listing.gpus)
        if gpu is None:
            ignored.append(
                f"{entry} in the list of visible GPUs matches no single GPU, so it and those "
                "after it are ignored."
            )
            break
        if gpu.problem:
            ignored.append(f"GPU {entry} cannot be used: {gpu.problem}.")
        elif entry.startswith("MIG-") or (entry.isdigit() and not indices_agree):
            devices.append(Device(entry))
        elif gpu.mig:
            devices += map(Device, gpu.mig)
        else:
            devices.append(Device(entry, gpu))
    return Inventory(
        listing=listing,
        devices=tuple(devices),
        variable=variable,
        mask=mask,
        named=named,
        ignored=tuple(ignored),
    )


def choose(inventory: Inventory, wanted: Sequence[str]) -> tuple[Device, ...]:
    """Return the devices that `gpus=` names, either as the mask does or by UUID."""
    if inventory.listing.problem and inventory.mask is None:
        return tuple(map(Device, wanted))
    chosen = []
    for entry in wanted:
        matches = [
            device
            for device in inventory.devices
            if device.entry == entry
            or (device.gpu is not None and (device.gpu.uuid or "").startswith(entry))
        ]
        if len(matches) != 1 or matches[0] in chosen:
            offered = ", ".join(device.entry for device in inventory.devices) or "none"
            fault = "twice" if len(matches) == 1 else "and no single device is called that"
            raise ResourceError(
                f"gpus names {entry} {fault}; on offer: "
                f"{offered}.\n{inventory.describe()}\nName those, or change {inventory.variable}."
            )
        chosen += matches
    return tuple(chosen)


def _parse_mask(mask: str) -> tuple[list[str], list[str]]:
    """Return a mask's entries up to the first invalid one, and a message if there was one."""
    entries: list[str] = []
    for entry in map(str.strip, mask.split(",") if mask.strip() else []):
        entry = str(int(entry)) if re.fullmatch("[0-9]+", entry) else entry
        if not re.fullmatch(r"[0-9]+|(GPU|MIG)-[\w/-]+", entry) or entry in entries:
            return entries, [
                f"{entry!r} in the list of visible GPUs is invalid or repeated, so it and those "
                "after it are ignored."
            ]
        entries.append(entry)
    return entries, []


def _find_gpu(entry: str, gpus: Sequence[nvml.Gpu]) -> nvml.Gpu | None:
    """Return the one GPU that an entry of a mask stands for, or None."""
    if entry.isdigit():
        matches = [gpu for gpu in gpus if gpu.position == int(entry)]
    elif entry.startswith("MIG-"):
        # Older drivers name an instance MIG-GPU-<uuid>/<gpu instance>/<compute instance>.
        matches = [
            gpu
            for gpu in gpus
            if any(uuid.startswith(entry) for uuid in gpu.mig)
            or entry.startswith(f"MIG-{gpu.uuid}/")
        ]
        # A driver that cannot list instances cannot rule one out either.
        if not any(gpu.mig for gpu in gpus):
            matches = list(gpus[:1])
    else:
        matches = [gpu for gpu in gpus if (gpu.uuid or "").startswith(entry)]
    return matches[0] if len(matches) == 1 else None


def _list_with_deadline() -> nvml.NvmlDevices:
    # A wedged driver blocks NVML's calls for ever.
    answer: list[nvml.NvmlDevices] = []
    thread = threading.Thread(target=lambda: answer.append(nvml.list_devices()), daemon=True)
    thread.start()
    thread.join(_NVML_SECONDS)
    return answer[0] if answer else nvml.NvmlDevices(problem=f"no answer in {_NVML_SECONDS:g} s")
