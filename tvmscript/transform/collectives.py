"""The `R.ccl` operators as calls of packed functions, which runtime/collectives.py has."""

from __future__ import annotations

from tvmscript.builder import BlockBuilder
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call
from tvmscript.ir.types import ShapeExpr, TensorType
from tvmscript.ops.inference import callee_name
from tvmscript.ops.rules import axis_of, type_of
from tvmscript.ops.system import distributed
from tvmscript.ops.system.calls import call_dps_packed
from tvmscript.ops.tensor.reshape import permute_dims, reshape
from tvmscript.transform.rewriter import Rewriter, rewrite_calls

_NAMES = ("allreduce", "allgather", "broadcast_from_worker0", "scatter_from_worker0")
COLLECTIVES = frozenset(f"relax.ccl.{name}" for name in _NAMES)


def as_packed_call(builder: BlockBuilder, call: Call) -> Expr:
    """The call that stands for a collective; the collective itself if its type is too vague."""
    (x,), attrs = call.args, call.attrs
    if not isinstance(x.ty, TensorType) or x.ty.ndim == -1 or x.ty.dtype is None:
        return call
    if (dims := x.ty.dims) is None:  # The result is allocated before the call.
        dims = tuple(Var(f"size{axis}", INT64) for axis in range(x.ty.ndim))
        x = builder.match_cast(x, TensorType(dims, x.ty.dtype, x.ty.vdevice))
    ty = type_of(builder.normalize(Call(call.op, [x], attrs)))
    name = callee_name(call).rpartition(".")[2]
    options: list[Expr | int] = [int(attrs.get("in_group", False))]
    if name == "allreduce":
        options.insert(0, ShapeExpr([distributed.REDUCTIONS.index(attrs.op_type)]))
    elif name == "scatter_from_worker0":
        axis, workers = axis_of(attrs.axis, len(dims)), attrs.num_workers
        x = reshape(x, [*dims[:axis], workers, dims[axis] // workers, *dims[axis + 1 :]])
        if axis:
            x = permute_dims(x, [axis, *range(axis), *range(axis + 1, len(dims) + 1)])
    return call_dps_packed(f"runtime.disco.{name}", [x, *options], ty)


def with_collectives_called(module: IRModule) -> IRModule:
    def rule(call: Call, rewriter: Rewriter) -> Expr | None:
        if getattr(call.op, "name", None) not in COLLECTIVES:
            return None
        if (packed := as_packed_call(BlockBuilder.driving(rewriter.emitter), call)) is call:
            message = f"{callee_name(call)} needs a plain tensor of a known rank and dtype"
            raise IRError("unsupported", f"{message}, not {call.args[0].ty!r}")
        return packed

    return rewrite_calls(module, rule)
