"""The state of one file's upgrade: where it comes from, its edits, and what is left to a person."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Expression, Syntax
from tvmscript.ir.errors import Diagnostic, ScriptError, Source, Span
from tvmscript.parser.dating import Age, age_of
from tvmscript.tools.checking import examine
from tvmscript.tools.documents import Document
from tvmscript.tools.upgrading.patch import Patch
from tvmscript.tools.upgrading.sites import Frame, Site, imported, sites_of

S = TypeVar("S", bound=Syntax)
# A phrase with none of these is a plain type or literal, which no release has changed.
_MAY_CHANGE = re.compile(
    r"_float8|\b(?!dtype|ndim|shape)\w+ *=|\.(?!Tensor|int\d|float\d)[^\W\d].*\)"
)
_TIR = re.compile(r"tvm\.(?:script\.(?:parser\.|ir_builder\.)?)?(tirx?)\b")
_OLD_FORMS = {"T.block", "T.block_attr", "T.allocate", "T.allocate_const", "T.LetStmt"}
_NEW_FORMS = {"T.sblock", "T.sblock_attr", "T.sblock_alloc_buffer"}


class Port:
    """`source` is the release that the user named, if any; `target` is the one to write for.

    `findings` lists what was not ported. With any of `obstacles`, the file must stay as it is.
    """

    def __init__(self, text: Source, source: int | None, target: int) -> None:
        self.reader, self.source, self.target = Reader(text), source, target
        self.statements = self.reader.statements()
        self.patch = Patch(self.reader)
        self.sites = sites_of(self.reader, self.statements, _MAY_CHANGE)
        self.findings: list[Diagnostic] = []
        self.obstacles: list[Diagnostic] = []
        self.roundings: list[Syntax] = []  # The names of calls whose ties have changed.
        self.added_imports: set[tuple[int, str]] = set()
        self.handled: set[int] = set()  # The calls that a rule for statements has ported.
        self._by_kind = defaultdict[type, list[Site]](list)
        for site in self.sites:
            self._by_kind[type(site.node)].append(site)
        self._ages: dict[int, Age] = {}
        self.age = self._date()
        if self.age.earliest > target:
            message = f"this is already written for TVM 0.{self.age.earliest} or later"
            hint = "`tvmscript convert` goes back to an earlier release"
            self.obstacles.append(Diagnostic("too-new", message, Span(text, 0, 0), hint))

    @cached_property
    def bound_names(self) -> set[str]:
        """Those that any scope of the file binds."""
        scopes = {id(each): each for site in self.sites for each in site.frame.scope.maps[:1]}
        return {name for scope in scopes.values() for name in scope}

    @cached_property
    def own_attributes(self) -> set[str]:
        """The fields and methods of the file's classes."""
        names = set()
        for node, parent, _ in self.sites:
            path = syntax.path_of(node.target) if isinstance(node, syntax.Assignment) else []
            path = [node.name] if type(node) is syntax.FunctionDef else path
            if type(parent) is syntax.ClassDef or path[:-1] in (["self"], ["cls"]):
                names.update(path[-1:])
        return names

    @cached_property
    def values(self) -> dict[tuple[int, int], object]:
        """Those of the old text's expressions that can be read, by their offsets."""
        found: dict[tuple[int, int], object] = {}
        release = f"0.{self.age_of(None).latest}"
        examine(Document(self.reader.source.text, dialect=release), values=found)
        return found

    @cached_property
    def imports_us(self) -> bool:
        return any(path.partition(".")[0] == "tvmscript" for path in self._paths())

    def each(self, kind: type[S]) -> Iterator[tuple[S, Site]]:
        return ((site.node, site) for site in self._by_kind[kind] if isinstance(site.node, kind))

    # Releases

    def _date(self) -> Age:
        """A file may be half ported, so a PrimFunc's own spellings count for more than the rest."""
        age = Age()
        with suppress(ScriptError):
            marked = list(syntax.marked_definitions(self.statements))
            age = age_of(self.reader, self.statements, None, True, False, marked)
        packages = {found[1] for path in self._paths() if (found := _TIR.match(path))}
        if packages == {"tir"}:
            age = Age(min(age.earliest, 23), min(age.latest, 23))
        elif packages == {"tirx"}:
            age = Age(max(age.earliest, 24), max(age.latest, 24))
        for call, (_, _, frame) in self.each(syntax.Call):
            member, key = frame.member(call), id(frame.definition)
            if member == "T.prim_func" and argument(call, "s_tir"):
                self._ages[key] = Age(max(age.earliest, 25), max(age.latest, 25))
                age = self._ages[key] if packages != {"tir"} else age
            elif member in _OLD_FORMS and frame.definition:
                self._ages.setdefault(key, Age(latest=min(age.latest, 23)))
            elif member in _NEW_FORMS and frame.definition and _is_kernel(frame):
                self._ages.setdefault(key, Age(24, 24))
        return age

    def _paths(self) -> Iterator[str]:
        for alias, (_, statement, _) in self.each(syntax.Alias):
            assert isinstance(statement, syntax.Import | syntax.ImportFrom)
            yield imported(statement, alias)
        for node, site in self.each(syntax.Dotted):
            if node.path[0] != "T":
                yield site.frame.path(node)

    def age_of(self, definition: syntax.Definition | None) -> Age:
        """The text overrules the user, so that what has been upgraded is not upgraded again."""
        earliest, latest, *_ = self._ages.get(id(definition), self.age)
        if self.source is not None:
            earliest = latest = min(max(self.source, earliest), latest)
        return Age(earliest, min(latest, max(self.target, earliest)))

    def crosses(self, release: int, frame: Frame) -> bool:
        """Whether code in `frame` is from before `release`, and is to be read by it or a later."""
        return self.age_of(frame.definition).latest < release <= self.target

    def changes_meaning(self, release: int, site: Site, difference: str) -> bool:
        """As `crosses`, for a text that is valid either way. Upgrading removes the evidence of a
        file's age, so a doubt must be settled first."""
        age = self.age_of(site.frame.definition)
        if age.earliest < release <= age.latest:
            hint = f"say which release it is from: --from 0.{release - 1}, or --from 0.{release}"
            message = f"{difference} before 0.{release}, and nothing dates this text"
            self.obstacles.append(Diagnostic("undated", message, self.span(site.node), hint))
        return self.crosses(release, site.frame)

    # What is left

    def span(self, node: Syntax) -> Span:
        return Span(self.reader.source, node.start, self.patch.end(node))

    def leave(self, node: Syntax, message: str, hint: str | None = None) -> None:
        self.findings.append(Diagnostic("not-ported", message, self.span(node), hint))

    def lacks(self, node: Syntax, construct: str, hint: str | None = None) -> None:
        self.leave(node, f"TVM 0.{self.target} has no {construct}", hint)

    def warn(self, node: Syntax, code: str, message: str, hint: str | None = None) -> None:
        self.findings.append(Diagnostic(code, message, self.span(node), hint, severity="warning"))

    def opened(self, node: Expression) -> Expression:
        return [*self.reader.inside(node), node][0] if type(node) is syntax.Phrase else node


def _is_kernel(frame: Frame) -> bool:
    marks = frame.definition.decorators if frame.definition else None
    return any(frame.member(each) == "T.prim_func" for each in marks or ())


def positionals(call: syntax.Call) -> list[Expression]:
    """The arguments whose positions are certain."""
    found = []
    for each in call.arguments or ():
        if not isinstance(each, Expression) or type(each) is syntax.Starred:
            break
        found.append(each)
    return found


def argument(call: syntax.Call, name: str, position: int | None = None) -> Syntax | None:
    """The keyword called `name`, or else the argument at `position`."""
    for each in call.arguments or ():
        if type(each) is syntax.Keyword and each.name == name:
            return each
    given = positionals(call)
    return given[position] if position is not None and position < len(given) else None


def value_of(given: Syntax) -> Expression:
    value = given.value if type(given) is syntax.Keyword else given
    assert isinstance(value, Expression)
    return value


def string_of(node: Syntax | None) -> str | None:
    """What a short, plain string literal says."""
    if type(node) is not syntax.Text or len(node.pieces) > 1 or node.end - node.start > 1000:
        return None
    found = re.fullmatch(r"""(["'])([^\\"']*)\1""", node.pieces[0])
    return found and found[2]
