"""Reading a whole text: the definitions in it, and only as much of the rest as they use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.metadata.releases import LATEST
from tvmscript.parser import sandbox
from tvmscript.parser.dating import Age
from tvmscript.parser.definitions import MACRO, Decorator, mark_of
from tvmscript.parser.eras import OLD_PREFIXES, refuse_older_languages
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.reading import Reading, parsing
from tvmscript.parser.scope import Deferred, Scope
from tvmscript.parser.suites import Findings, Marked, Suite, failing

_FIRST_NAME = re.compile(r"(@?)\s*(\w*)")
# The end of a definition that has lost its indentation, or the mark of a merge conflict.
_NO_BANNER = r"""[)\]}"',]|<{7} \S+$"""
_OTHER_PYTHON = {
    "def", "class", "async", "if", "for", "while", "with", "try", "match", "del", "raise",
    "global", "import", "from", "assert", "type",
}  # fmt: skip
# An assignment with one of Python's forms that the grammar leaves out, such as `:=`.
_PYTHON_ASSIGNMENT = r"(?s)[\w., ]++(?::[^=\n]++)?=.*?(?:\{|:=|\dj\b|\bawait\b|lambda)"
LazyDefinition: TypeAlias = Deferred[IRModule | BaseFunc]


class Dating(NamedTuple):
    """A text is from a release between these two, and is read as the `latest` reads it. Each of
    `doubts` is a warning about a place where an earlier one would compute something else, or
    where a dump, which loads all the same, states a false type."""

    earliest: str
    latest: str
    doubts: list[Diagnostic]


