"""Programs that run on several workers at once. The `ccl` operators run on the default group of
torch.distributed; the `dist` ones are read, checked and printed, not run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmscript import arith
from tvmscript.arith.subtyping import fits
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, Type
from tvmscript.ir.distributed import DTensorType, as_placement
from tvmscript.ir.errors import IRError
from tvmscript.ir.global_infos import as_mesh
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Call, Constant, const
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, TensorType, dim_expr
from tvmscript.ops.declaration import composite, operator
from tvmscript.ops.parameters import Operand, Shape
from tvmscript.ops.rules import axis_of, require_choice, tensor_of, type_of
from tvmscript.ops.system import calls
from tvmscript.ops.system.calls import Types, WrittenTypes

REDUCTIONS = ("sum", "prod", "min", "max", "avg")


@operator("ccl.allreduce")
def allreduce(x: TensorType, *, op_type: str = "sum", in_group: bool = True) -> TensorType:
    """The sum, prod, min, max or avg of every worker's `x`."""
    require_choice(op_type, REDUCTIONS, "op_type")
    return x


@operator("ccl.allgather")
def allgather(x: TensorType, *, num_workers: int, in_group: bool = True) -> TensorType:
    """Every worker's `x`, joined along the first axis."""
    axis_of(0, x.ndim, "x")
    return x if x.dims is None else tensor_of((x.dims[0] * num_workers, *x.dims[1:]), x.dtype)


@operator("ccl.broadcast_from_worker0")
def broadcast_from_worker0(x: TensorType) -> TensorType:
    """The first worker's `x`."""
    return x


def _share(x: TensorType, num_workers: int, axis: int) -> TensorType:
    """One worker's part of `x`."""
    if num_workers < 1:
        raise IRError(
            "bad-attribute", f"there cannot be {num_workers} workers", None, "num_workers"
        )
    if x.dims is None:
        raise IRError("unknown-shape", "the shape must be known to be shared among workers")
    dims, axis = list(x.dims), axis_of(axis, x.ndim)
    message = "{} elements cannot be shared equally among {} workers"
    arith.require(dims[axis] % num_workers == 0, message, dims[axis], num_workers)
    dims[axis] = scalars.binary(prim.Div, dim_expr(dims[axis]), num_workers)
    return tensor_of(dims, x.dtype)


@operator("ccl.scatter_from_worker0")
def scatter_from_worker0(x: TensorType, *, num_workers: int, axis: int = 0) -> TensorType:
    """This worker's part of the first worker's `x`, which is split along `axis`."""
    return _share(x, num_workers, axis)


def _distributed(value: Expr, argument: str) -> DTensorType:
    if not isinstance(value.ty, DTensorType):
        message = f"{argument} must be a distributed tensor, not {describe(value)}"
        raise IRError("argument-type", message, argument=argument)
    return value.ty


@operator("dist.annotate_sharding", places_result=True)
def annotate_sharding(value: Expr, *, device_mesh: Any, placement: Any) -> Type:
    """`value`, with a note of how it should be distributed."""
    return type_of(value)


@operator("dist.redistribute", places_result=True)
def redistribute(value: Expr, *, device_mesh: Any, placement: Any) -> DTensorType:
    """A distributed tensor, moved to another mesh or placement."""
    return DTensorType(_distributed(value, "value").tensor_ty, device_mesh, placement)


@annotate_sharding.canonical
@redistribute.canonical
def _(attrs: dict[str, Any]) -> None:
    attrs.update(
        device_mesh=as_mesh(attrs["device_mesh"]), placement=as_placement(attrs["placement"])
    )


@operator("dist.redistribute_replica_to_shard", places_result=True)
def redistribute_replica_to_shard(input: Expr, *, num_workers: int, axis: int) -> Type:
    """Of a tensor that every worker has whole, each keeps its part along `axis`."""
    if isinstance(input.ty, TensorType):
        return _share(input.ty, num_workers, axis).replace(vdevice=input.ty.vdevice)
    ty = _distributed(input, "input")
    if ty.placement.axes != [None]:
        message = f'input must have the placement "R", not "{ty.placement}"'
        raise IRError("bad-placement", message, argument="input")
    _share(ty.tensor_ty, num_workers, axis)
    return ty.replace(placement=f"S[{axis}]")


@operator("dist.call_tir_local_view", places_result=True)
def call_tir_local_view(
    gvar: Expr, args: Expr, tir_vars: Shape | None = None, *, ty_args: Types
) -> Type:
    """As `call_tir`, but the kernel sees one worker's part of each distributed tensor."""
    return calls.call_tir.rule(gvar, args, tir_vars, ty_args=ty_args)


@call_tir_local_view.constructor
def _(
    gvar: Expr, args: Operand, out_ty: WrittenTypes, tir_vars: Dim | Sequence[Dim] | None = None
) -> Call:
    return calls.call_tir(gvar, args, out_ty, tir_vars).replace(op=call_tir_local_view.op)


calls.spells_kernel_call(call_tir_local_view)


@composite("dist.call_tir")
def call_tir(
    func: Expr, args: Operand, out_ty: WrittenTypes, tir_vars: Dim | Sequence[Dim] | None = None
) -> Call:
    """`R.call_tir`, as it is written when its outputs are distributed."""
    return calls.call_tir(func, args, out_ty, tir_vars)


@composite("dist.const")
def distributed_const(value: Any, ty: DTensorType) -> Constant | Omitted:
    """A constant of a distributed type."""
    if not isinstance(ty, DTensorType):
        raise IRError("not-a-type", f"ty must be an R.DTensor, not {describe(ty)}", None, "ty")
    if isinstance(value, Omitted):
        return value.replace(ty=ty)
    whole = const(value, ty.tensor_ty.dtype)
    if fits(whole.ty, ty.tensor_ty) is False:
        raise IRError("shape-mismatch", f"the value is {whole.ty!r}, not {ty.tensor_ty!r}")
    return Constant(whole.value, ty)
