"""What reading a function takes in Relax and in TIR alike."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, TypeVar

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import BaseFunc, Type, Var, attribute_map
from tvmscript.ir.dtype import INT64
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.scalars import describe
from tvmscript.parser import limits
from tvmscript.parser.evaluator import Evaluator, Reading, Routine
from tvmscript.parser.namespaces import Namespace, in_ir, in_tir
from tvmscript.parser.sandbox import BUILTINS, Symbol
from tvmscript.parser.scope import Deferred, Scope

# A name in a string dimension that is not part of a call such as `T.min(...)`.
_NAME_PART = r"[^\x00-/:-@\[-^`{-\xa0]"
_SIZE_NAME = re.compile(rf"(?<![.\"'])(?<!{_NAME_PART})(?!\d){_NAME_PART}++(?!\s*[.(\"']|\s*=[^=])")
P = TypeVar("P", bound="FunctionParser")
_active: ContextVar[FunctionParser | None] = ContextVar("active_parser", default=None)


def active_parser() -> FunctionParser | None:
    return _active.get()


@contextmanager
def activated(parser: FunctionParser | None) -> Iterator[None]:
    token = _active.set(parser)
    try:
        yield
    finally:
        _active.reset(token)


@in_ir("meta_var")
@in_tir("meta_var")
class MetaVar(NamedTuple):
    """`name = I.meta_var(value)` binds nothing: the value is pasted wherever the name is used."""

    value: Any


class TypeConstructor:
    """Such as `R.Tensor` or `T.int64`, which is a type even when it is not called."""

    def __init__(self, make: Callable[..., Any], bare: Type) -> None:
        self.make, self.bare, self.__doc__ = make, bare, make.__doc__
        self.__wrapped__ = make  # For `inspect.signature`.

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.make(*args, **keywords)

    def __getitem__(self, _: Any) -> Type:
        raise IRError("bad-index", "this type takes its arguments in round brackets")


def as_type(written: Any) -> Type:
    """The type that an annotation's value stands for."""
    if isinstance(written, Type):
        return written
    if isinstance(written, TypeConstructor):
        return written.bare
    if is_declaration(written):
        return written.ty
    raise IRError("not-a-type", f"expected a type, not {describe(written)}")


