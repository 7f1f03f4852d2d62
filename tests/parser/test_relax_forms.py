"""What people write by hand means the same as its canonical text."""

import textwrap

import pytest

from tvmscript import ScriptError
from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source

SIGNATURE = (
    'x: R.Tensor(("n", 6), "float32"), w: R.Tensor((6, 6), "float32"), '
    'i: R.Tensor((2,), "int64"), c: R.Tensor((), "bool")'
)
PRELUDE = """
import math
from tvm import relax
from tvm.script import ir as I, relax as R
WIDTH = 2 * 3
Row = R.Tensor(("n", WIDTH), "float32")

@R.macro
def twice(v, scale=2.0):
    doubled = v * scale
    return R.exp(doubled)
"""


def function(body, signature=SIGNATURE, options=""):
    indented = textwrap.indent(body.replace(" ; ", "\n"), "    ")
    return f"{PRELUDE}\n@R.function{options}\ndef f({signature}):\n{indented}\n"


BRANCHES = "if c: ;     y = x ; else: ;     y = R.exp(x) ; return y"
SAME = [
    ("return R.exp(R.abs(x))", "a = R.abs(x) ; b = R.exp(a) ; return b"),
    ("return x + x * x", "a = R.multiply(x, x) ; b = R.add(x, a) ; return b"),
    ("return x * 0.25", 'return R.multiply(x, R.const(0.25, "float32"))'),
    ("return 1 - x", 'return R.subtract(R.const(1, "float32"), x)'),
    ("return i // 2", 'return R.floor_divide(i, R.const(2, "int64"))'),
    ("return x / math.sqrt(4)", 'return R.divide(x, R.const(2, "float32"))'),
    ("return -x < x", "return R.less(R.negative(x), x)"),
    ("return x @ w", "return R.matmul(x, w)"),
    ("x += x ; return x", "y = R.add(x, x) ; return y"),
    ('return x.astype("int8")', 'return R.astype(x, "int8")'),
    ("return R.reshape(x, (x.shape[0] * 2, 3))", "return R.reshape(x, R.shape([n * 2, 3]))"),
    ("return R.sum(x, x.ndim - 1)", "return R.sum(x, 1)"),
    ("b, k = x.shape ; return R.reshape(x, (b, k, 1))", "return R.reshape(x, (n, 6, 1))"),
    ("return R.ones(R.exp(x).shape, x.dtype)", 'return R.ones((n, 6), "float32")'),
    ("return R.ones((w.ty.shape[0],), 'int8')", 'return R.ones([WIDTH], "int8")'),
    ("return x[:, :4]", "return R.strided_slice(x, [1], [0], [4], [1])"),
    ("return w[-1]", 'return R.take(w, R.const(5, "int64"), axis=0)'),
    ("return x[..., i]", "return R.take(x, i, axis=1)"),
    ("return x[-1]", 'return R.take(x, R.const(-1, "int64"), axis=0, mode="wrap")'),
    ("return x[None]", "return R.expand_dims(x, [0])"),
    (
        "q, k, v = R.split(x, 3, axis=1) ; return k",
        "t = R.split(x, 3, axis=1) ; q = t[0] ; k = t[1] ; v = t[2] ; return k",
    ),
    ("return R.split(x, 3, 1)[-1]", "t = R.split(x, 3, 1) ; y = t[2] ; return y"),
    ("a, b = R.exp(x), R.abs(x) ; return a, b", "a = R.exp(x) ; b = R.abs(x) ; return (a, b)"),
    ("parts = [x, x] ; return R.concat(parts)", "return R.concat((x, x))"),
    ("return R.concat([x * k for k in range(2)])", "return R.concat((x * 0.0, x * 1.0))"),
    ("for _ in range(2): ;     x = R.exp(x) ; return x", "return R.exp(R.exp(x))"),
    ("es = [R.exp(x)] ; a = -es[0] ; return a + es[0]", "e = R.exp(x) ; a = -e ; return a + e"),
    ("return -R.match_cast(x, Row)", "y = R.match_cast(x, Row) ; return -y"),
    (
        "with R.dataflow(): ;     y = -x ;     R.output(y) ;     return y",
        "with R.dataflow(): ;     y = -x ;     R.output(y) ; return y",
    ),
    ("y = 3 ; return y", 'y = R.const(3, "int32") ; return y'),
    ("return 3", "return T.int64(3)"),
    ("m = I.meta_var(n * 4) ; return R.shape([m])", "return R.shape([n * 4])"),
    ("n = T.int64() ; return R.shape([n])", "return R.shape([n])"),
    ("y = R.emit(R.exp(x)) ; return y", "a = R.exp(x) ; y = a ; return y"),
    ("y = twice(x) ; return y", "a = x * 2.0 ; b = R.exp(a) ; y = b ; return y"),
    ("y: Row = R.exp(x) ; return y", "return R.exp(x)"),
    ("return R.emit_match_cast(x, R.Tensor)", "y = R.match_cast(x, R.Tensor) ; return y"),
    ('return R.emit_with_ty("relax.nn.softmax", x)', "return R.nn.softmax(x, axis=-1)"),
    ("return relax.op.add(x, relax.const(1.0))", "return x + 1"),
    ('"""A docstring.""" ; assert WIDTH == 6 ; pass ; return x', "return x"),
    ("if WIDTH > 8: ;     x = R.exp(x) ; return x", "return x"),
    (BRANCHES, BRANCHES.replace("y = R.exp(x)", "e = R.exp(x) ;     y = e")),
    (
        "with R.dataflow(): ;     a = R.exp(x) ;     both = [a, a] ;     R.output(a) ; return both",
        "with R.dataflow(): ;     a = R.exp(x) ;     R.output(a) ; return (a, a)",
    ),
]


