"""Reading a whole text: the definitions in it, and only as much of the rest as they use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, NoReturn, TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.metadata.releases import LATEST
from tvmscript.parser import limits, sandbox
from tvmscript.parser.dating import Age
from tvmscript.parser.definitions import MACRO, Decorator, decorator_of
from tvmscript.parser.evaluator import Evaluator, Reading, parsing
from tvmscript.parser.functions import Macro, activated
from tvmscript.parser.namespaces import Namespace, UnknownNameError
from tvmscript.parser.scope import Deferred, Scope

_FIRST_NAME = re.compile(r"(@?)\s*(\w*)")
# The end of a definition that has lost its indentation, or the mark of a merge conflict.
_NO_BANNER = re.compile(r"""[)\]}"',]|<{7} \S+$""")
_OTHER_PYTHON = {
    "def", "class", "async", "if", "for", "while", "with", "try", "match", "del", "raise",
    "global", "import", "from", "assert", "type",
}  # fmt: skip
LazyDefinition: TypeAlias = Deferred[IRModule | BaseFunc]


class Dating(NamedTuple):
    """A text is from a release between these two, and is read as the `latest` reads it. Each of
    `doubts` is a warning about a place where an earlier one would compute something else, or
    where a dump, which loads all the same, states a false type."""

    earliest: str
    latest: str
    doubts: list[Diagnostic]


class File:
    """The outermost statements of a text. `definitions` has its modules and functions, by name.

    If `reading` has a recovery, a statement that fails is reported to it and added to `failed`.
    """

    def __init__(
        self, reading: Reading, extra_vars: Mapping[str, object], dialect: str | None = None
    ) -> None:
        self.reading = reading
        self.definitions: dict[str, LazyDefinition] = {}
        # Every module and function in order, also those whose name is used again.
        self.all_definitions: list[tuple[syntax.Definition, LazyDefinition]] = []
        self.failed: list[Statement] = []
        given = {name: _as_namespace(value) for name, value in extra_vars.items()}
        self._names = Scope(Scope(None, sandbox.BUILTINS), given)
        self._scopes = [self._names]
        self._unreadable: list[ScriptError] = []
        self.statements = reading.reader.statements()
        self.written: dict[str, syntax.Definition] = {}  # The statement of each of `definitions`.
        self.superseded: list[
            syntax.Definition
        ] = []  # Macros, and definitions whose name is used again.
        reading.date(self.statements, dialect)
        for statement in self.statements:
            try:
                self._take(statement)
            except ScriptError as error:
                if reading.recovery is None:
                    raise
                reading.recovery.report(error)
                self.failed.append(statement)
                for name in re.findall(r"(?m)^(?:def|class) +(\w+)", self._code(statement)):
                    self._bind(name, Deferred(partial(_raise, error)))

    def close(self) -> None:
        """Clear the scopes. They and their values form cycles, which would keep a dropped module's
        weights in memory, and their file open, until the collector next ran."""
        for scope in self._scopes:
            scope.clear()
        self.reading.close()

    def evaluator(self) -> Evaluator:
        """One that sees the names as they are at the end of the text."""
        return Evaluator(self.reading, Scope(self._names))

    def read(self, name: str | None = None) -> IRModule | BaseFunc:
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

    def _bind(self, name: str, value: object) -> None:
        """A name that is assigned again keeps its earlier value in what was written before."""
        if name in self._names:
            self._fork()
        self._names[name] = value

    def _fork(self) -> None:
        limits.spend(len(self._names))
        self._names = Scope(self._names.outer, self._names)
        self._scopes.append(self._names)

    def _take(self, statement: Statement) -> None:
        here = Evaluator(self.reading, self._names)
        with here.locating(statement):
            self._statement(here, statement)

    def _statement(self, here: Evaluator, statement: Statement) -> None:
        if isinstance(statement, syntax.Definition):
            self._definition(here, statement)
        elif isinstance(statement, syntax.Import | syntax.ImportFrom):
            self._import(statement)
        elif isinstance(statement, syntax.Unreadable):
            self._skip(statement)
        elif isinstance(statement, syntax.Assignment):
            names = _assigned_names(statement)
            if any(name in self._names for name in names):  # `n = n + 1` reads the earlier `n`.
                self._fork()
                for name in names:
                    self._names.pop(name, None)
            values = Deferred(partial(_assignment, here, statement))
            for name in names:
                self._bind(name, Deferred(partial(_value_of, name, values)))
        else:
            for name in _assigned_names(statement):
                self._needs_python(name, "is set by Python's own control flow")

    def _definition(self, here: Evaluator, node: syntax.Definition) -> None:
        roots = [self._first_name(decorator.start)[1] for decorator in node.decorators or ()]
        if not any(map(self._is_ours, roots)):
            return self._needs_python(node.name, "is a Python definition")
        decorator = decorator_of(here, node)
        if decorator.read is MACRO.read:
            self._bind(node.name, Deferred(partial(MACRO.read, here, node, decorator)))
            return self.superseded.append(node)
        value = Deferred(partial(_definition, here, node, decorator))
        self._bind(node.name, value)
        self.all_definitions.append((node, value))
        if self.definitions.pop(node.name, None):
            self.superseded.append(self.written.pop(node.name))
        self.definitions[node.name], self.written[node.name] = value, node

    def _is_ours(self, name: str) -> bool:
        return isinstance(self._names[name], Namespace | Decorator)

    def _code(self, node: Syntax) -> str:
        return self.reading.reader.source.text[node.start : node.end]

    def _first_name(self, offset: int) -> tuple[str, str]:
        found = _FIRST_NAME.match(self.reading.reader.source.text, offset)
        assert found is not None
        return found[1], found[2]

    def _skip(self, statement: syntax.Unreadable) -> None:
        """Pass over what the grammar does not cover, such as other Python or a line of a log,
        unless it may be part of a definition of ours."""
        at_sign, name = self._first_name(statement.start)
        code = self._code(statement)
        # A stray bracket or quote would swallow the definitions after it.
        hides_ours = any(map(self._is_ours, re.findall(r"(?m)^@(\w+)", code)))
        is_fragment = not (at_sign or name or self._is_banner(statement))
        if hides_ours or is_fragment or (at_sign and self._is_ours(name)):
            raise statement.error
        if not at_sign and name not in _OTHER_PYTHON:
            self._unreadable.append(statement.error)
            if re.match(r"\w+\s*=", code):
                self._bind(name, Deferred(partial(_raise, statement.error)))

    def _is_banner(self, statement: Statement) -> bool:
        """Whether it is one whole line such as `[12:00:01] After FuseOps` or `=====`."""
        text = self.reading.reader.source.text
        line = self._code(statement).strip()
        starts_line = text[statement.start - 1 : statement.start] in ("", "\n")
        return starts_line and "\n" not in line and not _NO_BANNER.match(line)

    def _import(self, statement: syntax.Import | syntax.ImportFrom) -> None:
        base = [syntax.dotted(statement.path)] if type(statement) is syntax.ImportFrom else []
        for alias in statement.aliases:
            path = ".".join([*base, syntax.dotted(alias.path)]).split(".")
            if not base and alias.name is None:
                del path[1:]
            name = alias.name or path[-1]
            value = _imported(path)
            if value is not None:
                self._bind(name, value)
            elif name not in self._names:
                self._needs_python(name, f"comes from {path[0]}")

    def _needs_python(self, name: str, reason: str) -> None:
        hint = "import the file in Python, where the decorators can use it"
        error = IRError("needs-python", f"{name} {reason}, and a text is never executed", hint)
        self._bind(name, Deferred(partial(_raise, error)))


