"""Diagnostics, which are data, and the exceptions that carry them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tvmscript.aliases import late_attributes

if TYPE_CHECKING:
    from tvmscript.ir.core import Expr

_EXCERPT_WIDTH = 160
_CONTROL = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


class Source(NamedTuple):
    """A text being parsed. `first_line` places a decorated function inside its file. For the code
    of a notebook, `cells` has the offset and the number of each cell."""

    text: str
    name: str = "<string>"
    first_line: int = 1
    cells: tuple[tuple[int, int], ...] = ()

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Span(NamedTuple):
    """The characters from `start` up to `end` of a source."""

    source: Source
    start: int
    end: int

    def _cell(self) -> tuple[int, int]:
        return max((cell for cell in self.source.cells if cell[0] <= self.start), default=(0, 0))

    @property
    def cell(self) -> int | None:
        """In a notebook, the number of the cell. Lines count from its start."""
        return self._cell()[1] or None

    @property
    def line(self) -> int:
        return self.source.first_line + self.source.text.count("\n", self._cell()[0], self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.source.name}{cell}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line, with the span underlined."""
        text, offset = self.source.text, self.column - 1
        stop = text.find("\n", self.start)
        line = text[self.start - offset : stop if stop >= 0 else len(text)]
        length = len(line[offset : offset + self.end - self.start].rstrip())
        gutter = f"{self.line:>5} | "
        shown, carets = underline(line, offset, length)
        return f"{gutter}{shown}\n{'| ':>{len(gutter)}}{carets}"


def underline(line: str, offset: int, length: int) -> tuple[str, str]:
    """A window of `line` that fits a terminal, and the carets that go below it."""
    if offset + min(length, 40) > _EXCERPT_WIDTH:
        dropped = offset - 40
        line, offset = "..." + line[dropped:], offset - dropped + 3
    length = min(length, _EXCERPT_WIDTH - offset)
    if len(line) > _EXCERPT_WIDTH:
        line = line[:_EXCERPT_WIDTH] + "..."
    return harmless(line.replace("\t", " ")), " " * offset + "^" * max(length, 1)


def harmless(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return re.sub(_CONTROL, "\ufffd", text)


class Diagnostic(NamedTuple):
    """One thing that is wrong with a text, and where."""

    code: str
    message: str
    span: Span
    hint: str | None = None
    notes: tuple[tuple[str, Span], ...] = ()
    severity: str = "error"  # Or "warning", or "note".

    @property
    def file(self) -> str:
        return self.span.source.name

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    def __str__(self) -> str:
        parts = [f"{self.span}: {self.severity}[{self.code}]: {self.message}", self.span.excerpt()]
        for note, span in self.notes:
            parts += [f"{span}: note: {note}", span.excerpt()]
        if self.hint:
            parts.append(f"  hint: {self.hint}")
        return harmless("\n".join(parts))


class InternalError(RuntimeError):
    """What TVM raises when one of its checks fails."""


class DiagnosticError(RuntimeError):
    """What TVM raises for a script that it cannot parse."""


class OpError(RuntimeError):
    """What importers that were written for TVM raise about an operator."""


class OpNotImplemented(OpError, NotImplementedError):
    """The operator is not supported."""


class OpAttributeRequired(OpError, AttributeError):
    """One of its attributes is missing."""


class OpAttributeInvalid(OpError, AttributeError):
    """One of its attributes has a value that means nothing."""


class OpAttributeUnImplemented(OpError, NotImplementedError):
    """One of its attributes has a value that is not supported."""


class IRError(ValueError, TypeError, InternalError):
    """The IR asked for is ill-typed or ill-formed.

    TVM raises any of the three base classes for such mistakes, so handlers written for it work.
    A rule says what is wrong and may name the `argument` at fault; the parser adds the place.
    """

    culprit: Expr | None = None  # The call whose type rule refused it.

    def __init__(
        self, code: str, message: str, hint: str | None = None, argument: str | None = None
    ) -> None:
        super().__init__(code, message, hint, argument)
        self.code, self.message, self.hint, self.argument = code, message, hint, argument

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


class ScriptError(DiagnosticError, InternalError, ValueError, TypeError):
    """A text is not valid TVMScript. `diagnostics` holds at least one located cause."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = list(diagnostics)

    @property
    def report(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))

    def __str__(self) -> str:
        """Programs that were written for TVM look for the place after an arrow."""
        return self.report + "".join(harmless(f"\n --> {d.span}") for d in self.diagnostics[:1])


class Suggestion(str):
    """A hint that an editor can apply: where the diagnostic points, `wrong` becomes `right`."""

    wrong: str
    right: str

    @classmethod
    def of(cls, hint: str, wrong: str, right: str) -> Suggestion:
        made = cls(hint)
        made.wrong, made.right = wrong, right
        return made


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str | None:
    """A hint that names the closest of `known`, if any is close."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=1)
    return Suggestion.of(f"did you mean {prefix}{close[0]}?", name, close[0]) if close else None


__getattr__ = late_attributes(__name__, {})
