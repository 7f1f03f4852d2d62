"""Writing compound operators in terms of simpler ones."""

from __future__ import annotations

from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, Tuple, const
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops import PUBLIC
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter, rewrite_calls


def _batch_norm(call: Call, _: Rewriter) -> Expr:
    data, gamma, beta, mean, variance = call.args
    ty, attrs = data.ty, call.attrs
    if not isinstance(ty, TensorType) or ty.ndim == -1 or ty.dtype is None:
        message = f"R.nn.batch_norm is decomposed only for a known rank and dtype, not {ty!r}"
        raise IRError("unknown-shape", message)
    others = [axis for axis in range(ty.ndim) if axis != attrs.axis % ty.ndim]

    def spread(vector: Expr) -> Expr:
        return PUBLIC["expand_dims"](vector, others)

    deviation = PUBLIC["sqrt"](spread(variance) + const(attrs.epsilon, ty.dtype))
    result = (data - spread(mean)) / deviation
    if attrs.scale:
        result *= spread(gamma)
    if attrs.center:
        result += spread(beta)
    return Tuple((result, mean, variance))


def _tensor_to_shape(call: Call, rewriter: Rewriter) -> Expr | None:
    if not isinstance(call.ty, ShapeType) or call.ty.ndim == -1:
        return None
    shape = PUBLIC["call_pure_packed"]("vm.builtin.tensor_to_shape", *call.args, ty_args=call.ty)
    dims = [Var("x", "int64") for _ in range(call.ty.ndim)]
    rewriter.emitter.bind_match(shape, ShapeType(dims), "y")
    return ShapeExpr(dims)


_FOR_INFERENCE = {"relax.nn.batch_norm": _batch_norm, "relax.tensor_to_shape": _tensor_to_shape}


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Write batch norm as arithmetic on its moving statistics, whatever its `training` says, and
    give the dimensions that `R.tensor_to_shape` reads names."""

    def rule(call: Call, rewriter: Rewriter) -> Expr | None:
        decompose = _FOR_INFERENCE.get(call.op.name) if type(call.op) is Op else None
        return decompose(call, rewriter) if decompose else None

    names = None if func_name is None else [func_name]
    return named_pass("DecomposeOpsForInference", lambda mod: rewrite_calls(mod, rule, names))
