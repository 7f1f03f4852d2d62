"""Reading on after a syntax error, so that one run finds the other mistakes too."""

from __future__ import annotations

from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tables import TABLES
from tvmscript.grammar.tokens import DEDENT, END, INDENT, NEWLINE, Token
from tvmscript.ir.errors import Diagnostic, ScriptError, Source

BROKEN = (
    "<broken>"  # The name that stands for a line which could not be read. No text can spell it.
)
_MOST_REPAIRS = 20  # Each parses the definition again.
_LAYOUT = (NEWLINE, INDENT, DEDENT, END)


class RepairingReader(Reader):
    """`mistakes` has the syntax errors of the decorated definitions that it read all the same."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.mistakes: list[Diagnostic] = []

    def _parse(self, tokens: list[Token], start: str) -> Syntax:
        found: list[Diagnostic] = []
        while True:
            try:
                result = super()._parse(tokens, start)
            except ScriptError as error:
                found += error.diagnostics
                is_worth_it = tokens[0][1] == "@" and len(found) < _MOST_REPAIRS
                repaired = _repaired(tokens, found[-1].span.start) if is_worth_it else None
                if repaired is None:
                    raise ScriptError(list(dict.fromkeys(found))) from None
                tokens = repaired
            else:
                self.mistakes += found
                return result


def _token(text: str, offset: int) -> Token:
    return TABLES["literals"][text], text, offset


def _repaired(tokens: list[Token], offset: int) -> list[Token] | None:
    """With the line at `offset` mended or replaced. None if the lines after it are in doubt too."""
    at = next((n for n, token in enumerate(tokens) if token[2] >= offset), len(tokens) - 1)
    first = next((n for n in range(at, 0, -1) if tokens[n - 1][0] in _LAYOUT), 0)
    last = next((n for n in range(at, len(tokens)) if tokens[n][0] in _LAYOUT), len(tokens) - 1)
    line = tokens[first:last]
    if at == first or tokens[last][0] != NEWLINE or line[0][1] == "@":
        return None
    if tokens[last + 1][0] == INDENT:
        if line[0][1] in ("def", "class", "for", "with", "if", "elif", "else", "while"):
            lacks_colon = at == last and line[-1][1] != ":"
            return [*tokens[:at], _token(":", offset), *tokens[at:]] if lacks_colon else None
        return None
    start = line[0][2]
    if line[0][1] == "return":
        kept = line[:1]
    else:
        stop = next((n for n, token in enumerate(line) if token[1] in ("=", ":", "(", "[")), 0)
        is_binding = line[stop][1] in ("=", ":") and first + stop <= at
        kept = [*line[:stop], _token("=", start)] if stop and is_binding else []
    if len(line) == len(kept) + 1 and line[-1][1] == BROKEN:
        return None
    return [*tokens[:first], *kept, ("NAME", BROKEN, offset), *tokens[last:]]
