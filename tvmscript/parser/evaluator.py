"""The values of expressions in a syntax tree. Nothing is handed to Python to run."""

from __future__ import annotations

import operator
import re
import typing
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.strings import unquote
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.ir.overloading import SCALAR_OPERATORS, is_scalar_operand
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.relax import Call, Constant
from tvmscript.ir.traversal import collector_paused
from tvmscript.ir.types import ShapeExpr
from tvmscript.metadata.releases import HEADER, LATEST
from tvmscript.ops import Operator
from tvmscript.ops.sugar import typed
from tvmscript.parser import hints, limits, misuse, sandbox
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.releases.dating import Age, age_of, doubt
from tvmscript.parser.sandbox import Symbol
from tvmscript.parser.scope import UNDEFINED, Deferred, Scope

_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift,
    ">>": operator.rshift, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "==": operator.eq, "!=": operator.ne, "is": operator.is_,
    "is not": operator.is_not, "in": lambda a, b: a in b, "not in": lambda a, b: a not in b,
    "negate": operator.neg, "keep": lambda a: a, "~": operator.invert, "not": operator.not_,
}  # fmt: skip
_UNARY = {"-": "negate", "+": "keep", "~": "~", "not": "not"}
_INDIRECT = (Symbol, typing.TypeVar, Deferred)
# A phrase's value may be used again if it is one of these, and so is all that its names stand for.
_REUSABLE = (Type, IntImm, FloatImm, ShapeExpr)
_UNCHANGING = (Namespace, Var, IntImm, int, float, str)


class Reading:
    """One source being read. Only a function that Python itself decorated is `trusted`: there the
    names are the user's own objects, and any attribute of them may be used."""

    def __init__(self, reader: Reader, trusted: bool = False, checks: bool = True) -> None:
        self.reader, self.trusted, self.checks = reader, trusted, checks
        self.phrases: dict[str, tuple[Any, tuple[tuple[str, Any], ...]]] = {}
        self.age = Age(LATEST, LATEST)
        # Warnings: where the text would compute something else if it were from another release,
        # and where a dump says what is false.
        self.doubts: dict[Span, Diagnostic] = {}
        # What reads the body of a module's function, by the module's `id`, until that has begun.
        self.unread: dict[tuple[int, str], Callable[[], None]] = {}
        self.recovery: Any = None  # With a `Recovery`, reading goes on after an error.

    def date(self, statements: list[Syntax], dialect: str | None) -> None:
        self.age = age_of(self.reader, statements, dialect, self.is_dump, self.trusted)

    @contextmanager
    def written_for(self, dialect: str | None) -> Iterator[None]:
        """Around a definition whose decorator may name its release."""
        outer = self.age
        self.age = outer if dialect is None else Age.named(dialect)
        try:
            yield
        finally:
            self.age = outer

    def is_before(self, release: int, span: Span, difference: str) -> bool:
        """Whether to read `span` as before `release`. If the text does not tell, that is noted."""
        if self.age.is_ours:
            return False
        if self.age.earliest < release <= self.age.latest:
            self.doubts[span] = doubt(self.age, release, span, difference)
        return self.age.latest < release

    def warn_of_faults(self, stacklevel: int) -> None:
        """Tell Python's caller of what would be an error anywhere but in a dump."""
        for found in self.doubts.values():
            if found.code != "undated":
                warnings.warn(str(ScriptError([found])), stacklevel=stacklevel + 1)

    @cached_property
    def is_dump(self) -> bool:
        """Whether a printer wrote the text. TVM prints some types that it never checked, and a
        dump must load all the same."""
        text, comment = self.reader.source.text, "# from tvm.script import"
        return text.startswith((HEADER, comment)) or text.rfind(f"\n{comment}") >= 0


@contextmanager
def parsing() -> Iterator[None]:
    """Around a whole parse. An error has its place in the text, so it drops the parser's frames;
    it keeps as its cause only an exception from the user's own Python."""
    try:
        with collector_paused(), limits.metered():
            yield
    except ScriptError as error:
        cause = None if isinstance(error.__cause__, IRError | RecursionError) else error.__cause__
        raise ScriptError(error.diagnostics) from cause


