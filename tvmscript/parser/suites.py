"""The names that the Python around definitions binds, and the definitions at any depth in it.

Nothing is worked out until a definition uses it. A name whose value only running the Python could
give stands for the error `needs-python`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.parser import limits, sandbox
from tvmscript.parser.definitions import MACRO, Decorator, mark_of, read_marked
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.functions import activated
from tvmscript.parser.helpers import Helper
from tvmscript.parser.namespaces import Namespace, UnknownNameError
from tvmscript.parser.reading import Reading
from tvmscript.parser.scope import UNDEFINED, Deferred, Scope

_BY_CONTROL_FLOW = "is set by Python's own control flow"
_DECLARED_OUTER = r"(?m)^[ \t]*(?:global|nonlocal) ([\w, ]+)$"
_MUTATED = (
    r"(?<![\w.])(\w++)(?:\[[^\]\n]*+\])*+"
    r"(?:(?<=\]) *[-+*]?=(?!=)"
    r"|\.(?:append|extend|insert|pop|remove|clear|sort|reverse|update|setdefault)\()"
)


class Marked(NamedTuple):
    """A module or a function. `name` starts with those of the Python definitions around it."""

    name: str
    node: syntax.Definition
    value: Deferred[IRModule | BaseFunc]


class Findings:
    """What the suites of one text share."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.marked: list[Marked] = []
        self.macros: list[syntax.Definition] = []

    def scope(self, outer: Scope | None, names: Mapping[str, object] = {}) -> Scope:
        self.reading.scopes.append(scope := Scope(outer, names))
        return scope


