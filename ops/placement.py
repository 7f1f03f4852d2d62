"""The device of a call's result. Type rules ignore devices. As in TVM, the result is on the
device of the first operand, unless the operator is listed here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from tvmscript.ir.core import Expr, TupleType, Type
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call
from tvmscript.ir.types import TensorType, VDevice
from tvmscript.ops.sharding import BINARY, infer_sharded

# All operands that have a device must have the same one.
_UNANIMOUS = {
    *BINARY,
    *(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")),
    "nn.cross_entropy_with_logits",
}
# The operands may be on different devices, and then the result's device is not known.
_SHARED = {"concat", "stack", "meshgrid", "where", "ewise_fma", "einsum", "matmul"}
# The operands that decide the device, instead of the first. They must agree.
_DECIDING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("outer", "size", "nn.pad", "nn.pixel_shuffle"), ()),
    **{f"grad.{name}_backward": (1,) for name in ("nll_loss", "take", "max_pool2d", "avg_pool2d")},
    **dict.fromkeys(("full", "collapse_sum_like"), (1,)),
    "nn.nll_loss": (0, 2),
}
# For each of several results, the operand whose device it takes.
_FOLLOWED = {"nn.batch_norm": (0, 3, 4)}


def _devices(types: Iterable[Type | None]) -> Iterator[VDevice]:
    for ty in types:
        if isinstance(ty, TupleType):
            yield from _devices(ty.fields)
        elif isinstance(ty, TensorType) and ty.vdevice is not None:
            yield ty.vdevice


def is_placed(args: Iterable[Expr]) -> bool:
    """Whether any operand may have a device or be distributed."""
    for arg in args:
        ty = arg.ty
        for part in ty.fields if type(ty) is TupleType else (ty,):
            if part.vdevice if type(part) is TensorType else type(part) in (TupleType, DTensorType):
                return True
    return False


def infer_placed(name: str, call: Call, apply_rule: Callable[[Call], Type]) -> Type:
    """The type of a call of the operator `name`, with the device of its result."""
    types = [arg.ty for arg in call.args]
    if any(type(ty) is DTensorType for ty in types):
        return infer_sharded(name, call, apply_rule)
    result = apply_rule(call)
    if name in _FOLLOWED and isinstance(result, TupleType):
        devices = (next(_devices([types[position]]), None) for position in _FOLLOWED[name])
        return TupleType(tuple(map(_on, devices, result.fields)))
    if name not in _UNANIMOUS and name not in _SHARED:
        types = [types[at] for at in _DECIDING.get(name, (0,)) if at < len(types)]
    stated = _devices(types)
    first = next(stated, None)
    if all(structural_equal(first, other) for other in stated):
        return _on(first, result)
    if name in _SHARED:
        return _on(None, result)
    hint = "move one with R.to_vdevice"
    raise IRError("device-mismatch", "the operands are on different devices", hint)


def _on(device: VDevice | None, ty: Type) -> Type:
    if isinstance(ty, TupleType):
        return TupleType(tuple(_on(device, field) for field in ty.fields))
    is_elsewhere = isinstance(ty, TensorType) and ty.vdevice is not device
    return ty.replace(vdevice=device) if is_elsewhere else ty
