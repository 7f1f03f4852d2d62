"""The values of expressions in a syntax tree. Nothing is handed to Python to run."""

from __future__ import annotations

import operator
import re
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tvmscript.grammar import syntax
from tvmscript.grammar.strings import unquote
from tvmscript.grammar.syntax import BROKEN, Expression, Syntax
from tvmscript.ir import omitted, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.ir.overloading import SCALAR_OPERATORS, is_scalar_operand
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.relax import Call, Constant
from tvmscript.ir.types import ShapeExpr
from tvmscript.metadata.omitted import OmittedEntries
from tvmscript.ops import Operator
from tvmscript.ops.sugar import typed
from tvmscript.parser import hints, limits, python_errors, repeats, sandbox
from tvmscript.parser.closures import Lambda
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.python_errors import InternalCompilerError, UserCodeError
from tvmscript.parser.reading import Reading
from tvmscript.parser.sandbox import Symbol
from tvmscript.parser.scope import UNDEFINED, Deferred, Scope

_PYTHON_OPERATORS: dict[str, Callable[..., object]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift,
    ">>": operator.rshift, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "==": operator.eq, "!=": operator.ne, "is": operator.is_,
    "is not": operator.is_not, "in": lambda a, b: a in b, "not in": lambda a, b: a not in b,
    "negate": operator.neg, "keep": lambda a: a, "~": operator.invert, "not": operator.not_,
}  # fmt: skip
UNREADABLE_LINE = "unreadable-line"  # The code for evaluating what a repair put in its place.
ANY_NAME = "*"  # It is bound where `import *` may have bound any name.
_Argument = Expression | syntax.Keyword | syntax.DoubleStarred
_T = typing.TypeVar("_T")
_UNARY = {"-": "negate", "+": "keep", "~": "~", "not": "not"}
_INDIRECT = (Symbol, typing.TypeVar, Deferred)
# A phrase's value is cached if it is `_REUSABLE` and the values of its names are `_UNCHANGING`.
_REUSABLE = (Type, IntImm, FloatImm, ShapeExpr)
_UNCHANGING = (Namespace, Var, IntImm, int, float, str)


