"""Edits that do what a diagnostic's hint says."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.errors import Diagnostic, Suggestion, harmless
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.diagnostics import converted
from tvmscript.lsp.names import WORD, language_of
from tvmscript.lsp.texts import indentation


class _Fix(NamedTuple):
    title: str
    start: int
    end: int
    text: str


def quick_fixes(
    analysis: Analysis, uri: str, within: types.Range, line_end: str
) -> list[types.CodeAction]:
    actions = []
    for found in analysis.diagnostics:
        if not within.start.line <= analysis.row(found.span.start) <= within.end.line:
            continue
        around = analysis.names.statements_at(found.span.start)
        for title, start, end, text in _FIXES.get(found.code, _respell)(analysis, found, around):
            place = types.Range(analysis.position(start), analysis.position(end))
            edit = types.TextEdit(place, text.replace("\n", line_end))
            actions.append(
                types.CodeAction(
                    harmless(title),
                    types.CodeActionKind.QuickFix,
                    [converted(analysis, uri, found)],
                    is_preferred=True,
                    edit=types.WorkspaceEdit({uri: [edit]}),
                )
            )
    return actions


def _respell(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    if isinstance(hint := found.hint, Suggestion):
        pattern = re.compile(rf"(?<!\w){re.escape(hint.wrong)}(?!\w)")
        if match := pattern.search(analysis.code, found.span.start, found.span.end):
            yield _Fix(f"Change {hint.wrong} to {hint.right}", *match.span(), hint.right)


def _undefined(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    if _code(analysis, found).partition(".")[0] != "cls":
        yield from _respell(analysis, found, around)
        return
    for module, function in pairwise(around):
        if type(module) is syntax.ClassDef and type(function) is syntax.FunctionDef:
            first, line = function.body[0], f"cls = {module.name}"
            if type(first) is syntax.ExpressionStatement and type(first.value) is syntax.Text:
                first = function.body[min(1, len(function.body) - 1)]  # After the docstring.
            yield _Fix(f"Add {line}", first.start, first.start, line + _break(analysis, first))


def _method(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    """`x.transpose(axes)` becomes `R.permute_dims(x, axes)`."""
    hint = found.hint
    if not (isinstance(hint, Suggestion) and hint.right.startswith("R.")):
        yield from _respell(analysis, found, around)
        return
    operand, dot, name = _code(analysis, found).rpartition(".")
    if dot and name == hint.wrong:
        call = re.compile(r"\s*\(\s*(\))?").match(analysis.code, found.span.end)
        end = call.end() if call else found.span.start + len(operand + dot + name)
        text = f"{hint.right}({operand}{', ' if call and not call[1] else ')'}"
        yield _Fix(f"Use {hint.right}", found.span.start, end, text)


def _output(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    """Export each variable of an earlier dataflow block that the statement uses."""
    blocks: dict[int, tuple[syntax.With, list[str]]] = {}
    for name in dict.fromkeys(WORD.findall(_code(analysis, found))):
        binding = analysis.names.resolve(name, found.span.start)
        homes = analysis.names.statements_at(binding.start) if binding else []
        block = next((node for node in reversed(homes) if type(node) is syntax.With), None)
        if block and binding and binding.region.language and not any(block is n for n in around):
            blocks.setdefault(block.start, (block, []))[1].append(name)
    for block, names in blocks.values():
        last = block.body[-1]
        call = last.value if type(last) is syntax.ExpressionStatement else None
        if type(call) is syntax.Call and syntax.path_of(call)[-1:] == ["output"]:
            listed = call.arguments or []
            added = ", ".join(n for n in names if n not in map(syntax.name_of, listed))
            at = _end(analysis, listed[-1]) if listed else _end(analysis, call) - 1
            text = f", {added}" if listed else added
        else:
            added = ", ".join(names)
            at = analysis.offset(row := analysis.row(last.end), len(analysis.lines[row]))
            text = f"{_break(analysis, last)}R.output({added})"
        if added:
            yield _Fix(f"List {added} in R.output", at, at, text)


def _impure(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    functions = [n for n in around if type(n) is syntax.FunctionDef and language_of(n) == "Relax"]
    if not functions or any(
        type(n) is syntax.With and n.start > functions[-1].start for n in around
    ):
        return
    mark, title = (functions[-1].decorators or [])[-1], "Mark the function pure=False"
    end = _end(analysis, mark)
    if type(mark) is not syntax.Call:
        yield _Fix(title, end, end, "(pure=False)")
    elif old := [a for a in mark.arguments or () if type(a) is syntax.Keyword and a.name == "pure"]:
        yield _Fix(title, old[0].start, _end(analysis, old[0]), "pure=False")
    else:
        at = _end(analysis, mark.arguments[-1]) if mark.arguments else end - 1
        yield _Fix(title, at, at, ", pure=False" if mark.arguments else "pure=False")


def _unused(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    if found.hint:
        yield _Fix("Assign it to _", found.span.start, found.span.start, "_ = ")


def _self(analysis: Analysis, found: Diagnostic, around: list[Statement]) -> Iterator[_Fix]:
    if match := re.compile(r"(self|cls)\b\s*,?\s*").match(analysis.code, found.span.start):
        yield _Fix(f"Remove {match[1]}", *match.span(), "")


def _code(analysis: Analysis, found: Diagnostic) -> str:
    return analysis.code[found.span.start : found.span.end].rstrip()


def _end(analysis: Analysis, node: Syntax) -> int:
    """Where a node's own text stops. Inside brackets, comments may follow before the next token."""
    return node.start + len(
        re.sub(r"(?:\s|#[^\n\"']*)+$", "", analysis.code[node.start : node.end])
    )


def _break(analysis: Analysis, statement: Statement) -> str:
    """What parts `statement` from another one in its block."""
    return "\n" + indentation(analysis.lines[analysis.row(statement.start)])


_FIXES: dict[str, Callable[[Analysis, Diagnostic, list[Statement]], Iterator[_Fix]]] = {
    "undefined-name": _undefined,
    "unknown-attribute": _method,
    "dataflow-escape": _output,
    "impure-call": _impure,
    "unused-value": _unused,
    "missing-annotation": _self,
}
