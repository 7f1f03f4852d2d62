"""Inferring the ranges that a function needs its inputs in, so that random inputs are valid.

A constraint arises at a use, such as an index into a table. It is propagated backwards to the
parameters, through the operators that leave values roughly as they are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tvmscript.ir import prim, relax, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, GlobalVar, Op, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, substitute, walk
from tvmscript.ir.types import Dim, as_dim
from tvmscript.tools.functions import bindings_of, callee_of

_VALUE_PRESERVING = {
    "add", "subtract", "where", "astype", "reshape", "flatten", "permute_dims", "expand_dims",
    "squeeze", "broadcast_to", "concat", "stack", "split", "strided_slice", "tile", "repeat",
    "layout_transform",
}  # fmt: skip
_INDEXING = {
    "take", "gather_elements", "gather_nd", "index_tensor", "index_put", "scatter_elements",
    "scatter_nd",
}  # fmt: skip
_GRADIENTS = {"grad.take_backward": "take", "grad.nll_loss_backward": "nn.nll_loss"}
_SELECTING = ("if_then_else", "call_extern")  # Lowered operators check an index with the latter.
_ASSUMED_SIZE = 16  # Stands for a size that only the running program knows.


class Constraint(NamedTuple):
    """Limits on the elements of a value. `&` combines two, and the default allows anything."""

    below: float = math.inf  # Integers are indices or flags, from 0 up to this.
    least: float = -math.inf  # Floats lie from this up to `greatest`.
    greatest: float = math.inf
    fan_in: int = 1  # Floats are weights, of which a sum takes this many.
    is_offsets: bool = False  # Integers ascend from 0 to the greatest that is allowed.

    def __and__(self, other: Constraint) -> Constraint:
        return Constraint(
            min(self.below, other.below),
            max(self.least, other.least),
            min(self.greatest, other.greatest),
            max(self.fan_in, other.fan_in),
            self.is_offsets or other.is_offsets,
        )


_FLAGS, _POSITIVE = Constraint(below=2), Constraint(least=0.5, greatest=1.5)
_FRACTIONS = Constraint(least=0, greatest=0.9)  # Nearer to 1, a narrow float would round to it.
# By position, the operands that are variances, gains or scales, or have a limited domain.
_DOMAINS = {
    **{name: {0: _POSITIVE} for name in ("sqrt", "rsqrt", "log", "power")},
    **{name: {0: _FRACTIONS} for name in ("asin", "acos", "atanh")},
    **{name: {1: _POSITIVE} for name in ("divide", "quantize", "dequantize")},
    **{f"nn.{kind}_norm": {1: _POSITIVE} for kind in ("layer", "rms", "group", "instance")},
    "nn.batch_norm": {1: _POSITIVE, 4: _POSITIVE},
    "acosh": {0: Constraint(least=1, greatest=2)},
    "multinomial_from_uniform": {0: _FRACTIONS, 1: _FRACTIONS},
}
Uses: TypeAlias = Iterator[tuple[Expr, Constraint]]


class InputConstraints(dict[Var, Constraint]):
    """The constraint on each parameter of `function`, whose symbolic variables have `sizes`."""

    def __init__(
        self,
        module: IRModule,
        function: relax.Function | tir.PrimFunc,
        sizes: Mapping[Var, int],
        on_outputs: Mapping[Var, Constraint] = {},
        callers: tuple[relax.Function | tir.PrimFunc, ...] = (),
    ) -> None:
        super().__init__(on_outputs)
        self._module, self._sizes, self._running = module, sizes, (*callers, function)
        uses = (
            self._in_tir(function)
            if isinstance(function, tir.PrimFunc)
            else self._in_relax(function)
        )
        for value, constraint in uses:
            if constraint != Constraint():
                for var in _sources(value):
                    self[var] &= constraint

    def __missing__(self, var: Var) -> Constraint:
        return Constraint()

    def _size(self, dims: Sequence[Dim]) -> int:
        known = (as_dim(substitute(dim, self._sizes, True)) for dim in dims)
        return math.prod(dim if type(dim) is int else _ASSUMED_SIZE for dim in known)

    def _in_relax(self, function: relax.Function) -> Uses:
        for binding in reversed(bindings_of(function)):
            value, constraint = binding.value, self[binding.var]
            if not isinstance(value, relax.Call):
                yield value, constraint
                continue
            callee, args = callee_of(value)
            if isinstance(callee, GlobalVar):
                yield from self._in_callee(callee, args, constraint)
            elif isinstance(value.op, Op) and value.args:
                yield from self._in_operator(value.op, value, constraint)

    def _in_callee(self, name: GlobalVar, args: Sequence[Expr], on_result: Constraint) -> Uses:
        callee = self._module[name]
        params = getattr(callee, "params", ())
        if params and callee not in self._running:
            on_outputs = dict.fromkeys(params[len(args) :], on_result)
            inner = InputConstraints(self._module, callee, self._sizes, on_outputs, self._running)
            yield from zip(args, (inner[param] for param in params))

    def _in_operator(self, op: Op, call: relax.Call, on_result: Constraint) -> Uses:
        name, args = op.name.removeprefix("relax."), call.args
        if name in _GRADIENTS:  # After the gradient come the forward operator's operands.
            name, args = _GRADIENTS[name], args[1:]
        dims = dims_of(args[0])
        if name in _VALUE_PRESERVING:
            yield from ((arg, on_result) for arg in args)
        if name == "power" and _is_whole(args[1]):
            return
        yield from ((args[at], constraint) for at, constraint in _DOMAINS.get(name, {}).items())
        if name == "astype" and _is_flag_cast(args[0].dtype, call.dtype):
            yield args[0], _FLAGS
        elif name in _INDEXING and dims:
            axis = call.attrs.get("axis")
            indexed = dims if axis is None else [dims[axis]]
            yield args[1], Constraint(below=min(self._size([dim]) for dim in indexed))
        elif name == "nn.nll_loss" and dims:
            yield args[1], Constraint(below=self._size(dims[:2][-1:]))
        elif name == "one_hot":
            yield args[0], Constraint(below=self._size([call.attrs["depth"]]))
        elif name == "multinomial_from_uniform" and dims:
            yield args[2], Constraint(below=self._size(dims[:1]))
        elif name == "reverse_sequence" and dims:
            yield args[1], Constraint(below=self._size([dims[call.attrs["seq_axis"]]]) + 1)
        elif name == "nn.attention_var_len":
            starts_of_each = [arg for arg in args[3:] if len(dims_of(arg)) == 1]
            for starts, rows in zip(starts_of_each, args):
                yield starts, Constraint(below=self._size(dims_of(rows)[1:2]) + 1, is_offsets=True)
        elif name == "matmul":
            yield args[1], Constraint(fan_in=self._size(dims[-1:]))
        elif name.startswith("nn.conv") and dims_of(args[1]):
            axes = zip(call.attrs["kernel_layout"], dims_of(args[1]))
            yield args[1], Constraint(fan_in=self._size([dim for axis, dim in axes if axis != "O"]))

    def _in_tir(self, function: tir.PrimFunc) -> Uses:
        parts = list(walk(function.body, outside_variables))
        lengths = {part.loop_var: part.extent for part in parts if isinstance(part, tir.For)}
        for part in parts:
            if isinstance(part, tir.IterVar) and part.dom is not None:
                lengths[part.var] = part.dom.extent
        for part in reversed(parts):
            if isinstance(part, tir.BufferStore | BufferLoad):
                for index, extent in zip(part.indices, part.buffer.shape):
                    if not isinstance(index, Var):
                        yield index, Constraint(below=self._size([extent]))
            if isinstance(part, tir.BufferStore):
                yield part.value, self[part.buffer]
                if (weight := _summed_weight(part)) is not None:
                    axes = set(walk(weight.indices)) - set(walk(part.indices))
                    summed = [lengths[axis] for axis in lengths.keys() & axes]
                    yield weight, Constraint(fan_in=self._size(summed))
            elif isinstance(part, prim.Cast) and _is_flag_cast(part.value.dtype, part.dtype):
                yield part.value, _FLAGS
            elif isinstance(part, prim.PrimCall) and (name := prim.intrinsic_name(part)):
                yield from ((part.args[at], each) for at, each in _DOMAINS.get(name, {}).items())


def dims_of(tensor: Expr) -> Sequence[Dim]:
    return getattr(tensor.ty, "dims", None) or ()


def is_mask(param: Var) -> bool:
    """Masks are summed, sliced and gathered from like any tensor, so only the name tells."""
    return "mask" in param.name.lower()


def _is_whole(exponent: Expr) -> bool:
    if not isinstance(exponent, relax.Constant) or exponent.value.shape:
        return False
    return float(exponent.value.item()).is_integer()


def _is_flag_cast(source: DataType | None, target: DataType | None) -> bool:
    """A wide integer that becomes a float or a bool is most often a mask."""
    return source in ("int32", "int64") and target is not None and not target.is_integer


def _summed_weight(store: tir.BufferStore) -> BufferLoad | None:
    """`w[...]` in `out[...] = out[...] + x[...] * w[...]`."""
    total = store.value
    if not isinstance(total, prim.Add) or getattr(total.a, "buffer", None) is not store.buffer:
        return None
    if isinstance(total.b, prim.Mul) and isinstance(total.b.b, BufferLoad):
        return total.b.b if getattr(total.b.a, "buffer", None) is not total.b.b.buffer else None
    return None


def _sources(value: Expr) -> Iterator[Var]:
    """The tensors and buffers whose elements reach `value` roughly unchanged."""

    def preserves_values(part: Node) -> bool:
        kinds = (relax.Tuple, relax.TupleGetItem, prim.Add, prim.Cast, prim.Select, prim.Min)
        return isinstance(part, kinds) or prim.intrinsic_name(part) in _SELECTING

    for part in walk(value, preserves_values):
        if isinstance(part, BufferLoad):
            yield part.buffer
        elif isinstance(part, Var):
            yield part
