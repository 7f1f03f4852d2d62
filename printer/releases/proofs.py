"""Operators whose sizes TVM must prove equal, where we would check them as the program runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

from tvmscript import arith
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dim, Dims, TensorType

if TYPE_CHECKING:
    from tvmscript.printer.core import Printer

_Pairs: TypeAlias = Iterable[tuple[Dim, Dim]]


def _fma(_: Call, a: Dims, b: Dims, c: Dims) -> _Pairs:
    return *zip(a, b), *zip(b, c)


def _quantization(call: Call, data: Dims, *parameters: Dims) -> _Pairs:
    counts = (dims[0] for dims in parameters if dims)
    return [(data[call.attrs["axis"]], n) for n in counts if type(n) is not int or n != 1]


def _multinomial(_: Call, probabilities: Dims, samples: Dims, rows: Dims) -> _Pairs:
    return (samples[0], rows[0]), (samples[1], 1), (rows[1], 1)


def _scatter_nd(_: Call, data: Dims, indices: Dims, updates: Dims) -> _Pairs:
    return *zip(indices[:-1], updates), *zip(data[::-1], updates[len(indices) - 1 :][::-1])


def _nms(_: Call, boxes: Dims, counts: Dims, indices: Dims) -> _Pairs:
    return *zip(boxes, counts), *zip(boxes, indices)


EQUAL_SIZES: dict[str, Callable[..., _Pairs]] = {
    "ewise_fma": _fma,
    "quantize": _quantization,
    "dequantize": _quantization,
    "multinomial_from_uniform": _multinomial,
    "scatter_nd": _scatter_nd,
    "vision.non_max_suppression": _nms,
}


def check_sizes(p: Printer, name: str, call: Call) -> None:
    shapes = [arg.ty.dims if isinstance(arg.ty, TensorType) else None for arg in call.args]
    if call.ty is None or any(dims is None for dims in shapes):
        return
    if not all(arith.equal(*pair) for pair in EQUAL_SIZES[name](call, *shapes)):
        construct = f"an R.{name} of sizes that may or may not agree"
        p.unreadable(construct, "state that they do with R.match_cast")
