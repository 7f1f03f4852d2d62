"""The scalar types of `T`, which also make literals and variables."""

from __future__ import annotations

from functools import partial
from typing import Any

from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, PrimType, Var
from tvmscript.ir.dtype import DataType
from tvmscript.parser.functions import TypeConstructor
from tvmscript.parser.namespaces import in_tir


def _scalar(dtype: DataType, value: Any = None) -> Expr:
    """Without a value, a new variable; else the value as a literal of this dtype, or cast to it."""
    if value is None:
        return Var("", dtype)
    if isinstance(value, str) and dtype.is_float:
        value = float(value)
    return (
        scalars.constant(value, dtype)
        if isinstance(value, int | float)
        else scalars.cast(value, dtype)
    )


for _name in (
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
):
    in_tir(_name)(TypeConstructor(partial(_scalar, DataType(_name)), PrimType(_name)))
in_tir("min")(scalars.minimum)
in_tir("max")(scalars.maximum)
