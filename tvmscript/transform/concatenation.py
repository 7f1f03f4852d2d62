"""One PrimFunc that runs the loop nests of all the kernels that a Relax function calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import is_
from typing import NamedTuple, TypeAlias

from tvmscript.arith import equal
from tvmscript.arith.requirements import Requirement, collect_requirements
from tvmscript.builder.names import NameSupply
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.core import Expr, GlobalVar, TupleType, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs, Node, copied
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call, Constant, Function, Tuple, TupleGetItem, VarBinding
from tvmscript.ir.traversal import refolded, rewrite, substitute, variables
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType, as_dim
from tvmscript.ops.system.calls import call_tir, call_tir_inplace, fields_of
from tvmscript.te.formulas import Unsure
from tvmscript.te.prim_funcs import assertion
from tvmscript.te.raising import bound_symbols
from tvmscript.tir.blocks import Block
from tvmscript.tir.nests import Nest, PlainKernel
from tvmscript.tir.regions import accessed_regions
from tvmscript.transform.legalize import is_spelled_out

# What a Relax value is in the kernel: a buffer, a scalar, or a tuple of those.
_Value: TypeAlias = "Expr | tuple[_Value, ...]"


class Concatenated(NamedTuple):
    func: tir.PrimFunc
    operands: list[Expr]  # In terms of the group's parameters.
    inplace_indices: list[int]  # For each result, the operand that it overwrites, or -1.


def concatenated(group: Function, kernels: Mapping[str, PlainKernel]) -> Concatenated | None:
    """None unless the group only calls some of `kernels`, and returns tensors that they make,
    among which is every input that they overwrite."""
    try:
        with collect_requirements() as requirements:
            return _Concatenation(kernels).of(group, requirements)
    except (Unsure, IRError):  # What fails for these shapes does so when it runs.
        return None


class _Concatenation:
    def __init__(self, kernels: Mapping[str, PlainKernel]) -> None:
        self.kernels = kernels
        self.symbols: dict[Var, Var] = {}  # The kernel's own for each of the group's.
        self.values: dict[Expr, _Value] = {}
        self.inputs: dict[Buffer, Expr] = {}
        self.buffers: list[Buffer] = []  # Those that calls fill.
        self.overwritten: set[_Value] = set()
        self.checks: list[tir.Stmt] = []
        # Each nest as its kernel has it, with what that kernel's variables are here.
        self.nests: list[tuple[Nest, dict[Var, Expr]]] = []
        self.block_names = NameSupply()

    def of(self, group: Function, requirements: list[Requirement]) -> Concatenated:
        signature = variables([(param, param.ty) for param in group.params])
        self.symbols = {var: Var(var.name, var.ty) for var in signature if is_prim(var)}
        for param in group.params:
            self.values[param] = self._input(param)
        for binding in group.body.bindings():
            if type(binding) is not VarBinding:
                raise Unsure
            value = binding.value
            known = self._call(value) if isinstance(value, Call) else self._operand(value)
            self.values[binding.var] = known
        result = self._operand(group.body.body)
        results = result if isinstance(result, tuple) else (result,)
        made = self.overwritten.union(self.buffers)
        outputs = [each for each in results if isinstance(each, Buffer) and each in made]
        kinds = [type(ty) for ty in fields_of(group.ret_ty) if is_spelled_out(ty)]
        if not (len(set(outputs)) == len(results) > 0 and kinds == [TensorType] * len(results)):
            raise Unsure
        if not self.overwritten.intersection(self.inputs).issubset(outputs):
            raise Unsure

        nests, used = self._needed_nests(outputs)
        root, allocated = Block("root"), used.difference(outputs)
        root.buffers = [buffer for buffer in self.buffers if buffer in allocated]
        checks = [*map(assertion, requirements), *self.checks]
        body = root.as_stated(tir.sequence((*checks, *nests)))
        if not used.issuperset(self.inputs):
            mentioned = {*variables(body), *outputs}
            self.inputs = {key: value for key, value in self.inputs.items() if key in mentioned}
        bound = {dim for buffer in self.inputs for dim in buffer.shape}
        free = {old: new for old, new in self.symbols.items() if new not in bound}
        if free:
            needed = set(variables((body, [each.ty for each in (*self.inputs, *used)])))
            free = {old: new for old, new in free.items() if new in needed}
        places = {buffer: at for at, buffer in enumerate(self.inputs)}
        params = (*self.inputs, *free.values(), *(each for each in outputs if each not in places))
        attrs = Attrs({"s_tir": True, "tirx.noalias": True})
        func, operands = tir.PrimFunc(params, body, attrs=attrs), [*self.inputs.values(), *free]
        return Concatenated(func, operands, [places.get(each, -1) for each in outputs])

    def _buffer(self, name: str, ty: Type | None) -> Buffer:
        if not (isinstance(ty, TensorType) and isinstance(ty.shape, ShapeExpr) and ty.dtype):
            raise Unsure
        shape = ty.shape.values if ty.is_closed else substitute(ty.shape.values, self.symbols)
        return Buffer.make(name, BufferType(shape, ty.dtype))

    def _input(self, expr: Expr) -> _Value:
        ty = expr.ty
        if isinstance(ty, TupleType):
            return tuple([self._input(TupleGetItem(expr, at)) for at in range(len(ty.fields))])
        if isinstance(ty, ShapeType):
            return ()  # It only names symbols.
        if isinstance(expr, Var) and is_prim(expr):
            return self.symbols[expr]
        buffer = self._buffer(expr.name if isinstance(expr, Var) else "data", ty)
        self.inputs[buffer] = expr
        return buffer

    def _operand(self, expr: Expr) -> _Value:
        if isinstance(expr, Var) and expr in self.values:
            return self.values[expr]
        if isinstance(expr, Tuple):
            return tuple(map(self._operand, expr.fields))
        if isinstance(expr, TupleGetItem):
            fields = self._operand(expr.tuple_value)
            if isinstance(fields, tuple):
                return fields[expr.index]
        elif isinstance(expr, Constant):
            return self._input(expr)
        elif is_prim(expr) and self.symbols.keys() >= set(variables(expr)):
            return substitute(expr, self.symbols)
        raise Unsure

    def _call(self, call: Call) -> _Value:
        if (call.op is not call_tir.op and call.op is not call_tir_inplace.op) or call.args[2:]:
            raise Unsure
        (callee, given), (ty,) = call.args, call.ty_args
        if not (isinstance(callee, GlobalVar) and (kernel := self.kernels.get(callee.name_hint))):
            raise Unsure
        func = kernel.func
        indices = call.attrs.get("inplace_indices") or [-1] * len(fields_of(ty))
        inputs = self._operand(given)
        fields = [field for field, index in zip(fields_of(ty), indices) if index == -1]
        if not isinstance(inputs, tuple) or len(inputs) + len(fields) != len(func.params):
            raise Unsure
        names = (param.name for param in func.params[len(inputs) :])
        outputs = [*map(self._buffer, names, fields)]
        values = _matched(func, [*inputs, *outputs])
        for own in kernel.buffers:
            values[own] = buffer = Buffer.make(own.name, substitute(own.ty, values, True))
            self.buffers.append(buffer)
        self.buffers += outputs
        self.checks += substitute(kernel.checks, values, True)
        self.nests += [(nest, values) for nest in kernel.nests]
        fresh = iter(outputs)
        results = [next(fresh) if index == -1 else inputs[index] for index in indices]
        self.overwritten.update(inputs[index] for index in indices if index != -1)
        return tuple(results) if isinstance(ty, TupleType) else results[0]

    def _needed_nests(self, outputs: list[Buffer]) -> tuple[list[tir.Stmt], set[Expr]]:
        """The nests that the outputs depend on, and the buffers that those use."""
        used: set[Expr] = set(outputs)
        needed = []
        for nest, values in reversed(self.nests):
            written = {values.get(store.buffer, store.buffer) for store in nest.stores}
            if not (written.isdisjoint(used) and written.isdisjoint(self.inputs)):
                used.update(written, [values.get(load.buffer, load.buffer) for load in nest.loads])
                needed.append((nest, values))
        return [self._copy(nest.stmt, values) for nest, values in reversed(needed)], used

    def _copy(self, nest: tir.Stmt, values: dict[Var, Expr]) -> tir.Stmt:
        """`nest` with `values` put in, and with variables and a block's name of its own."""
        folds = not all(isinstance(value, Var) for value in values.values())

        def rule(part: Node) -> Node:
            if isinstance(part, Var):
                found = values.get(part)
                return Var.make(part.name, part.ty, part.is_size) if found is None else found
            if type(part) is tir.SBlock:
                if len({region.buffer for region in part.reads}) < len(part.reads):
                    part = part.replace(reads=accessed_regions(part)[0])  # An operand came twice.
                return copied(part, name_hint=self.block_names.fresh(part.name_hint))
            return refolded(part) if folds else part

        return rewrite(nest, rule, _is_open)


