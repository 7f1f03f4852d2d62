"""Text to tokens, by the grammar's terminals, with Python's rules for lines and indentation."""

from __future__ import annotations

import keyword
import re
import unicodedata
from bisect import bisect
from functools import cache, cached_property
from itertools import accumulate
from typing import TypeAlias

from tvmscript.grammar.tables import TABLES
from tvmscript.ir.errors import Source

# A terminal's name, the token's value and its offset.
Token: TypeAlias = tuple[str, object, int]

NEWLINE, INDENT, DEDENT, END = "_NEWLINE", "_INDENT", "_DEDENT", "$END"
# Not a terminal, so the parser stops at it. Its value says what is wrong.
MISTAKE = "MISTAKE"
MAX_BRACKET_DEPTH = 200  # Python's own limit.
MAX_DIGITS = 1000
CODE, COMMENT, STRING = "code", "comment", "string"
_PREAMBLE = 4096  # The metadata block starts within so many characters.

_PATTERNS, _LITERALS = TABLES["patterns"], TABLES["literals"]
_SYMBOLS = sorted((text for text in _LITERALS if not text.isalpha()), key=len, reverse=True)
# Half of all tokens are one of these characters, which begin no longer token.
_PUNCTUATION = r"[,()\[\]{}:]"
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_CONSTANTS = {"True": True, "False": False, "None": None, "...": ...}
_CONTINUES_A_STATEMENT = ("elif", "else", "except", "finally")


@cache
def _token_pattern(folds_calls: bool) -> re.Pattern[str]:
    terminals = [each for name, each in _PATTERNS.items() if folds_calls or name != "FOLDED_CALL"]
    choices = "|".join([_PUNCTUATION, *terminals, *map(re.escape, _SYMBOLS)])
    return re.compile(rf"(?:{choices}|[\s\S])(?:[ \t\f]++|\\\n)*+")


_TOKEN = _token_pattern(True)


def literal(text: str, offset: int) -> Token:
    """The token of a keyword or a symbol."""
    return _LITERALS[text], text, offset


def _name(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def _number(text: str) -> int | float:
    if len(text) > MAX_DIGITS:
        raise ValueError
    is_integer = text[1:2] in tuple("xXoObB") or text.replace("_", "").isdigit()
    return int(text, 0) if is_integer else float(text)


def _classify(raw: str) -> tuple[str, object]:
    """The terminal and the value of a match of `_TOKEN`."""
    if raw.isidentifier() and raw.isascii() and not keyword.iskeyword(raw):  # Most that are new.
        return "NAME", raw
    if raw[0] in "#\n" and "\n" in raw:
        return NEWLINE, raw.rpartition("\n")[2].rpartition("\f")[2]
    text = raw.rstrip(" \t\f\\\n")
    if text[-1:] == ")" and len(text) > 1:
        # A call is one token only after an annotation, so not by itself.
        alone = _TOKEN.match(text)
        return "PHRASE" if alone and alone.end() == len(text) else "FOLDED_CALL", text
    if text in _LITERALS:
        return _LITERALS[text], text
    if text in _CONSTANTS:
        return "CONSTANT", _CONSTANTS[text]
    if text.isidentifier():
        return (
            (MISTAKE, f"`{text}` is not part of TVMScript")
            if keyword.iskeyword(text)
            else ("NAME", _name(text))
        )
    if len(text) > 1 and text[-1] in "\"'":
        return "STRING", text
    if text[-1:] == "=":
        return "AUGMENT", text[:-1]
    first, *rest = parts = text.split(".")
    if all(map(str.isidentifier, parts)):
        return "DOTTED", (_name(first), tuple(map(_name, rest)))
    if text.split()[:1] in (["not"], ["is"]):
        return "NEGATED", " ".join(text.split())
    if text in ('"', "'"):
        return MISTAKE, "this string is never closed"
    if text[:1].isdigit() or text[:1] == ".":
        try:
            return "NUMBER", _number(text)
        except ValueError:
            return MISTAKE, f"`{text:.20}` is not a number, or has more than {MAX_DIGITS} digits"
    odd = next((char for char in text if not f"a{char}".isidentifier() and char != "."), raw[0])
    return MISTAKE, f"unexpected character {odd!r} (U+{ord(odd):04X})"


def _pieces_of(text: str, token: re.Pattern[str]) -> list[str]:
    """The matches of `token` in `text` between two line breaks. A metadata block may be nearly
    all of the text, and `find` gets to its end many times sooner than a pattern does."""
    start = text.find('("""', 0, _PREAMBLE) + 1
    end = text.find('"""', start + 3) + 3 if start else 0
    if end > start + 3 and text[end - 4] != "\\" and text.startswith(")", end):
        *before, _ = token.findall(f"\n{text[:start]}\n")
        if before[-1:] == ["("] and not any(raw[0] in "\"'" for raw in before):
            return [*before, text[start:end], *token.findall(f"{text[end:]}\n")]
    return token.findall(f"\n{text}\n")


class Lexer(dict[str, tuple[str, object, int]]):
    """Tokenises one source, and remembers what each distinct token text is."""

    def __init__(self, source: Source, folds_calls: bool = False) -> None:
        self.text = source.text
        self._token = _token_pattern(folds_calls or ") = R." not in source.text)
        self._pieces: list[str] = []

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self._pieces)))

    def place_of(self, offset: int) -> str:
        """Whether the character at `offset` is CODE, or in a COMMENT or a STRING."""
        index = bisect(self._ends, offset + 1)
        raw = self._pieces[index]
        kind, before = self[raw][0], raw[: offset + 1 - self._ends[index]]
        if kind == "STRING" or (kind in ("PHRASE", "FOLDED_CALL") and before.count('"') % 2):
            return STRING
        return COMMENT if kind is NEWLINE else CODE

    def __missing__(self, raw: str) -> tuple[str, object, int]:
        kind, value = _classify(raw)
        known = self[raw] = kind, value, _NESTING.get(raw[0], 0)
        return known

    def expression(self, text: str, offset: int, is_phrase: bool) -> list[Token]:
        """The tokens of an expression. A phrase is opened, so that it is not one token again."""
        head = text.index("(") if is_phrase else 0
        tokens: list[Token] = []
        for raw in [text[:head], *_TOKEN.findall(text, head)] if head else _TOKEN.findall(text):
            kind, value, _ = self[raw]
            if kind != NEWLINE:
                tokens.append((kind, value, offset))
            offset += len(raw)
        tokens.append((END, None, offset))
        return tokens

    def statements(self) -> list[list[Token]]:
        """The tokens of each outermost statement. The text as a whole may be indented."""
        tokens: list[Token] = []
        statements = [tokens]
        indents: list[str] = []
        brackets: list[int] = []
        offset = -1
        self._pieces = _pieces_of(self.text, self._token)
        for raw, (kind, value, nesting) in zip(self._pieces, map(self.__getitem__, self._pieces)):
            if nesting:
                if nesting > 0:
                    brackets.append(offset)
                    if len(brackets) == MAX_BRACKET_DEPTH:
                        kind, value = MISTAKE, f"brackets nest over {MAX_BRACKET_DEPTH} deep"
                elif brackets:
                    brackets.pop()
                tokens.append((kind, value, offset))
            elif kind is not NEWLINE:
                tokens.append((kind, value, offset))
            elif not indents:
                indents.append(str(value))
            elif not brackets:
                following = offset + len(raw)
                indent = str(value) if following < len(self.text) else indents[0]
                tokens.append((NEWLINE, None, offset))
                if indent != indents[-1]:
                    tokens += _change_indentation(indents, indent, offset, following)
                if len(indents) == 1 and self._ends_statement(tokens, following):
                    tokens.append((END, None, offset))
                    tokens = []
                    statements.append(tokens)
            offset += len(raw)
        if tokens:
            if brackets:
                tokens.append((MISTAKE, "this bracket is never closed", brackets[-1]))
            tokens.append((END, None, len(self.text)))
        if "with (" in self.text:
            statements = list(map(_without_brackets_of_with, statements))
        return [tokens for tokens in statements if tokens]

    def _ends_statement(self, tokens: list[Token], following: int) -> bool:
        if tokens[0][1] == "@" and not any(token[1] in ("def", "class") for token in tokens):
            return False
        word = _TOKEN.match(self.text, following)
        return not (word and word[0].rstrip() in _CONTINUES_A_STATEMENT)


