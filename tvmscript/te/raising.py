"""From a PrimFunc back to tensor expressions, where that is certainly the same computation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tvmscript import arith
from tvmscript.arith.requirements import Requirement
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, Range
from tvmscript.ir.core import Expr, PrimType, Scalar, StringImm, Var
from tvmscript.ir.dtype import BOOL, INT64, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import BufferStore, IterVar, PrimFunc, SBlockRealize, Stmt
from tvmscript.ir.traversal import outside_variables, substitute, variables, walk
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.te import reductions
from tvmscript.te.arrays import pad
from tvmscript.te.formulas import FormulaReader, Unsure
from tvmscript.te.tensor import ComputeOp, Output, ProducerLoad, Reduce, Tensor, loads, new_axis
from tvmscript.tir.unblock import perfect_nest

Argument: TypeAlias = Tensor | Scalar | Output
_REDUCERS: dict[type[prim.BinaryOp], reductions.Reducer] = {
    prim.Add: reductions.sum, prim.Mul: reductions.prod, prim.Max: reductions.max,
    prim.Min: reductions.min, prim.Or: reductions.sum, prim.And: reductions.prod,
}  # fmt: skip


def tensors_of(func: PrimFunc, args: Sequence[Argument], name: str = "") -> list[Tensor] | None:
    """The outputs of `func` as tensor expressions, or None if it is not plainly such a thing.

    For each parameter `args` has a `Tensor` (an input), a scalar, or a shape and a dtype (an
    output). No load in the result is out of range, given what has gone to `arith.require`. An
    index error calls the function `name`, or else by its global symbol.
    """
    try:
        function = _Function(func, args, name or func.attrs.get("global_symbol", ""))
        function.read(func.body)
        outputs = [function.tensor(buffer) for buffer in function.outputs]
    except (Unsure, IRError):  # What fails for these arguments does so when it runs.
        return None
    function.pass_on_requirements()
    return outputs


def bound_symbols(func: PrimFunc, args: Sequence[Argument]) -> dict[Var, Expr]:
    """The values of the symbols and scalars of `func`, for arguments as `tensors_of` takes them.
    What the shapes must meet goes to `arith.require`. This may raise `Unsure`."""
    function = _Function(func, args, "")
    function.pass_on_requirements()
    return function.symbols


def _expect(condition: object) -> None:
    if not condition:
        raise Unsure


class _Nest(NamedTuple):
    """Loops around stores, which name only the loops' variables."""

    name: str
    loops: dict[Var, tir.For]
    reduced: list[Var]
    inits: dict[Buffer, BufferStore]
    stores: dict[Buffer, BufferStore]


def _nest_of(stmt: Stmt) -> _Nest:
    chain, inner = perfect_nest(stmt)
    loops = {loop.loop_var: loop for loop in chain}
    for loop in chain:
        _expect(loop.kind is tir.ForKind.SERIAL and not loop.annotations)
        _expect(loop.step is None)
    if not isinstance(inner, SBlockRealize):
        return _Nest("", loops, [], {}, _stores(inner, {}))
    block = inner.block
    _expect(_is_number(inner.predicate, 1) and not (block.alloc_buffers or block.match_buffers))
    axes = list(zip(block.iter_vars, inner.iter_values))
    values = {axis.var: scalars.cast(value, axis.var.dtype) for axis, value in axes}
    reducing = [(axis, value) for axis, value in axes if axis.iter_type == IterVar.CommReduce]
    for axis, value in reducing:
        # The init runs first and once only if the axis starts where its loop does.
        start = loops[value].min if isinstance(value, Var) and value in loops else value
        _expect(isinstance(start, prim.IntImm) and _is_number(_domain(axis).min, start.value))
    reduced = list(dict.fromkeys(v for _, v in reducing if isinstance(v, Var) and v in loops))
    inits = {} if block.init is None else _stores(block.init, values)
    return _Nest(block.name_hint, loops, reduced, inits, _stores(block.body, values))


def _is_number(expr: Expr, value: int) -> bool:
    return isinstance(expr, prim.IntImm) and expr.value == value


def _stores(body: Stmt, axes: dict[Var, Expr]) -> dict[Buffer, BufferStore]:
    values = dict(axes)
    stores: dict[Buffer, BufferStore] = {}
    for stmt in tir.statements(body):
        if isinstance(stmt, tir.Bind):
            _expect(_buffers(stmt.value).isdisjoint(stores))
            values[stmt.var] = substitute(stmt.value, values)
        elif isinstance(stmt, BufferStore) and stmt.buffer not in stores:
            stores[stmt.buffer] = substitute(stmt, values)
        else:
            raise Unsure
    return stores


