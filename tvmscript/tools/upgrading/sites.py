"""Every node of a file, with what its names stand for: `T.block` is `tvm.script.tir.block`."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.grammar.tokens import CODE

_DOTTED = re.compile(r"(?<![\w.])(?!\d)\w+(?:\.(?!\d)\w+)+")
_FIELD = re.compile(r"\{\{|\{([^{}]*)")
_IN_FIELD = re.compile(rf"""'[^']*'|"[^"]*"|({_DOTTED.pattern}|(?<=[)\]])(?:\.\w+)+)""")
# Paths to the namespaces, and to modules of Python's API that have the same functions.
_NAMESPACES = {
    "T": re.compile(r"tvm\.script\.(?:parser\.|ir_builder\.)?tirx?\.(?:ir\.)?"),
    "R": re.compile(r"tvm\.script\.(?:parser\.|ir_builder\.)?relax\.|tvm\.relax\.(?:op\.)?"),
    "I": re.compile(r"tvm\.script\.(?:parser\.|ir_builder\.)?(?:ir\.|(?=ir_module$))"),
}
# What makes a variable or a buffer in Python's API.
NEW_VARIABLE = re.compile(r"tvm\.(?:tirx?\.(?:(?:Size)?Var|decl_buffer)|te\.(?:size_)?var)$")
_LANGUAGES = {
    "T.prim_func": "T", "T.prim_func.self": "T", "T.macro": "T", "T.inline": "T",
    "R.function": "R", "R.macro": "R", "I.ir_module": "I",
}  # fmt: skip


class Binding(NamedTuple):
    """What a scope does with a name. `path` is its place in TVM, if it has one."""

    path: str = ""
    statement: Syntax | None = None  # The import, assignment, definition or parameter.


Scope: TypeAlias = ChainMap[str, Binding]
# A dump has its imports only as comments.
_UNBOUND = {
    "tvm": Binding("tvm"),
    "I": Binding("tvm.script.ir"),
    "R": Binding("tvm.script.relax"),
    "T": Binding("tvm.script.tirx"),
}


class Frame(NamedTuple):
    """The inside of the file, or of a function or a class."""

    scope: Scope
    language: str = ""  # "I", "R" or "T" inside a marked definition.
    definition: syntax.Definition | None = None  # The innermost of those.
    module: syntax.ClassDef | None = None

    def marks(self, node: syntax.Definition) -> str:
        """The language of `node`, if this frame is its inside and it is marked itself."""
        return self.language if self.definition is node else ""

    def path(self, node: Syntax) -> str:
        """Where in TVM a name, a dotted name or the callee of a call is; "" if it is not."""
        first, *rest = syntax.path_of(node) or [""]
        base = self.scope[first].path if first in self.scope else ""
        return base and ".".join([base, *rest])

    def member(self, node: Syntax) -> str:
        """The same as "T.block" or "R.nn.pad", whichever way it was imported."""
        return member_at(self.path(node))


class Site(NamedTuple):
    node: Syntax
    parent: Syntax | None
    frame: Frame


def member_at(path: str) -> str:
    for name, prefix in _NAMESPACES.items() if path else ():
        if found := prefix.match(path):
            return f"{name}.{path[found.end() :]}"
    return ""


def imported(statement: syntax.Import | syntax.ImportFrom, alias: syntax.Alias) -> str:
    base = f"{syntax.dotted(statement.path)}." if type(statement) is syntax.ImportFrom else ""
    return base + syntax.dotted(alias.path)


def _bind(frame: Frame, statements: Sequence[Statement]) -> None:
    """Enter the names that a body binds. One that is TVM's anywhere in it is taken to be so."""
    own = frame.scope.maps[0]

    def bind(name: str, path: str, statement: Syntax) -> None:
        if name not in own or (path and not own[name].path):
            own[name] = Binding(path, statement)

    pending = list(reversed(statements))
    while pending:
        node = pending.pop()
        pending += [each for block in reversed(syntax.blocks_of(node)) for each in reversed(block)]
        if isinstance(node, syntax.Import | syntax.ImportFrom):
            for alias in node.aliases:
                parts = imported(node, alias).split(".")
                if type(node) is syntax.Import and alias.name is None:
                    del parts[1:]
                # Some projects hand on a copy of TVM: `from project import tvm`.
                path = ".".join(parts) if parts[0] == "tvm" else "tvm" * (parts[-1] == "tvm")
                bind(alias.name or parts[-1], path, node)
        elif isinstance(node, syntax.Definition):
            bind(node.name, "", node)
        elif type(node) is syntax.With:
            for context in node.contexts:
                bind(syntax.name_of(context.target) or "_", "", node)
        elif isinstance(node, syntax.Assign | syntax.AnnotatedAssign | syntax.For):
            value = getattr(node, "value", None)
            path = frame.path(value) if value and type(node.target) is syntax.Name else ""
            path = _instance(path) if type(value) is syntax.Call else path
            for target in syntax.items_of(node.target):
                bind(syntax.name_of(target) or "_", path, node)


