"""The arguments with which a buffer is declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT32, DataType
from tvmscript.ir.traversal import variables
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.printer.names import identifier
from tvmscript.printer.releases.calls import WRITE_OLDER, has_handle_stride
from tvmscript.printer.scalars import all_exact, exact

Arguments: TypeAlias = dict[str, str | None]  # The text of each argument; None leaves one out.


def buffer_arguments(p: Printer, ty: BufferType, **given: str | None) -> str:
    """The arguments of `T.Buffer`, `T.alloc_buffer` and the like. `given` overrides some."""
    texts: Arguments = {"shape": "", "dtype": None if ty.dtype is FLOAT32 else f'"{ty.dtype}"'}
    texts |= {"data": None, "strides": None, "elem_offset": None}
    if "shape" not in given:
        texts["shape"] = literals.parenthesized(all_exact(p, ty.shape))
    if ty.strides and "strides" not in given:
        texts["strides"] = literals.parenthesized([exact(p, stride) for stride in ty.strides])
    if (ty.elem_offset is not None or ty.offset_factor != 1) and "elem_offset" not in given:
        texts["elem_offset"] = exact(
            p, ty.zero_offset if ty.elem_offset is None else ty.elem_offset
        )
    texts["scope"] = None if ty.storage_scope == "global" else literals.string(ty.storage_scope)
    texts["align"] = None if ty.data_alignment == 64 else str(ty.data_alignment)
    texts["offset_factor"] = None if ty.offset_factor == 1 else str(ty.offset_factor)
    for name in ("buffer_type", "axis_separators"):
        if value := getattr(ty, name):
            if not p.dialect.has_dropped_fields:
                raise p.dialect.refusal(f"a buffer with {name}={p.text(value)}", WRITE_OLDER)
            texts[name] = p.text(value)
    if ty.strides and not p.dialect.has_dropped_fields and has_handle_stride(ty):
        p.unreadable("a handle as a stride", WRITE_OLDER)
    texts["layout"] = None if ty.layout == "default" else p.text(ty.layout)
    texts |= given
    parts = [text for text in (texts.pop("shape"), texts.pop("dtype")) if text]
    return ", ".join(parts + [f"{name}={text}" for name, text in texts.items() if text is not None])


@prints(BufferType)
def _buffer_type(p: Printer, ty: BufferType) -> str:
    with p.setting(plain_integers=INT32):
        return f"T.Buffer({buffer_arguments(p, ty)})"


def implicit_variables(p: Printer, buffer: Buffer) -> dict[Var, str]:
    """The strides and the offset that `buffer` can define without a name, each with its field."""
    ty = buffer.ty
    if not ty.strides and ty.elem_offset is None:
        return {}
    fields: list[tuple[str, Expr | None, DataType]]
    fields = [(f"strides[{at}]", stride, INT32) for at, stride in enumerate(ty.strides)]
    fields.append(("elem_offset", ty.elem_offset, ty.shape[0].dtype if ty.shape else INT32))
    uses = [var for part in (*ty.shape, *ty.strides, ty.elem_offset) for var in variables(part)]
    return {
        var: field
        for field, var, dtype in fields
        if type(var) is Var and var.dtype is dtype and var not in p.names.of
        if sum(var is used for used in uses) == 1
    }


def implicit_arguments(
    p: Printer, ty: BufferType, implicit: dict[Var, str], spell: Callable[[Expr], str]
) -> Arguments:
    """The overrides that leave the `implicit` variables out. `spell` writes other strides."""
    given: Arguments = {}
    if ty.strides:
        strides = [
            p.text(identifier(s.name)) if type(s) is Var and s in implicit else spell(s)
            for s in ty.strides
        ]
        given["strides"] = literals.parenthesized(strides)
    if "elem_offset" in implicit.values():
        given |= {"elem_offset": None, "offset_factor": str(ty.offset_factor)}
    return given


def name_implicit(p: Printer, buffer: Buffer, implicit: dict[Var, str]) -> None:
    for var, field in implicit.items():
        p.names.alias(var, f"{p.names.of[buffer]}.{field}")
