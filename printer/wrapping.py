"""Breaking printed lines at their brackets, so that they fit a width."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[()\[\]{},]')
_OPENING = ("(", "[", "{")


def _brackets(text: str) -> Iterator[list[int]]:
    """For each outermost pair of brackets: where it opens, has its own commas and closes."""
    depth, marks = 0, []
    for token in _TOKEN.finditer(text):
        depth += token[0] in _OPENING
        if depth == 1 and token[0][0] != '"':
            marks.append(token.start())
        if token[0] in ")]}":
            depth -= 1
            if depth == 0:
                yield marks
                marks = []


def _split(text: str, marks: list[int]) -> tuple[str, list[str], str]:
    items = [text[start + 1 : stop].strip() for start, stop in pairwise(marks)]
    return text[: marks[0] + 1], [item for item in items if item], text[marks[-1] :]


def bracketed_items(text: str) -> tuple[str, list[str], str]:
    """What comes up to the first bracket, the items in it, and the rest from where it closes."""
    return _split(text, next(_brackets(text)))


def wrapped(line: str, width: int, indent: str = "    ") -> list[str]:
    """`line` as lines of at most `width` characters, as far as its brackets allow.

    The items of a bracket move to one line of their own, or else to one line each.
    """
    code = line.lstrip()
    if len(line) <= width or code.startswith("#"):
        return [line]
    groups = [marks for marks in _brackets(line) if marks[-1] - marks[0] > 1]
    if not groups:
        return [line]
    margin = line[: len(line) - len(code)]
    head, items, tail = _split(line, _chosen(groups, line, width))
    inner = margin + indent
    together = line[len(head) : len(line) - len(tail)]
    if len(inner + together) <= width or (len(items) == 1 and head[-1] != "("):
        middle = [inner + together]
    elif all(re.fullmatch(r"[\w.-]+", item) for item in items) and len(items) > 1:
        middle = _filled(items, inner, width)
    else:
        # A comma after a lone item would make a tuple of it, unless it is an argument.
        is_call = re.search(r"[\w\])]\($", head)
        comma = "," if len(items) > 1 or is_call or together.endswith(",") else ""
        middle = [f"{inner}{item}{comma}" for item in items]
    pieces = (head, *middle, margin + tail)
    return [part for piece in pieces for part in wrapped(piece, width, indent)]


def _chosen(groups: list[list[int]], line: str, width: int) -> list[int]:
    """A signature breaks at its parameters, and anything else at the last bracket that helps."""
    if line.lstrip().startswith("def "):
        return groups[0]
    helpful = (g for g in reversed(groups) if g[0] < width and len(line) - g[-1] < width)
    return next(helpful, groups[0])


def _filled(words: list[str], margin: str, width: int) -> list[str]:
    lines = [f"{margin}{words[0]},"]
    for word in words[1:]:
        if len(lines[-1]) + len(word) + 2 <= width:
            lines[-1] += f" {word},"
        else:
            lines.append(f"{margin}{word},")
    return lines
