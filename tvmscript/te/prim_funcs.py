"""Tensor expressions written out as TIR: a nest of loops around a block for each operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from tvmscript.arith.requirements import Requirement
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferType, Range
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import INT32, INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs, Node
from tvmscript.ir.tir import IterVar, PrimFunc, Stmt
from tvmscript.ir.traversal import outside_variables, refolded, rewrite, substitute, variables, walk
from tvmscript.ir.types import Dim, dim_expr
from tvmscript.te.tensor import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    ProcedureOp,
    ProducerLoad,
    Reduce,
    Tensor,
    producers_first,
)
from tvmscript.tir import functions
from tvmscript.tir.blocks import Block
from tvmscript.tir.intrinsics import INTRINSICS

# Of `te.pad`, `te.concatenate` and attention. They mean nothing in TIR.
_BACKEND_HINTS = ("border", "seams", "masked")
# TIR spells these calls in other ways for some dtypes.
_SPELLED: dict[str, Callable[..., Expr]] = {
    "isinf": functions.isinf,
    "isfinite": functions.isfinite,
}
_SPELLED |= {n: INTRINSICS[n] for n in ("ceil", "fabs", "floor", "isnan", "round", "trunc")}


def create_prim_func(
    ops: Sequence[Tensor | Var], index_dtype_override: DTypeLike | None = None
) -> PrimFunc:
    """The PrimFunc whose parameters are `ops`: placeholders, scalars and the tensors to compute.

    As in TVM, indices are int32 unless a size is an int64 variable or does not fit.
    """
    tensors = [each for each in ops if isinstance(each, Tensor)]
    return LoopNests(tensors, index_dtype_override).function(ops, "main")


def free_symbols(root: object) -> list[Var]:
    """The scalar variables that `root` uses, in types too, but does not define."""
    found, defined = [], set()
    for part in walk(root):
        if isinstance(part, tir.For):
            defined.add(part.loop_var)
        elif isinstance(part, IterVar | tir.Bind | prim.Let):
            defined.add(part.var)
        elif isinstance(part, Var) and prim.is_prim(part):
            found.append(part)
    return [var for var in found if var not in defined]


def assertion(check: Requirement) -> Stmt:
    message = StringImm(check.message.format(*check.values))
    return tir.AssertStmt(check.condition, StringImm("ValueError"), (message,))


def _index_dtype(ops: Iterable[Operation]) -> DataType:
    shapes = [tensor.shape for op in ops for tensor in op.outputs]
    sizes = (math.prod(dim or 1 for dim in shape if type(dim) is int) for shape in shapes)
    is_wide = any(var.dtype.bits > 32 for var in variables(shapes))
    return INT64 if is_wide or max(sizes, default=0) > INT32.limits[1] else INT32


def _narrow(expr: Expr) -> Expr | None:
    """The int32 form of arithmetic on int32 values and constants, which is held as int64."""
    if expr.dtype is not INT64:
        return None
    if isinstance(expr, prim.IntImm):
        return scalars.literal(expr.value) if abs(expr.value) <= INT32.limits[1] else None
    if isinstance(expr, prim.Cast):
        return expr.value if expr.value.dtype is INT32 else None
    if isinstance(expr, prim.BinaryOp):
        a, b = _narrow(expr.a), _narrow(expr.b)
        return None if a is None or b is None else type(expr)(a, b)
    return None


class LoopNests:
    """The statements that compute `tensors`. A schedule may change `nests` before `function`."""

    def __init__(self, tensors: Iterable[Tensor], index_dtype: DTypeLike | None = None) -> None:
        ops = producers_first(tensors)
        self._dtype = DataType(index_dtype) if index_dtype else _index_dtype(ops)
        self._buffers: dict[Tensor, Buffer] = {}
        self._names: dict[str, int] = {}
        # For each operation, the variable of the loop over each of its axes.
        self.loop_vars: dict[Operation, dict[IterVar, Var]] = {op: {} for op in ops}
        self.nests: dict[Operation, Stmt] = {}
        for op in ops:
            if isinstance(op, ComputeOp):
                self.nests[op] = self._loops(op)
            elif isinstance(op, ProcedureOp):
                self.nests[op] = self._procedure(op)

    def function(
        self, args: Sequence[Tensor | Var], name: str | None, checks: Iterable[Requirement] = ()
    ) -> PrimFunc:
        """A function of `args`, private if it has no `name`, which first asserts `checks`."""
        if not all(isinstance(arg, Tensor | Var) for arg in args) or len(set(args)) < len(args):
            raise IRError("bad-parameter", "the parameters are tensors and variables, each once")
        params: list[Var] = [self._buffer(arg) if isinstance(arg, Tensor) else arg for arg in args]
        root, given = Block("root"), set(args)
        for tensor, buffer in self._buffers.items():
            if isinstance(tensor.op, PlaceholderOp) and tensor not in given:
                message = f"the placeholder {tensor.name} is read, but is not a parameter"
                raise IRError("bad-parameter", message)
            if not (isinstance(tensor.op, PlaceholderOp) or tensor.op in self.nests):
                raise IRError("bad-parameter", f"the schedule does not compute {tensor.name}")
            if tensor not in given:
                root.buffers.append(buffer)
        body = root.as_stated(tir.sequence((*map(assertion, checks), *self.nests.values())))
        attrs = {"s_tir": True, "tirx.noalias": True, **({"global_symbol": name} if name else {})}
        return PrimFunc(tuple(params), body, attrs=Attrs(attrs))

    def _index(self, dim: Dim) -> Expr:
        """An index or a size in the function's dtype. A lone variable stays as it is."""
        expr = dim_expr(dim)
        if isinstance(expr, prim.Cast) and isinstance(expr.value, Var):
            return expr.value
        narrow = _narrow(expr) if self._dtype is INT32 else None
        return expr if narrow is None else narrow

    def _buffer(self, tensor: Tensor) -> Buffer:
        if tensor not in self._buffers:
            shape = tuple(map(self._index, tensor.shape))
            self._buffers[tensor] = Buffer(tensor.name, BufferType(shape, tensor.dtype))
        return self._buffers[tensor]

    def _block(self, name: str) -> Block:
        count = self._names[name] = self._names.get(name, -1) + 1
        return self._block(f"{name}_{count}") if count else Block(name)

    def _loops(self, op: ComputeOp) -> Stmt:
        block, loops = self._block(op.name), []
        block.annotations |= {k: v for k, v in op.attrs.items() if k not in _BACKEND_HINTS}
        values: dict[Var, Expr] = {}
        for axis in (*op.axis, *op.reduce_axis):
            assert axis.dom is not None
            bounds = substitute((axis.dom.min, axis.dom.extent), values)
            if not set(variables(bounds)).isdisjoint(each.var for each in block.axes):
                hint = "reduce over a fixed range, with where="
                raise IRError("unsupported", f"the range of {axis.var.name} varies", hint)
            domain = Range(*scalars.matched(*map(self._index, bounds)))
            loop_var = self.loop_vars[op][axis] = Var(axis.var.name, domain.extent.ty)
            own = block.axis(f"v_{axis.var.name}", domain, loop_var, axis.iter_type)
            values[axis.var] = scalars.cast(own, INT64)
            loops.append((loop_var, domain))
        indices = tuple(each.var for each in block.axes[: len(op.axis)])
        if not loops:  # Without an axis, TVM would take the block for the root.
            zero = self._index(0)
            block.axis("vi", Range(zero, self._index(1)), zero, IterVar.DataPar)
        buffer, formula = self._buffer(op.outputs[0]), op.body
        if isinstance(formula, Reduce):
            block.init = tir.BufferStore(buffer, _portable(formula.identity), indices)
            term = self._written(formula.source, values)
            value = formula.combine(BufferLoad(buffer, indices), term)
        else:
            value = self._written(formula, values)
        nest: Stmt = block.completed(tir.BufferStore(buffer, value, indices))
        for loop_var, domain in reversed(loops):
            nest = tir.For(loop_var, domain.min, domain.extent, tir.ForKind.SERIAL, nest)
        return nest

    def _written(self, formula: Expr, values: dict[Var, Expr]) -> Expr:
        def rule(part: Node) -> Node:
            if isinstance(part, Var):
                return values.get(part, part)
            if isinstance(part, ProducerLoad):
                return BufferLoad(self._buffer(part.tensor), tuple(map(self._index, part.indices)))
            if self._dtype is INT32 and isinstance(part, prim.Comparison):
                a, b = _narrow(part.a), _narrow(part.b)
                return part if a is None or b is None else type(part)(a, b)
            if self._dtype is INT32 and isinstance(part, prim.Cast):
                narrow = _narrow(part.value)
                return part if narrow is None else scalars.cast(narrow, part.dtype)
            return _portable(part)

        return rewrite(formula, rule, outside_variables)

    def _procedure(self, op: ProcedureOp) -> Stmt:
        own = (*op.input_buffers, *op.output_buffers)
        buffers: dict[Var, Expr] = dict(
            zip(own, map(self._buffer, (*op.input_tensors, *op.outputs)))
        )
        body = rewrite(substitute(op.body, buffers), _portable, outside_variables)
        return self._block(op.name).completed(body)


def _portable(part: Node) -> Node:
    """`part` in a form of the same value that TVM can read, and that reads back as it prints."""
    if isinstance(part, prim.PrimCall) and (
        spelling := _SPELLED.get(prim.intrinsic_name(part) or "")
    ):
        return spelling(*part.args)
    if isinstance(part, prim.IntImm) and part.value > INT64.limits[1]:
        return prim.BitwiseNot(prim.int_imm(part.dtype, part.dtype.limits[1] - part.value))
    if isinstance(part, prim.FloorDiv) and part.dtype.is_float:
        return INTRINSICS["floor"](part.a / part.b)
    if isinstance(part, prim.FloorMod) and part.dtype.is_float:
        rest, zero = INTRINSICS["fmod"](part.a, part.b), scalars.cast(0, part.dtype)
        wrapped = scalars.select((rest < zero) != (part.b < zero), rest + part.b, rest)
        return scalars.select(rest == zero, INTRINSICS["copysign"](zero, part.b), wrapped)
    return refolded(part)
