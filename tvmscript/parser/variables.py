"""The calls that make a named variable. Assigning one declares it, as `n = T.int32()` does."""

from __future__ import annotations

from tvmscript.ir.core import Var
from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.parser.namespaces import in_tir, in_tvm

in_tir("Var")(Var)


@in_tvm("te.var")
def variable(name: str = "tindex", dtype: DTypeLike = "int32") -> Var:
    return Var(name, DataType(dtype))


@in_tvm("te.size_var")
@in_tir("SizeVar")
def size_variable(name: str = "size", dtype: DTypeLike = "int32") -> Var:
    """A variable that is known not to be negative."""
    return Var(name, DataType(dtype), is_size=True)


def makes_variable(callee: object) -> bool:
    return callee is Var or callee is variable or callee is size_variable
