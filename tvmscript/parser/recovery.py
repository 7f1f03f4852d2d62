"""Reading on after an error, to find the others, without reporting what only follows from it.

A name that a failed statement would have bound gets a placeholder. A statement that mentions one
is in doubt: it is still read, but of its errors only those count that no value could have caused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvmscript.grammar import syntax
from tvmscript.grammar.repair import BROKEN, RepairingReader
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.core import BaseFunc, Var
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.ir.relax import VarBinding
from tvmscript.ir.types import TensorType
from tvmscript.parser.definitions import ModuleParser
from tvmscript.parser.evaluator import UNREADABLE_LINE, Evaluator
from tvmscript.parser.functions import FunctionParser
from tvmscript.parser.relax import RelaxParser
from tvmscript.parser.tir import TirParser

MAX_ERRORS = 100
_MAX_REPORTS = 10_000  # A loop that is unrolled makes the same ones again and again.
_NAME = re.compile(r"\b[RT](?:\.\w+)+|\w+=(?!=)|(\w+)")  # Not an operator's, nor a keyword.
# Mistakes of spelling, which are mistakes whatever the operands are.
_CERTAIN = ("undefined-name", "unknown-name", "unknown-argument", "needs-python", "limit")
# One cause shows at every use of a name, and is reported at the first.
_ONCE_IN_A_FUNCTION = ("undefined-name", "undefined-variable", "dataflow-escape")
_ONCE_IN_A_TEXT = ("needs-python", "missing-metadata", "bad-weights")
# If a statement with this word in it fails, errors with this code may only follow from that.
_DECLARATIONS = {"force_pure": "impure-call", "global_infos": "unknown-device"}


class GiveUp(BaseException):
    """Reading on would cost too much. It is no Exception, which the parser takes for a bug."""


class Recovery:
    """What a `Reading` has if it is to survive errors. They end up in `diagnostics`."""

    def __init__(self, reader: RepairingReader) -> None:
        self._reader = reader
        self._found: dict[tuple[Span | int | None, str], Diagnostic] = {}
        self._reports = self._failures = self._statements = 0
        self._failures_before_function = 0
        self._placeholders: dict[int, Var] = {}  # By `id`, since a name may mean what has no hash.
        self._excused = {UNREADABLE_LINE}  # Codes that only follow from what is reported.
        self._failed_functions: set[str] = set()
        self._is_in_doubt = False

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return list(self._found.values())

    def report(
        self, error: ScriptError, reader: Evaluator | None = None, is_in_doubt: bool = False
    ) -> None:
        for found in error.diagnostics:
            if not self._is_consequence(found, reader, is_in_doubt):
                self._found.setdefault((_extent(found, reader), found.message), found)
                self._reports += 1
                is_enough = len(self._found) >= MAX_ERRORS or self._reports > _MAX_REPORTS
                if is_enough or found.code == "limit":
                    raise GiveUp
        self._failures += 1

    def _is_consequence(
        self, found: Diagnostic, reader: Evaluator | None, is_in_doubt: bool
    ) -> bool:
        if found.code in self._excused:
            return True
        if found.code == "undefined-variable":  # What failed may be the match that defines it.
            return self._failures > self._failures_before_function
        if found.code == "bad-dtype" and is_in_doubt and reader:  # Misspelled, or a placeholder?
            return self._names_failure(reader, found.span)
        return is_in_doubt and found.code not in _CERTAIN

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except ScriptError as error:
            self.report(error)

    # Functions

    def declare(
        self, parser: FunctionParser, read: Callable[[FunctionParser], BaseFunc]
    ) -> BaseFunc:
        """A part of the signature that fails is left out, and the rest read again."""
        while True:
            try:
                return read(parser)
            except ScriptError as error:
                self.report(error, parser)
                self._failed_functions.add(parser.node.name)
                parameters, place = parser.node.parameters or [], error.diagnostics[0].span.start
                faulty = [p for p in parameters if p.start <= place < p.end]
                if not faulty and parser.node.returns is not None:
                    parser.node = parser.node.replace(returns=None)
                elif not parameters:
                    raise
                else:
                    for parameter in faulty or parameters:
                        self._placeholder(parser, parameter.name)
                    kept = [p for p in parameters if faulty and p not in faulty]
                    parser.node = parser.node.replace(parameters=kept)
                parser.params.clear()

    def build(self, parser: FunctionParser, declared: BaseFunc) -> BaseFunc:
        """The function, or if it has errors only its signature."""
        node, is_relax = parser.node, isinstance(parser, RelaxParser)
        self._failures_before_function = self._failures - (node.name in self._failed_functions)
        try:
            built = parser.build()
        except ScriptError as error:
            last = node.body[-1]
            last = last.body[-1] if type(last) is syntax.With else last
            if isinstance(parser, RelaxParser) and error.diagnostics[0].code == "missing-return":
                is_broken = syntax.name_of(getattr(last, "value", None)) == BROKEN
                self.report(error, parser, is_broken)
                if type(last) is not syntax.If:  # The body is still unread.
                    ending = syntax.Return(last.end, last.end, None)
                    parser.node, parser.returns = node.replace(body=[*node.body, ending]), None
                    self.build(parser, declared)
            elif is_relax:
                self.report(error, parser, self._mentions_failure(parser, last))
            else:
                self.report(error, parser, self._failures > self._failures_before_function)
        else:
            if self._failures == self._failures_before_function:
                return built
        if is_relax and node.returns is None:  # So callers cannot know what it returns.
            self._failed_functions.add(node.name)
        return declared

    # Statements

    def attempt(self, reader: Evaluator, statement: Statement, read: Callable[[], None]) -> None:
        outer, undo = self._is_in_doubt, _checkpoint(reader)
        self._is_in_doubt = is_in_doubt = outer or self._mentions_failure(reader, statement)
        self._statements += 1
        failures, statements = self._failures, self._statements
        try:
            read()
        except ScriptError as error:
            self.report(error, reader, is_in_doubt or self._failures > failures)
            undo()
            self._bind_placeholders(reader, statement, error)
            if statements == self._statements and isinstance(reader, FunctionParser):
                self._is_in_doubt = True
                for body in syntax.blocks_of(statement):
                    reader.run(body)
                    undo()
        else:
            gives_value = type(statement) in (syntax.If, syntax.FunctionDef)
            if is_in_doubt or (gives_value and self._failures > failures):
                self._bind_placeholders(reader, statement)
        finally:
            self._is_in_doubt = outer

    def _mentions_failure(self, reader: Evaluator, statement: Statement) -> bool:
        if not self._failures and not self._reader.mistakes:
            return False
        start, target = statement.start, getattr(statement, "target", None)
        if type(statement) is not syntax.AugmentedAssign and target and any(_names_bound(target)):
            start = target.end
        end = min((body[0].start for body in syntax.blocks_of(statement)), default=statement.end)
        return self._names_failure(reader, Span(reader.reading.reader.source, start, end))

    def _names_failure(self, reader: Evaluator, span: Span) -> bool:
        return any(
            name in self._failed_functions or id(reader.scope[name]) in self._placeholders
            for name in _NAME.findall(span.source.text, span.start, span.end)
        )

    def _bind_placeholders(
        self, reader: Evaluator, statement: Statement, error: ScriptError | None = None
    ) -> None:
        """Give placeholders to the names that `statement` binds."""
        if type(statement) is syntax.FunctionDef:
            self._failed_functions.add(statement.name)
        elif error and type(statement) is syntax.ExpressionStatement:
            text = reader.reading.reader.source.text
            line = text[text.rfind("\n", 0, statement.start) + 1 : statement.end]
            self._excused.update(code for word, code in _DECLARATIONS.items() if word in line)
        if isinstance(reader, RelaxParser):
            if error and type(statement) is syntax.ExpressionStatement:
                # It may have been R.output.
                reader.export([binding.var for binding in reader.emitter.bodies[-1].bindings])
            if _trusts_annotation(reader, statement, error):
                return
        for name in _names_bound(statement):
            self._placeholder(reader, name)

    def _placeholder(self, reader: Evaluator, name: str) -> None:
        var = reader.scope[name] = Var(name, TensorType(None, None))
        self._placeholders[id(var)] = var
        if isinstance(reader, RelaxParser):
            reader.emitter.scopes.visible.add(var)


def _extent(found: Diagnostic, reader: Evaluator | None) -> Span | int | None:
    """Where the same message is not given twice."""
    if found.code in _ONCE_IN_A_FUNCTION and isinstance(reader, FunctionParser | ModuleParser):
        return reader.node.start
    return None if found.code in _ONCE_IN_A_TEXT else found.span


def _trusts_annotation(
    parser: RelaxParser, statement: Statement, error: ScriptError | None
) -> bool:
    """Let a binding that states its type keep it, so that what reads it is checked in full."""
    if type(statement) is not syntax.AnnotatedAssign or type(statement.target) is not syntax.Name:
        return False
    if error and error.diagnostics[0].code == "annotation-mismatch":
        return False
    try:
        ty = parser.annotated_type(statement.annotation)
    except ScriptError:
        return False
    var = parser.scope[statement.target.name] = parser.emitter.new_variable(
        statement.target.name, ty
    )
    parser.emitter.add_binding(VarBinding(var, var))
    return True


def _checkpoint(reader: Evaluator) -> Callable[[], None]:
    """A function that closes whatever a failed statement left open."""
    if isinstance(reader, TirParser):
        return reader.checkpoint()
    if not isinstance(reader, RelaxParser):
        return lambda: None
    emitter = reader.emitter
    depth, in_dataflow = len(emitter.bodies), emitter.bodies[-1].in_dataflow

    def undo() -> None:
        reader.calls.clear()
        while len(emitter.bodies) > depth:
            emitter.end_body(())
        if not in_dataflow:
            emitter.end_dataflow()

    return undo


def _names_bound(node: Syntax) -> Iterator[str]:
    if isinstance(node, syntax.Name | syntax.FunctionDef):
        yield node.name
    elif isinstance(node, syntax.Starred):
        yield from _names_bound(node.value)
    elif isinstance(node, syntax.Tuple | syntax.List):
        for item in syntax.items_of(node):
            yield from _names_bound(item)
    elif isinstance(node, syntax.With):
        for context in node.contexts:
            yield from _names_bound(context)
    elif isinstance(node, syntax.Assignment | syntax.For | syntax.Context) and node.target:
        yield from _names_bound(node.target)
    for body in syntax.blocks_of(node):
        for statement in body:
            yield from _names_bound(statement)
