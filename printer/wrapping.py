"""Breaking printed lines at their brackets and operators, so that they fit a width."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise

# From the loosest to the tightest. The printer puts a space on both sides of each.
_OPERATORS = ("or", "and", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_TIGHTNESS = {f" {sign} ": n for n, signs in enumerate(_OPERATORS) for sign in signs.split()}
_TOKEN = re.compile(
    "|".join(
        (r'"(?:[^"\\]++|\\.)*+"|\blambda\b[^:]*+:|[()\[\]{},]| = ', *map(re.escape, _TIGHTNESS))
    )
)
_HEADER = re.compile(r"\s*(?:if|while|return) ")
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def _tokens(text: str) -> Iterator[tuple[str, int, int]]:
    """Each with its offset and the number of brackets around it. A bracket is inside itself."""
    depth = 0
    for found in _TOKEN.finditer(text):
        step = _NESTING.get(found[0], 0)
        yield found[0], found.start(), depth + (step > 0)
        depth = max(depth + step, 0)


def _brackets(text: str) -> Iterator[list[int]]:
    """For each outermost pair of brackets: where it opens, has its own commas and closes."""
    marks = []
    for token, offset, depth in _tokens(text):
        if depth == 1 and (token == "," or token in _NESTING):
            marks.append(offset)
            if _NESTING.get(token) == -1:
                yield marks
                marks = []


def _split(text: str, marks: list[int]) -> tuple[str, list[str], str]:
    items = [text[start + 1 : stop].strip() for start, stop in pairwise(marks)]
    return text[: marks[0] + 1], [item for item in items if item], text[marks[-1] :]


def bracketed_items(text: str) -> tuple[str, list[str], str]:
    """What comes up to the first bracket, the items in it, and the rest from where it closes."""
    return _split(text, next(_brackets(text)))


def wrapped(line: str, width: int, indent: str = "    ", is_enclosed: bool = False) -> list[str]:
    """`line` as lines of at most `width` characters, as far as it can be broken.

    The items of a bracket move to one line of their own, or else to one line each. A formula is
    broken before its loosest operators, which takes brackets around it unless it `is_enclosed`.
    """
    code = line.lstrip()
    if len(line) <= width or code.startswith("#"):
        return [line]
    margin = line[: len(line) - len(code)]
    outermost = [(token, offset) for token, offset, depth in _tokens(line) if depth == 0]
    operators = [(_TIGHTNESS[token], at) for token, at in outermost if token in _TIGHTNESS]
    operators = [(tightness, at) for tightness, at in operators if at >= len(margin)]
    if operators and is_enclosed:
        cuts = [at for tightness, at in operators if tightness == min(operators)[0]]
        terms = (margin + line[a:b].strip() for a, b in pairwise((0, *cuts, len(line))))
        return [part for term in terms for part in wrapped(term, width, indent, True)]
    starts = [at + len(token) for token, at in outermost if token == " = "]
    if header := _HEADER.match(line):
        starts.append(header.end())
    if operators and starts:
        start, stop = starts[0], len(line.removesuffix(":"))
        head, middle, tail = f"{line[:start]}(", [line[start:stop]], f"){line[stop:]}"
    elif groups := [marks for marks in _brackets(line) if marks[-1] - marks[0] > 1]:
        head, middle, tail = _at_bracket(line, groups, width, width - len(margin + indent))
    else:
        return [line]
    inside = (wrapped(margin + indent + each, width, indent, True) for each in middle)
    return [
        *wrapped(head, width, indent),
        *(part for parts in inside for part in parts),
        *wrapped(margin + tail, width, indent),
    ]


def _at_bracket(
    line: str, groups: list[list[int]], width: int, room: int
) -> tuple[str, list[str], str]:
    """A signature breaks at its parameters, and anything else at the last bracket that helps."""
    helpful = (g for g in reversed(groups) if g[0] < width and len(line) - g[-1] < width)
    if line.lstrip().startswith("def ") and groups[0][0] == line.index("("):
        helpful = (g for g in groups)
    elif line.endswith(")") and " = " in line[: groups[-1][0]]:
        helpful = (g for g in reversed(groups))
    head, items, tail = _split(line, next(helpful, groups[0]))
    together = line[len(head) : len(line) - len(tail)]
    # A comma after a lone item would make a tuple of it, unless it is an argument.
    if len(together) <= room or (len(items) == 1 and not re.search(r"\w\($", head)):
        return head, [together], tail
    if all(re.fullmatch(r"-?[\d.]+", item) for item in items):
        return head, textwrap.wrap(f"{together},", max(room, 1), break_long_words=False), tail
    return head, [f"{item}," for item in items], tail
