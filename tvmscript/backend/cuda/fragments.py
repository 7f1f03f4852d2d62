"""TIR's tensor-core intrinsics as CUDA's `wmma`, whose fragments have no layout that we rely on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tvmscript.backend.cuda.bindings import calls_in
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.tir.calls import string_operand

if TYPE_CHECKING:
    from tvmscript.backend.cuda.kernels import DeviceWriter

_LOAD, _STORE, _FILL = "tvm_load_matrix_sync", "tvm_store_matrix_sync", "tvm_fill_fragment"
OPERATIONS = (_LOAD, _STORE, _FILL, "tvm_mma_sync")
_ELEMENTS = {"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float"}
_ORDERS = ("row_major", "col_major")
_SUPPORT = """namespace wmma = nvcuda::wmma;

/* Tensor cores would cut the last bits off a float; this rounds them. */
template <typename Fragment>
INLINE void round_to_tf32(Fragment &fragment) {
#pragma unroll
  for (float &element : fragment.x) element = wmma::__float_to_tf32(element);
}"""


def is_fragment(buffer: Buffer) -> bool:
    return buffer.scope() in ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")


def _buffer_of(data: Expr) -> Buffer | None:
    if isinstance(data, prim.PrimCall) and prim.intrinsic_name(data) == "buffer_data":
        data = data.args[0]
    return data if isinstance(data, Buffer) else None


def _constants(sizes: Iterable[Expr], buffer: Buffer) -> Iterator[int]:
    for size in sizes:
        if not isinstance(size, prim.IntImm):
            raise IRError("unsupported", f"the fragment {buffer.name} must have constant sizes")
        yield size.value


def _is_tf32(buffer: Buffer) -> bool:
    return buffer.dtype == "float32" and buffer.scope() != "wmma.accumulator"


def _order(call: prim.PrimCall) -> str:
    if (order := string_operand(call, 7)) not in _ORDERS:
        raise IRError("bad-option", f"a matrix is {' or '.join(_ORDERS)}, not {order!r}")
    return order


def declare(w: DeviceWriter, buffer: Buffer) -> None:
    """A fragment's type has its shape and its order, which TIR states where it is filled."""
    calls = calls_in(w.nest, (_LOAD, _FILL))
    call = next((each for each in calls if _buffer_of(each.args[0]) is buffer), None)
    use = buffer.scope().removeprefix("wmma.")
    is_sum = use == "accumulator"
    if call is None or buffer.dtype not in _ELEMENTS or not (is_sum or call.args[7:]):
        raise IRError("unsupported", f"the fragment {buffer.name} must be loaded with floats")
    m, n, k = _constants(call.args[1:4], buffer)
    element = "wmma::precision::tf32" if _is_tf32(buffer) else _ELEMENTS[buffer.dtype]
    order = "" if is_sum else f", wmma::{_order(call)}"
    kind = f"wmma::fragment<wmma::{use}, {m}, {n}, {k}, {element}{order}>"
    size = {"matrix_a": m * k, "matrix_b": k * n, "accumulator": m * n}[use]
    count = -(-math.prod(_constants(buffer.shape, buffer)) // size)
    w.unit.includes["#include <mma.h>"] = w.unit.declarations[_SUPPORT] = None
    w.code.line(f"{kind} {w.declare(buffer, f'{kind} *')}[{count}];")


def operation(w: DeviceWriter, call: prim.PrimCall) -> str:
    name, args = prim.intrinsic_name(call), call.args

    def fragment(data: Expr, index: Expr) -> str:
        return f"{w.value(data)}[{w.value(index)}]"

    if name == "tvm_mma_sync":
        return f"wmma::mma_sync({', '.join(map(fragment, args[::2], args[1::2]))})"
    buffer, own = _buffer_of(args[0]), fragment(args[0], args[4])
    if name == _FILL:
        return f"wmma::fill_fragment({own}, {w.value(args[5])})"
    if buffer is None:
        raise IRError("argument-type", f"the first operand of T.{name} must be a fragment")
    matrix = f"({_ELEMENTS[buffer.dtype]} *){w.value(args[5])}"
    stride = w.value(args[6])
    if buffer.scope() == "wmma.accumulator":
        stride += f", wmma::mem_{_order(call)}"
    if name == _STORE:
        return f"wmma::store_matrix_sync({matrix}, {own}, {stride})"
    load = f"wmma::load_matrix_sync({own}, {matrix}, {stride})"
    return f"({load}, round_to_tf32({own}))" if _is_tf32(buffer) else load
