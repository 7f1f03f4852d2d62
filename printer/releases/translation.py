"""IR that does the same as given IR, with only what a release has."""

from __future__ import annotations

from typing import TypeGuard, TypeVar

from tvmscript.arith.known_values import (
    KnownValues,
    in_order,
    scalars_of,
    states_value,
    uses,
    without_known_values,
)
from tvmscript.arith.subtyping import erase
from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import ANY, Expr, GlobalVar, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.prim import PrimCall, PrimExpr
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    MatchCast,
    Tuple,
    TupleGetItem,
    VarBinding,
    as_expr,
)
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import rewrite, substitute, walk
from tvmscript.ir.types import FuncType, ShapeExpr, ShapeType
from tvmscript.ops.system import calls
from tvmscript.printer.releases.calls import SEPARATORS, WRITE_OLDER, has_handle_stride
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.printer.releases.limits import forgotten_sizes

N = TypeVar("N", bound=Node)
F = TypeVar("F", bound=Node)
_KERNEL_CALLS = ("relax.call_tir", "relax.dist.call_tir")  # How their names start.


def translated(root: N, dialect: Dialect) -> N:
    """What `dialect` writes for `root`."""
    if dialect.keeps_scalars_apart:
        return rewrite(root, _split, lambda p: type(p) is IRModule)
    root = _with_scalars_as_arguments(without_known_values(root, dialect.is_strict), dialect)
    root = _with_erased_results(root)
    return rewrite(root, _without_size_flag)


def _without_size_flag(part: Node) -> Node:
    return part.replace(is_size=False) if isinstance(part, Var) and part.is_size else part


def has_value_checks(root: Node) -> bool:
    """Whether an `R.Prim(value=...)` in `root` is a condition to check when the program runs."""
    return not structural_equal(without_known_values(root), without_known_values(root, False))


def faithful_dialect(root: Node) -> Dialect:
    """The latest dialect in which `root` needs no translation, for tvmscript to read."""
    release = "0.25" if any(map(_was_dropped, walk(root))) else "0.27"
    return dialect_named(release)._replace(is_strict=False, keeps_ir=True)


def _was_dropped(part: Node) -> bool:
    if type(part) is BufferType:
        return bool(part.buffer_type or part.axis_separators) or has_handle_stride(part)
    if type(part) is Call:
        has_separators = not part.attrs.keys().isdisjoint(SEPARATORS)
        return has_separators or (_is_kernel_call(part) and len(part.args) == 3)
    # What is inferred for a call or a body is never written out.
    written = [part.ty] if isinstance(part, Var | MatchCast) else getattr(part, "ty_args", ())
    types = [part.ret_ty] if type(part) is Function else written
    return getattr(part, "is_size", False) or any(map(states_value, walk(types, _is_compound)))


def _is_compound(ty: Node) -> bool:
    return type(ty) in (TupleType, FuncType)


def _with_erased_results(root: N) -> N:
    """Result types without the shapes that TVM would forget, where no caller relies on them."""
    used = {part.name_hint for part in walk(root) if type(part) is GlobalVar}

    def erased(function: F) -> F:
        if not isinstance(function, Function) or not (sizes := forgotten_sizes(function)):
            return function
        return function.replace(ret_ty=erase(function.ret_ty, lambda var: var not in sizes))

    if not isinstance(root, IRModule):
        return erased(root)
    functions = {name: f if name in used else erased(f) for name, f in root.definitions.items()}
    return root.replace(definitions=functions)


# From 0.26 on, a kernel's scalars are among its inputs, and no longer follow its outputs.


def _is_kernel_call(part: Node) -> TypeGuard[Call]:
    return type(part) is Call and type(part.op) is Op and part.op.name.startswith(_KERNEL_CALLS)


def _scalars(call: Call, dialect: Dialect) -> list[Expr]:
    if len(call.args) == 2:
        return []
    shape = call.args[2].ty
    if not isinstance(shape, ShapeType) or shape.dims is None:
        raise dialect.refusal("tir_vars whose values are not known", WRITE_OLDER)
    return [as_expr(dim) for dim in shape.dims]


