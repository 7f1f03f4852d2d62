"""Scalar types that state their value, as `R.Prim(value="n")` does.

A Relax scalar can itself be a dimension, which says the same more simply. So a type keeps its
`value` only where that does not apply and the value does not follow from the scalar's binding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from tvmscript.arith.requirements import Requirement
from tvmscript.arith.subtyping import defined_symbols, erase
from tvmscript.ir import scalars
from tvmscript.ir.core import ANY, Expr, PrimType, TupleType, TwoNames, Type, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import N, Node
from tvmscript.ir.prim import EQ, NE, Cast, FloatImm, IntImm, PrimExpr, is_prim
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import children, rewrite, substitute, variables, walk
from tvmscript.ir.types import FuncType, ShapeExpr, ShapeType

_STRUCTURE = (IRModule, Function, SeqExpr, BindingBlock, Binding, If)
_ZERO = ShapeType([0])


def states_value(part: object) -> bool:
    return type(part) is PrimType and part.value is not None


def plain(ty: Type) -> Type:
    """`ty` without the values of its scalars."""
    if type(ty) is TupleType:
        return TupleType(map(plain, ty.fields))
    return PrimType(ty.dtype) if type(ty) is PrimType else ty


def _with_values(ty: Type, known: Type) -> Type:
    if type(ty) is TupleType and type(known) is TupleType and len(ty.fields) == len(known.fields):
        return TupleType(map(_with_values, ty.fields, known.fields))
    return known if states_value(known) and ty == plain(known) else ty


class KnownValues(dict[Var, Type]):
    """The types of a function's parameters and bindings, with every value that is known."""

    def of(self, expr: Expr) -> Type:
        if isinstance(expr, Var) and expr in self:
            return self[expr]
        if isinstance(expr, Var | PrimExpr) and is_prim(expr):
            return PrimType(expr.dtype, expr)
        if type(expr) is Tuple:
            return TupleType(map(self.of, expr.fields))
        if type(expr) is TupleGetItem:
            return self.of(expr.tuple_value).fields[expr.index]  # type: ignore[attr-defined]
        return expr.ty or ANY

    def filled(self, ty: Type, value: Expr) -> Type:
        """`ty`, the type of `value`, with the known values of its scalars filled in."""
        return _with_values(ty, self.of(value)) if type(ty) in (PrimType, TupleType) else ty

    def result(self, function: Function, ty: Type) -> Type:
        """The same for a result, which can mention only the variables of the signature."""
        if type(ty) not in (PrimType, TupleType):
            return ty
        stated = set(variables([self.get(param, param.ty) for param in function.params]))
        return _with_values(ty, erase(self.of(function.body.body), stated.__contains__))


def in_order(root: Node) -> Iterator[tuple[Var, Binding | None]]:
    """The parameters in `root`, and the variables that it binds, with their bindings."""
    for part in walk(root, lambda part: isinstance(part, _STRUCTURE)):
        if isinstance(part, Function):
            yield from ((param, None) for param in part.params)
        elif isinstance(part, Binding):
            yield part.var, part


def scalars_of(root: Node) -> list[Var]:
    return [var for var, _ in in_order(root) if is_prim(var)]


def uses(function: Function) -> tuple[Counter[Var], set[Var]]:
    """How often each variable is a part of a type, a shape or a sum; and which are operands."""
    inside: Counter[Var] = Counter()
    operands: set[Var] = set()
    for part in walk(function, lambda part: not part.is_closed):
        if isinstance(part, Type | ShapeExpr | PrimExpr):
            inside.update(child for child in children(part) if isinstance(child, Var))
        elif isinstance(part, Call | Tuple | Binding | SeqExpr | If):
            operands.update(child for child in children(part) if isinstance(child, Var))
    return inside, operands


def definers(function: Function, outer: Iterable[Var] = ()) -> dict[Var, Var]:
    """The symbolic variables that a scalar's type is the first to define, each with that scalar."""
    seen, found = set(outer), {}
    for var, binding in in_order(function):
        if type(binding) is not VarBinding:
            ty = getattr(binding, "ty", var.ty)
            symbols = [symbol for symbol in defined_symbols(ty) if symbol not in seen]
            if symbols and type(ty) is PrimType:
                found[symbols[0]] = var
            seen.update(symbols)
    return found


