"""Explicit memory, as TVM's later passes write it: storage, the tensors in it, and views."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import SupportsInt

from tvmscript import arith, runtime
from tvmscript.ir.core import ANY, UNIT, AnyType, Expr, PrimType, Type
from tvmscript.ir.dtype import INT64, VOID, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call, DataTypeImm
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, TensorType, as_dim
from tvmscript.ops.declaration import Operator, operator
from tvmscript.ops.parameters import Operand, Shape
from tvmscript.ops.rules import tensor_of, type_of
from tvmscript.ops.samples import case, f32
from tvmscript.ops.system.calls import as_arguments
from tvmscript.ops.system.effects import null_value
from tvmscript.runtime import numerics


def _as_dtype(dtype: Expr | str) -> Expr | DataType:
    if is_prim(dtype):
        raise IRError("bad-dtype", f"expected a dtype, not the scalar {dtype!r}", argument="dtype")
    return dtype if isinstance(dtype, Expr) else DataType(dtype)


def _written_dtype(dtype: Expr) -> DataType:
    if not isinstance(dtype, DataTypeImm):
        message = f"dtype must be written out, not be {describe(dtype)}"
        raise IRError("argument-type", message, argument="dtype")
    return dtype.value


@operator("builtin.alloc_tensor", places_result=True)
def alloc_tensor(
    shape: Shape, dtype: Expr, runtime_device_index: Expr, storage_scope: Expr
) -> Type:
    """A tensor whose elements are not set yet."""
    return TensorType(shape, _written_dtype(dtype))


@alloc_tensor.constructor
def _(
    shape: Dim | Sequence[Dim],
    dtype: Expr | str,
    runtime_device_index: Dim,
    storage_scope: Expr | str = "global",
) -> Call:
    return alloc_tensor.call(shape, _as_dtype(dtype), runtime_device_index, storage_scope)


@operator("builtin.stop_lift_params", samples=[case(f32("n"))])
def stop_lift_params(x: TensorType) -> TensorType:
    """`x`, with a note that what follows should not be computed ahead of time."""
    return x


@operator("memory.ensure_zero_offset", samples=[case(f32("n"))], places_result=True)
def ensure_zero_offset(data: Expr) -> Type:
    """`data`, copied if it is a view that does not start where its memory does."""
    return type_of(data)


for _declared in (stop_lift_params, ensure_zero_offset):
    _declared.reference(lambda data: data)
    _declared.lowering(lambda _, data: data)
    _declared.gradient(lambda grad, y, data: grad)


@operator("memory.alloc_storage", places_result=True)
def alloc_storage(size: Expr, virtual_device_index: Expr, storage_scope: Expr, dtype: Expr) -> Type:
    """Memory of `size` bytes, for tensors to be placed in."""
    return ANY


@alloc_storage.constructor
def _(
    size: Dim | Sequence[Dim],
    virtual_device_index: Dim,
    storage_scope: Expr | str,
    dtype: Expr | str,
) -> Call:
    return alloc_storage.call(size, virtual_device_index, storage_scope, _as_dtype(dtype))


@operator("vm.alloc_storage", places_result=True)
def vm_alloc_storage(
    shape: Expr, runtime_device_index: Expr, dtype: Expr, storage_scope: Expr
) -> Type:
    """Memory for a tensor of `shape` and `dtype`, for tensors to be placed in."""
    return ANY


@vm_alloc_storage.constructor
def _(
    shape: Dim | Sequence[Dim],
    runtime_device_index: Dim,
    dtype: Expr | str,
    storage_scope: Expr | str = "global",
) -> Call:
    return vm_alloc_storage.call(shape, runtime_device_index, _as_dtype(dtype), storage_scope)


@operator("memory.alloc_tensor", places_result=True)
def place_tensor(
    storage: Expr, offset: Expr, shape: Shape, dtype: Expr, runtime_device_ind: Expr
) -> Type:
    """A tensor `offset` bytes into `storage`."""
    return TensorType(shape, _written_dtype(dtype))


@operator("vm.alloc_tensor", places_result=True)
def vm_place_tensor(
    storage: Expr, offset: Expr, shape: Expr, dtype: Expr, runtime_device_ind: Expr
) -> Type:
    """A tensor `offset` bytes into `storage`; `shape` may be any value that holds a shape."""
    known = shape.ty if isinstance(shape.ty, ShapeType) else ShapeType()
    return tensor_of(known.dims, _written_dtype(dtype), known.ndim)


def _constructs_placed_tensor(declared: Operator) -> None:
    @declared.constructor
    def _(
        storage: Expr,
        offset: Dim,
        shape: Dim | Sequence[Dim],
        dtype: Expr | str,
        runtime_device_ind: Dim = 0,
    ) -> Call:
        return declared.call(storage, offset, shape, _as_dtype(dtype), runtime_device_ind)


_constructs_placed_tensor(place_tensor)
_constructs_placed_tensor(vm_place_tensor)


@operator("memory.kill_storage", pure=False, places_result=True)
def kill_storage(storage: Expr) -> Type:
    """Say that `storage` is not used again."""
    return UNIT


@operator("memory.kill_tensor", pure=False, places_result=True)
def kill_tensor(tensor: Expr) -> Type:
    """Say that `tensor` is not used again."""
    return UNIT


@operator("vm.kill_object", pure=False, places_result=True)
def kill_object(obj: Expr) -> Type:
    """Say that `obj` is not used again."""
    return UNIT


for _declared in (kill_storage, kill_tensor, kill_object):
    _declared.reference(lambda _: ())


@operator("vm.call_tir_dyn", pure=False, places_result=True)
def call_tir_dyn(func: Expr, args: Expr) -> Type:
    """Call a TIR function. The last of `args` is a shape, which is passed as its dimensions."""
    return UNIT


@call_tir_dyn.constructor
def _(func: Expr, args: Operand) -> Call:
    return call_tir_dyn.call(func, as_arguments(args))


def _wrong(argument: str, wanted: str, value: Expr) -> IRError:
    message = f"{argument} must be {wanted} or R.tuple(), not {describe(value)}"
    return IRError("argument-type", message, argument=argument)


def _viewed_dtype(data: TensorType, dtype: Expr) -> tuple[DataType | None, bool]:
    """The view's dtype if it is known, and whether it is surely that of `data`."""
    if dtype.ty == UNIT or (isinstance(dtype, Call) and dtype.op is null_value.op):
        return data.dtype, True
    if isinstance(dtype, DataTypeImm) and dtype.value is not VOID:
        return dtype.value, False
    if isinstance(dtype, DataTypeImm) or not isinstance(dtype.ty, AnyType):
        raise _wrong("dtype", "a dtype", dtype)
    return None, False


