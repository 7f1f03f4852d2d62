"""Analyses, the verifier, and visitors and mutators."""

import pytest

from tvmscript import IRModule, ir, relax, tir
from tvmscript.relax import PyExprMutator, PyExprVisitor, analysis, op
from tvmscript.script import from_source

SAMPLE = """
@R.function
def main(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool"), w: R.Tensor((2,), "float32")):
    R.func_attr({"num_input": 2})
    k = T.int64()
    with R.dataflow():
        a = R.exp(x)
        b = R.match_cast(a, R.Tensor((k,), "float32"))
        e = R.exp(w)
        R.output(b, e)
    if c:
        r = b
    else:
        r = x
    return r
"""
MAIN = from_source(SAMPLE)


@pytest.mark.parametrize(
    "question, subject, names",
    [
        (analysis.all_vars, MAIN, "x n c w a b k e r"),
        (analysis.bound_vars, MAIN.body, "a b k e r"),
        (analysis.free_vars, MAIN, ""),
        (analysis.free_vars, MAIN.body, "x w c"),
        (analysis.defined_symbolic_vars, MAIN, "n k"),
        (analysis.free_symbolic_vars, MAIN.body, "n"),
        (analysis.computable_at_compile_time, MAIN, "w e"),
        (analysis.get_var2val, MAIN, "a e r"),
    ],
)
def test_variables(question, subject, names):
    found = [var.name for var in question(subject) if not var.name.startswith(("r_", "gv"))]
    assert found == names.split()


def test_use_def_chains():
    chains = analysis.udchain(MAIN.body.blocks[0])
    users = {var.name: [user.name for user in found] for var, found in chains.items()}
    assert users == {"x": ["a"], "a": ["b"], "b": [], "w": ["e"], "e": []}
    assert isinstance(analysis.name_to_binding(MAIN)["b"][0], relax.MatchCast)


def test_recursion_is_found():
    calls = {"a": "b", "b": "a", "c": "a", "d": "d"}
    text = "".join(
        f"  @R.function\n  def {name}(x: R.Any) -> R.Any:\n    return M.{callee}(x)\n"
        for name, callee in calls.items()
    )
    groups = analysis.detect_recursion(from_source(f"@I.ir_module\nclass M:\n{text}"))
    assert sorted([var.name_hint for var in group] for group in groups) == [["a", "b"], ["d"]]


n, k = tir.Var("n", "int64"), tir.Var("k", "int64")
Tensor = relax.TensorType


@pytest.mark.parametrize(
    "derived, result",
    [
        (Tensor((n, 2)), "PASS"),
        (Tensor((k, 2)), "FAIL_L2"),
        (Tensor(ndim=2), "FAIL_L2"),
        (Tensor(), "FAIL_L1"),
        (relax.AnyType(), "FAIL_L1"),
        (Tensor((n, 3)), "FAIL_L0"),
    ],
)
def test_base_check(derived, result):
    assert analysis.type_base_check(Tensor((n, 2)), derived).name == result
    assert Tensor((n, 2)).is_base_of(derived) == (result == "PASS")


def test_types():
    ty = Tensor((n * k, k))
    assert analysis.get_static_type(ty) == Tensor(ndim=2) == analysis.type_lca(ty, Tensor((1, 1)))
    assert analysis.erase_to_well_defined(ty, {n: 2, k: 3}) == Tensor((6, 3))
    assert analysis.erase_to_well_defined(ty, {n: 2}) == Tensor(ndim=2)
    assert [var.name for var in analysis.tir_vars_in_type(ty)] == ["n", "k"]
    assert [var.name for var in analysis.definable_tir_vars_in_type(ty)] == ["k"]


X = Tensor((n,))
x, y, z = (relax.Var(name, X) for name in "xyz")
local, other = relax.DataflowVar("local", X), relax.Var("other", relax.AnyType())
typed = relax.BlockBuilder().normalize


def written(*bindings, params=(x,), result=x, block=relax.BindingBlock):
    body = relax.SeqExpr([block([relax.VarBinding(*pair) for pair in bindings])], result)
    return relax.Function(params, body, relax.AnyType())


ILL_FORMED = [
    ("undefined-variable", written((y, z))),
    ("undefined-variable", written((other, relax.ShapeExpr([k])))),
    ("defined-twice", written((y, x), (y, x))),
    ("defined-twice", IRModule({"f": written(), "g": written()})),
    ("dataflow-escape", written((local, x), result=local, block=relax.DataflowBlock)),
    (
        "dataflow-escape",
        written((local, x), (other, written(params=(), result=local)), block=relax.DataflowBlock),
    ),
    ("no-dataflow", written((local, x))),
    ("bad-parameter", written(params=(local,), result=local)),
    ("untyped-value", written((y, op.exp(x)))),
    ("not-normalized", written(result=typed(op.exp(x)))),
    ("impure-call", written((other, typed(op.print(x))))),
    ("annotation-mismatch", written((y, relax.const(1)))),
    ("annotation-mismatch", written((other, relax.Call("relax.exp", [x], ret_ty=Tensor(()))))),
    ("unknown-function", IRModule({"f": written((other, ir.GlobalVar("g", written().ty)))})),
    ("wrong-symbol", IRModule({"f": written().with_attr("global_symbol", "g")})),
    ("undefined-variable", IRModule({"f": tir.PrimFunc([], tir.Evaluate(n))})),
]


