"""TIR as people write it, with the canonical text that each form becomes."""

import textwrap
from typing import TypeVar

import pytest

from tvmscript import ScriptError
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source
from tvmscript.script import ir as I
from tvmscript.script import tir as T

HEADER = (
    "@T.prim_func(s_tir=True)\n"
    'def f(A: T.Buffer((16, 16), "float32"), B: T.Buffer((16,), "int32"), '
    "n: T.int32, m: T.int64, x: T.float32, h: T.handle, c: T.bool):\n"
)


def function(body):
    return from_source(HEADER + textwrap.indent(body, "    "))


def printed(node):
    """The code of `node`, which must parse back equal."""
    text = node.script()
    assert_structural_equal(from_source(text), node)
    return "\n".join(line for line in text.splitlines() if line and not line.startswith("#"))


def canonical(body):
    return textwrap.dedent(printed(function(body)).removeprefix(HEADER))


@pytest.mark.parametrize(
    "body",
    [
        "return n",
        "for i in range(n + 2 - 1):\n    A[i, 0] = T.Mul(x, T.float32(0.0))",
        'return T.IntImm("uint64", 18446744073709551615)',
        'return T.FloatImm("float64", 1e+300)',
        "T.evaluate(n + 1)",
        "while n < 3:\n    T.break_loop()",
        "if c:\n    B[0] = 1\nelse:\n    B[0] = 2",
        'assert c, ("ValueError", ["a", "b"])',
        "for i, j in T.grid(4, m):\n    A[i, j] = x",
        "for i in range(n):\n    for j in range(i):\n        B[j] = i",
        "for i in range(n, n + (10 - n), 2):\n    B[i] = i",
        'for i in T.thread_binding(4, thread="threadIdx.x"):\n    B[i] = i',
        'for i in T.parallel(4, annotations={"a": T.int32(1), "b": 1}):\n    B[i] = i',
        "for i in T.serial(4, unroll=False):\n    B[i] = i",
        "a: T.int32 = n\na = a + 1\nT.evaluate(a.source.data)",
        "a: T.int32\na = a + 1",
        'a = T.alloc_local((1,), "int32")\na[0] = 1',
        "a: T.let[T.int32] = n + 1\nB[a] = a",
        'C = T.alloc_buffer((4, 4), "int8", strides=(5, 1), scope="warp", align=8)',
        'C = T.decl_buffer((4,), "int8", data=h, elem_offset=n)\nD = A.view(256)',
        "B[n:n + 8:2] = B[T.Ramp(0, 1, 4)]",
        "B[0:T.vscale() * 4] = T.Broadcast(n, T.vscale() * 4)",
        'T.attr({"a": 1, "b": "s"})\nT.attr(A, "k", n)\nT.hint("why", a=1)\nB[0] = 1',
        'B[0] = 0\nwith T.launch_thread("vthread.x", 2) as v:\n    B[v] = 1',
        'v = T.env_thread("threadIdx.x")\n'
        "with T.launch_thread(v, 2):\n    B[v] = 1\nwith T.launch_thread(v, 2):\n    B[v] = 2",
        "v = T.int32()\nT.evaluate(T.Let(v + 1, where={v: n}))",
        'T.attr(T.comm_reducer(lambda a, b: T.max(a, b), [0]), "reduce_scope", 0)\nB[0] = 1',
        'T.func_attr({"m": T.index_map(lambda i: (~i,), inverse_index_map=lambda j: (~j,))})'
        "\nT.evaluate(0)",
        'T.call_extern(T.handle("int8", "global").ty, "f", A.data)',
        'T.Call("tirx.exp", [x], ret_ty="float64")',
        "B[0] = T.Add(n, 0) - T.Div(n, 2) * (n << 1 | ~n)",
    ],
)
def test_canonical_text_is_kept(body):
    assert canonical(body) == body


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('"""Nothing."""\npass', "T.evaluate(0)"),
        ('assert c, "no"', 'assert c, ("RuntimeError", ["no"])'),
        ("while c:\n    continue", "while c:\n    T.continue_loop()"),
        ("if 1 > 2:\n    B[0] = 1\nelse:\n    B[0] = 2", "B[0] = 2"),
        ("B[0] = n if 2 <= n < 7 else 0", "B[0] = T.if_then_else(2 <= n and n < 7, n, 0)"),
        ("return x * 0", "return T.Mul(x, T.float32(0.0))"),
        ("B[0] //= 2", "B[0] = B[0] // 2"),
        ("A[0, 0] = n * 0.5", 'A[0, 0] = T.Cast("float32", n) * T.float32(0.5)'),
        ("B[0] = m", 'B[0] = T.Cast("int32", m)'),
        ("B[2 * 3] = T.ceildiv(-n, 8)", "B[6] = (n * -1 + 8 - 1) // 8"),
        ("B[0] = T.abs(n)", "B[0] = T.Select(n >= 0, n, 0 - n)"),
        ('T.call_extern("f", 1, dtype="int8")', 'T.call_extern("int8", "f", 1)'),
        ("B[0:4] = B[4:8] * 2", "B[0:4] = B[T.Ramp(4, 1, 4)] * T.Broadcast(2, 4)"),
        ("for i in T.serial(0, A.shape[0]):\n    B[i] = 0", "for i in range(16):\n    B[i] = 0"),
        ("for i in [1, 2]:\n    B[i] = 0", "B[1] = 0\nB[2] = 0"),
        ("a = 0\na += n", "a: T.int32 = 0\na = a + n"),
        ("at = T.meta_var(n + 1)\nB[at] = at", "B[n + 1] = n + 1"),
        (
            "for i in T.grid(2, 3):\n    a = i[0]\n    a = i[1]",
            "for i_0, i_1 in T.grid(2, 3):\n    a: T.int32 = i_0\n    a = i_1",
        ),
        ("a = T.bind(m)", "a: T.let[T.int64] = m"),
        ("a: T.float32[4]", "a = T.alloc_local((4,))"),
        ("C = T.decl_buffer(4)", "C = T.alloc_buffer((4,))"),
        (
            "B[0], B[1] = B[1], B[0]",
            "before: T.let[T.int32] = B[0]\nB[0] = B[1]\nB[1] = before",
        ),
        (
            "with T.If(c):\n    with T.Then():\n        B[0] = 1",
            "if c:\n    B[0] = 1",
        ),
        (
            "@T.inline\ndef put(at, what=7):\n    B[at] = what\nput(0)\nput(1, what=n)",
            "B[0] = 7\nB[1] = n",
        ),
    ],
)
def test_short_forms(written, expected):
    assert canonical(written) == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("A: T.Buffer(6)):\n    pass", 'A: T.Buffer((6,), "float32")):\n    T.evaluate(0)'),
        (
            'A: T.Buffer[(2, 3), "int8"]) -> None:\n    pass',
            'A: T.Buffer((2, 3), "int8")):\n    T.evaluate(0)',
        ),
        (
            "a: T.handle):\n    k = T.int32()\n    A = T.match_buffer(a, [k, k * 2])",
            'A: T.Buffer(("k", k * 2), "float32")):\n    k = T.int32()\n    T.evaluate(0)',
        ),
        (
            'A: T.Buffer(("k",)), k: T.int64):\n    A[k] = 0',
            'A: T.Buffer(("k",), "float32"), k: T.int64):\n    A[k] = T.float32(0.0)',
        ),
        (
            'a: T.handle):\n    A = T.match_buffer(a, 4, strides=["s"], offset_factor=2)\n'
            "    T.evaluate(A.strides[0] + A.elem_offset)",
            'A: T.Buffer((4,), "float32", strides=("s",), offset_factor=2)):\n'
            "    T.evaluate(A.strides[0] + A.elem_offset)",
        ),
    ],
)
def test_signatures(written, expected):
    assert (
        printed(from_source(f"@T.prim_func\ndef f({written}")) == f"@T.prim_func\ndef f({expected}"
    )