class File:
    """A text. `definitions` has the modules and functions at its top level, by name.

    If `reading` has a recovery, a statement that fails is reported to it.
    """

    def __init__(
        self, reading: Reading, extra_vars: Mapping[str, object], dialect: str | None = None
    ) -> None:
        self.reading = reading
        self.definitions: dict[str, LazyDefinition] = {}
        self.written: dict[str, syntax.Definition] = {}  # The statement of each of `definitions`.
        # Every module and function of the top level, also those whose name is used again.
        self.all_definitions: list[tuple[syntax.Definition, LazyDefinition]] = []
        self.superseded: list[syntax.Definition] = []  # Those, and the top level's macros.
        self._findings = Findings(reading)
        builtins = Scope(
            None, sandbox.BUILTINS | OLD_PREFIXES if reading.is_dump else sandbox.BUILTINS
        )
        self._top = Suite(self._findings, builtins, builtins)
        for name, value in extra_vars.items():
            self._top.bind(name, _as_namespace(value))
        self._unreadable: list[ScriptError] = []
        self.statements = reading.reader.statements()
        refuse_older_languages(reading.reader, self.statements)
        reading.date(self.statements, dialect)
        for statement in self.statements:
            try:
                with self.evaluator().locating(statement):
                    self._take(statement)
            except ScriptError as error:
                if reading.recovery is None:
                    raise
                reading.recovery.report(error)
                for name in re.findall(r"(?m)^(?:def|class) +(\w+)", self._code(statement)):
                    self._top.bind(name, failing(error))

    def close(self) -> None:
        self.reading.close()

    def marked(self) -> list[Marked]:
        """The modules and functions at any depth, in the order of the text."""
        while self.reading.unvisited:
            self.reading.unvisited.pop()()
        return sorted(self._findings.marked, key=lambda each: each.node.start)

    def macros(self) -> list[syntax.Definition]:
        self.marked()
        return self._findings.macros

    def evaluator(self) -> Evaluator:
        """One that sees the names as they are at the end of the text."""
        return Evaluator(self.reading, Scope(self._top.names))

    def read(self, name: str | None = None) -> IRModule | BaseFunc:
        """The definition called `name`, or else the last one. One that is inside other Python is
        read only by its name, such as "make.kernel"."""
        is_here = name in self.definitions or (name is None and self.definitions)
        nested = {} if is_here else {each.name: each.value for each in self.marked()}
        if name in nested:
            return nested[name].get()
        if not self.definitions:
            if nested:
                message = "this text has its definitions inside other Python"
                raise self._at_start("no-definition", message, f"name one: {', '.join(nested)}")
            if self._unreadable:
                raise self._unreadable[0]
            hint = "mark one with @I.ir_module, @R.function or @T.prim_func"
            raise self._at_start("no-definition", "this text defines nothing", hint)
        if name is not None and name not in self.definitions:
            known = self.definitions | nested
            hint = did_you_mean(name, known) or f"it defines {', '.join(known)}"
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

    def _take(self, statement: Statement) -> None:
        if type(statement) is syntax.Unreadable and not self._is_python(statement):
            return
        if not isinstance(statement, syntax.Definition) or len(statement.decorators or ()) != 1:
            return self._top.take(statement)
        mark = mark_of(self._top.names, statement)
        self._top.take(statement)
        if mark is None:
            return
        if mark.read is MACRO.read:
            return self.superseded.append(statement)
        name, node, value = self._findings.marked[-1]
        self.all_definitions.append((node, value))
        if self.definitions.pop(name, None):
            self.superseded.append(self.written.pop(name))
        self.definitions[name], self.written[name] = value, node

    def is_ours(self, name: str) -> bool:
        return isinstance(self._top.names[name], Namespace | Decorator)

    def _code(self, node: Syntax) -> str:
        return self.reading.reader.source.text[node.start : node.end]

    def _first_name(self, offset: int) -> tuple[str, str]:
        found = _FIRST_NAME.match(self.reading.reader.source.text, offset)
        assert found is not None
        return found[1], found[2]

    def _is_python(self, statement: syntax.Unreadable) -> bool:
        """Whether what the grammar does not cover is other Python, or else such as a line of a log.
        If it may be part of a definition of ours, its error is raised."""
        at_sign, name = self._first_name(statement.start)
        code = self._code(statement)
        # A stray bracket or quote would swallow the definitions after it.
        hides_ours = any(
            self.is_ours(path.partition(".")[0]) and syntax.is_mark(path.split("."))
            for path in re.findall(r"(?m)^@([\w.]+)", code)
        )
        if hides_ours or not (at_sign or name or self._is_banner(statement)):
            raise statement.error
        if at_sign or name in _OTHER_PYTHON:
            return True
        if name != "metadata" and re.match(_PYTHON_ASSIGNMENT, code):
            return True
        self._unreadable.append(statement.error)
        if re.match(r"\w+\s*=", code):
            self._top.bind(name, failing(statement.error))
        return False

    def _is_banner(self, statement: Statement) -> bool:
        """Whether it is one whole line such as `[12:00:01] After FuseOps` or `=====`."""
        text = self.reading.reader.source.text
        line = self._code(statement).strip()
        starts_line = text[statement.start - 1 : statement.start] in ("", "\n")
        return starts_line and "\n" not in line and not re.match(_NO_BANNER, line)


def _as_namespace(value: object) -> object:
    """A module that a caller passes stands for what importing it in the text would give."""
    if type(value) is ModuleType:
        return sandbox.MODULES.get(value.__name__, value)
    return value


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
    with parsing():
        with closing(opened(text, filename, dialect, extra_vars, check_well_formed)) as file:
            definition = file.read(name)
        file.reading.warn_of_faults(stacklevel=2)
        del file  # Or the collector, once it is back, would go through the whole syntax tree.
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
    reading = Reading(Reader(new_source(text, filename), folds_calls=True), checks=checks)
    return File(reading, extra_vars or {}, dialect)


def date_source(text: str, *, filename: str = "<string>", dialect: str | None = None) -> Dating:
    """The releases that `text` may be from, and the places where it matters which."""
    with parsing(), closing(opened(text, filename, dialect)) as file:
        return file.dating()
