"""Python's operators on the numbers of a graph: sizes, and elements that `item` has read.

An integer that is a formula of known sizes never comes here; see `symbols.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import torch

from tvmscript.importers.arrays import Array, R, apply
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, tensor
from tvmscript.ir.dtype import BOOL, FLOAT64, INT64, DataType
from tvmscript.ir.types import Dim

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "floordiv": "floor_divide",
    "mod": "floor_mod", "neg": "negative", "abs": "abs", "pow": "power", "eq": "equal",
    "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift",
    "rshift": "right_shift", "sym_not": "logical_not", "not_": "logical_not",
    "sym_max": "maximum", "sym_min": "minimum",
}  # fmt: skip
_OF_FLOATS = {
    "truediv": "divide",
    **{name: name for name in ("floor", "ceil", "trunc", "round")},
    **{f"{p}sym_{f}": f for p in ("", "_") for f in ("sqrt", "sin", "cos", "tan", "tanh")},
}


def _dtype(value: Scalar) -> DataType:
    if isinstance(value, Array):
        return value.dtype
    return BOOL if isinstance(value, bool) else FLOAT64 if isinstance(value, float) else INT64


def _operate(name: str, least: DataType, *values: Scalar) -> Array:
    dtype = max([least, *map(_dtype, values)], key=[BOOL, INT64, FLOAT64].index)
    return apply(name, *(tensor(value, dtype) for value in values))[0]


for _name, _operator in _OPERATORS.items():
    converts(f"python.{_name}")(partial(_operate, _operator, BOOL))
for _name, _operator in _OF_FLOATS.items():
    converts(f"python.{_name}")(partial(_operate, _operator, FLOAT64))

converts("python.sym_float")(partial(tensor, dtype=FLOAT64))
converts("python.sym_int")(partial(tensor, dtype=INT64))


@converts("python.sym_sum")
def _sum(values: Sequence[Scalar]) -> Scalar:
    return reduce(partial(_operate, "add", INT64), values)


@converts("python.sym_ite")
def _choose(condition: Scalar, then: Scalar, otherwise: Scalar) -> Array:
    return R.where(tensor(condition, BOOL), *(tensor(v, _dtype(then)) for v in (then, otherwise)))


@converts("python.getitem")
def _field(values: Sequence[Value], at: int) -> Value:
    return values[at]


@converts("item _local_scalar_dense")
def _item(x: Array, *, call: Call) -> Array:
    is_bool = isinstance(call.example, torch.SymBool | bool)
    return x.reshape().astype(FLOAT64 if x.dtype.is_float else BOOL if is_bool else INT64)


@converts("sym_size.int")
def _size(x: Array, axis: int) -> Dim:
    return x.shape[axis]


@converts("sym_numel")
def _numel(x: Array) -> Dim:
    return x.size