def test_a_declaration_gives_a_string_dimension_its_dtype():
    f = from_source('@T.prim_func\ndef f(A: T.Buffer(("k",))):\n    k = T.int64()\n    A[k] = 0')
    assert f.params[0].shape[0].dtype == "int64"
    assert f.body.indices[0] is f.params[0].shape[0]


def test_buffers_of_one_annotation_have_their_own_offsets():
    annotation = "T.Buffer((4,), offset_factor=1)"
    a, b = from_source(f"@T.prim_func\ndef f(A: {annotation}, B: {annotation}): pass").params
    assert a.elem_offset is not b.elem_offset


@pytest.mark.parametrize(
    ("body", "code", "line"),
    [
        ("v = T.int32()\nB[v] = 0", "undefined-variable", 3),
        ("C = T.Buffer(4)\nC[0] = 0", "undefined-variable", 3),
        ("v = T.int32()\nT.bind(1, var=v)\nT.bind(2, var=v)", "defined-twice", 3),
        ("if c:\n    a = 1\nB[0] = a", "undefined-name", 5),
        ("for i in range(4):\n    i = 2", "immutable", 4),
        ("for i in range(4):\n    at = [i]\nB[at] = 0", "undefined-name", 5),
        ("B[T.int32()] = 0", "undefined-variable", 1),
        ("n += 1", "immutable", 3),
        ("A[0] = 1", "index-count", 3),
        ("B[x] = 1", "bad-index", 3),
        ("for i in range(x):\n    pass", "bad-index", 3),
        ("for i in range(4, 0, -1):\n    pass", "bad-step", 3),
        ("B[0] = n / 2", "integer-division", 3),
        ("B[0] = T.int8(128)", "literal-out-of-range", 3),
        ("B[0] = T.exp(x, x)", "argument-count", 3),
        ('B[0] = T.reinterpret("int8", x)', "bad-cast", 3),
        ("T.reads(B[0])", "misplaced", 3),
        ("with T.sblock():\n    T.reads()\n    T.reads()", "stated-twice", 5),
        ('with T.sblock():\n    v = T.axis.remap("S", [n])', "bad-axis", 4),
        ('with T.sblock():\n    C = T.match_buffer(B[0:4], 4, "int8")', "dtype-mismatch", 4),
        ("T.cta_id()", "left-out", 3),
        ("T.tile.copy(A, A)", "left-out", 3),
        ("T.sblok()", "unknown-name", 3),
    ],
)
def test_mistakes_are_located(body, code, line):
    with pytest.raises(ScriptError) as caught:
        function(body)
    assert (caught.value.diagnostics[0].code, caught.value.diagnostics[0].line) == (code, line)


