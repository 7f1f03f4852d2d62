"""What a function's own code asks of its arguments' values, so that random ones make sense.

A demand starts at a use, such as an index into a table, and travels backwards through whatever
hands values on about as they are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tvmscript.ir import prim, relax, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, GlobalVar, Op, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import outside_variables, substitute, walk
from tvmscript.ir.types import as_dim
from tvmscript.tools.functions import bindings_of, callee_of

_HAND_ON = {
    "add", "subtract", "where", "astype", "reshape", "flatten", "permute_dims", "expand_dims",
    "squeeze", "broadcast_to", "concat", "stack", "split", "strided_slice", "tile", "repeat",
    "layout_transform",
}  # fmt: skip
_INDEXING = {
    "take", "gather_elements", "gather_nd", "index_tensor", "index_put", "scatter_elements",
    "scatter_nd",
}  # fmt: skip
_GRADIENTS = {"grad.take_backward": "take", "grad.nll_loss_backward": "nn.nll_loss"}
_CHOOSING = ("if_then_else", "call_extern")  # Lowered operators check an index with the latter.
_USUAL_SIZE = 16  # Stands for a size that only the running program knows.


class Demand(NamedTuple):
    """The default asks for nothing."""

    below: float = math.inf  # Integers are indices or flags, from 0 up to this.
    least: float = -math.inf  # Floats lie from this up to `greatest`.
    greatest: float = math.inf
    fan_in: int = 1  # Floats are weights, of which a sum takes this many.
    is_offsets: bool = False  # Integers ascend from 0 to the greatest that is allowed.

    def __and__(self, other: Demand) -> Demand:
        return Demand(
            min(self.below, other.below),
            max(self.least, other.least),
            min(self.greatest, other.greatest),
            max(self.fan_in, other.fan_in),
            self.is_offsets or other.is_offsets,
        )


_FLAGS, _POSITIVE = Demand(below=2), Demand(least=0.5, greatest=1.5)
_FRACTIONS = Demand(least=0, greatest=0.9)  # Nearer to 1, a narrow float would round to it.
# By position, the operands that are variances, gains or scales, or have a limited domain.
_DOMAINS = {
    **{name: {0: _POSITIVE} for name in ("sqrt", "rsqrt", "log", "power")},
    **{name: {0: _FRACTIONS} for name in ("asin", "acos", "atanh")},
    **{name: {1: _POSITIVE} for name in ("divide", "quantize", "dequantize")},
    **{f"nn.{kind}_norm": {1: _POSITIVE} for kind in ("layer", "rms", "group", "instance")},
    "nn.batch_norm": {1: _POSITIVE, 4: _POSITIVE},
    "acosh": {0: Demand(least=1, greatest=2)},
    "multinomial_from_uniform": {0: _FRACTIONS, 1: _FRACTIONS},
}
Uses = Iterator[tuple[Any, Demand]]


class Demands(dict[Var, Demand]):
    """The demand on each parameter of `function`, whose symbolic variables have `sizes`."""

    def __init__(
        self,
        module: IRModule,
        function: Any,
        sizes: Mapping[Var, int],
        on_outputs: Mapping[Var, Demand] = {},
        callers: tuple[Any, ...] = (),
    ) -> None:
        super().__init__(on_outputs)
        self._module, self._sizes, self._running = module, sizes, (*callers, function)
        is_tir = isinstance(function, tir.PrimFunc)
        for value, demand in self._in_tir(function) if is_tir else self._in_relax(function):
            if demand != Demand():
                for var in _sources(value):
                    self[var] &= demand

    def __missing__(self, var: Var) -> Demand:
        return Demand()

    def _size(self, dims: Sequence[Any]) -> int:
        known = (as_dim(substitute(dim, self._sizes, True)) for dim in dims)
        return math.prod(dim if type(dim) is int else _USUAL_SIZE for dim in known)

    def _in_relax(self, function: relax.Function) -> Uses:
        for binding in reversed(bindings_of(function)):
            value, demand = binding.value, self[binding.var]
            if not isinstance(value, relax.Call):
                yield value, demand
            elif isinstance(callee_of(value)[0], GlobalVar):
                yield from self._in_callee(*callee_of(value), demand)
            elif isinstance(value.op, Op) and value.args:
                yield from self._in_operator(value, demand)

    def _in_callee(self, name: Any, args: Sequence[Any], on_result: Demand) -> Uses:
        callee = self._module[name]
        params = getattr(callee, "params", ())
        if params and callee not in self._running:
            on_outputs = dict.fromkeys(params[len(args) :], on_result)
            inner = Demands(self._module, callee, self._sizes, on_outputs, self._running)
            yield from zip(args, (inner[param] for param in params))

    def _in_operator(self, call: Any, on_result: Demand) -> Uses:
        name, args = call.op.name.removeprefix("relax."), call.args
        if name in _GRADIENTS:  # Its other operands are those of the operator itself.
            name, args = _GRADIENTS[name], args[1:]
        dims = _dims(args[0])
        if name in _HAND_ON:
            yield from ((arg, on_result) for arg in args)
        if name == "power" and _is_whole(args[1]):
            return
        yield from ((args[at], demand) for at, demand in _DOMAINS.get(name, {}).items())
        if name == "astype" and _is_flag_cast(args[0].ty.dtype, call.ty.dtype):
            yield args[0], _FLAGS
        elif name in _INDEXING and dims:
            axis = call.attrs.get("axis")
            indexed = dims if axis is None else [dims[axis]]
            yield args[1], Demand(below=min(self._size([dim]) for dim in indexed))
        elif name == "nn.nll_loss" and dims:
            yield args[1], Demand(below=self._size(dims[:2][-1:]))
        elif name == "one_hot":
            yield args[0], Demand(below=self._size([call.attrs["depth"]]))
        elif name == "multinomial_from_uniform" and dims:
            yield args[2], Demand(below=self._size(dims[:1]))
        elif name == "reverse_sequence" and dims:
            yield args[1], Demand(below=self._size([dims[call.attrs["seq_axis"]]]) + 1)
        elif name == "nn.attention_var_len":
            starts_of_each = [arg for arg in args[3:] if len(_dims(arg)) == 1]
            for starts, rows in zip(starts_of_each, args):
                yield starts, Demand(below=self._size(_dims(rows)[1:2]) + 1, is_offsets=True)
        elif name == "matmul":
            yield args[1], Demand(fan_in=self._size(dims[-1:]))
        elif name.startswith("nn.conv") and args[1].ty.dims:
            axes = zip(call.attrs["kernel_layout"], args[1].ty.dims)
            yield args[1], Demand(fan_in=self._size([dim for axis, dim in axes if axis != "O"]))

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
                        yield index, Demand(below=self._size([extent]))
            if isinstance(part, tir.BufferStore):
                yield part.value, self[part.buffer]
                if (weight := _summed_weight(part)) is not None:
                    axes = set(walk(weight.indices)) - set(walk(part.indices))
                    summed = [lengths[axis] for axis in lengths.keys() & axes]
                    yield weight, Demand(fan_in=self._size(summed))
            elif isinstance(part, prim.Cast) and _is_flag_cast(part.value.dtype, part.dtype):
                yield part.value, _FLAGS
            elif isinstance(part, prim.PrimCall) and (name := prim.intrinsic_name(part)):
                yield from ((part.args[at], each) for at, each in _DOMAINS.get(name, {}).items())


def _dims(tensor: Expr) -> Sequence[Expr | int]:
    return getattr(tensor.ty, "dims", None) or ()


def _is_whole(exponent: Any) -> bool:
    is_known = isinstance(exponent, relax.Constant) and not exponent.value.shape
    return is_known and float(exponent.value.item()).is_integer()


def _is_flag_cast(source: Any, target: Any) -> bool:
    """A wide integer that becomes a float or a bool is most often a mask."""
    return source in ("int32", "int64") and target is not None and not target.is_integer


def _summed_weight(store: Any) -> Any:
    """`w[...]` in `out[...] = out[...] + x[...] * w[...]`."""
    total = store.value
    is_sum = isinstance(total, prim.Add) and getattr(total.a, "buffer", None) is store.buffer
    if is_sum and isinstance(total.b, prim.Mul) and isinstance(total.b.b, BufferLoad):
        return total.b.b if getattr(total.b.a, "buffer", None) is not total.b.b.buffer else None
    return None


def _sources(value: Any) -> Iterator[Var]:
    """The tensors and buffers whose elements `value` hands on."""

    def hands_on(part: Any) -> bool:
        kinds = (relax.Tuple, relax.TupleGetItem, prim.Add, prim.Cast, prim.Select, prim.Min)
        return isinstance(part, kinds) or prim.intrinsic_name(part) in _CHOOSING

    for part in walk(value, hands_on):
        if isinstance(part, Var | BufferLoad):
            yield getattr(part, "buffer", part)  # type: ignore[arg-type]