class Suite:
    """Statements that Python would run in order. `names` is what the next one would see.

    A function runs at some later time, so it sees `lasting`, where a name that is bound twice has
    no known value.
    """

    def __init__(
        self, findings: Findings, outer: Scope, lasting: Scope, prefix: str | None = None
    ) -> None:
        """`prefix` goes before the names of definitions. It is None at the top level."""
        self.findings, self.prefix = findings, prefix
        self.names, self.lasting = findings.scope(outer), findings.scope(lasting)
        self._seen_by_functions = self.lasting
        self._guarded: dict[str, object] = {}  # Values that are unknown if they are mutable.
        self._rebound, self._mutated = set[str](), set[str]()  # By the functions defined here.
        self._functions: list[syntax.Definition] = []  # Those not yet searched for that.

    def take(self, statement: Statement) -> None:
        here = Evaluator(self.findings.reading, self.names)
        if isinstance(statement, syntax.Definition):
            self._definition(here, statement)
        elif isinstance(statement, syntax.Import | syntax.ImportFrom):
            self._import(statement)
        elif isinstance(statement, syntax.Assignment):
            self._assignment(here, statement)
        elif type(statement) is syntax.ExpressionStatement:
            self._changed(statement.value)
        elif type(statement) is syntax.With:
            for context in statement.contexts:
                self._unknown(context.target)
            self._take_all(statement.body)
        elif isinstance(statement, syntax.For | syntax.While):
            self._loop(statement)
        elif type(statement) is syntax.If:
            self._branches(here, statement)
        elif type(statement) is syntax.Unreadable:
            for name in statement.names:
                if name not in ("I", "R", "T"):
                    self.bind(name, unknown(name, "is set by Python that is not interpreted"))
            self._branches(here, statement)

    def _take_all(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self.take(statement)

    def bind(self, name: str, value: object) -> None:
        """A name that is assigned again keeps its earlier value in what was written before."""
        if self.names[name] is not UNDEFINED:
            self._fork()
        self.names[name] = value
        if self.lasting.setdefault(name, value) is not value:
            self.lasting[name] = unknown(name, "has several values in turn")

    def _fork(self) -> None:
        limits.spend(len(self.names))
        self.names = self.findings.scope(self.names.outer, self.names)

    def _unknown(self, target: Syntax | None) -> None:
        for name in syntax.bound_names(target):
            self.bind(name, unknown(name, _BY_CONTROL_FLOW))

    # Assignments and imports

    def _assignment(self, here: Evaluator, statement: syntax.Assignment) -> None:
        self._changed(statement.target)
        values = Deferred(partial(_assigned_values, here, statement))
        for name in syntax.bound_names(statement):
            self.bind(name, Deferred(partial(self._value_of, name, values)))

    def _value_of(self, name: str, values: Deferred[Scope]) -> object:
        value = values.get()[name]
        while self._functions:
            self._note_changes(self._functions.pop())
        is_mutable = isinstance(value, list | dict)
        if name in self._rebound or (is_mutable and name in self._mutated):
            raise sandbox.needs_python(f"a Python function may change {name}")
        return value

    def _note_changes(self, node: syntax.Definition) -> None:
        """Any call of a Python function may change what its body changes."""
        code = self.findings.reading.reader.source.text[node.start : node.end]
        for found in re.finditer(_DECLARED_OUTER, code):
            at = node.start + found.start(1)  # In a definition of ours, it changes nothing.
            if not any(each.start <= at < each.end for each in syntax.marked_definitions([node])):
                self._rebound.update(re.findall(r"\w+", found[1]))
        if mutated := set(re.findall(_MUTATED, code)):
            own = {each.name for each in getattr(node, "parameters", None) or ()}
            own.update(name for each in node.body for name in syntax.bound_names(each))
            self._mutated |= mutated - own

    def _changed(self, node: Syntax) -> None:
        """After `sizes.append(4)`, `sizes[0] = 4` or `extend(sizes)`, the list may no longer be
        what was assigned."""
        if type(node) is syntax.Call and syntax.name_of(node.callee) not in ("", "print"):
            for given in node.arguments or ():
                self._guard(given.value if type(given) is syntax.Keyword else given)
        node = node.callee if type(node) is syntax.Call else node
        if type(node) is not syntax.Name:
            self._guard(node)

    def _guard(self, node: Syntax) -> None:
        while isinstance(node, syntax.Subscript | syntax.Attribute):
            node = node.value
        for name in syntax.path_of(node)[:1]:
            before = self.names[name]
            if type(before) is Deferred and before is not self._guarded.get(name):
                self._fork()
                value = self._guarded[name] = Deferred(partial(_unless_mutable, name, before))
                if self.lasting[name] is before:
                    self.lasting[name] = value
                self.names[name] = value

    def _import(self, statement: syntax.Import | syntax.ImportFrom) -> None:
        base = [syntax.dotted(statement.path)] if type(statement) is syntax.ImportFrom else []
        for alias in statement.aliases:
            path = ".".join([*base, syntax.dotted(alias.path)]).split(".")
            if not base and alias.name is None:
                del path[1:]
            name = alias.name or path[-1]
            value = _imported(path)
            if value is not None:
                self.bind(name, value)
            elif name not in self.names:
                self.bind(name, unknown(name, f"comes from {path[0]}"))

    # Control flow

    def _inner(self, block: Sequence[Statement], unknowns: Sequence[str] = ()) -> Scope:
        """The names that a block binds, if it runs."""
        inner = Suite(self.findings, self.names, self._seen_by_functions, self.prefix or "")
        for name in unknowns:
            inner.bind(name, unknown(name, _BY_CONTROL_FLOW))
        inner._take_all(block)
        return inner.names

    def _loop(self, loop: syntax.For | syntax.While) -> None:
        # From the second round on, what the body binds has changed before the body starts.
        for name in self._inner(loop.body, syntax.bound_names(loop)):
            self.bind(name, unknown(name, _BY_CONTROL_FLOW))

    def _branches(self, here: Evaluator, statement: syntax.If | syntax.Unreadable) -> None:
        outcomes = [self._inner(block) for block in syntax.blocks_of(statement)]
        if type(statement) is syntax.If and _is_main_guard(statement):
            del outcomes[0]
        for name in {name: None for outcome in outcomes for name in outcome}:
            values = [outcome[name] for outcome in outcomes] + [self.names[name]]
            # Where our names are imported in one of several ways, any of them will do.
            value: object = next((v for v in values if isinstance(v, Namespace | Decorator)), None)
            if value is None and type(statement) is syntax.If and not _is_main_guard(statement):
                value = Deferred(partial(_chosen, name, here, statement.test, *values[:2]))
            self.bind(name, unknown(name, _BY_CONTROL_FLOW) if value is None else value)

    # Definitions

    def _definition(self, here: Evaluator, node: syntax.Definition) -> None:
        title = f"{self.prefix or ''}{node.name}"
        value: object = None
        if (mark := mark_of(self.names, node)) is None:
            self._functions.append(node)
            here.reading.unvisited.append(partial(self._visit, node, self.names, f"{title}."))
            if type(node) is syntax.FunctionDef and not node.decorators:
                value = Deferred(partial(Helper, here, node, self._seen_by_functions))
        elif mark.read is MACRO.read:
            value = Deferred(partial(read_marked, here, node))
            self.findings.macros.append(node)
        else:
            is_plain = self.prefix is None and len(node.decorators or ()) == 1
            value = made = Deferred(partial(_module_or_function, here, node, not is_plain))
            self.findings.marked.append(Marked(title, node, made))
        if value is None or len(node.decorators or ()) > 1:
            value = unknown(node.name, "is a Python definition")
        self.bind(node.name, value)

    def _visit(self, node: syntax.Definition, names: Scope, prefix: str) -> None:
        """Take the body of a function or a class of Python's, if there is TVMScript in it."""
        reading = self.findings.reading
        if reading.reader.source.text.find("@", node.body[0].start, node.end) < 0:
            return
        if type(node) is syntax.ClassDef:
            inner = Suite(self.findings, names, self._seen_by_functions, prefix)
            inner._seen_by_functions = self._seen_by_functions  # A method skips its class's names.
        else:
            inner = Suite(self.findings, self._seen_by_functions, self._seen_by_functions, prefix)
            for parameter in getattr(node, "parameters", None) or ():
                inner.bind(parameter.name, unknown(parameter.name, f"is given to {node.name}"))
        inner._take_all(node.body)


def unknown(name: str, reason: str) -> Deferred[NoReturn]:
    return failing(sandbox.needs_python(f"{name} {reason}"))


def failing(error: Exception) -> Deferred[NoReturn]:
    return Deferred(partial(_raise, error))


def _raise(error: Exception) -> NoReturn:
    raise error


def _module_or_function(
    here: Evaluator, node: syntax.Definition, is_nested: bool
) -> IRModule | BaseFunc:
    made = read_marked(here, node, is_nested)
    assert isinstance(made, IRModule | BaseFunc)
    return made


def _unless_mutable(name: str, before: Deferred[object]) -> object:
    if isinstance(value := before.get(), list | dict):
        raise sandbox.needs_python(f"{name} is changed in place")
    return value


def _chosen(
    name: str, here: Evaluator, test: syntax.Expression, then: object, otherwise: object
) -> object:
    with activated(None):
        value = then if here.truth(here.evaluate(test)) else otherwise
    if value is UNDEFINED:
        raise IRError("undefined-name", f"{name} is set only in a branch that is not taken")
    return value.get() if type(value) is Deferred else value


def _imported(path: list[str]) -> object | None:
    """What importing `path` stands for, or None if a text cannot reach it."""
    value: object = sandbox.MODULES.get(path[0])
    try:
        for part in path[1:]:
            value = value._find(part) if isinstance(value, Namespace) else None
    except UnknownNameError:
        return None
    return value


def _is_main_guard(branch: syntax.If) -> bool:
    """`if __name__ == ...:` does not run when the file is imported."""
    test = branch.test
    return isinstance(test, syntax.Infix) and syntax.name_of(test.left) == "__name__"


def _assigned_values(outer: Evaluator, statement: syntax.Assignment) -> Scope:
    here = Evaluator(outer.reading, Scope(outer.scope))
    with activated(None):  # It does not belong to the function that first uses it.
        here.run_assignment(statement, here.define)
    return here.scope
