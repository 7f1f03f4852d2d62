"""Relax that a release can spell, but then refuses, or reads as something else."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import ANY, Expr, PrimType, StringType, TupleType, TwoNames, Type, Var
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.relax import Call, Function, MatchCast
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import Dims, FuncType, TensorType
from tvmscript.printer.releases.dialects import Untranslated

if TYPE_CHECKING:
    from tvmscript.printer.core import Printer

NOT_IN_TVM = ("nn.gru", "nn.lstm", "nn.rnn")  # Operators that no release has.


def _misplaced_scalar(p: Printer, var: Var, construct: str, instead: str) -> None:
    """If `var` was read from 0.25's `R.Prim(value=...)`, translation may remove the problem."""
    if type(var.name) is TwoNames and not (p.dialect.keeps_ir or p.is_translated):
        raise Untranslated
    p.unreadable(construct, f'{instead}, or write it with dialect="0.25"')


def check_signature(p: Printer, function: Function) -> None:
    params, dialect = function.params, p.dialect
    mentioned: set[Var] = set()
    for var in params:
        if var in mentioned:
            construct = f"the parameter {var.name} as a dimension of an earlier one"
            _misplaced_scalar(p, var, construct, "put it first")
        if not (var.ty or ANY).is_closed:
            mentioned.update(variables(var.ty))
        elif type(var.ty) is StringType and dialect.has_string_type:
            p.unreadable("a parameter of the string type", "give it the type R.Any")
    if not (dialect.has_type_variables or function.ret_ty.is_closed):
        for var in variables(function.ret_ty):
            if var not in mentioned and var not in set(params) and var not in p.names.of:
                construct = f"a size, {var.name}, that only the type of a result mentions"
                p.unreadable(construct, "write it for a later release")
    if not dialect.captures_sizes and (outer := _sizes_in_scope(p) - mentioned):
        for used in walk(function.body, lambda part: not part.is_closed):
            if type(used) is Var and used in outer:
                construct = f"a local function that uses the outer size {used.name}"
                p.unreadable(construct, "give it a parameter of that size")
    if not dialect.keeps_scalars_apart and (sizes := forgotten_sizes(function)):
        var = min(sizes, key=lambda var: var.name)
        construct = f"a result's shape that uses the parameter {var.name} and a match of it"
        _misplaced_scalar(p, var, construct, "pass the size as an R.Shape")


def _sizes_in_scope(p: Printer) -> set[Var]:
    return {var for var in p.names.of if type(var) is Var and type(var.ty) is PrimType} - p.scalars


def forgotten_sizes(function: Function) -> set[Var]:
    """The scalar parameters that TVM drops from the result's type, since it takes a match that
    mentions one for its definition."""
    if function.ret_ty.is_closed:
        return set()
    own = {var for var in function.params if type(var.ty) is PrimType}
    own.intersection_update(variables(function.ret_ty))
    if not own:
        return own
    matches = [part for part in walk(function.body) if type(part) is MatchCast]
    defined = {var for param in function.params for var in defined_symbols(param.ty)}
    matched = {var for match in matches for var in defined_symbols(match.ty)}
    return (own & matched) - defined


def check_function_call(p: Printer, callee: Type | None) -> None:
    """TVM finds the sizes of a result from the shapes of the arguments, and not from scalars."""
    if type(callee) is not FuncType or callee.params is None or callee.ret.is_closed:
        return
    if p.dialect.keeps_scalars_apart or PrimType not in map(type, callee.params):
        return
    defined = {var for param in callee.params for var in defined_symbols(param)}
    for var in variables(callee.ret):
        if var not in defined and var not in p.names.of:
            construct = f"a call of a function whose result's shape uses its parameter {var.name}"
            _misplaced_scalar(p, var, construct, "pass the size as an R.Shape")


def has_inner_string(ty: Type) -> bool:
    return type(ty) is TupleType and any(
        type(field) is StringType or has_inner_string(field) for field in ty.fields
    )


# Calls for which TVM infers a type that the result does not have. It refuses a text with the true
# type, and would compile one without it wrongly.


def _number(expr: Expr) -> float | None:
    return expr.value if isinstance(expr, IntImm | FloatImm) else None


def _dims(expr: Expr) -> Dims | None:
    return expr.ty.dims if isinstance(expr.ty, TensorType) else None


def _rank(ty: Type | None) -> int:
    return ty.ndim if isinstance(ty, TensorType) else -1


def _field_types(expr: Expr) -> tuple[Type, ...]:
    return expr.ty.fields if isinstance(expr.ty, TupleType) else ()


