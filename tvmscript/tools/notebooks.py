"""The code cells of a Jupyter notebook as one text, and back."""

from __future__ import annotations

import io
import json
import re
import tokenize

from tvmscript.grammar.reader import new_source
from tvmscript.ir.errors import Diagnostic, ScriptError, Span

_HEADING = re.compile(r"(?m)^# <cell (\d+)>\n")
# IPython's own lines become comments, so that the rest is Python.
_HIDDEN = "# <magic>"
_MAGIC = re.compile(
    r"(?m)^([ \t]*)((?:(?:[\w, ]+= *)?(?:%%?[a-z]|![\w./$])|[\w.]+\?\??$)(?:.*\\\n)*.*)"
)
_FOREIGN_CELL = re.compile(r"\s*%%(?!time|capture|prun|debug|writefile)")


class Notebook:
    """`code` has each cell below a comment with its number, which counts all cells from 1."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        try:
            cells = enumerate(json.loads(text.removeprefix("\ufeff"))["cells"], 1)
            self._code = {
                number: "".join(cell["source"])
                for number, cell in cells
                if cell["cell_type"] == "code"
            }
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            at = getattr(error, "pos", 0)
            message = f"this is not a Jupyter notebook: {getattr(error, 'msg', 'it has no cells')}"
            place = Span(new_source(text, name), at, at)
            raise ScriptError([Diagnostic("encoding", message, place)]) from None
        self._shown = {
            number: _MAGIC.sub(_hidden, code)
            for number, code in self._code.items()
            if not _FOREIGN_CELL.match(code) and not _HEADING.search(f"{code}\n")
        }
        self._shown = {n: code for n, code in self._shown.items() if not _is_scrap(code)}
        self.code = "".join(f"# <cell {number}>\n{code}\n" for number, code in self._shown.items())

    @staticmethod
    def cells_in(code: str) -> tuple[tuple[int, int], ...]:
        """The offset and the number of each cell."""
        return tuple((found.end(), int(found[1])) for found in _HEADING.finditer(code))

    def with_code(self, code: str) -> str:
        """The notebook with the cells of an edit of `code`. All else stays, byte for byte."""
        _, *parts = _HEADING.split(code)
        edited = {
            int(number): cell.removesuffix("\n") for number, cell in zip(parts[::2], parts[1::2])
        }
        if edited.keys() != self._shown.keys():
            raise ValueError("the edit has lost track of the notebook's cells")
        text = self._text
        for number, (start, end) in reversed(list(enumerate(_sources_of_cells(text), 1))):
            if edited.get(number) != self._shown.get(number):
                new = _written_like(text[start:end], edited[number].replace(_HIDDEN, ""))
                text = text[:start] + new + text[end:]
        return text


def _hidden(magic: re.Match[str]) -> str:
    """A backslash continues the command on the next line."""
    return magic[1] + _HIDDEN + magic[2].replace("\n", f"\n{_HIDDEN}")


def _is_scrap(code: str) -> bool:
    """Whether a cell without definitions starts indented, or leaves a bracket or a string open.
    To IPython each cell stands alone, but in one text it would spoil its neighbours."""
    if re.search(r"(?m)^[ \t]*@", code):
        return False
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    except (tokenize.TokenError, SyntaxError):
        return True
    layout = (tokenize.COMMENT, tokenize.NL)
    return next(each.type for each in tokens if each.type not in layout) == tokenize.INDENT


_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:\ufeff]*")


def _members(text: str, start: int) -> list[tuple[int, int]]:
    """Where the items of the JSON array at `start` lie, or the keys and values of an object."""
    found, at = [], _after_gap(text, start + 1)
    while text[at] not in "]}":
        found.append((at, _DECODER.raw_decode(text, at)[1]))
        at = _after_gap(text, found[-1][1])
    return found


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _field(text: str, start: int, key: str) -> tuple[int, int]:
    members = _members(text, start)
    pairs = zip(members[::2], members[1::2])
    return {json.loads(text[slice(*name)]): value for name, value in pairs}.get(key, (start, start))


def _sources_of_cells(text: str) -> list[tuple[int, int]]:
    cells, _ = _field(text, _after_gap(text, 0), "cells")
    return [_field(text, start, "source") for start, _ in _members(text, cells)]


def _written_like(old: str, code: str) -> str:
    """`code` as JSON in the layout of `old`, which is a string or a list of lines."""
    is_ascii = old.isascii() and "\\u" in old
    if old.startswith('"'):
        return json.dumps(code, ensure_ascii=is_ascii)
    inside = old[1:-1]
    before, after = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = (json.dumps(line, ensure_ascii=is_ascii) for line in re.findall(r".*\n|.+", code))
    return f"[{before}{f',{before or chr(32)}'.join(lines)}{after}]"