class Evaluator:
    """Evaluates expressions in `scope`, and gives each error its place in the text.

    A value is whatever the text computes: IR, one of Python's, or a member of a namespace.
    """

    def __init__(self, reading: Reading, scope: Scope) -> None:
        self.reading, self.scope = reading, scope
        # The Relax calls of the current statement, so that a type error can point at one.
        self.calls: list[tuple[Call, Syntax, object]] = []
        self._names_read: dict[str, object] | None = None
        if reading.values is not None:  # So that plain reading pays nothing for it.
            vars(self)["evaluate"] = partial(self._keeping, reading.values)

    def _keeping(self, values: dict[tuple[int, int], object], node: Expression) -> object:
        def keep(start: int, end: int, value: object) -> None:
            recovery = self.reading.recovery  # The type of a placeholder says nothing.
            values[start, end] = None if recovery and recovery.is_placeholder(value) else value

        if type(node) is syntax.Dotted:
            keep(node.start, node.start, self.scope[node.path[0]])
        elif type(node) is syntax.Subscript and type(node.value) is syntax.Name:
            keep(node.value.start, node.value.end, self.scope[node.value.name])
        keep(node.start, node.end, value := type(self).evaluate(self, node))
        return value

    def evaluate(self, node: Expression) -> object:
        try:
            return _RULES[type(node)](self, node)
        except (ScriptError, InternalCompilerError):
            raise
        except Exception as error:
            raise self.located(error, node) from error

    # Errors

    def span(self, node: Syntax) -> Span:
        # Each binding has a span, and a named tuple's own constructor is slow.
        return tuple.__new__(Span, (self.reading.reader.source, node.start, node.end))

    def error(self, node: Syntax, code: str, message: str, hint: str | None = None) -> ScriptError:
        return ScriptError([Diagnostic(code, message, self.span(node), hint)])

    def located(self, error: Exception, node: Syntax, callee: object = None) -> Exception:
        """`error` as a diagnostic at `node`, or at the call or the argument that it blames.
        An exception that diagnoses nothing is a bug of ours."""
        if isinstance(error, RecursionError):
            return self.error(node, "limit", "this nests or recurses too deeply")
        if isinstance(error, OSError | MemoryError | Warning):  # From outside the program.
            error = UserCodeError.of(error)
        if not isinstance(error, IRError):
            return InternalCompilerError.at(self.span(node), error)
        for call, written, called in self.calls:
            if call is error.culprit and node.start <= written.start < node.end:
                node, callee = written, called
                if isinstance(node, syntax.Phrase):
                    node = self.reading.reader.phrase(node)
        if error.argument and type(node) is syntax.Call:
            node = _argument(node, callee, error.argument) or node
        return self.error(node, error.code, error.message, error.hint)

    @contextmanager
    def locating(self, node: Syntax) -> Iterator[None]:
        """Give whatever goes wrong inside, and has no place yet, that of `node`."""
        try:
            yield
        except (ScriptError, InternalCompilerError):
            raise
        except Exception as error:
            raise self.located(error, node) from error

    def _refusal(self, error: Exception, explain: Callable[[], IRError]) -> IRError:
        """For an operation that failed on the user's values. In a decorator those may be the
        user's own objects, whose exception says best what is wrong."""
        is_plain = isinstance(error, python_errors.BAD_VALUE) and not self.reading.trusted
        return explain() if is_plain else UserCodeError.of(error)

    # Names

    @contextmanager
    def inside(self, scope: Scope, reading: Reading | None = None) -> Iterator[None]:
        """Evaluate in another scope, and maybe another source, for a while."""
        outer = self.scope, self.reading
        self.scope, self.reading = scope, reading or self.reading
        try:
            yield
        finally:
            self.scope, self.reading = outer

    def lookup(self, name: str) -> object:
        value = self.scope[name]
        if value is UNDEFINED:
            value = self.undefined(name)
        elif type(value) in _INDIRECT:
            value = self._resolved(name, value)
        if self._names_read is not None:
            self._names_read[name] = value
        return value

    def still_mean(self, names: repeats.Names) -> bool:
        """Whether each name stands for what it did. If so, this counts as reading them."""
        for name, meaning in names:
            if self.scope[name] is not meaning:
                return False
        if self._names_read is not None:
            self._names_read.update(names)
        return True

    def _resolved(self, name: str, value: object) -> object:
        value = value.get() if type(value) is Deferred else value
        return self.symbol(name) if type(value) in _INDIRECT else value

    def undefined(self, name: str) -> object:
        if name == BROKEN:
            raise IRError(UNREADABLE_LINE, "this line has a syntax error")
        if name == "metadata" and self.reading.omitted:
            return self.reading.omitted
        if name in sandbox.OTHER_BUILTINS:
            raise sandbox.needs_python(f"{name} is Python's own")
        if self.scope[ANY_NAME] is not UNDEFINED and name != "metadata":
            raise sandbox.needs_python(f"{name} may come from `import *`")
        hint = hints.for_variable(name, list(self.scope.all_names()))
        if self._is_in_type() and hint is None:
            hint = hints.for_size(name)
        if name == "metadata":
            hint = f"the constants were left out: {omitted.HINT}, or inspect it as a tools.Document"
            raise IRError(omitted.CODE, "this text has no metadata block", hint)
        raise IRError("undefined-name", f"{name} is not defined", hint)

    def _is_in_type(self) -> bool:
        return self._names_read is not None  # Only set while a phrase is evaluated.

    def symbol(self, name: str) -> object:
        """What a `TypeVar` stands for here."""
        return Symbol(name)

    def _name(self, node: syntax.Name) -> object:
        """Only a name lets a short text use a large value many times, so each use counts."""
        value = self.lookup(node.name)
        if not isinstance(value, Var) and isinstance(value, limits.SIZED):
            limits.check_size(value)
        return value

    def _dotted(self, node: syntax.Dotted) -> object:
        first, rest = node.path
        value = self.lookup(first)
        for name in rest:
            value = (
                value._find(name) if isinstance(value, Namespace) else self.attribute(value, name)
            )
        if not callable(value):
            limits.check_size(value)
        return value

    def _attribute(self, node: syntax.Attribute) -> object:
        value = self.evaluate(node.value)
        for name in syntax.dotted(node.path).split("."):
            value = self.attribute(value, name)
        return value

    def attribute(self, value: object, name: str) -> object:
        if isinstance(value, Namespace):
            return value._find(name)
        if name == "ty" and isinstance(value, Expr):
            value = typed(value)
        return _in_python(getattr if self.reading.trusted else sandbox.attribute, value, name)

    def assign(
        self, target: Expression, value: object, bind: Callable[[Expression, object], None]
    ) -> None:
        """Unpack `value` as `target` asks, and `bind` each innermost target to its part."""
        if type(target) is not syntax.Tuple and type(target) is not syntax.List:
            return bind(target, value)
        targets, values = target.items or [], self.unpacked(value)
        stars = [at for at, each in enumerate(targets) if type(each) is syntax.Starred]
        if len(stars) == 1 and len(values) >= len(targets) - 1:
            rest = slice(stars[0], len(values) - (len(targets) - stars[0] - 1))
            values[rest] = [values[rest]]
        if len(values) != len(targets):
            message = f"the number of values is {len(values)}, but that of names is {len(targets)}"
            raise self.error(target, "unpack-count", message)
        for each, part in zip(targets, values):
            self.assign(each.value if type(each) is syntax.Starred else each, part, bind)

    def run_assignment(
        self, statement: syntax.Assignment, bind: Callable[[Expression, object], None]
    ) -> None:
        """An assignment as Python means it: it only gives names to values."""
        if isinstance(statement, syntax.AugmentedAssign):
            statement = statement.expanded()
        targets, written = [statement.target], statement.value
        while isinstance(written, syntax.Assign):
            targets.append(written.target)
            written = written.value
        if written is not None:
            value = self.evaluate(written)
            for target in targets:
                self.assign(target, value, bind)

    def unpacked(self, value: object) -> list[object]:
        """The items of a Python iterable, or of a Relax tuple."""
        if getattr(value, "__iter__", None) is None:
            raise IRError("not-a-tuple", f"cannot unpack {scalars.describe(value)}")
        return _in_python(limits.listed, value)

    def truth(self, value: object) -> bool:
        return _in_python(bool, value)

    def define(self, target: Expression, value: object) -> None:
        """Let the name `target` stand for `value`."""
        if type(target) is not syntax.Name:
            raise self.error(target, "bad-target", "only a name can be assigned to here")
        self.scope[target.name] = value

    # Literals and displays

    def _phrase(self, node: syntax.Phrase) -> object:
        known = self.reading.phrases.get(node.text)
        if known is not None and self.still_mean(known[1]):
            return known[0]
        outer, self._names_read = self._names_read, {}
        try:
            value, names = repeats.evaluate(self, node), self._names_read
        finally:
            self._names_read = outer
        if outer is not None:
            outer.update(names)
        is_reusable = isinstance(value, _REUSABLE) or (type(value) is Constant and not value.ndim)
        if is_reusable and all(isinstance(meaning, _UNCHANGING) for meaning in names.values()):
            self.reading.phrases[node.text] = value, tuple(names.items())
        return value

    def _text(self, node: syntax.Text) -> str:
        pieces = []
        for literal in node.pieces:
            prefix, text = unquote(literal)
            if "b" in prefix:
                raise IRError("syntax", "TVMScript has no bytes")
            pieces.append(self._formatted(text, node) if "f" in prefix else text)
        return "".join(pieces)

    def _formatted(self, template: str, node: syntax.Text) -> str:
        from string import Formatter

        text = ""
        fields = _in_python(lambda: list(Formatter().parse(template)))
        for literal, field, spec, conversion in fields:
            text += literal
            if field is not None:
                if field.rstrip().endswith("="):  # `{n=}` shows its own text, then the repr.
                    text, field = text + field, field.rstrip()[:-1]
                    conversion = conversion or (None if spec else "r")
                value = self.evaluate(self.reading.reader.field(field, node))
                limits.check_size([text, value])
                if re.search(r"\d{4}", spec or ""):
                    raise limits.exceeded("characters in a field", 999)
                value = _in_python(Formatter().convert_field, value, conversion)
                text += _in_python(format, value, spec or "")
        return text

    def _items(self, nodes: list[Expression] | None) -> list[object]:
        items: list[object] = []
        for node in nodes or ():
            if type(node) is syntax.Literal:
                items.append(node.value)
            elif type(node) is syntax.Starred:
                items += self.unpacked(self.evaluate(node.value))
                limits.check_size(items)
            else:
                items.append(self.evaluate(node))
        return items

    def _dict(self, node: syntax.Dict) -> dict[object, object]:
        entries: dict[object, object] = {}
        for entry in node.entries or ():
            if isinstance(entry, syntax.DoubleStarred):
                _in_python(entries.update, self.evaluate(entry.value))
            else:
                _in_python(entries.update, [self.evaluate(entry)])
        return entries

    def _set(self, node: syntax.Set | syntax.SetComprehension) -> set[object]:
        if isinstance(node, syntax.Set):
            items = self._items(node.items)
        else:
            items = self.unpacked(self.evaluate(node.items))
        return sandbox.set_of(items, self.reading.trusted)

    def _comprehension(self, node: syntax.Comprehension) -> object:
        results: list[object] = []
        with self.inside(Scope(self.scope)):
            self._run_clauses(node, 0, results)
        limits.check_size(results)
        return _in_python(dict, results) if type(node.element) is syntax.Entry else results

    def _run_clauses(self, node: syntax.Comprehension, first: int, results: list[object]) -> None:
        if first == len(node.clauses):
            results.append(self.evaluate(node.element))
        elif isinstance(clause := node.clauses[first], syntax.ForClause):
            for item in self.unpacked(self.evaluate(clause.iterable)):
                limits.count_run(node)
                self.assign(clause.target, item, self.define)
                self._run_clauses(node, first + 1, results)
        elif self.truth(self.evaluate(clause)):
            self._run_clauses(node, first + 1, results)

    def _slice(self, node: syntax.Slice) -> slice:
        return slice(
            *(part and self.evaluate(part) for part in (node.lower, node.upper, node.step))
        )

    def _subscript(self, node: syntax.Subscript) -> object:
        whole = node.value  # Of a named table, only the part that is taken counts as steps.
        value = self.lookup(whole.name) if type(whole) is syntax.Name else self.evaluate(whole)
        if type(value) is OmittedEntries:
            return self._omitted(value, node)
        item = self.index(value, self.evaluate(node.key))
        if type(value) is not Buffer:
            limits.check_size(item)
        elif self.reading.recovery and type(item) is BufferLoad:
            self.reading.recovery.note_access(item, self.span(node))
        return item

    def _omitted(self, entries: OmittedEntries, node: syntax.Subscript) -> Expr:
        span, metadata = self.span(node), self.reading.omitted
        if metadata and not metadata.entries:
            message = "this text leaves its constants out, so they cannot be checked or compared"
            warning = Diagnostic(omitted.CODE, message, span, omitted.HINT, severity="warning")
            self.reading.doubts[span] = warning
        return entries.at(self.evaluate(node.key), span)

    def index(self, value: Any, key: object) -> object:
        try:
            return value[key]
        except Exception as error:
            if not python_errors.is_from_operands(error):
                raise
            raise self._refusal(error, partial(python_errors.of_index, value, key)) from error

    # Operators

    def apply(self, symbol: str, *operands: object) -> object:
        """An operator of Python's, on values of either kind."""
        for operand in operands:
            if isinstance(operand, Expr):
                if symbol in SCALAR_OPERATORS and all(map(is_scalar_operand, operands)):
                    return SCALAR_OPERATORS[symbol](*operands)
                if symbol in ("==", "!=", "and", "or", "not") and not is_scalar_operand(operand):
                    hint = "use R.equal, R.not_equal or R.logical_and and its kin"
                    raise IRError("bad-operator", f"`{symbol}` does not apply to tensors", hint)
        return self.apply_in_python(symbol, operands)

    def apply_in_python(self, symbol: str, operands: tuple[object, ...]) -> object:
        if len(operands) == 2 and not self.reading.trusted:
            limits.check_arithmetic(symbol, *operands)
        try:
            return _PYTHON_OPERATORS[symbol](*operands)
        except Exception as error:
            if not python_errors.is_from_operands(error):
                raise
            explain = partial(python_errors.of_operator, symbol, operands, error)
            raise self._refusal(error, explain) from error

    def _unary(self, node: syntax.Unary) -> object:
        return self.apply(_UNARY[node.operator], self.evaluate(node.operand))

    def _binary(self, node: syntax.Binary) -> object:
        chain = _left_spine(node)
        value = self.evaluate(chain[0].left)
        for link in chain:
            value = self.apply(link.operator, value, self.evaluate(link.right))
            if type(value) is Call:
                self.calls.append((value, link, None))
        return value

    def _logical(self, node: syntax.Logical) -> object:
        chain = _left_spine(node)
        value = self.evaluate(chain[0].left)
        for link in chain:
            if isinstance(value, Expr):
                value = self.apply(link.operator, value, self.evaluate(link.right))
            elif self.truth(value) == (link.operator == "and"):
                value = self.evaluate(link.right)
        return value

    def _compare(self, node: syntax.Compare) -> object:
        """`a < b < c` is a chain; `(a < b) < c` starts earlier than its left side, and is none."""
        chain = [node]
        while type(inner := chain[-1].left) is syntax.Compare and inner.start == node.start:
            chain.append(inner)
        left, tests = self.evaluate(chain[-1].left), []
        for link in reversed(chain):
            right = self.evaluate(link.right)
            tests.append(self.apply(link.operator, left, right))
            left = right
        if len(tests) == 1:
            return tests[0]
        if any(isinstance(test, Expr) for test in tests):
            return scalars.all_of(*map(scalars.literal, tests))
        return all(map(self.truth, tests))

    def _conditional(self, node: syntax.Conditional) -> object:
        test = self.evaluate(node.test)
        if not isinstance(test, Expr):
            return self.evaluate(node.then if self.truth(test) else node.otherwise)
        then, otherwise = self.evaluate(node.then), self.evaluate(node.otherwise)
        return scalars.if_then_else(*map(scalars.scalar, (test, then, otherwise)))

    # Calls

    def _call(self, node: syntax.Call) -> object:
        return self.called(node, self.evaluate(node.callee), *self.arguments(node.arguments or ()))

    def may_repeat(self, operator: object) -> bool:
        """Whether `call` does nothing with `operator` but to call it."""
        return False

    def arguments(self, written: Sequence[_Argument]) -> tuple[list[object], dict[str, object]]:
        args: list[object] = []
        keywords: dict[str, object] = {}
        for argument in written:
            if type(argument) is syntax.Keyword:
                if argument.name in keywords:
                    raise self.error(argument, "argument-count", f"{argument.name} is given twice")
                keywords[argument.name] = self.evaluate(argument.value)
            elif type(argument) is syntax.DoubleStarred:
                _in_python(keywords.update, self.evaluate(argument.value))
            elif type(argument) is syntax.Starred:
                args += self.unpacked(self.evaluate(argument.value))
            else:
                args.append(self.evaluate(argument))
        return args, keywords

    def called(
        self,
        node: syntax.Call | syntax.Phrase,
        callee: object,
        args: list[object],
        keywords: dict[str, object],
    ) -> object:
        """The result of the call `node`, whose parts have these values."""
        try:
            value = self.call(callee, args, keywords)
        except IRError as error:
            raise self.located(error, self._parsed(node), callee) from error
        except Exception as error:
            if not (callable(callee) and python_errors.is_from_operands(error)):
                raise
            if python_errors.accepts(callee, args, keywords):
                raise
            node = self._parsed(node)
            name = self.reading.reader.source.text[node.callee.start : node.callee.end][:60]
            refusal = self._refusal(
                error, partial(python_errors.of_call, name, callee, args, keywords)
            )
            raise self.located(refusal, node, callee) from refusal
        if type(value) is Call:
            self.calls.append((value, node, callee))
        return value

    def _parsed(self, node: syntax.Call | syntax.Phrase) -> syntax.Call:
        """A repeated call is parsed only to say which of its parts is at fault."""
        call = self.reading.reader.phrase(node) if isinstance(node, syntax.Phrase) else node
        assert type(call) is syntax.Call
        return call

    def call(self, callee: object, args: list[object], keywords: dict[str, object]) -> object:
        if not callable(callee):
            raise IRError("not-callable", f"{scalars.describe(callee)} cannot be called")
        return callee(*args, **keywords)


