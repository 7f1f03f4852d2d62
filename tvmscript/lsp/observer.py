"""What names stood for while a text was read."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tvmscript.grammar import syntax
from tvmscript.grammar.repair import RepairingReader
from tvmscript.grammar.syntax import Statement
from tvmscript.ir.core import BaseFunc, Expr
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.functions import FunctionParser
from tvmscript.parser.recovery import Recovery
from tvmscript.parser.scope import UNDEFINED, Scope

_MOST_VALUES = 4


class Observer(Recovery):
    """Its tables go by the offset of a statement. A statement in a macro or in a loop that is
    unrolled is read many times, so `values` has a list for each name: one value for each type.
    It calls `give_way` before each statement."""

    def __init__(self, reader: RepairingReader, give_way: Callable[[], object]) -> None:
        super().__init__(reader)
        self._give_way = give_way
        self.values: dict[tuple[int, str], list[object]] = {}
        self.scopes: dict[int, Scope] = {}  # Of the functions.
        self.functions: dict[int, BaseFunc] = {}  # Those without errors.
        self._header: Statement | None = None

    def build(self, parser: FunctionParser, declared: BaseFunc) -> BaseFunc:
        if self.is_guessing:
            return super().build(parser, declared)
        node = parser.node
        self.scopes[node.start] = parser.scope
        self._note(node, parser.scope, list(parser.scope))
        built = super().build(parser, declared)
        if built is not declared:
            self.functions[node.start] = built
        return built

    def attempt(self, reader: Evaluator, statement: Statement, read: Callable[[], None]) -> None:
        self._give_way()
        if self.is_guessing:
            return super().attempt(reader, statement, read)
        # What a header binds is there only once its block has begun.
        if (header := self._header) is not None:
            names = (n for target in targets_of(header) for n in syntax.bound_names(target))
            self._note(header, reader.scope, names)
        is_header = isinstance(statement, syntax.For | syntax.With)
        self._header = statement if is_header else None
        super().attempt(reader, statement, read)
        self._header = None
        if not is_header:
            self._note(statement, reader.scope, syntax.bound_names(statement))

    def _note(self, statement: Statement, scope: Scope, names: Iterable[str]) -> None:
        for name in names:
            value, known = scope[name], self.values.setdefault((statement.start, name), [])
            if value is UNDEFINED or self.is_placeholder(value) or len(known) == _MOST_VALUES:
                continue
            if not known or all(_kind(value) != _kind(each) for each in known):
                known.append(value)


def targets_of(statement: Statement) -> list[syntax.Syntax]:
    """What a statement assigns to outside its blocks."""
    if type(statement) is syntax.With:
        return [context.target for context in statement.contexts if context.target]
    if type(statement) is syntax.Assign and type(statement.value) is syntax.Assign:
        return [statement.target, *targets_of(statement.value)]
    return [statement.target] if isinstance(statement, syntax.Assignment | syntax.For) else []


def _kind(value: object) -> object:
    if isinstance(value, Expr):
        return value.ty
    return value if isinstance(value, int | float | str) else type(value)
