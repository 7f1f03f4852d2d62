"""What is known of one source while it is read: its release, its doubts and its caches."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakSet

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Statement
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.ir.traversal import collector_paused
from tvmscript.metadata.omitted import OmittedMetadata
from tvmscript.metadata.releases import HEADER, LATEST
from tvmscript.parser import hints, limits, repeats
from tvmscript.parser.dating import Age, age_of, doubt
from tvmscript.parser.python_errors import UserCodeError
from tvmscript.parser.scope import Scope

if TYPE_CHECKING:
    from tvmscript.parser.closures import Closure
    from tvmscript.parser.recovery import Recovery


class Reading:
    """One source being read. Only a function that Python itself decorated is `trusted`: there the
    names are the user's own objects, and any attribute of them may be used."""

    def __init__(self, reader: Reader, trusted: bool = False, checks: bool = True) -> None:
        self.reader, self.trusted, self.checks = reader, trusted, checks
        self.phrases: dict[str, tuple[object, repeats.Names]] = {}
        self.precedents: dict[repeats.Key, repeats.Precedent] = {}
        self.age = Age(LATEST, LATEST)
        # Warnings: where the text would compute something else if it were from another release,
        # and where a dump says what is false.
        self.doubts: dict[Span, Diagnostic] = {}
        self.recovery: Recovery | None = None  # With one, reading goes on after an error.
        # With this, a dump that was printed without its constants is read all the same.
        self.omitted: OmittedMetadata | None = None
        # With this, the value of each expression is kept by its offsets. That of the first name
        # of `a.b` is kept as if it were empty.
        self.values: dict[tuple[int, int], object] | None = None
        self.closures: WeakSet[Closure] = WeakSet()
        self.scopes: list[Scope] = []  # Of the Python around the definitions.
        self.unvisited: list[Callable[[], None]] = []  # Each takes the body of a Python definition.
        self._statements: list[Statement] = []

    def close(self) -> None:
        """Empty the scopes, lambdas and macros. They form cycles, which would keep a dropped
        module's weights in memory, and their file open, until the collector next ran."""
        for closure in list(self.closures):
            vars(closure).clear()
        for scope in self.scopes:
            scope.clear()
        self.unvisited.clear()
        self.recovery = None

    def date(self, statements: list[Statement], dialect: str | None) -> None:
        """By the definitions at the top level."""
        self._statements = statements
        self.age = age_of(self.reader, statements, dialect, self.is_dump, self.trusted)

    def _age_by(self, definitions: list[syntax.Definition]) -> Age:
        return age_of(self.reader, self._statements, None, self.is_dump, self.trusted, definitions)

    @cached_property
    def _age_by_all(self) -> Age | None:
        """None if they disagree, as in a file that has a branch for each of several releases."""
        try:
            return self._age_by(list(syntax.marked_definitions(self._statements)))
        except ScriptError:
            return None

    def dated_by(self, nested: syntax.Definition | None) -> AbstractContextManager[None]:
        """Around a definition inside other Python, which `date` did not look at."""
        if nested is None or self.age.is_named:
            return self._aged(self.age)
        return self._aged(self._age_by_all or self._age_by([nested]))

    def written_for(self, dialect: str | None) -> AbstractContextManager[None]:
        """Around a definition whose decorator may name its release."""
        return self._aged(self.age if dialect is None else Age.named(dialect))

    @contextmanager
    def _aged(self, age: Age) -> Iterator[None]:
        outer, self.age = self.age, age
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
                warnings.warn(str(found), stacklevel=stacklevel + 1)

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
        cause = error.__cause__.__cause__ if isinstance(error.__cause__, UserCodeError) else None
        raise ScriptError(list(map(hints.with_paste_hint, error.diagnostics))) from cause
