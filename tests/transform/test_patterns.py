"""Matching patterns, and rewriting by them."""

import pytest
from programs import TYPES, dataflow, function, values_agree

from tvmscript import IRModule, relax, tir
from tvmscript.analysis import get_var2val, well_formed
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.relax.binding_rewrite import DataflowBlockRewrite
from tvmscript.relax.dpl import (
    FunctionPattern,
    PatternContext,
    has_attr,
    has_dtype,
    is_call_dps_packed,
    is_const,
    is_op,
    is_shape,
    is_tuple,
    is_tuple_get_item,
    is_var,
    make_fused_bias_activation_pattern,
    rewrite_bindings,
    rewrite_call,
)
from tvmscript.relax.dpl import wildcard as any_
from tvmscript.script import from_source
from tvmscript.script import relax as R

add, exp, sin, subtract = (is_op(f"relax.{name}") for name in ("add", "exp", "sin", "subtract"))
same, n = any_(), tir.Var("n", "int64")
concat, split = is_op("relax.concat"), is_op("relax.split")


def sized(*dims):
    return any_().has_ty(relax.TensorType(dims))


@pytest.mark.parametrize(
    ("pattern", "accepted", "refused"),
    [
        (add(exp(any_()), is_var("x")), "R.add(x, R.exp(y))", "R.add(y, R.exp(x))"),
        (subtract(exp(any_()), any_()), "R.exp(y) - x", "x - R.exp(y)"),
        (add(same, same), "x + x", "x + y"),
        (add(any_(), is_const()), "R.const(1.0) + x", "x + x"),
        ((exp | sin)(~is_var("y")), "R.sin(x)", "R.sin(y)"),
        (exp(is_var() & has_dtype("float32")), "R.exp(x)", "R.exp(R.sin(x))"),
        (has_dtype("int8"), 'R.astype(x, "int8")', "R.exp(x)"),
        (any_().has_shape([8]), "R.concat([x, y])", "x + y"),
        (has_attr({"axis": [0]}), "R.sum(x, axis=0)", "R.sum(x)"),
        (has_attr({"FPurity": True})(any_()), "R.exp(x)", "x + x"),
        (any_()(any_(), is_shape([2, 2])), "R.reshape(x, [2, 2])", "R.reshape(x, [4])"),
        (concat(is_tuple([is_var("x"), any_()])), "R.concat([x, y])", "R.concat([y, x])"),
        (concat(is_tuple([any_(), is_var("x")], True)), "R.concat([x, y])", "R.concat([y, y])"),
        (is_tuple_get_item(split(any_()), 1), "R.split(x, 2)[1]", "R.split(x, 2)[0]"),
        (any_()(is_var("x"), varg_default_wildcard=True), "x - y", "y - x"),
        (add(sized(n), sized(n)), "x + y", "x + R.ones([1], 'float32')"),
        (add(sized(n * 2), sized(n)), "R.split(x, 2)[0] + R.split(x, 4)[0]", "x + y"),
        (exp(sized(4)), "R.exp(x)", "R.exp(z)"),
        (is_call_dps_packed("f"), 'R.call_dps_packed("f", x, V)', 'R.call_dps_packed("g", x, V)'),
        (make_fused_bias_activation_pattern("relax.matmul", True), "x + x @ y", "x + y"),
    ],
)  # fmt: skip
def test_a_pattern_tells_two_expressions_apart(pattern, accepted, refused):
    signature = 'x: V, y: V, z: R.Tensor(["k"], "float32")'
    func = function(f"a = {accepted}; b = {refused}; return (a, b)", signature)
    found = [pattern.match(var, get_var2val(func)) for var in func.body.body]
    assert found == [True, False]


def test_a_failed_alternative_leaves_nothing_in_the_match():
    x = relax.Var("x", TYPES["V"])
    first, second = any_(), any_()
    pattern = subtract(first, is_const()) | subtract(second, second)
    found = pattern.extract_matched_expr(x - x)
    assert found[second] is x and first not in found
    assert pattern.extract_matched_expr(x + x) is None
    assert FunctionPattern([same], add(same, same)).match(relax.Function([x], x + x))
    with pytest.raises(IRError, match="expected a pattern"):
        add(x, same)