def test_the_check_of_variables_can_be_turned_off():
    text = HEADER + "    v = T.int32()\n    B[v] = 0"
    assert from_source(text, check_well_formed=False).body.indices[0].name == "v"


def test_a_long_sum_needs_no_deep_stack():
    body = "B[0] = " + " + ".join(["n"] * 5000)
    assert canonical(body) == body


def test_decorators_see_python():
    size, rows = 4, TypeVar("rows")

    def doubled(value):
        return value * 2

    @T.macro
    def clear(buffer, at):
        buffer[at, 0] = 0

    @I.ir_module
    class Module:
        @T.prim_func
        def kernel(A: T.Buffer((rows, size), "int32"), B: T.Buffer(("k",), "int32")):
            for i in range(rows):
                clear(A, i)
                B[k] = doubled(Module.one()) + sum(A[i, j] for j in range(2))

        @T.prim_func(private=True)
        def one() -> T.int32:
            return 1

    assert "A[i, 0] = 0\n" in printed(Module)
    assert "B[k] = Module.one() * 2 + (A[i, 0] + A[i, 1])\n" in printed(Module)


@pytest.mark.parametrize(
    ("body", "is_pure"),
    [
        ("return n", True),
        ("a = B[0]\na += 1", True),
        ("B[0] = 1", False),
        ('T.call_extern("int32", "f")', False),
    ],
)
def test_purity_follows_the_body(body, is_pure):
    assert function(body).ty.purity is is_pure


def test_the_parts_of_an_unpacked_meta_var_are_pasted():
    head = '@T.prim_func\ndef f(A: T.Buffer((2, 2), "int32"), i: T.int32):\n    '
    unpacked = from_source(head + "r, c = T.meta_var((i // 2, i % 2))\n    A[r, c] = 1")
    assert unpacked.script() == from_source(head + "A[i // 2, i % 2] = 1").script()


@pytest.mark.parametrize(
    ("written", "same"),
    [
        ("F = A.get_flattened_buffer()", "F = A.view(4)"),
        ("A[0, 0] = i.equal(1)", "A[0, 0] = i == 1"),
        ('A[0, 0] = T.Cast(dtype="int8", value=i)', 'A[0, 0] = T.Cast("int8", i)'),
        ("X = T.alloc_buffer(A.shape[:1] + [3])", "X = T.alloc_buffer((2, 3))"),
    ],
)
def test_rarer_spellings(written, same):
    head = '@T.prim_func\ndef f(A: T.Buffer((2, 2), "int32"), i: T.int32):\n    '
    assert from_source(head + written).script() == from_source(head + same).script()