def _arange(call: Call) -> str | None:
    start, stop, step = map(_number, call.args)
    if step is None:
        return None
    is_whole = all(arg.dtype.is_integer for arg in call.args)
    if start is None or stop is None:
        return "with a negative step" if is_whole and step < 0 else None
    count = (stop - start + step - 1) // step if is_whole else math.ceil((stop - start) / step)
    if _dims(call) == (count,):
        return None
    return "that is empty" if count < 0 else "with a negative step"


def _strided_slice(call: Call) -> str | None:
    dims, result = _dims(call.args[0]), _dims(call)
    parts = [getattr(arg, "fields", ()) for arg in call.args[1:]]
    if dims is None or result is None:
        return None
    steps = [_number(step) for step in parts[3]] if len(parts) > 3 else [1] * len(parts[0])
    for axis, start, stop, step in zip(*(map(_number, part) for part in parts[:3]), steps):
        if axis is None or step is None:
            continue
        extent, length = dims[int(axis)], result[int(axis)]
        if start is None or stop is None:
            if call.attrs["assume_inbound"] and step < 0:
                return "with assume_inbound and a negative step"
        elif call.attrs["assume_inbound"]:
            if type(length) is not int or (stop - start + step - 1) // step != length:
                return "with assume_inbound that counts from the end or goes backwards"
        elif type(length) is int and length == 0:
            if type(extent) is int:
                start, stop, _ = slice(int(start), int(stop), int(step)).indices(extent)
            if (stop - start) / step <= -1:
                return "that ends before it starts"
    return None


def _meshgrid(call: Call) -> str | None:
    grids = _field_types(call)
    if call.attrs["indexing"] != "xy" or len(grids) < 2 or not isinstance(grids[0], TensorType):
        return None
    dims = grids[0].dims
    is_square = dims is None or TensorType(dims[:1], None) == TensorType(dims[1:2], None)
    return None if is_square else 'with indexing="xy"'


def _scan(call: Call) -> str | None:
    dims, rank = _dims(call.args[0]), _rank(call.args[0].ty)
    is_flattened = call.attrs["axis"] is None and dims is None and rank not in (1, -1)
    return "without an axis, of an unknown shape" if is_flattened else None


def _einsum(call: Call) -> str | None:
    ranks = set(map(_rank, _field_types(call.args[0]))) or {-1}
    is_other = _dims(call) is None and -1 not in ranks and max(ranks) != _rank(call.ty)
    return "of operands of which only the rank is known" if is_other else None


def _median(call: Call) -> str | None:
    rank, axes = _rank(call.args[0].ty), call.attrs["axis"] or ()
    if _dims(call.args[0]) is None and rank == len(axes) == 1 and not call.attrs["keepdims"]:
        return "of a vector of unknown length along its axis"
    return "along several axes of an unknown rank" if rank == -1 and len(axes) > 1 else None


def _slice_scatter(call: Call) -> str | None:
    start, stop = map(_number, call.args[2:4])
    extent = (dims := _dims(call)) and dims[call.attrs["axis"]]
    if any(bound is not None and bound < 0 for bound in (start, stop)):
        return "that counts from the end"
    is_beyond = type(extent) is int and stop is not None and stop > extent
    return "that ends beyond its dimension" if is_beyond else None


def _grid_sample(call: Call) -> str | None:
    """0.25 takes the result's height and width from other axes of the grid."""
    dims = _dims(call.args[1])
    is_same = dims is None or TensorType(dims[1:-1], None) == TensorType(dims[2:], None)
    return None if is_same or _dims(call) is None else "with its grid's coordinates in axis 1"


def _pixel_shuffle(call: Call) -> str | None:
    dims = _dims(call.args[0])
    return "of a symbolic number of channels" if dims and type(dims[-3]) is not int else None


MISTYPED_BY_TVM: dict[str, Callable[[Call], str | None]] = {
    "arange": _arange,
    "strided_slice": _strided_slice,
    "meshgrid": _meshgrid,
    "cumsum": _scan,
    "cumprod": _scan,
    "einsum": _einsum,
    "median": _median,
    "slice_scatter": _slice_scatter,
    "image.grid_sample": _grid_sample,
    "nn.pixel_shuffle": _pixel_shuffle,
}


def check_operator_call(p: Printer, name: str, call: Call) -> None:
    if name in p.dialect.fixed_operators or call.ty is None:
        return
    if which := MISTYPED_BY_TVM[name](call):
        hint = "TVM does not infer its shape; say the same with other operators"
        p.unreadable(f"an R.{name} {which}", hint)
