"""The decorators that mark a definition, and the reading of what they mark."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack, cast

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Expression, Statement
from tvmscript.ir import late
from tvmscript.ir.core import BaseFunc, GlobalVar, attribute_map
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.global_infos import OPEN_MODULE
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import settle
from tvmscript.ir.scalars import describe
from tvmscript.parser import python_source
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.functions import FunctionParser, Macro, Options
from tvmscript.parser.namespaces import (
    BUILDER_ONLY,
    I,
    Namespace,
    R,
    T,
    UnknownNameError,
    in_ir,
    in_relax,
    in_tir,
    in_tvm,
)
from tvmscript.parser.scope import UNDEFINED, Scope


class Decorator:
    """Such as `R.function`. In a text it only says how to read the definition below it; applied
    by Python, it finds the definition's source and reads that."""

    def __init__(
        self,
        name: str,
        read: Callable[[Evaluator, syntax.Definition, Decorator], IRModule | BaseFunc | Macro],
        options: Options,
        parser: type[FunctionParser] | None = None,
    ) -> None:
        self.name, self.read, self.options, self.parser = name, read, options, parser

    def __call__(self, definition: object = None, **options: object) -> Any:
        for key in options.keys() - self.options.keys():
            hint = did_you_mean(key, self.options)
            raise IRError("unknown-argument", f"{self.name} has no option {key!r}", hint, key)
        for key, value in options.items():
            kind = str if key in ("name", "dialect") else bool
            if not isinstance(value, kind | None):
                message = f"{key} must be a {kind.__name__}, not {describe(value)}"
                raise IRError("argument-type", message, argument=key)
        given = cast(Options, {key: value for key, value in options.items() if value is not None})
        chosen = Decorator(self.name, self.read, self.options | given, self.parser)
        return chosen if definition is None else python_source.read(definition, chosen)

    def function_parser(
        self, outer: Evaluator, node: syntax.Definition, module: IRModule
    ) -> FunctionParser:
        if self.parser is None or type(node) is not syntax.FunctionDef:
            raise outer.error(node, "bad-decorator", f"{self.name} cannot mark this definition")
        return self.parser(outer.reading, outer.scope, node, module, self.options)


def decorator_of(evaluator: Evaluator, node: syntax.Definition) -> Decorator:
    """The one decorator of a definition that is ours to read."""
    if node.decorators is None or len(node.decorators) != 1:
        hint = "mark it with one of @R.function, @T.prim_func and @I.ir_module"
        raise evaluator.error(node, "bad-decorator", f"{node.name} needs one decorator", hint)
    found = evaluator.evaluate(node.decorators[0])
    if not isinstance(found, Decorator):
        raise evaluator.error(node.decorators[0], "bad-decorator", "this is not TVMScript's")
    return found


def mark_of(names: Scope, node: syntax.Definition) -> Decorator | None:
    """Our decorator that is applied first to `node`, without its options. None if `node` is other
    Python. A misspelled member of `I`, `R` or `T` counts, so that reading it finds the mistake."""
    root, *rest = syntax.path_of(node.decorators[-1]) or [""] if node.decorators else [""]
    if rest and rest[-1] in syntax.PYTHON_MARKS:
        return None
    found = names[root]
    for part in rest:
        try:
            found = found._find(part) if isinstance(found, Namespace) else None
        except UnknownNameError:
            return _MODULE if _is_language(found) else None
    if isinstance(found, Decorator):
        return found
    return _MODULE if _is_language(names[root]) else None


def _is_language(value: object) -> bool:
    return value is I or value is R or value is T


def read_marked(
    outer: Evaluator, node: syntax.Definition, is_nested: bool = False
) -> IRModule | BaseFunc | Macro:
    """What our decorator makes of `node`, before any of Python's that stand above it."""
    if node.decorators and not any(map(_looks_ours, node.decorators[:-1])):
        node = node.replace(decorators=node.decorators[-1:])

    def read(here: Evaluator) -> IRModule | BaseFunc | Macro:
        with here.locating(node), here.reading.dated_by(node if is_nested else None):
            decorator = decorator_of(here, node)
            return decorator.read(here, node, decorator)

    recovery = outer.reading.recovery
    return recovery.definition(outer, node, read) if recovery else read(outer)


def _looks_ours(decorator: Expression) -> bool:
    return syntax.is_mark(syntax.path_of(decorator))


def _declared(parser: FunctionParser) -> BaseFunc:
    with parser.locating(parser.node):
        return parser.declare()


def read_function(outer: Evaluator, node: syntax.Definition, decorator: Decorator) -> BaseFunc:
    with outer.reading.written_for(decorator.options["dialect"]):
        parser = decorator.function_parser(outer, node, IRModule())
        return _built(parser, _signature(parser))


