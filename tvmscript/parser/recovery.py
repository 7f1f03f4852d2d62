"""Reading on after an error, to find the others, without reporting what only follows from it.

A name that a failed statement would have bound gets a placeholder. A statement that mentions one
is in doubt: it is still read, but of its errors only those count that no value could have caused.
A statement that needs what only running Python could give fails in the same way, but is no error:
its definition gets a note on what was skipped.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tvmscript.grammar import syntax
from tvmscript.grammar.repair import RepairingReader
from tvmscript.grammar.syntax import BROKEN, Statement, Syntax
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import BaseFunc, Var
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.ir.relax import VarBinding
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.types import TensorType
from tvmscript.parser import limits
from tvmscript.parser.accesses import Accesses
from tvmscript.parser.definitions import ModuleParser
from tvmscript.parser.evaluator import UNREADABLE_LINE, Evaluator
from tvmscript.parser.functions import FunctionParser
from tvmscript.parser.python_errors import drop_frames
from tvmscript.parser.relax import RelaxParser
from tvmscript.parser.scope import Scope
from tvmscript.parser.skipping import free_names, note_on_skipped, read_first
from tvmscript.parser.stand_ins import StandIns, stand_ins
from tvmscript.parser.tir import TirParser

MAX_ERRORS = 100
_Made = TypeVar("_Made")
_MAX_REPORTS = 10_000  # A loop that is unrolled makes the same ones again and again.
_NAME = re.compile(r"\b[RT](?:\.\w+)+|\w+=(?!=)|(\w+)")  # Not an operator's, nor a keyword.
# Mistakes of spelling, which are mistakes whatever the operands are.
_CERTAIN = ("undefined-name", "unknown-name", "unknown-argument", "limit")
_SKIPPED = ("needs-python", "left-out")  # TVM reads these, so they are no mistakes.
# One cause shows at every use of a name, and is reported at the first.
_ONCE_IN_A_FUNCTION = ("undefined-name", "undefined-variable", "dataflow-escape")
_ONCE_IN_A_TEXT = ("missing-metadata", "bad-weights")
# If a statement with this word in it fails, errors with this code may only follow from that.
_DECLARATIONS = {"force_pure": "impure-call", "global_infos": "unknown-device"}


class GiveUp(BaseException):
    """Reading on would cost too much. It is no Exception, which the parser takes for a bug."""


class _Definition:
    """What is known about the module or the function that is being read."""

    def __init__(self, failures: int, stand_ins: StandIns | None = None) -> None:
        self.stand_ins = stand_ins  # Only in its second reading.
        self.failures_before_function = failures
        self.excused = {UNREADABLE_LINE}  # Codes that only follow from what is reported.
        self.failed_functions: set[str] = set()
        self.is_in_doubt = False
        self.skipped: dict[str, Diagnostic] = {}  # By message.


class Recovery:
    """What a `Reading` has if it is to survive errors. They end up in `diagnostics`."""

    def __init__(self, reader: RepairingReader) -> None:
        self._reader = reader
        self._found: dict[tuple[Span | int | None, str], Diagnostic] = {}
        self._reports = self._failures = self._statements = 0
        self._notes: list[Diagnostic] = []
        self._now = _Definition(0)
        self._accesses = Accesses()
        self._placeholders: dict[int, Var] = {}  # By `id`, since a name may mean what has no hash.

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self._found.values(), *self._notes]

    @property
    def is_guessing(self) -> bool:
        """Whether names now have made-up values, in place of what only running could give."""
        return self._now.stand_ins is not None

    def is_placeholder(self, value: object) -> bool:
        return id(value) in self._placeholders

    def report(
        self, error: ScriptError, reader: Evaluator | None = None, is_in_doubt: bool = False
    ) -> None:
        drop_frames(error)
        for found in error.diagnostics:
            if found.code in _SKIPPED:
                self._now.skipped.setdefault(found.message, found)
            elif not self._is_consequence(found, reader, is_in_doubt):
                self._found.setdefault((_extent(found, reader), found.message), found)
                self._reports += 1
                is_enough = len(self._found) >= MAX_ERRORS or self._reports > _MAX_REPORTS
                if is_enough or found.code == "limit":
                    raise GiveUp
        self._failures += 1

    def _is_consequence(
        self, found: Diagnostic, reader: Evaluator | None, is_in_doubt: bool
    ) -> bool:
        if found.code in self._now.excused:
            return True
        if self._now.stand_ins and found.code not in self._now.stand_ins.codes:
            return True
        if found.code == "undefined-variable":  # What failed may be the match that defines it.
            return self._failures > self._now.failures_before_function
        if found.code == "bad-dtype" and is_in_doubt and reader:  # Misspelled, or a placeholder?
            return self._names_failure(reader, found.span)
        return is_in_doubt and found.code not in _CERTAIN

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except ScriptError as error:
            self.report(error)

    # Definitions

    def definition(
        self, outer: Evaluator, node: syntax.Definition, read: Callable[[Evaluator], _Made]
    ) -> _Made:
        """What `read` makes. If any of it fails, so does whatever uses it, without a report."""
        failures, before = self._failures, self._now
        self._now = first = _Definition(failures)
        try:
            with limits.metered(), self.reporting():
                made = read(outer)
            if self._failures == failures:
                return made
            if first.skipped:
                self._notes.append(note_on_skipped(node, list(first.skipped.values())))
                self._read_with_stand_ins(outer, node, read)
        finally:
            self._now = before
        raise outer.error(node, UNREADABLE_LINE, f"{node.name} could not be read")

    def _read_with_stand_ins(
        self, outer: Evaluator, node: syntax.Definition, read: Callable[[Evaluator], object]
    ) -> None:
        with limits.metered(), self.reporting():
            if (given := stand_ins(outer, node)).names:
                self._now = _Definition(self._failures, given)
                read(Evaluator(outer.reading, Scope(outer.scope, given.names)))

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
                self._now.failed_functions.add(parser.node.name)
                parameters = parser.node.parameters or []
                faulty = _faulty_parameters(parser, error)
                self._check_spelling(parser, *(faulty or filter(None, [parser.node.returns])))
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
        self._now.failures_before_function = self._failures - (
            node.name in self._now.failed_functions
        )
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
                self.report(error, parser, self._failures > self._now.failures_before_function)
        else:
            is_whole = self._failures == self._now.failures_before_function
            if isinstance(built, PrimFunc):
                self._check_indices(parser, built, is_whole)
            if is_whole:
                return built
        if is_relax and node.returns is None:  # So callers cannot know what it returns.
            self._now.failed_functions.add(node.name)
        return declared

    def note_access(self, load: BufferLoad, span: Span) -> None:
        self._accesses.note(load, span, self._now.is_in_doubt)

    def _check_indices(self, parser: FunctionParser, function: PrimFunc, is_whole: bool) -> None:
        for found in self._accesses.faults(function, parser.span(parser.node), is_whole):
            span = found.span
            if parser.reading.is_dump:  # It shows what a compiler made, right or wrong.
                parser.reading.doubts[span] = found._replace(severity="warning")
            else:
                self._found.setdefault((span, found.code), found)

    # Statements

    def attempt(self, reader: Evaluator, statement: Statement, read: Callable[[], None]) -> None:
        outer, undo = self._now.is_in_doubt, _checkpoint(reader)
        self._now.is_in_doubt = is_in_doubt = outer or self._mentions_failure(reader, statement)
        self._statements += 1
        failures, statements = self._failures, self._statements
        try:
            read()
        except ScriptError as error:
            self.report(error, reader, is_in_doubt or self._failures > failures)
            undo()
            if isinstance(reader, TirParser):
                self._accesses.note_failure(reader.node, statement)
            if is_in_doubt or error.diagnostics[0].code in _SKIPPED:
                self._check_spelling(reader, *read_first(statement))
            self._bind_placeholders(reader, statement, error)
            if statements == self._statements and isinstance(reader, FunctionParser):
                self._now.is_in_doubt = True
                for body in syntax.blocks_of(statement):
                    reader.run(body)
                    undo()
        else:
            gives_value = type(statement) in (syntax.If, syntax.FunctionDef)
            if is_in_doubt or (gives_value and self._failures > failures):
                self._bind_placeholders(reader, statement)
        finally:
            self._now.is_in_doubt = outer

    def _check_spelling(self, reader: Evaluator, *parts: Syntax) -> None:
        """Look up every name of what failed, since its reading stopped at the first failure."""
        for node in () if self._now.stand_ins else free_names(reader.reading.reader, parts):
            if id(reader.scope[syntax.path_of(node)[0]]) not in self._placeholders:
                try:
                    reader.evaluate(node)
                except ScriptError as error:
                    self.report(error, reader, is_in_doubt=True)

    def _mentions_failure(self, reader: Evaluator, statement: Statement) -> bool:
        if not self._failures and not self._reader.mistakes:
            return False
        start, target = statement.start, getattr(statement, "target", None)
        if type(statement) is not syntax.AugmentedAssign and target and syntax.bound_names(target):
            start = target.end
        firsts = (body[0].start for body in syntax.blocks_of(statement) if body)
        end = min(firsts, default=statement.end)
        span = Span(reader.reading.reader.source, start, end)
        if self._now.stand_ins and type(statement) is syntax.If:  # Python may choose the branch.
            names = _NAME.findall(span.source.text, start, end)
            if not self._now.stand_ins.names.keys().isdisjoint(names):
                return True
        return self._names_failure(reader, span)

    def _names_failure(self, reader: Evaluator, span: Span) -> bool:
        return any(
            name in self._now.failed_functions or id(reader.scope[name]) in self._placeholders
            for name in _NAME.findall(span.source.text, span.start, span.end)
        )

    def _bind_placeholders(
        self, reader: Evaluator, statement: Statement, error: ScriptError | None = None
    ) -> None:
        """Give placeholders to the names that `statement` binds."""
        if type(statement) is syntax.FunctionDef:
            self._now.failed_functions.add(statement.name)
        elif error and type(statement) is syntax.ExpressionStatement:
            text = reader.reading.reader.source.text
            line = text[text.rfind("\n", 0, statement.start) + 1 : statement.end]
            self._now.excused.update(code for word, code in _DECLARATIONS.items() if word in line)
        if isinstance(reader, RelaxParser):
            if error and type(statement) is syntax.ExpressionStatement:
                # It may have been R.output.
                reader.export([binding.var for binding in reader.emitter.bodies[-1].bindings])
            if _trusts_annotation(reader, statement, error):
                return
        for name in syntax.bound_names(statement):
            self._placeholder(reader, name)

    def _placeholder(self, reader: Evaluator, name: str) -> None:
        var = reader.scope[name] = Var(name, TensorType(None, None))
        self._placeholders[id(var)] = var
        if isinstance(reader, RelaxParser):
            reader.emitter.scopes.visible.add(var)


def _faulty_parameters(parser: FunctionParser, error: ScriptError) -> list[syntax.Parameter]:
    """The parameters whose annotation raised `error`, which may lie in a constant that it uses."""
    parameters, place = parser.node.parameters or [], error.diagnostics[0].span.start
    if parser.node.start <= place < parser.node.end:
        return [each for each in parameters if each.start <= place < each.end]
    for each in parameters:
        try:
            with parser.active():
                each.annotation and parser.evaluate(each.annotation)
        except ScriptError as again:
            drop_frames(again)
            if again.diagnostics[0] == error.diagnostics[0]:
                return [each]
    return []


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
    # Type rules follow variables to their values, so this one's must be another variable.
    parser.emitter.add_binding(VarBinding(var, Var(var.name, ty)))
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
