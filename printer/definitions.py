"""Modules, and the parts that Relax functions and PrimFuncs have in common."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence

from tvmscript.ir.core import ANY, BaseFunc, PrimType, StringImm, Var
from tvmscript.ir.dtype import INT32, INT64
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import IntImm
from tvmscript.ir.relax import ExternFunc, Tuple
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import variables
from tvmscript.printer.core import Printer, writes
from tvmscript.printer.global_infos import declarations
from tvmscript.printer.literals import Verbatim
from tvmscript.printer.names import Names

_IMPORTS = {
    "I": ["from tvm.script import ir as I"],
    "T": ["from tvm.script import tirx as T", "from tvm.tirx.layout import Axis"],
    "R": ["from tvm.script import relax as R"],
}
_USES = {prefix: re.compile(rf"{prefix}\.(?<![\w.]{prefix}\.)") for prefix in _IMPORTS}
_OUR_OPTIONS = {
    "name": "a function called {!r}",
    "s_tir": "blocks in a PrimFunc without the attribute s_tir",
    "add_root": "blocks outside a root block",
}
_WITHOUT_RELEASE = "without a dialect it is written, for tvmscript alone"
_NOT_FOR_FUNCTIONS = frozenset((*keyword.kwlist, "__debug__", "I", "R", "T", "metadata", "Module"))


def header_comments(code: str, has_type_variables: bool) -> list[str]:
    """The imports that `code` would need, which TVM prints as comments."""
    imports = ["from typing import TypeVar"] if has_type_variables else []
    imports += [
        line for name, lines in _IMPORTS.items() if _USES[name].search(code) for line in lines
    ]
    return [f"# {line}" for line in imports]


def declare_type_variables(p: Printer, symbols: Iterable[Var]) -> None:
    """Name the symbolic variables of a signature. Each name is declared once for the whole text,
    and stands for a variable of its own in each function."""
    names = [p.define(var) for var in symbols if var not in p.names.of]
    if p.dialect.has_type_variables:
        p.type_variables.update(dict.fromkeys(sorted(names)))


def define_declared(p: Printer, var: Var) -> str:
    """Name a size that a body declares. TVM refuses one with the name of a `TypeVar`."""
    return p.names.define(var, p.names.hint_outside(p.type_variable_names, var.name))


def declaration(p: Printer, var: Var) -> str:
    """The right-hand side that declares a free variable, such as `T.int64()`."""
    if not isinstance(var.ty, PrimType):
        text = p.text(var.ty)
        return text if text.endswith(")") else f"{text}()"
    is_size = var.is_size and p.dialect.has_dropped_fields
    return f"T.{var.dtype}({'is_size_var=True' * is_size})"


def type_variable_lines(names: Iterable[str]) -> list[str]:
    return [f'{name} = TypeVar("{name}")' for name in names]


def public_name(
    p: Printer, function: BaseFunc, name: str | None, local: str = ""
) -> tuple[str, dict[str, object], dict[str, object]]:
    """A function's name after `def`, its decorator's options and the attributes left to print."""
    attrs = dict(function.attrs)
    symbol = attrs.get("global_symbol")
    if local:
        return local, {}, attrs
    options: dict[str, object] = {"private": True} if symbol is None else {}
    if name is None:
        titles = Names(_NOT_FOR_FUNCTIONS | {"TypeVar"})
        name = title = titles.define(function, str(p.title or symbol or "main"))
    elif (title := p.function_names[name]) != name:
        options["name"] = name
    if symbol == name:
        del attrs["global_symbol"]
    return title, options, attrs


def decorator(p: Printer, name: str, *options: Mapping[str, object]) -> str:
    merged = {key: value for group in options for key, value in group.items()}
    for key, construct in _OUR_OPTIONS.items():
        if merged.get(key, True) is not True:
            p.unreadable(construct.format(merged[key]), _WITHOUT_RELEASE)
    return f"@{p.call(name, (), merged) if merged else name}"


def attribute_map(p: Printer, attrs: object) -> str:
    """A map of attributes or a single value, written so that each literal keeps its type."""
    with p.setting(plain_integers=INT32):
        return p.text(_exact(p, attrs))


def _exact(p: Printer, value: object) -> object:
    if isinstance(value, dict):
        return {key: _exact(p, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_exact(p, item) for item in value]
    if isinstance(value, IntImm) and value.dtype is INT32:
        return Verbatim(f"T.int32({value.value})")
    if isinstance(value, StringImm):
        return Verbatim(p.call("R.str", [value.value]))
    if isinstance(value, Tuple):
        return Verbatim(p.call("R.tuple", [_exact(p, field) for field in value.fields]))
    return value


def _printing_order(item: tuple[str, BaseFunc]) -> tuple[int, str]:
    name, function = item
    if isinstance(function, ExternFunc):
        return 0, name
    return (3 if name == "main" else 1 if isinstance(function, PrimFunc) else 2), name


def _names_of_sizes(params: Sequence[Var]) -> list[str]:
    """What the `TypeVar`s of a signature will be called. Two sizes may have one hint."""
    sizes = variables([param.ty for param in params if not (param.ty or ANY).is_closed])
    if not sizes:
        return []
    names, own = Names(), set(params)
    return [names.define(v, v.name) for v in sizes if v.ty == INT64 and v not in own]


@writes(IRModule)
def _module(p: Printer, module: IRModule) -> None:
    functions = sorted(module.definitions.items(), key=_printing_order)
    titles = Names(_NOT_FOR_FUNCTIONS)
    p.module = module
    if p.dialect.has_type_variables:
        for _, function in functions:
            p.type_variable_names.update(_names_of_sizes(getattr(function, "params", ())))
    # Names that need no change come first, so that none loses its spelling to a changed one.
    for name in sorted(module.definitions, key=lambda name: (not name.isidentifier(), name)):
        p.function_names[name] = titles.define(name, name)
    p.line("@I.ir_module")
    if p.title is not None:
        p.module_alias = p.names.define(module, p.title) if p.title != "Module" else p.title
    with p.indented(f"class {p.module_alias}:"):
        if module.attrs:
            p.line(f"I.module_attrs({attribute_map(p, module.attrs)})")
        if module.global_infos:
            p.line(declarations(p, module.global_infos))
        for position, (name, function) in enumerate(functions):
            if isinstance(function, ExternFunc):
                title = p.function_names[name]
                if title != name:
                    p.unreadable(_OUR_OPTIONS["name"].format(name), _WITHOUT_RELEASE)
                added = p.call("I.def_function", (name, function))
                p.line(f"{title} = {p.text(function) if title == name else added}")
                continue
            p.write(function, name=name)
            if position + 1 < len(functions):
                p.line("")