def _signature(parser: FunctionParser) -> BaseFunc:
    recovery = parser.reading.recovery
    return recovery.declare(parser, _declared) if recovery else _declared(parser)


def _built(parser: FunctionParser, signature: BaseFunc) -> BaseFunc:
    recovery = parser.reading.recovery
    with parser.locating(parser.node):
        return recovery.build(parser, signature) if recovery else parser.build()


def function_decorator(
    name: str, parser: type[FunctionParser], /, **options: Unpack[Options]
) -> Decorator:
    """`name=` gives a function a name in its module that Python could not."""
    shared: Options = {"private": False, "check_well_formed": None, "name": None, "dialect": None}
    return Decorator(name, read_function, {**shared, **options}, parser)


def _read_macro(outer: Evaluator, node: syntax.Definition, decorator: Decorator) -> Macro:
    if type(node) is not syntax.FunctionDef:
        raise outer.error(node, "bad-decorator", "only a function can be a macro")
    return Macro(outer, node, decorator.options["hygienic"])


MACRO = Decorator("macro", _read_macro, {"hygienic": True})
in_relax("macro")(in_tir("macro", "inline")(MACRO))


def _read_jit(outer: Evaluator, node: syntax.Definition, decorator: Decorator) -> Macro:
    from tvmscript.parser.jit import Jit

    if type(node) is not syntax.FunctionDef:
        raise outer.error(node, "bad-decorator", "@T.jit marks a function")
    return Jit(outer, node, decorator.options)


_JIT: Options = {"private": False, "check_well_formed": None, "is_stir": False, "persistent": False}
in_tir("jit")(Decorator("T.jit", _read_jit, _JIT))
in_tir("constexpr")("constexpr")
in_tir("Optional")(lambda annotation: annotation)


class ModuleReference(Namespace):
    """What the name of a module's class means inside it."""

    def __init__(self, name: str, module: IRModule) -> None:
        super().__init__(name)
        self._module = module
        self._names: dict[str, str] = {}  # In the module, by the name in the class.

    def _find(self, name: str) -> object:
        if name in self._members:
            return self._members[name]
        if name not in self._names:
            hint = did_you_mean(name, self._names)
            raise IRError("unknown-function", f"the module has no function {name}", hint)
        return self._module.get_global_var(self._names[name])


class ModuleParser(Evaluator):
    """Reads a class. Every function is declared before any body, so their order is free."""

    def __init__(self, outer: Evaluator, node: syntax.ClassDef) -> None:
        super().__init__(outer.reading, Scope(outer.scope))
        self.node, self.module = node, IRModule(class_name=node.name)
        self.reference = self.scope[node.name] = ModuleReference(node.name, self.module)
        self._parsers: list[FunctionParser] = []
        self._reserved: set[str] = set()
        self._unread: dict[str, Callable[[], None]] = {}

    def read(self) -> IRModule:
        self.reading.phrases.clear()  # In another module, "cuda:0" may be another device.
        token = OPEN_MODULE.set(self.module)
        try:
            for statement in self.node.body:
                if self.reading.recovery:
                    self.reading.recovery.attempt(self, statement, partial(self._take, statement))
                else:
                    self._take(statement)
            # Relax checks its calls against the PrimFuncs, whose signatures their bodies complete.
            for parser in self._parsers:
                self.module[parser.name] = _signature(parser)
            for parser in self._parsers:
                if parser.language == "TIR":
                    self.module[parser.name] = _built(parser, self.module[parser.name])
            # As in TVM, a call sees the inferred type of an earlier function, and the stated one
            # of a later function.
            for parser in self._parsers:
                if parser.language != "TIR":
                    self._unread[parser.name] = partial(self._build, parser)
            for parser in self._parsers:
                if parser.name in self._unread:  # One that another returns has been read by now.
                    self._build(parser)
        finally:
            OPEN_MODULE.reset(token)
            self._unread.clear()
        return self.module

    def _build(self, parser: FunctionParser) -> None:
        del self._unread[parser.name]
        self.module[parser.name] = _built(parser, self.module[parser.name])

    def _take(self, statement: Statement) -> None:
        with self.locating(statement):
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        if type(statement) is syntax.FunctionDef:
            self._function(statement)
        elif type(statement) is syntax.Assign:
            if isinstance(statement.value, syntax.Assign):
                raise IRError("bad-target", "an assignment has one target")
            self.assign(statement.target, self.evaluate(statement.value), self._member)
        elif type(statement) is syntax.ExpressionStatement:
            if not isinstance(self.evaluate(statement.value), str | GlobalVar | None):
                raise IRError("unused-value", "this value is not used")
        elif type(statement) is syntax.Unreadable:
            raise statement.error
        elif type(statement) is not syntax.Pass:
            raise IRError("unsupported", "a module holds functions and their attributes")

    def _function(self, node: syntax.FunctionDef) -> None:
        decorator = decorator_of(self, node)
        if decorator.read is _read_macro:
            self.scope[node.name] = self.reference._members[node.name] = _read_macro(
                self, node, decorator
            )
            return
        if decorator.options.get("dialect"):
            raise IRError("misplaced", "a module has one dialect", "give it to @I.ir_module")
        parser = decorator.function_parser(self, node, self.module)
        self._reserve(node.name, parser.name)
        parser.unread = self._unread
        self._parsers.append(parser)

    def _member(self, target: Expression, value: object) -> None:
        # A function may have the name of a dimension, which the signatures must still see.
        name = syntax.name_of(target)
        if not isinstance(value, BaseFunc | GlobalVar) or self.scope[name] is UNDEFINED:
            self.define(target, value)
        if isinstance(value, BaseFunc):
            self._reserve(name, name)
            is_renamed = "global_symbol" in value.attrs
            self.module[name] = value.with_attr("global_symbol", name) if is_renamed else value
        else:
            self.reference._members[name] = value

    def _reserve(self, in_class: str, in_module: str) -> None:
        names = self.reference._names
        if in_class in names or in_module in self._reserved or in_module in self.module:
            raise IRError("duplicate-function", f"the module already has a function {in_module}")
        names[in_class] = in_module
        self._reserved.add(in_module)


