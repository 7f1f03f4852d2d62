"""Interpreting the plain Python functions of a text that its definitions call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir.errors import ScriptError
from tvmscript.parser import limits, sandbox
from tvmscript.parser.closures import Closure
from tvmscript.parser.definitions import mark_of, read_marked
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.functions import activated
from tvmscript.parser.scope import Scope

# Python itself would raise these too. Any other error may only show how little is interpreted.
_TRUE_ERRORS = (
    "needs-python", "limit", "unknown-name", "undefined-name", "assertion", "division-by-zero",
    "shape-mismatch", "rank-mismatch", "index-count", "axis-out-of-range",
)  # fmt: skip


class Helper(Closure):
    """A function without a decorator. Its body sees `scope`, and its defaults the evaluator's."""

    def __init__(self, evaluator: Evaluator, node: syntax.FunctionDef, scope: Scope) -> None:
        super().__init__(evaluator, node)
        self.node, self.scope = node, scope

    def __call__(self, *args: object, **keywords: object) -> object:
        limits.count_run(self.node)
        frame = _Frame(self.reading, Scope(self.scope, self.bound(args, keywords)))
        ending = frame.run(self.node.body)
        return None if ending is None else ending.value


class _Ending(NamedTuple):
    """The `return`, `break` or `continue` that ended a block."""

    statement: Statement
    value: object = None


class _Frame(Evaluator):
    """One call of a helper."""

    _own: tuple[object, ...] = ()  # The lists and dicts that it made, and so may change.

    def run(self, statements: Sequence[Statement]) -> _Ending | None:
        for statement in statements:
            if type(statement) is syntax.If:
                is_taken = self.truth(self.evaluate(statement.test))
                ending = self.run(statement.body if is_taken else statement.otherwise or ())
            elif isinstance(statement, syntax.For | syntax.While):
                ending = self._loop(statement)
            else:
                with self.locating(statement):
                    ending = self._simple(statement)
            if ending is not None:
                return ending
        return None

    def evaluate(self, node: Expression) -> object:
        try:
            value = super().evaluate(node)
        except ScriptError as error:
            found = error.diagnostics[0]
            if found.code in _TRUE_ERRORS or not node.start <= found.span.start < node.end:
                raise
            refusal = sandbox.needs_python(f"this is more than can be interpreted: {found.message}")
            raise self.located(refusal, node) from error
        if isinstance(node, syntax.List | syntax.Dict | syntax.Comprehension):
            self._own = (*self._own[-100:], value)
        return value

    def attribute(self, value: object, name: str) -> object:
        if type(value) is list and name in ("append", "extend") and self._owns(value):
            return getattr(value, name)
        return super().attribute(value, name)

    def _owns(self, value: object) -> bool:
        return any(value is each for each in self._own)

    def _loop(self, loop: syntax.For | syntax.While) -> _Ending | None:
        with self.locating(loop):
            if type(loop) is syntax.For:
                rounds = iter(self.unpacked(self.evaluate(loop.iterable)))
            elif type(loop) is syntax.While:
                rounds = iter(lambda: self.truth(self.evaluate(loop.test)), False)
            for item in rounds:
                limits.count_run(loop)
                if type(loop) is syntax.For:
                    self.assign(loop.target, item, self.define)
                ending = self.run(loop.body)
                if ending is not None and type(ending.statement) is not syntax.Continue:
                    return ending if type(ending.statement) is syntax.Return else None
        return None

    def _simple(self, statement: Statement) -> _Ending | None:
        if type(statement) is syntax.Return:
            return _Ending(statement, statement.value and self.evaluate(statement.value))
        if isinstance(statement, syntax.Break | syntax.Continue):
            return _Ending(statement)
        if isinstance(statement, syntax.Assignment):
            self._assignment(statement)
        elif type(statement) is syntax.ExpressionStatement:
            self.evaluate(statement.value)
        elif type(statement) is syntax.Assert:
            if not self.truth(self.evaluate(statement.test)):
                raise self.error(statement, "assertion", "the assertion fails")
        elif isinstance(statement, syntax.Definition):
            self.scope[statement.name] = self._definition(statement)
        elif type(statement) is not syntax.Pass:
            raise sandbox.needs_python("this statement is not interpreted")
        return None

    def _assignment(self, statement: syntax.Assignment) -> None:
        is_update = type(statement) is syntax.AugmentedAssign
        before = self.evaluate(statement.target) if is_update else None
        self.run_assignment(statement, self._store)
        if type(before) is list and type(after := self.evaluate(statement.target)) is list:
            self._changeable(before)[:] = after  # Python changes a list in place.
            self._store(statement.target, before)

    def _changeable(self, value: object) -> list[object]:
        if type(value) is not list or not self._owns(value):
            raise sandbox.needs_python("this changes a value in place")
        return value

    def _store(self, target: Expression, value: object) -> None:
        if type(target) is syntax.Name:
            return self.define(target, value)
        if type(target) is not syntax.Subscript:
            raise sandbox.needs_python("this changes a value in place")
        items, at = self._changeable(self.evaluate(target.value)), self.evaluate(target.key)
        if type(at) is not int:
            raise sandbox.needs_python("this changes a value in place")
        self.index(items, at)  # It refuses an index that is out of range.
        items[at] = value

    def _definition(self, node: syntax.Definition) -> object:
        if type(node) is syntax.FunctionDef and not node.decorators:
            return Helper(self, node, self.scope)
        if mark_of(self.scope, node) is None or len(node.decorators or ()) > 1:
            raise sandbox.needs_python(f"{node.name} is a Python definition")
        with activated(None):
            return read_marked(Evaluator(self.reading, self.scope), node, is_nested=True)