def _is_open(part: Node) -> bool:
    return not (part.is_closed or isinstance(part, Var))


def _matched(func: tir.PrimFunc, args: Sequence[_Value]) -> dict[Var, Expr]:
    """What the parameters of `func`, and the symbols in their shapes, are for these arguments.
    What a call would have checked goes to `arith.require`."""
    values: dict[Var, Expr] = {}
    declared, given = list[Expr](), list[Expr]()
    for param, arg in zip(func.params, args):
        if isinstance(arg, tuple) or isinstance(param, Buffer) != isinstance(arg, Buffer):
            raise Unsure
        values[param] = arg
        if isinstance(param, Buffer) and isinstance(arg, Buffer):
            own, found = param.ty, arg.ty
            is_packed = not own.strides and own.elem_offset is None
            if not (is_packed and own.dtype is found.dtype and len(own.shape) == len(found.shape)):
                raise Unsure
            declared += own.shape
            given += found.shape
        else:
            declared.append(param)
            given.append(arg)
    if all(map(is_, declared, given)):
        return values
    for size, value in zip(declared, given):
        if isinstance(size, Var) and size.ty is value.ty:
            values.setdefault(size, value)
    is_same_dtype = all(size.ty is value.ty for size, value in zip(declared, given))
    are_bound = values.keys() >= set(variables(declared))
    if is_same_dtype and are_bound and all(map(_is_same_size, substitute(declared, values), given)):
        return values
    passed = (values[param] for param in func.params)
    shapes = [(arg.shape, arg.dtype) if isinstance(arg, Buffer) else arg for arg in passed]
    symbols = bound_symbols(func, shapes)
    return values | {var: scalars.cast(value, var.dtype) for var, value in symbols.items()}


def _is_same_size(a: Expr, b: Expr) -> bool:
    """Narrower integers may wrap, so of those only the same expressions are sure to agree."""
    return structural_equal(a, b) or (a.dtype is INT64 and equal(as_dim(a), as_dim(b)) is True)