def _with_scalars_as_arguments(root: N, dialect: Dialect) -> N:
    found = [part for part in walk(root) if isinstance(part, Call | PrimCall)]
    # For each kernel, how its callers split its parameters: the inputs, and the scalars.
    splits: dict[str, set[tuple[int, int]]] = {}
    for call in filter(_is_kernel_call, found):
        callee, count = call.args[0], len(_scalars(call, dialect))
        split = (len(calls.as_arguments(call.args[1])), count) if count else (0, 0)
        if type(callee) is GlobalVar:
            splits.setdefault(callee.name_hint, set()).add(split)
    for use in found:  # Any other use relies on the order as it is.
        for callee in (use.op, *(() if _is_kernel_call(use) else use.args)):
            if type(callee) is GlobalVar:
                splits.setdefault(callee.name_hint, set()).add((0, 0))

    def moved(part: Node) -> Node:
        if not (_is_kernel_call(part) and len(part.args) == 3):
            return part
        arguments = Tuple((*calls.as_arguments(part.args[1]), *_scalars(part, dialect)))
        return part.replace(args=(part.args[0], arguments))

    root = rewrite(root, moved)
    if not isinstance(root, IRModule):
        return root
    functions = dict(root.definitions)
    for name, ways in splits.items():
        if len(ways) > 1:
            raise dialect.refusal(f"tir_vars for {name}, which is called in two ways", WRITE_OLDER)
        ((inputs, count),) = ways
        if count and type(kernel := root.definitions.get(name)) is PrimFunc:
            params = kernel.params
            reordered = params[:inputs] + params[-count:] + params[inputs:-count]
            functions[name] = kernel.replace(params=reordered)
    return root.replace(definitions=functions)


# Up to 0.25 a Relax scalar cannot be a dimension, but its type may say that it equals one.


def _split(function: Node) -> Node:
    """`function` with a symbolic variable beside each scalar that it computes with, and with the
    value in each scalar type that TVM would infer."""
    if type(function) is not Function:
        return function
    scalars = scalars_of(function)
    inside = uses(function)[0] if scalars else {}
    symbols = {var: _symbol(var) for var in scalars if inside.get(var)}

    def symbolic(part: Node) -> Node:
        return substitute(part, symbols) if isinstance(part, Type | ShapeExpr | PrimExpr) else part

    if symbols:
        function = rewrite(function, symbolic)
    known, retyped = KnownValues(), {}
    for var, binding in in_order(function):
        ty = PrimType(var.dtype, symbols[var]) if var in symbols else var.ty or ANY
        if var not in symbols and type(binding) is VarBinding:
            ty = known.filled(ty, binding.value)
        known[var] = ty
        if var.ty is not None and ty != var.ty:
            retyped[var] = var.replace(ty=ty)
            known[retyped[var]] = ty
    matched = {retyped[var] for var in symbols}

    def filled(part: Node) -> Node:
        if isinstance(part, Var):
            return retyped.get(part, part)
        if type(part) is Function and (ty := known.result(part, part.ret_ty)) != part.ret_ty:
            return part.replace(ret_ty=ty)
        if matched and isinstance(part, BindingBlock):
            is_local = type(part) is DataflowBlock
            return part.replace(
                bindings=[new for old in part.bindings for new in _matching(old, matched, is_local)]
            )
        return part

    if not retyped:
        return rewrite(function, filled, lambda part: part is function)
    return rewrite(function, filled, lambda part: not isinstance(part, Var | Type))


def _symbol(var: Var) -> Var:
    return Var(getattr(var.name, "other", f"{var.name}_value"), var.dtype)


def _matching(binding: Binding, matched: set[Var], is_local: bool) -> list[Binding]:
    """`binding` as a match, if it is to define a symbolic variable."""
    var, value = binding.var, binding.value
    if var not in matched:
        return [binding]
    if not isinstance(value, Call | TupleGetItem | If):
        return [MatchCast(var, value, var.ty)]
    result = (DataflowVar if is_local else Var)(f"{var.name}_result", value.ty)
    return [VarBinding(result, value), MatchCast(var, result, var.ty)]
