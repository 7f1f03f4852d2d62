"""The type of the name under the pointer, or what one of TVMScript's own names does."""

from __future__ import annotations

import re

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.lsp import descriptions
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.cursor import cursor_at, word_at


def name_at(analysis: Analysis, position: types.Position) -> tuple[list[str], int, int] | None:
    """The dotted name up to the word at `position`, and that word's offsets."""
    row, column = analysis.text.place(position)
    line = analysis.text.lines[row]
    start, end = word_at(line, column)
    path, place, call = cursor_at(analysis.text, row, end)
    offset = analysis.offset(row, start)
    if not all(part.isidentifier() for part in path) or place == "comment":
        return None
    if call and call.is_direct and re.match(r"\s*=(?!=)", line[end:]):  # A keyword, or a default.
        binding = analysis.names.resolve(path[0], offset)
        if binding is None or binding.start != offset:
            return None
    if place == "string" and not (call and call.path[-1] in _HAVE_SIZES):
        return None
    return path, offset, analysis.offset(row, end)


_HAVE_SIZES = ("Tensor", "DTensor", "Shape", "Buffer", "Prim")


def hover(analysis: Analysis, position: types.Position) -> types.Hover | None:
    if (found := name_at(analysis, position)) is None:
        return None
    path, start, end = found
    name, values = ".".join(path), analysis.meanings(path, start)
    node = descriptions.definition_at(descriptions.binding_of(analysis, path, start))
    if type(node) is syntax.FunctionDef and (values or node.start in analysis.observed.scopes):
        parameters, result = descriptions.written_signature(analysis, node)
        content = descriptions.markup([f"def {node.name}({', '.join(parameters)}){result}"])
    elif lines := [line for value in values if (line := descriptions.heading(name, value))]:
        content = descriptions.markup(lines, descriptions.explanation(values[0]))
    else:
        return None
    return types.Hover(content, analysis.range(start, end))
