"""What can be typed next: members, the names in scope, keyword arguments and dtypes."""

from __future__ import annotations

import keyword
from collections.abc import Iterator

from lsprotocol import types
from lsprotocol.types import CompletionItem
from lsprotocol.types import CompletionItemKind as Kind

from tvmscript.grammar import syntax
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import SCALAR_NAMES
from tvmscript.lsp import descriptions
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.cursor import Cursor, OpenCall
from tvmscript.lsp.names import Binding
from tvmscript.parser import sandbox
from tvmscript.parser.definitions import ModuleReference
from tvmscript.parser.namespaces import Namespace
from tvmscript.tools.type_format import short_type


def completion(analysis: Analysis, cursor: Cursor, offset: int) -> types.CompletionList:
    *owner, _ = cursor.path
    items: list[CompletionItem] = []
    if cursor.place == "string":
        if cursor.call and _takes_dtype(analysis, cursor.call, offset):
            items = [CompletionItem(name, kind=Kind.EnumMember) for name in SCALAR_NAMES]
    elif cursor.place == "code" and owner:
        items = list(_members(analysis, owner, offset)) if all(owner) else []
    elif cursor.place == "code" and analysis.names.language_at(offset):
        items = [*_keywords(analysis, cursor.call, offset), *_in_scope(analysis, offset)]
    return types.CompletionList(is_incomplete=False, items=items)


def _members(analysis: Analysis, path: list[str], offset: int) -> Iterator[CompletionItem]:
    for value in analysis.meanings(path, offset)[:1]:
        if isinstance(value, ModuleReference):
            for binding in descriptions.members_of(analysis, path, offset):
                yield _bound(analysis, binding)
        elif isinstance(value, Namespace):
            names = (name for name in dir(value) if not keyword.iskeyword(name))
            yield from (_member(name, value._find(name)) for name in names)
        else:
            for name in sorted(sandbox.attributes_of(value)):
                yield CompletionItem(name, kind=Kind.Property)


def _member(name: str, value: object) -> CompletionItem:
    prose = descriptions.explanation(value)
    kind = Kind.Function if callable(value) else Kind.Constant
    return CompletionItem(
        name,
        kind=Kind.Module if isinstance(value, Namespace) else kind,
        detail=descriptions.heading(name, value),
        documentation=descriptions.markup([], prose) if prose else None,
    )


def _bound(analysis: Analysis, binding: Binding) -> CompletionItem:
    if node := descriptions.definition_at(binding):
        kind = Kind.Class if type(node) is syntax.ClassDef else Kind.Function
        return CompletionItem(binding.name, kind=kind)
    found = [short_type(v.ty) for v in analysis.values(binding) if isinstance(v, Expr) and v.ty]
    return CompletionItem(binding.name, kind=Kind.Variable, detail=" | ".join(found) or None)


def _in_scope(analysis: Analysis, offset: int) -> Iterator[CompletionItem]:
    visible = {each.name: each for each in analysis.names.visible(offset)}
    yield from (_bound(analysis, each) for name, each in visible.items() if name != syntax.BROKEN)
    yield from (_member(name, sandbox.BUILTINS[name]) for name in "IRT" if name not in visible)


def _keywords(analysis: Analysis, call: OpenCall | None, offset: int) -> Iterator[CompletionItem]:
    if call is None or not call.is_direct or call.keywords[-1]:
        return
    for value in analysis.meanings(call.path, offset)[:1]:
        for at, each in enumerate(descriptions.parameters_of(value) or ()):
            is_left = each.kind is each.KEYWORD_ONLY or at >= call.keywords[:-1].count("")
            is_named = each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
            if is_left and is_named and each.name not in call.keywords:
                yield CompletionItem(f"{each.name}=", kind=Kind.Field, detail=str(each))


def _takes_dtype(analysis: Analysis, call: OpenCall, offset: int) -> bool:
    for value in analysis.meanings(call.path, offset)[:1] if call.is_direct else ():
        names = [each.name for each in descriptions.parameters_of(value) or ()]
        return "dtype" in (call.keywords[-1] or "".join(names[len(call.keywords) - 1 :][:1]))
    return False
