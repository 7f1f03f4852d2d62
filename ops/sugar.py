"""What Python's operators and indexing mean on Relax values. Each builds ordinary calls."""

from __future__ import annotations

from types import EllipsisType
from typing import Any, TypeAlias

from tvmscript.ir.core import Expr, TupleType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import settle
from tvmscript.ir.prim import IntImm, is_prim
from tvmscript.ir.relax import Call, Tuple, TupleGetItem, as_expr, const
from tvmscript.ir.scalars import describe
from tvmscript.ir.traversal import post_order
from tvmscript.ir.types import Dim, Dims, ShapeType, TensorType, as_dim
from tvmscript.ops.declaration import PUBLIC
from tvmscript.ops.inference import call_type

_OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide", "%": "mod",
    "**": "power", "@": "matmul", "<": "less", "<=": "less_equal", ">": "greater",
    ">=": "greater_equal", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
    "<<": "left_shift", ">>": "right_shift", "~": "bitwise_not", "negate": "negative",
}  # fmt: skip
_FAR = (1 << 63) - 1  # Past the end of any axis.
_Key: TypeAlias = Dim | slice | EllipsisType | None


def typed(expr: Expr) -> Expr:
    """`expr`, with the types of the calls in it inferred though nothing is bound yet."""
    if expr.ty is None:
        for part in post_order(expr, lambda part: getattr(part, "ty", ...) is None):
            if type(part) is Call and part.ty is None:
                if all(arg.ty is not None for arg in part.args):
                    settle(part, ty=call_type(part, lambda _: False))
            elif isinstance(part, Tuple | TupleGetItem) and part.ty is None:
                settle(part, ty=part.replace().ty)
    return expr


def tensor_operator(symbol: str, *operands: Any) -> Any:
    if symbol == "()":
        callee, args, keywords = operands
        if keywords:
            return PUBLIC["call_packed"](callee, *args, **keywords)
        return Call(callee, tuple(map(as_expr, args)))
    if symbol == "[]":
        return _index(typed(operands[0]), operands[1])
    if symbol == "astype":
        return PUBLIC["astype"](*operands)
    if symbol == "+" and all(isinstance(each, Tuple | tuple) for each in operands):
        return Tuple((*operands[0], *operands[1]))
    if symbol not in _OPERATORS:
        raise IRError("bad-operator", f"`{symbol}` does not apply to {describe(operands[0])}")
    if not all(isinstance(each, Expr) for each in operands):
        tensor = typed(next(each for each in operands if isinstance(each, Expr)))
        operands = tuple(e if isinstance(e, Expr) else constant_like(tensor, e) for e in operands)
    return PUBLIC[_OPERATORS[symbol]](*operands)


def constant_like(tensor: Expr, number: float) -> Expr:
    """A number as a constant of the dtype of the tensor that it is combined with."""
    dtype = getattr(tensor.ty, "dtype", None)
    if dtype is None:
        hint = "give the number a dtype with R.const"
        raise IRError(
            "unknown-dtype", f"{describe(tensor)} lends no dtype to {describe(number)}", hint
        )
    if not dtype.is_float and isinstance(number, float) and not number.is_integer():
        message = f"{number} is not a value of {dtype}"
        raise IRError("dtype-mismatch", message, "convert the tensor with R.astype")
    return const(number, dtype)


def _index(value: Expr, key: Any) -> Dim | Dims:
    ty = value.ty
    if isinstance(ty, TensorType):
        return _index_tensor(value, ty.ndim, key if isinstance(key, tuple) else (key,))
    if isinstance(ty, ShapeType) and ty.dims is not None:
        return ty.dims[key]
    if isinstance(ty, TupleType) and isinstance(key, slice):
        return Tuple([TupleGetItem(value, at) for at in range(len(ty.fields))[key]])
    if not isinstance(key, int | IntImm):
        raise IRError("bad-index", f"a tuple's index is a constant integer, not {describe(key)}")
    position = int(key)
    if isinstance(ty, TupleType) and -len(ty.fields) <= position < 0:
        position += len(ty.fields)
    return TupleGetItem(value, position)


def _index_tensor(data: Expr, rank: int, keys: tuple[_Key, ...]) -> Expr:
    """NumPy's basic indexing, and one tensor of indices."""
    counted = [key for key in keys if key is not None and key is not ...]
    ellipses = [at for at, key in enumerate(keys) if key is ...]
    if len(counted) > rank != -1 or len(ellipses) > (rank != -1):
        raise IRError("index-count", f"these indices do not fit {describe(data)}")
    for at in ellipses:
        keys = (*keys[:at], *[slice(None)] * (rank - len(counted)), *keys[at + 1 :])
    indexed = [key for key in keys if key is not None and key is not ...]
    picks = {axis: key for axis, key in enumerate(indexed) if not isinstance(key, slice)}
    gathers = [key for key in picks.values() if isinstance(key, Expr) and not is_prim(key)]
    if gathers and (len(picks) > 1 or len(indexed) < len(keys)):
        hint = "use R.index_tensor, or index in two steps"
        raise IRError("bad-index", "a tensor of indices may only be combined with slices", hint)

    slices = {
        axis: bounds
        for axis, key in enumerate(indexed)
        if isinstance(key, slice) and (bounds := _bounds(key))
    }
    if slices:
        begin, end, strides = zip(*slices.values())
        data = PUBLIC["strided_slice"](data, tuple(slices), begin, end, strides)
    for axis, key in reversed(picks.items()):
        data = _pick(typed(data), axis, key)
    kept = [key for key in keys if key is None or isinstance(key, slice)]
    added = [at for at, key in enumerate(kept) if key is None]
    return PUBLIC["expand_dims"](data, added) if added else data


def _bounds(key: slice) -> tuple[Dim, Dim, Dim] | None:
    if key.start is None and key.stop is None and key.step is None:
        return None
    step = 1 if key.step is None else as_dim(key.step)
    start, stop = (-1, -_FAR) if type(step) is int and step < 0 else (0, _FAR)
    return (
        start if key.start is None else as_dim(key.start),
        stop if key.stop is None else as_dim(key.stop),
        step,
    )


def _pick(data: Expr, axis: int, key: Dim) -> Expr:
    take = PUBLIC["take"]
    if isinstance(key, Expr) and not isinstance(key, IntImm):
        return take(data, key, axis)
    dims = data.ty.dims if isinstance(data.ty, TensorType) else None
    position, extent = as_dim(key), dims[axis] if dims else None
    if type(extent) is int and not -extent <= position < extent:
        raise IRError(
            "index-out-of-range", f"index {position} is out of range for a size of {extent}"
        )
    if position < 0:
        if type(extent) is not int:
            return take(data, const(position, "int64"), axis, mode="wrap")
        position += extent
    return take(data, const(position, "int64"), axis)
