"""Calls whose operator or keywords differ between releases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import Expr, Op, PointerType, StringImm
from tvmscript.ir.node import Attrs
from tvmscript.ir.prim import IntImm, PrimCall, intrinsic_name
from tvmscript.ir.targets import KINDS
from tvmscript.ops import Operator
from tvmscript.printer.literals import Verbatim
from tvmscript.printer.releases.dialects import Dialect, Untranslated

if TYPE_CHECKING:
    from tvmscript.printer.core import Printer

_Keywords: TypeAlias = Mapping[str, object]
SEPARATORS = ("axis_separators", "input_axis_separators")
WRITE_OLDER = 'write it with dialect="0.25"'
_WRITE_NEWER = "write it for a later release"


def require_operator(dialect: Dialect, op: Op) -> None:
    if op.name in dialect.missing_operators:
        name = op.name.replace("relax.", "R.").replace("tirx.", "T.")
        raise dialect.refusal(name, _WRITE_NEWER)


def respelled(p: Printer, declared: Operator | None, keywords: _Keywords) -> _Keywords:
    """The keywords of a call in Relax, as the dialect has them."""
    dialect = p.dialect
    if declared is not None and not dialect.has_dropped_fields:
        if "tir_vars" in keywords:
            raise Untranslated
        for name in SEPARATORS:
            if name in keywords:
                raise dialect.refusal(f"the {name} of R.{declared.name}", WRITE_OLDER)
    if declared is None or not dialect.missing_attributes:
        return _renamed(dialect, keywords)
    require_operator(dialect, declared.op)
    given = dict(keywords)
    for name, earlier in dialect.missing_attributes.get(declared.op.name, {}).items():
        if (value := given.pop(name)) != earlier:
            raise dialect.refusal(f"R.{declared.name} with {name}={value}", _WRITE_NEWER)
    for name, value in dialect.extra_attributes.get(declared.op.name, {}).items():
        given[name] = given.pop(name, value)
    if dialect.keeps_scalars_apart and isinstance(given.get("pad_value"), Expr):
        given["pad_value"] = Verbatim(p.call("R.prim_value", [given["pad_value"]]))
    for attribute in declared.attributes:
        if attribute.annotation == "DataType | None" and given.get(attribute.name, "") is None:
            given[attribute.name] = dialect.unset_dtype
    return _renamed(dialect, given)


def has_handle_stride(ty: BufferType) -> bool:
    return any(
        type(stride.ty) is PointerType
        for stride in (*ty.strides, ty.elem_offset)
        if stride is not None
    )


def with_integer_flags(args: Sequence[object]) -> list[object]:
    return [IntImm("int64", arg.value) if type(arg) is IntImm else arg for arg in args]


def _renamed(dialect: Dialect, keywords: _Keywords) -> _Keywords:
    if not dialect.keywords:
        return keywords
    return {dialect.keywords.get(name, name): value for name, value in keywords.items()}


def options_of(dialect: Dialect, config: Attrs) -> dict[str, object]:
    """A target's options, without those that came later and have their defaults."""
    options, kind = dict(config), config["kind"]
    for name in dialect.missing_target_options.get(kind, ()):
        if options.pop(name) != KINDS[kind].defaults[name]:
            raise dialect.refusal(f"a {kind} target with {name}", _WRITE_NEWER)
    return options


def without_pointer_cast(dialect: Dialect, value: Expr) -> Expr:
    """The value of a binding, without a pointer cast that the dialect makes implicitly."""
    if dialect.has_pointer_values or not isinstance(value, PrimCall):
        return value
    if intrinsic_name(value) != "reinterpret":
        return value
    (source,) = value.args
    is_address = type(source.ty) is PointerType or type(source) is StringImm
    return source if is_address and type(value.ty) is PointerType else value


def predicated(p: Printer, call: PrimCall) -> str | None:
    """A masked load or store, as a method of its buffer."""
    name = intrinsic_name(call)
    if not p.dialect.masks_by_predicate or name not in ("masked_load", "masked_store"):
        return None
    buffer, *indices, mask = call.args
    if name == "masked_load":
        return p.call(f"{p.text(buffer)}.vload", [indices], {"predicate": mask})
    return p.call(f"{p.text(buffer)}.vstore", [indices[1:], indices[0]], {"predicate": mask})