@pytest.mark.parametrize(("written", "canonical"), SAME)
def test_a_form_means_its_canonical_text(written, canonical):
    parsed = from_source(function(written))
    assert_structural_equal(parsed, from_source(function(canonical)))
    assert_structural_equal(parsed, from_source(parsed.script()))


RESULTS = [
    ("y: R.Tensor = R.exp(x) ; return y", "R.Tensor"),
    (BRANCHES.replace("y = x", "y = w"), 'R.Tensor(dtype="float32", ndim=2)'),
    (BRANCHES.replace("y = x", "y = (x, x)"), "R.Any"),
    (BRANCHES, 'R.Tensor((n, 6), dtype="float32")'),
    ("m = T.int64() ; y = R.match_cast(i, R.Tensor((m,))) ; return y", "R.Tensor(ndim=1)"),
    ("m = n * 2 ; return R.shape([m])", "R.Shape(ndim=1)"),
    ("return (n, 1.5)", 'R.Tuple(R.Prim("int64"), R.Prim("float64"))'),
    (
        '@R.function ; def g(v: R.Tensor(("k", "m"))): ;     return R.shape([m, k]) ; return g(x)',
        "R.Shape([6, n])",
    ),
]


@pytest.mark.parametrize(("body", "result"), RESULTS)
def test_the_result_type(body, result):
    assert repr(from_source(function(body)).ret_ty) == result


MISTAKES = [
    ("return x + i", "dtype-mismatch", "x + i"),
    ("return i * 0.5", "dtype-mismatch", "i * 0.5"),
    ("return x == x", "bad-operator", "x == x"),
    ("return R.relu(x)", "unknown-name", "R.relu"),
    ("return R.exp(R.nn.softmax(x, axis=2))", "axis-out-of-range", "axis=2"),
    ("return z", "undefined-name", "z"),
    ("return w[6]", "index-out-of-range", "w[6]"),
    ("a, b = R.split(x, 3, 1) ; return a", "unpack-count", "a, b"),
    ("a, b = x ; return a", "not-a-tuple", "a, b = x"),
    ("R.exp(x) ; return x", "unused-value", "R.exp(x)"),
    ("R.print(x) ; return x", "impure-call", "R.print(x)"),
    ("y = R.exp(x)", "missing-return", "y = R.exp(x)"),
    ("y: R.Shape = x ; return y", "annotation-mismatch", "y: R.Shape = x"),
    ("y = R.match_cast(w, R.Tensor((5, 6))) ; return y", "impossible-match", "R.match"),
    ("m = T.int64() ; return R.shape([m])", "undefined-variable", "return R.shape"),
    ("with R.dataflow(): ;     y = R.exp(x) ; return y", "dataflow-escape", "return y"),
    ("with R.dataflow(): ;     R.output(x) ; return x", "argument-type", "R.output"),
    ("with R.dataflow(): ;     R.output() ;     y = -x ; return x", "misplaced", "y = -x"),
    ("with R.dataflow(): ;     R.output() ;     R.output() ; return x", "misplaced", "R.output"),
    (BRANCHES.replace("y = x", "z = x"), "branch-mismatch", "if c:"),
    (BRANCHES.replace("if c", "if w"), "not-a-condition", "if w:"),
    ("if c: ;     return x ; else: ;     return x ; return x", "misplaced-return", "return x"),
    ("while c: ;     pass ; return x", "unsupported", "while c:"),
    ("assert WIDTH == 5 ; return x", "assertion", "assert WIDTH"),
    ("return R.If(c)", "left-out", "R.If"),
    ("return f(x)", "undefined-name", "f"),
]