def merged_attributes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Both, with two dicts under one key merged in turn. No value replaces another."""
    merged = dict(old)
    for key, value in new.items():
        earlier = merged.setdefault(key, value)
        if earlier is value:
            continue
        if isinstance(earlier, dict) and isinstance(value, dict):
            merged[key] = attribute_map({"": merged_attributes(earlier, value)})[""]
        elif not structural_equal(earlier, value):
            message = f"the attribute {key!r} is already {earlier!r:.60}"
            raise IRError("bad-attribute", message, "give each attribute once")
    return merged


def is_declaration(value: Any) -> bool:
    """Whether `value` is what `T.int64()` gives: a variable that is yet to get its name."""
    return type(value) is Var and not value.name and value.ty is not None


class FunctionParser(Evaluator):
    """Reads one `def`: first `declare`, so that others can call it, and then `build`."""

    # How to read each class of statement. A subclass adds to a copy.
    statement_rules: ClassVar[dict[type, Callable[[Any, Syntax], None]]] = {
        syntax.Pass: lambda self, _: None
    }
    language: ClassVar[str]

    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: Syntax,
        module: IRModule,
        options: dict[str, Any],
    ) -> None:
        super().__init__(reading, Scope(scope))
        self.node, self.module, self.options = node, module, options
        self.name: str = options.get("name", node.name)
        self.is_public = not options.get("private", False)
        self.attrs: dict[str, Any] = {}
        self.function_scope = self.scope
        self.symbols: dict[str, Var] = {}

    def declare(self) -> BaseFunc:
        """Read the signature, and return a function that has it but no real body."""
        raise NotImplementedError

    def build(self) -> BaseFunc:
        """Read the body."""
        raise NotImplementedError

    @classmethod
    def current(cls: type[P], form: str) -> P:
        """The parser of the function in which `form`, such as "R.output", is being used."""
        parser = _active.get()
        if not isinstance(parser, cls):
            raise IRError("misplaced", f"{form} can only be used inside a {cls.language} function")
        return parser

    def active(self) -> AbstractContextManager[None]:
        return activated(self)

    # The signature

    def parameters(self) -> Iterator[tuple[Syntax, Any]]:
        """Each parameter with the value of its annotation."""
        seen = set()
        for parameter in self.node.parameters or ():
            if parameter.stars or parameter.default:
                raise self.error(parameter, "bad-parameter", "a parameter is a name and a type")
            if parameter.annotation is None:
                kind = "R.Tensor" if self.language == "Relax" else "T.Buffer"
                hint = f'such as {parameter.name}: {kind}((2, 3), "float32")'
                if parameter.name in ("self", "cls"):
                    hint = f"the functions of a module take no {parameter.name}"
                message = f"{parameter.name} needs a type"
                raise self.error(parameter, "missing-annotation", message, hint)
            if parameter.name in seen:
                raise self.error(parameter, "bad-parameter", f"{parameter.name} is given twice")
            seen.add(parameter.name)
            yield parameter, self.evaluate(parameter.annotation)

    def type_of(self, annotation: Syntax, value: Any) -> Type:
        try:
            return as_type(value)
        except IRError as error:
            raise self.located(error, annotation) from None

    def symbol(self, name: str, dtype: Any = INT64) -> Var:
        """The function's symbolic variable `name`, made on first mention."""
        if name not in self.symbols:
            self.symbols[name] = Var(name, dtype)
        if not isinstance(self.scope[name], Namespace):  # A dimension may be called "R".
            self.function_scope.setdefault(name, self.symbols[name])
        return self.symbols[name]

    def dimension(self, text: str, dtype: Any = INT64) -> Any:
        """The value of a dimension written as a string, whose names are symbolic variables."""
        text = unicodedata.normalize("NFKC", text)
        names = {name: self._named_size(name, dtype) for name in _SIZE_NAME.findall(text)}
        if self._names_read is not None:
            self._names_read.update(names)
        if text in names:
            return names[text]
        try:
            with self.inside(Scope(self.scope, names)):
                return self.evaluate(self.reading.reader.expression(text, self.node.start))
        except ScriptError as error:
            reason = error.diagnostics[0]
            raise IRError(reason.code, f"in the dimension {text!r:.60}: {reason.message}") from None

    def _named_size(self, name: str, dtype: Any) -> Var:
        known = self.scope[name]
        if name not in self.symbols and is_prim(known) and isinstance(known, Var):
            return known
        return self.symbol(name, INT64 if isinstance(known, Symbol | Deferred | TypeVar) else dtype)

    def undefined(self, name: str) -> Any:
        """A function of the module may be called by its bare name."""
        return self.module.get_global_var(name) if name in self.module else super().undefined(name)

    def add_attributes(self, attrs: Any) -> None:
        if not isinstance(attrs, dict):
            raise IRError("bad-attribute", "attributes are a dict with strings for keys")
        if "global_symbol" in attrs and self.options.get("private"):
            raise IRError("bad-attribute", "a private function has no global_symbol")
        self.attrs = merged_attributes(self.attrs, attribute_map(attrs))

    def attributes(self) -> dict[str, Any]:
        return {"global_symbol": self.name, **self.attrs} if self.is_public else self.attrs

    # Statements

    def run(self, statements: list[Syntax]) -> None:
        if self.reading.recovery is None:
            return self._run(statements)
        for statement in statements:
            self.reading.recovery.attempt(self, statement, partial(self._run, [statement]))

    def _run(self, statements: list[Syntax]) -> None:
        rules = self.statement_rules
        for statement in statements:
            try:
                rules.get(type(statement), FunctionParser._unsupported)(self, statement)
            except ScriptError:
                raise
            except Exception as error:
                raise self.located(error, statement) from error
            self.calls.clear()

    def _unsupported(self, statement: Syntax) -> None:
        word = self.reading.reader.source.text[statement.start : statement.end].split()[0]
        raise IRError("unsupported", f"a {self.language} function cannot hold `{word}` here")

    def unroll(self, loop: Syntax, items: Any) -> None:
        """A `for` over Python's own values, which runs while the function is read."""
        for item in self.unpacked(items):
            limits.count_run(loop)
            self.assign(loop.target, item, self.define)
            self.run(loop.body)

    def expand(self, macro: Macro, arguments: dict[str, Any]) -> Any:
        """Paste a macro's statements here, and return what it returns."""
        limits.count_run(macro.node)
        *body, last = macro.node.body
        with self.inside(
            Scope(macro.scope if macro.is_hygienic else self.scope, arguments), macro.reading
        ):
            self.run(body if type(last) is syntax.Return else macro.node.body)
            if type(last) is not syntax.Return or last.value is None:
                return None
            return self.macro_result(self.evaluate(last.value))

    def macro_result(self, value: Any) -> Any:
        return value


@cache
def outside_functions() -> FunctionParser:
    """Where a type written outside any function finds its names, so that "n" is one variable."""
    node = syntax.FunctionDef(0, 0, None, "", None, None, [])
    return FunctionParser(
        Reading(Reader(new_source(""))), Scope(None, BUILTINS), node, IRModule(), {}
    )


class Macro(Routine):
    """A function whose body is pasted where it is called. Unless `is_hygienic` is off, its names
    mean what they do where it is defined."""

    def __init__(self, evaluator: Evaluator, node: Syntax, is_hygienic: bool) -> None:
        super().__init__(evaluator, node)
        self.is_hygienic = is_hygienic

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        parser = _active.get()
        if parser is None:
            raise IRError("misplaced", f"the macro {self.node.name} can only be called in a script")
        return parser.expand(self, self.bound(args, keywords))
