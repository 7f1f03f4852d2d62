"""Carrying a definition's comments, docstrings and blank lines over to its printed text.

Both texts are cut into logical lines, and those are aligned by what they bind or call.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tvmscript.grammar.tables import TABLES
from tvmscript.printer.alignment import aligned
from tvmscript.printer.wrapping import bracketed_items, wrapped

_STRING = TABLES["patterns"]["STRING"]
_PIECE = re.compile(rf"{_STRING}|#[^\n]*+|\\\n|[^\"'#\\\n,()\[\]{{}}]++|[\s\S]")
_ONLY_A_STRING = re.compile(rf"[a-zA-Z]{{0,2}}(?:{_STRING})")
_SUBJECT = re.compile(r"for .*? in |[\w.]+(?:\s*,\s*\w+)*(?: \w+(?:\.[\w.]+)?)?|@")
# Printers write these, and will again if they still apply.
_PRINTED = re.compile(r"""# (?:with T\.s?block\("root"\):|from (?:tvm|typing)\b[\w.]* import .*)""")
_DECLARATION = re.compile(r"\w+ = (?:\w+|T\.\w+\(\))")
_INDENT = "    "


class _Comment(NamedTuple):
    """A comment inside a statement. In a signature it belongs to a `parameter`, by position."""

    text: str
    parameter: int | None
    stands_above: bool


@dataclass(eq=False)
class _Line:
    margin: str = ""
    code: str = ""
    above: list[str] = field(default_factory=list)  # Comments and strings; "" is a blank line.
    comments: list[_Comment] = field(default_factory=list)
    docstring: str = ""


def _logical_lines(text: str) -> list[_Line]:
    """What follows the last statement is left out."""
    lines: list[_Line] = []
    line, pieces = _Line(), list[str]()
    depth = commas = 0
    in_item = on_own_line = False
    for piece in _PIECE.findall(f"{text}\n"):
        if piece[0] == "#":
            position = max(commas - (not in_item and not on_own_line), 0) if depth else None
            line.comments.append(_Comment(piece.rstrip(), position, on_own_line and not in_item))
        elif piece != "\n" or depth:
            pieces.append(" " if piece in ("\n", "\\\n") else piece)
            depth += (piece in "([{") - (piece in ")]}")
            is_separator = depth == 1 and piece in "(,"
            commas += is_separator and piece == ","
            in_item = not is_separator and (in_item or not piece.isspace())
            on_own_line = piece == "\n" or (on_own_line and piece.isspace())
        else:
            code, pieces, commas = "".join(pieces), [], 0
            line.margin, line.code = code[: len(code) - len(code.lstrip())], code.strip()
            comments = [comment.text for comment in line.comments]
            if line.code and not _ONLY_A_STRING.fullmatch(line.code):
                lines.append(line)
                line = _Line()
                continue
            follows_header = lines and lines[-1].code.startswith(("def ", "class "))
            if line.code and follows_header and not lines[-1].docstring:
                lines[-1].docstring = "  ".join([line.code, *comments])
            else:
                line.above.append("  ".join(filter(None, [line.code, *comments])))
            line.comments = []
    return lines


def _members(lines: list[_Line]) -> dict[str, list[_Line]]:
    """The lines of each function of a class, by its name, and under "" all others."""
    members: dict[str, list[_Line]] = {"": []}
    is_class = lines[1:] and lines[1].code.startswith("class ") and lines[2:]
    current = members[""]
    for line, following in zip(lines, [*lines[1:], _Line()]):
        if is_class and line.margin == lines[2].margin:
            if line.code.startswith("@"):
                current = members.setdefault(following.code.partition("(")[0].split()[-1], [])
            elif not line.code.startswith("def "):
                current = members[""]
        current.append(line)
    return members


def _keys(lines: list[_Line]) -> list[list[str]]:
    subjects = [found[0] if (found := _SUBJECT.match(line.code)) else "" for line in lines]
    return [
        [re.sub(r"[\s,()]", "", line.code) for line in lines],  # All that wrapping may add.
        [subject.replace(" ", "") for subject in subjects],
        [re.split(r"\W", subject)[0] for subject in subjects],
    ]


def _carry(old: list[_Line], new: list[_Line]) -> None:
    """Give each new line the notes of its old one, and of the old ones before that are gone."""
    # A declaration may have moved far, so what the alignment leaves is paired by its subject.
    old_keys, new_keys = _keys(old), _keys(new)
    partner = dict(aligned(old_keys, new_keys))
    taken = set(partner.values())
    free = {key: at for at, key in enumerate(new_keys[1]) if at not in taken}
    for at, key in enumerate(old_keys[1]):
        if at not in partner and key in free:
            partner[at] = free.pop(key)
    taken, pending = set(partner.values()), list[str]()
    for at, line in enumerate(old):
        pending += [note for note in line.above if not _PRINTED.fullmatch(note)]
        if at not in partner:
            pending += [comment.text for comment in line.comments]
            pending += filter(None, [line.docstring])
            continue
        first = partner[at]
        new[first].comments, new[first].docstring = line.comments, line.docstring
        # Nested calls have become bindings before this one.
        while first and first - 1 not in taken and _is_step(new[first - 1], new[first]):
            first -= 1
        own = new[first].above
        own += pending[1:] if "" in own and pending[:1] == [""] else pending
        pending = []
    new[-1].above += filter(None, pending)


def _is_step(line: _Line, following: _Line) -> bool:
    return line.margin == following.margin and not _DECLARATION.fullmatch(line.code)


def _written(line: _Line, width: int) -> list[str]:
    comments, text = line.comments, line.margin + line.code
    placed = [each for each in comments if each.parameter is not None]
    if line.code.startswith("def ") and placed and bracketed_items(text)[1]:
        comments = [each for each in comments if each.parameter is None]
        head, params, tail = bracketed_items(text)
        lines = [head]
        for at, param in enumerate(params):
            own = [r for r in placed if min(r.parameter or 0, len(params) - 1) == at]
            lines += _commented(wrapped(f"{line.margin}{_INDENT}{param},", width), own)
        lines += _commented(wrapped(line.margin + tail, width), comments)
    else:
        lines = _commented(wrapped(text, width), comments)
    above = [note and line.margin + note for note in line.above]
    return [*above, *lines, *[line.margin + _INDENT + line.docstring] * bool(line.docstring)]


def _commented(lines: list[str], comments: list[_Comment]) -> list[str]:
    """The last comment stays at the end, and the others go above."""
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    if comments and not comments[-1].stands_above:
        lines, comments = [*lines[:-1], f"{lines[-1]}  {comments[-1].text}"], comments[:-1]
    return [*(margin + comment.text for comment in comments), *lines]


def with_comments(source: str, code: str, width: int) -> str:
    """`code` with the notes and the order of functions of `source`, the same definition."""
    before, printed = _members(_logical_lines(source)), _members(_logical_lines(code))
    before[""] += [line for name in before.keys() - printed.keys() for line in before[name]]
    result: list[str] = []
    for name in dict.fromkeys([*(name for name in before if name in printed), *printed]):
        lines = printed[name]
        if name:
            lines[0].above = [""] * (len(result) > 2 or bool(printed[""][-1].docstring))
        _carry(before.get(name, []), lines)
        for line in lines:
            for text in _written(line, width):
                if text or (result and result[-1] and not _opens_block(result[-1], line)):
                    result.append(text)
    return "\n".join(result)


def _opens_block(previous: str, line: _Line) -> bool:
    return len(previous) - len(previous.lstrip()) < len(line.margin) and "\n" not in previous