def _buffers(root: Expr) -> set[Var]:
    return {var for var in variables(root) if isinstance(var, Buffer)}


def _is_element_of(store: BufferStore, expr: Expr) -> bool:
    if not isinstance(expr, BufferLoad) or expr.buffer is not store.buffer:
        return False
    return structural_equal(expr.indices, store.indices)


def _fits(value: Expr, dtype: DataType) -> Expr:
    least, greatest = dtype.limits
    return (value >= least) & (value <= greatest)


def _domain(axis: IterVar) -> Range:
    if axis.dom is None:
        raise Unsure
    return axis.dom


class _Function:
    """What is known so far of one PrimFunc: its symbols' values and its finished buffers."""

    def __init__(self, func: PrimFunc, args: Sequence[Argument], name: str) -> None:
        _expect(len(args) == len(func.params))
        self.name = name
        self.symbols: dict[Var, Expr] = {}
        self.tensors: dict[Buffer, Tensor] = {}
        self.writable: dict[Buffer, list[Dim]] = {}
        self.requirements: list[Requirement] = []
        self.analyzer = arith.Analyzer(wraps=True)
        shapes: dict[Buffer, list[Dim]] = {}
        for param, arg in zip(func.params, args):
            if isinstance(param, Buffer):
                if not isinstance(arg, Tensor | tuple):
                    raise Unsure
                shape, dtype = (arg.shape, arg.dtype) if isinstance(arg, Tensor) else arg
                _expect(len(shape) == len(param.shape) and dtype == param.dtype)
                _expect(not param.strides and _is_number(param.elem_offset, 0))
                shapes[param] = [as_dim(dim) for dim in shape]
                if isinstance(arg, Tensor):
                    self.tensors[param] = arg
                else:
                    self.writable[param] = shapes[param]
            else:
                _expect(type(param.ty) is PrimType and not isinstance(arg, Tensor | tuple))
                self._bind(param, scalars.scalar(arg))
        self.outputs = list(self.writable)
        self._match(shapes)

    def pass_on_requirements(self) -> None:
        for condition, message, values, code in self.requirements:
            arith.require(condition, message, *values, code=code, sizes=False)

    def _bind(self, symbol: Var, value: Expr) -> None:
        dtype = symbol.dtype
        _expect(dtype.is_float == value.dtype.is_float)
        if dtype.is_integer and dtype is not value.dtype and dtype.bits < 64:
            wide, message = scalars.cast(value, INT64), "{} must fit in {}, which {} does not"
            self._require(_fits(wide, dtype), message, symbol.name, dtype, wide)
        self.symbols[symbol] = scalars.cast(value, INT64 if dtype.kind == "int" else dtype)

    def _match(self, shapes: dict[Buffer, list[Dim]]) -> None:
        dims = [
            (buffer, axis, declared, dim_expr(dim))
            for buffer, shape in shapes.items()
            for axis, (declared, dim) in enumerate(zip(buffer.shape, shape))
        ]
        for _, _, declared, dim in dims:
            self.analyzer.bind_size(dim)
            self._assume(dim >= 0)
            if isinstance(declared, Var) and declared not in self.symbols:
                self._bind(declared, dim)
        for buffer, axis, declared, dim in dims:
            wanted = self._dimension(declared, buffer)
            message = "dimension {} of {} must be {}, not {}"
            self._require(
                scalars.literal(wanted == dim), message, str(axis), buffer.name, wanted, dim
            )

    def _assume(self, condition: Expr) -> None:
        if not isinstance(condition, prim.IntImm) and not loads(condition):
            self.analyzer = self.analyzer.assuming(condition)

    def _require(
        self, condition: Expr, message: str, *values: Dim | str, code: str = "shape-mismatch"
    ) -> None:
        if not self.analyzer.can_prove(condition):
            shown = (as_dim(v) if isinstance(v, prim.IntImm) else v for v in values)
            self.requirements.append(Requirement(condition, message, tuple(shown), code))
            self._assume(condition)

    def _reader(self) -> FormulaReader:
        """A reader of expressions that use no buffer."""
        return FormulaReader(self.symbols, {}, self.analyzer)

    def _size(self, expr: Expr) -> Dim:
        """An integer that depends on the parameters' shapes and scalars alone."""
        return as_dim(self._reader().index(expr))

    def _dimension(self, declared: Expr, buffer: Buffer) -> Dim:
        """As `_size`, but overflow is an error: a dimension that wrapped would pass for another."""
        if declared.dtype.bits < 64:
            self.analyzer.bind_size(self._reader().formula(declared))
        for step in walk(declared, outside_variables):
            if isinstance(step, prim.Add | prim.Sub | prim.Mul) and step.dtype.bits < 64:
                a, b = dim_expr(self._size(step.a)), dim_expr(self._size(step.b))
                fits = _fits(scalars.binary(type(step), a, b), step.dtype)
                self._require(fits, "a size of {} must fit in {}", buffer.name, step.dtype)
        return self._size(declared)

    def tensor(self, buffer: Buffer) -> Tensor:
        _expect(buffer in self.tensors)
        return self.tensors[buffer]

    def read(self, body: Stmt) -> None:
        if isinstance(body, SBlockRealize) and not body.iter_values:
            root = body.block
            _expect(_is_number(body.predicate, 1) and root.init is None and not root.match_buffers)
            body = tir.sequence((*map(tir.AllocBuffer, root.alloc_buffers), root.body))
        for stmt in tir.statements(body):
            if isinstance(stmt, tir.AllocBuffer):
                self._allocate(stmt.buffer)
            elif isinstance(stmt, tir.AssertStmt):
                self._assert(stmt)
            elif not (isinstance(stmt, tir.Evaluate) and isinstance(stmt.value, prim.IntImm)):
                self._loops(_nest_of(stmt))

    def _allocate(self, buffer: Buffer) -> None:
        _expect(not buffer.strides)
        self.writable[buffer] = shape = [self._dimension(dim, buffer) for dim in buffer.shape]
        for dim in map(dim_expr, shape):
            self._require(dim >= 0, "{} cannot have a dimension of {}", buffer.name, dim)

    def _assert(self, check: tir.AssertStmt) -> None:
        parts = [part.value for part in check.message_parts if isinstance(part, StringImm)]
        _expect(check.error_kind.value == "ValueError" and len(parts) == len(check.message_parts))
        self._require(self._reader().formula(check.condition), "{}", "".join(parts))

    def _loops(self, nest: _Nest) -> None:
        _expect(nest.inits.keys() <= nest.stores.keys() and (nest.reduced or not nest.inits))
        finished = {}
        for buffer, store in nest.stores.items():
            _expect(buffer in self.writable and buffer.dtype.lanes == 1)
            both = (store, nest.inits.get(buffer))
            for part in walk(both, outside_variables):
                if isinstance(part, BufferLoad) and part.buffer in nest.stores:
                    _expect(_is_element_of(store, part))
            finished[buffer] = self._stage(nest, store)
        self.tensors |= finished

    def _stage(self, nest: _Nest, store: BufferStore) -> Tensor:
        buffer = store.buffer
        axes, values = self._spatial_axes(nest, store)
        name = nest.name if len(nest.stores) == 1 and nest.name else buffer.name
        if not nest.reduced:
            return self._compute(buffer, name, axes, self._formula(store.value, values, axes))

        update = store.value
        if not isinstance(update, prim.BinaryOp) or type(update) not in _REDUCERS:
            raise Unsure
        _expect(update.dtype is not BOOL or type(update) not in (prim.Add, prim.Mul))
        accumulator, term = update.a, update.b
        if not _is_element_of(store, accumulator):
            accumulator, term = term, accumulator
        _expect(_is_element_of(store, accumulator) and buffer not in _buffers(term))
        init = nest.inits.get(buffer)
        _expect(init is None or structural_equal(init.indices, store.indices))
        start = self._formula(accumulator if init is None else init.value, values, axes)

        over = []
        for var in nest.reduced:
            first, extent = self._size(nest.loops[var].min), self._size(nest.loops[var].extent)
            over.append(new_axis(var.name, extent, IterVar.CommReduce, first))
            values[var] = over[-1].var
        reduction = _REDUCERS[type(update)](self._formula(term, values, axes + over), over)
        if not isinstance(reduction, Reduce):
            raise Unsure
        if isinstance(start, prim.IntImm | prim.FloatImm) and type(update) in (prim.Max, prim.Min):
            # Max and min are idempotent, so the initial value can serve as the identity.
            combiner = reduction.combiner.replace(identity_element=(start,))
            reduction = reduction.replace(combiner=combiner)
        reduced = ComputeOp(name, tuple(axes), reduction).outputs[0]
        if structural_equal(start, reduction.identity):
            return reduced
        again = [new_axis(axis.var.name, dim) for axis, dim in zip(axes, reduced.shape)]
        start = substitute(start, {old.var: new.var for old, new in zip(axes, again)})
        body = type(update)(start, reduced[[axis.var for axis in again]])
        return ComputeOp(buffer.name, tuple(again), body).outputs[0]

    def _spatial_axes(
        self, nest: _Nest, store: BufferStore
    ) -> tuple[list[IterVar], dict[Var, Expr]]:
        """An axis for each dimension of what is stored, and the loops' variables in their terms.
        The loops must reach every element exactly once."""
        spatial = {var: loop for var, loop in nest.loops.items() if var not in set(nest.reduced)}
        axes: list[IterVar] = []
        values: dict[Var, Expr] = {}
        buffer = store.buffer
        for index, declared, dim in zip(store.indices, buffer.shape, self.writable[buffer]):
            bare = index.value if isinstance(index, prim.Cast) and index.dtype is INT64 else index
            loop = spatial.pop(bare, None) if isinstance(bare, Var) else None
            axes.append(new_axis(loop.loop_var.name if loop else "i", dim))
            if loop is None:
                _expect(_is_number(index, 0) and self._are_equal(dim, 1))
            else:
                sizes = dim, self._size(declared)  # Equal, but perhaps not provably.
                _expect(any(self._are_equal(self._size(loop.extent), size) for size in sizes))
                _expect(_is_number(loop.min, 0))
                values[loop.loop_var] = axes[-1].var
        for var, loop in spatial.items():
            _expect(_is_number(loop.extent, 1))
            values[var] = dim_expr(self._size(loop.min))
        _expect(all(var.dtype.kind == "int" for var in nest.loops))
        return axes, values

    def _are_equal(self, a: Dim, b: Dim) -> bool:
        return self.analyzer.can_prove(a == b)

    def _inside(self, axes: list[IterVar]) -> arith.Analyzer:
        """What is known wherever a formula over `axes` is evaluated."""
        known = self.analyzer.assuming(scalars.all_of(*(_domain(axis).extent > 0 for axis in axes)))
        for axis in axes:
            known.bind(axis.var, _domain(axis).min, _domain(axis).extent)
        return known

    def _formula(self, expr: Expr, values: dict[Var, Expr], axes: list[IterVar]) -> Expr:
        if any(_is_number(_domain(axis).extent, 0) for axis in axes):
            return scalars.cast(0, expr.dtype)
        reader = FormulaReader(self.symbols | values, self.tensors, self._inside(axes), self.name)
        formula = reader.formula(expr)
        is_empty = scalars.any_of(*(_domain(axis).extent <= 0 for axis in axes))
        for place, dim in reader.maybe_empty:
            message = "an index is out of range for a size of 0 in {}"
            self._require((dim > 0) | is_empty, message, place, code="index-out-of-range")
        return formula

    def _compute(self, buffer: Buffer, name: str, axes: list[IterVar], body: Expr) -> Tensor:
        stage = ComputeOp(name, tuple(axes), body).outputs[0]
        if isinstance(body, prim.PrimCall) and prim.intrinsic_name(body) == "if_then_else":
            condition, inner, fill = body.args
        else:
            condition, inner, fill = scalars.TRUE, body, dim_expr(0)
        if not (isinstance(inner, ProducerLoad) and isinstance(fill, prim.IntImm | prim.FloatImm)):
            return stage
        padded = self._as_pad(stage, axes, condition, inner, fill)
        # With no border it is the source itself, but an output is a tensor of its own.
        is_shared = padded is inner.tensor and buffer in set(self.outputs)
        return stage if padded is None or is_shared else padded

    def _as_pad(
        self, stage: Tensor, axes: list[IterVar], condition: Expr, inner: ProducerLoad, fill: Expr
    ) -> Tensor | None:
        """`stage` as a border around the tensor that it reads where `condition` holds, if it is."""
        source, known = inner.tensor, self._inside(axes)
        if source.ndim != stage.ndim:
            return None
        before = [known.simplify(axis.var - index) for axis, index in zip(axes, inner.indices)]
        if loads(before) or not {axis.var for axis in axes}.isdisjoint(variables(before)):
            return None
        after = [
            self.analyzer.simplify(full - width - own)
            for full, width, own in zip(stage.shape, before, source.shape)
        ]
        if not all(self.analyzer.can_prove(width >= 0) for width in (*before, *after)):
            return None
        # The load is in range, so the condition implies this; the converse is what is left.
        tests = ((i >= 0) & (i < n) for i, n in zip(inner.indices, source.shape))
        if not known.assuming(scalars.all_of(*tests)).can_prove(condition):
            return None
        return pad(source, [*map(as_dim, before)], [*map(as_dim, after)], fill)
