"""Moving a tensor to a device, or hinting at one."""

from __future__ import annotations

from typing import Any, NamedTuple

from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.global_infos import as_vdevice
from tvmscript.ir.relax import Call
from tvmscript.ir.targets import KINDS
from tvmscript.ir.types import TensorType, VDevice
from tvmscript.ops.declaration import Spelling, composite, operator
from tvmscript.ops.samples import case, f32

_DEVICE_TYPES = {name: kind.device_type for name, kind in KINDS.items()} | {"cpu": 1, "vpi": 9}


class DeviceName(NamedTuple):
    """A device as a script names it, by DLPack's numbers. It need not exist."""

    device_type: int
    index: int  # type: ignore[assignment]


@composite("device")
def device(
    device_type: Any = None, index: int | None = None, *, dev_type: Any = None, dev_id: int = 0
) -> DeviceName:
    """A device by its number or name, as in "cuda:1". `dev_type` and `dev_id` are old spellings."""
    kind, index = (
        dev_type if device_type is None else device_type,
        dev_id if index is None else index,
    )
    if isinstance(kind, str):
        name, _, number = kind.partition(":")
        if name not in _DEVICE_TYPES or not (number or "0").isdecimal():
            hint = did_you_mean(name, _DEVICE_TYPES)
            raise IRError("unknown-device", f"there is no device called {kind!r}", hint)
        kind, index = _DEVICE_TYPES[name], int(number or index)
    elif hasattr(kind, "index") and hasattr(kind, "dlpack_device_type"):
        kind, index = kind.dlpack_device_type(), kind.index
    if not (isinstance(kind, int) and isinstance(index, int)):
        raise IRError("unknown-device", f"expected a device, not {kind!r} and {index!r}")
    return DeviceName(int(kind), index)


def _publish_device(name: str) -> None:
    def named(dev_id: int = 0) -> DeviceName:
        return device(name, dev_id)

    named.__doc__ = f'`R.device("{name}", dev_id)`.'
    composite(name)(named)


for _name in "cpu cuda opencl vulkan metal vpi rocm ext_dev webgpu hexagon".split():  # noqa: SIM905
    _publish_device(_name)


@operator("to_vdevice", samples=[case(f32("n"), VDevice("c"))], places_result=True)
def to_vdevice(data: TensorType, *, dst_vdevice: Any) -> TensorType:
    """`data`, copied to a virtual device."""
    return data.replace(vdevice=dst_vdevice)


@to_vdevice.canonical
def _(attrs: dict[str, Any]) -> None:
    attrs["dst_vdevice"] = as_vdevice(attrs["dst_vdevice"])


@operator("hint_on_device", samples=[case(f32("n"), "cpu")], places_result=True)
def hint_on_device(
    data: TensorType, *, device_type: int, index: int, memory_scope: str
) -> TensorType:
    """`data`, with a note that it should be on a device."""
    return data


@hint_on_device.constructor
def _(data: Expr, dst_vdevice: Any, memory_scope: str = "global") -> Call:
    named = dst_vdevice if isinstance(dst_vdevice, DeviceName) else device(dst_vdevice)
    return hint_on_device.call(data, *named, memory_scope)


@hint_on_device.spelling
def _(call: Call) -> Spelling:
    attrs = call.attrs
    return (*call.args, DeviceName(attrs.device_type, attrs.index), attrs.memory_scope), {}


# A compiled program keeps all its tensors on one device.
for _declared in (to_vdevice, hint_on_device):
    _declared.reference(lambda data, **_: data)
    _declared.lowering(lambda _, data, **__: data)
    _declared.gradient(lambda grad, y, data, **_: grad)
