"""TIR's functions."""

from __future__ import annotations

from tvmscript.ir import tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import UNIT, Expr, PointerType, PrimType, TupleType, TwoNames, Type, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.traversal import variables
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, writes
from tvmscript.printer.definitions import (
    attribute_map,
    declaration,
    declare_type_variables,
    decorator,
    define_declared,
    public_name,
)
from tvmscript.printer.tir_buffers import (
    Arguments,
    buffer_arguments,
    implicit_arguments,
    implicit_variables,
    name_implicit,
)
from tvmscript.printer.tir_expressions import is_constant
from tvmscript.printer.tir_statements import Statements
from tvmscript.tir.blocks import needs_root

_OPTIONS = {"s_tir": "s_tir", "tirx.persistent_kernel": "persistent"}


@writes(tir.PrimFunc)
def _function(p: Printer, function: tir.PrimFunc, name: str | None = None) -> None:
    """`name` is the function's name in its module."""
    title, options, attrs = public_name(p, function, name)
    for key, option in _OPTIONS.items():
        if attrs.get(key) is True:
            options[option] = attrs.pop(key)
    root, statements = _implied_root(function.body) if p.has_sugar else None, Statements(p)

    def contents() -> None:
        if attrs:
            p.line(f"T.func_attr({attribute_map(p, attrs)})")
        for line in signature.matches:
            p.line(line)
        if root is None:
            return statements.body(function.body)
        p.line('# with T.sblock("root"):')
        statements.contents(root)

    start = len(p.lines)
    with p.names.scope(), p.setting(plain_integers=INT32, module_alias="Module"):
        signature = _Signature(p, function.params)
        returns = "" if function.ret_type == UNIT else f" -> {tir_type(p, function.ret_type)}"
        with p.indented(f"def {title}({signature.text}){returns}:"):
            for sizes in filter(None, signature.declared_in_body):
                p.line(_declared(p, sizes))
            statements.write(contents)
    # TVM has no spelling for these two, and cannot read what it prints for such functions.
    if (root or statements.has_blocks) and "s_tir" not in options:
        options["s_tir"] = False
    if statements.has_blocks and needs_root(function.body):
        options["add_root"] = False
    p.lines.insert(start, p.indentation + decorator(p, "T.prim_func", options))


def tir_type(p: Printer, ty: Type) -> str:
    """A tuple of scalars and pointers has a spelling in `T` too."""
    if type(ty) is TupleType and {PrimType, PointerType}.issuperset(map(type, ty.fields)):
        return p.call("T.Tuple", ty.fields) if ty.fields else "None"
    return p.text(ty)


def _implied_root(body: tir.Stmt) -> tir.SBlock | None:
    """The block that is the whole `body`, if reading its contents alone would add it again."""
    if type(body) is not tir.SBlockRealize or not is_constant(body.predicate, 1):
        return None
    root = body.block
    if root.iter_vars or root.reads or root.writes or root.annotations or root.match_buffers:
        return None
    return root if root.init is None and (root.alloc_buffers or needs_root(root.body)) else None


def _declared(p: Printer, sizes: list[Var]) -> str:
    return f"{p.joined(sizes)} = {', '.join([declaration(p, size) for size in sizes])}"


class _Signature:
    """Parameters, with the sizes in their shapes. An int64 size is a `TypeVar`; any other is a
    string where it first occurs, and is declared in the body. Where the dialect cannot read that,
    the parameter is a handle, and `matches` has the lines that make a buffer of it."""

    def __init__(self, p: Printer, params: tuple[Var, ...]) -> None:
        self.p, self.params = p, set(params)
        self.declared_in_body: list[list[Var]] = []  # For each buffer.
        self._seen: set[Var] = set()
        self._type_variables: set[Var] = set()
        types = [param.ty for param in params if isinstance(param, Buffer) and _is_symbolic(param)]
        sizes = [var for var in variables(types) if var not in self.params]
        if p.dialect.has_type_variables:
            self._type_variables.update(var for var in sizes if var.dtype is INT64)
        declare_type_variables(p, [var for var in sizes if var in self._type_variables])
        for param in params:
            p.define(param)
        self.matches: list[str] = []
        # Sizes that several buffers share must all be written in one way.
        self._is_matching = any(var.dtype in p.dialect.matched_sizes for var in variables(types))
        self.text = ", ".join([self._parameter(param) for param in params])

    def _parameter(self, param: Var) -> str:
        p = self.p
        if not isinstance(param, Buffer):
            self._seen.add(param)
            return f"{p.text(param)}: {p.text(param.ty)}"
        was_handle = p.dialect.keeps_handles and type(param.name) is TwoNames
        if not (was_handle or (self._is_matching and _is_symbolic(param))):
            return f"{p.text(param)}: {self._annotation(param)}"
        handle = p.names.define(object(), getattr(param.name, "other", f"{param.name}_handle"))
        implicit = implicit_variables(p, param)
        if sizes := [v for v in variables(param.ty) if v not in p.names.of and v not in implicit]:
            for size in sizes:
                p.define(size)
            self.matches.append(_declared(p, sizes))
        arguments = buffer_arguments(
            p, param.ty, **implicit_arguments(p, param.ty, implicit, p.text)
        )
        self.matches.append(f"{p.text(param)} = T.match_buffer({handle}, {arguments})")
        name_implicit(p, param, implicit)
        return f"{handle}: T.handle"

    def _annotation(self, param: Buffer) -> str:
        p, ty = self.p, param.ty
        self._seen.add(param)
        given: Arguments = {"dtype": f'"{ty.dtype}"'}
        if _is_symbolic(param):
            implicit = implicit_variables(p, param)
            self.declared_in_body.append([])
            given["shape"] = literals.parenthesized([self._size(size) for size in ty.shape])
            if ty.elem_offset is not None and ty.elem_offset not in implicit:
                given["elem_offset"] = self._size(ty.elem_offset)
            # As a string, a stride would be a variable of its own.
            given |= implicit_arguments(p, ty, implicit, lambda s: self._size(s).strip('"'))
            name_implicit(p, param, implicit)
            self._seen.update(implicit)
        return f"T.Buffer({buffer_arguments(p, ty, **given)})"

    def _size(self, size: Expr) -> str:
        used = variables(size)
        for var in used:
            if var not in self.p.names.of:
                define_declared(self.p, var)
                self.declared_in_body[-1].append(var)
        text = self.p.text(size)
        if type(size) is Var and size in self._type_variables:
            return text
        # Python evaluates a signature, where it could not compute with a `TypeVar`.
        is_ready = all(var in self._seen and var not in self._type_variables for var in used)
        self._seen.update(used)
        return text if is_ready else literals.string(text)


def _is_symbolic(buffer: Buffer) -> bool:
    """Whether the type of `buffer` may mention variables."""
    ty = buffer.ty
    return bool(ty.strides) or ty.elem_offset is not None or not ty.is_closed
