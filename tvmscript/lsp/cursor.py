"""What stands at the cursor, going by the text alone: the line there may be half typed."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from tvmscript.lsp.mending import CLOSERS, STRUCTURE
from tvmscript.lsp.texts import Text, indentation

_REVERSED_PATH = re.compile(r"[\w.]*")
_PIECE = re.compile(rf"{STRUCTURE.pattern}|[,\"']")
_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)")
_MOST_ROWS = 200  # Of one statement, before the cursor.


class OpenCall(NamedTuple):
    """The call whose arguments the cursor is in. `keywords` has "" for a positional one."""

    path: list[str]
    keywords: list[str]  # Up to the argument at the cursor.
    is_direct: bool  # Whether the cursor is in no further bracket.


class Cursor(NamedTuple):
    path: list[str]  # The dotted name that ends here. Its last part may be "".
    place: str  # "code", "string" or "comment".
    call: OpenCall | None


def path_before(line: str, end: int) -> list[str]:
    """The parts of the dotted name that ends at `end`, as Python reads them. An attribute of
    anything but a name starts with ""."""
    found = _REVERSED_PATH.match(line[max(end - 500, 0) : end][::-1])
    return unicodedata.normalize("NFKC", found[0][::-1] if found else "").split(".")


def word_at(line: str, column: int) -> tuple[int, int]:
    """The columns where the word at `column` starts and ends."""
    start = end = column
    while start and _is_letter(line[start - 1]):
        start -= 1
    while end < len(line) and _is_letter(line[end]):
        end += 1
    return start, end


def _is_letter(char: str) -> bool:
    return f"a{char}".isidentifier()


def cursor_at(text: Text, row: int, column: int) -> Cursor:
    before = "\n".join([*text.lines[_first_row(text, row) : row], text.lines[row][:column]])
    brackets: list[list[int]] = []  # For each: its offset, then that of each comma in it.
    place = "code"
    for piece in _PIECE.finditer(before):
        if piece[0] in CLOSERS:
            brackets.append([piece.start()])
        elif piece[0] in CLOSERS.values():
            del brackets[-1:]
        elif piece[0] == "," and brackets:
            brackets[-1].append(piece.start())
        elif piece[0] in ("'", '"') and "\n" not in before[piece.start() :]:
            place = "string"
            break
        elif piece[0][0] == "#" and piece.end() == len(before):
            place = "comment"
    for marks in reversed(brackets):
        if before[marks[0]] == "(" and all(path := path_before(before, marks[0])):
            found = (_KEYWORD.match(before, mark + 1) for mark in marks)
            call = OpenCall(
                path, [each[1] if each else "" for each in found], marks is brackets[-1]
            )
            return Cursor(path_before(before, len(before)), place, call)
    return Cursor(path_before(before, len(before)), place, None)


def _first_row(text: Text, row: int) -> int:
    """A row from which the brackets that are open at `row` can be counted. The lines of one
    statement are indented further than its first, but for those that start by closing one."""
    first, depth = row, len(indentation(text.lines[row])) + text.lines[row].lstrip().startswith(")")
    for earlier in range(row - 1, max(row - _MOST_ROWS, -1), -1):
        line = text.lines[earlier]
        if line.strip() and len(indentation(line)) < depth:
            if line.partition("#")[0].rstrip().endswith(":"):
                break
            first, depth = earlier, len(indentation(line))
    return first
