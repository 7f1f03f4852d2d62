"""A bug of ours surfaces as ours, and the user's mistakes as located errors."""

import itertools

import pytest

from tvmscript import ScriptError, tools
from tvmscript.parser import I, R, T, from_source, tir_loops
from tvmscript.parser import relax as relax_parser
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.python_errors import InternalCompilerError
from tvmscript.parser.tir_types import ScalarType
from tvmscript.tools.checking import check

BUGS = [KeyError, TypeError, ValueError, AttributeError, AssertionError]


def relax(*lines):
    body = "".join(f"    {line}\n" for line in (*lines, "return x"))
    return f'@R.function\ndef main(x: R.Tensor((4,), "float32")):\n{body}'


def tir(*lines):
    body = "".join(f"        {line}\n" for line in lines)
    return f"@T.prim_func\ndef main(A: T.Buffer(4)):\n    with T.sblock():\n{body}"


def planted(bug):
    def fail(*_, **__):
        raise bug("planted")

    return fail


def plant_in_type_rule(monkeypatch, bug):
    from_source(relax("y = R.exp(x)"))  # The operator reads its signature from the real rule.
    monkeypatch.setattr(R.exp, "rule", planted(bug))


def assert_is_ours(bug, line, read, *args):
    with pytest.raises(InternalCompilerError, match=f":{line}:.*planted") as caught:
        read(*args)
    assert type(caught.value.__cause__) is bug


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize(
    "line",
    [
        "y = R.exp(x)",
        "y = R.exp(x) + 1",
        "y = R.exp(x)[0]",
        "y = R.exp(x).shape",
        "y = R.emit(R.exp(x))",
        "y = (lambda a: R.exp(a) * 2)(x)",
        "k = 1; y = R.exp(k)",
    ],
)
def test_a_bug_in_a_type_rule_is_ours(monkeypatch, bug, line):
    plant_in_type_rule(monkeypatch, bug)
    assert_is_ours(bug, 3, from_source, relax(line))
    assert_is_ours(bug, 3, from_source, relax().replace("return x", "return R.exp(x)"))


def test_it_is_ours_in_a_decorator_and_in_check(monkeypatch):
    plant_in_type_rule(monkeypatch, KeyError)
    assert_is_ours(KeyError, 3, check, tools.Document(relax("y = R.exp(x)")))
    with pytest.raises(InternalCompilerError, match="test_blame"):

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.exp(x) + 1


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_in_a_function_of_the_parser_is_ours(monkeypatch, bug):
    monkeypatch.setattr(tir_loops, "_domain", planted(bug))
    assert_is_ours(bug, 4, from_source, tir("for i in T.grid(4):", "    A[i] = 0"))


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_in_reading_a_statement_is_ours(monkeypatch, bug):
    monkeypatch.setattr(relax_parser, "_number", planted(bug))
    assert_is_ours(bug, 3, from_source, relax("y = 1"))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("y = R.Shape(3)", "argument-type"),
        ("y = R.Shape(dims=3)", "unknown-argument"),
        ("y = R.Shape([1], 1, 1)", "argument-count"),
        ("y = {[]: 1}", "bad-expression"),
        ("y = R.exp(**1)", "bad-expression"),
        ("y = f'{1:zz}'", "bad-expression"),
        ("y = (lambda a: a)()", "argument-count"),
        ("y = R.tuple().dtype", "bad-expression"),
    ],
)
def test_a_mistake_that_python_finds_is_the_users(line, code):
    with pytest.raises(ScriptError) as caught:
        from_source(relax(line))
    assert (caught.value.diagnostics[0].code, caught.value.diagnostics[0].line) == (code, 3)


@pytest.mark.parametrize("kind", [KeyError, RuntimeError])
def test_an_exception_of_the_users_own_python_is_theirs_and_stays_the_cause(kind):
    helper = planted(kind)
    with pytest.raises(ScriptError, match="bad-expression") as caught:

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return helper(x)

    assert type(caught.value.__cause__) is kind


def parser_functions(namespace, prefix):
    for name in dir(namespace):
        member = getattr(namespace, name)
        inner = getattr(member, "func", None) or getattr(member, "__wrapped__", member)
        if isinstance(member, Namespace):
            yield from parser_functions(member, f"{prefix}.{name}")
        elif isinstance(member, ScalarType):
            yield from [f"{prefix}.{name}"] * (name in ("int32", "float16"))
        elif str(getattr(inner, "__module__", "")).startswith("tvmscript.parser"):
            yield f"{prefix}.{name}"


ODD = ["1", "1e999", "None", "'a'", "(2, 3)", "{'a': 1}", "T.int64()"]


@pytest.mark.parametrize(
    ("namespace", "around", "own"), [(I, relax, "x"), (R, relax, "x"), (T, tir, "A")], ids="IRT"
)
def test_no_arguments_make_a_function_of_the_parser_blame_us(namespace, around, own):
    values = [*ODD, own]
    argument_lists = ["", *values, *map(", ".join, itertools.product(values[::3], values))]
    refused = 0
    for name in parser_functions(namespace, namespace.__name__):
        for arguments in argument_lists:
            try:
                from_source(around(f"y = {name}({arguments})"))
            except ScriptError:
                refused += 1
    assert refused > 100
