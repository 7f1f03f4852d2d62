"""What can still be checked of a statement that cannot be read, and the note that says so."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.errors import Diagnostic, Span


def read_first(statement: Statement) -> Iterator[Syntax]:
    """The expressions of a statement, less its blocks and the names that it binds."""
    if type(statement) is syntax.With:
        yield from (context.value for context in statement.contexts)
    elif not isinstance(statement, syntax.Definition):
        target = getattr(statement, "target", None)
        for part in syntax.parts_of(statement):
            is_bound = part is target and type(part) is not syntax.Subscript
            if isinstance(part, syntax.Expression) and not is_bound:
                yield part


def free_names(reader: Reader, parts: Sequence[Syntax]) -> Iterator[syntax.Name | syntax.Dotted]:
    """The names in expressions, other than those that a lambda or a comprehension there binds."""
    nodes = list(reader.walk(*parts))
    local = {node.name for node in nodes if type(node) is syntax.LambdaParameter}
    local.update(*(syntax.bound_names(n.target) for n in nodes if type(n) is syntax.ForClause))
    for node in nodes:
        if isinstance(node, syntax.Name | syntax.Dotted) and syntax.path_of(node)[0] not in local:
            yield node


def note_on_skipped(node: syntax.Definition, causes: list[Diagnostic]) -> Diagnostic:
    causes.sort(key=lambda cause: cause.span.start)
    codes = (cause.span.source.text[cause.span.start : cause.span.end] for cause in causes)
    names = dict.fromkeys(re.split(r"(?<=\w)[(\[]|\n", code)[0].strip()[:40] for code in codes)
    message = f"in {node.name}, what depends on {', '.join(names)} is checked only in part"
    notes = tuple((cause.message, cause.span) for cause in causes)
    place = next((c.span for c in causes if node.start <= c.span.start < node.end), None)
    place = place or Span(causes[0].span.source, node.start, node.end)
    return Diagnostic(causes[0].code, message, place, causes[0].hint, notes, "note")