def _in_python(operation: Callable[..., _T], *operands: object) -> _T:
    """One of Python's operations, on values that the user chose and it may refuse."""
    try:
        return operation(*operands)
    except Exception as error:
        if not python_errors.is_from_operands(error):
            raise
        raise UserCodeError.of(error) from error


def _left_spine(node: syntax.Infix) -> list[syntax.Infix]:
    """The operations of `a + b + c + ...`, innermost first: there may be thousands."""
    chain = [node]
    while isinstance(inner := chain[-1].left, type(node)):
        chain.append(inner)
    chain.reverse()
    return chain


def _argument(call: syntax.Call, callee: object, name: str) -> Syntax | None:
    """The syntax of the argument `name` in a call of `callee`."""
    arguments = call.arguments or []
    for argument in arguments:
        if type(argument) is syntax.Keyword and argument.name == name:
            return argument
    names = callee.positional_names() if isinstance(callee, Operator) else ()
    positional = [argument for argument in arguments if type(argument) is not syntax.Keyword]
    return dict(zip(names, positional)).get(name)


def _misplaced_star(evaluator: Evaluator, node: syntax.Starred) -> object:
    raise IRError("syntax", "a starred value must be in a list, a tuple or a call")


_RULES: dict[type, Callable[[Evaluator, Any], object]] = {
    syntax.Name: Evaluator._name,
    syntax.Dotted: Evaluator._dotted,
    syntax.Attribute: Evaluator._attribute,
    syntax.Literal: lambda _, node: node.value,
    syntax.Phrase: Evaluator._phrase,
    syntax.FoldedCall: repeats.evaluate,
    syntax.Text: Evaluator._text,
    syntax.Tuple: lambda self, node: tuple(self._items(node.items)),
    syntax.List: lambda self, node: self._items(node.items),
    syntax.Set: Evaluator._set,
    syntax.SetComprehension: Evaluator._set,
    syntax.Dict: Evaluator._dict,
    syntax.Entry: lambda self, node: (self.evaluate(node.key), self.evaluate(node.value)),
    syntax.Starred: _misplaced_star,
    syntax.Comprehension: Evaluator._comprehension,
    syntax.Slice: Evaluator._slice,
    syntax.Subscript: Evaluator._subscript,
    syntax.Unary: Evaluator._unary,
    syntax.Binary: Evaluator._binary,
    syntax.Logical: Evaluator._logical,
    syntax.Compare: Evaluator._compare,
    syntax.Conditional: Evaluator._conditional,
    syntax.Call: Evaluator._call,
    syntax.Lambda: Lambda,
}