def test_a_context_finds_a_diamond_and_honours_sole_use():
    (block,) = dataflow(
        "a = R.exp(x); b = R.sin(a); c = R.sin(a); d = b - c; e = d + c"
    ).body.blocks
    with PatternContext() as context:
        top, left = exp(any_()), sin(any_(), add_constraint=False)
        right = left.dup()
        top.fork_to(left, right)
        subtract(right, left)
        found = context.match_dfb(block)
        assert [found[each].name for each in (top, left, right)] == ["a", "c", "b"]
        with PatternContext(incremental=True) as stricter:
            left >> any_()
        assert stricter.match_dfb(block) is None and context.match_dfb(block)
    assert PatternContext.current() is None


def check(after, expected):
    well_formed(after)
    assert_structural_equal(after, expected)


def test_rewriting_goes_on_until_nothing_matches():
    inner = any_()
    twice = is_op("relax.negative")(is_op("relax.negative")(inner))
    before = dataflow("a = R.exp(x); b = -a; c = -b; d = -c; e = -d; f = e + y")
    after = rewrite_call(twice, lambda _, found: found[inner], before)
    check(after, dataflow("a = R.exp(x); f = a + y"))


def test_a_declined_alternative_gives_the_next_its_turn():
    first, second = add(any_(), any_()), add(same, same)

    def doubled(expr, found):
        return expr if first in found else found[same] * R.const(2.0)

    after = rewrite_call(first | second, doubled, dataflow("a = x + y; b = a + a"))
    check(after, dataflow("a = x + y; b = a * R.const(2.0)"))


@pytest.mark.parametrize(
    "barrier", ["R.print(a)", 'w = R.call_inplace_packed("f", x, inplace_indices=0, ty_args=V)']
)
def test_nothing_matches_across_an_effect_or_a_write(barrier):
    result = "(b, w)" if "w =" in barrier else "b"
    before = function(f"a = R.exp(x); {barrier}; b = R.sin(a); return {result}", pure=False)
    check(rewrite_call(sin(exp(same)), lambda _, found: R.cos(found[same]), before), before)


def test_types_follow_a_replacement():
    after = rewrite_call(
        exp(same), lambda _, found: R.sum(found[same]), dataflow("a = R.exp(x); b = -a")
    )
    check(after, dataflow("a = R.sum(x); b = -a"))


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda call, _: R.add(call.args[1], call.args[0]), "keeps rewriting"),
        (lambda call, _: R.call_packed("f", ty_args=TYPES["V"]), "has effects"),
        (lambda call, _: R.exp(relax.Var("stray", TYPES["V"])), "stray"),
    ],
)
def test_a_wrong_replacement_is_refused(replacement, message):
    with pytest.raises(IRError, match=message):
        rewrite_call(add(any_(), any_()), replacement, dataflow("a = x + y"))


def test_bindings_wait_for_what_their_new_values_use():
    with PatternContext() as context:
        data, first, second = any_(), any_(), any_()
        pair = subtract(data, first), subtract(data, second)
        first.same_shape_as(second)

    def combined(found, _):
        both = R.split(R.concat([found[data]] * 2) - R.concat([found[first], found[second]]), 2)
        return {found[each]: both[at] for at, each in enumerate(pair)}

    before = dataflow("a = x - y; b = R.exp(a); c = R.sin(y); d = x - c; e = b + d")
    after = rewrite_bindings(context, combined, before)
    assert after.script().count("R.subtract") == 1
    values_agree(after, before)
    broadcast = dataflow("a = x - y; c = R.sum(y); d = x - c; e = a + d")
    assert rewrite_bindings(context, combined, broadcast) is broadcast
    with pytest.raises(IRError, match="depend on one another"):
        rewrite_bindings(context, combined, dataflow("a = x - y; c = R.sin(a); d = x - c"))