class Evaluator:
    """Evaluates expressions in `scope`, and turns whatever goes wrong into a located error."""

    def __init__(self, reading: Reading, scope: Scope) -> None:
        self.reading, self.scope = reading, scope
        # The Relax calls of the statement at hand, so that a type error can point at one.
        self.calls: list[tuple[Call, Syntax, Any]] = []
        self._names_read: dict[str, Any] | None = None

    def evaluate(self, node: Syntax) -> Any:
        try:
            return _RULES[type(node)](self, node)
        except ScriptError:
            raise
        except Exception as error:
            raise self.located(error, node) from error

    # Errors

    def span(self, node: Syntax) -> Span:
        return Span(self.reading.reader.source, node.start, node.end)

    def error(self, node: Syntax, code: str, message: str, hint: str | None = None) -> ScriptError:
        return ScriptError([Diagnostic(code, message, self.span(node), hint)])

    def located(self, error: Exception, node: Syntax, callee: Any = None) -> ScriptError:
        """`error` as a diagnostic at `node`, or at the call or the argument that it blames."""
        if isinstance(error, RecursionError):
            return self.error(node, "limit", "this nests or recurses too deeply")
        if not isinstance(error, IRError):
            return self.error(node, "bad-expression", f"{type(error).__name__}: {error}")
        for call, written, called in self.calls:
            if call is error.culprit and node.start <= written.start < node.end:
                node, callee = written, called
        if error.argument and type(node) is syntax.Call:
            node = _argument(node, callee, error.argument) or node
        return self.error(node, error.code, error.message, error.hint)

    def _can_explain(self, error: Exception) -> bool:
        """In a decorator the error may be from the user's own Python, and says best what it is."""
        return not (isinstance(error, IRError | ScriptError) or self.reading.trusted)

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

    def lookup(self, name: str) -> Any:
        value = self.scope[name]
        if value is UNDEFINED:
            value = self.undefined(name)
        elif type(value) in _INDIRECT:
            value = self._resolved(name, value)
        if self._names_read is not None:
            self._names_read[name] = value
        return value

    def _resolved(self, name: str, value: Any) -> Any:
        value = value.get() if type(value) is Deferred else value
        return self.symbol(name) if type(value) in _INDIRECT else value

    def undefined(self, name: str) -> Any:
        hint = hints.for_variable(name, list(self.scope.all_names()))
        if self._is_in_type() and hint is None:
            hint = hints.for_size(name)
        if name == "metadata":
            hint = "the constants were left out: print the dump with script(show_meta=True)"
            raise IRError("missing-metadata", "this text has no metadata block", hint)
        raise IRError("undefined-name", f"{name} is not defined", hint)

    def _is_in_type(self) -> bool:
        return self._names_read is not None  # Only a phrase keeps track.

    def symbol(self, name: str) -> Any:
        """What a `TypeVar` stands for here."""
        return Symbol(name)

    def _name(self, node: Syntax) -> Any:
        """Only a name lets a short text use a large value many times, so each use is paid for."""
        value = self.lookup(node.name)
        if type(value) is not Var and isinstance(value, limits.SIZED):
            limits.check_size(value)
        return value

    def _dotted(self, node: Syntax) -> Any:
        first, rest = node.path
        value = self.lookup(first)
        for name in rest:
            value = (
                value._find(name) if isinstance(value, Namespace) else self.attribute(value, name)
            )
        if not callable(value):
            limits.check_size(value)
        return value

    def _attribute(self, node: Syntax) -> Any:
        value = self.evaluate(node.value)
        for name in syntax.dotted(node.path).split("."):
            value = self.attribute(value, name)
        return value

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, Namespace):
            return value._find(name)
        if name == "ty" and isinstance(value, Expr):
            value = typed(value)
        return getattr(value, name) if self.reading.trusted else sandbox.attribute(value, name)

    def assign(self, target: Syntax, value: Any, bind: Callable[[Syntax, Any], None]) -> None:
        """Unpack `value` as `target` asks, and `bind` each innermost target to its part."""
        if type(target) not in (syntax.Tuple, syntax.List):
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

    def unpacked(self, value: Any) -> list[Any]:
        """The items of a Python iterable, or of a Relax tuple."""
        if getattr(value, "__iter__", None) is None:
            raise IRError("not-a-tuple", f"cannot unpack {scalars.describe(value)}")
        return limits.listed(value)

    def define(self, target: Syntax, value: Any) -> None:
        """Let the name `target` stand for `value`."""
        if type(target) is not syntax.Name:
            raise self.error(target, "bad-target", "only a name can be assigned to here")
        self.scope[target.name] = value

    # Literals and displays

    def _phrase(self, node: Syntax) -> Any:
        known = self.reading.phrases.get(node.text)
        if known is not None and self._names_read is None:
            for name, meaning in known[1]:
                if self.scope[name] is not meaning:
                    break
            else:
                return known[0]
        outer, self._names_read = self._names_read, {}
        try:
            value, names = self.evaluate(self.reading.reader.phrase(node)), self._names_read
        finally:
            self._names_read = outer
        if outer is not None:
            outer.update(names)
        is_reusable = isinstance(value, _REUSABLE) or (
            type(value) is Constant and not value.ty.ndim
        )
        if is_reusable and all(isinstance(meaning, _UNCHANGING) for meaning in names.values()):
            self.reading.phrases[node.text] = value, tuple(names.items())
        return value

    def _text(self, node: Syntax) -> str:
        pieces = []
        for literal in node.pieces:
            prefix, text = unquote(literal)
            if "b" in prefix:
                raise IRError("syntax", "TVMScript has no bytes")
            pieces.append(self._formatted(text, node) if "f" in prefix else text)
        return "".join(pieces)

    def _formatted(self, template: str, node: Syntax) -> str:
        from string import Formatter

        text = ""
        for literal, field, spec, conversion in Formatter().parse(template):
            text += literal
            if field is not None:
                value = self.evaluate(self.reading.reader.expression(field, node.start))
                limits.check_size([text, value])
                if re.search(r"\d{4}", spec or ""):
                    raise limits.exceeded("characters in a field", 999)
                text += format(Formatter().convert_field(value, conversion), spec or "")
        return text

    def _items(self, nodes: list[Syntax] | None) -> list[Any]:
        items = []
        for node in nodes or ():
            if type(node) is syntax.Literal:
                items.append(node.value)
            elif type(node) is syntax.Starred:
                items += self.unpacked(self.evaluate(node.value))
                limits.check_size(items)
            else:
                items.append(self.evaluate(node))
        return items

    def _dict(self, node: Syntax) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for entry in node.entries or ():
            is_spread = type(entry) is syntax.DoubleStarred
            entries.update(self.evaluate(entry.value) if is_spread else [self.evaluate(entry)])
        return entries

    def _comprehension(self, node: Syntax) -> Any:
        results: list[Any] = []

        def run(clauses: list[Syntax]) -> None:
            if not clauses:
                results.append(self.evaluate(node.element))
            elif type(clauses[0]) is syntax.ForClause:
                for item in self.unpacked(self.evaluate(clauses[0].iterable)):
                    limits.count_run(node)
                    self.assign(clauses[0].target, item, self.define)
                    run(clauses[1:])
            elif self.evaluate(clauses[0]):
                run(clauses[1:])

        with self.inside(Scope(self.scope)):
            run(node.clauses)
        limits.check_size(results)
        return dict(results) if type(node.element) is syntax.Entry else results

    def _slice(self, node: Syntax) -> slice:
        return slice(
            *(part and self.evaluate(part) for part in (node.lower, node.upper, node.step))
        )

    def _subscript(self, node: Syntax) -> Any:
        whole = node.value  # Of a named table, only the part that is taken is paid for.
        value = self.lookup(whole.name) if type(whole) is syntax.Name else self.evaluate(whole)
        item = self.index(value, self.evaluate(node.key))
        if type(value) is not Buffer:
            limits.check_size(item)
        return item

    def index(self, value: Any, key: Any) -> Any:
        try:
            return value[key]
        except misuse.COMPLAINTS as error:
            if self._can_explain(error):
                raise misuse.of_index(value, key) from None
            raise

    # Operators

    def apply(self, symbol: str, *operands: Any) -> Any:
        """An operator of Python's, on values of either kind."""
        for operand in operands:
            if isinstance(operand, Expr):
                if symbol in SCALAR_OPERATORS and all(map(is_scalar_operand, operands)):
                    return SCALAR_OPERATORS[symbol](*operands)
                if symbol in ("==", "!=", "and", "or", "not") and not is_scalar_operand(operand):
                    hint = "use R.equal, R.not_equal or R.logical_and and its kin"
                    raise IRError("bad-operator", f"`{symbol}` does not apply to tensors", hint)
        return self.apply_in_python(symbol, operands)

    def apply_in_python(self, symbol: str, operands: tuple[Any, ...]) -> Any:
        if len(operands) == 2 and not self.reading.trusted:
            limits.check_arithmetic(symbol, *operands)
        try:
            return _PYTHON_OPERATORS[symbol](*operands)
        except misuse.COMPLAINTS as error:
            if self._can_explain(error):
                raise misuse.of_operator(symbol, operands, error) from None
            raise

    def _unary(self, node: Syntax) -> Any:
        return self.apply(_UNARY[node.operator], self.evaluate(node.operand))

    def _binary(self, node: Syntax) -> Any:
        chain = _left_spine(node)
        value = self.evaluate(chain[0].left)
        for link in chain:
            value = self.apply(link.operator, value, self.evaluate(link.right))
            if type(value) is Call:
                self.calls.append((value, link, None))
        return value

    def _logical(self, node: Syntax) -> Any:
        chain = _left_spine(node)
        value = self.evaluate(chain[0].left)
        for link in chain:
            if isinstance(value, Expr):
                value = self.apply(link.operator, value, self.evaluate(link.right))
            elif bool(value) == (link.operator == "and"):
                value = self.evaluate(link.right)
        return value

    def _compare(self, node: Syntax) -> Any:
        """`a < b < c` is a chain; `(a < b) < c` starts earlier than its left side, and is none."""
        chain = [node]
        while type(chain[-1].left) is syntax.Compare and chain[-1].left.start == node.start:
            chain.append(chain[-1].left)
        left, tests = self.evaluate(chain[-1].left), []
        for link in reversed(chain):
            right = self.evaluate(link.right)
            tests.append(self.apply(link.operator, left, right))
            left = right
        if len(tests) == 1:
            return tests[0]
        return scalars.all_of(*tests) if any(isinstance(t, Expr) for t in tests) else all(tests)

    def _conditional(self, node: Syntax) -> Any:
        test = self.evaluate(node.test)
        if not isinstance(test, Expr):
            return self.evaluate(node.then if test else node.otherwise)
        return scalars.if_then_else(test, self.evaluate(node.then), self.evaluate(node.otherwise))

    # Calls

    def _call(self, node: Syntax) -> Any:
        callee = self.evaluate(node.callee)
        args, keywords = [], {}
        for argument in node.arguments or ():
            if type(argument) is syntax.Keyword:
                if argument.name in keywords:
                    raise self.error(argument, "argument-count", f"{argument.name} is given twice")
                keywords[argument.name] = self.evaluate(argument.value)
            elif type(argument) is syntax.DoubleStarred:
                keywords.update(self.evaluate(argument.value))
            elif type(argument) is syntax.Starred:
                args += self.unpacked(self.evaluate(argument.value))
            else:
                args.append(self.evaluate(argument))
        try:
            value = self.call(callee, args, keywords)
        except IRError as error:
            raise self.located(error, node, callee) from error
        except misuse.COMPLAINTS as error:
            if not self._can_explain(error):
                raise
            name = self.reading.reader.source.text[node.callee.start : node.callee.end]
            refusal = misuse.of_call(name[:60], callee, args, keywords)
            raise self.located(refusal, node, callee) from None
        if type(value) is Call:
            self.calls.append((value, node, callee))
        return value

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if not callable(callee):
            raise IRError("not-callable", f"{scalars.describe(callee)} cannot be called")
        return callee(*args, **keywords)


