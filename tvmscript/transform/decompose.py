"""Writing compound operators in terms of simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, Tuple, const
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops import PUBLIC
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter, rewrite_calls

_Rule: TypeAlias = Callable[[Call, Rewriter], Expr | None]


def _data_type(call: Call) -> tuple[int, DataType]:
    """The rank and the dtype of the first operand."""
    ty = call.args[0].ty
    if not isinstance(ty, TensorType) or ty.ndim == -1 or ty.dtype is None:
        message = f"a norm is decomposed only for a known rank and dtype, not {ty!r}"
        raise IRError("unknown-shape", message)
    return ty.ndim, ty.dtype


def _batch_axes(call: Call) -> list[int]:
    rank, _ = _data_type(call)
    return [axis for axis in range(rank) if axis != call.attrs.axis % rank]


def _standardized(call: Call, mean: Expr, variance: Expr, gamma: Expr, beta: Expr) -> Expr:
    deviation = PUBLIC["sqrt"](variance + const(call.attrs.epsilon, _data_type(call)[1]))
    result = (call.args[0] - mean) / deviation
    result = result * gamma if call.attrs.scale else result
    return result + beta if call.attrs.center else result


def _batch_norm(call: Call, _: Rewriter) -> Tuple:
    gamma, beta, mean, variance = call.args[1:]
    axes = _batch_axes(call)
    spread = (PUBLIC["expand_dims"](each, axes) for each in (mean, variance, gamma, beta))
    return Tuple((_standardized(call, *spread), mean, variance))


def _training_batch_norm(call: Call, rewriter: Rewriter) -> Expr:
    data, gamma, beta, *moving = call.args
    axes, dtype, momentum = _batch_axes(call), _data_type(call)[1], call.attrs.momentum
    batch = [rewriter.emit(PUBLIC[name](data, axes)) for name in ("mean", "variance")]
    result = rewriter.emit(_batch_norm(call.replace(args=(data, gamma, beta, *batch)), rewriter))
    moved = (
        const(1 - momentum, dtype) * old + const(momentum, dtype) * new
        for old, new in zip(moving, batch)
    )
    return Tuple((result[0], *moved))


def _layer_norm(call: Call, _: Rewriter) -> Expr:
    data, gamma, beta = call.args
    rank = _data_type(call)[0]
    axes = [axis % rank for axis in call.attrs.axes]
    if axes != list(range(rank - len(axes), rank)):  # Only then do the weights not broadcast.
        others = [axis for axis in range(rank) if axis not in axes]
        order = sorted(range(len(axes)), key=axes.__getitem__)
        in_order = (PUBLIC["permute_dims"](each, order) for each in (gamma, beta))
        gamma, beta = (PUBLIC["expand_dims"](each, others) for each in in_order)
    mean, variance = (PUBLIC[name](data, call.attrs.axes, True) for name in ("mean", "variance"))
    return _standardized(call, mean, variance, gamma, beta)


def _tensor_to_shape(call: Call, rewriter: Rewriter) -> Expr | None:
    if not isinstance(call.ty, ShapeType) or call.ty.ndim == -1:
        return None
    shape = PUBLIC["call_pure_packed"]("vm.builtin.tensor_to_shape", *call.args, ty_args=call.ty)
    dims = [Var("x", "int64") for _ in range(call.ty.ndim)]
    rewriter.emitter.bind_match(shape, ShapeType(dims), "y")
    return ShapeExpr(dims)


def _decomposing(name: str, norms: Mapping[str, _Rule], func_name: str | None) -> Pass:
    rules = {**norms, "relax.tensor_to_shape": _tensor_to_shape}

    def rule(call: Call, rewriter: Rewriter) -> Expr | None:
        decompose = rules.get(call.op.name) if type(call.op) is Op else None
        return decompose(call, rewriter) if decompose else None

    names = None if func_name is None else [func_name]
    return named_pass(name, lambda mod: rewrite_calls(mod, rule, names))


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Write batch norm as arithmetic on its moving statistics, whatever its `training` says, and
    give the dimensions that `R.tensor_to_shape` reads names."""
    return _decomposing("DecomposeOpsForInference", {"relax.nn.batch_norm": _batch_norm}, func_name)


def DecomposeOpsForTraining(func_name: str | None = None) -> Pass:
    """As `DecomposeOpsForInference`, but batch norm uses the batch's statistics and updates the
    moving ones, and layer norm becomes arithmetic too."""
    norms: dict[str, _Rule] = {
        "relax.nn.batch_norm": _training_batch_norm,
        "relax.nn.layer_norm": _layer_norm,
    }
    return _decomposing("DecomposeOpsForTraining", norms, func_name)
