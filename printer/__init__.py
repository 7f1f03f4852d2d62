"""IR to text. What is printed is valid Python, and parses back to equal IR."""

from __future__ import annotations

from typing import Any

from tvmscript.ir.buffer import BufferRegion, Range
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.prim import IntImm, PrimExpr
from tvmscript.ir.tir import CommReducer, IterVar, Stmt
from tvmscript.ir.traversal import collector_paused, walk
from tvmscript.printer import relax_functions, scalars, tir_functions
from tvmscript.printer.core import LINE_RULES, Printer
from tvmscript.printer.definitions import header_comments, type_variable_lines

_OF_TIR = (Stmt, PrimExpr, BufferRegion, Range, IterVar, CommReducer)
_OMITTED = "# Metadata omitted. Use show_meta=True in script() method to show it."


def script(
    node: Node,
    *,
    show_meta: bool = False,
    name: str | None = None,
    indent_spaces: int = 4,
    show_all_ty: bool = True,
    print_line_numbers: bool = False,
) -> str:
    """`node` as TVMScript. Constants are left out unless `show_meta` is set.

    `name` is for the class or the function. Without `show_all_ty`, a binding has no annotation
    where its type is the inferred one. Text with line numbers is for reading only.
    """
    if indent_spaces < 1:
        raise IRError("argument-type", f"indent_spaces must be positive, not {indent_spaces}")
    p = Printer()
    p.title, p.indent, p.annotates_all = name, " " * indent_spaces, show_all_ty
    text = document(p, node, show_meta)
    if not print_line_numbers:
        return text
    lines = text.split("\n")
    return "\n".join(f"{at:>{len(str(len(lines)))}} {line}" for at, line in enumerate(lines, 1))


def document(p: Printer, node: Node, show_meta: bool = False) -> str:
    code = code_of(p, node)
    if (node.opens_scope and type(node) in LINE_RULES) or p.module is not None:
        declarations = type_variable_lines(p.type_variables)
        code = "\n".join([*header_comments(code, bool(declarations)), "", *declarations, code])
    if not p.metadata:
        return code
    if not show_meta:
        return f"{code}\n\n{_OMITTED}"
    return "".join([*p.metadata.statement(), code])


def code_of(p: Printer, node: Node) -> str:
    """The text of `node` alone."""
    p.plain_integers = INT32 if isinstance(node, _OF_TIR) else INT64
    try:
        with collector_paused():
            if type(node) not in LINE_RULES:
                return p.text(node)
            p.write(node)
    except RecursionError:
        raise IRError("limit", "this IR nests too deeply to be written as Python") from None
    return "\n".join(p.lines)


def fragment(node: Any) -> str:
    """`repr` of a node: its script, or its fields if it has no spelling."""
    try:
        p = Printer()
        if not isinstance(node, PrimExpr):
            return document(p, node)
        has_int32 = any(type(part) is IntImm and part.dtype is INT32 for part in walk(node))
        p.plain_integers = INT32 if has_int32 else INT64
        return p.text(node)
    except IRError:
        fields = (f"{field.name}={getattr(node, field.name)!r}" for field in node.compared_fields)
        return f"{type(node).__name__}({', '.join(fields)})"