def _left_spine(node: Syntax) -> list[Syntax]:
    """The operations of `a + b + c + ...`, innermost first: there may be thousands."""
    chain = [node]
    while type(chain[-1].left) is type(node):
        chain.append(chain[-1].left)
    chain.reverse()
    return chain


def _argument(call: Syntax, callee: Any, name: str) -> Syntax | None:
    """The syntax of the argument `name` in a call of `callee`."""
    arguments = call.arguments or []
    for argument in arguments:
        if type(argument) is syntax.Keyword and argument.name == name:
            return argument
    names = callee.positional_names() if isinstance(callee, Operator) else ()
    positional = [argument for argument in arguments if type(argument) is not syntax.Keyword]
    return dict(zip(names, positional)).get(name)


class Routine:
    """A lambda or a macro: parameters, and a body that sees the scope where it was written."""

    def __init__(self, evaluator: Evaluator, node: Syntax) -> None:
        self.evaluator, self.node = evaluator, node
        self.scope, self.reading = evaluator.scope, evaluator.reading
        self.parameters = node.parameters or []
        self.defaults = {
            p.name: evaluator.evaluate(p.default) for p in self.parameters if p.default
        }

    @cached_property
    def __signature__(self) -> Any:
        """What `inspect.signature` gives, and Python's rules for binding arguments with it."""
        from inspect import Parameter, Signature

        kinds = {"*": Parameter.VAR_POSITIONAL, "**": Parameter.VAR_KEYWORD}
        plain: Any = Parameter.POSITIONAL_OR_KEYWORD
        parameters = []
        for each in self.parameters:
            default = self.defaults.get(each.name, Parameter.empty)
            parameters.append(Parameter(each.name, kinds.get(each.stars, plain), default=default))
            plain = Parameter.KEYWORD_ONLY if each.stars else plain
        return Signature(parameters)

    def bound(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        arguments = self.__signature__.bind(*args, **keywords)
        arguments.apply_defaults()
        return arguments.arguments


class Lambda(Routine):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        limits.count_run(self.node)
        with self.evaluator.inside(Scope(self.scope, self.bound(args, keywords)), self.reading):
            return self.evaluator.evaluate(self.node.body)


def _misplaced_star(evaluator: Evaluator, node: Syntax) -> Any:
    raise IRError("syntax", "a starred value must be in a list, a tuple or a call")


_RULES: dict[type, Callable[[Any, Syntax], Any]] = {
    syntax.Name: Evaluator._name,
    syntax.Dotted: Evaluator._dotted,
    syntax.Attribute: Evaluator._attribute,
    syntax.Literal: lambda _, node: node.value,
    syntax.Phrase: Evaluator._phrase,
    syntax.Text: Evaluator._text,
    syntax.Tuple: lambda self, node: tuple(self._items(node.items)),
    syntax.List: lambda self, node: self._items(node.items),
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
