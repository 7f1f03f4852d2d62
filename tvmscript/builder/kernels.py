"""Relax operands as tensor expressions, and tensor expressions as a call of a PrimFunc."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tvmscript import arith
from tvmscript.arith.requirements import Requirement, collect_requirements
from tvmscript.builder.translation import Translator
from tvmscript.ir.core import Expr, GlobalVar, StringImm, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, Constant, Tuple
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import ShapeExpr, TensorType
from tvmscript.ops.lowering import Lowered
from tvmscript.ops.system.calls import call_tir
from tvmscript.te.prim_funcs import LoopNests, free_symbols
from tvmscript.te.tensor import PlaceholderOp, Tensor, compute, producers_first

AddFunction = Callable[[PrimFunc, str], GlobalVar]


class KernelDraft(Translator):
    """Builds one PrimFunc, whose parameters are the translator's inputs. `call` finishes it."""

    def call(
        self,
        add: AddFunction,
        name: str,
        results: Sequence[Tensor],
        ty: Type,
        checks: Iterable[Requirement] = (),
        attrs: Mapping[str, object] = {},
    ) -> Call:
        """A `call_tir` of type `ty` that computes `results`, of a function that goes to `add`."""
        outputs: list[Tensor] = []
        for tensor in results:  # An output may not alias an input or another output.
            is_taken = isinstance(tensor.op, PlaceholderOp) or tensor in outputs
            outputs.append(compute(tensor.shape, tensor.__call__, "copy") if is_taken else tensor)
        inputs = dict(self.inputs)
        for op in producers_first(outputs):
            if isinstance(op, PlaceholderOp) and op.value is not None:
                inputs[op.outputs[0]] = Constant(op.value)
        nests, checks = LoopNests(outputs, INT64), list(checks)
        draft = nests.function([*inputs, *outputs], None, checks)
        symbols = free_symbols(draft)
        bound = {dim for param in draft.params for dim in param.shape if isinstance(dim, Var)}
        scalars = [symbol for symbol in symbols if symbol not in bound]
        params = (*draft.params[: len(inputs)], *scalars, *draft.params[len(inputs) :])
        own = {symbol: Var(symbol.name, symbol.ty) for symbol in symbols}
        func = substitute(draft.replace(params=params), own).with_attrs(attrs)
        return call_tir.call(add(func, name), Tuple([*inputs.values(), *scalars]), ty_args=(ty,))

    def type_of(self, tensor: Tensor) -> TensorType:
        """A result lives where the inputs do."""
        devices = (getattr(value.ty, "vdevice", None) for value in self.inputs.values())
        shape = [arith.simplify(dim) for dim in tensor.shape]
        return TensorType(shape, tensor.dtype, next(filter(None, devices), None))


class _TeArguments(KernelDraft):
    def constant(self, constant: Constant) -> Lowered:
        return self.input(constant)  # As in TVM, even a number is a parameter.

    def translated(self, value: object) -> object:
        """`value` with tensor expressions for the Relax values anywhere in it."""
        if isinstance(value, dict):
            return {key: self.translated(item) for key, item in value.items()}
        if type(value) is list or type(value) is tuple:
            return type(value)(map(self.translated, value))
        return _with_dimensions(self.operand(value)) if isinstance(value, Expr) else value


def _with_dimensions(value: Lowered) -> object:
    if isinstance(value, tuple):
        return tuple(map(_with_dimensions, value))
    return value.ty.dims if isinstance(value, ShapeExpr) else value


def call_te(
    add: AddFunction,
    func: Callable[..., Tensor | Sequence[Tensor]],
    args: Sequence[object],
    kwargs: dict[str, Any],
) -> Call:
    """See `BlockBuilder.call_te`."""
    hint = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "compute")
    attrs, stated = kwargs.pop("primfunc_attrs", None) or {}, kwargs.pop("ty_args", None)
    kernel = _TeArguments()
    given = [arg.value if isinstance(arg, StringImm) else arg for arg in args]
    with collect_requirements() as checks:
        result = func(
            *map(kernel.translated, given), **{k: kernel.translated(v) for k, v in kwargs.items()}
        )
    results = list(result) if isinstance(result, Sequence) else [result]
    if not results or not all(isinstance(each, Tensor) for each in results):
        raise IRError("argument-type", f"{hint} must return te.Tensors, not {result!r}")
    types = stated or [kernel.type_of(tensor) for tensor in results]
    ty = types[0] if len(types) == 1 else TupleType(tuple(types))
    return kernel.call(add, "compute" if hint == "<lambda>" else hint, results, ty, checks, attrs)
