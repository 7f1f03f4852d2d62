"""Reading a whole text: the definitions in it, and only as much of the rest as they use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span, did_you_mean
from tvmscript.metadata.releases import LATEST
from tvmscript.parser import limits, sandbox
from tvmscript.parser.definitions import MACRO, Decorator, decorator_of
from tvmscript.parser.evaluator import Evaluator, Reading, parsing
from tvmscript.parser.functions import activated
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.releases.dating import Age
from tvmscript.parser.scope import Deferred, Scope

_FIRST_NAME = re.compile(r"(@?)\s*(\w*)")
_OTHER_PYTHON = {
    "def", "class", "async", "if", "for", "while", "with", "try", "match", "del", "raise",
    "global", "import", "from", "assert", "type",
}  # fmt: skip


class Dating(NamedTuple):
    """A text is from a release between these two, and is read as the `latest` reads it. Each of
    `doubts` is a warning about a place where an earlier one would compute something else, or
    where a dump, which loads all the same, states a false type."""

    earliest: str
    latest: str
    doubts: list[Diagnostic]


class File:
    """The outermost statements of a text. `definitions` has its modules and functions, by name."""

    def __init__(
        self, reading: Reading, extra_vars: Mapping[str, Any], dialect: str | None = None
    ) -> None:
        self.reading = reading
        self.definitions: dict[str, Deferred] = {}
        given = {name: _as_namespace(value) for name, value in extra_vars.items()}
        self._names = Scope(Scope(None, sandbox.BUILTINS), given)
        self._unreadable: list[ScriptError] = []
        self.statements = reading.reader.statements()
        self.written: dict[str, Syntax] = {}  # The statement of each of `definitions`.
        self.superseded: list[Syntax] = []  # Macros, and definitions whose name is used again.
        reading.date(self.statements, dialect)
        for statement in self.statements:
            try:
                self._take(statement)
            except IRError as error:
                raise Evaluator(reading, self._names).located(error, statement) from error

    def read(self, name: str | None = None) -> Any:
        """The definition called `name`, or else the last one."""
        if not self.definitions:
            if self._unreadable:
                raise self._unreadable[0]
            hint = "mark one with @I.ir_module, @R.function or @T.prim_func"
            raise self._at_start("no-definition", "this text defines nothing", hint)
        if name is not None and name not in self.definitions:
            hint = (
                did_you_mean(name, self.definitions) or f"it defines {', '.join(self.definitions)}"
            )
            raise self._at_start("no-definition", f"this text does not define {name}", hint)
        return self.definitions[name or next(reversed(self.definitions))].get()

    def dating(self) -> Dating:
        """This reads every definition, since it is their reading that raises doubts."""
        for definition in self.definitions.values():
            definition.get()
        doubts = sorted(self.reading.doubts.values(), key=lambda doubt: doubt.span.start)
        age = Age(LATEST) if self.reading.age.is_ours else self.reading.age
        return Dating(f"0.{age.earliest}", f"0.{age.latest}", doubts)

    def _at_start(self, code: str, message: str, hint: str) -> ScriptError:
        return ScriptError(
            [Diagnostic(code, message, Span(self.reading.reader.source, 0, 0), hint)]
        )

    def _bind(self, name: str, value: Any) -> None:
        """A name that is assigned again keeps its earlier value in what was written before."""
        if name in self._names:
            self._fork()
        self._names[name] = value

    def _fork(self) -> None:
        limits.spend(len(self._names))
        self._names = Scope(self._names.outer, self._names)

    def _take(self, statement: Syntax) -> None:
        kind, here = type(statement), Evaluator(self.reading, self._names)
        if kind in (syntax.FunctionDef, syntax.ClassDef):
            self._definition(here, statement)
        elif kind in (syntax.Import, syntax.ImportFrom):
            self._import(statement)
        elif kind is syntax.Unreadable:
            self._skip(statement)
        elif kind in (syntax.Assign, syntax.AnnotatedAssign, syntax.AugmentedAssign):
            names = _assigned_names(statement)
            if any(name in self._names for name in names):  # `n = n + 1` reads the earlier `n`.
                self._fork()
                for name in names:
                    self._names.pop(name, None)
            values = Deferred(partial(_assignment, here, statement))
            for name in names:
                self._bind(name, Deferred(lambda name=name: values.get()[name]))  # type: ignore[misc]
        else:
            for name in _assigned_names(statement):
                self._needs_python(name, "is set by Python's own control flow")

    def _definition(self, here: Evaluator, node: Syntax) -> None:
        roots = [self._first_name(decorator.start)[1] for decorator in node.decorators or ()]
        if not any(map(self._is_ours, roots)):
            return self._needs_python(node.name, "is a Python definition")
        decorator = decorator_of(here, node)
        value = Deferred(partial(decorator.read, here, node, decorator))
        self._bind(node.name, value)
        if decorator.read is MACRO.read:
            return self.superseded.append(node)
        if self.definitions.pop(node.name, None):
            self.superseded.append(self.written.pop(node.name))
        self.definitions[node.name], self.written[node.name] = value, node

    def _is_ours(self, name: str) -> bool:
        return isinstance(self._names[name], Namespace | Decorator)

    def _first_name(self, offset: int) -> tuple[str, str]:
        found = _FIRST_NAME.match(self.reading.reader.source.text, offset)
        assert found is not None
        return found[1], found[2]

    def _skip(self, statement: Syntax) -> None:
        """Pass over Python that the grammar does not cover, unless it is a definition of ours."""
        at_sign, name = self._first_name(statement.start)
        code = self.reading.reader.source.text[statement.start : statement.end]
        # A stray bracket or quote would swallow the definitions after it.
        hides_ours = any(map(self._is_ours, re.findall(r"(?m)^@(\w+)", code)))
        if hides_ours or (at_sign and self._is_ours(name)) or not (at_sign or name):
            raise statement.error
        if not at_sign and name not in _OTHER_PYTHON:
            self._unreadable.append(statement.error)
            if re.match(r"\w+\s*=", code):
                self._bind(name, Deferred(partial(_raise, statement.error)))

    def _import(self, statement: Syntax) -> None:
        base = [syntax.dotted(statement.path)] if type(statement) is syntax.ImportFrom else []
        for alias in statement.aliases:
            path = ".".join([*base, syntax.dotted(alias.path)]).split(".")
            if not base and alias.name is None:
                del path[1:]
            name = alias.name or path[-1]
            try:
                value = sandbox.MODULES[path[0]]
                for part in path[1:]:
                    value = value._find(part)
                self._bind(name, value)
            except (KeyError, AttributeError):
                if name not in self._names:
                    self._needs_python(name, f"comes from {path[0]}")

    def _needs_python(self, name: str, reason: str) -> None:
        hint = "import the file in Python, where the decorators can use it"
        error = IRError("needs-python", f"{name} {reason}, and a text is never executed", hint)
        self._bind(name, Deferred(partial(_raise, error)))


def _raise(error: Exception) -> None:
    raise error


def _as_namespace(value: Any) -> Any:
    """A module that a caller passes stands for what importing it in the text would give."""
    if type(value) is ModuleType:
        return sandbox.MODULES.get(value.__name__, value)
    return value


def _assigned_names(node: Syntax) -> list[str]:
    """The names that a statement, or a target of one, assigns to."""
    kind = type(node)
    if kind is syntax.Name:
        return [node.name]
    if kind in (syntax.Tuple, syntax.List):
        parts = node.items or []
    elif kind is syntax.Assign:
        parts = [node.target, *([node.value] if type(node.value) is syntax.Assign else [])]
    elif kind in (syntax.AnnotatedAssign, syntax.AugmentedAssign):
        parts = [node.target] if node.value else []
    elif kind is syntax.If and getattr(getattr(node.test, "left", None), "name", "") == "__name__":
        parts = []  # It does not run when the file is imported.
    elif kind in (syntax.If, syntax.For, syntax.While, syntax.With):
        parts = [*node.body, *(getattr(node, "otherwise", None) or ())]
    else:
        parts = [node.value] if kind is syntax.Starred else []
    return [name for part in parts for name in _assigned_names(part)]


def _assignment(outer: Evaluator, statement: Syntax) -> Scope:
    """The values that an assignment gives to its names."""
    here, targets, written = (
        Evaluator(outer.reading, Scope(outer.scope)),
        [statement.target],
        statement.value,
    )
    while type(written) is syntax.Assign:
        targets.append(written.target)
        written = written.value
    if type(statement) is syntax.AugmentedAssign:
        written = syntax.Binary(
            statement.start, statement.end, targets[0], statement.operator, written
        )
    with activated(None):  # It does not belong to the function that first uses it.
        value = here.evaluate(written)
    for target in targets:
        here.assign(target, value, here.define)
    return here.scope


def from_source(
    text: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    s_tir: bool = False,
    *,
    name: str | None = None,
    filename: str = "<string>",
    dialect: str | None = None,
) -> Any:
    """The module or function that `text` defines. The text is read, never executed.

    If it has several definitions, this is the one called `name`, or else the last. `extra_vars`
    gives it further names to use, and `filename` is for error messages. `s_tir` is taken for
    TVM's sake; each function's own decorator decides. The text is dated by what is in it, unless
    `dialect`, from "0.19" to "0.27", names the release of TVM that it was written for.
    """
    with parsing():
        file = opened(text, filename, dialect, extra_vars, check_well_formed)
        definition = file.read(name)
    file.reading.warn_of_faults(stacklevel=2)
    return definition


def opened(
    text: str,
    filename: str,
    dialect: str | None = None,
    extra_vars: Mapping[str, Any] | None = None,
    checks: bool = True,
) -> File:
    if not isinstance(text, str):
        raise IRError("not-text", f"from_source reads a str, not a {type(text).__name__}")
    reading = Reading(Reader(new_source(text, filename)), checks=checks)
    return File(reading, extra_vars or {}, dialect)


def date_source(text: str, *, filename: str = "<string>", dialect: str | None = None) -> Dating:
    """The releases that `text` may be from, and the places where it matters which."""
    with parsing():
        return opened(text, filename, dialect).dating()
