"""Vendors' instructions, under the names that a release has for them."""

from __future__ import annotations

from keyword import iskeyword

from tvmscript.ir.core import Op
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import PrimCall, intrinsic_name
from tvmscript.printer.core import Printer
from tvmscript.printer.definitions import attribute_map
from tvmscript.printer.names import identifier
from tvmscript.printer.scalars import exact
from tvmscript.tir.old_intrinsics import BY_OPERATOR, Moved
from tvmscript.tir.vendors import ANY_MODIFIERS, row_of, vendor_call

_REWRITE = "write the kernel with that release's instructions"


def vendor_text(p: Printer, call: PrimCall) -> str | None:
    """The usual spelling of a vendor's instruction, if reading it gives this very call."""
    if type(call.op) is Op and (moved := BY_OPERATOR.get(call.op)):
        return _moved(p, call, moved)
    name = intrinsic_name(call) or ""
    if (row := row_of(name)) is None:
        return None
    written = name.removesuffix(ANY_MODIFIERS)
    if p.dialect.release not in row.releases:
        owners = " and ".join(f"0.{release}" for release in row.releases)
        p.unreadable(f"T.{written} as {owners} had it", _REWRITE)
    try:
        again = vendor_call(written, call.args, call.attrs, p.dialect.release)
    except IRError:
        return None
    # A text for an earlier release does not know the modifiers of a later one.
    is_too_new = p.dialect.release < row.releases[0]
    is_plain = all(map(_is_name, (*call.attrs, *written.partition("[")[0].split("."))))
    if again.op is not call.op or again.ty != call.ty or is_too_new or not is_plain:
        return None
    if name == "ptx.SINK":
        return None if call.args or call.attrs else "T.ptx.SINK"
    parts = [exact(p, arg) for arg in call.args]
    parts += [f"{key}={attribute_map(p, value)}" for key, value in call.attrs.items()]
    return f"T.{written}({', '.join(parts)})"


def _is_name(word: str) -> bool:
    return identifier(word) == word and not iskeyword(word)


def _moved(p: Printer, call: PrimCall, moved: Moved) -> str | None:
    row = moved.intrinsic
    dtype = [str(call.ty.dtype)] if "dtype" in row.parameters else []
    try:
        again = row(*dtype, *call.args)
    except IRError:
        return None
    if not isinstance(again, PrimCall) or call.attrs:
        return None
    if again.ty != call.ty or len(again.args) != len(call.args):
        return None
    name = moved.names.get(p.dialect.release)
    is_predicated = row.name == "ptx_cp_async" and len(call.args) >= len(row.parameters)
    if name is None or is_predicated:
        p.unreadable(f"T.{row.name}{' with a predicate' * is_predicated}", _REWRITE)
        name = row.name
    parts = [*map(p.text, dtype), *(exact(p, arg) for arg in call.args)]
    return f"T.{name}({', '.join(parts)})"