def open_module(form: str) -> IRModule:
    """The module in whose class `form`, such as "I.module_attrs", is being used."""
    module = OPEN_MODULE.get()
    if module is None:
        if not python_source.in_module_class():
            raise IRError("misplaced", f"{form} can only be used inside an @I.ir_module")
        # Python runs the class before we read it, and what it computes there is not used.
        return IRModule()
    return module


def _read_module(outer: Evaluator, node: syntax.Definition, decorator: Decorator) -> IRModule:
    if type(node) is not syntax.ClassDef:
        raise outer.error(node, "bad-decorator", "@I.ir_module marks a class")
    reading, checks = outer.reading, outer.reading.checks
    reading.checks = checks and decorator.options["check_well_formed"] is not False
    try:
        with reading.written_for(decorator.options["dialect"]):
            return ModuleParser(outer, node).read()
    finally:
        reading.checks = checks


_MODULE = Decorator(
    "I.ir_module", _read_module, {"check_well_formed": None, "s_tir": False, "dialect": None}
)
in_ir("ir_module")(in_tvm("script.ir_module")(_MODULE))
I._leave_out("keeps Python inside a module, and a module here is data", "pyfunc")
I._leave_out(BUILDER_ONLY, "decl_function", "IRModuleFrame")


@in_relax("rewriter")
def rewriter(rewriter_mod: IRModule | type) -> late.PatternMatchingRewriter:
    """A rewriter that replaces what the function `pattern` computes by `replacement`."""
    mod = rewriter_mod if isinstance(rewriter_mod, IRModule) else _MODULE(rewriter_mod)
    return late.PatternMatchingRewriter.from_module(mod)


@in_ir("module_attrs")
def module_attrs(attrs: Mapping[str, object], allow_overwrite: bool = False) -> None:
    """Give the module attributes."""
    module = open_module("I.module_attrs")
    for key in () if allow_overwrite else module.attrs.keys() & attrs.keys():
        raise IRError("bad-attribute", f"the module already has an attribute {key!r}")
    settle(module, attrs=attribute_map({**module.attrs, **attrs}))


@in_ir("module_set_attr")
def module_set_attr(attr_key: str, attr_value: object, allow_overwrite: bool = False) -> None:
    """Give the module one attribute."""
    module_attrs({attr_key: attr_value}, allow_overwrite)


@in_ir("module_get_attr")
def module_get_attr(attr_key: str) -> object:
    """An attribute of the module, or None."""
    return open_module("I.module_get_attr").get_attr(attr_key)


@in_ir("lookup_name")
def lookup_name(name: str) -> bool:
    """Whether the module has a function called `name`."""
    return name in open_module("I.lookup_name")


@in_ir("def_function")
def def_function(func_name: str, func: BaseFunc) -> GlobalVar:
    """Add a ready function to the module, under any name."""
    module = open_module("I.def_function")
    if func_name in module:
        raise IRError("duplicate-function", f"the module already has a function {func_name}")
    module[func_name] = func
    return module.get_global_var(func_name)
