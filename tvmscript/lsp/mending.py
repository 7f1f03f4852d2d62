"""Reading text that is half typed. `check` gives a definition up where it would have to guess; an
editor has to go on, so here the guess is made, and what follows from it is not reported."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tvmscript.grammar.repair import RepairingReader
from tvmscript.grammar.syntax import BROKEN, Statement
from tvmscript.grammar.tables import TABLES
from tvmscript.grammar.tokens import DEDENT, END, INDENT, MISTAKE, NEWLINE, Token, literal
from tvmscript.ir.errors import Source
from tvmscript.lsp.texts import indentation

STRUCTURE = re.compile(rf"{TABLES['patterns']['STRING']}|#[^\n]*+|\\\n|[()\[\]{{}}\n]")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HEADER = re.compile(r"\s*(?:def|class|for|with|if|elif|while)\b")
_LAYOUT = (NEWLINE, INDENT, DEDENT, END)
_MOST_UNCLOSED = 8


class Unclosed(NamedTuple):
    """A bracket, and the rows of the statement that it is in."""

    row: int
    column: int
    statement: range


def close_brackets(lines: list[str]) -> list[Unclosed]:
    """Close each open bracket where its statement seems to end, or it would take in the rest of
    the file. No row or column changes, but for those of a comment or a colon that ends the line."""
    found: list[Unclosed] = []
    while len(found) < _MOST_UNCLOSED:
        text = "\n".join(lines)
        if sum(text.count(opener) - text.count(closer) for opener, closer in CLOSERS.items()) == 0:
            break
        if (first := _first_unclosed_statement(text)) is None:
            break
        found.append(_close(lines, first))
    return found


def _first_unclosed_statement(text: str) -> int | None:
    depth = start = 0
    for piece in STRUCTURE.finditer(text):
        if piece[0] == "\n" and not depth:
            start = piece.end()
        elif len(piece[0]) == 1 and piece[0] != "\n":
            depth = max(depth + (1 if piece[0] in CLOSERS else -1), 0)
    return text.count("\n", 0, start) if depth else None


def _close(lines: list[str], first: int) -> Unclosed:
    brackets: list[tuple[int, int]] = []
    last, end, is_header = first, 0, bool(_HEADER.match(lines[first]))
    for row in _continuation(lines, first):
        line = lines[row]
        last, end = row, len(line)
        for piece in STRUCTURE.finditer(line):
            if piece[0] in CLOSERS:
                brackets.append((row, piece.start()))
            elif piece[0][0] == "#":
                end = piece.start()
            elif len(piece[0]) == 1 and brackets:
                brackets.pop()
        end = len(line[:end].rstrip())
        if is_header and line[:end].endswith(":"):
            end -= 1
            break
    closers = "".join(CLOSERS[lines[row][column]] for row, column in reversed(brackets))
    lines[last] = lines[last][:end] + closers + lines[last][end:]
    return Unclosed(*(brackets[-1] if brackets else (first, 0)), range(first, last + 1))


def _continuation(lines: list[str], first: int) -> Iterator[int]:
    """The rows of a statement, going by their indentation."""
    yield first
    depth = len(indentation(lines[first]))
    for row in range(first + 1, len(lines)):
        code = lines[row].lstrip()
        if code[:1] in ("", "#"):
            continue
        if len(lines[row]) - len(code) + (code[0] in ")]}") <= depth:
            return
        yield row


class MendingReader(RepairingReader):
    """`guesses` has the offset of each mistake after which the rest of a function is in doubt."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.guesses: list[int] = []
        self.tree: list[Statement] = []

    def statements(self) -> list[Statement]:
        self.tree = super().statements()
        return self.tree

    def repaired(self, tokens: list[Token], offset: int) -> list[Token] | None:
        if (plain := super().repaired(tokens, offset)) is not None:
            return plain
        self.guesses.append(offset)
        at = next((n for n, token in enumerate(tokens) if token[2] >= offset), len(tokens) - 1)
        if tokens[at][0] == INDENT:
            return _without_indent(tokens, at)
        if tokens[at][0] == MISTAKE and "indentation" in str(tokens[at][1]):
            return [*tokens[:at], *tokens[at + 1 :]]
        ends = [n for n in range(at + 1) if tokens[n][0] == NEWLINE and tokens[n][2] <= offset]
        end = ends[-1] if ends else 1
        if end >= at - 1 and tokens[end - 1][1] == ":" and tokens[end + 1][0] != INDENT:
            return [*tokens[:end], _unknown(offset), *tokens[end:]]  # Its block is missing.
        first = _line_start(tokens, at)
        if first == at > 0 and tokens[above := _line_start(tokens, at - 1)][1] == "@" and above:
            return [*tokens[:above], *tokens[first:]]  # A decorator that is yet to get its `def`.
        last = next((n for n in range(at, len(tokens)) if tokens[n][0] in _LAYOUT), at)
        if first == last or tokens[last][0] != NEWLINE:
            return None
        line = _in_place_of(tokens[first:last], has_block=tokens[last + 1][0] == INDENT)
        return [*tokens[:first], *line, *tokens[last:]] if line else None


def _line_start(tokens: list[Token], at: int) -> int:
    return next((n for n in range(at, 0, -1) if tokens[n - 1][0] in _LAYOUT), 0)


def _unknown(offset: int) -> Token:
    return "NAME", BROKEN, offset


def _without_indent(tokens: list[Token], start: int) -> list[Token]:
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at][0] == INDENT) - (tokens[at][0] == DEDENT)
        if not depth:
            break
    return [*tokens[:start], *tokens[start + 1 : at], *tokens[at + (not depth) :]]


def _in_place_of(line: list[Token], has_block: bool) -> list[Token]:
    """A line that binds what a broken one would, and can stand where it does."""
    word, offset = line[0][1], line[-1][2]
    names = [token for token in line if token[0] == "NAME"]
    colon, unknown = literal(":", offset), _unknown(offset)
    if word == "@":
        return [line[0], line[1] if line[1:] and line[1][0] == "DOTTED" else unknown]
    if not has_block:
        return [_unknown(line[0][2])]
    if word == "class":
        return [line[0], *(names[:1] or [unknown]), colon]
    if word == "def":
        typed = [a for a, b in pairwise(line) if a[0] == "NAME" and b[1] == ":"]
        comma = literal(",", offset)
        listed = [part for name in (*typed, unknown) for part in (name, colon, unknown, comma)]
        header = [literal("(", offset), *listed, literal(")", offset), colon]
        return [line[0], *(names[:1] or [unknown]), *header]
    if word == "for":
        stop = next((token[2] for token in line if token[1] == "in"), offset)
        targets = [name for name in names if name[2] < stop] or [unknown]
        listed = [part for name in targets for part in (name, literal(",", name[2]))]
        return [line[0], *listed, literal("in", offset), unknown, colon]
    keyword = word if word in ("with", "elif") else "if"
    return [literal(str(keyword), line[0][2]), unknown, colon]