@pytest.mark.parametrize("code, subject", ILL_FORMED, ids=[code for code, _ in ILL_FORMED])
def test_ill_formed(code, subject):
    assert not analysis.check_well_formed(subject)
    with pytest.raises(ValueError) as caught:
        analysis.well_formed(subject)
    assert caught.value.code == code


def test_a_copy_can_stand_beside_its_original():
    copy = relax.utils.copy_with_new_vars(MAIN)
    ir.assert_structural_equal(copy, MAIN)
    unnamed = {"f": MAIN.without_attr("global_symbol"), "main": copy}
    assert analysis.check_well_formed(IRModule(unnamed))


def test_visiting_order():
    met = []

    @relax.expr_functor.visitor
    class Logger(PyExprVisitor):
        def visit_var_(self, var):
            met.append(var.name)

        def visit_var_def_(self, var):
            met.append(f"{var.name}=")

        def visit_op_(self, op):
            met.append(op.name)

    Logger().visit_expr(written((y, typed(op.exp(x))), result=y))
    assert met == ["x=", "relax.exp", "x", "n", "y=", "y"]


def test_post_order_visit_of_a_deep_expression():
    deep, met = x, []
    for _ in range(3000):
        deep = relax.Call("relax.exp", [deep])
    analysis.post_order_visit(deep, met.append)
    assert met[-1] is deep and sum(isinstance(each, relax.Call) for each in met) == 3000


def test_a_mutator_shares_what_it_leaves():
    assert PyExprMutator().visit_expr(MAIN) is MAIN


def test_a_mutator_emits_and_retypes():
    @relax.expr_functor.mutator
    class Doubler(PyExprMutator):
        def visit_call_(self, call):
            (data,) = self.visit_expr_post_order(call).args
            return op.concat([self.builder_.emit(op.abs(data)), op.negative(data)])

    text = "@R.function\ndef main(x: R.Tensor((2,), 'float32')):\n  y = {}\n  return y, x"
    after = Doubler().visit_expr(from_source(text.format("R.exp(x)")))
    analysis.well_formed(after)
    ir.assert_structural_equal(after, from_source(text.format("R.concat([R.abs(x), -x])")))


def test_statements():
    buffer, i = tir.decl_buffer((n,), "int64", "A"), tir.Var("i", "int64")
    loop = tir.For(i, tir.const(0, "int64"), n, tir.ForKind.SERIAL, tir.BufferStore(buffer, k, [i]))
    met = []
    tir.stmt_functor.post_order_visit(loop, met.append)
    assert [type(each) for each in met[-2:]] == [tir.BufferStore, tir.For]
    assert not tir.analysis.verify_well_formed(tir.PrimFunc([buffer], loop), assert_mode=False)
    function = tir.PrimFunc([buffer], tir.stmt_functor.substitute(loop, {k: i}))
    assert tir.analysis.verify_well_formed(function)
    fixed = function.specialize({buffer: tir.decl_buffer((4,), "int64")})
    assert fixed.body.extent.value == fixed.params[0].shape[0].value == 4
    with pytest.raises(ValueError, match="A is"):
        function.specialize({buffer: tir.decl_buffer((4, 4), "int64")})


def test_function_types_and_devices_relate_as_in_tvm():
    def function(*dims):
        ty = relax.TensorType(dims or None, ndim=1)
        return relax.FuncType([ty], ty)

    n, check, result = tir.Var("n", "int64"), analysis.type_base_check, analysis.BaseCheckResult
    assert check(function(), function(n)) is check(function(n), function(4)) is result.PASS
    assert check(function(4), function()) is result.FAIL_L2
    assert analysis.type_lca(function(4), function(5)) == function()
    assert analysis.definable_tir_vars_in_type(function(n)) == [n]
    anywhere, cpu = (relax.TensorType([4], vdevice=relax.VDevice(t)) for t in (None, "llvm"))
    assert (check(anywhere, cpu), check(cpu, anywhere)) == (result.PASS, result.FAIL_L1)


@pytest.mark.parametrize(
    "binding",
    [
        "y = R.call_tir(Module.kernel, [x], R.Tensor([8], 'float32'))",
        "y = R.call_tir(Module.kernel, [x, x], R.Tensor([4], 'float32'))",
        "y = R.call_tir_inplace(Module.kernel, [x, x], 1, R.Tensor([4], 'int8'))",
        "y: R.Tensor([8], 'float32') = R.exp(x)",
    ],
)
def test_without_checks_a_false_type_is_left_for_the_verifier(binding):
    text = f"""
@I.ir_module
class Module:
    @T.prim_func
    def kernel(A: T.Buffer(4), B: T.Buffer(4)):
        B[0] = A[0]

    @R.function
    def main(x: R.Tensor([4], "float32")):
        {binding}
        return y
"""
    assert not analysis.check_well_formed(from_source(text, check_well_formed=False))
    with pytest.raises(ir.ScriptError):
        from_source(text)
