"""What reading a function takes in Relax and in TIR alike."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, ClassVar, Generic, Never, TypedDict, TypeVar, cast

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir.core import UNIT, BaseFunc, PrimType, Scalar, Type, Var, attribute_map
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError, ScriptError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Attrs
from tvmscript.ir.prim import is_prim
from tvmscript.ir.scalars import describe
from tvmscript.parser import limits
from tvmscript.parser.closures import Closure
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.namespaces import Namespace, in_ir, in_tir
from tvmscript.parser.python_errors import InternalCompilerError
from tvmscript.parser.reading import Reading
from tvmscript.parser.sandbox import BUILTINS, Symbol
from tvmscript.parser.scope import Deferred, Scope

# A name in a string dimension that is not part of a call such as `T.min(...)`.
_NAME_PART = r"[^\x00-/:-@\[-^`{-\xa0]"
_SIZE_NAME = re.compile(rf"(?<![.\"'])(?<!{_NAME_PART})(?!\d){_NAME_PART}++(?!\s*[.(\"']|\s*=[^=])")
_DECLARATION = re.compile(r"\w+\.(u?int\d+)\(\s*(?:is_size_var\s*=\s*(\w+)\s*)?\)")
_Made = TypeVar("_Made", covariant=True)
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
class MetaVar:
    """`name = I.meta_var(value)` binds nothing: the value is pasted wherever the name is used."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __iter__(self) -> Iterator[MetaVar]:
        """Each part that is unpacked is one too."""
        return map(MetaVar, limits.listed(cast(Iterable[object], self.value)))


class TypeConstructor(Generic[_Made]):
    """Such as `R.Tensor` or `T.int64`, which is a type even when it is not called."""

    def __init__(self, make: Callable[..., _Made], bare: Type) -> None:
        self.make, self.bare, self.__doc__ = make, bare, make.__doc__
        self.__wrapped__ = make  # For `inspect.signature`.

    def __call__(self, *args: object, **keywords: object) -> _Made:
        return self.make(*args, **keywords)

    def __getitem__(self, _: Never) -> Type:
        raise IRError("bad-index", "this type takes its arguments in round brackets")


def as_type(written: object) -> Type:
    """The type that an annotation's value stands for."""
    if isinstance(written, Type):
        return written
    if isinstance(written, TypeConstructor):
        return written.bare
    if (declared := declared_type(written)) is not None:
        return declared
    raise IRError("not-a-type", f"expected a type, not {describe(written)}")


def merged_attributes(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, object]:
    """Both, with two dicts under one key merged in turn. No value replaces another."""
    merged = dict(old)
    for key, value in new.items():
        earlier = merged.setdefault(key, value)
        if earlier is value:
            continue
        if isinstance(earlier, dict) and isinstance(value, dict):
            merged[key] = Attrs(merged_attributes(earlier, value))
        elif not structural_equal(earlier, value):
            message = f"the attribute {key!r} is already {earlier!r:.60}"
            raise IRError("bad-attribute", message, "give each attribute once")
    return merged


def declared_type(value: object) -> Type | None:
    """The type of what a call such as `T.int64()` gives: a variable that is yet to get its name.
    None for any other value."""
    return value.ty if isinstance(value, Var) and not value.name else None


class Options(TypedDict, total=False):
    """What a decorator may be given."""

    name: str | None
    dialect: str | None
    check_well_formed: bool | None
    s_tir: bool | None
    is_stir: bool
    private: bool
    pure: bool
    persistent: bool
    add_root: bool
    hygienic: bool


