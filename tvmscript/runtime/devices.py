"""Devices, numbered as DLPack numbers them."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.aliases import lacks
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.targets import Target

DEVICE_TYPES = {"cpu": 1, "cuda": 2, "ext_dev": 12}
EXT_DEV_ALLOCATOR = "tvmscript.ext_dev.empty"  # An extension registers it: see docs/extending.md.
_ALIASES = {"llvm": "cpu", "c": "cpu", "numpy": "cpu", "gpu": "cuda"}


@lacks(
    "api_version available_global_memory compute_version device_name driver_version "
    "l2_cache_size_bytes max_clock_rate max_shared_memory_per_block max_thread_dimensions "
    "max_threads_per_block multi_processor_count texture_spatial_limit total_global_memory "
    "warp_size",
    "the properties of devices (use Target.from_device)",
)
@lacks(
    "create_raw_stream free_raw_stream set_raw_stream",
    "streams of its own (use tvm_ffi.use_raw_stream)",
)
class Device(NamedTuple):
    """A kind of device, such as "cpu", and which one of that kind."""

    type: str
    index: int = 0  # type: ignore[assignment]

    def dlpack_device_type(self) -> int:
        return DEVICE_TYPES[self.type]

    def __dlpack_device__(self) -> tuple[int, int]:
        return DEVICE_TYPES[self.type], self.index

    @property
    def exist(self) -> bool:
        if self.type == "ext_dev":
            import tvm_ffi

            return tvm_ffi.get_global_func(EXT_DEV_ALLOCATOR, allow_missing=True) is not None
        if self.type == "cuda":
            from tvmscript.runtime.cuda_driver import device_count

            return 0 <= self.index < device_count()
        return self.type == "cpu"

    def sync(self) -> None:
        """Wait for the work that was sent to the device. A CPU has none outstanding."""
        if self.type == "cuda":
            from tvmscript.runtime.cuda_driver import gpu

            gpu(self.index).sync()

    def __repr__(self) -> str:
        return f"{self.type}:{self.index}"


def device(kind: Device | Target | str | int, index: int | None = None) -> Device:
    """A device by name ("cpu", "cuda:1", or a target's) or by DLPack's number."""
    if isinstance(kind, Device):
        return kind
    if isinstance(kind, Target):
        kind = kind.kind.device_type
    if isinstance(kind, int):
        kind = next((name for name, number in DEVICE_TYPES.items() if number == kind), str(kind))
    name, _, number = str(kind).partition(" ")[0].partition(":")
    name = _ALIASES.get(name, name)
    if name not in DEVICE_TYPES:
        raise IRError(
            "unknown-device", f"there is no device {name!r}", did_you_mean(name, DEVICE_TYPES)
        )
    return Device(name, int(number or 0) if index is None else index)


def target_of_device(which: Device | str) -> Target:
    """The target that compiles for a device of this machine."""
    found = device(which)
    if not found.exist:
        raise IRError("unknown-device", f"this machine has no device {found!r}")
    if found.type == "cuda":
        from tvmscript.runtime.cuda_driver import gpu

        major, minor = gpu(found.index).capability
        return Target({"kind": "cuda", "arch": f"sm_{major}{minor}"})
    return Target("llvm" if found.type == "cpu" else found.type)


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return Device("cuda", dev_id)


def ext_dev(dev_id: int = 0) -> Device:
    """The device whose memory an extension allocates."""
    return Device("ext_dev", dev_id)


def enabled(kind: str) -> bool:
    """Whether this machine has a device of that name, or for that target."""
    return _ALIASES.get(kind, kind) in DEVICE_TYPES and device(kind).exist


CPU = cpu()