def _raise(error: Exception) -> NoReturn:
    raise error


def _definition(here: Evaluator, node: syntax.Definition, mark: Decorator) -> IRModule | BaseFunc:
    made = mark.read(here, node, mark)
    assert not isinstance(made, Macro)
    return made


def _value_of(name: str, values: Deferred[Scope]) -> object:
    return values.get()[name]


def _imported(path: list[str]) -> object | None:
    """What importing `path` stands for, or None if a text cannot reach it."""
    value: object = sandbox.MODULES.get(path[0])
    try:
        for part in path[1:]:
            value = value._find(part) if isinstance(value, Namespace) else None
    except UnknownNameError:
        return None
    return value


def _as_namespace(value: object) -> object:
    """A module that a caller passes stands for what importing it in the text would give."""
    if type(value) is ModuleType:
        return sandbox.MODULES.get(value.__name__, value)
    return value


def _assigned_names(node: Syntax) -> list[str]:
    """The names that a statement, or a target of one, assigns to."""
    if isinstance(node, syntax.Name):
        return [node.name]
    parts: Sequence[Syntax] = []
    if isinstance(node, syntax.Tuple | syntax.List):
        parts = syntax.items_of(node)
    elif isinstance(node, syntax.Starred):
        parts = [node.value]
    elif isinstance(node, syntax.Assign) and isinstance(node.value, syntax.Assign):
        parts = [node.target, node.value]
    elif isinstance(node, syntax.Assignment):
        parts = [node.target] if node.value else []
    elif not _is_main_guard(node):
        parts = [statement for block in syntax.blocks_of(node) for statement in block]
    return [name for part in parts for name in _assigned_names(part)]


def _is_main_guard(node: Syntax) -> bool:
    """`if __name__ == ...:` does not run when the file is imported."""
    test = node.test if isinstance(node, syntax.If) else None
    return isinstance(test, syntax.Infix) and syntax.name_of(test.left) == "__name__"


def _assignment(outer: Evaluator, statement: syntax.Assignment) -> Scope:
    """The values that an assignment gives to its names."""
    if isinstance(statement, syntax.AugmentedAssign):
        statement = statement.expanded()
    here = Evaluator(outer.reading, Scope(outer.scope))
    targets, written = [statement.target], statement.value
    while isinstance(written, syntax.Assign):
        targets.append(written.target)
        written = written.value
    with activated(None):  # It does not belong to the function that first uses it.
        value = written and here.evaluate(written)
    for target in targets:
        here.assign(target, value, here.define)
    return here.scope


def from_source(
    text: str,
    extra_vars: Mapping[str, object] | None = None,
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
    with parsing(), closing(opened(text, filename, dialect, extra_vars, check_well_formed)) as file:
        definition = file.read(name)
    file.reading.warn_of_faults(stacklevel=2)
    return definition


def opened(
    text: str,
    filename: str,
    dialect: str | None = None,
    extra_vars: Mapping[str, object] | None = None,
    checks: bool = True,
) -> File:
    if not isinstance(text, str):
        raise IRError("not-text", f"from_source reads a str, not a {type(text).__name__}")
    reading = Reading(Reader(new_source(text, filename)), checks=checks)
    return File(reading, extra_vars or {}, dialect)


def date_source(text: str, *, filename: str = "<string>", dialect: str | None = None) -> Dating:
    """The releases that `text` may be from, and the places where it matters which."""
    with parsing(), closing(opened(text, filename, dialect)) as file:
        return file.dating()