def _without_brackets_of_with(tokens: list[Token]) -> list[Token]:
    """Formatters write a long `with a, b as c:` in brackets. With one token of lookahead, a parser
    cannot tell those from a tuple's."""
    kept: list[Token] = []
    opened: list[int] = []
    for token in tokens:
        if token[1] == ":" and kept and kept[-1][1] == ")" and len(opened) == 1:
            first = opened.pop()
            if first and kept[first - 1][1] == "with":
                last = -2 if kept[-2][1] == "," else -1
                token = token[0], ":", kept[last][2]  # A node ends where the next token starts.
                del kept[last:], kept[first]
        elif kept and kept[-1][1] == ")" and opened:
            opened.pop()
        if token[1] == "(":
            opened.append(len(kept))
        kept.append(token)
    return kept


def _change_indentation(indents: list[str], indent: str, end: int, start: int) -> list[Token]:
    """Between a line that stops at `end` and one that starts at `start`."""
    if indent.startswith(indents[-1]):
        indents.append(indent)
        return [(INDENT, None, start)]
    if indent in indents:
        closed = len(indents) - indents.index(indent) - 1
        del indents[-closed:]
        return [(DEDENT, None, end)] * closed
    mixed = "\t" in indent + indents[-1] and " " in indent + indents[-1]
    cause = "mixes tabs and spaces unlike" if mixed else "matches none of"
    return [(MISTAKE, f"this line's indentation {cause} the lines above", start)]


_STRUCTURE = rf"{_PATTERNS['STRING']}|#[^\n]*+|\\\n|[()\[\]{{}}]|\n[ \t]*+(?=[^#\n])"


def end_of_definition(text: str, start: int) -> int:
    """Where the `def` or `class` whose first line begins at the offset `start` stops."""
    line = text[start : text.find("\n", start)]
    indent, depth = len(line) - len(line.lstrip()), 0
    in_decorators = line.lstrip().startswith("@")
    for found in re.compile(_STRUCTURE).finditer(text, start):
        piece = found[0]
        depth += _NESTING.get(piece, 0)
        if piece[0] == "\n" and depth == 0 and len(piece) - 1 <= indent:
            if not in_decorators:
                return found.start()
            in_decorators = text[found.end()] == "@"
    return len(text)
