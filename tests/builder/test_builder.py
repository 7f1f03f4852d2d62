"""BlockBuilder: normal form, inferred types, and misuse refused where it is committed."""

import ast
import sys
from functools import reduce

import numpy as np
import pytest

from tvmscript import ir, relax
from tvmscript.builder.emitter import MAX_NESTING
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.ir.core import MAX_TUPLE_DEPTH
from tvmscript.script import from_source
from tvmscript.script import relax as R


def variable(name="x", shape=(2, 3)):
    return relax.Var(name, R.Tensor(shape, "float32"))


def built(build, *params):
    bb = relax.BlockBuilder()
    with bb.function("f", params):
        bb.emit_func_output(build(bb, *params))
    return bb.get()["f"]


def test_nested_calls_are_bound_innermost_first():
    function = built(lambda bb, x: R.add(R.exp(x), R.abs(R.sin(x))), variable())
    order = [(each.var.name, each.value.op.name[6:]) for each in function.body.bindings()]
    assert order == [("gv", "exp"), ("gv1", "sin"), ("gv2", "abs"), ("gv3", "add")]


def test_depth_is_not_limited_by_pythons_stack():
    def deep(bb, x):
        for _ in range(3 * sys.getrecursionlimit()):
            x = R.exp(x) * 2
        return x

    function = built(deep, variable())
    assert_structural_equal(function, from_source(function.script()))


@pytest.mark.parametrize(
    ("wrap", "limit"),
    [
        (lambda value: ir.Tuple([value]), MAX_TUPLE_DEPTH),
        (lambda value: ir.If(ir.const(True), ir.const(0), value), MAX_NESTING),
    ],
)
def test_what_nests_to_the_limit_parses_back_and_more_is_refused(wrap, limit):
    def nested(depth):
        return built(
            lambda bb, x: reduce(lambda value, _: wrap(value), range(depth), x), variable()
        )

    ast.parse(nested(limit).script())
    assert_structural_equal(nested(limit), from_source(nested(limit).script()))
    with pytest.raises(IRError, match="nest at most"):
        nested(limit + 1)


def test_calls_alike_but_for_an_attribute_or_a_shape_get_their_own_types():
    def sums(bb, x, y):
        return [bb.emit(R.sum(each, axis)) for each in (x, y) for axis in (0, 1)]

    function = built(sums, variable(), variable("y", (4, 5)))
    assert [ty.dims for ty in function.ret_ty.fields] == [(3,), (2,), (5,), (4,)]


def test_a_call_made_without_its_operator_gets_the_defaults():
    by_name = built(lambda bb, x: ir.Call(ir.Op.get("relax.nn.softmax"), [x]), variable())
    assert_structural_equal(by_name, built(lambda bb, x: R.nn.softmax(x), variable()))


def test_neighbouring_dataflow_blocks_merge():
    def blocks(bb, x):
        for _ in range(3):
            with bb.dataflow():
                x = bb.emit_output(R.exp(x))
        return x

    assert [len(block.bindings) for block in built(blocks, variable()).body.blocks] == [3]


def test_parameters_may_come_last():
    bb, x = relax.BlockBuilder(), variable()
    with bb.function("f"):
        bb.emit_func_output(R.exp(x), [x])
    assert_structural_equal(bb.get()["f"], built(lambda bb, x: R.exp(x), x))


def test_numpys_values_become_plain_attributes():
    attrs = {"count": np.int64(3), "rate": np.float32(0.5), "on": np.True_, "all": np.ones(2)}
    function = built(lambda bb, x: x, variable()).with_attrs(attrs)
    assert_structural_equal(function, from_source(function.script(show_meta=True)))
    assert [type(function.attrs[key]) for key in attrs] == [int, float, bool, ir.TensorData]


def escaped(bb, x):
    with bb.dataflow():
        local = bb.emit(R.exp(x))
    return lambda: bb.emit(R.exp(local))


def foreign(bb, x):
    with bb.function("other", [y := variable("y")]):
        result = bb.emit(R.exp(y))
        bb.emit_func_output(result)
    return lambda: bb.emit(R.add(x, result))


def rebound(bb, x):
    y = bb.emit(R.exp(x))
    return lambda: bb.emit_normalized(ir.VarBinding(y, x))


def opening(*args, **keywords):
    return lambda bb, x: bb.function(*args, **keywords).__enter__


N = ir.Var("n", "int64")
MISUSES = [
    (escaped, "dataflow-escape"),
    (foreign, "undefined-variable"),
    (rebound, "bound-twice"),
    (lambda bb, x: lambda: bb.emit(R.exp(variable())), "undefined-variable"),
    (lambda bb, x: lambda: bb.emit(R.shape([N])), "undefined-variable"),
    (lambda bb, x: lambda: bb.match_cast(x, R.Tensor((N * 2, 3))), "undefined-variable"),
    (lambda bb, x: lambda: bb.emit(R.exp(relax.Var("untyped"))), "untyped-variable"),
    (lambda bb, x: lambda: bb.emit(R.print(x)), "impure-call"),
    (lambda bb, x: lambda: bb.emit(ir.If(ir.const(True), -x, variable())), "undefined-variable"),
    (lambda bb, x: lambda: bb.emit(ir.GlobalVar("absent")(x)), "unknown-function"),
    (lambda bb, x: lambda: bb.emit(np.ones(2)), "not-an-expression"),
    (lambda bb, x: lambda: bb.emit(x, name_hint=1), "bad-name"),
    (lambda bb, x: lambda: bb.emit_output(x), "no-dataflow"),
    (opening("f", []), "duplicate-function"),
    (opening("g", [variable()] * 2), "bad-parameter"),
    (opening("g", [relax.Var("untyped")]), "bad-parameter"),
    (opening("g", [variable(shape=(N + 1,))]), "undefined-variable"),
    (opening("g", [], {"callback": print}), "bad-attribute"),
    (opening("g", [], {1: 2}), "bad-attribute"),
]


@pytest.mark.parametrize(("prepare", "code"), MISUSES)
def test_misuse_is_refused_by_the_call_that_commits_it(prepare, code):
    bb, x = relax.BlockBuilder(), variable()
    with bb.function("f", [x]):
        misuse = prepare(bb, x)
        with pytest.raises(IRError) as caught:
            misuse()
        assert caught.value.code == code
        assert len(bb.emitter.bodies) == 1
        bb.emit_func_output(x)
    assert_structural_equal(bb.get(), from_source(bb.get().script()))


def test_a_function_must_return():
    with (
        pytest.raises(IRError, match="without emit_func_output"),
        relax.BlockBuilder().function("f", []),
    ):
        pass