class FunctionParser(Evaluator):
    """Reads one `def`: first `declare`, so that others can call it, and then `build`."""

    # How to read each class of statement. A subclass adds to a copy.
    statement_rules: ClassVar[dict[type, Callable[[Any, Any], None]]] = {
        syntax.Pass: lambda self, _: None,
        syntax.Nonlocal: lambda self, _: None,  # It only makes Python capture the names.
    }
    language: ClassVar[str]
    is_reading = True  # Or else Python is calling the forms, under an `IRBuilder`.

    def __init__(
        self,
        reading: Reading,
        scope: Scope,
        node: syntax.FunctionDef,
        module: IRModule,
        options: Options,
    ) -> None:
        super().__init__(reading, Scope(scope))
        self.node, self.module, self.options = node, module, options
        self.name = node.name if (name := options.get("name")) is None else name
        self.is_public = not options.get("private", False)
        checks = options.get("check_well_formed")
        self.checks = reading.checks if checks is None else checks
        self.params: list[Var] = []
        self.attrs: dict[str, object] = {}
        self.function_scope = self.scope
        self.symbols: dict[str, Var] = {}
        self.size_names: set[str] = set()  # The symbols that are declared with `is_size_var`.
        # How to read each function of the module whose body has not been begun, by name.
        self.unread: dict[str, Callable[[], None]] = {}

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

    def parameters(self) -> Iterator[tuple[str, Expression, Type]]:
        """Each parameter's name, annotation and type."""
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
            yield parameter.name, parameter.annotation, self.annotated_type(parameter.annotation)

    def declare_scalar_parameters(self) -> None:
        """A scalar parameter may be a dimension of the others, before it or after."""
        for parameter in self.node.parameters or ():
            if type(parameter.annotation) is syntax.Dotted:
                ty = self.annotated_type(parameter.annotation)
                if isinstance(ty, PrimType):
                    self.symbol(parameter.name, ty)

    def declarations(self) -> Iterator[tuple[str, str, bool]]:
        """For each `n = T.int64()` at the top of the body: the name, the dtype, and whether it is
        a size. The signature may use the variable first, and must already make it right."""
        text = self.reading.reader.source.text
        for statement in self.node.body:
            if type(statement) is syntax.Assign:
                targets, values = map(syntax.items_of, (statement.target, statement.value))
                for target, value in zip(targets, values):
                    if found := _DECLARATION.match(text, value.start):
                        yield syntax.name_of(target), found[1], found[2] in ("True", "1")

    def result_type(self) -> Type | None:
        """What the signature says after `->`."""
        if self.node.returns is None:
            return None
        written = self.evaluate(self.node.returns)
        return UNIT if written is None else self.type_of(self.node.returns, written)

    def annotated_type(self, annotation: Expression) -> Type:
        return self.type_of(annotation, self.evaluate(annotation))

    def type_of(self, annotation: Expression, value: object) -> Type:
        try:
            return as_type(value)
        except IRError as error:
            raise self.located(error, annotation) from None

    def symbol(self, name: str, dtype: str | Type = INT64) -> Var:
        """The function's symbolic variable `name`, made on first mention."""
        if name not in self.symbols:
            self.symbols[name] = Var(name, dtype, is_size=name in self.size_names)
        if not isinstance(self.scope[name], Namespace):  # A dimension may be called "R".
            self.function_scope.setdefault(name, self.symbols[name])
        return self.symbols[name]

    def dimension(self, text: str, dtype: DataType = INT64) -> Scalar:
        """The value of a dimension written as a string, whose names are symbolic variables."""
        text = unicodedata.normalize("NFKC", text)
        names = {name: self._named_size(name, dtype) for name in _SIZE_NAME.findall(text)}
        if self._names_read is not None:
            self._names_read.update(names)
        if text in names:
            return names[text]
        try:
            with self.inside(Scope(self.scope, names)):
                value = self.evaluate(self.reading.reader.expression(text, self.node.start))
        except ScriptError as error:
            reason = error.diagnostics[0]
            raise IRError(reason.code, f"in the dimension {text!r:.60}: {reason.message}") from None
        if not isinstance(value, Scalar):
            raise IRError("bad-dimension", f"a dimension is an integer, not {describe(value)}")
        return value

    def _named_size(self, name: str, dtype: DataType) -> Var:
        known = self.scope[name]
        is_outer = name not in self.symbols and is_prim(known)
        # As in Python, a name that the body declares is the function's own throughout.
        if is_outer and isinstance(known, Var) and all(name != d[0] for d in self.declarations()):
            return known
        return self.symbol(name, INT64 if isinstance(known, Symbol | Deferred | TypeVar) else dtype)

    def undefined(self, name: str) -> object:
        """A function of the module may be called by its bare name."""
        return self.module.get_global_var(name) if name in self.module else super().undefined(name)

    def add_attributes(self, attrs: object) -> None:
        if not isinstance(attrs, dict):
            raise IRError("bad-attribute", "attributes are a dict with strings for keys")
        if "global_symbol" in attrs and self.options.get("private"):
            raise IRError("bad-attribute", "a private function has no global_symbol")
        self.attrs = merged_attributes(self.attrs, attribute_map(attrs))

    def attributes(self) -> dict[str, object]:
        return {"global_symbol": self.name, **self.attrs} if self.is_public else self.attrs

    # Statements

    def run(self, statements: list[Statement]) -> None:
        if self.reading.recovery is None:
            return self._run(statements)
        for statement in statements:
            self.reading.recovery.attempt(self, statement, partial(self._run, [statement]))

    def _run(self, statements: list[Statement]) -> None:
        rules = self.statement_rules
        for statement in statements:
            try:
                rules.get(type(statement), FunctionParser._unsupported)(self, statement)
            except (ScriptError, InternalCompilerError):
                raise
            except Exception as error:
                raise self.located(error, statement) from error
            self.calls.clear()

    def assign(
        self, target: Expression, value: object, bind: Callable[[Expression, object], None]
    ) -> None:
        """Each part of a `meta_var` that is unpacked is one too."""
        if type(value) is MetaVar and isinstance(target, syntax.Tuple | syntax.List):
            value = [MetaVar(part) for part in self.unpacked(value.value)]
        super().assign(target, value, bind)

    def _unsupported(self, statement: Statement) -> None:
        if type(statement) is syntax.Unreadable:
            raise statement.error
        word = self.reading.reader.source.text[statement.start : statement.end].split()[0]
        raise IRError("unsupported", f"a {self.language} function cannot hold `{word}` here")

    def unroll(self, loop: syntax.For, items: object) -> None:
        """A `for` over Python's own values, which runs while the function is read."""
        for item in self.unpacked(items):
            limits.count_run(loop)
            self.assign(loop.target, item, self.define)
            self.run(loop.body)

    def expand(self, macro: Macro, arguments: dict[str, object]) -> object:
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

    def macro_result(self, value: object) -> object:
        return value


@cache
def outside_functions() -> FunctionParser:
    """Where a type written outside any function finds its names, so that "n" is one variable."""
    return FunctionParser(*no_source(), IRModule(), {})


def no_source() -> tuple[Reading, Scope, syntax.FunctionDef]:
    node = syntax.FunctionDef(0, 0, None, "", None, None, [])
    return Reading(Reader(new_source(""))), Scope(None, BUILTINS), node


class Macro(Closure):
    """A function whose body is pasted where it is called. Unless `is_hygienic` is off, its names
    mean what they do where it is defined."""

    def __init__(self, evaluator: Evaluator, node: syntax.FunctionDef, is_hygienic: bool) -> None:
        super().__init__(evaluator, node)
        self.node, self.is_hygienic = node, is_hygienic

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object]:
        """In a class of Python's, a macro is a method."""
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: object, **keywords: object) -> object:
        parser = _active.get()
        if parser is None:
            raise IRError("misplaced", f"the macro {self.node.name} can only be called in a script")
        return parser.expand(self, self.bound(args, keywords))
