"""Passes do not repeat what the builder has done, or what they did for an earlier layer."""

from operator import is_
from unittest import mock

import pytest

from tvmscript import IRModule, arith, relax, tir
from tvmscript.ir import assert_structural_equal
from tvmscript.ops import inference
from tvmscript.relax import transform
from tvmscript.script import from_source
from tvmscript.te import raising
from tvmscript.transform import concatenation, fuse_ops, rewriter


def network(layers, rows='"n"'):
    body = "            x = R.nn.relu(R.matmul(x, w))\n" * layers
    return from_source(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(({rows}, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        with R.dataflow():
{body}            R.output(x)
        return x
""")


def calls_of(owner, name, run, *args):
    with mock.patch.object(owner, name, wraps=getattr(owner, name)) as spy:
        run(*args)
    return spy.call_count


@pytest.mark.parametrize("rows", ["2", '"n"'])
def test_renaming_variables_infers_no_type(rows):
    assert calls_of(inference, "call_type", transform.ToNonDataflow(), network(3, rows)) == 0


def test_a_function_without_symbols_is_not_rebuilt():
    mod = network(3, "2")
    assert transform.BindSymbolicVars({})(mod)["main"] is mod["main"]


def test_a_type_that_many_bindings_share_is_updated_once():
    def count(layers):
        mod = transform.LegalizeOps()(network(layers))
        return calls_of(rewriter, "rewrite", transform.BindSymbolicVars({"n": 2}), mod)

    assert 0 < count(3) == count(12)
    assert_structural_equal(transform.BindSymbolicVars({"n": 2})(network(3)), network(3, "2"))


def test_equal_layers_are_outlined_once():
    mod = transform.AnnotateTIROpPattern()(transform.LegalizeOps()(network(6, "2")))
    assert calls_of(fuse_ops, "_function_of", transform.FuseOps(), mod) == 1


@pytest.mark.parametrize("rows", ["2", '"n"'])
def test_fusing_proves_nothing_about_kernels_whose_sizes_match(rows):
    mod = transform.LegalizeOps()(network(2, rows))
    fuse = transform.Sequential(relax.get_pipeline("zero").passes[2:])
    assert calls_of(raising, "_Function", fuse, mod) == 0
    assert calls_of(inference, "call_type", fuse, mod) == 0
    assert sorted(fuse(mod).definitions) == ["fused_matmul_relu", "main"]


def test_sizes_that_are_only_written_in_another_way_match_too():
    mod = from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        with R.dataflow():
            y = R.concat((R.concat((x, x)), x))
            R.output(y)
        return y
""")
    mod = transform.Sequential(relax.get_pipeline("zero").passes[:-1])(mod)
    with mock.patch.object(concatenation, "bound_symbols", None):
        assert sorted(transform.FuseTIR()(mod).definitions) == [
            "fused_concatenate_concatenate1",
            "main",
        ]


def test_a_reshape_that_keeps_the_symbolic_dimensions_needs_no_proof():
    x = network(1)["main"].params[0]
    normalize = relax.BlockBuilder().normalize
    n = x.shape[0]
    assert calls_of(arith, "product", normalize, relax.op.reshape(x, (2, n, 2))) == 0
    assert calls_of(arith, "product", normalize, relax.op.reshape(x, (n * 2, 2))) > 0


def test_calls_share_an_operators_default_attributes():
    x = network(1)["main"].params[1]
    assert relax.op.matmul(x, x).attrs is relax.op.matmul(x, x).attrs
    assert_structural_equal(relax.op.matmul(x, x), relax.op.matmul(x, x, out_dtype=None))


@pytest.mark.parametrize("rows", [2, tir.Var("n", "int64")])
def test_a_builder_infers_a_call_with_a_shape_or_a_scalar_once(rows):
    x, bb = relax.Var("x", relax.TensorType((rows, 4))), relax.BlockBuilder()

    def build():
        with bb.testing_scope([x]):
            for _ in range(3):
                bb.emit(relax.op.reshape(x, [rows, 2, 2]))
                bb.emit(relax.op.add(x, relax.const(0.5)))

    assert calls_of(inference, "call_type", build) == 2


def test_normalizing_keeps_the_bindings_that_are_in_normal_form():
    function = from_source("""
@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    parts = R.split(x, 2, axis=1)
    left = parts[0]
    column = R.strided_slice(left, [1], [0], [1])
    flat = R.reshape(column, (n,))
    return flat
""")
    normal = transform.Normalize()(IRModule({"main": function}))["main"]
    assert all(map(is_, [*normal.body.bindings()][1:], [*function.body.bindings()][1:]))
