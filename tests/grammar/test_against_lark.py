"""Our lexer and our trees, compared with those that Lark itself makes from the same grammar.

Further dumps to compare may be named in TVMSCRIPT_DUMPS, as a pattern such as `dumps/*.txt`.
"""

import ast
import glob
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from lark import Lark, Transformer_NonRecursive
from lark.indenter import PythonIndenter
from lark.lexer import PatternRE

from tvmscript.grammar import automaton, syntax, tables
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.tokens import DEDENT, END, INDENT, NEWLINE, Lexer
from tvmscript.testing import strategies

ROOT = Path(__file__).parents[2]
PATTERN = os.environ.get("TVMSCRIPT_DUMPS")
DUMPS = [ROOT / "examples/old_dump.txt", ROOT / "tests/stored/format_1.txt"]
FURTHER_DUMPS = [Path(name) for name in sorted(glob.glob(PATTERN))] if PATTERN else []
# What our lexer does without the grammar saying so.
WHOLE_FILE = r"""
file: _NEWLINE statements -> same
%ignore /[ \t\f]+|\\\n/
"""
LAYOUT = (NEWLINE, INDENT, DEDENT)


@cache
def lark(has_phrases):
    def edit(terminal):
        if terminal.pattern.type == "str" and terminal.pattern.value.isalpha():
            terminal.priority = 5  # Lark tells a keyword from a NAME only at the same priority.
        if terminal.name in ("PHRASE", "FOLDED_CALL") and not has_phrases:
            terminal.pattern = PatternRE("(?!)x")

    return Lark(
        Path(tables.GRAMMAR).read_text(encoding="utf-8") + WHOLE_FILE,
        parser="lalr",
        lexer="basic",
        start="file",
        postlex=Indenter(),
        edit_terminals=edit,
        propagate_positions=True,
    )


class Indenter(PythonIndenter):
    def handle_NL(self, token):
        """Lark's would count the spaces in a comment's line too."""
        return super().handle_NL(token.update(value="\n" + token.rpartition("\n")[2]))


def value_of(token):
    if token.type in ("NUMBER", "CONSTANT"):
        return ast.literal_eval(token)
    if token.type == "DOTTED":
        first, *rest = token.split(".")
        return first, tuple(rest)
    return token.removesuffix("=") if token.type == "AUGMENT" else str(token)


class Described(Transformer_NonRecursive):
    """Lark's tree as `described` gives ours, by the actions that the grammar's heading lists."""

    def __default_token__(self, token):
        return repr(value_of(token))

    def __default__(self, rule, children, meta):
        match rule:
            case "first":
                return children
            case "append":
                return [*children[0], children[1]]
            case "extend":
                return children[0] + children[1]
            case "same":
                return children[0]
            case "nothing":
                return None
        return rule.replace("_", ""), meta.start_pos - 1, trimmed(children)


def described(node, reader):
    """A node's kind, start and children. Phrases are parsed, since Lark reads without them."""
    if isinstance(node, syntax.Phrase):
        return described(reader.phrase(node), reader)
    if isinstance(node, syntax.Literal):
        return "literal", node.start, [repr(node.value)]
    if isinstance(node, syntax.Syntax):
        return type(node).__name__.lower(), node.start, trimmed(described([*node[2:]], reader))
    if isinstance(node, list):
        return [described(item, reader) for item in node]
    return None if node is None else repr(node)


def trimmed(children):
    while children and children[-1] is None:
        children.pop()
    return children


def compare(text):
    padded, source = f"\n{text}\n", new_source(text)
    # Lark's first token is the line break that was put in front.
    theirs = [
        (t.type,) if t.type in LAYOUT else (t.type, repr(value_of(t)), t.start_pos - 1)
        for t in list(lark(has_phrases=True).lex(padded))[1:]
    ]
    ours = [
        (kind,) if kind in LAYOUT else (kind, repr(value), offset)
        for tokens in Lexer(source, folds_calls=True).statements()
        for kind, value, offset in tokens
        if kind != END
    ]
    assert ours == theirs
    reader = Reader(source)
    tree = lark(has_phrases=False).parse(padded)
    assert described(reader.statements(), reader) == Described().transform(tree)


@pytest.mark.parametrize("path", DUMPS + FURTHER_DUMPS, ids=lambda path: path.name)
def test_a_dump(path):
    compare(path.read_text(encoding="utf-8"))


def test_the_pattern_names_some_dumps():
    assert FURTHER_DUMPS or not PATTERN


def test_the_statements_of_the_examples_that_the_grammar_covers():
    compared = 0
    for path in sorted(ROOT.glob("examples/**/*.py")):
        text = path.read_text(encoding="utf-8")
        lines = text.split("\n")
        for statement in ast.parse(text).body:
            first = min(n.lineno for n in (statement, *getattr(statement, "decorator_list", ())))
            code = "\n".join(lines[first - 1 : statement.end_lineno])
            source = new_source(code)
            with suppress(automaton.UnexpectedToken):
                automaton.run(*Lexer(source).statements(), "statement")
                compare(code)
                compared += 1
    assert compared > 50


@settings(max_examples=15, derandomize=True, deadline=None)
@given(strategies.modules() | strategies.prim_funcs())
def test_what_we_print(definition):
    compare(definition.script(show_meta=True))
