"""The grammar reads what Python reads, and our driver accepts what Lark's parser does."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lark import Lark, UnexpectedInput
from lark import Token as LarkToken
from lark.lexer import Lexer as LarkLexer

from tvmscript import ScriptError
from tvmscript.grammar import automaton, tables
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.grammar.strings import unquote
from tvmscript.grammar.tokens import Lexer
from tvmscript.parser.evaluator import Evaluator
from tvmscript.parser.reading import Reading
from tvmscript.parser.sandbox import BUILTINS
from tvmscript.parser.scope import Scope

STATEMENTS = [
    'y: R.Tensor((n, 2), dtype="int8") = R.add(x, *rest, axis=[0, -1], **more)',
    "a, (b, *c) = d = x[1:, ::2, ...].y.z if not p in q else lambda i, *j: i ** -j",
    "x[i] += {k: v for k, v in pairs if k is not None}; assert a < b <= c, 'no' 'pe'",
    "from tvm.script import (ir as I, relax,)",
    "@a.b(c)\nclass A(B):\n  @d\n  def f(x: int, y=1) -> z:\n    return\n  pass",
    "if a:\n  break\nelif b: continue\nelse:\n  while c:\n    with d as e, f:\n      g()",
    "for i, j in T.grid(1, 2):\n  f(k for k in [i, j])",
]


class Given(LarkLexer):
    """Hands Lark the tokens that we made."""

    def __init__(self, _):
        pass

    def lex(self, tokens):
        return (LarkToken(kind, "") for kind, _, _ in tokens[:-1])


@pytest.fixture(scope="module")
def lark():
    text = Path(tables.GRAMMAR).read_text(encoding="utf-8")
    return Lark(text, parser="lalr", lexer=Given, start="statement")


def succeeds(parse, *args):
    try:
        parse(*args)
    except (UnexpectedInput, automaton.UnexpectedToken):
        return False
    return True


@pytest.mark.parametrize("text", STATEMENTS)
def test_lark_agrees_on_a_statement_and_on_its_mutations(lark, text):
    (tokens,) = Lexer(new_source(text)).statements()
    assert succeeds(lark.parse, tokens) and succeeds(automaton.run, tokens, "statement")
    verdicts = set()
    for at in range(len(tokens) - 1):
        for middle in ([], [tokens[at]] * 2, [tokens[at // 2]]):
            mutated = tokens[:at] + middle + tokens[at + 1 :]
            verdicts.add(verdict := succeeds(lark.parse, mutated))
            assert succeeds(automaton.run, mutated, "statement") == verdict
    assert verdicts == {True, False}


def value_of(text):
    reader = Reader(new_source(text))
    return Evaluator(Reading(reader), Scope(None, BUILTINS)).evaluate(reader.expression(text, 0))


OPERATORS = ["+", "-", "*", "//", "%", "&", "|", "^", "<", "<=", "==", "!=", "and", "or"]
expressions = st.recursive(
    st.sampled_from(["1", "2", "7", "0x1F", "1_0", "0b11", "True"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map(" ".join),
        st.tuples(st.sampled_from(["({})", "-{}", "(not {})", "({}) ** 2", "[{}][0]"]), inner).map(
            lambda pair: pair[0].format(pair[1])
        ),
        st.tuples(inner, inner, inner).map(lambda parts: "({} if {} else {})".format(*parts)),
    ),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(expressions)
def test_expressions_have_pythons_values(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        return
    assert value_of(text) == expected


@pytest.mark.parametrize(
    "literal",
    [
        r'"a\"b\\"',
        r"'\\\''",
        r'r"\n"',
        r'"\x41\101\u00e9\N{BULLET}\0"',
        '"""a"\\\n"b"""',
        r'"\\\\\""',
    ],
)
def test_strings_have_pythons_values(literal):
    assert unquote(literal)[1] == ast.literal_eval(literal)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (1 +)", "expected an expression, but found `)`"),
        ("def f(x)\n  pass", "expected `:`, but found the end of the line"),
        ("if x:\npass", "expected an indented block"),
        ("x = 'abc", "this string is never closed"),
        ("x = f(1,\n", "this bracket is never closed"),
        ("x = 1 $ 2", "unexpected character '$'"),
        ("x =\u00a01", "U+00A0"),
        ("if x:\n    a\n  b", "matches none of the lines above"),
        ("if x:\n    a\n\tb", "mixes tabs and spaces"),
        ("yield x", "`yield` is not part of TVMScript"),
    ],
)
def test_a_syntax_error_is_in_the_languages_words(text, message):
    source = new_source(text)
    with pytest.raises(ScriptError) as caught:
        Reader(source).statement(Lexer(source).statements()[0])
    assert message in caught.value.diagnostics[0].message


def test_the_cached_tables_are_the_compiled_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMSCRIPT_CACHE", str(tmp_path))
    compiled = tables.load()
    (cached,) = tmp_path.iterdir()
    assert tables.load()["states"] == compiled["states"]
    cached.write_text("{damaged")
    assert tables.load()["literals"] == compiled["literals"]


@pytest.mark.parametrize("contexts", ["f(a)", "f(a) as b", "(a), g((b,)) as c", "a as b, c"])
@pytest.mark.parametrize("comma", ["", ","])
def test_the_contexts_of_a_with_may_be_in_brackets(contexts, comma):
    def shape(header):
        reader = Reader(new_source(f"with {header}:\n    pass\n"))
        return [type(node) for node in reader.walk(*reader.statements())]

    assert shape(f"(\n{contexts}{comma}\n)") == shape(contexts)
