"""Targets, devices and meshes: written out where a module declares them, elsewhere by reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tvmscript.ir.core import Expr
from tvmscript.ir.distributed import DeviceMesh, DTensorType, Placement
from tvmscript.ir.global_infos import DummyGlobalInfo, reference_to
from tvmscript.ir.targets import Target
from tvmscript.ir.types import GlobalInfo, VDevice
from tvmscript.ops.system.devices import DeviceName
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.printer.literals import Parenthesized, Verbatim
from tvmscript.printer.releases.calls import options_of
from tvmscript.printer.types import dimensions

prints(Target)(lambda p, target: p.call("T.target", [options_of(p.dialect, target.config)]))
prints(Placement)(lambda p, placement: p.text(str(placement)))
prints(DeviceName)(lambda p, device: p.call("R.device", (), device._asdict()))


def _written_out(p: Printer, info: GlobalInfo) -> str:
    if isinstance(info, VDevice):
        config = info.target and options_of(p.dialect, info.target.config)
        return p.call("I.vdevice", (config, info.vdevice_id, info.memory_scope))
    if isinstance(info, DeviceMesh):
        ids = info.device_ids
        is_range = info.device_range is not None and ids
        devices = Verbatim(f"I.Range({ids[0]}, {ids[-1] + 1})") if is_range else ids
        return p.call("R.device_mesh", (Parenthesized(info.shape), devices))
    return "I.dummy_global_info()"


@prints(VDevice, DeviceMesh, DummyGlobalInfo)
def _reference(p: Printer, info: GlobalInfo) -> str:
    reference = reference_to(info, p.module.global_infos) if p.module else None
    return _written_out(p, info) if reference is None else p.text(reference)


def declarations(p: Printer, infos: Mapping[str, Iterable[GlobalInfo]]) -> str:
    """The line of a module that declares `infos`."""
    written = {name: [Verbatim(_written_out(p, i)) for i in each] for name, each in infos.items()}
    return p.call("I.module_global_infos", [written])


@prints(DTensorType)
def _distributed_tensor(p: Printer, ty: DTensorType) -> str:
    whole = ty.tensor_ty
    shape: Expr | Verbatim | None = whole.shape
    if whole.dims is not None:
        shape = Verbatim(literals.parenthesized(dimensions(p, whole.dims)))
    parts = {
        "shape": shape,
        "dtype": whole.dtype,
        "device_mesh": ty.device_mesh,
        "placement": ty.placement,
    }
    positional = []
    while parts and next(iter(parts.values())) is not None:
        positional.append(parts.pop(next(iter(parts))))
    keywords: dict[str, object] = {name: part for name, part in parts.items() if part is not None}
    if shape is None and whole.ndim != -1:
        keywords["ndim"] = whole.ndim
    return p.call("R.DTensor", positional, keywords)
