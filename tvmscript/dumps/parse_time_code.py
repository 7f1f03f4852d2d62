"""Finding code that the parser evaluates, such as macros and named constants.

The IR holds only its results, so printing a definition again would lose that code.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.parser.files import File

_DECLARATION = re.compile(r"\w+\.(?:u?int\d+|float\d+|handle|bool|env_thread|Buffer)\(|TypeVar\(")
_OPTIONS = ("dialect", "check_well_formed")
_FORMS: dict[type[Syntax], str] = {
    syntax.Comprehension: "a comprehension",
    syntax.Starred: "a starred value",
    syntax.DoubleStarred: "a starred value",
}


class LostCode(NamedTuple):
    """Source that printing would replace by its value, and its description for a message."""

    node: Syntax
    what: str


def parts_of(file: File, *roots: Syntax | None) -> Iterator[Syntax]:
    return file.reading.reader.walk(*filter(None, roots))


def text_of(file: File, node: Syntax) -> str:
    return file.reading.reader.source.text[node.start : node.end].strip()


def _bound(file: File, root: Syntax) -> dict[str, Syntax]:
    """The names that a definition binds, each with the node that first does."""
    found: dict[str, Syntax] = {}
    for node in parts_of(file, root):
        if isinstance(node, (syntax.FunctionDef, syntax.Parameter, syntax.LambdaParameter)):
            found.setdefault(node.name, node)
        elif (target := getattr(node, "target", None)) is not None:
            for name in syntax.items_of(target):
                found.setdefault(syntax.name_of(name) or "_", node)
    return found


def outer_names(file: File) -> dict[str, str]:
    """The names that the file defines, each with the function that it calls for its value."""
    found = {}
    for node in file.statements:
        if isinstance(node, (syntax.FunctionDef, syntax.ClassDef)):
            found[node.name] = ""
        elif isinstance(node, (syntax.Assign, syntax.AnnotatedAssign)):
            callee = getattr(node.value, "callee", None)
            called = text_of(file, callee).rpartition(".")[2] if callee else ""
            found.update(dict.fromkeys(_bound(file, node), called))
    return found


def first_parse_time_code(
    file: File, definition: syntax.Definition, outer: dict[str, str]
) -> LostCode | None:
    """The first part of `definition` that is evaluated while parsing."""
    given = {"TypeVar", "load_json", "load_weights"}
    constants = {name for name, callee in outer.items() if callee not in given} - {definition.name}
    in_relax = False
    for node in parts_of(file, definition):
        if type(node) is syntax.FunctionDef:
            marks = "".join(text_of(file, mark) for mark in node.decorators or ())
            in_relax = "prim_func" not in marks
            if re.search(r"\b(macro|inline)\b", marks):
                return LostCode(node, f"the macro {node.name}")
            constants -= {parameter.name for parameter in node.parameters or ()} - _in_types(
                file, node
            )
        elif isinstance(node, (syntax.Name, syntax.Dotted)):
            if (
                name := node.name if isinstance(node, syntax.Name) else node.path[0]
            ) in constants | {"math"}:
                return LostCode(node, f"{name}, which is defined outside it")
        elif type(node) is syntax.Keyword and node.name in _OPTIONS:
            return LostCode(node, f"the option {node.name}")
        elif type(node) is syntax.Binary and _is_literal(node.left) and _is_literal(node.right):
            return LostCode(node, "arithmetic on constants")
        elif type(node) is syntax.For and (in_relax or _is_literal(node.iterable)):
            return LostCode(node, "a loop that is unrolled as it is read")
        elif type(node) is syntax.Assert and in_relax:
            return LostCode(node, "an assertion that is checked as it is read")
        elif isinstance(node, (syntax.If, syntax.Conditional)) and _is_literal(node.test):
            return LostCode(node, "a branch that is chosen as it is read")
        elif type(node) in _FORMS:
            return LostCode(node, _FORMS[type(node)])
    return None


def _in_types(file: File, function: syntax.FunctionDef) -> set[str]:
    """The names in a signature's annotations. They refer to the outer scope, not to parameters."""
    types = [each.annotation for each in function.parameters or ()]
    return {part.name for part in parts_of(file, *types) if type(part) is syntax.Name}


def _is_literal(node: Syntax) -> bool:
    if isinstance(node, (syntax.Compare, syntax.Binary)):
        return _is_literal(node.right) and type(node.left) is syntax.Literal
    node = node.operand if type(node) is syntax.Unary else node
    return isinstance(node, (syntax.Literal, syntax.Text, syntax.List, syntax.Tuple))


def inlined_constant(old: File, new: File, name: str) -> LostCode | None:
    """A named constant of the old definition that the new one has replaced by its value."""
    kept = _bound(new, new.written[name])
    for lost, node in _bound(old, old.written[name]).items():
        if lost not in kept and lost != "_" and type(node) is syntax.Assign:
            values = [text_of(old, v) for v in syntax.items_of(node.value)]
            if not all(
                text == old.written[name].name or _DECLARATION.match(text) for text in values
            ):
                return LostCode(node, f"the constant {lost}")
    return None
