"""TIR's buffers, calls and other expressions that are not plain arithmetic."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, Range
from tvmscript.ir.core import OPAQUE_POINTER, UNIT, Expr, GlobalVar, Op, PointerType, PrimType, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import IntImm, PrimCall
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.printer.definitions import attribute_map
from tvmscript.printer.literals import Verbatim
from tvmscript.printer.releases.calls import predicated, require_operator
from tvmscript.printer.scalars import all_exact, exact
from tvmscript.tir import functions
from tvmscript.tir.intrinsics import INTRINSICS, RESULT_PARAMETERS

SOURCE = ".source"  # A mutable scalar's name reads its value; with this suffix it is its buffer.


def is_constant(expr: Expr | None, value: int) -> bool:
    return type(expr) is IntImm and expr.value == value


def listed(p: Printer, exprs: Iterable[Expr]) -> str:
    return ", ".join(all_exact(p, exprs))


# Buffers


def element(p: Printer, buffer: Buffer, indices: tuple[Expr, ...], last: str = "") -> str:
    """`buffer[indices]`, with the text `last` as one more index."""
    name, parts = p.named.get(buffer) or p.text(buffer), all_exact(p, indices)
    text = ", ".join([*parts, last] if last else parts)
    return (
        name.removesuffix(SOURCE)
        if text == "0" and name.endswith(SOURCE)
        else f"{name}[{text or '()'}]"
    )


prints(BufferLoad)(lambda p, load: element(p, load.buffer, load.indices))


def stop_of(span: Range) -> Expr:
    """Where `span` ends, written so that reading it gives the same extent."""
    start, extent = scalars.matched(span.min, span.extent)
    if is_constant(start, 0) or type(start) is type(extent) is IntImm or is_constant(extent, 0):
        return scalars.binary(prim.Add, start, extent)
    return prim.Add(start, extent)


def _span(p: Printer, span: Range) -> str:
    start, extent = span.min, span.extent
    if type(extent) is IntImm and extent.value == 1 and extent.ty is start.ty:
        return (p.named.get(start) if type(start) is Var else None) or exact(p, start)
    return f"{exact(p, start)}:{exact(p, stop_of(span))}"


@prints(BufferRegion)
def _region(p: Printer, box: BufferRegion) -> str:
    name = p.named.get(box.buffer) or p.text(box.buffer)
    return f"{name}[{', '.join([_span(p, span) for span in box.region]) or '()'}]"


@prints(Range)
def _range(p: Printer, span: Range, namespace: str = "I") -> str:
    return f"{namespace}.Range({listed(p, (span.min, stop_of(span)))})"


@prints(tir.IterVar)
def _axis(p: Printer, axis: tir.IterVar) -> str:
    var, dom = p.text(axis.var), axis.dom and _range(p, axis.dom, "T")
    tag = p.text(axis.thread_tag)
    if axis.iter_type >= len(tir.ITERATION_KINDS):
        return f"T.IterVar({dom}, {var}, {axis.iter_type}, {tag})"
    return f'T.iter_var({var}, {dom}, "{tir.ITERATION_KINDS[axis.iter_type]}", {tag})'


# Vectors and bindings


def _lanes(p: Printer, lanes: Expr) -> str:
    return str(lanes.value) if type(lanes) is IntImm else p.text(lanes)


prints(prim.Ramp)(lambda p, r: f"T.Ramp({listed(p, (r.base, r.stride))}, {_lanes(p, r.lanes)})")
prints(prim.Broadcast)(lambda p, b: f"T.Broadcast({exact(p, b.value)}, {_lanes(p, b.lanes)})")
prints(prim.Shuffle)(lambda p, s: f"T.Shuffle([{listed(p, s.vectors)}], [{listed(p, s.indices)}])")


@prints(prim.Let)
def _let(p: Printer, let: prim.Let) -> str:
    value, var = exact(p, let.value), p.text(let.var)
    return f"T.Let({exact(p, let.body)}, where={{{var}: {value}}})"


def _lambda(
    p: Printer, parameters: Iterable[Var], results: tuple[Expr, ...], bare: bool = False
) -> str:
    with p.names.scope():
        names = ", ".join([p.define(var) for var in parameters])
        texts = [exact(p, result) for result in results]
    body = texts[0] if bare else literals.parenthesized(texts)
    return f"lambda {names}: {body}" if names else f"lambda: {body}"


@prints(tir.CommReducer)
def _reducer(p: Printer, reducer: tir.CommReducer) -> str:
    combine = _lambda(p, reducer.lhs + reducer.rhs, reducer.result, bare=len(reducer.result) == 1)
    return f"T.comm_reducer({combine}, [{listed(p, reducer.identity_element)}])"


@prints(tir.Reduce)
def _reduce(p: Printer, r: tir.Reduce) -> str:
    parts = (
        f"{p.text(r.combiner)}, [{listed(p, r.source)}], {p.text(r.axis)}, {p.text(r.condition)}"
    )
    return f"T.Reduce({parts}, {r.value_index}, [{listed(p, r.init)}])"


@prints(tir.IndexMap)
def _index_map(p: Printer, mapping: tir.IndexMap) -> str:
    parts = [_lambda(p, mapping.initial_indices, mapping.final_indices)]
    if (inverse := mapping.inverse_index_map) is not None:
        parts.append(
            f"inverse_index_map={_lambda(p, inverse.initial_indices, inverse.final_indices)}"
        )
    if mapping.initial_indices and (dtype := mapping.initial_indices[0].dtype) is not INT64:
        # TVM prints the map without its dtype, so the next reading has int64.
        p.unreadable(f"an index map of {dtype}, which it does not keep", "use int64 indices")
        parts.append(f'index_dtype="{dtype}"')
    return f"T.index_map({', '.join(parts)})"


# Calls


def _result_type(p: Printer, ty: PrimType | PointerType) -> str:
    if not (isinstance(ty, PointerType) and p.dialect.has_pointer_values):
        if isinstance(ty, PointerType) and ty != OPAQUE_POINTER:
            p.unreadable("a call that gives a pointer with a type", "write it for a later release")
        return f'"{ty.dtype}"'
    text = p.text(ty)
    return f"{text}.ty" if text.endswith(")") else f"{text}().ty"


@prints(PrimCall)
def _call(p: Printer, call: PrimCall) -> str:
    if type(call.op) is not Op:
        return _function_call(p, call) or _raw(p, call)
    require_operator(p.dialect, call.op)
    if text := predicated(p, call) or _intrinsic(p, call):
        return text
    from tvmscript.printer.tir_vendors import vendor_text

    return vendor_text(p, call) or _raw(p, call)


def _function_call(p: Printer, call: PrimCall) -> str | None:
    if type(call.op) is not GlobalVar or call.attrs:
        return None
    if p.module is not None:
        returns = getattr(p.module.definitions.get(call.op.name_hint), "ret_type", UNIT)
        if call.ty != ("void" if returns == UNIT else returns):
            return None
    return f"{p.text(call.op)}({listed(p, call.args)})"


def _intrinsic(p: Printer, call: PrimCall) -> str | None:
    """The usual spelling, if reading it gives this very call."""
    name = prim.intrinsic_name(call) or ""
    if name == "buffer_data" and type(call.args[0]) is Buffer and call.args[0].data.ty == call.ty:
        return f"{p.text(call.args[0])}.data"
    if name not in INTRINSICS or (name == "pow" and not call.dtype.is_float):  # TVM refuses that.
        return None
    row, keywords = INTRINSICS[name], dict(call.attrs)
    args: list[Expr | PrimType | PointerType] = list(call.args)
    if "dtype" in row.parameters:
        args.insert(list(row.parameters).index("dtype"), call.ty)
    elif "ret_ty" in row.attributes:
        keywords["ret_ty"] = call.ty
    try:
        again = getattr(functions, name, row)(*args, **keywords)
    except (IRError, AttributeError, IndexError):
        return None
    if not (type(again) is PrimCall and again.ty == call.ty and again.attrs == call.attrs):
        return None
    if [*map(id, again.args)] != [*map(id, call.args)]:
        return None
    if name == "if_then_else" and not all(type(arg) is IntImm for arg in args[1:]):
        return p.call("T.if_then_else", args)  # A plain integer takes the other value's dtype.
    parts = [exact(p, arg) if isinstance(arg, Expr) else _result_type(p, arg) for arg in args]
    if name == "dp4a":  # TVM prints a dtype here, but reads none.
        if call.dtype is not INT32:
            return None
        del parts[0]
    for key in row.attributes:
        text = (
            _result_type(p, call.ty)
            if key in RESULT_PARAMETERS
            else attribute_map(p, keywords[key])
        )
        parts.append(f"{key}={text}")
    return f"T.{name}({', '.join(parts)})"


def _raw(p: Printer, call: PrimCall) -> str:
    keywords = {"attrs": Verbatim(attribute_map(p, call.attrs))} if call.attrs else {}
    callee = call.op.name if type(call.op) is Op else call.op
    args, ty = Verbatim(f"[{listed(p, call.args)}]"), Verbatim(_result_type(p, call.ty))
    if p.dialect.states_call_type_first:
        return p.call("T.Call", (ty, callee, args), keywords)
    return p.call("T.Call", (callee, args), keywords | {"ret_ty": ty})
