"""What a module declares for its types to refer to: targets, devices and meshes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvmscript.ir.buffer import Range
from tvmscript.ir.core import ANY, Expr, Scalar, Type
from tvmscript.ir.distributed import DeviceMesh, DTensorType, Placement
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.global_infos import DummyGlobalInfo, as_mesh, lookup_vdevice
from tvmscript.ir.scalars import describe, literal
from tvmscript.ir.targets import Target, TargetLike
from tvmscript.ir.types import GlobalInfo, VDevice
from tvmscript.parser.definitions import open_module
from tvmscript.parser.namespaces import in_ir, in_relax, in_tir
from tvmscript.parser.relax_names import Dimensions, is_too_early_for, tensor_type

in_ir("vdevice")(VDevice)
in_ir("dummy_global_info")(DummyGlobalInfo)
in_ir("lookup_vdevice")(lookup_vdevice)
in_relax("device_mesh", "dist.device_mesh")(DeviceMesh)


@in_ir("Range")
@in_relax("Range", "dist.Range")
def device_range(begin: Scalar, end: Scalar | None = None) -> Range:
    """The integers from `begin` up to `end`, or from 0 up to `begin`."""
    first, stop = map(literal, (0, begin) if end is None else (begin, end))
    return Range(first, stop - first)


@in_tir("target")
def target(target_config: TargetLike, host: TargetLike | None = None) -> Target:
    """A target, from its name, its tag or a dict of its "kind" and options."""
    return Target(target_config, host)


@in_ir("module_global_infos")
def module_global_infos(global_infos: Mapping[str, Sequence[GlobalInfo]]) -> None:
    """Declare lists of virtual devices or meshes, by name."""
    module = open_module("I.module_global_infos")
    for name, infos in global_infos.items():
        is_list = isinstance(infos, list | tuple) and all(isinstance(i, GlobalInfo) for i in infos)
        if not (isinstance(name, str) and is_list):
            message = f"{name!r} must name a list of devices or meshes, not {describe(infos)}"
            raise IRError("argument-type", message)
        module.update_global_info(name, infos)


@in_relax("DTensor", "dist.DTensor")
def distributed_tensor_type(
    shape: Dimensions | Expr | None = None,
    dtype: DTypeLike | None = None,
    device_mesh: DeviceMesh | str | None = None,
    placement: Placement | str = "",
    *,
    ndim: int = -1,
) -> Type:
    """A tensor spread over a mesh such as "mesh[0]", with a placement such as "S[0], R"."""
    if is_too_early_for(device_mesh):
        return ANY
    whole = tensor_type(shape, dtype, ndim=ndim)
    return DTensorType(whole, as_mesh(device_mesh), placement)
