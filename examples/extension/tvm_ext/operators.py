"""A Relax operator. Declaring it is all that the parser, the printer and the targets need."""

from __future__ import annotations

from typing import Any

from tvmscript import te, tir
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import operator


@operator("ext.add_one")
def add_one(data: TensorType, *, scale: float = 1.0) -> TensorType:
    """`(data + 1) * scale`."""
    if data.dtype not in (None, "float32"):
        message = f"data must have the dtype float32, not {data.dtype}"
        raise IRError("dtype-mismatch", message, argument="data")
    return data


@add_one.reference
def _(data: Any, *, scale: float) -> Any:
    return (data + 1) * scale


@add_one.lowering
def _(_: TensorType, data: te.Tensor, *, scale: float) -> te.Tensor:
    return te.elementwise(lambda x: tir.call_extern("float32", "TVMTestAddOne", x) * scale, data)
