"""IR to text. What is printed is valid Python, and parses back to equal IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tvmscript.arith.known_values import scalars_of
from tvmscript.ir.buffer import BufferRegion, BufferType, Range
from tvmscript.ir.core import GlobalVar, PointerType, PrimType, StringImm, TupleType
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.prim import IntImm, PrimExpr, is_prim
from tvmscript.ir.tir import CommReducer, IndexMap, IterVar, Stmt
from tvmscript.ir.traversal import collector_paused, walk
from tvmscript.printer import relax_functions, scalars, tir_functions
from tvmscript.printer.core import LINE_RULES, Printer
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.calls import WRITE_OLDER
from tvmscript.printer.releases.dialects import (
    UNNAMED_RELEASE,
    Dialect,
    Untranslated,
    dialect_named,
)
from tvmscript.printer.releases.translation import faithful_dialect, has_value_checks, translated
from tvmscript.printer.tir_statements import Statements

if TYPE_CHECKING:
    from tvm_ffi.access_path import AccessPath

_OF_TIR = (Stmt, PrimExpr, BufferRegion, Range, IterVar, CommReducer, IndexMap)
OMITTED = "# Metadata omitted. Use show_meta=True in script() method to show it."


def script(
    node: Node,
    *,
    show_meta: bool = False,
    name: str | None = None,
    indent_spaces: int = 4,
    show_all_ty: bool = True,
    print_line_numbers: bool = False,
    dialect: str | None = None,
    standalone: bool | str = False,
    line_width: int | None = None,
    syntax_sugar: bool = True,
    verbose_expr: bool = False,
    ir_prefix: str = "I",
    module_alias: str = "cls",
    extra_config: Mapping[str, str] | None = None,
    show_object_address: bool = False,
    num_context_lines: int = -1,
    path_to_underline: Sequence[AccessPath] | None = None,
    path_to_annotate: Mapping[AccessPath, str] | None = None,
    obj_to_underline: Sequence[Node] | None = None,
    obj_to_annotate: Mapping[Node, str] | None = None,
) -> str:
    """`node` as TVMScript. Constants are left out unless `show_meta` is set.

    `name` is for the class or the function. Without `show_all_ty`, a binding has no annotation
    where its type is the inferred one. Text with line numbers is for reading only. Lines of
    code longer than `line_width` are broken, where they can be.

    `dialect` is the release of TVM that is to read the text: "0.25", "0.26" or "0.27". What
    it would not read as the same program is refused. With no `dialect` the text is that of 0.27,
    and says in a comment if it has something that only tvmscript reads, or omits a check. What 0.27
    cannot even spell is written for 0.25.

    With `standalone` the text has its constants and real imports, so that Python can import it: of
    "tvm", of "tvmscript", or with True of TVM where that is installed and else of tvmscript.

    The other options are TVM's, for reading. docs/printing.md lists them.
    """
    if indent_spaces < 1:
        raise IRError("argument-type", f"indent_spaces must be positive, not {indent_spaces}")
    options = {
        "title": name, "indent": " " * indent_spaces, "annotates_all": show_all_ty,
        "has_sugar": syntax_sugar, "declares_free_variables": verbose_expr,
        "class_alias": module_alias,
    }  # fmt: skip
    write = partial(
        document,
        options=options,
        show_meta=show_meta,
        dialect=dialect,
        standalone=standalone,
        line_width=line_width,
    )
    if show_object_address or extra_config or (ir_prefix, module_alias) != ("I", "cls"):
        from tvmscript.printer.spelling import respelled

        write = respelled(write, ir_prefix, module_alias, extra_config or {}, show_object_address)
    marks = path_to_underline, path_to_annotate, obj_to_underline, obj_to_annotate
    if not (print_line_numbers or any(marks)):
        return write(node, Printer)
    from tvmscript.printer.underline import Text, decorated

    return decorated(Text(node, write), print_line_numbers, num_context_lines, *marks)


def document(
    node: Node,
    printer: type[Printer],
    options: Mapping[str, object],
    show_meta: bool = False,
    dialect: str | None = None,
    standalone: bool | str = False,
    line_width: int | None = None,
) -> str:
    """The code of `node`, with what stands above and below it."""
    target = UNNAMED_RELEASE if dialect is None else dialect_named(dialect)
    try:
        p, (code,) = printed([node], target, [options], printer=printer)
    except IRError as error:
        if dialect is not None or error.code != "not-in-release":
            raise
        p, (code,) = printed([node], faithful_dialect(node), [options], printer=printer)
    if line_width is not None:
        from tvmscript.printer.wrapping import wrapped

        parts = (wrapped(line, line_width, str(options["indent"])) for line in code.split("\n"))
        code = "\n".join(part for each in parts for part in each)
    return _document(p, node, code, show_meta, standalone)


def printed(
    nodes: Sequence[Node],
    dialect: Dialect,
    options: Sequence[Mapping[str, object]],
    translates: bool = False,
    printer: type[Printer] = Printer,
) -> tuple[Printer, list[str]]:
    """The code of each node, with the printer's `options` for it, all for one text."""
    p, codes = printer(dialect), []
    p.is_translated = translates
    try:
        for node, its_options in zip(nodes, options):
            if translates and not dialect.is_strict and has_value_checks(node):
                p.omits_value_checks = True
            if translates or dialect.keeps_scalars_apart:
                node = translated(node, dialect)
                p.scalars.update(scalars_of(node))
            with p.setting(
                lines=[], module=None, function_names={}, module_alias="Module", **its_options
            ):
                codes.append(_alone(p, node) or code_of(p, node))
    except Untranslated:  # This is rare, and looking for it beforehand would take a walk.
        if translates:
            raise dialect.refusal("a scalar's stated value here", WRITE_OLDER) from None
        return printed(nodes, dialect, options, True, printer)
    return p, codes


