"""References to what a module declares: "cuda:1:global" for a device, "mesh[0]" for a mesh."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar

from tvmscript.ir.distributed import DeviceMesh
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import node
from tvmscript.ir.types import GlobalInfo, VDevice

Infos = Mapping[str, Sequence[GlobalInfo]]

# The module being parsed. References are resolved against its declarations.
OPEN_MODULE: ContextVar[IRModule | None] = ContextVar("open_module", default=None)


@node
class DummyGlobalInfo(GlobalInfo):
    """A global info that says nothing."""


def _declared() -> Infos:
    module = OPEN_MODULE.get()
    return {} if module is None else module.global_infos


def _devices_of_kind(infos: Infos, kind: str) -> list[VDevice]:
    devices = [each for each in infos.get("vdevice", ()) if isinstance(each, VDevice)]
    return [d for d in devices if kind == "vdevice" or (d.target and d.target.kind.name == kind)]


def _undeclared(reference: object, what: str, example: str) -> IRError:
    message = f"{reference!r} is no {what} that the module declares"
    return IRError("unknown-device", message, f"declare it with I.module_global_infos({example})")


def lookup_vdevice(kind: str, index: int = 0) -> VDevice:
    """The module's `index`-th virtual device of a kind of target, or of any with "vdevice"."""
    return as_vdevice(f"{kind}:{index}")


def as_vdevice(reference: object) -> VDevice:
    """A device, or one by "kind", "kind:index" or "kind:index:scope". The scope only informs."""
    if isinstance(reference, VDevice):
        return reference
    if match := re.fullmatch(r"(\w+)(?::(\d{1,9})(?::.*)?)?", str(reference), re.DOTALL):
        devices, index = _devices_of_kind(_declared(), match[1]), int(match[2] or 0)
        if index < len(devices):
            return devices[index]
    raise _undeclared(reference, "virtual device", '{"vdevice": [I.vdevice("llvm")]}')


def as_mesh(reference: object) -> DeviceMesh:
    if isinstance(reference, str) and (match := re.fullmatch(r"(.*)\[(\d{1,9})\]", reference)):
        reference = next(iter(_declared().get(match[1], ())[int(match[2]) :]), reference)
    if not isinstance(reference, DeviceMesh):
        raise _undeclared(reference, "mesh", '{"mesh": [R.device_mesh((2,), [0, 1])]}')
    return reference


def _position(info: GlobalInfo, among: Sequence[GlobalInfo]) -> int | None:
    """The index of `info` itself, or else of the first that equals it."""
    positions = [at for at, other in enumerate(among) if other is info]
    positions = positions or [at for at, other in enumerate(among) if structural_equal(info, other)]
    return positions[0] if positions else None


def reference_to(info: GlobalInfo, infos: Infos) -> str | None:
    """The text that stands for `info`, if it is among `infos`."""
    if isinstance(info, VDevice):
        kind = info.target.kind.name if info.target else "vdevice"
        index = _position(info, _devices_of_kind(infos, kind))
        return None if index is None else f"{kind}:{index}:{info.memory_scope}"
    for name, declared in infos.items():
        if (index := _position(info, declared)) is not None:
            return f"{name}[{index}]"
    return None
