"""A text is read, never executed, and cannot ask for endless work."""

import builtins
import os

import pytest

from tvmscript import ScriptError
from tvmscript.parser import limits
from tvmscript.script import from_source


def using(expression, prelude=""):
    return f"""{prelude}
@R.function
def f(x: R.Tensor(("n",), "float32")):
    R.func_attr({{"value": {expression}}})
    return x
"""


def code_of_refusal(text):
    with pytest.raises(ScriptError) as caught:
        from_source(text)
    return caught.value.diagnostics[0].code


OUT_OF_REACH = [
    ('__import__("os")', "undefined-name"),
    ('open("file", "w")', "undefined-name"),
    ('eval("1")', "undefined-name"),
    ("getattr(x, 'ty')", "needs-python"),
    ("().__class__", "unknown-attribute"),
    ("x.__class__", "unknown-attribute"),
    ("x.script", "unknown-attribute"),
    ("R.exp.rule", "unknown-attribute"),
    ("R.const.__globals__", "unknown-attribute"),
    ("(lambda: 0).evaluator", "unknown-attribute"),
    ('"{0.__class__}".format(x)', "needs-python"),
    ('f"{x.__class__}"', "unknown-attribute"),
    ('R.Tensor(("(1).__class__()",))', "unknown-attribute"),
    ("R.__dict__", "unknown-name"),
    ("R._members", "unknown-name"),
    ("tvm.contrib", "needs-python"),
    ("os.getcwd()", "needs-python"),
    ("helper()", "needs-python"),
]


@pytest.mark.parametrize(("expression", "code"), OUT_OF_REACH)
def test_python_is_out_of_reach(expression, code):
    assert code_of_refusal(using(expression, "import os\ndef helper(): return os.getcwd()")) == code


def test_the_python_around_a_definition_does_not_run(tmp_path):
    prelude = f"import os\nos.mkdir({str(tmp_path / 'a')!r})\nb = os.mkdir({str(tmp_path / 'b')!r})"
    assert from_source(using("1", prelude)).attrs["value"] == 1
    assert os.listdir(tmp_path) == []


def test_no_text_reaches_pythons_compiler(monkeypatch):
    text = using('[f"{k}" for k in range(2)], "more": R.Tensor(("n * 2",))')
    from_source(text)  # Classes of nodes make their constructors on first use.
    with monkeypatch.context() as patch:
        for name in ("eval", "exec", "compile"):
            patch.setattr(builtins, name, None)
        assert from_source(text).attrs["value"] == ("0", "1")


TOO_MUCH = [
    "9 ** 9 ** 9",
    "1 << 10 ** 9",
    "[0] * 10 ** 12",
    '"a" * 10 ** 12',
    "[[0] * 10 ** 4] * 10 ** 4",
    "list(range(10 ** 12))",
    "0.5 in range(10 ** 18)",
    "math.prod([10 ** 100] * 10 ** 5)",
    'f"{1:999999999}"',
    "[0 for a in range(1000) for b in range(1000) for c in range(1000)]",
    "(lambda g: g(g))(lambda g: g(g))",
    "-" * 10_000 + "1",
    "5 in range(10 ** 18)",
    "R.const([range(10 ** 12)])",
    'int("f" * 5000, 16)',
    "[len([0] * 999) for i in range(999)]",
    "sum([[0]] * 999, [])",
    "zip(*[range(999)] * 9999)",
    "T.grid(*[2] * 5000)",
    *(
        f"(lambda d: {'d(' * 60}{first}{')' * 60})(lambda a: {twice})"
        for first, twice in [
            ("0", "[a, a]"),
            ("0", "slice(a, a)"),
            ('"a"', 'f"{a}{a}"'),
            ("x", "R.tuple(a, a)"),
            ("x.shape[0]", "a * a"),
            ("R.Tensor()", "R.Callable((a,), a)"),
        ]
    ),
]


@pytest.mark.parametrize("expression", TOO_MUCH, ids=lambda text: text[:30])
def test_endless_work_is_refused(expression, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 10_000)
    assert code_of_refusal(using(expression, "import math")) == "limit"


def test_a_macro_that_never_ends_is_refused():
    assert (
        code_of_refusal(using("again()", "@R.macro\ndef again():\n    return again()")) == "limit"
    )


@pytest.mark.parametrize("statement", ["x = (x, x)", "x = R.flatten(R.outer(x, x))"])
def test_types_that_double_are_refused(statement):
    text = using("1").replace("    return", f"    {statement}\n" * 60 + "    return")
    assert code_of_refusal(text) == "limit"


def test_names_that_are_assigned_again_and_again_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 10_000)
    prelude = "".join(f"v{at} = 1\n" for at in range(200)) + "v0 = 2\n" * 200
    assert code_of_refusal(using("v0", prelude)) == "limit"


def test_a_large_table_can_be_indexed_often():
    text = using("sum([table[i] for i in range(20_000)])", "table = list(range(100_000))")
    assert from_source(text).attrs["value"] == sum(range(20_000))


def test_a_declared_size_takes_no_memory():
    text = using("1").replace('("n",)', "(10**9, 10**9)")
    assert from_source(text).params[0].ty.dims == (10**9, 10**9)


def test_deep_brackets_are_refused():
    assert code_of_refusal(using("(" * 50_000 + ")" * 50_000)) == "syntax"


def test_an_error_holds_nothing_that_a_terminal_would_obey():
    with pytest.raises(ScriptError) as caught:
        from_source(using('missing, "\x1b[2J": 1'))
    assert "\x1b" not in str(caught.value)