@operator("memory.view")
def view(data: TensorType, shape: Expr, dtype: Expr, relative_byte_offset: Expr) -> TensorType:
    """The bytes of `data` from an offset on, as a tensor of another shape or dtype."""
    keeps_shape, offset = shape.ty == UNIT, relative_byte_offset
    seen = data if keeps_shape else shape.ty if isinstance(shape.ty, ShapeType) else None
    if seen is None:
        raise _wrong("shape", "a shape", shape)
    if offset.ty != UNIT and offset.ty != PrimType(INT64):
        raise _wrong("relative_byte_offset", "an int64", offset)
    element, keeps_dtype = _viewed_dtype(data, dtype)
    start = 0 if offset.ty == UNIT else as_dim(offset)
    if element is not None and data.dtype is not None:
        own, new = data.dtype.itemsize, element.itemsize
        if data.dims is not None and seen.dims is not None:
            size, end = arith.product(data.dims) * own, start + arith.product(seen.dims) * new
            arith.require(end <= size, "the view ends at byte {}, but data has {}", end, size)
        elif keeps_shape:
            message = "elements of {} bytes cannot be viewed as just as many of {}"
            arith.require(new <= own, message, own, new)
    elif keeps_dtype and data.dims is not None and seen.dims is not None:
        size, count = arith.product(data.dims), arith.product(seen.dims)
        arith.require(count <= size, "the view has {} elements, but data has {}", count, size)
    return tensor_of(seen.dims, element, seen.ndim)


view.sees_values = view.sees_bits = True


@view.constructor
def _(
    data: Expr,
    shape: Expr | Sequence[Dim] | None = None,
    dtype: Expr | str | None = None,
    relative_byte_offset: Dim | None = None,
) -> Call:
    return view.call(
        data,
        ShapeExpr(shape) if isinstance(shape, list | tuple) else () if shape is None else shape,
        null_value() if dtype is None else _as_dtype(dtype),
        () if relative_byte_offset is None else relative_byte_offset,
    )


def bytes_as(
    memory: np.ndarray, offset: SupportsInt, shape: Iterable[SupportsInt], dtype: DataType
) -> np.ndarray:
    """A tensor that shares the bytes of `memory` from `offset` on."""
    dims, start = tuple(map(int, shape)), int(offset)
    end = start + math.prod(dims) * dtype.itemsize
    if not 0 <= start <= end <= memory.nbytes:
        raise ValueError(f"bytes {start} to {end} are not among the {memory.nbytes} that there are")
    return memory.ravel().view(np.uint8)[start:end].view(dtype.numpy()).reshape(dims)


@view.reference
def _(
    data: np.ndarray, shape: tuple[int, ...], dtype: str | None, offset: np.integer | tuple[()]
) -> np.ndarray:
    dims = shape if isinstance(shape, runtime.ShapeTuple) else data.shape
    element = DataType(dtype) if dtype else numerics.dtype_of(data)
    return bytes_as(data, 0 if isinstance(offset, tuple) else offset, dims, element)
