"""Relax operands as tensor expressions, and tensor expressions as a call of a PrimFunc."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tvmscript import arith
from tvmscript.arith.requirements import Requirement, collect_requirements
from tvmscript.ir.core import Expr, GlobalVar, StringImm, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, Constant, Tuple, TupleGetItem
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.ops.lowering import Dimensions, lower_data
from tvmscript.ops.system.calls import call_tir
from tvmscript.te.prim_funcs import LoopNests, free_symbols
from tvmscript.te.tensor import PlaceholderOp, Tensor, compute, placeholder, producers_first

AddFunction = Callable[[Any, str], GlobalVar]


class Kernel:
    """A PrimFunc in the making: `operand` gives its inputs, and `call` finishes it."""

    def __init__(self, inlines_numbers: bool = False) -> None:
        self._inputs: dict[Tensor, Expr] = {}
        self._inlines_numbers = inlines_numbers

    def operand(self, value: Any) -> Any:
        """`value` with placeholders for its tensors and `Dimensions` for its shapes."""
        if isinstance(value, dict):
            return {key: self.operand(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.operand, value))
        ty = value.ty if isinstance(value, Expr) else None
        if isinstance(value, Tuple):
            return self.operand(value.fields)
        if isinstance(ty, TupleType):
            return self.operand(tuple(TupleGetItem(value, at) for at in range(len(ty.fields))))
        if not isinstance(ty, TensorType | ShapeType):
            return value
        if ty.dims is None or getattr(ty, "dtype", INT64) is None:
            message = f"a tensor expression needs the shape and the dtype, but the type is {ty!r}"
            raise IRError("unknown-shape", message, "state them with match_cast")
        if isinstance(ty, ShapeType):
            return Dimensions(ty.dims)
        if self._inlines_numbers and isinstance(value, Constant):
            return lower_data(value.value)
        tensor = placeholder(ty.dims, ty.dtype, value.name if isinstance(value, Var) else "data")
        self._inputs[tensor] = value
        return tensor

    def call(
        self,
        add: AddFunction,
        name: str,
        results: Sequence[Tensor],
        ty: Type,
        checks: Iterable[Requirement] = (),
        attrs: Mapping[str, Any] = {},
    ) -> Call:
        """A `call_tir` of type `ty` that computes `results`, of a function that goes to `add`."""
        outputs: list[Tensor] = []
        for tensor in results:  # Each output is memory of its own.
            is_taken = isinstance(tensor.op, PlaceholderOp) or tensor in outputs
            outputs.append(compute(tensor.shape, tensor.__call__, "copy") if is_taken else tensor)
        inputs = dict(self._inputs)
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
        devices = (value.ty.vdevice for value in self._inputs.values())
        shape = [arith.simplify(dim) for dim in tensor.shape]
        return TensorType(shape, tensor.dtype, next(filter(None, devices), None))


def call_te(add: AddFunction, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Call:
    """See `BlockBuilder.call_te`."""
    hint = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "compute")
    attrs, stated = kwargs.pop("primfunc_attrs", None) or {}, kwargs.pop("ty_args", None)
    kernel = Kernel()
    given = [arg.value if isinstance(arg, StringImm) else arg for arg in args]
    with collect_requirements() as checks:
        result = func(*kernel.operand(given), **kernel.operand(kwargs))
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not results or not all(isinstance(each, Tensor) for each in results):
        raise IRError("argument-type", f"{hint} must return te.Tensors, not {result!r}")
    types = stated or [kernel.type_of(tensor) for tensor in results]
    ty = types[0] if len(types) == 1 else TupleType(tuple(types))
    return kernel.call(add, "compute" if hint == "<lambda>" else hint, results, ty, checks, attrs)
