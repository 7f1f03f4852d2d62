"""Where a result lives. Type rules leave devices aside: the result goes where its operands are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call
from tvmscript.ir.types import TensorType, VDevice
from tvmscript.ops.sharding import infer_sharded


def _devices(types: Iterable[Any]) -> Iterator[VDevice]:
    for ty in types:
        if isinstance(ty, TupleType):
            yield from _devices(ty.fields)
        elif isinstance(ty, TensorType) and ty.vdevice is not None:
            yield ty.vdevice


def is_placed(args: Iterable[Expr]) -> bool:
    """Whether any operand may say where it lives."""
    for arg in args:
        ty = arg.ty
        if ty.vdevice if type(ty) is TensorType else type(ty) in (TupleType, DTensorType):
            return True
    return False


def infer_placed(call: Call, apply_rule: Callable[[Call], Type]) -> Type:
    if any(type(arg.ty) is DTensorType for arg in call.args):
        return infer_sharded(call, apply_rule)
    devices = list(_devices(arg.ty for arg in call.args))
    if not all(structural_equal(devices[0], other) for other in devices[1:]):
        hint = "move one with R.to_vdevice"
        raise IRError("device-mismatch", "the operands are on different devices", hint)
    result = apply_rule(call)
    return _on(devices[0], result) if devices else result


def _on(device: VDevice, ty: Type) -> Type:
    if isinstance(ty, TupleType):
        return TupleType(tuple(_on(device, field) for field in ty.fields))
    return ty.replace(vdevice=device) if isinstance(ty, TensorType) else ty