def test_matches_that_lie_apart_are_taken_in_one_round():
    with PatternContext() as context:
        data = any_()
        call = exp(data)
    seen = []

    def replaced(found, bindings):
        seen.append(sum(value.op.name == "relax.exp" for value in bindings.values()))
        return {found[call]: R.sin(found[data])}

    rewrite_bindings(context, replaced, dataflow("a = R.exp(x); b = R.exp(y); c = a + b"))
    assert seen == [2, 2]


@R.rewriter
class JoinExponentials:
    @R.function
    def pattern(a: R.Tensor(["p"], "float32"), b: R.Tensor(["q"], "float32")):
        return (R.exp(a), R.exp(b))

    @R.function
    def replacement(a: R.Tensor(["p"], "float32"), b: R.Tensor(["q"], "float32")):
        both = R.sinh(R.concat([a, b])) + R.cosh(R.concat([a, b]))
        return (R.strided_slice(both, [0], [0], [p]), R.strided_slice(both, [0], [p], [p + q]))


def test_a_tuple_pattern_joins_independent_values_only():
    before = dataflow("a = R.exp(x); b = R.concat([x, y]); c = R.exp(b); d = R.concat([a, c])")
    after = JoinExponentials(before)
    assert "R.exp" not in after.script() and len(after.body.blocks) == 1
    values_agree(after, before)
    chain = dataflow("a = R.exp(x); b = R.sin(a); c = R.exp(b)")
    assert JoinExponentials(chain) is chain


def template(pattern, replacement, helper="R.abs(a)", other="a: V"):
    text = f"""
@I.ir_module
class Rule:
    @R.function
    def pattern(a: V):
        return {pattern}
    @R.function
    def replacement({other}):
        return {replacement}
    @R.function(private=True)
    def helper(a: V) -> V:
        return {helper}
"""
    return R.rewriter(from_source(text, TYPES))


def test_a_template_compares_attributes():
    rewriter = template("R.nn.leakyrelu(a, 0.0)", "R.nn.relu(a)")
    before = dataflow("a = R.nn.leakyrelu(x, 0.0); b = R.nn.leakyrelu(a, 0.5)")
    check(rewriter(before), dataflow("a = R.nn.relu(x); b = R.nn.leakyrelu(a, 0.5)"))


def test_subroutines_are_added_when_needed_under_free_names():
    rules = [template(f"R.{op}(a)", "Rule.helper(a)", f"R.{op}(a)") for op in ("exp", "sin", "cos")]
    before = dataflow("a = R.exp(x); b = R.sin(a); c = R.exp(b)")
    after = (rules[0] | rules[1] | rules[2])(IRModule({"main": before}))
    assert sorted(after.definitions) == ["helper", "helper_1", "main"]
    values_agree(after, before)
    with pytest.raises(IRError, match="needs a module"):
        rules[0](before)
    with pytest.raises(ValueError, match="one signature"):
        template("a", "a", other="a: R.Tensor([5], 'float32')")


def test_editing_a_block():
    before = dataflow("a = R.exp(x); dead = R.sin(a); b = R.abs(a)")
    a, dead, _ = (binding.var for binding in before.body.bindings())
    editor = DataflowBlockRewrite(before.body.blocks[0], before)
    editor.add(relax.op.cos(-before.params[1]), "c", is_dfvar=True)
    with pytest.raises(IRError, match="still used"):
        editor.remove_unused(a)
    editor.remove_unused(dead)
    editor.replace_all_uses(a, editor.mutated_dfb().bindings[2].var)
    editor.remove_all_unused()
    after = editor.mutate_irmodule(IRModule({"main": before}))["main"]
    check(after, dataflow("m = -y; c = R.cos(m); b = R.abs(c)"))
    assert after.body.blocks[0] is editor.mutated_dfb()


def test_a_rewriter_is_a_pass():
    rewriter = template("R.nn.leakyrelu(a, 0.0)", "R.nn.relu(a)")
    before = IRModule({"main": dataflow("a = R.nn.leakyrelu(x, 0.0)")})
    check(relax.transform.Sequential([rewriter])(before)["main"], dataflow("a = R.nn.relu(x)"))