def _document(
    p: Printer, node: Node, code: str, show_meta: bool = False, standalone: bool | str = False
) -> str:
    is_definition = (node.opens_scope and type(node) in LINE_RULES) or type(node) is IRModule
    if is_definition:
        pieces = [*preamble(p, code, show_meta, standalone), code]
    else:
        pieces = [*(p.metadata.statement() if p.metadata and show_meta else ()), code]
    if p.metadata and not (show_meta or standalone):
        pieces.append(f"\n\n{OMITTED}")
    return "".join(pieces)


def _alone(p: Printer, node: Node) -> str | None:
    """The text of what TVM writes otherwise when it stands by itself."""
    if type(node) in LINE_RULES:
        return None
    if type(node) is GlobalVar:
        return p.call("I.GlobalVar", [node.name_hint])
    if type(node) is StringImm:
        return p.text(node.value)
    if type(node) is TupleType:
        with p.setting(plain_integers=INT64):
            return tir_functions.tir_type(p, node)
    is_scalar = is_prim(node) or type(getattr(node, "ty", None)) in (BufferType, PointerType)
    if p.declares_free_variables and (is_scalar or isinstance(node, _OF_TIR)):
        Statements(p).write(lambda: p.line(p.text(node)))
        return "\n".join(p.lines)
    return None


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


def fragment(node: Node) -> str:
    """`repr` of a node: its script, or its fields if it has no spelling."""
    try:
        p = Printer()
        if not isinstance(node, PrimExpr):
            return _document(p, node, code_of(p, node))
        has_int32 = any(type(part) is IntImm and part.dtype is INT32 for part in walk(node))
        p.plain_integers = INT32 if has_int32 else INT64
        return p.text(node)
    except IRError:
        fields = (f"{field.name}={getattr(node, field.name)!r}" for field in node.compared_fields)
        return f"{type(node).__name__}({', '.join(fields)})"
