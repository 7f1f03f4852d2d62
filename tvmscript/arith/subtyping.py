"""How Relax's types relate: which fits where, what two have in common, and what a call returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from tvmscript.arith import equal, simplify
from tvmscript.ir.core import ANY, AnyType, Expr, PrimType, TupleType, Type, Var
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.prim import IntImm
from tvmscript.ir.traversal import rewrite, substitute, variables
from tvmscript.ir.types import (
    Dim,
    FuncType,
    ShapeExpr,
    ShapeType,
    TensorType,
    VDevice,
    as_dim,
    dim_expr,
)


def _all(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True


def _part_fits(
    wanted: int | DataType | None,
    found: int | DataType | None,
    unknown: int | DataType | None = None,
) -> bool | None:
    return True if wanted == unknown else None if found == unknown else wanted == found


def fits(found: Type | None, wanted: Type) -> bool | None:
    """Whether a value of type `found` has the type `wanted`: always, never, or None for maybe."""
    if found is wanted or isinstance(wanted, AnyType):
        return True
    if isinstance(found, AnyType):
        return None
    if type(found) is not type(wanted):
        return False
    a, b = found, wanted
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.fields) == len(b.fields) and _all(map(fits, a.fields, b.fields))
    if isinstance(a, FuncType) and isinstance(b, FuncType):
        return _function_fits(a, b)
    if isinstance(a, DTensorType) and isinstance(b, DTensorType):
        is_placed_alike = structural_equal(
            (a.device_mesh, a.placement), (b.device_mesh, b.placement)
        )
        return is_placed_alike and fits(a.tensor_ty, b.tensor_ty)
    if isinstance(a, PrimType) and isinstance(b, PrimType):
        if a.dtype is not b.dtype or b.value is None:
            return a.dtype is b.dtype
        if a.value is not None and a.dtype == "int64":
            return equal(as_dim(a.value), as_dim(b.value))
        return True if a == b else None
    if not (isinstance(a, (TensorType, ShapeType)) and isinstance(b, (TensorType, ShapeType))):
        return found == wanted
    answers = [_part_fits(b.ndim, a.ndim, -1)]
    if b.dims is not None:
        answers += [None] if a.dims is None else map(equal, a.dims, b.dims)
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        answers.append(_part_fits(b.dtype, a.dtype))
        if b.vdevice is not None:
            answers.append(_device_fits(a.vdevice, b.vdevice))
        if isinstance(b.shape, Var) and b.shape is not a.shape:
            answers.append(None)
    return _all(answers)


def _device_fits(found: VDevice | None, wanted: VDevice) -> bool | None:
    """A device without a target stands for any."""
    if found is None or (found.target is None and wanted.target is not None):
        return None
    return wanted.target is None or structural_equal(found, wanted)


def _function_fits(found: FuncType, wanted: FuncType) -> bool | None:
    if wanted.purity and not found.purity:
        return False
    if wanted.params is None:
        if wanted.derive_func:
            return True if found.derive_func == wanted.derive_func else None
        return fits(found.ret, wanted.ret)
    if found.params is None:
        return None
    if len(found.params) != len(wanted.params):
        return False
    values: dict[Var, Expr] = {}
    for own, given in zip(found.params, wanted.params):
        match_symbols(own, given, values)
    params, ret = substitute((found.params, found.ret), values)
    return _all([*map(fits, wanted.params, params), fits(ret, wanted.ret)])


def join(a: Type, b: Type) -> Type:
    """The most that can be said of a value that has either type."""
    if a is b or (getattr(a, "vdevice", None) is None and fits(b, a) is True):
        return a
    if isinstance(a, TupleType) and isinstance(b, TupleType) and len(a.fields) == len(b.fields):
        return TupleType(tuple(map(join, a.fields, b.fields)))
    if isinstance(a, PrimType) and isinstance(b, PrimType) and a.dtype is b.dtype:
        return PrimType(a.dtype)
    if isinstance(a, ShapeType) and isinstance(b, ShapeType):
        return ShapeType(ndim=a.ndim if a.ndim == b.ndim else -1)
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        same_shape = a.shape is not None and fits(b, TensorType(a.shape, None)) is True
        return TensorType(
            a.shape if same_shape else None,
            a.dtype if a.dtype == b.dtype else None,
            a.vdevice if structural_equal(a.vdevice, b.vdevice) else None,
            a.ndim if a.ndim == b.ndim else -1,
        )
    if isinstance(a, FuncType) and isinstance(b, FuncType):
        ret, purity = join(a.ret, b.ret), a.purity and b.purity
        if a.params is None or b.params is None or len(a.params) != len(b.params):
            return FuncType(None, ret, purity)
        return FuncType(map(join, a.params, b.params), ret, purity)
    return ANY


def erase(ty: Type, is_defined: Callable[[Var], bool]) -> Type:
    """`ty` without the shapes that mention a variable which is not defined."""
    if ty.is_closed:
        return ty
    if isinstance(ty, TupleType):
        fields = tuple([erase(field, is_defined) for field in ty.fields])
        return ty if all(a is b for a, b in zip(fields, ty.fields)) else TupleType(fields)
    if isinstance(ty, DTensorType):
        return ty.replace(tensor_ty=erase(ty.tensor_ty, is_defined))
    if isinstance(ty, PrimType) and not all(map(is_defined, variables(ty))):
        return PrimType(ty.dtype)
    if isinstance(ty, ShapeType | TensorType) and not all(map(is_defined, variables(ty))):
        return ShapeType(ndim=ty.ndim) if isinstance(ty, ShapeType) else ty.replace(shape=None)
    return ty


def defined_symbols(ty: Type | None) -> list[Var]:
    """The variables that matching a value against `ty` gives a value: its plain dimensions."""
    if ty is None or ty.is_closed:
        return []
    if isinstance(ty, TupleType):
        return [var for field in ty.fields for var in defined_symbols(field)]
    return [dim for dim in _stated_numbers(ty) if isinstance(dim, Var)]


def _stated_numbers(ty: Type | None) -> Sequence[Dim]:
    if isinstance(ty, PrimType) and ty.value is not None:
        return (ty.value,)
    return getattr(ty, "dims", None) or ()


def match_symbols(pattern: Type | None, found: Type | None, values: dict[Var, Expr]) -> None:
    """Add to `values` what the plain dimensions of `pattern` are in `found`."""
    if isinstance(pattern, TupleType) and isinstance(found, TupleType):
        for field, other in zip(pattern.fields, found.fields):
            match_symbols(field, other, values)
    elif type(pattern) is type(found):
        wanted, given = _stated_numbers(pattern), _stated_numbers(found)
        for dim, value in zip(wanted, given if len(wanted) == len(given) else ()):
            if isinstance(dim, Var):
                values.setdefault(dim, dim_expr(value))


def instantiate(ty: Type, values: Mapping[Var, Expr]) -> Type:
    """`ty` at the given values of its variables; shapes that need others are dropped."""

    def tidy(part: Node) -> Node:
        return ShapeExpr(map(simplify, part.ty.dims or ())) if isinstance(part, ShapeExpr) else part

    if type(ty) is TensorType and ty.dims and not ty.is_closed:
        # A kernel's sizes mostly just get other names, which takes no walk.
        given = [values.get(dim) if type(dim) is Var else dim for dim in ty.dims]
        dims = [dim for dim in given if dim is not None and type(dim) in (int, Var, IntImm)]
        if len(dims) == len(given):
            return TensorType(dims, ty.dtype, ty.vdevice)
    known = erase(ty, values.__contains__)
    changed = substitute(known, {k: v for k, v in values.items() if k is not v}, True)
    return known if changed is known else rewrite(changed, tidy, lambda part: not part.is_closed)


def call_result(
    callee: Type | None,
    args: Sequence[Expr],
    ty_args: Sequence[Type] = (),
    name: str = "the function",
    is_shared: Callable[[Var], bool] = lambda _: False,
) -> Type:
    """The type of calling a value of type `callee`, whose parameters the arguments must fit.

    `is_shared` tells the caller's variables, which a closure's type may mention, from its own.
    """
    if not isinstance(callee, FuncType):
        raise IRError("not-callable", f"{name} is a value of type {callee!r}, not a function")
    if callee.params is None:
        return stated_result(ty_args) if callee.derive_func else callee.ret
    if len(args) != len(callee.params):
        message = f"{name} takes {len(callee.params)} arguments, but {len(args)} are given"
        raise IRError("argument-count", message)
    values: dict[Var, Expr] = {}
    for param, arg in zip(callee.params, args):
        match_symbols(param, arg.ty, values)
    values |= {var: var for var in variables(callee) if var not in values and is_shared(var)}
    for position, (param, arg) in enumerate(zip(callee.params, args), start=1):
        wanted = instantiate(param, values)
        if fits(arg.ty, wanted) is False:
            message = f"argument {position} of {name} must be {wanted!r}, not {arg.ty!r}"
            raise IRError("argument-type", message)
    return instantiate(callee.ret, values)


def stated_result(ty_args: Sequence[Type]) -> Type:
    """The result of a packed call: the type it states, a tuple if several, anything if none."""
    return ty_args[0] if len(ty_args) == 1 else TupleType(tuple(ty_args)) if ty_args else ANY