@pytest.mark.parametrize(("body", "code", "place"), MISTAKES)
def test_a_mistake_is_located(body, code, place):
    text = function(body)
    with pytest.raises(ScriptError) as caught:
        from_source(text)
    (found,) = caught.value.diagnostics
    assert found.code == code
    assert text.split("\n")[found.line - 1][found.column - 1 :].startswith(place)


def test_a_type_named_outside_shares_its_dimensions_with_each_function():
    text = function("return R.shape([n]), a + b", 'a: R.Tensor(("n", 6), "float32"), b: Row')
    a, b = from_source(text).params
    assert a.ty == b.ty


MODULE = """
@I.ir_module
class Net:
    I.module_attrs({"version": 2})

    @R.function(private=True)
    def early(x: R.Tensor((2,), "float32")):
        return x

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        me = Net
        return me.early(x), early(x), Net.late(x)

    @R.function
    def late(x: R.Tensor((2,), "float32")):
        return x
"""


def test_a_call_sees_the_inferred_type_of_an_earlier_function_only():
    module = from_source(MODULE)
    known = module["early"].ret_ty
    assert [ty == known for ty in module["main"].ret_ty.fields] == [True, True, False]
    assert module.attrs == {"version": 2}
    assert "global_symbol" not in module["early"].attrs


def test_two_functions_cannot_have_one_name():
    with pytest.raises(ScriptError, match="duplicate-function"):
        from_source(MODULE.replace("def late", "def early"))


def test_python_functions_are_refused_by_name():
    with pytest.raises(ScriptError, match=r"I\.pyfunc keeps Python"):
        from_source(MODULE.replace("R.function(private=True)", "I.pyfunc"))


@pytest.mark.filterwarnings("ignore:.*return-type")
@pytest.mark.parametrize("result", ['R.Tensor((3,), "int8")', 'R.Tensor((-1,), "int8")'])
def test_only_a_dump_may_state_what_tvm_never_checked(result):
    text = f'@R.function\ndef f(x: R.Tensor((2,), "int8")) -> {result}:\n    return x'
    with pytest.raises(ScriptError):
        from_source(text)
    assert from_source(f"# from tvm.script import relax as R\n{text}").ret_ty.ndim == 1


def test_a_shape_of_no_dimensions_is_known():
    assert from_source(function("return s", "s: R.Shape([])")).ret_ty.ndim == 0


AS_SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "indented": lambda text: textwrap.indent(text, "  "),
    "no last newline": str.rstrip,
    "comments": lambda text: text.replace("\n", "  # it's (fine\n") + "# end",
    "continued": lambda text: text.replace("return ", "return \\\n  "),
    "semicolon": lambda text: text.replace("Net\n        return", "Net; return"),
    "other Python": lambda text: (
        '#!/usr/bin/env python\n"""Docs."""\nfrom __future__ import annotations\n'
        "import numpy as np\nfrom . import sibling\nfrom os import *\n"
        "try:\n    import torch\nexcept ImportError:\n    torch = None\n"
        f"async def fetch(a, /, *, b):\n    await {{a, b}}\n{text}\n"
        '@pytest.mark.slow\ndef test():\n    raise SystemExit\nif __name__ == "__main__":\n'
        "    print(f'{Net!r:>{9}}')\n    Net = None\n"
    ),
}


@pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it(save):
    assert_structural_equal(from_source(save(MODULE)), from_source(MODULE))