def _instance(path: str) -> str:
    """What a call gives is followed for a schedule, whose methods were renamed too, and for a
    decorator with options."""
    return f"{path}.self" if path.endswith((".Schedule", ".prim_func")) else ""


def _inside(node: syntax.Definition, outer: Frame) -> Frame:
    marks = [_LANGUAGES.get(outer.member(each)) for each in node.decorators or ()]
    frame = outer._replace(scope=outer.scope.new_child())
    if language := next(filter(None, marks), None):
        frame = frame._replace(language=language, definition=node)
    if type(node) is syntax.ClassDef:
        frame = frame._replace(module=node)
    for each in getattr(node, "parameters", None) or ():
        path = _instance(outer.path(each.annotation)) if each.annotation else ""
        frame.scope[each.name] = Binding(path, each)
    _bind(frame, node.body)
    return frame


def sites_of(reader: Reader, statements: Sequence[Statement], opens: re.Pattern[str]) -> list[Site]:
    """In the order of the text. A definition has the frame of its inside. A phrase is opened only
    if `opens` finds something in it, since a dump has very many."""
    top = Frame(ChainMap({}, _UNBOUND))
    _bind(top, statements)
    sites, pending = [], [Site(node, None, top) for node in reversed(statements)]
    while pending:
        node, parent, frame = site = pending.pop()
        parts = [Site(part, node, frame) for part in syntax.parts_of(node)]
        if type(node) is syntax.Phrase and opens.search(node.text):
            parts = [Site(each, parent, frame) for each in reader.inside(node)]
        elif type(node) is syntax.Unreadable:
            parts += [Site(each, node, frame) for each in _dotted_names(reader, node)]
        elif type(node) is syntax.Text:
            parts += [Site(each, node, frame) for each in _names_in_fields(reader, node)]
        elif type(node) is syntax.FunctionDef or type(node) is syntax.ClassDef:
            inner = _inside(node, frame)
            header, body = inner._replace(scope=frame.scope), node.body[0].start
            site = site._replace(frame=inner)
            parts = [p._replace(frame=header if p.node.start < body else inner) for p in parts]
        sites.append(site)
        pending += reversed(parts)
    return sites


def unread_stretches(node: syntax.Unreadable) -> Iterator[tuple[int, int]]:
    """What lies between the blocks of a statement that the grammar does not cover."""
    bounds = [node.start, *(at for b in node.blocks for at in (b[0].start, b[-1].end)), node.end]
    return (stretch for at, stretch in enumerate(pairwise(bounds)) if at % 2 == 0)


def _dotted_names(reader: Reader, node: syntax.Unreadable) -> Iterator[syntax.Dotted]:
    for start, end in unread_stretches(node):
        for found in _DOTTED.finditer(reader.source.text, start, end):
            if reader.place_of(found.start()) == CODE:
                first, *rest = found[0].split(".")
                yield syntax.Dotted(*found.span(), (first, tuple(rest)))


def _names_in_fields(reader: Reader, node: syntax.Text) -> Iterator[syntax.Dotted]:
    """The dotted names in f-strings. One that follows a bracket has an empty first part."""
    text, end = reader.source.text, node.start
    for piece in node.pieces:
        start = text.index(piece, end)
        end = start + len(piece)
        for field in _FIELD.finditer(text, start, end) if re.match("(?i)r?f", piece) else ():
            for found in _IN_FIELD.finditer(text, *field.span(1)) if field[1] else ():
                if found[1]:
                    first, *rest = found[1].split(".")
                    yield syntax.Dotted(*found.span(), (first, tuple(rest)))
