"""Reading on after a syntax error, so that one run finds the other mistakes too."""

from __future__ import annotations

from itertools import pairwise

from tvmscript.grammar.outline import is_marked
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import BROKEN, Statement
from tvmscript.grammar.tokens import DEDENT, END, INDENT, NEWLINE, Token, literal
from tvmscript.ir.errors import Diagnostic, ScriptError, Source

_MOST_REPAIRS = 20  # Each parses the definition again.
_HEADERS = ("def", "class", "for", "with", "if", "elif", "else", "while")
_LAYOUT = (NEWLINE, INDENT, DEDENT, END)


class RepairingReader(Reader):
    """`mistakes` has the syntax errors of the marked definitions that it read all the same."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.mistakes: list[Diagnostic] = []

    def statement(self, tokens: list[Token]) -> list[Statement]:
        found: list[Diagnostic] = []
        while True:
            try:
                result = super().statement(tokens)
            except ScriptError as error:
                found += error.diagnostics
                may_repair = is_marked(tokens) and len(found) < _MOST_REPAIRS
                repaired = self.repaired(tokens, found[-1].span.start) if may_repair else None
                if repaired is None:
                    raise ScriptError(list(dict.fromkeys(found))) from None
                tokens = repaired
            else:
                self.mistakes += found
                return result

    def repaired(self, tokens: list[Token], offset: int) -> list[Token] | None:
        """An editor, which has to go on, tries more than this."""
        return _repaired(tokens, offset)


def _repaired(tokens: list[Token], offset: int) -> list[Token] | None:
    """With the line at `offset` mended or replaced. None if the lines after it are in doubt too."""
    at = next((n for n, token in enumerate(tokens) if token[2] >= offset), len(tokens) - 1)
    first = next((n for n in range(at, 0, -1) if tokens[n - 1][0] in _LAYOUT), 0)
    last = next((n for n in range(at, len(tokens)) if tokens[n][0] in _LAYOUT), len(tokens) - 1)
    line = tokens[first:last]
    if at == first or tokens[last][0] != NEWLINE or line[0][1] == "@":
        return None
    if tokens[last + 1][0] == INDENT:
        lacks_colon = line[0][1] in _HEADERS and at == last and line[-1][1] != ":"
        return [*tokens[:at], literal(":", offset), *tokens[at:]] if lacks_colon else None
    kept = line[:1] if line[0][1] == "return" else _targets(line)
    return [*tokens[:first], *kept, ("NAME", BROKEN, offset), *tokens[last:]]


def _targets(line: list[Token]) -> list[Token]:
    """`a, b, =`, with the names that a broken line most likely binds."""
    kept = []
    for token, following in pairwise(line):
        if token[0] == "NAME" and following[1] not in ("(", "[", "."):
            kept += [token, literal(",", token[2])]
        elif token[1] != ",":
            break
    return [*kept, literal("=", kept[-1][2])] if kept else []
