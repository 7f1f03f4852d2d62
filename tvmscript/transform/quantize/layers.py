"""Finds the calls that read a constant weight: products, convolutions and embeddings."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np

from tvmscript.interpreter.relax import Frame, Interpreter
from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.omitted import require_values
from tvmscript.ir.relax import Call, Constant, Function, Tuple, TupleGetItem, VarBinding
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import TensorType
from tvmscript.ops import DECLARED

_FLOATS = ("float32", "float16", "bfloat16")
_REARRANGEMENTS = (
    "permute_dims", "reshape", "flatten", "expand_dims", "squeeze", "strided_slice", "split",
    "concat", "astype",
)  # fmt: skip
_CONVOLUTIONS = [f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]

# Shorter sums do not fill the narrow instructions.
_LEAST_DEPTH = 16
_LEAST_CHANNELS = 8
_HUGE = 1e15  # A constant with such a number is a mask, whose other numbers would be lost.


class Weight:
    """An array that is equal to any other with its elements, so that ties are found even where an
    exporter has stored a transposed copy."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._hash = hash((array.shape, array.flat[:: array.size // 61 + 1].tobytes()))

    def floats(self) -> np.ndarray:
        return self.array.astype(np.float32, copy=False)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weight) and np.array_equal(self.array, other.array)


class Input(NamedTuple):
    """A layer's other operand. A product sums along its "rows", or on the right its "columns"."""

    value: Expr
    role: Literal["rows", "columns", "image"]


class Product(NamedTuple):
    """A matmul. `weight` has a row for each output."""

    weight: Weight
    input: Input


class Convolution(NamedTuple):
    """`axis` is that of the output channels in `weight`. One that `is_stem` has few channels in,
    as the first of a network does, and loses too much by integers."""

    weight: Weight
    input: Input
    axis: int
    is_stem: bool


class Embedding(NamedTuple):
    """A `take` of rows."""

    weight: Weight


Layer = Product | Convolution | Embedding


def _operator(value: Expr) -> str:
    return DECLARED[value.op].name if isinstance(value, Call) and isinstance(value.op, Op) else ""


def _is_float(operand: Expr) -> bool:
    ty = operand.ty
    return isinstance(ty, TensorType) and ty.dtype in _FLOATS and ty.ndim > 0


class _Constants:
    """The values of the variables that are constant floats, or only those rearranged."""

    def __init__(self) -> None:
        self._values: dict[Var, object] = {}
        self._frame = Frame(Interpreter(IRModule()), self._values)

    def note(self, binding: VarBinding) -> None:
        value = binding.value
        if isinstance(value, Call) and _operator(value) in _REARRANGEMENTS:
            is_known = self._knows(value.args[0]) and not variables((*value.args[1:], value.ty))
        else:
            is_known = self._knows(value.tuple_value if type(value) is TupleGetItem else value)
        if is_known:
            self._values[binding.var] = self._frame.evaluate(value)

    def _knows(self, operand: Expr) -> bool:
        if isinstance(operand, Tuple):
            return all(map(self._knows, operand.fields))
        return _is_float(operand) if isinstance(operand, Constant) else operand in self._values

    def array(self, operand: Expr) -> np.ndarray | None:
        if not (_is_float(operand) and self._knows(operand)):
            return None
        found = np.asarray(self._frame.evaluate(operand))
        is_usable = found.size and -_HUGE < float(found.min()) <= float(found.max()) < _HUGE
        return found if is_usable else None


def _product(call: Call, constants: _Constants) -> Product | None:
    for operand in (0, 1):
        weight = constants.array(call.args[1 - operand])
        if weight is not None and weight.ndim > 1 and _is_float(call.args[operand]):
            rows = weight if operand else weight.swapaxes(-1, -2)
            source = Input(call.args[operand], "columns" if operand else "rows")
            return Product(Weight(rows), source) if rows.shape[-1] >= _LEAST_DEPTH else None
    return None


def is_attention(call: Call) -> bool:
    """Whether `call` multiplies batches of activations, with enough work to repay rounding them."""
    if _operator(call) != "matmul" or any(isinstance(x, Constant) for x in call.args):
        return False
    if not all(_is_float(x) and x.dtype == "float32" and x.ndim > 2 for x in (call, *call.args)):
        return False
    *_, rows, depth = getattr(call.args[0].ty, "dims", None) or (0, 0)
    has_rows = type(rows) is not int or rows >= _LEAST_DEPTH
    return has_rows and type(depth) is int and depth >= 2 * _LEAST_DEPTH


def _convolution(call: Call, constants: _Constants) -> Convolution | None:
    layout, groups = call.attrs.kernel_layout, call.attrs.groups
    weight = constants.array(call.args[1])
    if weight is None or not layout.isalpha() or not _is_float(call.args[0]):
        return None
    if groups > 1 and _operator(call).endswith("transpose"):  # No one axis has its outputs.
        return None
    filters = weight.shape[layout.index("O")]
    is_stem = weight.shape[layout.index("I")] < _LEAST_CHANNELS
    is_wide = filters // groups >= _LEAST_CHANNELS
    if is_stem:
        is_fit = groups == 1 and is_wide and weight.size // filters >= _LEAST_DEPTH
    else:
        is_fit = groups == 1 or is_wide
    layer = Convolution(Weight(weight), Input(call.args[0], "image"), layout.index("O"), is_stem)
    return layer if is_fit else None


def _embedding(call: Call, constants: _Constants) -> Embedding | None:
    table = constants.array(call.args[0]) if call.attrs.axis in (0, -2) else None
    if table is None or table.ndim != 2 or call.attrs.mode == "nan":
        return None
    is_known = getattr(call.ty, "dims", None) is not None
    return Embedding(Weight(table)) if is_known and table.shape[1] >= _LEAST_DEPTH else None


def layers_of(function: Function, mutable: Collection[Var]) -> Iterator[tuple[Var, Layer]]:
    """Each layer, after the variable that is bound to it. A `mutable` weight makes none."""
    require_values(function)
    constants = _Constants()
    finders = {"matmul": _product, "take": _embedding} | dict.fromkeys(_CONVOLUTIONS, _convolution)
    for binding in walk(function, outside_variables):
        if type(binding) is not VarBinding:
            continue
        if binding.var not in mutable:
            constants.note(binding)
        call, find = binding.value, finders.get(_operator(binding.value))
        if find and isinstance(call, Call) and _is_float(call) and (layer := find(call, constants)):
            yield binding.var, layer
