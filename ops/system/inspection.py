"""The fields of a tensor's DLPack description, as scalars. Every tensor here is packed."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvmscript.ir.core import Expr, PrimType
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.prim import IntImm, is_prim
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.rules import axis_of
from tvmscript.runtime import numerics


def _field(name: str, what: str, dtype: str, reference: Callable[[np.ndarray], int]) -> None:
    def rule(tensor: Expr) -> PrimType:
        return PrimType(dtype)

    rule.__doc__ = f"The {what} of a tensor."
    declared = operator(f"inspect.tensor_{name}", places_result=True)(rule)
    declared.reference(reference)
    declared.sees_bits = True


def _axis_field(name: str, what: str, of_dims: Callable[[tuple[int, ...]], int]) -> None:
    """`of_dims` has the dimensions from the axis on."""

    def rule(tensor: TensorType, axis: Expr) -> PrimType:
        if not is_prim(axis) or not axis.dtype.is_integer:
            message = f"axis must be an integer, not {describe(axis)}"
            raise IRError("argument-type", message, argument="axis")
        if isinstance(axis, IntImm):
            axis_of(axis.value, tensor.ndim)
        return PrimType(INT64)

    rule.__doc__ = f"The {what} of a tensor along an axis."
    declared = operator(f"inspect.tensor_{name}", places_result=True)(rule)
    declared.reference(lambda x, axis: of_dims(x.shape[numerics.checked_index(axis, x.ndim) :]))


_field("ndim", "rank", "int32", lambda x: x.ndim)
_field("dtype_code", "DLPack type code", "uint8", lambda x: numerics.dtype_of(x).code)
_field("dtype_bits", "bits to a number", "uint8", lambda x: numerics.dtype_of(x).bits)
_field("dtype_lanes", "numbers to an element", "uint16", lambda x: numerics.dtype_of(x).lanes)
_field("byte_offset", "offset in bytes", "uint64", lambda _: 0)
_field("elem_offset", "offset in elements", "uint64", lambda _: 0)
_axis_field("shape_i", "extent", lambda dims: dims[0])
_axis_field("stride_i", "stride in elements", lambda dims: math.prod(dims[1:]))
