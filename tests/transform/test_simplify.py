"""StmtSimplify: what it writes, and that it keeps the values."""

import random

import numpy as np
import pytest

import tvmscript
from tvmscript import tirx
from tvmscript.ir import IRError

PARAMS = 'A: T.Buffer((64,), "int32"), F: T.Buffer((4,), "float32"), i: T.int32, j: T.int32'
CHAINS, CNF, BRANCHES = tirx.transform.StmtSimplifyConfig._fields


def function(body):
    lines = "".join(f"\n    {line}" for line in body.split("\n"))
    return tvmscript.script.from_source(f"@T.prim_func(private=True)\ndef main({PARAMS}):{lines}")


def simplified(func, *options):
    config = {"tirx.StmtSimplify": dict.fromkeys(options, True)}
    with tvmscript.transform.PassContext(config=config):
        return tirx.transform.StmtSimplify()(tvmscript.IRModule({"main": func}))["main"]


LOOPS = "for x, y in T.grid(4, 4):\n  "
BITS = 'n = T.bind(T.Cast("int32", T.ceil(T.log2(T.Cast("float64", x + 13)))))\n  '


@pytest.mark.parametrize(
    "case",
    [
        (LOOPS + "A[(x * 4 + y) // 4] = y + 4 * x", LOOPS + "A[x] = x * 4 + y"),
        (LOOPS + "if 12 > x * 4 + y:\n    A[0] = 1", LOOPS + "if x < 3:\n    A[0] = 1"),
        (LOOPS + "if x + y < 7:\n    A[0] = 1\n  else:\n    A[0] = 2", LOOPS + "A[0] = 1"),
        (LOOPS + "A[0] = T.Select(T.shift_left(3, x) <= 24, 1, 2)", LOOPS + "A[0] = 1"),
        ("if i != j:\n  A[0] = T.if_then_else(j == i, 1, 2)", "if i != j:\n  A[0] = 2"),
        ("c = T.bind(i < 3)\nif c or i >= 3:\n  A[0] = 1", "c = T.bind(i < 3)\nA[0] = 1"),
        ("assert i < 3\nif i < 4:\n  A[0] = 1", "assert i < 3\nA[0] = 1"),
        ("if not (i < 3 or i == j):\n  A[0] = 1", "if 3 <= i and i != j:\n  A[0] = 1"),
        ("A[i] = A[i + 1 - 1]\nF[0] = F[1] * 1.0", "F[0] = F[1]"),
        ("for x in range(1):\n  A[x] = x", "for x in range(1):\n  A[0] = 0"),
        (
            "if i < j and j < 5:\n  A[0] = T.Select(i + 1 < 9, 1, 2)",
            "if i < j and j < 5:\n  A[0] = 1",
            CHAINS,
        ),
        ("if i // 4 < 2:\n  A[0] = 1", "if i < 8:\n  A[0] = 1"),
        ("if i // 4 < 2**30:\n  A[0] = 1", "if i // 4 < 2**30:\n  A[0] = 1"),
        (LOOPS + BITS + "A[0] = T.Select(n == 4, 1, 2)", LOOPS + BITS + "A[0] = 1"),
        ("if i < 9 and i < 5:\n  A[0] = 1", "if i < 5:\n  A[0] = 1", BRANCHES),
        (
            "if i < 1 or j < 2 and i < 9:\n  A[0] = 1",
            "if (i < 1 or j < 2) and i < 9:\n  A[0] = 1",
            CNF,
        ),
    ],
)
def test_what_is_written(case):
    before, after, *options = case
    tvmscript.ir.assert_structural_equal(simplified(function(before), *options), function(after))


@pytest.mark.parametrize(
    "body",
    [
        "if A[0] == i:\n  A[0] = j\n  if A[0] == i:\n    A[1] = 1",
        "if i < i + 1:\n  A[0] = i * 4 // 2",
        "if not F[0] < F[1]:\n  F[2] = T.Add(F[2], T.float32(0))",
        "if i < 64 and 0 < A[i] and i < 9:\n  A[0] = 1",
        'A[0] = T.call_extern("int32", "next") - T.call_extern("int32", "next")',
        "for x in range(A[0]):\n  A[0] = 0\n  if x < A[0]:\n    A[1] = 1",
    ],
)
def test_what_must_stay(body):
    tvmscript.ir.assert_structural_equal(simplified(function(body), CNF, BRANCHES), function(body))


def test_an_unknown_option_is_refused():
    with pytest.raises(IRError, match="no option 'transitive'"):
        simplified(function("A[0] = 1"), "transitive")


def random_body(dice):
    def number(depth):
        if depth == 0 or dice.random() < 0.2:
            return dice.choice(["x", "y", "x", "y", "i", "j", f"T.int32({dice.randint(-3, 9)})"])
        a, b, c = number(depth - 1), number(depth - 1), dice.choice([2, 3, 4, 1 << 30])
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} * {c} + {b}", f"{a} // {c}"]
        forms += [f"{a} % {c}", f"T.min({a}, {b})", f"T.truncdiv({a}, {c})"]
        return f"({dice.choice([*forms, f'T.Select({condition(depth - 1)}, {a}, {b})'])})"

    def condition(depth):
        if depth == 0 or dice.random() < 0.4:
            sign = dice.choice(["<", "<=", ">", ">=", "==", "!="])
            return f"({number(min(depth, 1))} {sign} {number(min(depth, 1))})"
        a, b = condition(depth - 1), condition(depth - 1)
        return dice.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])

    stores = [f"A[x * 4 + y + {16 * at}] = {number(3)}" for at in range(3)]
    inner = f"if {condition(2)}:\n      {stores[0]}\n    else:\n      {stores[1]}"
    return f"{LOOPS}if {condition(2)}:\n    {inner}\n  else:\n    {stores[2]}"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs_keep_their_values(count=40):
    dice, changed = random.Random(0), 0
    for _ in range(count):
        before = function(random_body(dice))
        after = simplified(before, *dice.sample([CNF, BRANCHES], dice.randint(0, 2)))
        changed += len(after.script()) < len(before.script())
        runs = [tvmscript.compile(each, "numpy")["main"] for each in (before, after)]
        for i, j in [(0, 1), (3, -2), (2**31 - 1, -(2**31)), (dice.randint(-4, 9),) * 2]:
            found = np.full((2, 64), 77, "int32")
            for run, result in zip(runs, found):
                run(result, np.zeros(4, "float32"), i, j)
            assert (found[0] == found[1]).all(), f"{i}, {j}\n{before.script()}\n{after.script()}"
    assert changed > count // 2


def test_statements_may_nest_deeper_than_python_recurses():
    data, body = tirx.decl_buffer((1,), "int32"), tirx.Evaluate(1)
    for _ in range(2000):
        body = tirx.While(data[0] > 0, tirx.IfThenElse(tirx.const(1) < 2, body, None))
    loop, depth = simplified(tirx.PrimFunc([data], body)).body, 0
    while isinstance(loop, tirx.While):
        loop, depth = loop.body, depth + 1
    assert depth == 2000


def test_the_analyzer_writes_conditions_as_the_pass_does():
    i, j = tirx.Var("i", "int32"), tirx.Var("j", "int32")
    found = tvmscript.sym.Analyzer().canonical_simplify(tirx.all(i > j, i - 5 < j))
    assert repr(found) == "j < i and i < j + 5"