def merged(function: Function, definers: dict[Var, Var]) -> Function:
    """`function` with each symbolic variable and the scalar that defines it made one variable."""
    values: dict[Var, Var] = {}
    for symbol, var in definers.items():
        name = TwoNames.of(var.name, symbol.name)
        values[symbol] = values[var] = var.replace(name=name, ty=symbol.ty)
    made = set(values.values())
    # A local function that calls itself was named outside, and must stay that variable.
    bound = {var for var, _ in in_order(function)}
    values |= {v: v for v in variables(function) if type(v.ty) is FuncType and v not in bound}

    def unchecked(part: Node) -> Node:
        if type(part) is not MatchCast or part.var not in made:
            return part
        if plain(part.value.ty or ANY) == part.var.ty:
            return VarBinding(part.var, part.value, part.span)
        return part.replace(ty=part.var.ty)

    return rewrite(substitute(function, values), unchecked, lambda p: isinstance(p, _STRUCTURE))


def _may_hold_values(part: Node) -> bool:
    return isinstance(part, (*_STRUCTURE, Var, TupleType, FuncType))


def _value_checks(var: Var, ty: Type | None, kind: type[Var]) -> Iterator[Binding]:
    """Bindings that fail unless `var` has the values that `ty` states. A match has no effect, so
    unlike an assertion it may stand in any function."""
    if type(ty) is PrimType and ty.value is not None:
        differs = ShapeExpr([scalars.cast(scalars.binary(NE, var, ty.value), INT64)])
        yield MatchCast(kind(f"{var.name}_mismatch", _ZERO), differs, _ZERO)
    for at, field in enumerate(ty.fields if type(ty) is TupleType else ()):
        # A plain variable in a tuple may be defined there, and is then no condition.
        values = [
            part.value
            for part in walk(field, _may_hold_values)
            if type(part) is PrimType and part.value is not None
        ]
        if values and not any(isinstance(value, Var) for value in values):
            item = kind(f"{var.name}_{at}", plain(field))
            yield VarBinding(item, TupleGetItem(var, at))
            yield from _value_checks(item, field, kind)


def stated_requirement(binding: Binding) -> Requirement | None:
    """The condition that `binding` checks, if `_value_checks` made it. What runs the binding can
    then name the scalar and its value, where a failed match would speak of a shape."""
    if type(binding) is not MatchCast or type(binding.value) is not ShapeExpr:
        return None
    match binding.value.values:
        case (Cast(value=NE(a=Var() as var, b=wanted)),) if binding.ty == _ZERO:
            if var.dtype.kind == "int":
                values = (var.name, wanted, var)
                return Requirement(EQ(var, wanted), "{} must be {}, not {}", values)
            shown = repr(wanted.value if isinstance(wanted, FloatImm | IntImm) else wanted)
            return Requirement(EQ(var, wanted), "{} must be {}", (var.name, shown))
    return None


def _checked(stated: Mapping[Var, Type | None], part: Node) -> Node:
    """A function or a block that checks the values which its parameters or matches state."""
    if isinstance(part, BindingBlock):
        kind = DataflowVar if type(part) is DataflowBlock else Var
        bindings: list[Binding] = []
        for binding in part.bindings:
            bindings.append(binding)
            if type(binding) is MatchCast:
                bindings += _value_checks(binding.var, stated[binding.var], kind)
        return part.replace(bindings=bindings) if len(bindings) > len(part.bindings) else part
    if type(part) is not Function:
        return part
    checks = [check for var in part.params for check in _value_checks(var, stated[var], Var)]
    if not checks:
        return part
    blocks = list(part.body.blocks)
    if blocks and type(blocks[0]) is BindingBlock:
        checks += blocks.pop(0).bindings
    return part.replace(body=part.body.replace(blocks=(BindingBlock(tuple(checks)), *blocks)))


def without_known_values(root: N, checks: bool = True) -> N:
    """A module or a function whose scalar types state only their dtypes. With `checks`, a value
    that a parameter or a match was to have is checked when the program runs."""
    if not any(map(states_value, walk(root, _may_hold_values))):
        return root

    def merge(part: Node) -> Node:
        return merged(part, definers(part)) if type(part) is Function else part

    root = rewrite(root, merge, lambda part: type(part) is IRModule)
    stripped = rewrite(root, lambda part: plain(part) if type(part) is PrimType else part)
    if not checks:
        return stripped
    pairs = zip(in_order(stripped), in_order(root), strict=True)
    stated = {new: getattr(binding, "ty", old.ty) for (new, _), (old, binding) in pairs}
    return rewrite(stripped, partial(_checked, stated), lambda part: isinstance(part, _STRUCTURE))
